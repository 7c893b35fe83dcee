"""Meta kernels: the shapes, dtypes and strides that the real kernels give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import front, layout, variants
from .call import Call, Declared, bind
from .description import Op
from .formulas import BackwardArguments, with_defaults
from .sizes import DOTS, Dimension
from .symbolic import product
from .variants import packed


def fake_kernels(op: Op) -> dict[str, Callable[..., Any]]:
    """By role."""

    def results(values: Sequence[Any]) -> list[Tensor]:
        return _results(bind(op, values), widen=False)

    def public(*args: Any, **kwargs: Any) -> Any:
        return packed(results(with_defaults(op, args, kwargs)))

    def forward(*args: Any) -> Any:
        call = bind(op, args[:-1])
        return packed(_results(call, widen=args[-1]) + _saved(call))

    def backward(*args: Any) -> Any:
        given = BackwardArguments.of(op, args)
        call = bind(op, given.values)
        wanted = given.wanted_names(call)
        return packed(
            [
                _gradient(call, name, given.grads) if name in wanted else None
                for name in op.differentiable
            ]
        )

    def each(*args: Any, **kwargs: Any) -> Any:
        values = with_defaults(op, args, kwargs)[: len(op.public_arguments) + op.draws]
        return front.each(op, lambda *own: packed(results(own)), values)

    return {
        "each": each,
        "op": public,
        "forward": forward,
        "backward": backward,
        "out": variants.out_kernel(op, results, copies=False),
        "inplace": variants.inplace_kernel(op, results, copies=False),
    }


def _allocate(call: Call, tensor: Declared, dtype: torch.dtype) -> Tensor:
    shape = call.shape(tensor)
    count = product([size or 1 for size in shape if isinstance(size, int)])
    call.require(count < 2**63 - 1, "the sizes multiply to more than 2^63 elements")
    return layout.allocate(call, shape, layout.order_of(call, tensor), dtype)


def _results(call: Call, widen: bool) -> list[Tensor]:
    results = []
    for place, type in enumerate(call.path.results):
        dtype = call.result_dtype(place, widen)
        if set(type.axes).isdisjoint(call.op.selected):
            results.append(_allocate(call, call.results[place], dtype))
        else:
            count = torch.library.get_ctx().new_dynamic_size()
            results.append(torch.empty(count, dtype=dtype, device=call.device))
    return results


def _saved(call: Call) -> list[Tensor]:
    """The statistics, then the old values. One that this call lacks is empty."""
    saved = [_allocate(call, tensor, tensor.dtype) for tensor in call.statistics]
    for _ in range(call.op.statistic_count - len(saved)):
        saved.append(torch.empty(0, dtype=torch.float32, device=call.device))
    for name in call.op.old_values:
        shape, dtype = call.shapes.get(name, 0), call.dtypes.get(name, torch.float32)
        saved.append(torch.empty(shape, dtype=dtype, device=call.device))
    return saved


def _gradient(call: Call, name: str, grads: Sequence[Tensor | None]) -> Tensor:
    order = gradient_order(call, name, grads)
    return layout.allocate(call, call.shapes[name], order, call.dtypes[name])


def gradient_order(call: Call, name: str, grads: Sequence[Tensor | None]) -> list[int]:
    axes = next(a.tensor.axes for a in call.op.arguments if a.name == name and a.tensor)
    keys: layout.Keys = {}
    if DOTS not in axes or call.is_whole(name):
        keys = layout.argument_keys(call, name) or _keys_of_grad(call, name, grads)
    return layout.memory_order(call, call.dimensions[name], keys)


def _keys_of_grad(call: Call, name: str, grads: Sequence[Tensor | None]) -> layout.Keys:
    """Those of the first result that has all the dimensions of that argument."""

    def places(dimensions: Sequence[Dimension]) -> set[Any]:
        return {place for dimension in dimensions for place in dimension}

    for result, sources, grad in zip(call.results, call.path.sources, grads):
        if places(call.dimensions[name]) <= places(result.dimensions):
            if grad is None or not sources:
                break
            return layout.keys_of(call, result.dimensions, grad.shape, grad.stride())
    return {}
