"""The passes that let stages go by the segments of a jagged axis."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import attrgetter

from codegen.formula import segments
from codegen.formula.op import Jagged
from codegen.ir import build
from codegen.ir.build import ZERO
from codegen.ir.folds import SUM
from codegen.ir.graph import Names, Node, walk
from codegen.ir.structural import Produced
from codegen.ops.access import Scatter, rebuild_access, rewrite_in_place, substitute
from codegen.ops.jagged import Ragged, SegmentReduce, ragged, reduced_within
from codegen.ops.reduce import Reduce
from codegen.ops.scan import Scan
from codegen.ops.sums import sum_over
from codegen.passes.differentiate import unchecked
from codegen.passes.draft import Draft, Store


def invert_segments(draft: Draft) -> Draft:
    """Turns the scatters that are gradients into sums within segments, or into gathers."""

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        node = rebuild_access(node, args, draft.names)
        if not isinstance(node, Scatter):
            return node
        for jagged in draft.op.shapes.jagged:
            for invert in (_into_segments, _into_padding, _into_elements):
                if found := invert(node, jagged, draft.names):
                    return found
        return node

    return draft.rewritten(rule) if draft.op.shapes.jagged else draft


def _from_elements(scatter: Scatter, jagged: Jagged) -> bool:
    goes_home = scatter.at.get(jagged.outer) is ragged(jagged, "segment")
    is_plain = jagged.outer not in scatter.args[0].axes and scatter.kind == "float"
    return goes_home and is_plain and jagged.inner in scatter.over


def _into_segments(scatter: Scatter, jagged: Jagged, names: Names) -> Node | None:
    """Each element adds to its own segment."""
    if len(scatter.indexed) > 1 or not _from_elements(scatter, jagged):
        return None
    total = reduced_within(SUM, scatter.args[0], jagged)
    return sum_over(total, frozenset(scatter.over) - {jagged.inner})


def _into_padding(scatter: Scatter, jagged: Jagged, names: Names) -> Node | None:
    """Each element goes to its own position in a padded segment."""
    others = [axis for axis in scatter.indexed if axis != jagged.outer]
    if len(others) != 1 or not _from_elements(scatter, jagged):
        return None
    x, (padded,) = scatter.args[0], others
    if scatter.at[padded] is not ragged(jagged, "before") or padded in x.axes:
        return None
    here = build.position([padded])
    exists, index = unchecked(
        [segments.holds(jagged, here), segments.element(jagged, here)], names
    )
    found = build.branch(exists, substitute(x, {jagged.inner: index}, names), ZERO)
    return sum_over(found, frozenset(scatter.over) - {jagged.inner})


def _into_elements(scatter: Scatter, jagged: Jagged, names: Names) -> Node | None:
    """The reverse."""
    _, outer, inner = jagged
    x, index = scatter.args[:2]
    others = index.axes - {outer}
    if scatter.indexed != (inner,) or len(others) != 1 or inner in x.axes | others:
        return None
    (padded,), before = others, ragged(jagged, "before")
    (expected,) = unchecked([segments.element(jagged, build.position([padded]))], names)
    if (
        index is not expected
        or not {outer, padded} <= {*scatter.over}
        or x.kind != "float"
    ):
        return None
    x = sum_over(x, frozenset(scatter.over) - {outer, padded})
    found = substitute(x, {outer: ragged(jagged, "segment"), padded: before}, names)
    fits = build.apply("lt", before, build.size([padded]))
    return build.branch(ragged(jagged, "inside"), build.branch(fits, found, ZERO), ZERO)


def place_segments(draft: Draft) -> Draft:
    """In a stage that goes by segments, a value has both axes, and nothing is gathered."""
    names, saved = draft.names, {each.name for each in draft.gradients.statistics}

    def knowing(jagged: Jagged, root: Node, fact: Callable[[Ragged], Node]) -> Node:
        def change(node: Node) -> Node | None:
            is_own = isinstance(node, Ragged) and node.jagged == jagged
            return fact(node) if is_own and isinstance(node, Ragged) else None

        return rewrite_in_place([root], change, names)[0]

    def in_segment(jagged: Jagged, root: Node) -> Node:
        return knowing(jagged, root, attrgetter("in_segment"))

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if isinstance(node, SegmentReduce):
            args = tuple(in_segment(node.jagged, arg) for arg in args)
        return rebuild_access(node, args, names)

    def placed(store: Store) -> Iterator[Store]:
        for jagged in draft.op.shapes.jagged:
            if _may_go_by(store, jagged):
                outside = knowing(jagged, store.value, attrgetter("outside"))
                if store.target in saved:
                    # No gradient reads it there.
                    outside = build.zero(store.value.kind)
                if outside.uniform:
                    value = in_segment(jagged, store.value)
                    store = replace(store, value=value, jagged=jagged, outside=outside)
                    break
        yield store

    return draft.rewritten(rule).each_store(placed) if draft.op.shapes.jagged else draft


def _may_go_by(store: Store, jagged: Jagged) -> bool:
    """Not where it would leave the stage of a plain reduction, and read its inputs again."""
    if (
        store.mask
        or store.update
        or jagged.inner not in store.axes
        or jagged.outer in store.axes
    ):
        return False
    used = list(walk([store.value], lambda node: not isinstance(node, Produced)))
    if not any(isinstance(node, Ragged) and node.jagged == jagged for node in used):
        return False
    rivals = (
        n
        for n in used
        if isinstance(n, Reduce | Scan) and jagged.inner in n.args[0].axes
    )
    shares = any(n.args[0].axes == store.space for n in rivals)
    return not shares or any(isinstance(node, SegmentReduce) for node in used)
