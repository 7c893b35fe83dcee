"""Reads and prints `func`, the schema language of `native_functions.yaml`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from string import ascii_lowercase
from typing import cast

from codegen import limits
from codegen.errors import Text, suggestion
from codegen.spec.cursor import Cursor
from codegen.spec.literals import format_string, read_integer, read_number, read_string
from codegen.spec.model import (
    OPTIONS,
    Argument,
    ArgumentType,
    Signature,
    TorchName,
    Value,
)
from codegen.spec.names import (
    DEFAULT_NAMESPACE,
    check_is_free,
    check_name,
    check_namespace,
    python_name,
)
from codegen.spec.report import Report
from codegen.spec.source import Refusal, quote

_LISTS = {"int": "int[]", "SymInt": "int[]", "float": "float[]", "bool": "bool[]"}
_TYPES = ("Tensor", *_LISTS, "Scalar", "str", "ScalarType", *OPTIONS)
# The defaults that torch's schemas have words for.
_WORDS = {
    "ScalarType": {"float": "float32", "long": "int64"},
    "Layout": {"strided": "strided"},
    "MemoryFormat": {"contiguous_format": "contiguous_format"},
}
_TYPE_ADVICE = {
    "Dimname": "name the axis under `tensors`, or take an `int`",
    "complex": "formulas have no complex arithmetic",
    "DeviceIndex": "write `Device`",
    **dict.fromkeys(("double", "SymFloat"), "write `float`, which has 64 bits"),
    **dict.fromkeys(("int64_t", "long"), "write `int`, which has 64 bits"),
    "SymBool": "write `bool`",
    "string": "write `str`",
    "Optional": "write `?` after the type, as in `Tensor? bias`",
}
_ALIAS = re.compile(r"\([^()]*\)")
_SUFFIXES = re.compile(r"(?:\s*(?:\?|\[\s*\w*\s*\]))+")
_WRITTEN_ALIAS = re.compile(r"\(\s*(\w+)\s*!\s*\)")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""", re.DOTALL)
_BARE_VALUE = re.compile(r"[-+\w.]+")
# The one named integer that torch's own parser knows: at::Reduction::Mean.
_MEAN = 1


def parse_signature(text: Text, report: Report) -> Signature:
    """Raises `Refusal` where it cannot read on; other mistakes go to `report`."""
    cursor = Cursor(text)
    namespace, name, overload = _names(cursor, report)
    arguments = _arguments(cursor, report)
    cursor.expect("->", "`->` and the results, as in `-> Tensor` or `-> ()`")
    results, named = _results(cursor, any(a.listed for a in arguments), report)
    cursor.expect_end("the end of the signature (several results go in parentheses)")

    taken = {argument.name.value: "an argument" for argument in arguments}
    for result in results:
        if result.value in taken:
            report.add(
                result,
                f"this result is called `{result.value}`, and so is {taken[result.value]}; "
                "give it another name, as in `-> Tensor output`",
            )
        taken[result.value] = "another result"
    for argument in arguments:
        with report.attempt():
            check_is_free(argument.name, python_name(name, overload), results)
    return Signature(text, namespace, name, overload, arguments, results, named)


def _names(cursor: Cursor, report: Report) -> tuple[str, str, str]:
    namespace = None
    name = cursor.word("the op's name")
    if cursor.take("::"):
        namespace, name = name, cursor.word("the op's name")
    overload = cursor.word("an overload name") if cursor.take(".") else None
    report.op = name.value[: limits.NAME_CHARACTERS]
    with report.attempt():
        check_name(name, "an op")
    if namespace:
        with report.attempt():
            check_namespace(namespace)
    if overload:
        with report.attempt():
            check_name(overload, "an overload")
            report.op += f".{overload.value}"
    return (
        namespace.value if namespace else DEFAULT_NAMESPACE,
        name.value,
        overload.value if overload else "",
    )


def _arguments(cursor: Cursor, report: Report) -> tuple[Argument, ...]:
    cursor.expect("(", "`(` and the arguments, as in `ns::name(Tensor x) -> Tensor`")
    arguments: list[Argument] = []
    aliases: set[str] = set()
    keyword_only = False
    while not cursor.take(")"):
        if not keyword_only and cursor.take("*"):
            keyword_only = True
            cursor.expect(",", "`,` and the keyword-only arguments")
        argument = replace(
            _argument(cursor, aliases, report), keyword_only=keyword_only
        )
        name = argument.name
        if len(arguments) == limits.ARGUMENTS:
            raise Refusal(name, f"an op has a limit of {limits.ARGUMENTS} arguments")
        if any(other.name == name for other in arguments):
            report.add(name, f"there are two arguments called {quote(name.value)}")
        follows_default = arguments and arguments[-1].has_default
        if follows_default and not (argument.has_default or keyword_only):
            report.add(
                name,
                f"{quote(name.value)} has no default but follows an argument that has "
                "one; give it one, move it forward, or put `*,` before it",
            )
        arguments.append(argument)
        if not cursor.sees(")"):
            cursor.expect(",", "`,` or `)`")
    return tuple(arguments)


def _argument(cursor: Cursor, aliases: set[str], report: Report) -> Argument:
    start = cursor.at
    base = cursor.word("an argument, as in `Tensor x`")
    if cursor.sees(":") or (base.value not in _TYPES and cursor.sees(",")):
        raise Refusal(base, "an argument is its type and then its name: `Tensor x`")
    alias = cursor.match(_ALIAS)
    written = cursor.take("!") or alias is not None
    optional = cursor.take("?")
    is_list, list_size = cursor.take("["), None
    if is_list:
        list_size = cursor.optional_word()
        cursor.expect("]")
    listed = is_list and base.value == "Tensor" and not list_size
    supported = base.value in _TYPES and not (
        is_list and (optional or not (listed or base.value in _LISTS))
    )
    optional = optional or cursor.take("?")
    supported &= not cursor.match(_SUFFIXES) and not (listed and optional)
    type_text = cursor.since(start)
    if base.value == "Optional":
        raise _unsupported(type_text, base.value)
    name = cursor.word("the argument's name")
    default = _default(cursor) if cursor.take("=") else None

    kind = cast(ArgumentType, is_list and _LISTS.get(base.value) or base.value)
    if not supported:
        # A stand-in, so that the entry's other keys are still checked.
        kind, listed = "Tensor", False
    argument = Argument(
        name, kind, optional, written, has_default=default is not None, listed=listed
    )
    with report.attempt():
        check_name(name, "an argument")
    with report.attempt():
        if not supported:
            raise _unsupported(type_text, base.value)
        if written:
            _check_written(type_text, kind, alias, aliases)
        if list_size:
            size = _list_size(list_size, kind)
            argument = replace(argument, list_size=size)
        if default is not None:
            argument = replace(argument, default=_default_value(argument, *default))
    return argument


def _unsupported(type_text: Text, base: str) -> Refusal:
    if base in _TYPE_ADVICE:
        advice = f"; {_TYPE_ADVICE[base]}"
    elif base in _TYPES:
        advice = "; the lists are `int[]`, `float[]`, `bool[]` and a plain `Tensor[]`"
    else:
        advice = suggestion(base, _TYPES) or f"; use {', '.join(_TYPES)}"
    return Refusal(
        type_text, f"the type {quote(type_text.value)} is not supported{advice}"
    )


def _check_written(at: Text, kind: str, alias: Text | None, aliases: set[str]) -> None:
    if kind != "Tensor":
        raise Refusal(at, "only a `Tensor` argument can be written")
    if alias is None:
        return
    found = _WRITTEN_ALIAS.fullmatch(alias.value)
    if not found:
        raise Refusal(
            at,
            f"{quote(at.value)} declares a view, but results never alias an argument; "
            "write `Tensor`, or `Tensor(a!)` for an argument that the op writes",
        )
    if found[1] in aliases:
        message = "written arguments may not overlap, so each needs a letter of its own"
        raise Refusal(alias, message)
    aliases.add(found[1])


def _list_size(text: Text, kind: str) -> int:
    # Torch's C++ calls have a type for each size of a `bool[]`, up to 4.
    size, most = read_integer(text), 4 if kind == "bool[]" else limits.AXES
    if size is None or not 1 <= size <= most:
        raise Refusal(text, f"the size of this `{kind}` is from 1 to {most}")
    return size


def _default(cursor: Cursor) -> tuple[Text, list[Text] | None]:
    """The default's text, and its items if it is a list."""
    start = cursor.at
    if not cursor.take("["):
        text = cursor.match(_STRING) or cursor.match(_BARE_VALUE)
        if text is None:
            raise cursor.unexpected("a default value")
        return text, None
    items = []
    while not cursor.take("]"):
        item = cursor.match(_BARE_VALUE)
        if item is None:
            raise cursor.unexpected("an integer or `]`")
        items.append(item)
        if not cursor.sees("]"):
            cursor.expect(",", "`,` or `]`")
    return cursor.since(start), items


def _default_value(argument: Argument, text: Text, items: list[Text] | None) -> Value:
    kind, word = argument.type, text.value
    if word == "None":
        if not argument.optional:
            raise Refusal(
                text, f"only an optional argument can be None; write `{kind}?`"
            )
        return None
    if argument.listed:
        raise Refusal(text, "a `Tensor[]` takes no default")
    if kind.endswith("[]"):
        if argument.optional:
            raise Refusal(
                text, f"torch takes only None as the default of this `{kind}?`"
            )
        if items is None and argument.list_size:
            items = [text] * argument.list_size
        found = [_item(kind, item) for item in items or ()]
        if items is not None and None not in found:
            return cast(tuple[float, ...], tuple(found))
    elif word in _WORDS.get(kind, ()):
        return TorchName(_WORDS[kind][word])
    elif kind == "str" and word[0] in "'\"":
        return read_string(text)
    elif kind in ("bool", "Scalar") and word in ("True", "False"):
        return word == "True"
    elif kind in ("int", "SymInt"):
        if (integer := _MEAN if word == "Mean" else read_integer(text)) is not None:
            return integer
    elif kind in ("float", "Scalar"):
        if (number := read_number(text)) is not None:
            return float(number) if kind == "float" else number
        if word.lstrip("+-.").lower() in ("inf", "nan"):
            raise Refusal(
                text,
                f"torch's schemas cannot hold {quote(word)}; write `{kind}?` with the "
                "default None, and use `default(...)` in the formula",
            )
    expected = {
        "Tensor": "None",
        "int[]": "a list of integers, as in `[0, 1]`",
        "float[]": "a list of numbers, as in `[0.5, 1.0]`",
        "bool[]": "a list, as in `[True, False]`",
        **{
            each: " or ".join([*_WORDS.get(each, ()), "None"])
            for each in ("ScalarType", *OPTIONS)
        },
        "str": "a string in quotes",
        "bool": "`True` or `False`",
        "float": "a number",
        "Scalar": "a number",
    }.get(kind, "an integer")
    raise Refusal(
        text, f"the default of this `{kind}` must be {expected}, not {quote(word)}"
    )


def _item(kind: str, text: Text) -> float | None:
    if kind == "bool[]":
        return {"True": True, "False": False}.get(text.value)
    if kind == "int[]":
        return read_integer(text)
    return None if (number := read_number(text)) is None else float(number)


def _results(
    cursor: Cursor, listed: bool, report: Report
) -> tuple[tuple[Text, ...], bool]:
    found: list[tuple[Text, Text | None]] = []
    if cursor.take("("):
        while not cursor.take(")"):
            found.append(_result(cursor, listed, report))
            if len(found) > limits.RESULTS:
                message = f"an op has a limit of {limits.RESULTS} results"
                raise Refusal(found[-1][0], message)
            if not cursor.sees(")"):
                cursor.expect(",", "`,` or `)`")
    else:
        found.append(_result(cursor, listed, report))

    named = any(name for _, name in found)
    results = []
    for index, (type_text, name) in enumerate(found):
        if name is None:
            if named:
                report.add(type_text, "name every result, or none of them")
            name = replace(type_text, value=f"result{index if len(found) > 1 else ''}")
        results.append(name)
    return tuple(results), named


def _result(cursor: Cursor, listed: bool, report: Report) -> tuple[Text, Text | None]:
    start = cursor.at
    base = cursor.word("a result: `Tensor`, or `()` for none")
    aliased = cursor.match(_ALIAS) or cursor.take("!")
    cursor.match(_SUFFIXES)
    type_text = cursor.since(start)
    if aliased:
        report.add(
            type_text,
            "a result never aliases an argument; write `-> ()` for an op that only "
            "writes, or ask `autogen` for the in-place or `out=` variant of a pure op",
        )
    elif base.value in ("None", "void"):
        report.add(type_text, "write `-> ()` for an op with no result")
    elif listed and "".join(type_text.value.split()) != "Tensor[]":
        report.add(
            type_text,
            f"with a `Tensor[]` argument a result is a `Tensor[]`, not {quote(type_text.value)}: "
            "the formula runs for each position",
        )
    elif not listed and type_text.value != "Tensor":
        report.add(
            type_text,
            f"a result is one `Tensor`, not {quote(type_text.value)}; a number can be "
            "a 0-d tensor, and several results are `(Tensor, Tensor)`",
        )
    name = cursor.optional_word()
    if name:
        with report.attempt():
            check_name(name, "a result")
    return type_text, name


def format_signature(signature: Signature) -> str:
    """The whole schema, namespace included."""
    name = f"{signature.namespace}::{signature.name}"
    name += f".{signature.overload}" if signature.overload else ""
    type = "Tensor[]" if signature.has_lists else "Tensor"
    results = ", ".join(
        f"{type} {result.value}" if signature.results_are_named else type
        for result in signature.results
    )
    if len(signature.results) != 1:
        results = f"({results})"
    return f"{name}({format_arguments(signature.arguments)}) -> {results}"


def format_arguments(arguments: Sequence[Argument]) -> str:
    """What stands between a schema's parentheses."""
    aliases = _alias_names()
    parts: list[str] = []
    for argument in arguments:
        if argument.keyword_only and "*" not in parts:
            parts.append("*")
        part = argument.type.replace("[]", f"[{argument.list_size or ''}]")
        part += f"({next(aliases)}!)" if argument.written else ""
        part += "[]" if argument.listed else ""
        part += "?" if argument.optional else ""
        part += f" {argument.name.value}"
        part += f"={_format_value(argument.default)}" if argument.has_default else ""
        parts.append(part)
    return ", ".join(parts)


def _alias_names() -> Iterator[str]:
    for length in itertools.count(1):
        # `z`, since `aa`, `ab`, ... would reach the keyword `as`.
        yield from ("z" * (length - 1) + letter for letter in ascii_lowercase)


def _format_value(value: Value) -> str:
    if isinstance(value, TorchName):
        return next(w for of in _WORDS.values() for w in of if of[w] == value)
    if isinstance(value, str):
        return format_string(value)
    return repr(list(value) if isinstance(value, tuple) else value)
