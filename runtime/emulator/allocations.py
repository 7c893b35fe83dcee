"""Tells the emulator of the tensors that a hand-written launcher makes or fills."""

from __future__ import annotations

import ctypes
import math
import mmap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from runtime.emulator.api import Access, Api

_UNWRITTEN = {
    "empty",
    "empty_like",
    "empty_strided",
    "empty_permuted",
    "new_empty",
    "new_empty_strided",
    "resize_",
    "resize_as_",
}
_COPIES = {"clone", "_to_copy"}
_COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
# As kUnwrittenByte in opmill/emulator/abi.h.
_UNWRITTEN_BYTE = 0x7F
# In a sparse call, torch computes on no tensor with more elements.
_LARGEST_COMPUTED = 2**18
# Python has no name for it before 3.13.
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)


def untouched_like(meta: Tensor) -> Tensor:
    """Zeros that take no memory, but for the pages that are written."""
    size = meta.untyped_storage().nbytes()
    if not size:
        return torch.empty_like(meta, device="cpu")
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    flat = torch.frombuffer(memory, dtype=meta.dtype)
    return flat.as_strided(meta.shape, meta.stride())


class Allocations(TorchDispatchMode):
    """Sees every torch op that the launcher calls.

    `argument_at` names the op's argument that has its storage at an address.
    """

    def __init__(
        self, api: Api, argument_at: Callable[[int], str | None], sparse: bool
    ) -> None:
        super().__init__()
        self._api, self._argument_at, self._sparse = api, argument_at, sparse
        # By address. No storage is freed during the call, so that none takes another's.
        self._storages: dict[int, tuple[str, torch.UntypedStorage]] = {}
        self._counts = Counter[str]()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """It would import Dynamo, which takes seconds."""
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = func.overloadpacket.__name__
        args, kwargs = tree_map_only(
            torch.device, lambda _: torch.device("cpu"), (args, kwargs or {})
        )
        kwargs.pop("pin_memory", None)
        if name == "_local_scalar_dense":
            self._api.synchronize()
        if func.has_kernel_for_dispatch_key(_COMPOSITE):
            # Only its parts tell whether `contiguous` or `to` makes a tensor.
            with self:
                results = func.decompose(*args, **kwargs)
        elif (
            not self._sparse
            or (results := self._without_values(func, args, kwargs)) is None
        ):
            results = func(*args, **kwargs)
        for tensor in _tensors(results):
            self._note_storage(tensor, name, args)
        if name not in _UNWRITTEN and torch.Tag.inplace_view not in func.tags:
            for tensor in _written(func, args, kwargs):
                if known := self._storages.get(tensor.untyped_storage().data_ptr()):
                    self._api.declare_tensor(known[0], tensor, Access.IN_OUT)
        return results

    def _note_storage(self, tensor: Tensor, maker: str, args: Sequence[Any]) -> None:
        storage = tensor.untyped_storage()
        if not storage.nbytes() or self._name_of(tensor):
            return
        copied = maker in _COPIES and self._name_of(args[0])
        name = f"copy of {copied}" if copied else f"{maker}()"
        self._counts[name] += 1
        name += f" number {self._counts[name]}" * (self._counts[name] > 1)
        self._storages[storage.data_ptr()] = name, storage
        is_unwritten = maker in _UNWRITTEN and not self._sparse
        if is_unwritten and not maker.startswith("resize"):
            ctypes.memset(storage.data_ptr(), _UNWRITTEN_BYTE, storage.nbytes())
        whole = tensor.as_strided([storage.nbytes() // tensor.itemsize], [1], 0)
        self._api.declare_tensor(
            name, whole, Access.SCRATCH if is_unwritten else Access.IN_OUT
        )

    def _name_of(self, tensor: Tensor) -> str | None:
        address = tensor.untyped_storage().data_ptr()
        return (
            self._storages[address][0]
            if address in self._storages
            else self._argument_at(address)
        )

    def _without_values(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Zeros of the right shapes, or None if the op is cheap enough to run."""
        sizes = [tensor.numel() for tensor in _tensors((args, kwargs))]
        sizes += [
            math.prod(a)
            for a in args
            if isinstance(a, list) and {*map(type, a)} == {int}
        ]
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        if is_view or max(sizes, default=0) <= _LARGEST_COMPUTED:
            return None
        if written := list(_written(func, args, kwargs)):
            return written[0] if len(written) == 1 else tuple(written)

        def on_meta(tensor: Tensor) -> Tensor:
            return torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta"
            )

        args, kwargs = tree_map_only(Tensor, on_meta, (args, kwargs))
        if any(argument.name == "device" for argument in func._schema.arguments):
            kwargs["device"] = torch.device("meta")
        return tree_map_only(Tensor, untouched_like, func(*args, **kwargs))


def _tensors(values: Any) -> list[Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _written(
    func: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Iterator[Tensor]:
    for place, argument in enumerate(func._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            yield from _tensors(
                args[place] if place < len(args) else kwargs.get(argument.name)
            )
