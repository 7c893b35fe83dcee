"""The passes over a path's graphs, in the order that they run."""

from __future__ import annotations

from collections.abc import Callable

from codegen.passes.differentiate import differentiate
from codegen.passes.draft import Draft
from codegen.passes.drop_proven_checks import drop_proven_checks
from codegen.passes.lower import decompose, serialise_reductions, unroll_stacked_stores
from codegen.passes.save_statistics import save_statistics

Pass = Callable[[Draft], Draft]

PASSES: tuple[Pass, ...] = (
    differentiate,
    save_statistics,
    decompose,
    serialise_reductions,
    unroll_stacked_stores,
    drop_proven_checks,
)
