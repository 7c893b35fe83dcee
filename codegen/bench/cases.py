"""Reads a cases file: shapes from real models, and hand-written peers."""

from __future__ import annotations

import ast
import builtins
import keyword
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

import torch

from codegen.bench.model import OURS, PEER_KINDS, Case
from codegen.errors import Mistake, SpecError, Text, suggestion
from codegen.spec.nodes import Node, as_items, as_scalar
from codegen.spec.report import Report
from codegen.spec.source import Refusal, Source, decode
from codegen.spec.tree import read_tree
from runtime.ops.description import Op


def read_cases(path: Path, ops: Mapping[str, Op]) -> list[Case]:
    """Raises `SpecError` with every mistake of the file."""
    try:
        source = Source(str(path), decode(path.read_bytes(), str(path)))
        nodes = list(read_tree(source))
    except Refusal as refusal:
        raise SpecError([Mistake(refusal.text.locate(), refusal.message)]) from None
    cases: list[Case] = []
    mistakes: list[Mistake] = []
    for node in nodes:
        report = Report()
        with report.attempt():
            cases += _entry(node, ops, report)
        mistakes += report.mistakes
    if mistakes:
        raise SpecError(mistakes)
    return cases


def _function(text: Text, op: Op) -> Callable[..., Any]:
    """An expression, or statements that return, as a function of the op's arguments."""
    body = _parse(text, "exec").body
    if body and isinstance(body[-1], ast.Expr):
        body[-1] = ast.copy_location(ast.Return(body[-1].value), body[-1])
    names = [a.name + "_" * keyword.iskeyword(a.name) for a in op.public_arguments]
    module = ast.parse(f"def _peer({', '.join(names)}): pass")
    assert isinstance(module.body[0], ast.FunctionDef)
    module.body[0].body += body
    scope = _scope()
    exec(_compile(module, text, "exec"), scope)
    return scope["_peer"]


def _scope() -> dict[str, Any]:
    return {
        "__builtins__": builtins,
        "torch": torch,
        "F": torch.nn.functional,
        "inf": float("inf"),
    }


def _parse(text: Text, mode: str) -> Any:
    try:
        return ast.parse(text.value.strip(), mode=mode)
    except SyntaxError as error:
        raise Refusal(text, f"this is not Python: {error.msg}") from None


def _compile(tree: Any, text: Text, mode: str) -> CodeType:
    try:
        return compile(tree, text.file, mode)
    except SyntaxError as error:
        raise Refusal(text, f"this is not Python: {error.msg}") from None


def _keys(
    node: Node, known: Sequence[str], required: Sequence[str], report: Report
) -> dict[str, Node]:
    found = {}
    for key, value in report.pairs(node, f"a mapping of {', '.join(known)}"):
        if key.value in known:
            found[key.value] = value
        else:
            hint = suggestion(key.value, known) or f"; known are {', '.join(known)}"
            report.add(key, f"unknown key `{key.value}`{hint}")
    if missing := [key for key in required if key not in found]:
        raise Refusal(node.text, f"`{missing[0]}` is missing")
    return found


def _entry(node: Node, ops: Mapping[str, Op], report: Report) -> list[Case]:
    keys = _keys(node, ("op", "formula", "peers", "cases"), ("op", "cases"), report)
    name = as_scalar(keys["op"], "an op's name").text
    if name.value not in ops:
        hint = suggestion(name.value, ops)
        raise Refusal(name, f"the ops file has no op `{name.value}`{hint}")
    op, report.op = ops[name.value], name.value

    def function(code: Node) -> Callable[..., Any]:
        return _function(as_scalar(code, "Python code").text, op)

    formula, peers, cases = None, {}, []
    if "formula" in keys:
        report.key = "formula"
        with report.attempt():
            formula = function(keys["formula"])
    if "peers" in keys:
        report.key = "peers"
        for label, code in report.pairs(keys["peers"], "names with Python code"):
            with report.attempt():
                if label.value in (OURS, *PEER_KINDS):
                    raise Refusal(label, f"the name `{label.value}` is taken")
                peers[label.value] = function(code)
    report.key = "cases"
    for item in as_items(keys["cases"]):
        with report.attempt():
            wanted = ("size", "name", "arguments")
            case = _keys(item, wanted, wanted, report)
            size, title = (as_scalar(case[k], "text").text.value for k in wanted[:2])
            arguments = _arguments(case["arguments"], op, report)
            cases.append(Case(op.name, size, title, arguments, peers, formula))
    return cases


def _arguments(node: Node, op: Op, report: Report) -> Callable[[Any, Any], list[Any]]:
    names = [argument.name for argument in op.public_arguments]
    required = [a.name for a in op.public_arguments if not a.has_default]
    expressions = {}
    for name, value in _keys(node, names, required, report).items():
        text = as_scalar(value, "a Python expression").text
        expressions[name] = text, _compile(_parse(text, "eval"), text, "eval")

    def make(dtype: torch.dtype, device: torch.device) -> list[Any]:
        scope = _scope() | {
            "dtype": dtype,
            "randn": partial(torch.randn, dtype=dtype),
            "rand": partial(torch.rand, dtype=dtype),
            "randint": torch.randint,
        }
        values = {}
        for name, (text, code) in expressions.items():
            try:
                with device:
                    values[name] = scope[name] = eval(code, scope)
            except Exception as error:
                message = f"{type(error).__name__}: {error}"
                mistake = Mistake(text.locate(), message, op.name, name)
                raise SpecError([mistake]) from None
        return [values.get(a.name, a.default) for a in op.public_arguments]

    return make
