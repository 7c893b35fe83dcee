"""Monte Carlo arithmetic: float64 torch code, with rounding errors made up at random.

How far such runs stray shows, element by element, how far a right kernel may stray.
That takes in cancellation, overflow, and a rounding that tips a comparison.
"""

from __future__ import annotations

import math
import random
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They move or pick values, so ties among inputs stay ties.
_EXACT = _names("""
    _to_copy _unsafe_view abs amax amin argmax argmin cat ceil clamp clamp_max clamp_min
    clone constant_pad_nd copy copysign fill flip floor fmax fmin gather hardtanh hardtanh_backward
    index index_select masked_fill masked_scatter masked_scatter_backward masked_select
    max maximum min minimum nan_to_num neg relu repeat roll round scatter select_backward
    sgn sign slice_backward sort stack threshold_backward topk trunc where
    arange empty empty_like empty_strided full full_like new_empty new_empty_strided
    new_full new_ones new_zeros ones ones_like scalar_tensor zero zeros zeros_like
    """)
_EXACT_ON_WHOLE_NUMBERS = _names("add sub rsub mul sum")
# They cancel inside, so their error follows their first input, not their result.
_CANCELLING = _names("""
    _log_softmax addcdiv addcmul celu digamma elu gelu hardsigmoid hardswish lerp lgamma
    log_sigmoid_forward logaddexp logaddexp2 logit mish sinc softplus
    """)
# They add one term after another.
_SERIAL = _names("_index_put_impl index_add index_put scatter_add")


class Noise(TorchDispatchMode):
    """Each inexact step errs by up to `size`, and overflows where `dtype` would.

    A number below `tiny` errs as much as `tiny` does, as a subnormal one would.
    """

    def __init__(
        self,
        size: float,
        tiny: float,
        dtype: torch.dtype,
        seed: int,
        overflows: bool = True,
    ) -> None:
        super().__init__()
        self.overflows = overflows
        self.size, self.tiny, self.dtype = size, tiny, dtype
        self.random = random.Random(seed // 2)
        # Runs come in mirrored pairs, so both sides of a step are seen early.
        self.sign = 1 if seed % 2 else -1
        # Half of the runs flush subnormal numbers, and a quarter keep them exact.
        self.underflows_gradually = seed % 4 == 2
        self.seen: set[str] = set()
        self.overflowed = False

    def _units(self, like: Tensor) -> Tensor:
        """Numbers from -1 to 1. Drawing new ones would be most of a run's time."""
        pool = _pool(max(like.numel().bit_length() + 1, 16))
        start = self.random.randrange(len(pool) - like.numel())
        return pool[start : start + like.numel()].view(like.shape)

    def error(self, scale: Tensor) -> Tensor:
        size = scale.nan_to_num(0.0, 0.0, 0.0)
        if self.tiny:
            size.add_(size.sign(), alpha=self.tiny)
        return size.mul_(self._units(size)).mul_(self.sign * self.size)

    def blurred(self, x: Tensor, times: float = 1) -> Tensor:
        if x.dtype != torch.float64:
            return x
        # Into a tensor like `x`, since the code that follows may rely on its strides.
        return torch.add(x, self.error(x), alpha=times, out=torch.empty_like(x))

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = func.overloadpacket.__name__.removesuffix("_"), kwargs or {}
        self.seen.add(name)
        if func is torch.ops.aten.view.dtype and args[0].is_floating_point():
            return func(self._with_other_nans(args[0]), args[1])
        if name in _SERIAL:
            return func(args[0], *self._terms(args), **kwargs)
        if func._schema.is_mutable:
            return self._in_place(name.removeprefix("_foreach_"), func, args, kwargs)
        out = func(*args, **kwargs)
        first = out[0] if isinstance(out, (tuple, list)) and out else out
        if not isinstance(first, Tensor) or first.dtype != torch.float64:
            return out
        if name == "_to_copy" and not args[0].is_floating_point():
            return out.to(self.dtype).double()
        picks = name == "scatter_reduce" and args[4] in ("amax", "amin")
        if name in _EXACT or picks or func.is_view:
            return out
        is_square = name == "pow" and isinstance(args[1], float | int) and args[1] == 2
        if name in _EXACT_ON_WHOLE_NUMBERS or is_square:
            if all(map(_is_whole, (out, *args))):
                return out
        if torch.Tag.pointwise not in func.tags:
            out = func(*tree_map_only(Tensor, self.blurred, args), **kwargs)
        cancels = name in _CANCELLING or name.endswith("_backward")
        return tree_map_only(
            Tensor, lambda x: self._rounded(x, args[0] if cancels else None), out
        )

    def _with_other_nans(self, x: Tensor) -> Tensor:
        """No back end promises the sign or the payload of a NaN that a `bitcast` shows."""
        if not x.isnan().any():
            return x
        integers = getattr(torch, f"int{8 * x.itemsize}")
        noise = (self._units(x) * torch.iinfo(integers).max).to(integers)
        return torch.where(x.isnan(), noise, x.view(integers)).view(x.dtype)

    def _in_place(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        """A `reference` may compute in the arguments that it writes."""
        is_exact = name in _EXACT or torch.Tag.inplace_view in func.tags
        if is_exact or not func.overloadpacket.__name__.endswith("_"):
            return func(*args, **kwargs)
        targets = [t for t in tree_leaves(args[0]) if t.dtype == torch.float64]
        olds = [target.clone() for target in targets]
        out = func(*args, **kwargs)
        for target, old in zip(targets, olds):
            operands = (target, old, *args[1:])
            if name not in _EXACT_ON_WHOLE_NUMBERS or not all(map(_is_whole, operands)):
                source = old if name in _CANCELLING else None
                # Through `data`, so that the version stays the one that autograd saved.
                target.data.copy_(self._rounded(target, source))
        return out

    def _terms(self, args: Any) -> Any:
        terms = max(a.numel() for a in args[1:] if isinstance(a, Tensor))
        times = max(math.sqrt(terms / max(args[0].numel(), 1)) / 8, 1)
        return tree_map_only(Tensor, lambda x: self.blurred(x, times), args[1:])

    def _rounded(self, x: Tensor, source: Tensor | None) -> Tensor:
        if x.dtype != torch.float64:
            return x
        x = self.blurred(x)
        if isinstance(source, Tensor) and source.shape == x.shape:
            x.add_(self.error(source))
        limits, size = torch.finfo(self.dtype), x.abs()
        if self.sign > 0:
            x.masked_fill_(size < limits.tiny, 0)
        elif self.underflows_gradually:
            x.copy_(torch.where(size < limits.tiny, x.to(self.dtype), x))
        if self.overflows and x.numel() and not size.max() <= limits.max:
            self.overflowed |= bool(((size > limits.max) & size.isfinite()).any())
            x.mul_(torch.where(size > limits.max, math.inf, 1.0))
        return x


@cache
def _pool(log_size: int) -> Tensor:
    pool = torch.empty(2**log_size, dtype=torch.float64)
    return pool.uniform_(-1, 1, generator=torch.Generator().manual_seed(log_size))


def _is_whole(value: Any) -> bool:
    if isinstance(value, Tensor) and value.is_floating_point():
        if value.numel() and not float(value[(0,) * value.dim()]).is_integer():
            return False
        return not value.frac().any() and bool((value.abs() < 2**20).all())
    return not isinstance(value, float) or value.is_integer()
