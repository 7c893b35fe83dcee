"""The tensor that a traced function sees: symbolic sizes, and a formula for its elements."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor

from codegen.tracing.axes import Space, flat
from codegen.tracing.errors import TraceError
from codegen.tracing.sizes import SELECTED
from codegen.tracing.values import Value


@dataclass
class View:
    """`write` takes the base's value and the view's new one, and gives the base's new one."""

    base: Traced
    read: Callable[[Value], Value]
    write: Callable[[Value, Value], Value] | None
    seen: Value


class Traced(Tensor):
    """`shadow` is a meta tensor of the example's size: torch's word on dtypes and aliases."""

    shadow: Tensor
    view_of: View | None
    is_argument: bool
    # Makes a tensor of another class and dtype, with these sizes.
    wrapper: Callable[[Any, torch.dtype], Any]
    _value: Value

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(
        cls: Any, space: Space, value: Value, shadow: Tensor, device: torch.device
    ) -> Any:
        sizes = space.sizes
        space.keep_apart(flat(value.dims))
        if [space.example(dim) for dim in value.dims] != list(shadow.shape):
            raise TraceError("opmill cannot follow the shape of this result")
        symbolic = [space.size(dim) for dim in value.dims]
        if value.mask:
            symbolic[0] = SELECTED
        shape = [sizes.for_torch(*pair) for pair in zip(symbolic, shadow.shape)]
        # Torch's decompositions compare strides with sizes, so both must be symbolic.
        strides = [
            sizes.for_torch(
                sympy.Mul(*symbolic[place:]), math.prod(shadow.shape[place:])
            )
            for place in range(1, len(shape) + 1)
        ]

        def wrapper(cls: Any, dtype: torch.dtype) -> Any:
            with sizes.unobserved():
                return Tensor._make_wrapper_subclass(
                    cls, shape, strides, dtype=dtype, device=device
                )

        self = wrapper(cls, shadow.dtype)
        self.wrapper = wrapper
        self._value, self.shadow = value, shadow
        self.view_of, self.is_argument = None, False
        return self

    def __init__(self, *_: Any) -> None:
        pass

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise TraceError(
            "a tensor of an earlier trace was kept, and is now used outside it"
        )

    def __repr__(self) -> str:  # type: ignore[override]
        return f"traced tensor of size {list(self.shadow.shape)}"

    @property
    def value(self) -> Value:
        view = self.view_of
        if view and (current := view.base.value) is not view.seen:
            self._value, view.seen = view.read(current), current
        return self._value

    @property
    def root(self) -> Traced:
        return self.view_of.base.root if self.view_of else self

    def name_as(self, name: str) -> None:
        if not self.is_argument:
            self._value.term.name = self._value.term.name or name

    def assign(self, value: Value) -> None:
        if not (view := self.view_of):
            self._value = value
        elif view.write:
            view.base.assign(view.write(view.base.value, value))
        else:
            raise TraceError(
                "a write through this kind of view cannot be traced; clone it"
            )
