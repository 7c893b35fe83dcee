"""The calls that must be caught before torch dispatches them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from codegen.tracing.errors import TraceError
from codegen.tracing.recorder import Recorder, mapped
from codegen.tracing.refusals import known_refusal
from codegen.tracing.rules.losses import gaussian_nll_loss
from codegen.tracing.sizes import SYMBOLIC, expression
from codegen.tracing.tensor import Traced

# Torch's argument parser would fix the integers of these.
_WITH_INTEGERS = frozenset(
    ["group_norm", "one_hot", "tril", "triu"]
    + [*(f"{k}_pool{rank}d" for k in ("max", "avg") for rank in (1, 2, 3))]
)


class Interceptor(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder, self._sizes = recorder, recorder.space.sizes

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # A number that the function itself has read must not pass for the parser's.
        self._sizes.settle_pins()
        try:
            return self._call(func, args, dict(kwargs or {}))
        finally:
            self._sizes.settle_pins()

    def _call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        if func in (torch.tensor, torch.as_tensor, Tensor.new_tensor):
            return self._literal(func, args, kwargs)
        if func is torch.linspace and not any(isinstance(a, Tensor) for a in args):
            return self._with_integers(torch.ops.aten.linspace.default, args, kwargs)
        if not args or not isinstance(args[0], Traced):
            return func(*args, **kwargs)
        if name in ("tolist", "numpy", "__array__", "data_ptr", "untyped_storage"):
            raise TraceError(known_refusal(name) or name)
        if name in ("is_contiguous", "stride"):
            return func(args[0].shadow, *args[1:], **kwargs)
        if name == "contiguous":
            layout = kwargs.get("memory_format", torch.contiguous_format)
            is_same = args[0].shadow.is_contiguous(memory_format=layout)
            return args[0] if is_same else args[0].clone(memory_format=layout)
        if name == "__setitem__" and isinstance(args[2], Traced) and args[2].value.mask:
            # Torch would first ask whether the value's length is 1.
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            masks = [i for i in indices[:1] if isinstance(i, Tensor)]
            if masks and all(i is ... or i == slice(None) for i in indices[1:]):
                return args[0].index_put_(tuple(masks), args[2])
        if func is F.gaussian_nll_loss:
            return gaussian_nll_loss(*args, **kwargs)
        if name in ("__get__", "__set__") and func.__self__.__name__ == "data":
            if name == "__set__":
                raise TraceError(
                    "an assignment to `.data` cannot be traced; use `copy_`"
                )
            return args[0].detach()
        if name in _WITH_INTEGERS and not kwargs.pop("return_indices", False):
            return self._with_integers(
                getattr(torch.ops.aten, name).default, args, kwargs
            )
        return func(*args, **kwargs)

    def _with_integers(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        parameters = op._schema.arguments
        given = dict(zip((p.name for p in parameters), args)) | kwargs
        for parameter in (p for p in parameters if p.N and p.name in given):
            own = given[parameter.name]
            listed = list(own) if isinstance(own, list | tuple) else [own] * parameter.N
            given[parameter.name] = [] if own is None else listed
        if given.get("device") is not None:
            given["device"] = torch.device(given["device"])
        with _disable_current_modes():
            return self._recorder.__torch_dispatch__(op, (), (), given)

    def _literal(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func is Tensor.new_tensor:
            kwargs["dtype"], args = kwargs.get("dtype") or args[0].dtype, args[1:]
        data = args[0] if args else kwargs["data"]
        dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
        if isinstance(data, Tensor):
            data = data.to(dtype or data.dtype)
            return data if func is torch.as_tensor else data.detach().clone()

        def example(item: Any) -> Any:
            if isinstance(item, Traced):
                return torch.zeros((), dtype=item.dtype)
            return (
                self._sizes.example(expression(item))
                if isinstance(item, SYMBOLIC)
                else item
            )

        with _disable_current_modes():
            plain = torch.tensor(mapped(data, example), dtype=dtype)
            is_listed = isinstance(data, (list, tuple, *SYMBOLIC))
            items = mapped(data, lambda item: item) if is_listed else plain.tolist()
            return self._recorder.literal(items, plain.to("meta"))
