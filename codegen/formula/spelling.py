"""Finds unknown names without running a formula: also in lines that no path reaches."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from codegen.errors import nearest
from codegen.formula import advice, dtype_values
from codegen.formula.calls import FUNCTION_NAMES, dim_places
from codegen.formula.syntax import FormulaError, Source, assigned_names
from codegen.ir import build


def unknown_names(
    source: Source, variables: Collection[str], axes: Collection[str] | None
) -> Iterator[FormulaError]:
    """Where `axes` could not be read, only a name that looks misspelt counts."""
    assigned = [name for line in source.statements for name in assigned_names(line)]
    known = dict.fromkeys([*variables, *assigned, *(axes or ()), *build.CONSTANTS])
    # What these hold is judged by the call or the attribute around them.
    no_values: set[ast.AST] = set()
    places_of_axes: set[ast.AST] = set()
    for node in (node for line in source.statements for node in ast.walk(line)):
        match node:
            case ast.Call(func=ast.Name(id=name) as function) if node not in no_values:
                no_values.add(function)
                places_of_axes.update(dim_places(node))
                if name not in FUNCTION_NAMES and name not in assigned:
                    message = advice.for_function(name, FUNCTION_NAMES)
                    yield source.error(function, message)
                if name in ("cast", "bitcast"):
                    no_values.update(node.args[1:2])
                    no_values.update(k.value for k in node.keywords if k.arg == "dtype")
            case ast.Call(func=ast.Name() as function):
                no_values.add(function)
            case ast.Attribute(value=owner) | ast.AnnAssign(annotation=owner):
                no_values.add(owner)
            case ast.For():
                no_values.update(ast.walk(node.iter))
            case ast.Raise() | ast.FunctionDef() | ast.comprehension():
                no_values.update(ast.walk(node))
            case ast.Name(id=name) if name in dtype_values.NAMES:
                pass
            case ast.Name(id=name) if name not in known and node not in no_values:
                if axes is None:
                    if len(name) > 2 and name.islower() and nearest(name, known):
                        yield source.error(node, advice.for_name(name, known))
                elif node in places_of_axes:
                    yield source.error(node, advice.for_axis(name, axes))
                else:
                    yield source.error(node, advice.for_name(name, known))
