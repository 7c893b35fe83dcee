"""The front of a reference, as runtime/host/front.h is that of the kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import formulas
from .description import Op
from .sizes import shown
from .variants import listed, packed

# It takes all the arguments of the core.
Core = Callable[..., Any]


def run(op: Op, formula: formulas.Formula | None, *values: Any) -> Any:
    return call(op, partial(formulas.run, op, formula), *values)


def call(op: Op, core: Core, *values: Any) -> Any:
    """`values` are the front's arguments."""
    given = {
        argument.name: (
            _as_bytes(op, argument.name, value) if argument.name in op.packed else value
        )
        for argument, value in zip(op.arguments, values)
    }
    options = {
        a.type: given[a.name] for a in op.public_arguments if given[a.name] is not None
    }
    if op.draws:
        first = next(
            (t for t in _leaves(given.values()) if isinstance(t, Tensor)), None
        )
        device = options.get("Device", "cpu") if first is None else first.device
        given["_seed"] = seed(device, options.get("Generator"))
    found = (each if op.has_lists else _one)(op, core, [*given.values()])
    results = listed(found) if len(op.results) > 1 else [found] * len(op.results)

    def finished(name: str, result: Any) -> Any:
        if isinstance(result, list):
            return [finished(name, member) for member in result]
        if (memory := options.get("MemoryFormat")) not in (None, torch.preserve_format):
            result = result.contiguous(memory_format=memory)
        return result.view(torch.float4_e2m1fn_x2) if name in op.packed else result

    return packed([finished(*pair) for pair in zip(op.results, results)])


def seed(device: Any, generator: torch.Generator | None = None) -> Tensor:
    own = {} if generator is None else {"generator": generator}
    return torch.randint(0, 2**63 - 1, (), device=device, **own)  # type: ignore[call-overload]


def _one(op: Op, core: Core, values: Sequence[Any]) -> Any:
    return core(*values)


def each(op: Op, core: Core, values: Sequence[Any]) -> Any:
    """`values` are the front's arguments, and the seed if the op draws."""
    lists = {a.name: value for a, value in zip(op.arguments, values) if a.listed}
    (first, length), *others = [(name, len(value)) for name, value in lists.items()]
    for name, count in others:
        if count != length:
            raise RuntimeError(
                f"{op.name}: {name} has {count} tensor(s), but {first} has {length}, "
                f"so position {min(count, length)} is missing from one"
            )
    results: list[list[Tensor]] = [[] for _ in op.results]
    for place in range(length):
        own = [v[place] if a.listed else v for a, v in zip(op.arguments, values)]
        try:
            found = core(*own, *[place] * op.draws)
        except (RuntimeError, IndexError) as error:
            head, text = f"{op.name}: ", str(error)
            if not text.startswith(head) or type(error) not in (
                RuntimeError,
                IndexError,
            ):
                raise
            where = f"{head}at position {place} of the lists, "
            raise type(error)(where + text.removeprefix(head)) from None
        for members, result in zip(results, listed(found)):
            members.append(result)
    return packed(results)


def _leaves(values: Any) -> list[Any]:
    return [item for value in values for item in listed(value)]


def _as_bytes(op: Op, name: str, value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_as_bytes(op, name, member) for member in value]
    if not isinstance(value, Tensor):
        return value
    if value.dtype != torch.float4_e2m1fn_x2:
        raise RuntimeError(
            f"{op.name}: {name} must be float4_e2m1fn_x2, but is {shown(value.dtype)}"
        )
    return value.view(torch.uint8)
