"""The ops that a formula cannot say, and what to do about each."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch

from codegen.tracing.errors import TraceError, blamed

_OUTSIDE = "keep it in torch, and trace what comes before or after it"
_REASONS = {
    f"a matrix product cannot be said in a formula; {_OUTSIDE}": """
        matmul mm bmm mv addmm addmv addbmm baddbmm linear bilinear _trilinear
        linalg_matmul linalg_multi_dot scaled_dot_product_attention
        """,
    f"a convolution cannot be said in a formula; {_OUTSIDE}": """
        convolution _convolution conv1d conv2d conv3d
        conv_transpose1d conv_transpose2d conv_transpose3d
        """,
    "control flow on a tensor's values cannot be traced; use `torch.where`": """
        is_nonzero equal allclose
        """,
    "a tensor's value cannot become a Python number in a formula; keep it a tensor": """
        item _local_scalar_dense tolist numpy __array__
        """,
    "the size of this result depends on values, which only `x[mask]` may": """
        nonzero nonzero_numpy argwhere _unique2 unique_dim unique_consecutive bincount
        """,
    "torch defines this only for fixed sizes, so it cannot be traced": "size",
    "a formula cannot see how a tensor lies in memory; use slices and `reshape`": """
        as_strided data_ptr untyped_storage set resize resize_as
        """,
}
_BY_NAME = {name: why for why, names in _REASONS.items() for name in names.split()}
_CUSTOM_GRADIENT = (
    "the `backward` of a `torch.autograd.Function` cannot be traced; write the gradient "
    "with `detach`, as in `x + (x.round() - x).detach()`"
)


def known_refusal(name: str) -> str | None:
    return _BY_NAME.get(name)


def refusal(name: str, op: Any) -> str | None:
    """Why an op that has no rule is not decomposed either."""
    if torch.Tag.nondeterministic_seeded in op.tags and name not in _BY_NAME:
        return (
            f"`{name}` draws random numbers, which a formula would not repeat; put the "
            "module in `eval()` mode, or write the entry yourself with `rand_like`"
        )
    return known_refusal(name)


def refuse_custom_gradient(frames: Sequence[FrameType]) -> None:
    """`frames` are outermost first. A `Function` runs its `forward` with grad disabled."""
    if torch.is_grad_enabled():
        return
    classes: list[Any] = [torch.autograd.Function]
    for each in classes:
        classes += each.__subclasses__()
    forwards = {getattr(inspect.unwrap(c.forward), "__code__", None) for c in classes}
    for depth, frame in enumerate(frames):
        if frame.f_code in forwards:
            callers = [(f.f_code.co_filename, f.f_lineno) for f in frames[:depth]]
            raise TraceError(_CUSTOM_GRADIENT, blamed(reversed(callers)))
