"""Refuses a plan that the kernels cannot hold, or that would take hours to compile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from codegen import limits
from codegen.formula.laziness import is_lazy, sure_needs
from codegen.ir.effort import spend
from codegen.ir.graph import Node, walk
from codegen.plan.model import Plan

# Writing and formatting a line of Python takes as long as this many steps, or longer.
_STEPS_A_LINE = 50


def excesses(plan: Plan) -> Iterator[str]:
    """A message for each limit that `plan` passes."""
    stages = [*plan.stages, *(s for s in plan.cpu_stages if s.kind == "check")]
    for operand in (operand for stage in stages for operand in stage.operands):
        if len(operand.indexed) > limits.GATHERED_AXES:
            yield (
                f"indexing {', '.join(operand.indexed)} at once passes the limit of "
                f"{limits.GATHERED_AXES} gathered axes a tensor; reshape it, and "
                "compute one index"
            )
    steps = [step for stage in stages for step in (*stage.rows, *stage.passes)]
    roots = [[value for effect in step for value in effect.values] for step in steps]
    roots += [[v for e in s.effects for v in e.values] for s in stages if not s.passes]
    roots += [list(stage.uniforms) for stage in stages]
    counts = {
        "operations": (sum(len(list(walk(r))) for r in roots), limits.OPERATIONS),
        "passes over memory": (sum(len(s.passes) for s in stages), limits.PASSES),
        "loads and stores a stage": (
            max((len(stage.operands) for stage in stages), default=0),
            limits.STAGE_OPERANDS,
        ),
        "axes inside a loop's step": (
            max([0, *(len(s.looped) - bool(s.loop) for s in stages if not s.passes)]),
            limits.LOOP_AXES,
        ),
        "arguments, results and saved statistics": (_widest(plan), limits.ARGUMENTS),
        "nested choices": (max(map(_choices, _formulas(plan))), limits.CHOICES),
    }
    for what, (count, most) in counts.items():
        if count > most:
            yield (
                f"with its gradients this needs {count:,} {what}, past the limit of "
                f"{most:,}; split the op"
            )


def _widest(plan: Plan) -> int:
    """The most arguments that one of the op's schemas has; torch's dispatcher bounds it."""
    arguments, results = len(plan.op.arguments), len(plan.op.result_names)
    if plan.differentiable_arguments:
        # The backward also takes the results, their gradients, and a mask.
        return arguments + 2 * results + plan.statistic_count + 1
    return arguments + results * bool(plan.op.entry.out_variant)


def _formulas(plan: Plan) -> Iterator[list[Node]]:
    yield from ([requirement.condition] for requirement in plan.op.requirements)
    yield from ([tie.size] for tie in plan.op.ties)
    for planned in plan.paths:
        results = (n for r in planned.path.results for n in (r.value, r.mask) if n)
        yield [*results, *planned.path.writes.values()]
        yield from ([gradient] for gradient in planned.gradients.exact.values())


def _choices(roots: Sequence[Node]) -> int:
    """How deep the reference nests its `if`s, which Python bounds.

    A value that only some arms need is written out in each, so this spends steps too.
    """
    order = list(walk(roots))
    needs = sure_needs(order)

    def depth(roots: Sequence[Node], done: int) -> int:
        needed, deepest = 0, 0
        for root in roots:
            needed |= needs[root] & ~done
        while needed:
            spend(_STEPS_A_LINE)
            lowest = needed & -needed
            node = order[lowest.bit_length() - 1]
            for arm in node.args[1:] if is_lazy(node) else ():
                deepest = max(deepest, 1 + depth([arm], done))
            needed, done = needed ^ lowest, done | lowest
        return deepest

    return depth(roots, 0)
