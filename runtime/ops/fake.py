"""Meta kernels: the shapes, dtypes and strides that the real kernels give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import layout, variants
from .binding import bind, is_broadcast
from .call import DOTS, Call
from .description import Op, TensorType
from .formulas import BackwardArguments, with_defaults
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

    return {
        "op": public,
        "forward": forward,
        "backward": backward,
        "out": variants.out_kernel(op, results, copies=False),
        "inplace": variants.inplace_kernel(op, results, copies=False),
    }


def _allocate(call: Call, type: TensorType, dtype: torch.dtype) -> Tensor:
    return layout.allocate(call, call.shape(type), layout.order_of(call, type), dtype)


def _results(call: Call, widen: bool) -> list[Tensor]:
    results = []
    for place, type in enumerate(call.path.results):
        dtype = call.result_dtype(place, widen)
        if set(type.axes).isdisjoint(call.op.selected):
            results.append(_allocate(call, type, dtype))
        else:
            count = torch.library.get_ctx().new_dynamic_size()
            results.append(torch.empty(count, dtype=dtype, device=call.device))
    return results


def _saved(call: Call) -> list[Tensor]:
    """The statistics, then the old values. One that this call lacks is empty."""
    types = call.path.statistics
    saved = [_allocate(call, type, call.dtype(type.dtype)) for type in types]
    for _ in range(call.op.statistic_count - len(types)):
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
    if DOTS not in axes or not is_broadcast(call, name):
        keys = layout.argument_keys(call, name) or _keys_of_grad(call, axes, grads)
    return layout.memory_order(call, call.dimensions[name], keys)


def _keys_of_grad(
    call: Call, axes: Sequence[str], grads: Sequence[Tensor | None]
) -> layout.Keys:
    for type, grad in zip(call.path.results, grads):
        if set(axes) <= set(type.axes):
            if grad is None:
                break
            dimensions = call.dimensions_of(type.pattern)
            return layout.keys_of(call, dimensions, grad.shape, grad.stride())
    return {}
