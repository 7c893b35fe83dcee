"""Matches a call's arguments to a function's parameters."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence

from codegen.errors import suggestion
from codegen.formula.expressions import Evaluator


def bind(
    evaluator: Evaluator,
    call: ast.Call,
    parameters: Sequence[str],
    optional: Collection[str] = (),
    keywords: Sequence[str] = (),
    variadic: bool = False,
) -> dict[str, ast.expr]:
    """`keywords` are optional and keyword-only; `variadic` allows more positionals."""
    name = evaluator.source.quote(call.func)
    usage = f"`{name}({', '.join(parameters)})`"
    if len(call.args) > len(parameters) and not variadic:
        raise evaluator.error(
            call.args[len(parameters)], f"too many arguments to {usage}"
        )
    given = dict(zip(parameters, call.args, strict=False))
    for keyword in call.keywords:
        known = [*parameters, *keywords]
        if keyword.arg is None or keyword.arg not in known:
            hint = suggestion(keyword.arg or "", known)
            hint = hint or (f"; it takes {', '.join(known)}" if known else "")
            word = keyword.arg or "**"
            raise evaluator.error(keyword, f"`{name}` has no parameter `{word}`{hint}")
        if keyword.arg in given:
            raise evaluator.error(keyword, f"`{keyword.arg}` is given twice")
        given[keyword.arg] = keyword.value
    for parameter in parameters:
        if parameter not in given and parameter not in optional:
            raise evaluator.error(call, f"`{parameter}` is missing from {usage}")
    return given
