"""Emits `_ops.py`: each op's call program, and its runtime/ops/description.py."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from codegen.emit.python_program import PythonProgram, python_program
from codegen.emit.python_reference import Function
from codegen.emit.python_scalars import ScalarBody, with_plain_scalars
from codegen.emit.python_text import Imports, Variables, literal, tuple_of
from codegen.emit.render import render
from codegen.emit.schemas import old_values, schemas
from codegen.formula.op import EMPTY_AXIS, GAPS, Item, Op, Requirement, TensorType
from codegen.formula.sizes import sizes_used
from codegen.ir.graph import Node
from codegen.plan.autocast import widened_results
from codegen.plan.model import Plan, PlannedPath
from codegen.plan.sharding import independent_axes
from codegen.spec.model import Argument
from runtime.ops.description import GradientCall


def description_module(plans: Sequence[Plan]) -> str:
    writer = _Writer()
    ops = {plan.op.name: writer.op(plan) for plan in plans}
    used = (("runtime.ops.description", name, name) for name in writer.used)
    return render(
        "python/ops.py.j2",
        ops=ops,
        programs=writer.programs,
        functions=writer.functions,
        imports=writer.imports.statements(*used),
    )


def _layout_order(op: Op) -> list[Item]:
    """Every axis, in an order that agrees with as many patterns as it can."""
    shapes = op.shapes
    results = [result.type for path in op.paths for result in path.results]
    types = sorted(
        [*results, *shapes.arguments.values()], key=lambda t: -len(t.pattern)
    )
    order: list[str] = []
    for type in types:
        axes = list(dict.fromkeys("..." if a in shapes.dots else a for a in type.order))
        for at, axis in enumerate(axes):
            if axis not in order:
                later = [order.index(a) for a in axes[at + 1 :] if a in order]
                order.insert(min(later, default=len(order)), axis)
    order += [a for a in shapes.axes if a not in order and a not in shapes.dots]
    # No value has these; in front, they add no dimension to any.
    order.sort(
        key=lambda a: not (
            a == EMPTY_AXIS or a.startswith(GAPS) or shapes.axes[a].form == "selected"
        )
    )
    forms = {"dots": Item("dots", shapes.dots)}
    return [
        forms.get(shapes.axes[axis].form)
        or Item("star" if shapes.axes[axis].form == "star" else "one", (axis,))
        for axis in order
    ]


class _Writer:
    def __init__(self) -> None:
        self.imports = Imports()
        self.programs: list[PythonProgram] = []
        self.functions: list[Function] = []
        self.used = {"Op"}

    def record(self, type: str, /, *values: str, **fields: str | None) -> str:
        """Fields that are None or `()` keep their defaults."""
        self.used.add(type)
        given = (f"{k}={v}" for k, v in fields.items() if v not in (None, "()"))
        return f"{type}({', '.join([*values, *given])})"

    def function(self, op: Op, node: Node) -> str:
        body = ScalarBody(op, self.imports, Variables(["call"]), "call")
        (value,) = body.evaluate(with_plain_scalars([node], {}), {})
        if not body.lines:
            return f"lambda call: {value.text}"
        name = f"_{op.name}_{len(self.functions)}"
        lines = [*body.lines, f"return {value.text}"]
        parameter = f"call: {self.imports['Call']}"
        self.functions.append(Function(name, parameter, self.imports["Any"], lines))
        return name

    def pattern(self, items: Iterable[Item]) -> str:
        return tuple_of(
            self.record("one_or_1" if i.broadcasts else i.form, *map(repr, i.axes))
            for i in items
        )

    def type(self, type: TensorType) -> str:
        return self.record("TensorType", repr(type.dtype), self.pattern(type.pattern))

    def argument(self, op: Op, argument: Argument) -> str:
        name = argument.name.value
        type = op.shapes.arguments.get(name)
        text = self.record(
            "Argument",
            *map(repr, (name, argument.type)),
            *([self.type(type)] if type else []),
            optional=_flag(argument.optional),
            written=_flag(argument.written),
            keyword_only=_flag(argument.keyword_only),
            has_default=_flag(argument.has_default),
            list_size=str(argument.list_size) if argument.list_size else None,
            listed=_flag(op.public_arguments.get(name, argument).listed),
        )
        if argument.default is None:
            return text
        return f"{text[:-1]}, default={literal(argument.default, self.imports)})"

    def path(self, op: Op, planned: PlannedPath) -> str:
        path, gradients = planned.path, planned.gradients
        widened = widened_results(op, path)
        called = (call.argument for call in op.entry.gradient_calls)
        return self.record(
            "Path",
            f"results={tuple_of(self.type(result.type) for result in path.results)}",
            checks=_messages(path.requirements),
            writes=repr(tuple(path.writes)),
            sources=repr(gradients.sources),
            gradients=repr(tuple(dict.fromkeys([*gradients.exact, *called]))),
            widened=repr(tuple(place for place, is_ in enumerate(widened) if is_)),
            independent=repr(independent_axes(op, path)),
            narrowed=repr(tuple((n, t.order) for n, t in path.narrowed.items())),
        )

    def gradient_call(self, call: GradientCall) -> str:
        passed = (
            self.record("Passed", *(literal(field, self.imports) for field in each))
            for each in call.passed
        )
        fields = {name: ascii(value) for name, value in call._asdict().items()}
        return self.record(
            "GradientCall", *(fields | {"passed": tuple_of(passed)}).values()
        )

    def op(self, plan: Plan) -> str:
        op, entry, shapes = plan.op, plan.op.entry, plan.op.shapes
        ties = (
            self.record(
                "Tie",
                *map(ascii, (t.axis, t.source, tuple(sorted(sizes_used(t.size))))),
                self.function(op, t.size),
            )
            for t in op.ties
        )
        selected = (a for a, axis in shapes.axes.items() if axis.form == "selected")
        dims = dict.fromkeys(s.dim for s in shapes.selectors if isinstance(s.dim, str))
        self.programs.append(program := python_program(plan, self.imports))
        return self.record(
            "Op",
            f"name={op.name!r}",
            f"namespace={entry.signature.namespace!r}",
            f"schemas={schemas(plan)!a}",
            f"arguments={tuple_of(self.argument(op, a) for a in op.arguments.values())}",
            f"results={op.result_names!r}",
            f"program={program.name}",
            f"axes={self.pattern(_layout_order(op))}",
            paths=tuple_of(self.path(op, path) for path in plan.paths),
            statistic_count=str(plan.statistic_count) if plan.statistic_count else None,
            ties=tuple_of(ties),
            checks=_messages(op.requirements),
            selectors=repr(tuple(dims)) if shapes.dots else None,
            parts=repr(shapes.dots) if len(shapes.dots) > 1 else None,
            selected=repr(tuple(selected)),
            packed=repr(tuple(shapes.packed)),
            jagged=repr(tuple(map(tuple, shapes.jagged))),
            differentiable=repr(plan.differentiable_arguments),
            old_values=repr(old_values(plan)),
            has_backward=_flag(bool(entry.own_gradients)),
            gradient_calls=tuple_of(map(self.gradient_call, entry.gradient_calls)),
            wide=_flag(op.wide),
            has_formula=None if entry.compute else "False",
            calling=None if entry.calling == "both" else repr(entry.calling),
        )


def _messages(requirements: Iterable[Requirement]) -> str:
    return ascii(tuple(each.message for each in requirements))


def _flag(value: bool) -> str | None:
    return "True" if value else None
