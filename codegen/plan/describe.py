"""A plan in words, for `explain` and for the comments of generated kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from codegen.formula.op import Decision, Op, TensorType
from codegen.formula.patterns import describe_axes
from codegen.ir import build
from codegen.ir.blocked_nodes import Read
from codegen.ir.graph import Node, find, walk
from codegen.ir.kernel_nodes import Load
from codegen.ir.listing import listing
from codegen.ir.show import show
from codegen.passes import schedule_cpu, schedule_cuda
from codegen.passes.draft import Draft
from codegen.passes.order import drafts
from codegen.plan.model import Operand, Plan, PlannedPath, Program, Repeat, Stage, Step
from codegen.plan.routine_model import Routine

_COMBINING = {"Set": "writes", "Add": "adds to", "Max": "raises", "Min": "lowers"}
_VERBS = {"select": "selects from"}
_PASSES_NOTE = (
    "A row that fits the cache is read from memory once a stage, whatever its passes."
)


def tensor_label(name: str) -> str:
    return name.replace(" ", "_")


def describe_stage(op: Op, stage: Stage) -> str:
    def axes(names: Sequence[str]) -> str:
        return describe_axes(frozenset(names), op.shapes)

    if stage.over_parts:
        return f"adds up the parts of the sums for each of {axes(stage.kept)}"
    rows = f" for each of {axes(stage.kept)}" if stage.kept else ""
    if stage.loop:
        way = " and back" if stage.loop.has_two_runs else " in reverse" * stage.reverse
        return f"loops along {axes([stage.loop.axis])}{way}{rows}"
    if routine := stage.routine:
        if stage.kind == "segments":
            return f"goes by the segments of {axes(stage.looped)}{rows}"
        if stage.kind == "check":
            return f"checks the indices of {axes(stage.kept)}"
        indexed = {
            a for put in routine.puts for a in stage.operands[put.operand].indexed
        }
        how = f"at indices into {axes([*indexed])}" if indexed else "under a condition"
        return f"writes {how}{rows}"
    if stage.kind == "sort":
        whole, part = (axes(operand.indexed) for operand in stage.operands)
        return (
            f"sorts {whole}{rows}"
            if whole == part
            else f"takes the first {part} of {whole}{rows}"
        )
    verb = _VERBS.get(stage.kind, f"{stage.kind}s")
    if not any(slot.fold for slot in stage.slots):
        return f"{verb} {axes([*stage.kept, *stage.looped])}"
    return f"{verb} {axes(stage.looped)}{' in reverse' * stage.reverse}{rows}"


def describe_repeat(op: Op, repeat: Repeat) -> str:
    along = describe_axes(repeat.along, op.shapes)
    return f"the {repeat.fold.name} over {repeat.axis} is recomputed for every position of {along}"


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{count} {noun}{plural * (count != 1)}"


def _label(operand: Operand) -> str:
    """With the parts of a view. That of the offsets goes without saying."""
    parts = (cut for cut in operand.cuts if all(cut.parts))
    return tensor_label(operand.tensor) + "".join(
        f"[{c.whole}: {' * '.join(c.into)}]" for c in parts
    )


def _routine(op: Op, stage: Stage, routine: Routine) -> Iterator[tuple[str, str]]:
    def named(numbers: Iterable[int]) -> str:
        return ", ".join(
            dict.fromkeys(filter(None, (_label(stage.operands[n]) for n in numbers)))
        )

    def axes(*names: str) -> str:
        return describe_axes(frozenset(names), op.shapes)

    for number, each in enumerate(routine.passes, 1):
        totals = Counter(folding.fold.name for folding in each.folds)
        parts = {
            "over": axes(*each.axes) if each.axes and stage.kind == "write" else "",
            "reads": named(read.number for read in find(Read, each.roots)),
            "takes": ", ".join(counted(count, how) for how, count in totals.items()),
        }
        for combine, verb in _COMBINING.items():
            parts[verb] = named(p.operand for p in each.puts if p.combine == combine)
        text = "; ".join(f"{verb} {what}" for verb, what in parts.items() if what)
        yield f"pass {number}" if each.axes else "each row", text
    lanes = f"lanes along {axes(routine.lanes) if routine.lanes else 'each pass'}"
    if stage.kind == "segments":
        yield "both", f"{lanes}; a long segment is cut into pieces, merged in order; no atomics"
    elif stage.kind == "write" and routine.items:
        adds = any(put.combine != "Set" for put in routine.puts)
        yield "CPU", f"{lanes}; each element's writes go to one thread, in order"
        yield "CUDA", f"{'atomic updates' if adds else 'plain stores'}; in deterministic mode, as the CPU"
    elif stage.kind == "write":
        yield "both", lanes


def _step(stage: Stage, step: Step) -> str:
    def names(numbers: Sequence[int]) -> str:
        found = (_label(stage.operands[number]) for number in numbers)
        return ", ".join(dict.fromkeys(filter(None, found)))

    used = walk(value for effect in step for value in effect.values)
    stores = ("store", "scatter", "append", "take")
    totals = Counter(
        str(stage.slots[effect.target].fold) if effect.action != "count" else "count"
        for effect in step
        if effect.action in ("accumulate", "scan", "count")
    )
    parts = {
        "reads": names([node.number for node in used if isinstance(node, Load)]),
        "takes": ", ".join(counted(count, how) for how, count in totals.items()),
        "writes": names([effect.target for effect in step if effect.action in stores]),
    }
    return "; ".join(f"{verb} {what}" for verb, what in parts.items() if what)


def _without_passes(op: Op, stage: Stage) -> Iterator[tuple[str, str]]:
    if stage.routine:
        yield from _routine(op, stage, stage.routine)
        return

    def named(*accesses: str) -> str:
        own = (o.tensor for o in stage.operands if o.access in accesses)
        return ", ".join(dict.fromkeys(map(tensor_label, own)))

    def axes(*names: str | None) -> str:
        return describe_axes(frozenset(filter(None, names)), op.shapes)

    uses = {
        "reads": named("read"),
        "writes": named("write"),
        "adds to": named("scatter"),
    }
    yield from ((verb, tensors) for verb, tensors in uses.items() if tensors)
    if not (loop := stage.loop):
        return
    states = (tensor_label(b.name) for b in loop.buffers if b.role.endswith("State"))
    yield "carries", ", ".join(states)
    nests = counted(len(dict(loop.phases)["step"]), "nest")
    yield "each step", f"{nests} over {axes(*loop.inner)}" if loop.inner else nests
    if loop.has_two_runs:
        yield "memory", "a checkpoint for each interval, of about the root of the steps"
    lanes = [f"lanes along {axes(loop.lanes)}" if loop.lanes else "scalars"]
    lanes += [f"with few rows, lanes along {axes(loop.inner_lanes)}"] * bool(
        loop.inner_lanes
    )
    yield "CPU", "; ".join(lanes)
    yield "CUDA", "a block's threads share each row" if loop.inner else "a thread a row"


def _typed(op: Op, type: TensorType) -> str:
    dtype = f"like {type.dtype[1:]} " if type.dtype[0] == "@" else type.dtype
    return dtype + describe_axes(type.axes, op.shapes)


def _count_passes(stage: Stage) -> int:
    own = (
        [each for each in stage.routine.passes if each.axes]
        if stage.routine
        else stage.passes
    )
    return len(own) or 1


def _program(plan: Plan, title: str, program: Program) -> Iterator[str]:
    stages = [stage for stage in program.stages if stage.kind != "check"]
    passes = sum(map(_count_passes, stages))
    yield f"{title}: {counted(len(stages), 'stage')}, {counted(passes, 'pass')}"
    for stage in program.stages:
        if stage.kind == "check":
            yield f"  before it writes, the CPU {describe_stage(plan.op, stage)}"
            continue
        yield f"  {plan.stages[stage]} {describe_stage(plan.op, stage)}"
        if not stage.passes:
            yield from (
                f"    {label:<10}{text}"
                for label, text in _without_passes(plan.op, stage)
            )
            continue
        for number, row in enumerate(stage.rows):
            if text := _step(stage, row):
                yield f"    {'each row' if stage.kept else 'once':<10}{text}"
            if number < len(stage.passes):
                label = f"pass {number + 1}"
                yield f"    {label:<10}{_step(stage, stage.passes[number])}".rstrip()
        cpu = schedule_cpu.schedule(stage, plan.op)
        yield from (
            f"    {'CPU':<10}{each.describe(plan.op)}" for each, _ in cpu.blocked
        )
        yield f"    {'or' if cpu.blocked else 'CPU':<10}{'; '.join(cpu.describe())}"
        cuda = schedule_cuda.schedule(stage, plan.op)
        yield f"    {'CUDA':<10}{'; '.join(cuda.describe())}"
        yield from (
            f"    {'slow':<10}{describe_repeat(plan.op, r)}" for r in stage.repeats
        )
    if program.shortcut:
        longest = schedule_cuda.schedule(program.shortcut.fused, plan.op).longest_held
        on_cuda = (
            f"for up to {longest:,} a block" if program.shortcut.in_parts else "never"
        )
        yield f"  contiguous rows are summed across in the pass along them; on CUDA, {on_cuda}"
    for temporary in program.temporaries:
        yield f"  {tensor_label(temporary.name)} is {_typed(plan.op, temporary.type)}"


def _backward(plan: Plan, path: PlannedPath) -> Iterator[str]:
    gradients = path.gradients
    if not gradients.values:
        yield "backward: none"
        return
    yield from _program(plan, "backward", path.backward)
    yield "saved for the backward:"
    rows = {
        f"to differentiate {name}": ", ".join(gradients.saved_for(name)) or "no tensor"
        for name in gradients.values
    }
    for statistic in gradients.statistics:
        what = "" if statistic.label == "value" else f", the {statistic.label}"
        rows[tensor_label(statistic.name)] = _typed(plan.op, statistic.type) + what
    width = max(map(len, rows))
    yield from (f"  {label:<{width}}  {text}" for label, text in rows.items())


def _leaves(
    decision: Decision | int, *when: str
) -> Iterator[tuple[int, Sequence[str]]]:
    if isinstance(decision, int):
        yield decision, when
        return
    condition = decision.condition
    yield from _leaves(decision.then, *when, show(condition))
    yield from _leaves(decision.otherwise, *when, show(build.negate(condition)))


def explain(plan: Plan) -> str:
    entry = plan.op.entry
    lines = [" ".join(entry.signature.text.value.split())]
    lines += [
        f"{device} runs {name}, written by hand"
        for device, name in entry.dispatch.items()
    ]
    lines += [
        f"the gradient of {c.argument} calls {c.op}" for c in entry.gradient_calls
    ]
    conditions: dict[int, list[str]] = {}
    for number, when in _leaves(plan.op.decision):
        conditions.setdefault(number, []).append(" and ".join(when))
    previous: list[str] = []
    for number, ways in conditions.items():
        path, backward = plan.paths[number], list(_backward(plan, plan.paths[number]))
        body = list(_program(plan, "forward", path.forward)) if entry.compute else []
        is_repeat = backward == previous and path.gradients.values
        body += ["backward: as above"] if is_repeat else backward
        previous = backward
        if any(ways):
            body = [f"when {', or '.join(ways)}:", *(f"  {line}" for line in body)]
        lines += ["", *body]
    if any(len(stage.passes) > 1 and stage.kind == "reduce" for stage in plan.stages):
        lines += ["", _PASSES_NOTE]
    return "\n".join(lines)


def explain_passes(plan: Plan) -> str:
    """The graphs of each path after each pass, and then the plan."""
    lines: list[str] = []
    for number, path in enumerate(plan.op.paths):
        before: list[str] = []
        for name, draft in drafts(plan.op, path):
            graph = listing(dict(_labelled(draft)), draft.names)
            title = name if len(plan.paths) == 1 else f"path {number}, {name}"
            shown = ["no change"] if graph == before else graph
            lines += [f"{title}:", *(f"  {line}" for line in shown), ""]
            before = graph
    return "\n".join([*lines, explain(plan)])


def _labelled(draft: Draft) -> Iterator[tuple[str, Node]]:
    for store in (*draft.forward, *draft.backward):
        label = tensor_label(store.target) + "".join(
            f"[{a}={i}]" for a, i in store.fixed
        )
        label += "".join(f"[{c.whole}: part {c.number}]" for c in store.cuts)
        indexed = (
            f"{axis} of {label}"
            for axis, _ in (store.update.at if store.update else ())
        )
        yield from zip((label, f"mask of {label}", *indexed), store.roots)
