"""Writes an op's call program: its checks, then for each path its tensors and launches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from codegen.call.model import (
    CALL,
    Address,
    Assign,
    Binary,
    Blocking,
    Comment,
    Do,
    Dtype,
    Either,
    Enumerator,
    Expression,
    Field,
    If,
    Items,
    Launch,
    Let,
    Require,
    Return,
    Run,
    Statement,
    Unary,
    Use,
    Variable,
    call,
    guarded,
    helper,
    joined,
)
from codegen.call.names import Names
from codegen.call.solver import Solver, escaped
from codegen.formula.op import (
    Decision,
    Item,
    Op,
    Path,
    Requirement,
    TensorType,
    gradient_name,
)
from codegen.formula.patterns import selected_axis
from codegen.ir.graph import Node, walk
from codegen.ir.nodes import (
    Check,
    Cut,
    DtypeIs,
    DtypeOf,
    IsInteger,
    IsWhole,
    ItemOf,
    LengthOf,
    Scalar,
    Size,
    TextIs,
)
from codegen.passes.schedule_blocked import Blocked
from codegen.passes.schedule_cpu import schedule
from codegen.passes.small_integers import routine_integers
from codegen.plan.model import (
    Operand,
    Plan,
    PlannedPath,
    Program,
    Shortcut,
    Stage,
    statistic_name,
)
from runtime.dtypes import FLOATS, members, parts

_PARTS = call("parts")


class CallProgram(NamedTuple):
    """It takes `CALL`, and then `names.scalars`."""

    names: Names
    body: Sequence[Statement]


def call_program(plan: Plan, launches: bool) -> CallProgram:
    """Without `launches`, it ends once the results are declared."""
    writer = _Writer(plan, launches)
    return CallProgram(writer.names, list(writer.body()))


def written_by(op: Op, path: Path) -> list[str]:
    """A hand-written kernel may write all that its schema allows."""
    declared = [name for name, argument in op.arguments.items() if argument.written]
    return list(path.writes) if op.entry.compute else declared


def temporary_names(plan: Plan) -> list[str]:
    programs = [p for path in plan.paths for p in (path.forward, path.backward)]
    return [each.name for each in max((p.temporaries for p in programs), key=len)]


def _promoted_as(dtype: str) -> str:
    """The floats of a choice count as `param`, unless it holds `float` itself."""
    if "|" not in dtype or {*FLOATS}.isdisjoint(members(dtype)):
        return dtype
    return "float" if "float" in parts(dtype) else "param"


def _leaves(decision: Decision | int) -> list[int]:
    if isinstance(decision, int):
        return [decision]
    return _leaves(decision.then) + _leaves(decision.otherwise)


def _stages(program: Program) -> list[Stage]:
    if not (shortcut := program.shortcut):
        return [*program.stages]
    finishing = filter(None, [shortcut.whole, shortcut.in_parts])
    return [*program.stages, shortcut.fused, *finishing]


class _Writer:
    def __init__(self, plan: Plan, launches: bool) -> None:
        self.plan, self.op, self.launches = plan, plan.op, launches
        self.names = Names(plan.op)
        self.solver = Solver(self.names)
        self.shared: dict[Stage, Variable] = {}

    def body(self) -> Iterator[Statement]:
        op, names = self.op, self.names
        for place, name in enumerate(op.arguments):
            if name not in names.scalars:
                yield Let(names.tensor(name), call("argument", place), pure=True)
        if self.launches and len(op.paths) > 1:
            paths = Assign(Field(CALL, "possible_paths"), self.possible(op.decision))
            yield If(Unary("not", Field(CALL, "reads_sizes")), [paths, Return()])
        for name, variable in names.scalars.items():
            if op.arguments[name].type == "Scalar":
                message = f"{name} must be real, not complex"
                yield Require(helper("is_real", variable), message)
            if op.arguments[name].type == "ScalarType":
                message = f"{name} is {{}}, which kernels cannot store"
                yield Require(helper("is_storable", variable), message, (variable,))
        yield Do(call("promote", self.of_class("float"), self.of_class("param")))
        yield from self.solver.solve()
        yield from map(self.requirement, op.requirements)
        for name in op.shapes.arguments:
            pattern = self.own_pattern(name, names.spanned([name]))
            yield Do(call("place", names.tensor(name), pattern))
        yield from self.other_tensors()
        if self.launches:
            yield from self.shared_launches()
        yield from self.paths()

    def of_class(self, dtype: str) -> Items:
        types = self.op.shapes.arguments.items()
        names = (name for name, type in types if _promoted_as(type.dtype) == dtype)
        return Items(tuple(Address(self.names.tensor(name)) for name in names))

    def possible(self, decision: Decision | int) -> Expression:
        """As bits, the paths that the scalars allow whatever the sizes are."""
        if isinstance(decision, int):
            return helper("only_path", decision)
        arms = self.possible(decision.then), self.possible(decision.otherwise)
        if any(map(self.may_be_symbolic, walk([decision.condition]))):
            return joined("|", arms)
        return Either(decision.condition, *arms)

    def may_be_symbolic(self, node: Node) -> bool:
        """Or may raise before the op's own checks have run."""
        if isinstance(node, Scalar):
            return self.op.arguments[node.name].type == "SymInt"
        return isinstance(node, Size | IsWhole | Check)

    def requirement(self, requirement: Requirement) -> Require:
        """Its message shows what the condition reads, beyond the shapes."""
        names, found = self.names, dict[str, Expression]()
        for node in walk([requirement.condition]):
            if isinstance(node, Scalar | IsInteger | TextIs):
                found[f"{node.name}={{}}"] = names.scalars[node.name]
            elif isinstance(node, DtypeOf | DtypeIs):
                own = names.scalars.get(node.name) or names.dtype(node.name)
                found[f"{node.name}: {{}}"] = own
            elif isinstance(node, LengthOf):
                found[f"len({node.name})={{}}"] = node
            elif isinstance(node, ItemOf):
                found[f"{node.name}[{node.place}]={{}}"] = node
            elif isinstance(node, Size):
                named = (axis for axis in node.of if axis not in self.op.shapes.dots)
                found |= {f"{axis}={{}}": names.size(axis) for axis in named}
        message = escaped(requirement.message)
        message += f"; found {', '.join(found)}" if found else ""
        values = tuple(found.values())
        return Require(requirement.condition, message, values, requirement.index_error)

    def other_tensors(self) -> Iterator[Statement]:
        op, plan, results = self.op, self.plan, self.op.result_names
        for place, name in enumerate(map(selected_axis, results)):
            if name in op.shapes.axes:
                yield Let(self.names.axes[name], call("selection", name, place))
        tensors = {
            "result": results,
            "statistic": [statistic_name(n) for n in range(plan.statistic_count)],
            "result_gradient": [gradient_name(name) for name in results],
            "gradient": [gradient_name(name) for name in op.arguments],
            "temporary": temporary_names(plan),
        }
        for method, names in tensors.items():
            for place, name in enumerate(names):
                yield Let(self.names.tensor(name), call(method, place), pure=True)

    def own_pattern(self, argument: str, dots: Expression) -> Items:
        """With the `N?` axes that the argument has, and with `dots` for its `...`."""
        parts = []
        for place, item in enumerate(self.op.shapes.arguments[argument].pattern):
            part = dots if item.form == "dots" else self.names.item(item)
            if item.form == "optional":
                has = self.solver.has_optional(argument, place)
                part = helper("only_if", has, part)
            parts.append(part)
        return Items(tuple(parts))

    def part(self, item: Item) -> Expression:
        exists = self.solver.exists(item.axes[0]) if item.form == "optional" else None
        part = self.names.item(item)
        return part if exists is None else helper("only_if", exists, part)

    def declare(
        self,
        name: str,
        type: TensorType,
        acc: str = "acc_dtype",
        in_parts: bool = False,
    ) -> Do:
        dtype: Expression = Dtype(type.dtype)
        if type.dtype.startswith("@") and type.dtype[1:] in self.names.scalars:
            dtype = self.names.dtype(type.dtype[1:])
        elif type.dtype.startswith("@"):
            dtype = call("dtype_of", self.names.tensor(type.dtype[1:]))
        elif type.dtype in ("float", "param", "acc"):
            dtype = Field(CALL, acc if type.dtype == "acc" else "float_dtype")
        pattern = Items(tuple(map(self.part, type.pattern)))
        like = [Address(self.names.tensor(type.layout))] if type.layout else []
        if in_parts:
            pattern, like = Items((_PARTS, *pattern.items)), []
        return Do(call("declare", self.names.tensor(name), dtype, pattern, *like))

    def paths(self) -> Iterator[Statement]:
        """A path that several leaves of the decision lead to is written only once."""
        if len(_leaves(self.op.decision)) == len(self.plan.paths):
            yield from self.decide(self.op.decision, inline=True)
            return
        yield from self.decide(self.op.decision, inline=False)
        for index, planned in enumerate(self.plan.paths):
            taken = Binary(Field(CALL, "path_index"), "==", index)
            yield If(taken, list(self.path(planned)))

    def decide(self, decision: Decision | int, inline: bool) -> list[Statement]:
        if isinstance(decision, Decision):
            arms = (self.decide(d, inline) for d in (decision.then, decision.otherwise))
            return [If(decision.condition, *arms)]
        take = Assign(Field(CALL, "path_index"), decision)
        rest = self.path(self.plan.paths[decision]) if inline else ()
        return [take, *rest] if len(self.plan.paths) > 1 else [*rest]

    def path(self, planned: PlannedPath) -> Iterator[Statement]:
        op, path, names = self.op, planned.path, self.names
        yield from map(self.requirement, path.requirements)
        for name in written_by(op, path):
            if name in op.shapes.dotted and len(op.shapes.dotted) > 1:
                whole = Require(
                    names.is_whole([name]),
                    f"{name} is written, so it cannot be broadcast from {{}} to {{}}",
                    (names.sizes(name), Field(names.dots, "sizes")),
                )
                given = [names.present(name)] if op.arguments[name].optional else []
                yield from guarded(given, [whole])
        for name, result in zip(op.result_names, path.results, strict=True):
            yield self.declare(name, result.type)
        for statistic in planned.gradients.statistics:
            yield self.declare(statistic.name, statistic.type)
        if self.launches:
            yield from self.phase("begin_forward", self.stages(planned.forward))
            if self.plan.differentiable_arguments:
                backward = [*self.gradients(planned), *self.stages(planned.backward)]
                yield from self.phase("begin_backward", backward)

    def phase(self, begin: str, body: list[Statement]) -> list[Statement]:
        return guarded([call(begin)], body) or [Do(call(begin))]

    def gradients(self, planned: PlannedPath) -> Iterator[Statement]:
        for name in planned.gradients.values:
            seen = self.op.argument_type(name, planned.path).pattern
            dots = next((self.names.item(i) for i in seen if i.form == "dots"), 0)
            pattern = self.own_pattern(name, dots)
            yield Do(call("allocate_gradient", self.names.tensor(name), pattern))

    def stages(self, program: Program) -> list[Statement]:
        names, body = self.names, list[Statement]()
        for each in program.temporaries:
            body.append(
                self.declare(each.name, each.type, "compute_dtype", each.in_parts)
            )
            if each.starts_as:
                result = [Address(names.tensor(n)) for n in [each.stands_for] if n]
                start = Enumerator("Start", each.starts_as)
                body.append(Do(call("start", names.tensor(each.name), start, *result)))
        shortcut = program.shortcut
        for stage in program.stages:
            if shortcut and stage is shortcut.along:
                body += self.shortcut(shortcut)
            elif stage.kind == "check":
                body.append(If(call("runs_on_cpu"), [self.run(stage)]))
            elif not (shortcut and stage is shortcut.across):
                body.append(self.run(stage))
        return body

    def shortcut(self, shortcut: Shortcut) -> list[Statement]:
        names, fused, on_cpu = self.names, shortcut.fused, call("runs_on_cpu")
        axis = names.axes[fused.looped[0]]
        contiguous = dict.fromkeys(
            Binary(call("stride", names.tensor(operand.tensor), axis), "<=", 1)
            for operand in fused.operands
            if operand.access == "read" and len(operand.axes) == len(fused.kept) + 1
        )
        suits: list[Expression] = [shortcut.condition, call("may_spread"), *contiguous]
        finish = self.run(shortcut.whole)
        if shortcut.in_parts:
            finish = If(on_cpu, [finish], [self.run(shortcut.in_parts)])
        else:
            suits.append(on_cpu)
        apart = [self.run(shortcut.along), self.run(shortcut.across)]
        return [
            Comment("On contiguous rows, two stages are fused."),
            If(joined("and", suits), [self.run(fused)]),
            If(Field(CALL, "has_spread"), [finish], apart),
        ]

    def shared_launches(self) -> Iterator[Statement]:
        programs = (
            p for path in self.plan.paths for p in (path.forward, path.backward)
        )
        uses = Counter(stage for program in programs for stage in _stages(program))
        for stage in (stage for stage, count in uses.items() if count > 1):
            launch = self.launch(stage)
            self.shared[stage] = Variable(launch.name, "auto")
            yield replace(launch, variable=self.shared[stage])

    def run(self, stage: Stage) -> Statement:
        return Run(self.shared[stage]) if stage in self.shared else self.launch(stage)

    def launch(self, stage: Stage) -> Launch:
        named = self.plan.cuda_stages if stage.over_parts else self.plan.cpu_stages
        name, number = named[stage], list(named).index(stage)
        kept, looped = map(self.names.listed, (stage.kept, stage.looped))
        uses = list(map(self.use, stage.operands))
        if not stage.passes:
            launch = Launch(stage, name, number, kept, looped, False, uses)
            if routine := stage.routine:
                loops = [self.dims([axis]) for axis in routine.loops]
                return replace(
                    launch,
                    loops=loops,
                    combined=self.dims(routine.items),
                    magnitudes=routine_integers(stage, self.op).magnitudes(),
                )
            if not stage.loop:
                return launch
            loops = [self.dims([axis]) for axis in stage.loop.loops]
            return replace(launch, loops=loops, combined=self.dims(stage.loop.combined))
        if not stage.over_parts:
            is_last = len(stage.looped) == 1 and self.is_last_axis(stage.looped[0])
            cpu = schedule(stage, self.op)
            blockings = [self.blocking(kernel) for kernel, _ in cpu.blocked]
            facts = is_last, uses, blockings, cpu.magnitudes()
            return Launch(
                stage,
                name,
                number,
                kept,
                looped,
                *facts,
                defers=self.plan.is_listed(stage),
            )
        for place, use in enumerate(uses):
            if {*stage.looped} <= {*use.operand.axes}:
                uses[place] = replace(use, axes=Items((_PARTS, *kept.items)))
        return Launch(stage, name, number, kept, Items((_PARTS,)), False, uses)

    def dims(self, axes: Sequence[str | None]) -> Expression:
        return joined("|", [Field(self.names.axes[a], "dims") for a in axes if a])

    def blocking(self, kernel: Blocked) -> Blocking:
        loops, dims = kernel.loops, self.dims
        fields: dict[str, Expression] = {
            "lanes": dims([loops.lanes]),
            "line": dims([loops.line]),
            "inner": Items(tuple(dims([a]) for a in loops.inner)) if loops.inner else 0,
            "combined": dims(kernel.combined),
            "moved": dims(kernel.moved),
            "keyed": dims(loops.keyed),
            "columns": dims([loops.columns]),
            "longest": loops.longest,
            "narrowest": loops.narrowest,
            "splits_rows": loops.totals,
        }
        return Blocking({name: value for name, value in fields.items() if value != 0})

    def is_last_axis(self, axis: str) -> bool:
        shapes = self.op.shapes
        is_last = all(axis not in t.order[:-1] for t in shapes.arguments.values())
        return is_last and shapes.axes[axis].form == "one"

    def use(self, operand: Operand) -> Use:
        names = self.names
        return Use(
            operand,
            None if operand.access == "position" else names.tensor(operand.tensor),
            names.listed(operand.axes),
            Items(tuple(Items((names.axes[axis], at)) for axis, at in operand.fixed)),
            Items(tuple(names.axes[axis] for axis in operand.indexed)),
            Items(tuple(map(self.cut, operand.cuts))),
        )

    def cut(self, cut: Cut) -> Items:
        names, before = self.names, cut.parts[: cut.number]
        sizes = [joined("*", [*map(names.size, part)], 1) for part in before]
        return Items(
            (names.axes[cut.whole], joined("+", sizes), names.listed(cut.into))
        )
