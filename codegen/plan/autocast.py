"""Which results autocast keeps in float32, as it does torch's own losses and sums."""

from __future__ import annotations

from codegen.formula.op import Op, Path, Result
from codegen.ir.graph import walk
from codegen.ops.reduce import Reduction


def widened_results(op: Op, path: Path) -> tuple[bool, ...]:
    """For each result, whether it is a reduction's, and smaller than an argument."""

    def is_widened(result: Result) -> bool:
        if result.type.dtype != "float" or result.value is None:
            return False
        axes = result.type.axes
        smaller = any(axes < type.axes for type in op.shapes.arguments.values())
        return smaller and any(
            isinstance(node, Reduction) for node in walk([result.value])
        )

    return tuple(map(is_widened, path.results))
