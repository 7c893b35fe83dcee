"""The gradients of one path, and the statistics that its forward saves for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from codegen.formula import nodes
from codegen.formula.expand import expand
from codegen.formula.graph import Names, Node, make, rewrite, tensors_read, walk
from codegen.formula.op import Op, Path, TensorType, gradient_name
from codegen.formula.substitute import substitute
from codegen.gradient.reverse import connected, differentiate
from codegen.gradient.rules import Flow, first_extreme, with_shared_peak
from codegen.gradient.sums import ZERO


@dataclass(frozen=True)
class Statistic:
    """A small value that the forward keeps, as the tensor `name`.

    `value` is the forward's own node, checks and all, so that it is computed once.
    """

    name: str
    label: str
    type: TensorType
    value: Node


@dataclass(frozen=True)
class Gradients:
    """`values` read the statistics. `exact` recompute them, so they differentiate again.

    `sources` holds, for each result, the arguments that its gradient reaches. One that
    is missing from `values` has no gradient formula, as a hand-written kernel may not.
    """

    values: Mapping[str, Node]
    exact: Mapping[str, Node]
    statistics: tuple[Statistic, ...]
    sources: tuple[tuple[str, ...], ...]
    names: Mapping[Node, str]

    def saved_for(self, argument: str) -> list[str]:
        """The arguments and results that one gradient needs, statistics aside."""
        read = tensors_read([self.exact[argument]]) if argument in self.exact else []
        return [name for name in read if not name.startswith(gradient_name(""))]


def statistic_name(place: int) -> str:
    return f"saved {place}"


def is_small(node: Node, op: Op, path: Path) -> bool:
    """Whether storing `node` takes no more memory than one of the op's tensors."""
    types = [*op.shapes.arguments.values(), *(r.type for r in path.results)]
    return not node.axes or any(node.axes <= type.axes for type in types)


def derive(op: Op, path: Path) -> Gradients:
    shapes, names = op.shapes, dict(path.names)
    leaves = {
        name: nodes.tensor(name, "float", op.argument_type(name, path).axes)
        for name, type in shapes.arguments.items()
        if shapes.differentiable(type.dtype) and not op.arguments[name].written
    }
    seeds: list[Flow] = []
    sources: list[tuple[str, ...]] = []
    for name, result in zip(op.result_names, path.results, strict=True):
        reached: Sequence[str] = ()
        if result.value and shapes.differentiable(result.type.dtype):
            value = _for_gradient(result.value, op, path, names)
            links = connected(value)
            reached = [key for key, leaf in leaves.items() if leaf in links]
            if reached:
                seeds.append(_seed(op, path, name, value, names))
        elif not op.entry.compute and shapes.differentiable(result.type.dtype):
            reached = list(leaves)
        sources.append(tuple(reached))
    wanted = [name for name in leaves if any(name in found for found in sources)]
    derived = [
        name for name in wanted if op.entry.compute and name not in path.backward
    ]
    found = differentiate(seeds, [leaves[name] for name in derived])
    raw = {name: found[leaves[name]] for name in derived} | dict(path.backward)
    keys = [name for name in wanted if name in raw]
    exact = _unchecked(expand([raw[name] for name in keys], names), names)
    statistics = {} if op.entry.dispatch else _statistics(op, path, exact, names)
    saved = {
        node: nodes.tensor(statistic.name, node.kind, node.axes)
        for node, statistic in statistics.items()
    }
    values = rewrite(
        exact,
        lambda node, args: saved.get(node) or nodes.rebuild(node, args),
        names,
        enter=lambda node: node not in saved,
    )
    return Gradients(
        dict(zip(keys, values, strict=True)),
        dict(zip(keys, exact, strict=True)),
        tuple(statistics.values()),
        tuple(sources),
        names,
    )


def _unchecked(roots: Sequence[Node], names: Names) -> list[Node]:
    """The forward has raised for bad indices, and loads are guarded anyway."""

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        return args[0] if node.op == "check" else nodes.rebuild(node, args)

    return rewrite(roots, rule, names)


def _for_gradient(value: Node, op: Op, path: Path, names: Names) -> Node:
    """`value` expanded, with each extreme of a large value read at its one position.

    The gradient then costs one element for each extreme, and not a pass over all.
    """

    def is_large(node: Node) -> bool:
        return not is_small(node, op, path)

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if node.op == "reduce" and node.attr[0] in ("amax", "amin"):
            axis, *rest = node.attr[1]
            single = not rest and op.shapes.axes[axis].form == "one"
            if single and node.kind == "float" and is_large(node.args[0]):
                found = first_extreme(node)
                there = substitute(args[0], {axis: found}, names, is_large)
                return nodes.branch(nodes.in_range(found, axis), there, ZERO)
        return node if node.op in ("detach", "hold") else nodes.rebuild(node, args)

    roots = rewrite([value], with_shared_peak, names)
    return rewrite(_unchecked(expand(roots, names), names), rule, names)[0]


def _seed(op: Op, path: Path, name: str, value: Node, names: Names) -> Flow:
    result, grad = path.results[op.result_names.index(name)], gradient_name(name)
    given = nodes.present(grad) if len(path.results) > 1 else nodes.TRUE
    if result.mask is None:
        axes = result.type.axes
        return Flow(value, nodes.tensor(grad, "float", axes), axes, given)
    mask = expand([result.mask], names)
    taken = make("take", "float", mask, (grad, result.order), result.order)
    return Flow(value, taken, taken.axes, given)


def _statistics(
    op: Op, path: Path, gradients: Sequence[Node], names: Names
) -> dict[Node, Statistic]:
    """The last values of the gradients that are still as small as a reduction.

    So rms_norm saves its inverse root and not the sum beneath it.
    """
    results = [result.value for result in path.results if result.value]
    checked = list(walk(expand(results, names)))
    extremes = [
        n for n in checked if n.op == "reduce" and n.attr[0] in ("amax", "amin")
    ]
    checked += map(first_extreme, extremes)
    forward = dict(zip(_unchecked(checked, names), checked, strict=True))
    savable: set[Node] = set()
    for node in walk(gradients):
        if node.op == "reduce":
            small = is_small(node, op, path)
        else:
            follows = any(a in savable and a.axes == node.axes for a in node.args)
            small = follows and node.kind == "float" and node.op != "scatter"
        if small and node in forward:
            savable.add(node)
    savable = {node for node in savable if node.op not in ("hold", "detach")}
    frontier = [n for n in walk(gradients, lambda n: n not in savable) if n in savable]
    return {
        node: Statistic(
            statistic_name(place),
            names.get(node) or _label(node),
            op.shapes.plain_type("acc" if node.kind == "float" else "int64", node.axes),
            forward[node],
        )
        for place, node in enumerate(frontier)
    }


def _label(node: Node) -> str:
    while node.op in ("hold", "detach"):
        node = node.args[0]
    if node.op == "reduce":
        return str(node.attr[0])
    return str(node.attr).strip("_") if node.op == "apply" else "value"
