"""Every private name of torch that this folder uses, each behind a plain function.

A new release of torch can break these and nothing else. A test keeps them all here.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.library import Library
from torch.utils._python_dispatch import _disable_current_modes

_Shared = TypeVar("_Shared")
_Function = TypeVar("_Function", bound=Callable[..., Any])

# Registration


def shared(name: str, make: Callable[[], _Shared]) -> _Shared:
    """One value for the process. Each wheel of ops has its own copy of this folder."""
    values, key = vars(torch.library), f"_opmill_{name}"
    return values[key] if key in values else values.setdefault(key, make())


def destroy(library: Library) -> None:
    """Undoes all of a library's registrations now, and not when it is collected."""
    library._destroy()


def overload_names(packet: str) -> list[str]:
    """Those that the dispatcher has now. `torch.ops` also remembers removed ones."""
    return [s.overload_name for s in torch._C._jit_get_schemas_for_operator(packet)]


def redirect(old: Any, new: Any) -> None:
    """Makes the overload object of an op that was defined again act as the new one.

    The dispatcher hands tracers the first object that it ever saw for a name. Torch has
    no way to replace that object, or the schema in it.
    """
    old.__dict__ = vars(new)


def script_as(function: Callable[..., Any], packet: str) -> None:
    """Makes TorchScript compile a call of `function` as one of that op."""
    # It knows a function by its address, which must never be used again.
    shared("scripted", list[Any]).append(function)
    torch.jit._builtins._register_builtin(function, packet)


# Tracing


def check(error: type[Exception], condition: Any, message: Callable[[], str]) -> None:
    """Guards on a symbolic condition, or asserts it at run time if data decides it."""
    torch._check_with(error, condition, message)


def is_tracing_a_graph() -> bool:
    return torch._guards.TracingContext.try_get() is not None


@contextmanager
def untraced() -> Iterator[None]:
    with _disable_current_modes(), torch._C._DisableFuncTorch():
        yield


def constant_result(function: _Function) -> _Function:
    """`torch.compiler.assume_constant_result`, without importing dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def assert_all(ok: Tensor, message: str, error: type[Exception]) -> None:
    """Raises at once where the values are at hand, and otherwise when they are."""
    if torch.compiler.is_dynamo_compiling():
        torch._assert_async(ok.all(), message)
        return
    functorch = torch._C._functorch
    while functorch.is_functorch_wrapped_tensor(ok):
        if torch._is_functional_tensor(ok):
            torch._sync(ok)
        ok = functorch.get_unwrapped(ok)
    with torch._C._DisableFuncTorch():
        traced = torch._C._len_torch_dispatch_stack() > 0
        if traced or type(ok) is not Tensor or ok.device.type != "cpu":
            torch._assert_async(ok.all(), message)
        elif not ok.all():
            raise error(message)


# ONNX

ONNX_PASSES = "torch.onnx._internal.exporter._fx_passes"


def around_onnx_decomposition(
    context: Callable[[Callable[[Any], bool]], AbstractContextManager[Any]],
) -> None:
    """Makes `torch.onnx.export` trace its graph again inside `context`.

    That is told whether an overload has a translation. Torch's public way is an argument
    of each export, and its table of decompositions would reach fake tensors too.
    """
    passes: Any = sys.modules[ONNX_PASSES]
    decompose = passes.decompose_with_registry

    def decompose_inside(program: Any, registry: Any) -> Any:
        with context(registry.is_registered):
            return decompose(program, registry)

    passes.decompose_with_registry = decompose_inside


# Autograd


def transforms() -> list[str]:
    """The active transforms of torch.func, such as `Jvp` and `Functionalize`."""
    stack = torch._C._functorch.get_interpreter_stack() or ()
    return [interpreter.key().name for interpreter in stack]


def is_in_forward_mode() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


# DTensor


def local_part(distributed: Any) -> Tensor:
    """`to_local` would add a view, and a step of autograd."""
    return distributed._local_tensor


def distributed(
    local: Tensor,
    mesh: Any,
    placements: Sequence[Any],
    shape: Sequence[Any],
    strides: Sequence[Any],
) -> Any:
    """`DTensor.from_local`, without its view and its step of autograd."""
    from torch.distributed.tensor import DTensor
    from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

    meta = TensorMeta(torch.Size(shape), tuple(strides), local.dtype)
    spec = DTensorSpec(mesh, tuple(placements), meta)
    return DTensor(local, spec, requires_grad=False)


def replicates_implicitly() -> bool:
    from torch.distributed.tensor import DTensor

    return DTensor._op_dispatcher._allow_implicit_replication


def from_each_rank(tensor: Tensor, mesh: Any, mesh_dim: int) -> Tensor:
    """Along one dimension of the mesh, one after another."""
    from torch.distributed import _functional_collectives as collectives

    return collectives.wait_tensor(
        collectives.all_gather_tensor(tensor, 0, (mesh, mesh_dim))
    )
