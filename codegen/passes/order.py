"""The passes over a path's graphs, in the order that they run."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from codegen.formula.op import Op, Path
from codegen.passes.differentiate import differentiate
from codegen.passes.draft import Draft
from codegen.passes.drop_proven_checks import drop_proven_checks
from codegen.passes.fuse_folds import fuse_folds
from codegen.passes.lower import decompose, serialise_reductions, unroll_stacked_stores
from codegen.passes.save_statistics import save_statistics

PASSES: tuple[Callable[[Draft], Draft], ...] = (
    differentiate,
    save_statistics,
    decompose,
    serialise_reductions,
    fuse_folds,
    unroll_stacked_stores,
    drop_proven_checks,
)


def drafts(op: Op, path: Path) -> Iterator[tuple[str, Draft]]:
    """The path as its formula gives it, and after each pass, with that pass's name."""
    draft = Draft.of(op, path)
    yield "formula", draft
    for each in PASSES:
        draft = each(draft)
        yield each.__name__, draft
