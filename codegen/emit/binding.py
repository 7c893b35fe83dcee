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
from codegen.formula.op import Op
from codegen.spec.signature import format_signature


@dataclass(frozen=True)
class HandWritten:
    device: str
    namespace: str
    function: str


@dataclass(frozen=True)
class OpView:
    namespace: str
    public_namespace: str
    function: str
    qualified_name: str
    overload: str
    signature: str
    doc: str
    parameters: list[Parameter]
    result_type: str
    result_count: int
    calling: str
    by_hand: list[HandWritten]


def _view(op: Op) -> OpView:
    entry, signature = op.entry, op.entry.signature
    by_hand = [
        HandWritten(device.lower(), *name.removeprefix("::").rpartition("::")[::2])
        for device, name in entry.dispatch.items()
    ]
    return OpView(
        op_namespace(op),
        namespace_name(signature.namespace),
        global_name(op.name),
        string_literal(f"{signature.namespace}::{signature.name}"),
        string_literal(signature.overload),
        comment(format_signature(signature)),
        comment(_shortened(entry.doc)),
        parameters(op),
        result_type(op),
        len(op.result_names),
        entry.calling,
        by_hand,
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
