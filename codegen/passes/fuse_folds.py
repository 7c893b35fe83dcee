"""Finds two dependent reductions that one fold of several fields does in one pass."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from codegen.ir.folds import FOLDS, Fold
from codegen.ir.graph import Names, Node, find, rewrite, walk
from codegen.ops.access import rebuild_access
from codegen.ops.reduce import Reduce, evaluate_over
from codegen.passes.draft import Draft

_FUSING = [fold for fold in FOLDS.values() if fold.replaces]


def fuse_folds(draft: Draft) -> Draft:
    """Turns a variance, and the sums of a softmax, into one pass, however they are spelled."""
    return draft.mapped(lambda roots: _fused(roots, draft.names))


def _fused(roots: Sequence[Node], names: Names) -> Sequence[Node]:
    # For each replaced node: the fold, the inner reduction, and the formula to use.
    found: dict[Node, tuple[Fold, Reduce, str]] = {}
    for outer in find(Reduce, roots):
        for inner in _inner_reductions(outer):
            for fold in _FUSING:
                if outer in (replaced := _instances(fold.replaces, inner)):
                    replaced |= _instances(fold.takes_over, inner)
                    found |= {n: (fold, inner, text) for n, text in replaced.items()}
    if not found:
        return roots
    done: dict[Node, Node] = {}

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if node in found:
            fold, inner, text = found[node]
            x = (done[inner.args[0]],)
            fields = {name: Reduce(fold, name, inner.over, x) for name in fold.identity}
            done[node] = evaluate_over({"": text}, fields, inner.over)[""]
        else:
            done[node] = rebuild_access(node, args, names)
        return done[node]

    return rewrite(roots, rule, names)


def _inner_reductions(outer: Reduce) -> Iterator[Reduce]:
    for node in walk(outer.args, lambda node: not node.is_stored):
        if isinstance(node, Reduce) and (node.over, node.kind) == (outer.over, "float"):
            yield node


def _instances(table: Mapping[str, str], inner: Reduce) -> dict[Node, str]:
    """`table`, with each key evaluated over the operand of `inner`."""
    nodes = evaluate_over({key: key for key in table}, {"x": inner.args[0]}, inner.over)
    return {nodes[key]: text for key, text in table.items()}
