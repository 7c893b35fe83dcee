"""Reads `tensors`, and checks its patterns against each other and the signature."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from codegen import limits
from codegen.errors import Text, suggestion
from codegen.spec.expressions import read_formula
from codegen.spec.model import (
    Argument,
    Axis,
    Declaration,
    Group,
    Pattern,
    Signature,
    Star,
    is_unit,
)
from codegen.spec.names import check_name
from codegen.spec.nodes import List, Node, as_scalar
from codegen.spec.pattern import named_parts, parse_declaration
from codegen.spec.report import Report
from codegen.spec.source import Refusal, quote, strip
from runtime.dtypes import DTYPES, FLOAT4, Kind, members


def read_tensors(
    node: Node, signature: Signature | None, report: Report
) -> dict[str, Declaration]:
    declarations = {}
    arguments = signature.arguments if signature else ()
    dtypes = [each.name.value for each in arguments if each.type == "ScalarType"]
    for name, value in report.pairs(node, "lines such as `x: float[N, D]`"):
        if signature:
            with report.attempt():
                _check_is_tensor(name, signature)
        with report.attempt():
            if isinstance(value, List):
                message = "a pattern needs a class before it, as in `float[N, D]`"
                raise Refusal(value.text, message)
            text = strip(as_scalar(value, "a class, as in `float[N, D]`").text)
            declarations[name.value] = parse_declaration(text, dtypes)
    if signature:
        _check_together(declarations, signature, report)
        _check_offsets(declarations, signature, report)
    return declarations


def arguments_by_name(signature: Signature) -> dict[str, Argument]:
    return {argument.name.value: argument for argument in signature.arguments}


def read_axes(
    node: Node, signature: Signature, tensors: Mapping[str, Declaration], report: Report
) -> tuple[Axis, ...]:
    axes, known = list[Axis](), axes_by_name(tensors)
    taken = {result.value for result in signature.results}
    for name, value in report.pairs(node, "lines such as `W: size`"):
        with report.attempt():
            check_name(name, "an axis")
            other = known.get(name.value)
            if name.value in taken:
                message = "has the name of a result; rename one"
                raise Refusal(name, f"axis `{name.value}` {message}")
            if isinstance(other, Star) or (other and other.optional):
                message = "may have any number of dimensions, so it cannot have a size"
                raise Refusal(name, f"`{name.value}` {message}")
            if (
                len({*known, *(axis.name.value for axis in axes), name.value})
                > limits.AXES
            ):
                raise Refusal(name, f"an op has a limit of {limits.AXES} axes")
            axes.append(Axis(name, size=strip(read_formula(value, "a size"))))
    return tuple(axes)


def axes_by_name(
    tensors: Mapping[str, Declaration], others: Iterable[Axis] = ()
) -> dict[str, Axis | Star]:
    parts = (part for each in tensors.values() for part in named_parts(each.parts))
    return {part.name.value: part for part in (*others, *parts)}


def class_of(name: str, tensors: Mapping[str, Declaration]) -> str:
    return tensors[name].dtype_class if name in tensors else "float"


def kind_of(dtype_class: str) -> Kind | None:
    """None if it leaves that open."""
    kinds = {DTYPES[dtype].kind for dtype in members(dtype_class)}
    return kinds.pop() if len(kinds) == 1 else None


def _check_is_tensor(name: Text, signature: Signature) -> None:
    arguments = arguments_by_name(signature)
    tensors = [key for key, argument in arguments.items() if argument.type == "Tensor"]
    tensors += [result.value for result in signature.results]
    if name.value in tensors:
        return
    if name.value in arguments:
        kind = arguments[name.value].type
        raise Refusal(
            name, f"`{name.value}` has the type `{kind}`; only tensors are declared"
        )
    advice = (
        suggestion(name.value, tensors) or f"; it has {', '.join(tensors) or 'none'}"
    )
    raise Refusal(name, f"the op has no tensor {quote(name.value)}{advice}")


def _check_together(
    declarations: Mapping[str, Declaration], signature: Signature, report: Report
) -> None:
    arguments = arguments_by_name(signature)
    results = {result.value for result in signature.results}
    first_uses: dict[str, Axis | Star] = {}
    for tensor, declaration in declarations.items():
        if declaration.dtype_class == "acc" and tensor in arguments:
            report.add(
                declaration.text.slice(0, len("acc")),
                "only a result can be `acc`; an argument that takes no part in "
                "promotion is `param`",
            )
        if declaration.dtype_class[0] == "@" and tensor in arguments:
            word = declaration.dtype_class[1:]
            message = f"only a result takes its class from `{word}`; list the dtypes, as `int8 | int16`"
            report.add(declaration.text.slice(0, len(word)), message)
        if "|" in declaration.dtype_class and tensor in results:
            message = "a result has one class; let a `ScalarType` argument pick it, or a `cast`"
            report.add(declaration.text, message)
        if declaration.dtype_class == FLOAT4 and not last_axis(declaration.pattern):
            message = f"`{FLOAT4}` packs the last axis, so its pattern must end in a plain one"
            report.add(declaration.text, f"{message}, as in `[..., D]`")
        for part in named_parts(declaration.parts):
            name = part.name.value
            first = first_uses.setdefault(name, part)
            is_read = tensor in arguments and not arguments[tensor].written
            if isinstance(part, Axis) and part.broadcasts and not is_read:
                message = f"`{tensor}` is written, so `{name}` cannot broadcast in it"
                report.add(part.name, f"{message}; leave out `|1`")
            if type(first) is not type(part):
                report.add(
                    part.name,
                    f"`{name}` is one axis in one pattern and `*{name}` in another "
                    f"(line {first.name.locate().line}); write both alike, or use two names",
                )
            if first is not part:
                continue
            if len(first_uses) == limits.AXES + 1:
                report.add(part.name, f"an op has a limit of {limits.AXES} axes")
            if name in results:
                message = f"axis `{name}` has the name of a result; rename one"
                report.add(part.name, message)
            elif name in arguments and arguments[name].type != "Tensor":
                _check_is_its_size(part, arguments[name], report)


def last_axis(pattern: Pattern | None) -> Axis | None:
    """The innermost axis, if there is always one and it has a name."""
    last = pattern[-1] if pattern else None
    last = last.axes[-1] if isinstance(last, Group) else last
    if not isinstance(last, Axis) or last.optional or last.broadcasts:
        return None
    return None if is_unit(last.name.value) else last


def _check_is_its_size(part: Axis | Star, argument: Argument, report: Report) -> None:
    """An axis with the name of an integer argument has that size."""
    name, fitting = part.name.value, (
        ["int[]"] if isinstance(part, Star) else ["int", "SymInt"]
    )
    is_optional = argument.optional or (isinstance(part, Axis) and part.optional)
    if argument.type not in fitting or is_optional:
        message = f"axis `{name}` has the name of an argument that cannot be its size"
        report.add(part.name, f"{message}; rename one")


def _check_offsets(
    declarations: Mapping[str, Declaration], signature: Signature, report: Report
) -> None:
    arguments, segments = arguments_by_name(signature), dict[str, str]()
    for name, declaration in declarations.items():
        if not declaration.cuts:
            continue
        argument = arguments.get(name)
        if not argument or argument.optional or argument.written:
            message = "`offsets` must be a plain `Tensor` argument"
            report.add(declaration.text, f"{message}; declare `{name}` as an `index`")
        outer, inner = (axis.name for axis in declaration.cuts)
        above = outer.value
        while above in segments and above != inner.value:
            above = segments[above]
        if inner.value in segments:
            report.add(inner, f"other offsets already cut `{inner.value}`")
        elif above == inner.value:
            report.add(inner, f"`{outer.value}` is itself cut by `{inner.value}`")
        else:
            segments[inner.value] = outer.value
        types = (each.pattern for each in declarations.values())
        for part in (part for pattern in types for part in named_parts(pattern)):
            is_own = part.name.value in (outer.value, inner.value)
            if is_own and isinstance(part, Axis) and part.optional:
                report.add(part.name, f"`{name}` needs this axis, so it takes no `?`")
