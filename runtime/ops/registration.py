"""Defines one op in torch's dispatcher, with every kernel that is written in Python."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch.library import Library

from . import formulas, front, onnx, torch_private, variants
from .composite import composite_kernels
from .description import Op
from .fake import fake_kernels
from .formulas import Formula
from .gradient_calls import with_calls
from .import_hook import when_imported

_VARIANTS = ("out", "inplace")
PUBLIC_ROLES = ("op", *_VARIANTS)
_TRANSFORMS = "FuncTorchDynamicLayerFrontMode"
_DTENSOR = "torch.distributed.tensor"


def qualified_name(op: Op, role: str = "op") -> str:
    return f"{op.namespace}::{op.overload_name(role)}"


def overload(op: Op, role: str = "op") -> Any:
    name, _, variant = op.overload_name(role).partition(".")
    packet = getattr(getattr(torch.ops, op.namespace), name)
    return getattr(packet, variant or "default")


def define(op: Op, formula: Formula | None, gradients: Formula | None) -> ExitStack:
    """Closing the stack that this returns undoes it all."""
    torch_private.shared("snapshot", _define_snapshot)
    with ExitStack() as undo:
        library = Library(op.namespace, "FRAGMENT")
        undo.callback(torch_private.destroy, library)
        for role, schema in op.schemas.items():
            library.define(schema, tags=_tags(op, role))
        _add_kernels(library, op, formula, gradients)
        if formula is not None:
            public = {str(overload(op, r)): r for r in PUBLIC_ROLES if r in op.schemas}
            onnx.offer(op, formula, public, undo)
        for role in op.schemas:
            for old in _retired().get(qualified_name(op, role), {}).values():
                torch_private.redirect(old, overload(op, role))
        undo.callback(_retire, op)
        undo.callback(when_imported(_DTENSOR, lambda: _add_sharding(library, op)))
        return undo.pop_all()


def _add_kernels(
    library: Library, op: Op, formula: Formula | None, gradients: Formula | None
) -> None:
    if gradients and op.gradient_calls:
        gradients = with_calls(op, gradients)
    fakes, composites = fake_kernels(op), composite_kernels(op, formula, gradients)
    for role in op.schemas:
        name = op.overload_name(role)
        if role in fakes:
            fake = fakes[role]
            torch.library.register_fake(qualified_name(op, role), fake, lib=library)
        if role == "each":
            library.impl(name, _each_kernel(op), "CompositeExplicitAutograd")
        if role in PUBLIC_ROLES:
            library.impl(name, composites[role], "CompositeExplicitAutograd")
            library.impl(name, composites[role], _TRANSFORMS)
        elif role in composites:
            library.impl(name, composites[role], "CompositeImplicitAutograd")
        if role == "backward":
            # `is_grads_batched` and `jacobian(vectorize=True)` use torch's older vmap.
            for key in (_TRANSFORMS, "Batched"):
                library.impl(name, composites["gradients"], key)
        if role in _VARIANTS:
            # Torch's `out` and `inplace` tags would spare us this kernel, but with them
            # Inductor hands the written buffer to the next op while it is still live.
            results = variants.through(op, overload(op))
            kernel = variants.copying_kernel(op, role, results)
            library.impl(name, kernel, "Functionalize")


def _each_kernel(op: Op) -> Callable[..., Any]:
    """For tensors that the host cannot run: it calls the core for each position."""

    def core(*values: Any) -> Any:
        return variants.packed(variants.through(op, overload(op))(values))

    def kernel(*args: Any, **kwargs: Any) -> Any:
        return front.each(
            op,
            core,
            formulas.with_defaults(op, args, kwargs)[
                : len(op.public_arguments) + op.draws
            ],
        )

    return kernel


def _define_snapshot() -> Library:
    """A clone that no compiler sees through, for the host."""
    name, library = "_opmill::snapshot", Library("_opmill", "FRAGMENT")
    tags = [torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
    library.define("snapshot(Tensor tensor) -> Tensor", tags=tags)
    library.impl("snapshot", torch.clone, "CompositeExplicitAutograd")
    torch.library.register_fake(name, torch.empty_like, lib=library)

    def add_sharding() -> None:
        from .sharding import DTensor, snapshot_rule

        torch.library.register_torch_dispatch(name, DTensor, snapshot_rule, lib=library)

    when_imported(_DTENSOR, add_sharding)
    return library


def _retired() -> dict[str, dict[int, Any]]:
    """By name, the overload objects that `torch.ops` has dropped."""
    return torch_private.shared("retired", dict)


def _retire(op: Op) -> None:
    """The dispatcher points at the first object it saw for a name, and does not own it."""
    for role in op.schemas:
        packet = overload(op, role).overloadpacket
        for each in (getattr(packet, name) for name in packet.overloads()):
            _retired().setdefault(each.name(), {})[id(each)] = each


def _tags(op: Op, role: str) -> list[torch.Tag]:
    # A result's strides follow its argument's, so a compiler must not change those.
    names = ["pt2_compliant_tag", "needs_exact_strides"]
    if op.draws and role.startswith("front_"):
        names.append("nondeterministic_seeded")
    if op.selected and role in (
        "op",
        "forward",
        "out",
        "each",
        "front_op",
        "front_out",
    ):
        names.append("dynamic_output_shape")
    if op.selected:
        # The backward too reads the count of chosen elements back from the device.
        names.append("cudagraph_unsafe")
    return [getattr(torch.Tag, name) for name in names]


def _add_sharding(library: Library, op: Op) -> None:
    from .sharding import DTensor, rule

    for role in op.schemas:
        if role in (*PUBLIC_ROLES, "forward", "backward"):
            name, own = qualified_name(op, role), rule(op, role, overload(op))
            torch.library.register_torch_dispatch(name, DTensor, own, lib=library)
    if op.has_lists:
        kernel = _each_kernel(op)

        def each(_: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
            return kernel(*args, **kwargs)

        name = qualified_name(op, "each")
        torch.library.register_torch_dispatch(name, DTensor, each, lib=library)
