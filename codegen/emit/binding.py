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
from codegen.emit.schemas import overload_names, private_name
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
    # Those of the front, if there is one.
    public_parameters: list[Parameter]
    public_result_type: str
    # The devices that have a hand-written kernel.
    by_hand: list[str]
    backward_calls_ops: bool

    @property
    def scalars(self) -> list[Parameter]:
        return [each for each in self.parameters if not each.is_tensor]


def _names(op: Op) -> dict[str, str]:
    private = ("forward", "backward", "reference", "gradients")
    return {role: private_name(op, role) for role in private} | overload_names(op)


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
        comment(format_signature(op.public.signature)),
        comment(_shortened(entry.doc)),
        parameters(signature),
        result_type(signature),
        any(argument.written for argument in signature.arguments),
        all(a.optional or a.type != "Tensor" for a in signature.arguments),
        entry.calling,
        parameters(op.public.signature),
        result_type(op.public.signature),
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
