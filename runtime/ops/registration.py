"""Defines one op in torch's dispatcher, with every kernel that is written in Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._library.utils import RegistrationHandle

from . import variants
from .composite import composite_kernels
from .description import Op
from .fake import fake_kernels
from .formulas import Formula
from .import_hook import when_imported

_VARIANTS = ("out", "inplace")
PUBLIC_ROLES = ("op", *_VARIANTS)


def qualified_name(op: Op, role: str = "op") -> str:
    return f"{op.namespace}::{op.overload_name(role)}"


def overload(op: Op, role: str = "op") -> Any:
    name, _, variant = op.overload_name(role).partition(".")
    packet = getattr(getattr(torch.ops, op.namespace), name)
    return getattr(packet, variant or "default")


def define(
    op: Op, formula: Formula | None, gradients: Formula | None
) -> torch.library.Library:
    """`_destroy` on the library that this returns undoes it all."""
    _define_snapshot()
    library = torch.library.Library(op.namespace, "FRAGMENT")
    try:
        for role, schema in op.schemas.items():
            library.define(schema, tags=_tags(op, role))
        fakes, composites = fake_kernels(op), composite_kernels(op, formula, gradients)
        for role in op.schemas:
            name = op.overload_name(role)
            if role in fakes:
                _register_fake(library, qualified_name(op, role), fakes[role])
            if role in PUBLIC_ROLES:
                library.impl(name, composites[role], "CompositeExplicitAutograd")
                library.impl(name, composites[role], "FuncTorchDynamicLayerFrontMode")
            elif role in composites:
                library.impl(name, composites[role], "CompositeImplicitAutograd")
            if role in _VARIANTS:
                # Torch's `out` and `inplace` tags would spare us this kernel, but with them
                # Inductor hands the written buffer to the next op while it is still live.
                results = variants.through(op, overload(op))
                kernel = variants.copying_kernel(op, role, results)
                library.impl(name, kernel, "Functionalize")
        _renew_retired(op)
        library._registration_handles.append(RegistrationHandle(lambda: _retire(op)))
        cancel = when_imported(
            "torch.distributed.tensor", lambda: _register_sharding(library, op)
        )
        library._registration_handles.append(RegistrationHandle(cancel))
    except BaseException:
        library._destroy()
        raise
    return library


def _define_snapshot() -> None:
    """A clone that no compiler sees through, for the host. Wheels of ops share it."""
    if "_opmill_snapshot" in vars(torch.library):
        return
    name, library = "_opmill::snapshot", torch.library.Library("_opmill", "FRAGMENT")
    tags = [torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
    library.define("snapshot(Tensor tensor) -> Tensor", tags=tags)
    library.impl("snapshot", torch.clone, "CompositeExplicitAutograd")
    _register_fake(library, name, torch.empty_like)
    vars(torch.library)["_opmill_snapshot"] = library

    def register_sharding() -> None:
        from .sharding import DTensor, snapshot_rule

        _entry(name).torch_dispatch_rules.register(DTensor, snapshot_rule)

    when_imported("torch.distributed.tensor", register_sharding)


def _retired() -> dict[str, dict[int, Any]]:
    """By name, the overload objects from before a reload. Wheels of ops share it."""
    return vars(torch.library).setdefault("_opmill_retired", {})


def _retire(op: Op) -> None:
    """The dispatcher points at the first object it saw for a name, and does not own it."""
    namespace = vars(getattr(torch.ops, op.namespace))
    for role in op.schemas:
        packet = namespace.get(op.overload_name(role).partition(".")[0])
        for value in vars(packet).values() if packet else ():
            if isinstance(value, torch._ops.OpOverload):
                _retired().setdefault(value.name(), {})[id(value)] = value


def _renew_retired(op: Op) -> None:
    for role in op.schemas:
        for old in _retired().get(qualified_name(op, role), {}).values():
            old.__dict__ = vars(overload(op, role))


def _tags(op: Op, role: str) -> list[torch.Tag]:
    # A result's strides follow its argument's, so a compiler must not change those.
    names = ["pt2_compliant_tag", "needs_exact_strides"]
    if op.selected and role in ("op", "forward", "out"):
        names.append("dynamic_output_shape")
    if op.selected:
        # The backward too reads the count of chosen elements back from the device.
        names.append("cudagraph_unsafe")
    return [getattr(torch.Tag, name) for name in names]


def _register_fake(
    library: torch.library.Library, name: str, kernel: Callable[..., Any]
) -> None:
    """`torch.library.register_fake`, less its slow search for the caller's module."""
    handle = _entry(name).fake_impl.register(kernel, __file__, library)
    library._registration_handles.append(handle)


def _register_sharding(library: torch.library.Library, op: Op) -> None:
    from . import sharding

    for role in op.schemas:
        if role in (*PUBLIC_ROLES, "forward", "backward"):
            holder = _entry(qualified_name(op, role)).torch_dispatch_rules
            rule = sharding.rule(op, role, overload(op))
            library._registration_handles.append(
                holder.register(sharding.DTensor, rule)
            )


def _entry(name: str) -> Any:
    return torch._library.simple_registry.singleton.find(name)
