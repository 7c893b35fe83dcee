"""Reads `samples`. A value is read by its argument's type, never by YAML's guess."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, cast

from codegen.errors import Text, suggestion
from codegen.spec.literals import read_integer, read_number
from codegen.spec.model import (
    OPTIONS,
    Argument,
    Axis,
    Declaration,
    Distribution,
    Signature,
    Star,
    TorchName,
    Value,
)
from codegen.spec.nodes import List, Node, Scalar, as_items, is_null, unexpected
from codegen.spec.report import Report
from codegen.spec.source import Refusal, quote, split_at_commas, strip
from codegen.spec.tensors import arguments_by_name, axes_by_name, class_of, kind_of
from runtime.dtypes import DTYPES

DISTRIBUTIONS = ("uniform", "normal", "integers")
_CALL = re.compile(r"(\w+)\s*\(([^()]*)\)")
_TERM = r"(?:[A-Za-z_]\w*|0|[1-9]\d{0,17})"
_OF_SIZES = re.compile(
    rf"-? *{_TERM}(?: *[-+*] *{_TERM}| *// *[1-9]\d{{0,17}}){{0,20}}", re.ASCII
)
_BOOLS = {"true": True, "false": False}
_YAML_BOOLS = {**_BOOLS, "yes": True, "no": False, "on": True, "off": False}
_NON_FINITE = re.compile(r"([-+]?)\.?(inf|nan)", re.IGNORECASE)


def read_samples(
    node: Node,
    signature: Signature,
    tensors: Mapping[str, Declaration],
    other_axes: Sequence[Axis],
    tensors_are_complete: bool,
    report: Report,
) -> dict[str, tuple[Value, ...] | Distribution]:
    arguments, axes = arguments_by_name(signature), axes_by_name(tensors)
    sizes = [*axes, *(axis.name.value for axis in other_axes)]
    sizes += (
        name
        for name, argument in arguments.items()
        if argument.type in ("int", "SymInt") and not argument.optional
    )
    samples: dict[str, tuple[Value, ...] | Distribution] = {}
    for key, value in report.pairs(node, "lines such as `dim: [-1, 0]`"):
        name = key.value
        with report.attempt():
            if name in tensors and tensors[name].cuts:
                message = f"tests draw `{name}` themselves; list sizes for its axes"
                raise Refusal(key, message)
            if name in arguments and arguments[name].type == "Tensor":
                samples[name] = _distribution(value, class_of(name, tensors), sizes)
            elif name in arguments:
                samples[name] = tuple(_value(n, arguments[name]) for n in _some(value))
            elif isinstance(axes.get(name), Star):
                message = f"`*{name}` is any number of axes; only one axis takes sizes"
                raise Refusal(key, message)
            elif name in axes:
                samples[name] = tuple(map(_size, _some(value)))
            elif tensors_are_complete:
                near = suggestion(name, [*arguments, *axes])
                raise Refusal(key, f"{quote(name)} is no argument and no axis{near}")
    return samples


def _some(node: Node) -> tuple[Node, ...]:
    if items := as_items(node):
        return items
    raise Refusal(node.text, "expected a list of at least one value")


def _size(node: Node) -> int:
    size = read_integer(node.text) if isinstance(node, Scalar) else None
    if size is None or size < 0:
        raise unexpected(node, "a size, which is an integer from 0 up")
    return size


def _integer(node: Node) -> int:
    integer = read_integer(node.text) if isinstance(node, Scalar) else None
    if integer is None:
        raise unexpected(node, "an integer")
    return integer


def _value(node: Node, argument: Argument) -> Value:
    kind, word = argument.type, node.text.value
    if is_null(node) or (
        isinstance(node, Scalar) and not node.style and word == "None"
    ):
        if argument.optional:
            return None
        advice = "; for the string, put it in quotes" if kind == "str" else ""
        raise Refusal(node.text, f"`{argument.name.value}` is not optional{advice}")
    if kind == "int[]":
        if isinstance(node, List):
            return tuple(map(_integer, node.items))
        if argument.list_size == 1:
            return (_integer(node),)
        raise unexpected(node, "a list for each sample, as in `[[0], [0, 1]]`")
    if kind.endswith("[]"):
        if not isinstance(node, List):
            raise unexpected(node, "a list for each sample")
        item = replace(
            argument, type="float" if kind == "float[]" else "bool", optional=False
        )
        return cast(tuple[float, ...], tuple(_value(n, item) for n in node.items))
    if kind in OPTIONS:
        raise Refusal(node.text, f"tests leave a `{kind}` at None")
    if kind == "ScalarType":
        if (dtype := word.removeprefix("torch.")) not in DTYPES:
            raise unexpected(node, "a dtype, as `float16`")
        return TorchName(dtype)
    if kind in ("int", "SymInt"):
        return _integer(node)
    if isinstance(node, Scalar):
        if kind == "str":
            return word
        bools = {"bool": _YAML_BOOLS, "Scalar": _BOOLS}.get(kind, {})
        if word.lower() in bools:
            return bools[word.lower()]
        if kind != "bool" and (found := _NON_FINITE.fullmatch(word)):
            return float(found[1] + found[2])
        if kind != "bool" and (number := read_number(node.text)) is not None:
            return float(number) if kind == "float" else number
    expected = {"bool": "`true` or `false`", "str": "a string"}.get(kind, "a number")
    raise unexpected(node, expected)


def _distribution(node: Node, dtype_class: str, sizes: Sequence[str]) -> Distribution:
    text = strip(node.text)
    call = _CALL.fullmatch(text.value) if isinstance(node, Scalar) else None
    if not call:
        expected = "`uniform(a, b)`, `normal(m, s)` or `integers(a, b)` for a tensor"
        raise unexpected(node, expected)
    name = text.slice(*call.span(1))
    if name.value not in DISTRIBUTIONS:
        advice = (
            suggestion(name.value, DISTRIBUTIONS) or "; use uniform, normal or integers"
        )
        raise Refusal(name, f"unknown distribution {quote(name.value)}{advice}")
    kind = cast(Literal["uniform", "normal", "integers"], name.value)
    if kind != "integers" and kind_of(dtype_class) in ("int", "bool"):
        message = f"a tensor of class `{dtype_class}` is drawn with `integers(a, b)`"
        raise Refusal(name, message)
    parameters = split_at_commas(text.slice(*call.span(2)))
    if len(parameters) != 2:
        raise Refusal(text, f"`{kind}` takes two numbers, not {len(parameters)}")
    first, second = (_parameter(each, kind, sizes) for each in parameters)
    if isinstance(first, str) or isinstance(second, str):
        return Distribution(kind, first, second)
    if kind == "normal" and second < 0:
        raise Refusal(parameters[1], "a standard deviation cannot be negative")
    if kind == "uniform" and first > second:
        raise Refusal(text, "`uniform(a, b)` needs a <= b")
    if kind == "integers" and first >= second:
        raise Refusal(text, "`integers(a, b)` leaves out b, so it needs a < b")
    return Distribution(kind, first, second)


def _parameter(text: Text, kind: str, sizes: Sequence[str]) -> float | str:
    number = read_integer(text) if kind == "integers" else read_number(text)
    if number is not None:
        return number
    names = re.findall(r"[A-Za-z_]\w*", text.value)
    if names and _OF_SIZES.fullmatch(text.value) and {*names} <= {*sizes}:
        return text.value
    expected = "an integer" if kind == "integers" else "a number"
    raise unexpected(Scalar(text), f"{expected}, or sizes as in `V - 1`")
