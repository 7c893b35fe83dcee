"""Finds the `backward` formulas that call another op of the file, and checks those calls."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from codegen.errors import Mistake, suggestion
from codegen.formula.calls import FUNCTION_NAMES
from codegen.formula.patterns import integer_literal, named_axes
from codegen.formula.syntax import FormulaError, Source
from codegen.spec import OpsFile
from codegen.spec.model import Argument, Entry, Value
from runtime.ops.description import GradientCall, Passed

# The types that a parameter takes besides its own.
_WIDENS = {
    "int": ("SymInt",),
    "SymInt": ("int",),
    "float": ("int", "SymInt", "Scalar"),
    "Scalar": ("int", "SymInt", "float", "bool"),
}
_LITERALS = {bool: "bool", int: "int", float: "float", str: "str"}


class GradientCalls:
    def __init__(self, file: OpsFile) -> None:
        self._file = file

    @cached_property
    def _ops(self) -> dict[str, Entry]:
        """By their Python names. A function of the formula language keeps its meaning."""
        found = {_name(entry): entry for entry, _ in self._file if entry}
        return {name: e for name, e in found.items() if name not in FUNCTION_NAMES}

    def linked(self, entry: Entry) -> tuple[Entry, list[Mistake]]:
        """The entry with its calls moved from `backward` to `gradient_calls`."""
        formulas = dict(entry.backward)
        wanted = [((name,), text) for name, text in formulas.items()]
        calls, mistakes = list[GradientCall](), []
        for names, text in [*wanted, *entry.joint_backward.items()]:
            source = Source(text)
            try:
                call = self._call_in(source)
                if call:
                    formulas.pop(names[0], None)
                    calls += _Reader(entry, source, call, self._ops).read(names)
                elif len(names) > 1:
                    raise source.error(
                        None,
                        "only a call of another op of the file gives several gradients; "
                        "give each argument a line of its own",
                    )
            except FormulaError as error:
                name = entry.signature.name
                mistakes.append(
                    Mistake(error.location, error.message, name, "backward")
                )
        return replace(entry, backward=formulas, gradient_calls=tuple(calls)), mistakes

    def _call_in(self, source: Source) -> ast.Call | None:
        # The checker reports a formula that is no Python.
        with suppress(FormulaError):
            for node in (n for line in source.statements for n in ast.walk(line)):
                if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                    if node.func.id not in FUNCTION_NAMES and node.func.id in self._ops:
                        return node
        return None


def _name(entry: Entry) -> str:
    return "_".join(filter(None, [entry.signature.name, entry.signature.overload]))


def _devices(entry: Entry) -> tuple[str, ...]:
    return ("CPU", "CUDA") if entry.compute else tuple(entry.dispatch)


class _Reader:
    """Of one formula, which holds `call`."""

    def __init__(
        self, entry: Entry, source: Source, call: ast.Call, ops: Mapping[str, Entry]
    ) -> None:
        self.entry, self.source, self.call = entry, source, call
        self.name = source.quote(call.func)
        self.callee = ops[self.name]

    def read(self, names: Sequence[str]) -> Iterator[GradientCall]:
        signature = self.callee.signature
        self._check_callee()
        places, passed = self._places(len(names)), tuple(self._arguments())
        qualified = f"{signature.namespace}::{signature.name}"
        devices = _devices(self.callee)
        everywhere = {*_devices(self.entry)} <= {*devices}
        for name, place in zip(names, places):
            yield GradientCall(
                name, qualified, signature.overload, passed, place, devices, everywhere
            )

    def _check_callee(self) -> None:
        callee, problem = self.callee, None
        if any(argument.written for argument in callee.signature.arguments):
            problem = "writes an argument; a gradient must be one of its results"
        elif not callee.signature.results:
            problem = "has no result"
        elif callee.calling == "unboxed":
            problem = "has `calling: unboxed`, so autograd cannot call it"
        elif not self.entry.compute and not {*_devices(self.entry)} & {
            *_devices(callee)
        }:
            problem = "has no kernel for a device that this op runs on"
        if problem:
            raise self.source.error(self.call.func, f"`{self.name}` {problem}")

    def _places(self, count: int) -> Sequence[int]:
        """Of the callee's results that are the gradients."""
        results = [result.value for result in self.callee.signature.results]
        first, *rest = self.source.statements
        whole = (
            first.value
            if isinstance(first, ast.Expr | ast.Return) and not rest
            else None
        )
        if whole is self.call:
            if len(results) == count:
                return range(count)
            raise self.source.error(
                whole,
                f"`{self.name}` has {len(results)} result(s), for {count} gradient(s); pick "
                f"one, as `{self.name}(...)[0]`, or list an argument for each, as `x, weight:`",
            )
        if (
            isinstance(whole, ast.Subscript | ast.Attribute)
            and whole.value is self.call
            and count == 1
        ):
            if isinstance(whole, ast.Attribute):
                if whole.attr in results:
                    return [results.index(whole.attr)]
            elif (place := integer_literal(whole.slice)) is not None:
                if len(results) > 1 and -len(results) <= place < len(results):
                    return [place % len(results)]
            listed = ", ".join(results)
            raise self.source.error(
                whole, f"`{self.name}` has no such result; it gives {listed}"
            )
        raise self.source.error(
            self.call,
            f"a call of another op must be the whole formula; move the rest into `{self.name}`",
        )

    def _arguments(self) -> Iterator[Passed]:
        parameters = {a.name.value: a for a in self.callee.signature.arguments}
        positional = [name for name, a in parameters.items() if not a.keyword_only]
        if len(self.call.args) > len(positional):
            message = f"`{self.name}` takes {len(positional)} positional argument(s)"
            raise self.source.error(self.call.args[len(positional)], message)
        given = dict(zip(positional, self.call.args))
        for keyword in self.call.keywords:
            name = keyword.arg or "**"
            if name not in parameters:
                advice = suggestion(name, parameters)
                raise self.source.error(
                    keyword, f"`{self.name}` has no argument `{name}`{advice}"
                )
            if name in given:
                raise self.source.error(keyword, f"`{name}` is given twice")
            given[name] = keyword.value
        for name, parameter in parameters.items():
            if name in given:
                yield self._passed(parameter, given[name])
            elif not parameter.has_default:
                raise self.source.error(self.call, f"`{self.name}` also needs `{name}`")

    def _passed(self, parameter: Argument, node: ast.expr) -> Passed:
        name, contiguous = parameter.name.value, False
        match node:
            case ast.Call(
                func=ast.Attribute(attr="contiguous") as method, args=[], keywords=[]
            ):
                node, contiguous = method.value, True
        if isinstance(node, ast.Name):
            passed, found = self._variable(name, node)
        else:
            value, found = self._literal(node)
            passed = Passed(name, "literal", value)
        wanted, shown = parameter.type + "?" * parameter.optional, self.source.quote(
            node
        )
        fits = found.rstrip("?") in (
            "",
            parameter.type,
            *_WIDENS.get(parameter.type, ()),
        )
        if not fits or (found.endswith("?") and not parameter.optional):
            found = "None" if found == "?" else f"`{found}`"
            message = (
                f"`{self.name}` takes `{wanted}` for `{name}`, but `{shown}` is {found}"
            )
            raise self.source.error(node, message)
        if contiguous and not found.startswith("Tensor"):
            raise self.source.error(node, f"`{shown}` is no tensor")
        return passed._replace(contiguous=contiguous)

    def _variable(self, parameter: str, node: ast.Name) -> tuple[Passed, str]:
        """With its type."""
        signature = self.entry.signature
        known: dict[str, tuple[Passed, str]] = {}
        for axis in (axis.name.value for axis in named_axes(self.entry)):
            known[axis] = Passed(parameter, "size", axis), "int"
        for each in signature.arguments:
            name = each.name.value
            if each.written and name == node.id:
                raise self.source.error(
                    node, f"`{name}` is written by the op, so it cannot be passed on"
                )
            known[name] = (
                Passed(parameter, "argument", name),
                each.type + "?" * each.optional,
            )
        for place, result in enumerate(signature.results):
            grad = "grad" if len(signature.results) == 1 else f"grad_{result.value}"
            known[result.value] = Passed(parameter, "result", place), "Tensor"
            known[grad] = Passed(parameter, "grad", place), "Tensor"
        if node.id not in known:
            raise self.source.error(
                node, f"unknown name `{node.id}`{suggestion(node.id, known)}"
            )
        return known[node.id]

    def _literal(self, node: ast.expr) -> tuple[Value, str]:
        """With its type. That of None is a lone `?`."""
        with suppress(ValueError, TypeError):
            value = ast.literal_eval(node)
            if value is None:
                return None, "?"
            if isinstance(value, list | tuple) and {*map(type, value)} <= {int}:
                return tuple(value), "int[]"
            if type(value) in _LITERALS:
                return value, _LITERALS[type(value)]
        raise self.source.error(
            node,
            "another op is passed names, literals and `name.contiguous()`; move this "
            f"computation into `{self.name}`",
        )
