"""The derivative of each operation of an expanded graph."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from codegen.formula import nodes, snippets
from codegen.formula.expand import expand
from codegen.formula.graph import Axes, Node, make
from codegen.formula.primitives import PRIMITIVES
from codegen.formula.substitute import substitute
from codegen.gradient.sums import ZERO, sum_over


class Flow(NamedTuple):
    """A gradient for `target`, not yet summed over the rest of `space`."""

    target: Node
    value: Node
    space: Axes
    only_if: Node = nodes.TRUE


def inputs(node: Node) -> tuple[Node, ...]:
    """The arguments that autograd would connect `node` to."""
    if node.kind != "float" or node.op in ("detach", "hold"):
        return ()
    return tuple(arg for arg in node.args if arg.kind == "float" and not arg.uniform)


def flows(node: Node, grad: Node) -> Iterator[Flow]:
    args, space = node.args, node.axes
    match node.op:
        case "apply":
            row = PRIMITIVES[node.attr]
            operands = dict(zip(row.operands, args, strict=True))
            for name, text in row.derivatives.items():
                if not operands[name].uniform:
                    values = {**operands, "grad": grad, "result": node}
                    yield Flow(operands[name], _defined(text, values), space)
        case "where":
            yield Flow(args[1], nodes.where(args[0], grad, ZERO), space)
            yield Flow(args[2], nodes.where(args[0], ZERO, grad), space)
        case "branch":
            yield Flow(args[1], grad, space, args[0])
            yield Flow(args[2], grad, space, nodes.negate(args[0]))
        case "cast":
            yield Flow(args[0], grad, space)
        case "reduce":
            yield Flow(args[0], _of_reduction(node, grad), space.union(node.attr[1]))
        case "index":
            yield Flow(args[0], _transposed_index(node, grad), args[0].axes)
        case "scatter":
            at = nodes.indices_of(node)
            space = space.difference(at).union(node.attr[1], *(a.axes for a in args))
            yield Flow(args[0], _gathered(grad, at), space)


def _defined(text: str, values: Mapping[str, Node]) -> Node:
    return nodes.convert(snippets.evaluate(text, values), "float")


def first_extreme(node: Node) -> Node:
    """Where an `amax` or `amin` found its value."""
    how, axes = node.attr
    return nodes.reduce("arg" + how[1:], node.args[0], axes)


def with_shared_peak(node: Node, args: tuple[Node, ...]) -> Node:
    """Spells an infinity norm as the mean of its ties, which share torch's gradient."""
    is_norm = node.op == "reduce" and node.attr[0] == "norm"
    if not (is_norm and args[1].op == "const" and math.isinf(args[1].attr)):
        return make(node.op, node.kind, args, node.attr, node.axes) if args else node
    axes, size = node.attr[1], nodes.apply("abs", args[0])
    peak = nodes.reduce("amax" if args[1].attr > 0 else "amin", size, axes)
    # A recomputed value may miss its own maximum, so the first counts in any case.
    first = nodes.apply("eq", nodes.position(axes), first_extreme(peak))
    tied = nodes.any_of([first, nodes.apply("eq", size, peak)])
    total = nodes.reduce("sum", nodes.where(tied, size, ZERO), axes)
    count = nodes.reduce("sum", nodes.convert(tied, "float"), axes)
    return _defined("total / maximum(count, 1)", {"total": total, "count": count})


def _of_reduction(node: Node, grad: Node) -> Node:
    (how, axes), x = node.attr, node.args[0]
    if how == "sum":
        return grad
    if how != "prod":
        here = nodes.apply("eq", nodes.position(axes), first_extreme(node))
        return nodes.where(here, grad, ZERO)
    factor = _defined("where(x == 0, 1, x)", {"x": x})
    values = {
        "grad": grad,
        "x": x,
        "factor": factor,
        "zeros": nodes.reduce("sum", _defined("x == 0", {"x": x}), axes),
        "nonzero": nodes.reduce("prod", factor, axes),
    }
    # The product of the others, written so that its own derivative is right too.
    rest = nodes.reduce("prod", _defined("where(x == 0, x, 1)", {"x": x}), axes)
    total = nodes.reduce("sum", _defined("where(x == 0, x, 0)", {"x": x}), axes)
    # Beside a zero it is 0, even where the rest overflows.
    tame = _defined("where((zeros > 0) & isinf(nonzero), 0, nonzero)", values)
    return _defined(
        "grad * where(x != 0, tame * rest / factor, "
        "where(zeros == 1, nonzero, tame * where(zeros == 2, total - x, 0)))",
        values | {"rest": rest, "total": total, "tame": tame},
    )


def _gathered(grad: Node, at: Mapping[str, Node]) -> Node:
    inside = nodes.all_of(nodes.in_range(i, axis) for axis, i in at.items())
    return nodes.branch(inside, substitute(expand([grad], {})[0], at), ZERO)


def _inverse(index: Node, axis: str) -> tuple[str, Node] | None:
    """For `index = ±arange(B) + shift`: B, and the position in it that reads `axis`."""
    value = nodes.position([axis])
    while index.op == "apply" and index.attr in ("add", "sub", "neg"):
        if index.attr == "neg":
            index, value = index.args[0], nodes.apply("neg", value)
            continue
        left, right = index.args
        if right.uniform:
            undo = "sub" if index.attr == "add" else "add"
            index, value = left, nodes.apply(undo, value, right)
        elif left.uniform:
            pair = (value, left) if index.attr == "add" else (left, value)
            index, value = right, nodes.apply("sub", *pair)
        else:
            return None
    is_arange = index.op == "position" and len(index.attr) == 1
    return (index.attr[0], value) if is_arange else None


def _transposed_index(node: Node, grad: Node) -> Node:
    at = nodes.indices_of(node)
    free = node.args[0].axes.difference(at)
    summed = node.axes - free
    # An index that is the same for a whole row is found by comparing.
    compared = {axis: i for axis, i in at.items() if i.axes.isdisjoint(summed)}
    moving = {axis: i for axis, i in at.items() if axis not in compared}
    inverses = [_inverse(i, axis) for axis, i in moving.items()]
    shifts = dict(filter(None, inverses))
    if len(shifts) == len(moving):
        grad = _gathered(sum_over(grad, summed.difference(shifts)), shifts)
    else:
        return nodes.scatter(grad, at, summed)
    hits = (nodes.apply("eq", nodes.position([a]), i) for a, i in compared.items())
    return nodes.branch(nodes.all_of(hits), grad, ZERO)
