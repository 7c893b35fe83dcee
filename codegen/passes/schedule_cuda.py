"""Decides the shape of a stage's CUDA kernel, as far as the formula alone can.

What also depends on a call's dtypes or sizes is in opmill/cuda/tile.h and grid.h.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from codegen.formula.op import Op
from codegen.ir.graph import Node, walk
from codegen.ir.kernel_nodes import Load, Loop
from codegen.ir.nodes import DtypeOf, Present
from codegen.plan.costs import own_cost
from codegen.plan.model import Stage, Step
from runtime.dtypes import Kind


@dataclass(frozen=True)
class Tuning:
    # The elements of a pack: 128 bits of a 16-bit dtype.
    pack: int = 8
    # The elements that a thread takes in one iteration. A reduction takes more, so that
    # a row of 16,384 stays in the registers of 512 threads.
    map_elements: int = 16
    reduce_elements: int = 32
    # The same without packs, where no later pass gains from holding them.
    narrow_elements: int = 8
    # Bounds a kernel's length, and so its compile time: its cost times its elements.
    unrolled_cost: int = 2560
    # A costlier body is bound by its arithmetic, and gains nothing from packs.
    packed_cost: int = 250
    # What a fold of several fields costs for each element.
    fold_cost: int = 16
    # The inputs that a reduction holds in registers, masks aside.
    held_inputs: int = 3
    # A thread has 255 registers in a small block, and 128 in a large one. These are
    # for the packs of one step.
    small_block: int = 256
    large_block: int = 512
    small_block_words: int = 128
    large_block_words: int = 48


TUNING = Tuning()

_WORDS: dict[Kind, int] = {"bool": 1, "int": 2, "float": 1}
_MAY_BE_WIDE = ("float", "param", "any")


@dataclass(frozen=True)
class Schedule:
    """Operands and uniforms go by their numbers in `stage`."""

    stage: Stage
    # The C++ types that floats may compute in.
    reals: tuple[str, ...]
    # The most elements of a pack. The dtypes of the `large` operands may allow fewer.
    max_width: int
    large: tuple[int, ...]
    # The elements that a thread takes in one iteration, with packs and without.
    elements: int
    narrow_elements: int
    max_threads: int
    # Loaded for a whole iteration before any is used, and kept for the next pass.
    held: tuple[int, ...]
    # The registers of a row's values, folds aside.
    kept_words: int
    # Whether a row is one dimension in every call.
    one_dimension: bool
    # Whether the last row step writes a tensor that the stage reads.
    rewrites_rows: bool
    # The uniforms that say an operand's presence or dtype, which an instance knows.
    from_operands: Mapping[int, int]

    def describe(self) -> list[str]:
        packs = f"packs of up to {self.max_width}" if self.max_width > 1 else "no packs"
        lines = [
            f"{packs}, {self.elements} a thread, up to {self.max_threads} threads a row"
        ]
        names = ", ".join(
            self.stage.operands[number].tensor.replace(" ", "_") for number in self.held
        )
        if names and len(self.stage.passes) > 1:
            longest = self.elements * self.max_threads
            lines.append(f"holds {names} in registers, for rows of up to {longest:,}")
        elif names:
            lines.append(f"loads {names} ahead")
        return lines


def step_nodes(step: Step) -> list[Node]:
    return list(walk(value for effect in step for value in effect.values))


def loaded(step: Step) -> list[int]:
    return sorted({n.number for n in step_nodes(step) if isinstance(n, Load)})


def stored(step: Step) -> list[int]:
    return [effect.target for effect in step if effect.action in ("store", "take")]


def widening_arguments(op: Op) -> list[str]:
    """Those whose dtype can make a call compute in float64."""
    arguments = op.shapes.arguments.items()
    return [name for name, type in arguments if type.dtype in _MAY_BE_WIDE]


def schedule(stage: Stage, op: Op) -> Schedule:
    nodes = [n for step in (*stage.rows, *stage.passes) for n in step_nodes(step)]
    cost = sum(own_cost(n) for step in stage.passes for n in step_nodes(step))
    cost += TUNING.fold_cost * sum(
        len(slot.fold.identity) > 1 for slot in stage.slots if slot.fold
    )
    words = max(
        _words(stage, (*loaded(step), *stored(step)))
        for step in (*stage.rows, *stage.passes)
    )
    # A serial loop is work enough for a thread.
    is_heavy = cost > TUNING.packed_cost or any(isinstance(n, Loop) for n in nodes)
    # Atomics adjoin only with one element a thread.
    takes_packs = not is_heavy and stage.kind != "scatter"
    width = _halved(TUNING.pack, words, TUNING.small_block_words) if takes_packs else 1
    elements = 1 if is_heavy else _elements(stage, cost, width)
    large = _large(stage)
    held = _held(stage, large) if elements > 1 else ()
    revisits = held and len(stage.passes) > 1
    is_light = not is_heavy and words * width <= TUNING.large_block_words
    return Schedule(
        stage,
        _reals(stage, nodes, op),
        width,
        large,
        elements,
        elements if revisits else min(elements, TUNING.narrow_elements),
        (
            TUNING.large_block
            if stage.kind == "reduce" and is_light
            else TUNING.small_block
        ),
        held,
        sum(_WORDS[slot.kind] for slot in stage.slots if not slot.fold),
        _is_one_dimension(stage, op),
        _rewrites_rows(stage),
        _from_operands(stage, op),
    )


def _words(stage: Stage, numbers: Iterable[int]) -> int:
    return sum(_WORDS[stage.operands[number].kind] for number in numbers)


def _halved(count: int, each: int, budget: int) -> int:
    while count > 1 and count * each > budget:
        count //= 2
    return count


def _elements(stage: Stage, cost: int, width: int) -> int:
    if stage.kind == "select":  # Each iteration is one pack, and one scan.
        return width
    most = TUNING.reduce_elements if stage.kind == "reduce" else TUNING.map_elements
    most = most * width // TUNING.pack
    return max(width, _halved(most, cost, TUNING.unrolled_cost))


def _large(stage: Stage) -> tuple[int, ...]:
    """The operands of the passes that have an element for each of the stage's.

    If there is none, as in a sum over all pairs, all of them count.
    """
    used = {n for step in stage.passes for n in (*loaded(step), *stored(step))}
    dense = {
        number: operand
        for number, operand in enumerate(stage.operands)
        if number in used and operand.access in ("read", "write")
        if not operand.indexed
    }
    space = {*stage.kept, *stage.looped}
    full = (number for number, operand in dense.items() if space <= {*operand.axes})
    return tuple(full) or tuple(dense)


def _held(stage: Stage, large: Iterable[int]) -> tuple[int, ...]:
    """The large inputs, first those that most passes read."""
    if stage.kind == "select":
        return ()
    reads = Counter(n for step in stage.passes for n in loaded(step) if n in large)
    if len(stage.passes) == 1:
        return tuple(reads)
    again = [number for number, count in reads.most_common() if count > 1]
    masks = [number for number in again if stage.operands[number].kind == "bool"]
    others = [number for number in again if number not in masks]
    return tuple(sorted(masks + others[: TUNING.held_inputs]))


def _is_one_dimension(stage: Stage, op: Op) -> bool:
    if len(stage.looped) != 1:
        return not stage.looped
    axis = op.shapes.axes[stage.looped[0]]
    dims = (op.shapes.selectors[number].dim for number in axis.picked_by)
    return axis.form == "one" or any(
        isinstance(dim, int) or (dim and op.arguments[dim].type != "int[]")
        for dim in dims
    )


def _reals(stage: Stage, nodes: Iterable[Node], op: Op) -> tuple[str, ...]:
    if "float" not in {n.kind for n in nodes} | {o.kind for o in stage.operands}:
        return ("float",)
    if op.wide:
        return ("double",)
    return ("float", "double") if widening_arguments(op) else ("float",)


def _rewrites_rows(stage: Stage) -> bool:
    read = {operand.tensor for operand in stage.operands if operand.access == "read"}
    return any(stage.operands[n].tensor in read for n in stored(stage.rows[-1]))


def _from_operands(stage: Stage, op: Op) -> dict[int, int]:
    numbers = {operand.tensor: n for n, operand in enumerate(stage.operands)}

    def is_known(node: Present | DtypeOf) -> bool:
        if isinstance(node, Present):
            return True
        # The operand of an absent or `any` tensor does not have that tensor's dtype.
        is_any = op.shapes.arguments[node.name].dtype == "any"
        return not is_any and not op.arguments[node.name].optional

    return {
        number: numbers[node.name]
        for number, node in enumerate(stage.uniforms)
        if isinstance(node, Present | DtypeOf) and node.name in numbers
        if is_known(node)
    }
