"""Prints a recording as the text of an entry."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml
from torch import Tensor

from codegen.tracing.axes import Axis, Dim, atoms, flat
from codegen.tracing.classes import Classes
from codegen.tracing.lowering import Lowering
from codegen.tracing.nodes import Node
from codegen.tracing.recording import Recording, is_symbolic
from codegen.tracing.statements import formula_lines
from codegen.tracing.subject import Argument, Subject
from codegen.tracing.values import Value, spread

_TYPES = {bool: "bool", int: "int", float: "float", str: "str"}
_INFERRED = ("float", "int64", "bool")


@dataclass(frozen=True)
class Draft:
    """An entry, less what depends on dtypes. A result's pattern may be left to the formula."""

    arguments: tuple[str, ...]
    written: tuple[str, ...]
    patterns: dict[str, str]
    results: tuple[tuple[str, bool], ...]
    axes: dict[str, str]
    checks: tuple[str, ...]
    # Two formulas that differ only in their locals' names are equal.
    graph: tuple[Any, ...]
    lines: tuple[str, ...] = field(compare=False)
    returned: tuple[str, ...] = field(compare=False)
    samples: dict[str, str]


def draft_of(subject: Subject, recording: Recording) -> Draft:
    space = recording.space
    taken = {argument.name for argument in subject.arguments}
    lowering = Lowering(recording, taken)
    outputs, writes = _roots(recording, lowering)
    every = list(lowering.nodes.made.values())
    lines, returned = formula_lines(every, outputs, writes, taken)
    places = {node: place for place, node in enumerate(every)}
    graph = [(node.op, *map(places.get, node.args)) for node in every]
    tied: set[Axis] = set(lowering.owners.values())

    def size_text(axis: Axis) -> str:
        return lowering.number(space.size((axis,))).spelled({})

    def pattern(dims: Sequence[Dim], ties: bool) -> str:
        items = []
        for dim in map(atoms, dims):
            names = [lowering.axis_name(axis) for axis in dim]
            for place, axis in enumerate(dim):
                if ties and axis not in tied:
                    tied.add(axis)
                    names[place] += f"={size_text(axis)}"
            listed = ", ".join(names)
            items.append(f"({listed})" if len(names) > 1 else listed or "1")
        return f"[{', '.join(items)}]"

    patterns = {name: pattern(v.dims, True) for name, v in recording.tensors.items()}
    results = tuple(
        (
            "" if value.mask else pattern(value.dims, False),
            _is_inferred(value, recording),
        )
        for value in recording.results
    )
    axes = {
        n: size_text(a) for a, n in list(lowering.axis_names.items()) if a not in tied
    }
    conditions = [lowering.number(c).spelled({}) for c in space.sizes.conditions()]
    used = _words(
        [*lines, *returned, *axes.values(), *re.findall(r"=([^\]]*)", str(patterns))]
    )
    kept, checks = _scalars(subject, conditions, used)
    used |= _words(checks)
    # An argument that nothing mentions would get a warning.
    checks += [f"{name} is not None" for name in patterns if name not in used]
    samples = {
        a.name: _sample(a.example) for a in kept if not isinstance(a.example, Tensor)
    }
    for argument in (a for a in kept if a.role == "state"):
        for axis in flat(recording.tensors[argument.name].dims):
            if axis in lowering.owners.values():
                samples[lowering.axis_name(axis)] = f"[{space.example((axis,))}]"
    return Draft(
        tuple(argument.name for argument in kept),
        tuple(recording.writes),
        patterns,
        results,
        axes,
        tuple(checks),
        (*graph, *map(places.get, [*outputs, *writes.values()])),
        tuple(lines),
        tuple(returned),
        {name: text for name, text in samples.items() if text},
    )


def _roots(
    recording: Recording, lowering: Lowering
) -> tuple[list[Node], dict[str, Node]]:
    """The results, and the new value of each written argument."""
    terms = []
    for value in recording.results:
        own = [value.term, value.mask] if value.mask else [value.term]
        terms += [spread(t, flat(value.dims)) for t in own] if value.mask else own
    nodes = iter(lowering.lower([*terms, *recording.writes.values()]))
    results = [
        lowering.nodes("mask", next(nodes), next(nodes)) if value.mask else next(nodes)
        for value in recording.results
    ]
    for axis in flat(dim for value in recording.results for dim in value.dims):
        lowering.axis_name(axis)
    return results, dict(zip(recording.writes, nodes))


def _is_inferred(value: Value, recording: Recording) -> bool:
    """Whether the first argument that has the result's axes has them in its order."""
    dims, held = [atoms(dim) for dim in value.dims], set(atoms(value.term.axes))
    if value.mask or not dims:
        return True
    for argument in recording.tensors.values():
        if held <= set(flat(argument.dims)):
            own = [tuple(a for a in atoms(dim) if a in held) for dim in argument.dims]
            return [dim for dim in own if dim] == dims
    return False


def _words(texts: Iterable[str]) -> set[str]:
    """The names in these texts, less those of functions and keywords."""
    pattern = r"\b[A-Za-z]\w*\b(?!\(|=[^=])"
    return {word for text in texts for word in re.findall(pattern, text)}


def _scalars(
    subject: Subject, conditions: Sequence[str], used: set[str]
) -> tuple[list[Argument], list[str]]:
    """The entry's arguments and checks. A default that could never change is left out."""
    kept, checks = [], list(conditions)
    for argument in subject.arguments:
        name, example = argument.name, argument.example
        if argument.role == "default" and name not in used:
            own = [check for check in checks if name in _words([check])]
            if all(_words([check]) == {name} for check in own):
                checks = [check for check in checks if check not in own]
                continue
        kept.append(argument)
        if example is None:
            checks.append(f"{name} is None")
        elif isinstance(example, bool):
            checks.append(name if example else f"not {name}")
        elif isinstance(example, Tensor):
            continue
        elif not is_symbolic(example) or name not in used | _words(checks):
            checks.append(
                f"isnan({name})"
                if example != example
                else f"{name} == {_literal(example)}"
            )
    return kept, checks


def _literal(value: Any) -> str:
    return json.dumps(value) if isinstance(value, str) else repr(value)


def _sample(example: Any) -> str:
    return (
        f"[{_literal(example)}]"
        if isinstance(example, str) or is_symbolic(example)
        else ""
    )


def _parameters(arguments: Sequence[Argument], written: Sequence[str]) -> str:
    texts, may_default = list[str](), True
    for argument in reversed(arguments):
        name, example, default = argument.name, argument.example, argument.default
        if isinstance(example, Tensor):
            letter = chr(ord("a") + written.index(name)) if name in written else ""
            kind = f"Tensor({letter}!)" if letter else "Tensor"
        else:
            kind = next(
                (n for t, n in _TYPES.items() if isinstance(argument.number, t)),
                "Tensor?",
            )
        may_default &= type(default) is type(example) and default == example
        may_default &= not isinstance(default, float) or is_symbolic(default)
        texts.append(
            f"{kind} {name}={_literal(default)}" if may_default else f"{kind} {name}"
        )
    return ", ".join(reversed(texts))


def _scalar(text: str) -> str:
    """Quoted, if YAML would not read it as it stands."""
    try:
        is_plain = yaml.load(f"key: {text}", yaml.BaseLoader) == {"key": text}
    except yaml.YAMLError:
        is_plain = False
    return text if is_plain else json.dumps(text)


def entry_text(
    subject: Subject, draft: Draft, classes: Classes, reference: str | None
) -> str:
    arguments = [a for a in subject.arguments if a.name in draft.arguments]
    count = len(draft.results)
    returns = "Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})"
    parameters = _parameters(arguments, draft.written)
    tensors = {n: classes.arguments[n] + own for n, own in draft.patterns.items()}
    returned = list(draft.returned)
    for place, (own, (pattern, is_inferred)) in enumerate(
        zip(classes.results, draft.results)
    ):
        if is_cast := own.endswith(".dtype"):
            returned[place], own = f"cast({returned[place]}, {own})", "any"
        may_be_cast = "cast(" in str((draft.lines, draft.returned))
        if not is_inferred or not is_cast and (own not in _INFERRED or may_be_cast):
            tensors[f"result{place if count > 1 else ''}"] = own + pattern
    formula, listed = list(draft.lines), ", ".join(returned)
    formula += [f"return {listed}" if formula or count > 1 else listed] * bool(count)
    lines = [f"- func: {_scalar(f'{subject.name}({parameters}) -> {returns}')}"]
    for key, mapping in (("tensors", tensors), ("axes", draft.axes)):
        lines += [f"  {key}:"] * bool(mapping)
        lines += [f"    {name}: {_scalar(text)}" for name, text in mapping.items()]
    lines += ["  checks:"] * bool(draft.checks)
    lines += [f"    - {_scalar(check)}" for check in draft.checks]
    if len(formula) == 1 and _scalar(formula[0]) == formula[0]:
        lines.append(f"  compute: {formula[0]}")
    else:
        lines += ["  compute: |", *(f"    {line}" for line in formula)]
    if reference:
        lines.append(f"  reference: {_scalar(reference)}")
    lines += ["  samples:"] * bool(draft.samples)
    lines += [f"    {name}: {text}" for name, text in draft.samples.items()]
    return "\n".join(lines) + "\n"
