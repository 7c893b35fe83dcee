"""Warnings: what a planned op does that is legal, but surely a slip."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from codegen.errors import Mistake
from codegen.formula.op import Op, Path
from codegen.formula.patterns import describe_axes
from codegen.formula.slips import Slip, text_slips
from codegen.ir.graph import Node, walk
from codegen.ops.access import Access, Scatter
from codegen.ops.reduce import Reduction
from codegen.ops.scatter_extreme import ScatterExtreme
from codegen.passes.draft import is_small
from codegen.plan.describe import describe_repeat
from codegen.plan.model import Plan, PlannedPath


def find_slips(plans: Iterable[Plan]) -> list[Mistake]:
    """In file order. Several paths may share one."""
    found: dict[object, Mistake] = {}
    for plan in plans:
        op, slips = plan.op, list(text_slips(plan.op))
        for planned in plan.paths:
            slips += [*_mixed_axes(op, planned.path), *_recomputed(op, planned)]
        name = op.entry.signature.name
        for key, at, message in slips:
            found.setdefault(
                (name, at), Mistake(at, message, name, key, is_warning=True)
            )
    return sorted(found.values(), key=lambda m: (m.location.line, m.location.column))


def _mixed_axes(op: Op, path: Path) -> Iterator[Slip]:
    """A scatter sums over the axes of its index, so a result only repeats along them."""
    results = zip(op.result_names, path.results, strict=True)
    stores = [(name, r.type.axes, r.value) for name, r in results if r.value]
    stores += [(n, op.shapes.arguments[n].axes, v) for n, v in path.writes.items()]

    def is_pointwise(node: Node) -> bool:
        return not isinstance(node, Access | Reduction)

    for name, axes, value in stores:
        for node in walk([value], is_pointwise):
            if isinstance(node, Scatter | ScatterExtreme) and (
                gone := axes & node.summed
            ):
                mixed = describe_axes(gone, op.shapes)
                yield "compute", path.places[node], (
                    f"this sums over all the axes of its index, so every position of "
                    f"{mixed} in `{name}` gets the total of them all; to keep them apart, "
                    "name the axes that go, as `over=S`"
                )


def _recomputed(op: Op, planned: PlannedPath) -> Iterator[Slip]:
    path = planned.path
    large = [
        n for n in path.places if isinstance(n, Reduction) and not is_small(n, op, path)
    ]
    for repeat in (each for stage in planned.forward.stages for each in stage.repeats):
        written = (path.places[node] for node in large if repeat.axis in node.over)
        whole = op.entry.compute or op.entry.signature.text
        yield "compute", next(written, whole.locate()), (
            f"{describe_repeat(op, repeat)}, since it is too large to store; "
            "compute it in an op of its own, or with torch.matmul"
        )
