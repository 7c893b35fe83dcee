"""Decides which kernels a stage gets. Each costs compile time, so they are few."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from codegen.emit.cuda_steps import step_nodes, step_operands
from codegen.formula.op import gradient_name
from codegen.ir.graph import walk
from codegen.ir.kernel_nodes import Loop
from codegen.ir.nodes import IsSeparate
from codegen.plan.costs import own_cost
from codegen.plan.model import Plan, Stage
from runtime.dtypes import DTYPES, FLOATS, Kind

_PACK = 8
_WORDS: dict[Kind, int] = {"bool": 1, "int": 2, "float": 1}
# A thread has 255 registers in a block of 256 threads, and 128 in one of 512.
_REGISTERS = {256: 255, 512: 128}
_SPARE_REGISTERS = 40
# For each operand, a row's offset and an element's, of 64 bits each.
_OFFSET_REGISTERS = 4
_MOST_HELD_WORDS = 3
# A dearer body is bound by arithmetic, and would only compile eight times.
_MOST_PACKED_COST = 250

_FLOAT_DTYPES = tuple(DTYPES[name].cpp for name in FLOATS)
_CLASS_DTYPES = {
    "float": _FLOAT_DTYPES,
    "param": _FLOAT_DTYPES,
    "index": ("Int32",),
    # Its gradient is computed on.
    "any": ("Bits8", "Bits16", "Bits32", "Bits64", *_FLOAT_DTYPES),
    "acc": (),
    **{name: (dtype.cpp,) for name, dtype in DTYPES.items()},
}
_NATIVE_DTYPES = ("Bool", "Int64", "Float32", "Float64")
_MAY_BE_WIDE = ("float", "param", "any")


@dataclass(frozen=True)
class Variants:
    """`reals` are the types that floats compute in; only `float` is ever `packed`.

    A packed thread fetches `batch` packs of the operands `held` at once.
    """

    reals: tuple[str, ...]
    packed: bool = False
    columns: bool = False
    held: tuple[int, ...] = ()
    batch: int = 1
    most_lanes: int = 256
    spares_registers: bool = False


def _classes(plan: Plan) -> set[str]:
    shapes = plan.op.shapes
    types = [*shapes.arguments.values(), *shapes.declared_results.values()]
    for planned in plan.paths:
        types += [result.type for result in planned.path.results]
        types += [statistic.type for statistic in planned.gradients.statistics]
        for program in (planned.forward, planned.backward):
            types += [temporary.type for temporary in program.temporaries]
    return {shapes.dtype_class(type.dtype) for type in types}


def op_dtypes(plan: Plan) -> list[str]:
    """The enumerators of every dtype that one of the op's tensors can have."""
    found = {dtype for name in _classes(plan) for dtype in _CLASS_DTYPES[name]}
    return sorted(found.union(_NATIVE_DTYPES))


def choose_variants(stage: Stage, plan: Plan) -> Variants:
    reals = _reals(stage, plan)
    held = _held(stage)
    batch = 1 if not held else 4 if len(stage.passes) > 1 else 2
    held_words = sum(stage.operands[number].kind != "bool" for number in held)
    working = _SPARE_REGISTERS + _OFFSET_REGISTERS * len(stage.operands)
    working += _PACK * _most_port_words(stage)
    in_rows = working + _PACK * batch * held_words
    in_columns = working + _PACK * sum(_WORDS[slot.kind] for slot in stage.slots)
    packed = (
        "float" in reals
        and _suits_packs(stage)
        and max(in_rows, in_columns if stage.kept else 0) <= _REGISTERS[256]
    )
    if not packed:
        return Variants(reals)
    variants = Variants(reals, True, _may_keep_innermost(stage, plan), held, batch)
    # Rows of 16,384 stay in registers only in blocks of 512. Two held operands just
    # fit there, but not beside the longer arithmetic of a gradient.
    forward = any(stage in path.forward.stages for path in plan.paths)
    fits = in_rows - _SPARE_REGISTERS <= _REGISTERS[512]
    if len(stage.passes) > 1 and held and fits and held_words <= 1 + forward:
        return replace(variants, most_lanes=512, spares_registers=held_words > 1)
    return variants


def _may_keep_innermost(stage: Stage, plan: Plan) -> bool:
    """In a block such as `(A, P=4)`, no layout makes neighbours of two `A`."""
    shapes, enclosed = plan.op.shapes, set(stage.kept)
    types = [*shapes.arguments.values(), *shapes.declared_results.values()]
    full = [type for type in types if type.axes >= {*stage.kept, *stage.looped}]
    inner = {axis for axis in stage.looped if (shapes.axes[axis].fixed or 0) > 1}
    for type in full:
        enclosed &= {
            axis
            for item in type.pattern
            for place, axis in enumerate(item.axes)
            if item.form == "group" and inner.intersection(item.axes[place + 1 :])
        }
    return bool(stage.kept) and not (full and enclosed == set(stage.kept))


def _reals(stage: Stage, plan: Plan) -> tuple[str, ...]:
    nodes = (n for step in (*stage.rows, *stage.passes) for n in step_nodes(step))
    if "float" not in {n.kind for n in nodes} | {o.kind for o in stage.operands}:
        return ("float",)
    if plan.op.wide:
        return ("double",)
    return ("float", "double") if _widening_arguments(plan) else ("float",)


def _widening_arguments(plan: Plan) -> list[str]:
    """Those whose dtype can make a call compute in float64."""
    arguments = plan.op.shapes.arguments
    return [name for name, type in arguments.items() if type.dtype in _MAY_BE_WIDE]


def is_idle_copy(stage: Stage, plan: Plan, real: str) -> bool:
    """Whether the stage copies a scatter's sums to a tensor that, when floats compute
    in `real`, always has their dtype. The host then lets the scatter add to it directly.
    """
    if all(not isinstance(node, IsSeparate) for node in walk([stage.guard])):
        return False
    shapes = plan.op.shapes
    targets = {gradient_name(name): f"@{name}" for name in shapes.arguments}
    for planned in plan.paths:
        if stage in planned.forward.stages:
            dtypes = (result.type.dtype for result in planned.path.results)
            targets.update(zip(plan.op.result_names, dtypes, strict=True))
    written = [o.tensor for o in stage.operands if o.access == "write"]
    if len(written) != 1 or written[0] not in targets:
        return False
    dtype = targets[written[0]]
    name = shapes.dtype_class(dtype)
    if name in ("int64", "float32" if real == "float" else "float64"):
        return True
    if "any" in _classes(plan):
        alone = [f"@{argument}" for argument in _widening_arguments(plan)] == [dtype]
        return real == "double" and alone and not plan.op.wide
    classes = [type.dtype for type in shapes.arguments.values()]
    deciding = "float" if "float" in classes else "param"
    decides = dtype == "float" or (name == deciding and classes.count(name) == 1)
    return name == "acc" or (real == "double" and decides and not plan.op.wide)


def _suits_packs(stage: Stage) -> bool:
    """Atomics adjoin only one element a thread, and an inner loop is work enough."""
    nodes = [n for step in (*stage.rows, *stage.passes) for n in step_nodes(step)]
    return (
        stage.kind != "scatter"
        and all(not isinstance(node, Loop) for node in nodes)
        and sum(map(own_cost, nodes)) <= _MOST_PACKED_COST
    )


def _most_port_words(stage: Stage) -> int:
    steps = (*stage.passes, *(stage.rows if stage.kept else ()))
    ports = ([stage.operands[n] for n in step_operands(step)] for step in steps)
    return max(sum(_WORDS[operand.kind] for operand in used) for used in ports)


def _held(stage: Stage) -> tuple[int, ...]:
    """The full-sized inputs of a reduction, first those that most passes read."""
    if stage.kind != "reduce":
        return ()
    reads = Counter(number for step in stage.passes for number in step_operands(step))
    held, words = [], 0
    for number, count in reads.most_common():
        operand = stage.operands[number]
        full = set(operand.axes) >= {*stage.kept, *stage.looped}
        again = count > 1 or len(stage.passes) == 1
        needed = 0 if operand.kind == "bool" else _WORDS[operand.kind]
        if operand.access == "read" and not operand.indexed and full and again:
            if words + needed <= _MOST_HELD_WORDS:
                held.append(number)
                words += needed
    return tuple(sorted(held))
