"""Derives the gradients of a path."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from codegen.formula.expand import expand
from codegen.formula.op import gradient_name
from codegen.ir import build
from codegen.ir.graph import Names, Node, rewrite
from codegen.ir.nodes import Check, Detach, Hold, Present
from codegen.ir.structural import Flow, Structural
from codegen.ops.access import substitute
from codegen.ops.reduce import Reduce
from codegen.ops.select import Take
from codegen.ops.sweep import stepping
from codegen.passes.draft import Draft, Store
from codegen.passes.reverse_mode import backpropagate, connected
from codegen.plan.model import Gradients


def differentiate(draft: Draft) -> Draft:
    """Adds a store for each argument's gradient, derived or written under `backward`."""
    op, path, names = draft.op, draft.path, draft.names
    shapes = op.shapes
    leaves = {
        name: build.tensor(name, "float", op.argument_type(name, path).axes)
        for name, type in shapes.arguments.items()
        if shapes.differentiable(type.dtype) and not op.arguments[name].written
    }
    seeds: list[Flow] = []
    sources: list[tuple[str, ...]] = []
    for name, result in zip(op.result_names, path.results, strict=True):
        reached: Sequence[str] = ()
        if result.value and shapes.differentiable(result.type.dtype):
            value = _for_gradient(result.value, draft)
            links = connected(value)
            reached = [key for key, leaf in leaves.items() if leaf in links]
            if reached:
                seeds.append(_seed(draft, name, value))
        elif not op.entry.compute and shapes.differentiable(result.type.dtype):
            reached = list(leaves)
        sources.append(tuple(reached))
    wanted = [name for name in leaves if any(name in found for found in sources)]
    own = {
        *path.backward,
        *(c.argument for c in op.entry.gradient_calls if c.everywhere),
    }
    derived = [n for n in wanted if op.entry.compute and n not in own]
    found = backpropagate(seeds, [leaves[name] for name in derived])
    raw = {name: found[leaves[name]] for name in derived} | dict(path.backward)
    keys = [name for name in wanted if name in raw]
    roots = unchecked(expand([raw[name] for name in keys], names), names)
    exact = dict(zip(keys, roots, strict=True))
    gradients = Gradients(exact, exact, (), tuple(sources), names)
    return replace(draft, gradients=gradients, backward=gradient_stores(draft, exact))


def gradient_stores(draft: Draft, values: Mapping[str, Node]) -> tuple[Store, ...]:
    """The host allocates only the gradients that are wanted."""
    return tuple(
        Store(
            target,
            draft.op.argument_type(name, draft.path).order,
            value,
            Present(target),
        )
        for name, value in values.items()
        for target in [gradient_name(name)]
    )


def unchecked(roots: Sequence[Node], names: Names) -> list[Node]:
    """The forward has raised for bad indices, and loads are guarded anyway."""

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        return args[0] if isinstance(node, Check) else build.rebuild(node, args)

    return rewrite(roots, rule, names)


def _for_gradient(value: Node, draft: Draft) -> Node:
    """`value` expanded, with each extreme of a large value read at its one position.

    The gradient then costs one element for each extreme, and not a pass over all.
    """
    names = draft.names

    def is_large(node: Node) -> bool:
        return not draft.is_small(node)

    def respelled(node: Node, args: tuple[Node, ...]) -> Node:
        node = node.with_args(args)
        return node.for_gradient() if isinstance(node, Structural) else node

    def located(node: Node, args: tuple[Node, ...]) -> Node:
        if isinstance(node, Reduce) and node.is_extreme and node not in in_loops:
            axis, *rest = node.over
            single = not rest and draft.op.shapes.axes[axis].form == "one"
            if single and node.kind == "float" and is_large(node.args[0]):
                found = node.first_extreme
                there = substitute(args[0], {axis: found}, names, is_large)
                return build.branch(build.in_range(found, axis), there, build.ZERO)
        return node if isinstance(node, Detach | Hold) else build.rebuild(node, args)

    roots = unchecked(expand(rewrite([value], respelled, names), names), names)
    in_loops = stepping(roots)
    return rewrite(roots, located, names)[0]


def _seed(draft: Draft, name: str, value: Node) -> Flow:
    results, grad = draft.path.results, gradient_name(name)
    result = results[draft.op.result_names.index(name)]
    given = Present(grad) if len(results) > 1 else build.TRUE
    if result.mask is None:
        axes = result.type.axes
        return Flow(value, build.tensor(grad, "float", axes), axes, given)
    taken = Take(grad, result.order, tuple(expand([result.mask], draft.names)))
    return Flow(value, taken, taken.axes, given)
