"""Decides which writes at an index share a kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter

from codegen.formula.op import Shapes
from codegen.ir.graph import Axes
from codegen.ops.update import RowReduce
from codegen.passes.draft import Store, Update
from codegen.passes.prepare_updates import fits_rows
from codegen.plan.grouping import visible


def update_sets(
    stores: Sequence[Store], shapes: Shapes
) -> Iterator[tuple[Axes, list[Store]]]:
    """Each with the axes of its rows, in an order that keeps each tensor's turns."""
    alike: dict[Update, list[Store]] = defaultdict(list)
    for store in stores:
        assert store.update
        alike[store.update._replace(combine="Set")].append(store)
    for update in sorted(alike, key=attrgetter("turn")):
        yield from _by_rows(alike[update], shapes).items()


def _by_rows(stores: Sequence[Store], shapes: Shapes) -> dict[Axes, list[Store]]:
    """Those with reductions have the rows of these. The others join, or share what they can."""
    found: dict[Axes, list[Store]] = defaultdict(list)
    plain = []
    for store in stores:
        inner = (n for n in visible([store.value]) if isinstance(n, RowReduce))
        if reduction := next(inner, None):
            found[reduction.axes].append(store)
        else:
            plain.append(store)
    options = list(found)
    if plain:
        common = frozenset.intersection(*(store.space for store in plain))
        options += [common] * all(fits_rows(store, common, shapes) for store in plain)
    for store in plain:
        fitting = (rows for rows in options if fits_rows(store, rows, shapes))
        found[next(fitting, store.space)].append(store)
    return found
