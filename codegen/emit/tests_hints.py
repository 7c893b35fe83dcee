"""Emits `_samples.py`: what tests know about each op beyond its description."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from codegen.emit.cuda import kernel_names
from codegen.emit.python_text import Imports, literal, tuple_of
from codegen.emit.render import render
from codegen.formula.op import GAPS, Decision, Op
from codegen.formula.sizes import sizes_used
from codegen.ir.graph import Node, tensors_read, walk
from codegen.ir.nodes import (
    Apply,
    Check,
    Const,
    Convert,
    ItemOf,
    Scalar,
    Size,
    Tensor,
    TextIs,
)
from codegen.ir.scans import RECURRENCE
from codegen.ops.access import Access, Gather
from codegen.ops.jagged import Ragged
from codegen.ops.parts import Joined, Part
from codegen.ops.scan import Scan
from codegen.ops.sweep import Sweep
from codegen.ops.update import Updated
from codegen.plan.model import Plan, Stage
from codegen.spec.expressions import reference_source
from codegen.spec.model import Distribution

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_HINTS = "runtime.testing.hints"


def samples_module(plans: Sequence[Plan]) -> str:
    imports = Imports()
    hints = {plan.op.name: _fields(plan, imports) for plan in plans}
    samples = (value for plan in plans for value in plan.op.entry.samples.values())
    distributed = any(isinstance(value, Distribution) for value in samples)
    names = ["Hints", *(["Distribution"] if distributed else [])]
    statements = imports.statements(*((_HINTS, name, name) for name in names))
    return render("tests/samples.py.j2", hints=hints, imports=statements)


def has_bad_integers(op: Op) -> bool:
    """Whether some values of an integer argument are no index, or no divisor."""
    nodes = list(walk(_roots(op)))
    integers = any(isinstance(node, Tensor) and node.kind == "int" for node in nodes)
    faults = any(isinstance(node, Check) for node in nodes)
    return bool(_indices(nodes) or op.shapes.jagged) or (integers and faults)


def _fields(plan: Plan, imports: Imports) -> list[str]:
    op, entry = plan.op, plan.op.entry
    nodes = list(walk(_roots(op)))
    drawn = {n: v for n, v in entry.samples.items() if isinstance(v, Distribution)}
    fields = {
        "values": {n: v for n, v in entry.samples.items() if n not in drawn},
        "distributions": drawn,
        "literals": _literals(nodes),
        "indices": _indices(nodes),
        "slots": _slots(nodes),
        "sums": _sums(nodes, op),
        "can_fault": any(isinstance(node, Check | Ragged) for node in nodes),
        "backward": entry.own_gradients,
        "dispatch": tuple(entry.dispatch),
        "scatters": any(
            stage.kind == "scatter" or _collides(stage) for stage in plan.stages
        ),
        "stepped": tuple(sorted({axis for node in nodes for axis in _stepped(node)})),
        "kernels": tuple(kernel_names(plan)),
        "emulates_by_hand": "CUDA" in entry.dispatch,
    }
    found = [f"{key}={_text(value, imports)}" for key, value in fields.items() if value]
    if entry.reference:
        passed = (f"{n}={n}" if a.keyword_only else n for n, a in op.arguments.items())
        tree = ast.parse(reference_source(entry.reference.value, passed), mode="eval")
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        for name in (used & {"torch", "F"}).difference(op.arguments):
            imports[name]
        found.append(
            f"reference=lambda {', '.join(op.arguments)}: ({ast.unparse(tree)})"
        )
    return found


def _collides(stage: Stage) -> bool:
    return stage.kind == "write" and bool(stage.routine and stage.routine.items)


def _slots(nodes: Sequence[Node]) -> dict[str, tuple[tuple[str, ...], bool]]:
    """As `Hints.slots`."""
    found: dict[str, tuple[tuple[str, ...], bool]] = {}
    for node in (node for node in nodes if isinstance(node, Updated)):
        axes: dict[str, list[str]] = {}
        for axis, index in node.at.items():
            for name in _integer_tensors(index):
                axes.setdefault(name, []).append(axis)
        tested = tensors_read([node.args[2]])
        found |= {name: (tuple(own), name in tested) for name, own in axes.items()}
    return found


def _sums(nodes: Sequence[Node], op: Op) -> dict[str, tuple[tuple[str, ...], ...]]:
    """As `Hints.sums`. Where a part follows from the whole, they add up unasked."""
    cuts = [node.cut for node in nodes if isinstance(node, Part)]
    found = {cut.whole: cut.parts for cut in cuts}
    found |= {node.whole: node.parts for node in nodes if isinstance(node, Joined)}
    tied = {axis for tie in op.ties for axis in (tie.axis, *sizes_used(tie.size))}
    return {
        whole: parts
        for whole, parts in found.items()
        if whole not in tied and not any(part[0].startswith(GAPS) for part in parts)
    }


def _stepped(node: Node) -> tuple[str, ...]:
    if isinstance(node, Scan) and node.rule is RECURRENCE:
        return node.over
    return (node.axis,) if isinstance(node, Sweep) else ()


def _parameter(value: float | str, imports: Imports) -> str:
    if not isinstance(value, str):
        return literal(value, imports)
    return "lambda sizes: " + re.sub(r"[A-Za-z_]\w*", r'sizes("\g<0>")', value)


def _text(value: object, imports: Imports) -> str:
    if isinstance(value, dict):
        pairs = (f"{ascii(k)}: {_text(v, imports)}" for k, v in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, Distribution):
        parts = (_parameter(each, imports) for each in (value.first, value.second))
        return f"Distribution({value.kind!r}, {', '.join(parts)})"
    if isinstance(value, tuple):
        return tuple_of(_text(item, imports) for item in value)
    return literal(value, imports)


def _roots(op: Op) -> Iterator[Node]:
    yield from (requirement.condition for requirement in op.requirements)
    decisions = [op.decision]
    for decision in decisions:
        if isinstance(decision, Decision):
            decisions += [decision.then, decision.otherwise]
            yield decision.condition
    for path in op.paths:
        yield from (requirement.condition for requirement in path.requirements)
        yield from path.writes.values()
        for result in path.results:
            yield from (node for node in (result.value, result.mask) if node)


def _literals(nodes: Sequence[Node]) -> dict[str, tuple[object, ...]]:
    found: dict[str, dict[object, None]] = {}
    for node in nodes:
        if isinstance(node, ItemOf):
            count = max(node.place + 1, -node.place)
            found.setdefault(f"len({node.name})", {})[count] = None
        elif isinstance(node, TextIs):
            found.setdefault(node.name, {})[node.text] = None
        elif isinstance(node, Apply) and node.key in _COMPARISONS:
            sides = [
                arg.args[0] if isinstance(arg, Convert) else arg for arg in node.args
            ]
            for scalar, other in (sides, sides[::-1]):
                if not isinstance(scalar, Scalar | Size) or not isinstance(
                    other, Const
                ):
                    continue
                name = scalar.of[0] if isinstance(scalar, Size) else scalar.name
                if scalar.kind == "float":
                    found.setdefault(name, {})[float(other.value)] = None
                elif scalar.kind == "int" and abs(other.value) < 2**62:
                    found.setdefault(name, {})[int(other.value)] = None
    return {name: tuple(values) for name, values in found.items()}


def _indices(nodes: Sequence[Node]) -> dict[str, tuple[str, ...]]:
    found: dict[str, dict[str, None]] = {}
    for node in nodes:
        if isinstance(node, Access | Updated):
            for axis, index in node.at.items():
                for name in _integer_tensors(index):
                    found.setdefault(name, {})[axis] = None
    return {name: tuple(axes) for name, axes in found.items()}


def _integer_tensors(index: Node) -> Iterator[str]:
    """Those whose values become the index, not those that only pick such a value."""
    pending, seen = [index], set()
    while pending:
        node = pending.pop()
        if node.kind == "int" and node not in seen:
            seen.add(node)
            if isinstance(node, Tensor):
                yield node.name
            if not isinstance(node, Ragged):
                is_moved = isinstance(node, Gather | Check)
                pending += node.args[:1] if is_moved else node.args
