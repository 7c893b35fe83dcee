"""Finds a sum across rows that can ride along in the passes of a stage along rows.

That is a weight's gradient beside its input's: fused, the inputs leave memory once.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from codegen.formula.op import Shapes
from codegen.ir import build
from codegen.ir.folds import SUM
from codegen.ir.graph import Node, find
from codegen.ops.access import Gather
from codegen.ops.reduce import Reduce
from codegen.plan.grouping import Group
from codegen.plan.model import Stage

# Each CPU thread keeps a row of partial sums, which must stay in its cache.
_SHORTEST_ROW, _LONGEST_ROW = 16, 65536
_FEWEST_ROWS = 16


def crossing(groups: Sequence[Group], shapes: Shapes) -> tuple[Group, Group] | None:
    """A group along rows, and one across the same rows that it can absorb."""
    reductions = [group for group in groups if group.kind == "reduce"]
    for along in reductions:
        if along.looped != set(shapes.ordered(along.kept | along.looped)[-1:]):
            continue
        if any(shapes.axes[axis].form != "one" for axis in along.looped):
            continue
        for across in reductions:
            if (across.kept, across.looped) == (along.looped, along.kept):
                if _is_window(along) or not _only_sums(across):
                    continue
                if _independent(along, across, groups):
                    return along, across
    return None


def _is_window(group: Group) -> bool:
    """Its rows are a few taps, and the lanes belong across them."""
    indices = (i for gather in find(Gather, group.roots) for i in gather.args[1:])
    return any(i.axes & group.kept and i.axes & group.looped for i in indices)


def _only_sums(group: Group) -> bool:
    sums = all(
        isinstance(node, Reduce) and (node.fold, node.kind, number) == (SUM, "float", 0)
        for node, number in group.produces.items()
    )
    return sums and all(store.space == group.kept for store in group.stores)


def _independent(along: Group, across: Group, groups: Sequence[Group]) -> bool:
    before = groups[: groups.index(along)]
    unused = not any(across in group.needs for group in groups)
    return unused and all(need in before for need in across.needs)


def suits_a_gpu(fused: Stage) -> bool:
    """Each block keeps its own part of every sum. Those must not outweigh the inputs."""
    space = {*fused.kept, *fused.looped}
    large = (o.access == "read" and space <= {*o.axes} for o in fused.operands)
    return fused.spreads <= sum(large)


def worthwhile(along: Group, across: Group, guards: Mapping[Group, Node]) -> Node:
    length, rows = build.size(along.looped), build.size(along.kept)
    return build.all_of(
        [
            guards[along],
            guards[across],
            build.apply("ge", length, build.const(_SHORTEST_ROW)),
            build.apply("le", length, build.const(_LONGEST_ROW)),
            build.apply("ge", rows, build.const(_FEWEST_ROWS)),
        ]
    )
