"""Lets a carried value start from an operand, or end in one, with no buffer between.

With a large state and few steps, as in decoding, such copies would take most of the time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from codegen.ir import build
from codegen.ir.graph import Node, find
from codegen.ir.kernel_nodes import Buffered, Uniform
from codegen.ir.nodes import Branch, Present, Where
from codegen.plan.loop_model import Assignment, LoopKernel, Nest
from codegen.plan.model import Operand


def without_copies(
    kernel: LoopKernel, operands: Sequence[Operand], uniforms: Sequence[Node]
) -> LoopKernel:
    buffers, dropped = list(kernel.buffers), set[Assignment]()

    def copied(value: Node) -> Buffered | None:
        """An absent input reads as 0, so `default(x, 0)` is a copy too."""
        if isinstance(value, Branch | Where) and value.args[2] is build.ZERO:
            test, value, _ = value.args
            if not (isinstance(test, Uniform) and isinstance(value, Buffered)):
                return None
            asked, number = uniforms[test.number], buffers[value.number].operand
            if not isinstance(asked, Present) or number is None:
                return None
            if asked.name != operands[number].tensor:
                return None
        return value if isinstance(value, Buffered) and not value.args else None

    def is_read_once(number: int) -> bool:
        read = (find(Buffered, each.values) for each in kernel.assignments())
        return sum(any(n.number == number for n in nodes) for nodes in read) == 1

    for each in kernel.assignments("start", "end"):
        if each.fold or not (source := copied(each.values[0])):
            continue
        starts = bool(each.target.frame)
        own, state = (source, each.target) if starts else (each.target, source)
        buffer, carried = buffers[own.number], buffers[state.number]
        if not state.frame or buffer.role != ("Read" if starts else "Write"):
            continue
        # On CUDA an input without lanes has another layout.
        is_alike = (buffer.kind, buffer.axes) == (carried.kind, carried.axes)
        if is_alike and kernel.lanes in buffer.axes:
            if not starts or is_read_once(own.number):
                buffers[own.number] = replace(buffer, within=state.number)
                dropped.add(each)

    def remaining(nests: Sequence[Nest]) -> tuple[Nest, ...]:
        kept = ((n, [a for a in n.assignments if a not in dropped]) for n in nests)
        return tuple(replace(n, assignments=(*own,)) for n, own in kept if own)

    phases = tuple((phase, remaining(nests)) for phase, nests in kernel.phases)
    return replace(kernel, buffers=tuple(buffers), phases=phases)
