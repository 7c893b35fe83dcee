"""Complex tensors as two real ones, as far as rotary embeddings use them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from codegen.tracing.errors import TraceError

MAKE_COMPLEX = ("view_as_complex", "polar", "complex")
_ON_EACH_PART = frozenset("""
    view reshape flatten unflatten unsqueeze squeeze expand permute transpose slice select
    index index_select alias clone contiguous detach neg
    """.split())


class Complex(Tensor):
    parts: tuple[Tensor, Tensor]

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: Any, real: Any, imaginary: Any) -> Any:
        dtype = torch.complex128 if real.dtype == torch.float64 else torch.complex64
        self = real.wrapper(cls, dtype)
        self.parts = (real, imaginary)
        return self

    def __init__(self, *_: Any) -> None:
        pass

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise TraceError("a tensor of an earlier trace is used outside it")


def _parts(value: Any) -> tuple[Any, Any]:
    if isinstance(value, complex):
        return value.real, value.imag
    return value.parts if isinstance(value, Complex) else (value, 0)


def evaluate(name: str, given: Mapping[str, Any], again: Callable[..., Any]) -> Any:
    """`again` calls the same op on another input. `NotImplemented` asks to decompose it."""
    if name == "view_as_complex":
        real, imaginary = given["input"].unbind(-1)
        return Complex(real, imaginary)
    if name == "complex":
        return Complex(*torch.broadcast_tensors(given["real"], given["imag"]))
    if name == "polar":
        return Complex(
            *(given["abs"] * f(given["angle"]) for f in (torch.cos, torch.sin))
        )
    real, imaginary = _parts(given.get("input"))
    if name in _ON_EACH_PART:
        return Complex(again(real), again(imaginary))
    if name == "to" and given.get("dtype") in (None, given["input"].dtype):
        return given["input"] if "other" not in given else NotImplemented
    if name == "view_as_real":
        return torch.stack([real, imaginary], -1)
    if name in ("real", "imag"):
        return real if name == "real" else imaginary
    if name == "conj":
        return Complex(real, -imaginary)
    if name == "mul":
        cos, sin = _parts(given["other"])
        return Complex(real * cos - imaginary * sin, real * sin + imaginary * cos)
    return NotImplemented
