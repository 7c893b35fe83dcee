"""Lines tensors up by axis name, for the formulas of a generated `reference.py`.

Every value has the op's axes in one order, counted from the right, with size 1 where
it lacks one. So values broadcast as they should, and a reduction keeps its dimensions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from runtime.dtypes import DTYPES, members

from . import conversion, indexing, layout, philox, scatters
from .call import Call
from .description import TensorType
from .segments import Segments
from .sizes import Dimension, Place
from .symbolic import product, require, surely
from .torch_private import assert_all


class Frame:
    """A `lean` frame does what hand-written torch would, and no more.

    It computes in the inputs' dtype, leaves indices to torch's own checks, and gives
    results whatever strides they come with.
    """

    def __init__(self, call: Call, lean: bool = False, widen: bool = False) -> None:
        self.call, self.lean, self.widen = call, lean, widen
        self.path = call.path_index
        self.dtype = call.dtype("float" if lean and not call.op.wide else "acc")
        places = call.places([axis for item in call.op.axes for axis in item.axes])
        self._dim = {place: at - len(places) for at, place in enumerate(places)}
        self._segments: dict[str, Segments] = {}
        self._types = {a.name: a.tensor for a in call.op.arguments if a.tensor}

    def size(self, *axes: str) -> Any:
        return self.call.size(*axes)

    def dims(self, *axes: str) -> tuple[int, ...]:
        return tuple([self._dim[place] for place in self.call.places(axes)])

    def dim(self, axis: str) -> int:
        return self._dim[axis, 0]

    def load(self, name: str, tensor: Tensor | None) -> Tensor:
        """An argument, in the dtype that formulas compute in. An absent one is 0."""
        type = self._types[name]
        if tensor is None:
            dtypes = members(type.dtype)
            return self.tensor(0, DTYPES[dtypes[-1]].kind if dtypes else "float")
        tensor = self._widened(tensor, type.dtype)
        tensor = self._lined_up(tensor, self.call.dimensions[name])
        for item in type.pattern:
            if item.form == "optional":
                tensor = indexing.with_rank(tensor, -self.dim(item.axes[0]))
            elif item.broadcasts:
                tensor = self.spread(tensor, *item.axes)
        return tensor

    def _widened(self, tensor: Tensor, kind: str) -> Tensor:
        dtype = tensor.dtype
        if kind == "any":
            carrier = conversion.carrier(dtype)
            return tensor if carrier == dtype else tensor.view(carrier)
        if dtype == self.dtype or dtype == torch.bool or dtype.is_complex:
            return tensor
        return tensor.to(self.dtype if dtype.is_floating_point else torch.int64)

    def _lined_up(self, tensor: Tensor, dimensions: Sequence[Dimension]) -> Tensor:
        sizes: dict[int, Any] = {}
        for dimension, size in zip(dimensions, tensor.shape):
            for place in dimension:
                whole = len(dimension) == 1
                sizes[self._dim[place]] = size if whole else self.call.extent(place)
        order = sorted(sizes)
        if order != list(sizes):
            tensor = shaped(tensor, list(sizes.values()))
            tensor = tensor.permute([list(sizes).index(dim) for dim in order])
        elif len(order) == tensor.dim() and order == list(range(-len(order), 0)):
            return tensor
        return tensor.reshape([sizes.get(dim, 1) for dim in range(min(order + [0]), 0)])

    def _in_order(self, value: Tensor, places: Sequence[Place]) -> Tensor:
        """`value` at full size, with those of its dimensions in the order given."""
        value = self._spread(value, places)
        dims = [self._dim[place] for place in places]
        if dims == sorted(dims):
            return value
        return value.movedim(dims, sorted(dims))

    def spread(self, value: Tensor, *axes: str) -> Tensor:
        """A view of `value` with the full size of each of `axes`."""
        return self._spread(value, self.call.places(axes))

    def _spread(self, value: Tensor, places: Sequence[Place]) -> Tensor:
        rank = max([value.dim()] + [-self._dim[place] for place in places])
        shape = [1] * (rank - value.dim()) + list(value.shape)
        grows = rank > value.dim()
        for place in places:
            dim, size = self._dim[place], self.call.extent(place)
            if surely(shape[dim] == 1) and not surely(size == 1):
                shape[dim], grows = size, True
        return value.expand(shape) if grows else value

    def tensor(self, value: Any, kind: str = "float") -> Tensor:
        dtype = {"float": self.dtype, "int": torch.int64, "bool": torch.bool}[kind]
        if kind == "float" and dtype != torch.float64:
            # Torch refuses a number that overflows the dtype, but rounds a tensor.
            if not isinstance(value, (int, float)) or not abs(value) < 6e4:
                wide = torch.full((), value, dtype=torch.float64, device="cpu")
                return wide.to(self.call.device, dtype)
        return torch.full((), value, dtype=dtype, device=self.call.device)

    def bits(self, value: Any, name: str) -> Tensor:
        """A number as an element of the `any` tensor `name`."""
        dtype = self.call.dtype(f"@{name}")
        exact = isinstance(value, (int, torch.SymInt))
        wide = torch.int64 if exact else torch.float64
        element = torch.full((), value, dtype=wide, device="cpu")
        element = conversion.stored(element, dtype).to(self.call.device)
        return self._widened(element, "any")

    def held(self, value: Tensor) -> Tensor:
        """A value that the first derivative does not depend on, as a softmax's shift."""
        return value.detach() if self.lean else value

    def cast(self, value: Tensor, name: str) -> Tensor:
        dtype = self.call.dtype(name)
        if dtype.is_floating_point and not self.lean:
            return conversion.rounded(value, dtype)
        return self._widened(conversion.stored(value, dtype), "")

    def uniform(self, position: Tensor, seed: Tensor, stream: Any) -> Tensor:
        if self.lean:
            return torch.rand_like(position, dtype=self.dtype)
        return philox.uniform(position, seed, stream).to(self.dtype)

    def arange(self, *axes: str) -> Tensor:
        places = self.call.places(axes)
        sizes = [self.call.extent(place) for place in places]
        flat = torch.arange(product(sizes), device=self.call.device)
        return self._lined_up(shaped(flat, sizes), [(place,) for place in places])

    def checked(
        self, value: Tensor, ok: Tensor, message: str, index_error: bool = False
    ) -> Tensor:
        if not self.lean:
            error = IndexError if index_error else RuntimeError
            assert_all(ok, f"{self.call.op.name}: {message}", error)
        return value

    def checked_index(
        self, index: Any, axis: str, source: str, unless: Tensor | None = None
    ) -> Any:
        size, name = self.size(axis), self.call.op.name
        message = f"{name}: the index `{source}` is out of range for axis {axis}"
        if not isinstance(index, Tensor):
            require(index >= 0, lambda: message, IndexError)
            require(index < size, lambda: message, IndexError)
        elif not self.lean:
            ok = (index >= 0) & (index < size)
            assert_all(ok if unless is None else ok | unless, message, IndexError)
        return index

    def gather(self, x: Tensor, at: Mapping[str, Tensor], guarded: bool) -> Tensor:
        return indexing.gather(x, {self.dim(a): i for a, i in at.items()}, guarded)

    def scatter(
        self, x: Tensor, at: Mapping[str, Tensor], summed: Sequence[str], guarded: bool
    ) -> Tensor:
        indices = {self.dim(axis): index for axis, index in at.items()}
        sizes = {self.dim(axis): self.size(axis) for axis in at}
        return indexing.scatter(x, indices, sizes, self.dims(*summed), guarded)

    def scatter_fold(
        self, how: str, x: Tensor, at: Mapping[str, Tensor], over: Sequence[str]
    ) -> Tensor:
        indices = {self.dim(axis): index for axis, index in at.items()}
        sizes = {self.dim(axis): self.size(axis) for axis in at}
        return scatters.folded(
            how, x, indices, sizes, self.dims(*over), self.arange(*over)
        )

    def segments(self, offsets: Tensor, name: str, outer: str, inner: str) -> Segments:
        if inner not in self._segments:
            found = Segments(
                offsets.long(), self.dim(outer), self.arange(inner), self.dim(inner)
            )
            message = (
                f"{name} must not fall, and must lie from 0 to the size of axis {inner}"
            )
            self.checked(offsets, found.are_valid(), message, index_error=True)
            self._segments[inner] = found
        return self._segments[inner]

    def part(self, x: Tensor, whole: str, parts: Sequence[Sequence[str]]) -> Tensor:
        """The last of `parts`, which are the first ones of that axis."""
        start = sum([self.size(*part) for part in parts[:-1]])
        dim, into = self.dim(whole), parts[-1]
        piece = x.narrow(dim, start, self.size(*into))
        sizes = [self.size(axis) for axis in into]
        return indexing.unflattened(piece, dim, self.dims(*into), sizes)

    def join(
        self, items: Sequence[Tensor], whole: str, parts: Sequence[Sequence[str]]
    ) -> Tensor:
        dim = self.dim(whole)
        flat = [
            indexing.flattened(self.spread(item, *part), self.dims(*part), dim)
            for item, part in zip(items, parts)
        ]
        return indexing.concatenated(flat, dim)

    def stack(self, items: Sequence[Tensor], axis: str) -> Tensor:
        dim = self.dim(axis)
        ranked = [indexing.with_rank(item, -dim) for item in items]
        return torch.cat(indexing.broadcast(ranked), dim)

    def steps(self, axis: str, *values: Tensor, reverse: bool = False) -> list[Any]:
        """For each step along `axis`, a tuple of the values there."""
        dim, count = self.dim(axis), self.size(axis)
        slices = [
            self.spread(value, axis).unsqueeze(dim).unbind(dim - 1) for value in values
        ]
        order = range(count - 1, -1, -1) if reverse else range(count)
        return [tuple([each[step] for each in slices]) for step in order]

    def history(
        self,
        states: Sequence[Sequence[Tensor]],
        number: int,
        axis: str,
        after: bool = False,
        reverse: bool = False,
    ) -> Tensor:
        """A carried value before, or after, each step. `states` start before the first."""
        values = [state[number] for state in states]
        whole = self.stack(values[::-1] if reverse else values, axis)
        return whole.narrow(self.dim(axis), int(after != reverse), len(states) - 1)

    def ranking(self, keys: Tensor, axis: str, into: str, descending: bool) -> Tensor:
        dim, other = self.dim(axis), self.dim(into)
        keys = indexing.with_rank(keys.detach(), -other)
        order = torch.argsort(keys, dim=dim, stable=True, descending=descending)
        return order.narrow(dim, 0, self.size(into)).transpose(dim, other)

    def search(self, ordered: Tensor, axis: str, x: Tensor, right: bool) -> Tensor:
        return indexing.search(ordered.detach(), self.dim(axis), x.detach(), right)

    def result(self, place: int, value: Tensor, copy: bool = False) -> Tensor:
        """`copy` says that `value` may be an argument's memory, or another result's."""
        call, type = self.call, self.call.path.results[place]
        dtype = call.result_dtype(place, self.widen)
        declared = call.results[place]
        places = [place for dimension in declared.dimensions for place in dimension]
        narrow = self._narrowed(value, type, dtype)
        result = shaped(self._in_order(narrow, places), call.shape(declared))
        if copy and narrow.dtype == value.dtype:
            result = result.clone()
        if not self.lean:
            result = layout.arranged(result, layout.order_of(call, declared))
        return result if result.dtype == dtype else result.view(dtype)

    def _narrowed(self, value: Tensor, type: TensorType, dtype: torch.dtype) -> Tensor:
        """The elements of an `any` tensor stay in their carrier."""
        source = self._types.get(type.dtype[1:], type) if type.dtype[0] == "@" else type
        if source.dtype == "any" and value.dtype == conversion.carrier(dtype):
            return value
        # A float8 result has no gradient.
        return conversion.stored(value if dtype.itemsize > 1 else value.detach(), dtype)

    def empty(self, place: int) -> Tensor:
        dtype = self.call.result_dtype(place)
        return torch.empty(0, dtype=dtype, device=self.call.device)

    def select(self, place: int, value: Tensor, mask: Tensor, *order: str) -> Tensor:
        places, dtype = self.call.places(order), self.call.result_dtype(place)
        value = self._narrowed(value, self.call.path.results[place], dtype)
        carrier = conversion.carrier(dtype)
        value = value if value.dtype == carrier else value.view(carrier)
        chosen = self._in_order(value, places).masked_select(
            self._in_order(mask, places)
        )
        return chosen if carrier == dtype else chosen.view(dtype)

    def write(self, *writes: tuple[str, Tensor | None, Tensor]) -> None:
        """Each is an argument's name, the argument, and its new value."""
        for name, tensor, value in writes:
            if tensor is not None:
                value = self._narrowed(value.detach(), self._types[name], tensor.dtype)
                value = self._as_argument(name, value)
                same = value.dtype == tensor.dtype
                tensor.detach().copy_(value if same else value.view(tensor.dtype))

    def put(
        self,
        name: str,
        tensor: Tensor,
        value: Tensor,
        at: Mapping[str, Tensor],
        over: Sequence[str],
        only_if: Tensor | None = None,
        adds: bool = False,
    ) -> None:
        """Writes in place, at the indices. Of several values for one element the last stays."""
        type, dtype = self._types[name], tensor.dtype
        carrier = conversion.carrier(dtype)

        def narrowed(values: Tensor) -> Tensor:
            return self._narrowed(values, type, dtype).view(carrier)

        whole = tensor.detach() if carrier == dtype else tensor.detach().view(carrier)
        target = self._lined_up(whole, self.call.dimensions[name])
        value = self.spread(value.detach(), *over)
        if not at:
            assert only_if is not None
            if adds:
                value = value + self._widened(target.view(dtype), type.dtype)
            target.copy_(torch.where(only_if, narrowed(value), target))
            return
        indices = {self.dim(axis): index for axis, index in at.items()}
        rows = scatters.Rows(target, value, indices, self.dims(*over), only_if)
        if self.lean:
            rows.target.index_put_(rows.at, narrowed(rows.values), accumulate=adds)
            return
        rows.merge_repeats(adds)
        if adds:
            rows.values = rows.values + self._widened(
                rows.target[rows.at].view(dtype), type.dtype
            )
        rows.target.index_put_(rows.at, narrowed(rows.values))

    def _as_argument(self, name: str, value: Tensor) -> Tensor:
        places = [place for d in self.call.dimensions[name] for place in d]
        return shaped(self._in_order(value, places), self.call.shapes[name])


def shaped(tensor: Tensor, shape: Sequence[Any]) -> Tensor:
    same = tensor.dim() == len(shape) and all(
        [surely(a == b) for a, b in zip(tensor.shape, shape)]
    )
    return tensor if same else tensor.reshape(tuple(shape))
