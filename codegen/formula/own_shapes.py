"""Asks for the selectors that give a value its own `...`, where that shows.

The checker first follows a formula with one `...` for all values, and collects these.
It then follows it with them: on one path as before, for calls that broadcast none of
those values, and on another with arguments that lack what they are broadcast along.
"""

from __future__ import annotations

from collections.abc import Sequence

from codegen.formula.extents import holders_of, unbroadcast
from codegen.formula.op import Op, Requirement, Selector
from codegen.formula.scope import Scope
from codegen.formula.values import Undecided
from codegen.ir import build
from codegen.ir.graph import Axes, Node, walk
from codegen.ir.nodes import Branch, Present


def refusal_to_broadcast(op: Op, selectors: Sequence[Selector]) -> Requirement:
    """For an op that would need more selectors, or more paths, than it may have."""
    conditions = []
    for each in selectors:
        optional = [op.arguments[name].optional for name in each.within]
        given = build.any_of(map(Present, each.within)) if all(optional) else build.TRUE
        conditions.append(build.any_of([build.negate(given), unbroadcast([each])]))
    names = ", ".join(sorted({name for each in selectors for name in each.within}))
    return Requirement(
        build.all_of(conditions),
        f"with `...` for a pattern, {names} must have the shape of the others; name their axes",
    )


def selector(scope: Scope, dim: str | int, of: Node | None) -> int:
    """The number of the selector that counts `dim` as torch would on that value."""
    holders = holders_of(scope.extents.of(of)) if of else scope.shapes.dotted
    _want(scope, own := Selector(dim, _within(scope, holders)))
    selectors = scope.shapes.selectors
    if scope.narrowed and own in selectors:
        return selectors.index(own)
    return [selector.dim for selector in selectors].index(dim)


def needs_own_shape(scope: Scope, node: Node, axes: Axes) -> None:
    """The sizes of `node` along `axes` will show, in a reduction or a result."""
    extent = scope.extents.of(node)
    parts = [part for part in scope.shapes.dots if part in axes and part in extent]
    if parts and len(scope.shapes.dotted) > 1:
        if scope.splits_on_shapes:
            _decide_arms(scope, node)
        for holders in dict.fromkeys(extent[part] for part in parts):
            if within := _within(scope, holders):
                _want(scope, Selector(None, within))


def _within(scope: Scope, holders: frozenset[str]) -> tuple[str, ...]:
    """Empty where the other arguments cannot make `...` any larger."""
    others = scope.shapes.dotted - holders
    if all(_is_absent(scope, name) for name in others):
        return ()
    if any(scope.arguments[name].written for name in holders):
        return ()
    return tuple(name for name in scope.arguments if name in holders)


def _is_absent(scope: Scope, name: str) -> bool:
    absent = build.negate(Present(name))
    return scope.arguments[name].optional and scope.certain(absent)


def _want(scope: Scope, selector: Selector) -> None:
    scope.wanted_selectors[selector] = None
    if selector.within and scope.unbroadcast is not build.TRUE:
        if not scope.narrowed and scope.unbroadcast not in scope.facts:
            raise Undecided(scope.unbroadcast)


def _decide_arms(scope: Scope, root: Node) -> None:
    """Raises `Undecided` for an `if` that changes which arguments `root` holds."""
    # For each node, the arguments that it holds whichever arms are taken.
    sure: dict[Node, frozenset[str]] = {}
    doubts: dict[Node, frozenset[str]] = {}
    for node in walk([root]):
        sure[node] = held = holders_of(scope.extents.of(node))
        if held and isinstance(node, Branch) and node.args[0].uniform:
            test, a, b = node.args
            sure[node] &= sure[a] | _absent_if(scope, test)
            sure[node] &= sure[b] | _absent_if(scope, build.negate(test))
            doubts[test] = held.difference(sure[node]).union(doubts.get(test, ()))
        elif below := [arg for arg in node.args if scope.extents.of(arg)]:
            sure[node] &= frozenset[str]().union(*(sure[arg] for arg in below))
    doubtful = holders_of(scope.extents.of(root)) - sure[root]
    for test, names in doubts.items():
        if names & doubtful and {test, build.negate(test)}.isdisjoint(scope.facts):
            raise Undecided(test)


def _absent_if(scope: Scope, condition: Node) -> frozenset[str]:
    with scope.assuming(condition):
        return frozenset(n for n in scope.shapes.dotted if _is_absent(scope, n))
