"""Reads the size expressions of patterns, and checks that every size can be found."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from codegen.formula.calls import evaluate_call
from codegen.formula.expressions import Evaluator
from codegen.formula.front import bytes_axis
from codegen.formula.op import Shapes, Tie
from codegen.formula.patterns import named_axes, with_axes
from codegen.formula.scope import Scope
from codegen.formula.syntax import FormulaError, Source
from codegen.formula.values import Reported, Undecided
from codegen.ir import build
from codegen.ir.graph import Axes, Node, find
from codegen.ir.nodes import Apply, Const, Scalar, Size
from codegen.spec.model import Entry, bounds_axis


def sizes_used(node: Node) -> Axes:
    return frozenset(axis for size in find(Size, [node]) for axis in size.of)


def sizing_arguments(entry: Entry) -> set[str]:
    """An axis that has the name of one of these has its value for a size, or for sizes."""
    return {a.name.value for a in entry.signature.arguments if a.type != "Tensor"}


def read_ties(
    entry: Entry, shapes: Shapes, errors: Mapping[str, list[FormulaError]]
) -> tuple[Shapes, tuple[Tie, ...]]:
    """The ties in `entry`, and `shapes` with the constant ones fixed."""
    ties: list[Tie] = []
    tied = [(axis, axis.size) for axis in named_axes(entry) if axis.size]
    for written, text in tied:
        name, key = written.name.value, "axes" if written in entry.axes else "tensors"
        source, scope = Source(text), Scope(entry, shapes, [])
        scope.errors, scope.integer_powers = errors[key], True
        scope.reads_tensors = False
        with scope.attempt():
            size = _size(Evaluator(scope, source, evaluate_call))
            if isinstance(size, Const):
                axis = shapes.axes[name]
                if size.value < 0 or axis.fixed not in (None, size.value):
                    message = f"`{name}` cannot have the size {size.value}"
                    raise source.error(None, message)
                shapes = with_axes(shapes, [replace(axis, fixed=int(size.value))])
            ties.append(Tie(name, size, " ".join(text.value.split())))
    if len(ties) < len(tied):
        raise Reported
    for name, axis in shapes.axes.items():
        if name in sizing_arguments(entry) and axis.form == "one":
            ties.append(Tie(name, Scalar(name, "int"), name))
    return shapes, _solvable(entry, shapes, list(dict.fromkeys(ties)))


def _size(evaluator: Evaluator) -> Node:
    with suppress(Undecided):
        size = evaluator.number(evaluator.source.expression)
        if size.uniform and size.kind == "int":
            return size
    raise evaluator.source.error(
        None,
        "a size must be an integer made of sizes and `int` arguments; divide with `//`",
    )


def _inverses(tie: Tie) -> Iterator[Tie]:
    """`B = O - 1` for `O = B + 1`, so that either size gives the other."""
    if isinstance(tie.size, Apply) and isinstance(values := tie.size.args[0], Size):
        if tie.axis == bytes_axis(values.of[0]):
            twice = build.apply("mul", build.size([tie.axis]), build.const(2))
            yield Tie(values.of[0], twice, "two to a byte")
    undo = {"add": "sub", "sub": "add", "mul": "floor_divide"}
    pending = [(tie.size, build.size([tie.axis]))]
    while pending:
        node, value = pending.pop()
        if isinstance(node, Size) and len(node.of) == 1:
            source = f"what {tie.axis}={tie.source} implies"
            if tie.axis == bounds_axis(node.of[0]):
                source = "one less than its offsets"
            yield Tie(node.of[0], value, source)
        elif isinstance(node, Apply) and node.key in undo:
            left, right = node.args
            pending.append((left, build.apply(undo[node.key], value, right)))
            if node.key == "sub":
                pending.append((right, build.apply("sub", left, value)))
            else:
                pending.append((right, build.apply(undo[node.key], value, left)))


def _known(entry: Entry, shapes: Shapes, ties: Sequence[Tie]) -> set[str]:
    items = [item for type in shapes.arguments.values() for item in type.pattern]
    known = {axis for item in items if item.form != "group" for axis in item.axes}
    known |= sizing_arguments(entry)
    count = -1
    while count != len(known):
        count = len(known)
        known.update([tie.axis for tie in ties if sizes_used(tie.size) <= known])
        for item in items:
            if len(set(item.axes) - known) == 1:
                known.update(item.axes)
    return known


def _solvable(entry: Entry, shapes: Shapes, ties: list[Tie]) -> tuple[Tie, ...]:
    inverses = [inverse for tie in ties for inverse in _inverses(tie)]
    for _ in shapes.axes:
        known = _known(entry, shapes, ties)
        usable = (t for t in inverses if t.axis not in known)
        inverse = next((t for t in usable if sizes_used(t.size) <= known), None)
        if inverse is None:
            break
        ties = [*ties, inverse]
    known = _known(entry, shapes, ties)
    for axis in named_axes(entry):
        if axis.name.value not in known:
            name = axis.name.value
            hint = f"tie it to an expression, as `{name}=2`"
            if any(each.inner == name for each in shapes.jagged):
                hint = "after `->` stands the axis of the values that the offsets cut"
            message = f"the size of `{name}` follows from no argument; {hint}"
            raise FormulaError(axis.name.locate(), message)
    for name, type in shapes.declared_results.items():
        if not type.axes <= known:
            raise FormulaError(
                entry.tensors[name].text.locate(),
                f"no argument has the `...` or `*` axes of `{name}`",
            )
    return tuple(ties)
