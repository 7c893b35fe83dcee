"""Decides the shape of a stage's CUDA kernel, as far as the formula alone can.

What also depends on a call's dtypes or sizes is in opmill/cuda/tile.h and planning.h.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from codegen.formula.op import Op, gradient_name
from codegen.ir.graph import Node, walk
from codegen.ir.kernel_nodes import Load, Loop
from codegen.ir.nodes import Apply, DtypeOf, Present
from codegen.passes.cuda_packs import Packs, loaded, step_nodes, stored
from codegen.passes.tolerance import tolerant_nodes
from codegen.plan.costs import own_cost
from codegen.plan.model import Stage
from runtime.dtypes import Kind, members


@dataclass(frozen=True)
class Tuning:
    # The elements of a pack: 128 bits of a 16-bit dtype.
    pack: int = 8
    # The elements that a thread takes in one iteration. A reduction takes more, so that
    # a row of 16,384 stays in the registers of 512 threads.
    map_elements: int = 16
    reduce_elements: int = 32
    # The most that it takes beside column sums, and the words for the two together.
    spread_elements: int = 16
    spread_words: int = 80
    # The elements without packs, where no later pass gains from holding them.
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
# The primitives of opmill/cuda/rough.h.
_ROUGH = ("exp", "sigmoid", "div", "reciprocal", "_divide_by")


@dataclass(frozen=True)
class Schedule:
    """Operands and uniforms go by their numbers in `stage`."""

    stage: Stage
    packs: Packs
    # The C++ types that floats may compute in.
    reals: tuple[str, ...]
    # The most elements of a pack. The dtypes of the `large` operands may allow fewer.
    max_width: int
    large: tuple[int, ...]
    # The elements that a thread takes in one iteration, with packs and without.
    elements: int
    narrow_elements: int
    # Whether it takes twice as many if their dtypes are small.
    may_double: bool
    max_threads: int
    # Whether rows of odd length may be packs in the middle, and elements at the edges.
    peels: bool
    # Loaded for a whole iteration before any is used, and kept for the next pass.
    held: tuple[Load, ...]
    # A row's own values that are needed between passes, and loaded before the first.
    early: tuple[Load, ...]
    # The values that take quicker functions if the operands `rounded` have 16 bits.
    rough: frozenset[Node]
    rounded: tuple[int, ...]
    # The registers of a row's values, folds aside.
    kept_words: int
    # Whether a row is one dimension in every call.
    one_dimension: bool
    # Whether the last row step writes a tensor that the stage reads.
    rewrites_rows: bool
    # The uniforms that say an operand's presence or dtype, which an instance knows.
    from_operands: Mapping[int, int]

    @property
    def longest_held(self) -> int:
        """The longest row that one block's registers hold, whatever the dtypes."""
        return self.elements * self.max_threads

    @property
    def forms(self) -> list[str]:
        """The kernels of an instance, in the order in which a call tries them."""
        has_packs = (
            self.max_width > 1 or self.packs.groups or self.stage.kind == "select"
        )
        return [*["Packed"] * bool(has_packs), *["Peeled"] * self.peels, "Narrow"]

    @property
    def held_operands(self) -> list[int]:
        return [n for load in self.held for n in self.packs.members(load.number)]

    def describe(self) -> list[str]:
        packs = f"packs of up to {self.max_width}" if self.max_width > 1 else "no packs"
        lines = [
            f"{packs}, {self.elements} a thread, up to {self.max_threads} threads a row"
        ]
        tensors = (self.stage.operands[load.number].tensor for load in self.held)
        names = ", ".join(dict.fromkeys(name.replace(" ", "_") for name in tensors))
        if names and len(self.stage.passes) > 1:
            longest = self.longest_held
            lines.append(f"holds {names} in registers, for rows of up to {longest:,}")
        elif names:
            lines.append(f"loads {names} ahead")
        if self.rough:
            lines.append("takes quicker functions for 16-bit results")
        return lines


def widening_arguments(op: Op) -> list[str]:
    """Those whose dtype can make a call compute in float64."""
    arguments = op.shapes.arguments.items()
    return [
        name
        for name, type in arguments
        if type.dtype == "any"
        or (type.dtype != "float64" and "float64" in members(type.dtype))
    ]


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
    packs = Packs.of(stage, op)
    elements = 1 if is_heavy else _elements(stage, packs, cost, width)
    is_select = stage.kind == "select"
    held = packs.held(TUNING.held_inputs) if elements > 1 and not is_select else ()
    revisits = stage.spreads > 0 or (bool(held) and len(stage.passes) > 1)
    is_light = not is_heavy and words * width <= TUNING.large_block_words
    reduces = stage.kind == "reduce"
    rounded = _rounded(stage, op)
    rough = _rough(stage, rounded)
    return Schedule(
        stage=stage,
        packs=packs,
        reals=reals_of(stage, op),
        max_width=width,
        large=packs.large(),
        elements=elements,
        narrow_elements=elements if revisits else min(elements, TUNING.narrow_elements),
        may_double=reduces
        and revisits
        and not stage.spreads
        and 2 * elements * cost <= TUNING.unrolled_cost,
        max_threads=(
            TUNING.large_block if reduces and is_light else TUNING.small_block
        ),
        peels=stage.kind in ("map", "reduce")
        and width > 1
        and not (stage.over_parts or packs.groups),
        held=held,
        early=(
            tuple(dict.fromkeys(n for s in stage.rows[1:-1] for n in packs.loads(s)))
            if reduces
            else ()
        ),
        rough=rough,
        rounded=rounded if rough else (),
        kept_words=sum(_WORDS[slot.kind] for slot in stage.slots if not slot.fold),
        one_dimension=stage.over_parts or _is_one_dimension(stage, op),
        rewrites_rows=_rewrites_rows(stage),
        from_operands=_from_operands(stage, op),
    )


def _words(stage: Stage, numbers: Iterable[int]) -> int:
    return sum(_WORDS[stage.operands[number].kind] for number in numbers)


def _halved(count: int, each: int, budget: int) -> int:
    while count > 1 and count * each > budget:
        count //= 2
    return count


def _elements(stage: Stage, packs: Packs, cost: int, width: int) -> int:
    if stage.kind == "select":  # Each iteration is one pack, and one scan.
        return width
    most = TUNING.reduce_elements if stage.kind == "reduce" else TUNING.map_elements
    if stage.spreads:
        each = stage.spreads + len(packs.held(TUNING.held_inputs))
        most = _halved(TUNING.spread_elements, each, TUNING.spread_words)
    most = most * width // TUNING.pack
    return max(width, _halved(most, cost, TUNING.unrolled_cost))


def _rounded(stage: Stage, op: Op) -> tuple[int, ...]:
    """The floating operands that the caller gets, unlike temporaries and statistics."""
    given = {*op.result_names, *op.arguments, *map(gradient_name, op.arguments)}
    return tuple(
        number
        for number, operand in enumerate(stage.operands)
        if (operand.access, operand.kind) == ("write", "float")
        and operand.tensor in given
    )


def _rough(stage: Stage, rounded: tuple[int, ...]) -> frozenset[Node]:
    """Only those of the passes are worth it."""
    tolerant = tolerant_nodes(stage, rounded)
    nodes = (node for step in stage.passes for node in step_nodes(step))
    return frozenset(
        n for n in nodes if isinstance(n, Apply) and n.key in _ROUGH and n in tolerant
    )


def _is_one_dimension(stage: Stage, op: Op) -> bool:
    if len(stage.looped) != 1:
        return not stage.looped
    axis = op.shapes.axes[stage.looped[0]]
    dims = (op.shapes.selectors[number].dim for number in axis.picked_by)
    return axis.form == "one" or any(
        isinstance(dim, int) or (dim and op.arguments[dim].type != "int[]")
        for dim in dims
    )


def reals_of(stage: Stage, op: Op) -> tuple[str, ...]:
    nodes = walk(value for effect in stage.effects for value in effect.values)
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
