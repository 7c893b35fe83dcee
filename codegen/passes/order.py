"""The passes over a path's graphs, in the order that they run."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from codegen.formula.op import Op, Path
from codegen.passes.differentiate import differentiate
from codegen.passes.draft import Draft
from codegen.passes.drop_proven_checks import drop_proven_checks
from codegen.passes.fuse_folds import fuse_folds
from codegen.passes.fuse_loops import fuse_loops
from codegen.passes.invert_windows import invert_windows
from codegen.passes.lower import (
    decompose,
    serialise_reductions,
    shift_for_division,
    unroll_stacked_stores,
)
from codegen.passes.merge_scatters import merge_scatters
from codegen.passes.merge_sums import merge_sums
from codegen.passes.prepare_updates import prepare_updates
from codegen.passes.reduce_by_pairs import reduce_by_pairs
from codegen.passes.save_statistics import save_statistics
from codegen.passes.segments import invert_segments, place_segments
from codegen.passes.split_joined import split_joined_stores

PASSES: tuple[Callable[[Draft], Draft], ...] = (
    differentiate,
    save_statistics,
    decompose,
    reduce_by_pairs,
    split_joined_stores,
    invert_segments,
    invert_windows,
    merge_sums,
    fuse_loops,
    serialise_reductions,
    merge_scatters,
    fuse_folds,
    unroll_stacked_stores,
    place_segments,
    drop_proven_checks,
    shift_for_division,
    prepare_updates,
)


def drafts(op: Op, path: Path) -> Iterator[tuple[str, Draft]]:
    """The path as its formula gives it, and after each pass, with that pass's name."""
    draft = Draft.of(op, path)
    yield "formula", draft
    for each in PASSES:
        draft = each(draft)
        yield each.__name__, draft
