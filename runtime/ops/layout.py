"""The order in memory of the tensors that an op allocates, as the C++ host has it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .call import Call, Declared
from .sizes import Dimension, Place
from .symbolic import product, surely

Keys = dict[Place, Any]


def keys_of(
    call: Call,
    dimensions: Sequence[Dimension],
    shape: Sequence[Any],
    strides: Sequence[Any],
) -> Keys:
    """The stride of each axis that a tensor moves along."""
    keys: Keys = {}
    for dimension, size, stride in zip(dimensions, shape, strides):
        if surely(size <= 1) or surely(stride == 0):
            continue
        for place in reversed(dimension):
            if not surely(call.extent(place) <= 1):
                keys[place] = stride
                stride = stride * call.extent(place)
    return keys


def argument_keys(call: Call, name: str | None) -> Keys:
    if name is None or name not in call.shapes:
        return {}
    return keys_of(call, call.dimensions[name], call.shapes[name], call.strides[name])


def memory_order(call: Call, dimensions: Sequence[Dimension], keys: Keys) -> list[int]:
    """The dimensions from outermost to innermost."""
    keyed: list[tuple[int, Any]] = []
    for at, dimension in enumerate(dimensions):
        long = [place for place in dimension if not surely(call.extent(place) <= 1)]
        size = product([call.extent(place) for place in dimension])
        if long and long[-1] in keys and not surely(size == 0):
            keyed.append((at, keys[long[-1]]))
    ranked: list[tuple[int, Any]] = []
    for entry in keyed:
        at = len(ranked)
        while at and surely(ranked[at - 1][1] < entry[1]):
            at -= 1
        ranked.insert(at, entry)
    order = list(range(len(dimensions)))
    for (at, _), (chosen, _) in zip(keyed, ranked):
        order[at] = chosen
    return order


def order_of(call: Call, tensor: Declared) -> list[int]:
    return memory_order(call, tensor.dimensions, argument_keys(call, tensor.like))


def dense_strides(shape: Sequence[Any], order: Sequence[int]) -> list[Any]:
    strides, step = [1] * len(shape), 1
    for at in reversed(order):
        strides[at] = step
        step = step * torch.sym_max(shape[at], 1)
    return strides


def allocate(
    call: Call, shape: Sequence[Any], order: Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    strides = dense_strides(shape, order)
    return torch.empty_strided(shape, strides, dtype=dtype, device=call.device)


def arranged(tensor: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    """`tensor`, or a copy of it, dense in that order."""
    places = list(range(len(order)))
    if list(order) == places:
        return tensor.contiguous()
    permuted = tensor.permute(*order)
    if permuted.is_contiguous():
        return tensor
    return permuted.contiguous().permute([list(order).index(at) for at in places])
