"""Runs an op on DTensors. Imported only after DTensor itself is.

Along each dimension of the mesh, the op keeps one independent axis sharded, and all
else is replicated. The gradient of an argument that lacks that axis is a partial sum.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from . import layout, torch_private, variants
from .call import Call, Declared, bind
from .description import Op
from .fake import gradient_order
from .formulas import BackwardArguments, with_defaults
from .sizes import DOTS, Dimension, Place
from .symbolic import surely
from .variants import Results, listed, packed


class _Operand(NamedTuple):
    value: Any
    dimensions: Sequence[Dimension] = ()
    written: bool = False
    # That of an argument.
    name: str = ""


def rule(op: Op, role: str, public: Callable[..., Any]) -> Callable[..., Any]:
    """For `torch.library.register_torch_dispatch`. `public` is the op's own overload."""

    def results(values: Sequence[Any]) -> Sequence[Tensor]:
        return _forward(op, variants.through(op, public), values)

    def dispatch(_: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        with torch.no_grad():
            if role == "backward":
                return packed(_backward(op, function, args))
            if role == "forward":
                *values, widen = args
                return packed(
                    _forward(op, lambda v: listed(function(*v, widen)), values)
                )
            if role == "op":
                return packed(results(with_defaults(op, args, kwargs)))
            return variants.copying_kernel(op, role, results)(*args, **kwargs)

    return dispatch


def snapshot_rule(_: Any, function: Any, types: Any, args: Any, kwargs: Any) -> DTensor:
    (tensor,) = args
    like = torch.empty_strided(tensor.shape, tensor.stride(), device="meta")
    strides, copy = torch.empty_like(like).stride(), function(_local(tensor))
    mesh, placements = tensor.device_mesh, tensor.placements
    return torch_private.distributed(copy, mesh, placements, tensor.shape, strides)


def _arguments(call: Call, values: Sequence[Any], writes: bool) -> list[_Operand]:
    written = call.path.writes if call.op.has_formula else None
    return [
        _Operand(
            value,
            call.dimensions.get(each.name, ()),
            writes and each.written and (written is None or each.name in written),
            each.name,
        )
        for each, value in zip(call.op.arguments, values)
    ]


def _is_selection(call: Call, tensor: Declared) -> bool:
    return any(axis in call.op.selected for d in tensor.dimensions for axis, _ in d)


def _dimensions(call: Call, tensor: Declared) -> list[Dimension]:
    return [] if _is_selection(call, tensor) else tensor.dimensions


def _forward(op: Op, run: Results, values: Sequence[Any]) -> list[Tensor]:
    call = bind(op, values)
    for argument, value in zip(op.arguments, values):
        plain = isinstance(value, Tensor) and not isinstance(value, DTensor)
        if plain and value.numel() != 1:
            if not torch_private.replicates_implicitly():
                raise RuntimeError(
                    f"{op.name}: {argument.name} is a plain tensor among DTensors; "
                    "distribute it too"
                )
    cut = _Cut(call, _arguments(call, values, writes=True))
    declared: list[Declared | None] = [*call.results, *call.statistics]
    declared += [None] * (op.statistic_count - len(call.statistics))
    found: list[Tensor] = []
    outputs = cut.run(run)
    for local, tensor in zip(outputs, declared):
        if tensor is None or _is_selection(call, tensor):
            shape, order, placements = local.shape, [0], cut.placements([], [])
        else:
            shape, order = call.shape(tensor), layout.order_of(call, tensor)
            placements = cut.placements(tensor.dimensions, shape)
        found.append(cut.whole(local, shape, order, placements))
    for local, name in zip(outputs[len(declared) :], op.old_values):
        shape = call.shapes.get(name, local.shape)
        placements = cut.placements(call.dimensions.get(name, ()), shape)
        found.append(cut.whole(local, shape, range(len(shape)), placements))
    return found


def _backward(op: Op, run: Callable[..., Any], args: Sequence[Any]) -> list[Any]:
    given = BackwardArguments.of(op, args)
    call = bind(op, given.values)
    results = [_dimensions(call, tensor) for tensor in call.results]
    statistics = [tensor.dimensions for tensor in call.statistics]
    operands = [
        *map(_Operand, given.grads, results),
        *_arguments(call, given.values, writes=False),
        *map(_Operand, given.results, results),
    ]
    operands += map(_Operand, args[len(operands) :], statistics)
    cut = _Cut(call, [*operands, *map(_Operand, args[len(operands) :])])
    found = []
    for name, local in zip(op.differentiable, cut.run(lambda v: listed(run(*v)))):
        if local is not None:
            shape, order = call.shapes[name], gradient_order(call, name, given.grads)
            placements = cut.placements(call.dimensions[name], shape, partial=True)
            local = cut.whole(local, shape, order, placements)
        found.append(local)
    return found


class _Cut:
    """`places` holds what each dimension of the mesh shards, if anything."""

    def __init__(self, call: Call, operands: Sequence[_Operand]) -> None:
        self.call, self.operands = call, operands
        spread = [each for each in operands if isinstance(each.value, DTensor)]
        self.mesh = spread[0].value.device_mesh
        if any(each.value.device_mesh != self.mesh for each in spread):
            raise RuntimeError(f"{call.op.name}: the arguments are on different meshes")
        # What would cost most to move decides.
        spread.sort(key=lambda each: (not each.written, -len(each.dimensions)))
        if call.op.draws:
            # The backward must cut as the forward did, to draw the same numbers.
            order = {
                a.name: (not a.written, n) for n, a in enumerate(call.op.arguments)
            }
            spread = [each for each in spread if each.name]
            spread.sort(key=lambda each: order[each.name])
        self.places = [
            next(filter(None, (self._sharded(each, at) for each in spread)), None)
            for at in range(self.mesh.ndim)
        ]

    def _sharded(self, operand: _Operand, mesh_dim: int) -> Place | None:
        placement, call = operand.value.placements[mesh_dim], self.call
        if type(placement) is not Shard or not operand.dimensions:
            return None
        if surely(operand.value.shape[placement.dim] == 1):
            return None
        place = operand.dimensions[placement.dim][0]
        axis = call.parts[place[1]] if place[0] == DOTS else place[0]
        patterns = [a.tensor.pattern for a in call.op.arguments if a.tensor]
        patterns += [type.pattern for type in call.path.results]
        grouped = any(i.form == "group" and axis in i.axes for p in patterns for i in p)
        return None if grouped or axis not in call.path.independent else place

    def placements(
        self,
        dimensions: Sequence[Dimension],
        shape: Sequence[Any],
        partial: bool = False,
    ) -> tuple[Placement, ...]:
        dims = {
            dimension[0]: dim
            for dim, (dimension, size) in enumerate(zip(dimensions, shape))
            if not surely(size == 1)
        }
        return tuple(
            (
                Shard(dims[place])
                if place in dims
                else Partial() if place and partial else Replicate()
            )
            for place in self.places
        )

    def _moved(self, operand: _Operand) -> Any:
        value = operand.value
        if not isinstance(value, Tensor):
            return value
        if operand.name == "_seed":
            return self._own_seed(_local(value))
        placements = self.placements(operand.dimensions, value.shape)
        if not isinstance(value, DTensor):
            everywhere = self.placements([], [])
            value = self.whole(value, value.shape, range(value.dim()), everywhere)
        if value.placements == placements:
            return value
        # Autograd would call `detach_` on the result, which torch 2.11's DTensor lacks.
        still: Any = value.detach()
        return still.redistribute(self.mesh, placements)

    def _own_seed(self, seed: Tensor) -> Tensor:
        """Replicas share the seed of the first, whatever they drew, and shards do not."""
        shard = 0
        for at, place in enumerate(self.places):
            seed = torch_private.from_each_rank(seed.view(1), self.mesh, at)[0]
            shard = shard * self.mesh.size(at) + (
                self.mesh.get_local_rank(at) if place else 0
            )
        return seed ^ shard

    def run(self, function: Results) -> Sequence[Any]:
        moved = [self._moved(operand) for operand in self.operands]
        outcome = function([_local(value) for value in moved])
        for operand, value in zip(self.operands, moved):
            own = operand.value
            if operand.written and isinstance(own, Tensor) and value is not own:
                home = getattr(own, "placements", self.placements([], []))
                _local(own).copy_(_local(value.redistribute(self.mesh, home)))
        return outcome

    def whole(
        self,
        local: Tensor,
        shape: Sequence[Any],
        order: Sequence[int],
        placements: tuple[Placement, ...],
    ) -> DTensor:
        strides = layout.dense_strides(shape, order)
        return torch_private.distributed(local, self.mesh, placements, shape, strides)


def _local(value: Any) -> Any:
    return torch_private.local_part(value) if isinstance(value, DTensor) else value
