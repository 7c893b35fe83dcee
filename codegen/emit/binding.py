"""Emits the unit that binds a file's ops to torch, and their typed C++ header."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from codegen.emit.cpp_text import (
    comment,
    global_name,
    namespace_name,
    op_namespace,
    string_literal,
)
from codegen.emit.cpp_types import Parameter, parameters, result_type
from codegen.emit.render import render
from codegen.emit.schemas import private_name
from codegen.formula.op import Op
from codegen.spec.signature import format_signature


@dataclass(frozen=True)
class OpView:
    namespace: str
    space: str
    # Those of the op's overloads in torch, by role.
    names: dict[str, str]
    public_namespace: str
    function: str
    qualified_name: str
    overload: str
    signature: str
    doc: str
    parameters: list[Parameter]
    result_type: str
    writes: bool
    may_lack_tensors: bool
    calling: str
    # The devices that have a hand-written kernel.
    by_hand: list[str]
    backward_calls_ops: bool

    @property
    def scalars(self) -> list[Parameter]:
        return [each for each in self.parameters if not each.is_tensor]


def _names(op: Op) -> dict[str, str]:
    entry, name = op.entry, op.entry.signature.name
    overload = f".{entry.signature.overload}" if entry.signature.overload else ""
    private = ("forward", "backward", "reference", "gradients")
    names = {"op": name + overload} | {role: private_name(op, role) for role in private}
    if entry.out_variant:
        names["out"] = f"{name}.{entry.out_variant}"
    if entry.inplace_variant:
        names["inplace"] = f"{name}_{overload}"
    return names


def _view(op: Op) -> OpView:
    entry, signature = op.entry, op.entry.signature
    return OpView(
        op_namespace(op),
        signature.namespace,
        _names(op),
        namespace_name(signature.namespace),
        global_name(op.name),
        string_literal(f"{signature.namespace}::{signature.name}"),
        string_literal(signature.overload),
        comment(format_signature(signature)),
        comment(_shortened(entry.doc)),
        parameters(op),
        result_type(op),
        any(argument.written for argument in signature.arguments),
        all(a.optional or a.type != "Tensor" for a in signature.arguments),
        entry.calling,
        list(entry.dispatch),
        bool(entry.gradient_calls),
    )


def binding_files(ops: Sequence[Op]) -> dict[str, str]:
    views = [_view(op) for op in ops]
    return {
        "csrc/binding.cpp": render("host/binding.cpp.j2", ops=views),
        "csrc/ops.h": render("host/ops.h.j2", ops=views),
    }


def _shortened(doc: str) -> str:
    """clang-format takes quadratic time over a comment. The docstring has it all."""
    return doc if len(doc) <= 4000 else f"{doc[:4000]} ..."
