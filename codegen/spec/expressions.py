"""Python text in an entry: what YAML or an editor did to it, not what it means."""

from __future__ import annotations

import ast
import builtins
import re
import warnings
from collections.abc import Collection, Iterable
from dataclasses import replace

from codegen import limits
from codegen.errors import Text, suggestion
from codegen.spec.nodes import QUOTE_IT, Node, Scalar, as_scalar
from codegen.spec.source import LOOKALIKE, Refusal, lookalike_advice, strip

_STRING_OR_COMMENT = re.compile(r""""(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?|#.*""")
_DOTTED = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*"
_IMPORTED = re.compile(rf"(?<![\w.]){_DOTTED}:{_DOTTED}", re.ASCII)
_RESOLVER = "__import__('pkgutil').resolve_name"
_TOO_DEEP = (RecursionError, MemoryError)


def code_only(value: str) -> str:
    """`value` with its strings and comments blanked out."""
    return _STRING_OR_COMMENT.sub(lambda found: " " * len(found[0]), value)


def check_characters(text: Text) -> None:
    if len(text.value) > limits.FORMULA_CHARACTERS:
        raise Refusal(
            text.slice(0, 1),
            f"this passes the limit of {limits.FORMULA_CHARACTERS:,} characters a formula",
        )
    if found := LOOKALIKE.search(code_only(text.value)):
        raise Refusal(text.slice(*found.span()), lookalike_advice(found[0]))


def read_formula(node: Node, expected: str = "a formula") -> Text:
    scalar = as_scalar(node, expected)
    text = scalar.text
    check_characters(text)
    if scalar.style != "|":
        _check_yaml_left_it_whole(scalar)
        return strip(text)
    return text


def _check_yaml_left_it_whole(scalar: Scalar) -> None:
    text = strip(scalar.text)
    for found in _STRING_OR_COMMENT.finditer(text.value):
        comment = strip(text.slice(*found.span()))
        if found[0].startswith("#") and _spans_lines(comment):
            raise Refusal(
                comment,
                "YAML joins these lines, so this comment would swallow the next one; "
                "put the formula on the lines below a `|`",
            )
    is_whole = _is_python(_without_imports(text.value))
    if scalar.comment and not is_whole:
        message = "YAML takes ` #` for a comment, and what stands before it is not "
        raise Refusal(scalar.comment, f"{message}a whole formula; {QUOTE_IT}")
    if _spans_lines(text) and not is_whole:
        raise Refusal(
            text,
            "YAML joins these lines into one, which is not a valid formula; "
            "to keep them apart, put them on the lines below a `|`",
        )


def _spans_lines(text: Text) -> bool:
    return text.positions[0][0] != text.positions[len(text.value) - 1][0]


def _is_python(value: str, mode: str = "exec") -> bool:
    with warnings.catch_warnings(action="ignore"):
        try:
            ast.parse(value, mode=mode)
        except SyntaxError:
            return False
        except _TOO_DEEP:
            pass  # Whoever reads the formula reports its nesting.
    return True


def _imports(value: str) -> list[re.Match[str]]:
    """Each `module:name`. In text that is Python already, a colon is Python's."""
    if _is_python(value, "eval"):
        return []
    return list(_IMPORTED.finditer(_outside_slices(value)))


def _outside_slices(value: str) -> str:
    """`value` with its strings, subscripts and dicts blanked out. Lists stay."""
    code, opened, shown = code_only(value), list[bool](), []
    for place, character in enumerate(code):
        if character in "([{":
            follows_value = re.search(r"[\w)\]]$", code[max(place - 1, 0) : place])
            opened.append(character == "{" or character == "[" and bool(follows_value))
        shown.append(" " if opened and opened[-1] else character)
        if character in ")]}" and opened:
            opened.pop()
    return "".join(shown)


def _without_imports(value: str) -> str:
    """With a builtin's name for each, padded so that positions hold."""
    for found in _imports(value):
        value = (
            value[: found.start()] + "int".ljust(len(found[0])) + value[found.end() :]
        )
    return value


def reference_source(
    value: str, arguments: Iterable[str], resolver: str = _RESOLVER
) -> str:
    """A `reference` as plain Python. A lone `module:function` is called with `arguments`."""
    found = _imports(value)
    if found and found[0][0] == value:
        value += f"({', '.join(arguments)})"
    for each in reversed(found):
        value = f"{value[: each.start()]}{resolver}({each[0]!r}){value[each.end() :]}"
    return value


def read_reference(node: Node, arguments: Collection[str] | None) -> Text:
    """`arguments` is None when the signature could not be read."""
    written = strip(read_formula(node, "a Python expression or `module:function`"))
    text = replace(written, value=_without_imports(written.value))
    too_deep = Refusal(
        text.slice(0, 1),
        f"this nests past the limit of {limits.FORMULA_NESTING} levels",
    )
    with warnings.catch_warnings(action="ignore"):
        try:
            tree = ast.parse(text.value, mode="eval")
            if _depth(tree.body) > limits.FORMULA_NESTING:
                raise too_deep
            # Only the compiler refuses `yield`, `await` and repeated keywords.
            compile(tree, "reference", "eval")
        except SyntaxError as error:
            at = _line_start(text, error.lineno or 1) + max((error.offset or 1) - 1, 0)
            at = min(at, len(text.value))
            message = f"expected one Python expression: {error.msg}"
            raise Refusal(text.slice(at, at + 1), message) from None
        except _TOO_DEEP:
            raise too_deep from None
    if arguments is not None:
        _check_names(text, tree, [*arguments, "torch", "F"])
    return written


def _depth(root: ast.AST) -> int:
    depth, level = 0, [root]
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


def _line_start(text: Text, line: int) -> int:
    return sum(len(earlier) + 1 for earlier in text.value.split("\n")[: line - 1])


def _check_names(text: Text, tree: ast.AST, given: list[str]) -> None:
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    known = {*given, *vars(builtins)}
    known.update(name.id for name in names if isinstance(name.ctx, ast.Store))
    known.update(node.arg for node in ast.walk(tree) if isinstance(node, ast.arg))
    for name in names:
        if name.id not in known:
            start = _line_start(text, name.lineno)
            start += len(text.value[start:].encode()[: name.col_offset].decode())
            advice = suggestion(name.id, given)
            raise Refusal(
                text.slice(start, start + len(name.id)),
                f"unknown name `{name.id}`"
                + (advice or "; a reference sees the arguments, `torch` and `F`"),
            )
