"""One module for each operation that looks along an axis; `ir/structural.py` has the traits."""

from codegen.ops import (
    access_calls,
    axis_calls,
    casts,
    draw,
    order,
    part_calls,
    reduction_calls,
    scan,
    stack,
)

_MODULES = (
    axis_calls,
    reduction_calls,
    scan,
    order,
    access_calls,
    part_calls,
    stack,
    casts,
    draw,
)

FUNCTIONS = {name: f for module in _MODULES for name, f in module.FUNCTIONS.items()}
