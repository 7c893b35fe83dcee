"""Carries a write to a view back to the tensor that it views."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from codegen.tracing.axes import Space
from codegen.tracing.rules import parts, views
from codegen.tracing.values import Value, conform

_RESHAPES = frozenset("""
    view reshape flatten unflatten squeeze unsqueeze alias contiguous to type_as positive
    """.split())


def write_back(
    space: Space, name: str, given: Mapping[str, Any]
) -> Callable[[Value, Value], Value] | None:
    """For the view that the op `name` makes with these arguments."""
    options = {key: value for key, value in given.items() if key != "input"}
    if name in ("slice", "select"):
        scatter: Any = parts.slice_scatter if name == "slice" else parts.select_scatter
        return lambda old, new: scatter(space, old, new, **options)

    def undone(old: Value, new: Value) -> Value:
        if name == "permute":
            order = [old.place(dim) for dim in options["dims"]]
            new = views.permute(space, new, [order.index(p) for p in range(len(order))])
        elif name in ("transpose", "t"):
            new = views.transpose(space, new, **(options or {"dim0": 0, "dim1": -1}))
        else:
            new = views.reshape(space, new, [space.size(dim) for dim in old.dims])
        return Value(conform(space, new, old.dims), old.dims)

    return (
        undone if name in _RESHAPES or name in ("permute", "transpose", "t") else None
    )
