"""Emits an op as the table that the C++ host runs: see opmill/op.h."""

from __future__ import annotations

from collections.abc import Iterable

from codegen.emit.cpp_body import check_sites
from codegen.emit.cpp_text import comment, op_namespace, string_literal
from codegen.emit.host_functions import HostFunctions, Numbering
from codegen.emit.render import render
from codegen.emit.schemas import old_values
from codegen.formula.op import Axis, Item, Requirement, Selector, TensorType, Tie
from codegen.formula.sizes import sizes_used
from codegen.ir.graph import walk
from codegen.plan.autocast import widened_results
from codegen.plan.model import Operand, Plan, PlannedPath, Program, Stage
from codegen.spec.model import Argument
from codegen.spec.signature import format_signature
from runtime.dtypes import DTYPES

_SCALARS = {"Scalar": "Number", "str": "String", "int[]": "IntList", "SymInt": "SymInt"}


def _spell(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _list(*values: object) -> str:
    return "{" + ", ".join(map(_spell, values)) + "}"


def _rows(values: Iterable[str]) -> str:
    """The comma after the last one makes the formatter give each a line."""
    return "{" + "".join(f"{value},\n" for value in values) + "}"


def _fields(**fields: object) -> str:
    return _rows(f".{name} = {_spell(value)}" for name, value in fields.items())


def _mask(members: Iterable[str], among: Iterable[str]) -> str:
    members = set(members)
    return f"{sum(1 << n for n, name in enumerate(among) if name in members):#b}u"


class _Table:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.op = plan, plan.op
        self.numbering = Numbering(plan)
        self.functions = HostFunctions(plan.op, self.numbering)

    def axes(self, names: Iterable[str]) -> str:
        return _list(*map(self.numbering.axis, names))

    def arguments(self, names: Iterable[str]) -> str:
        return _mask(names, self.op.arguments)

    def tensors(self, names: Iterable[str]) -> str:
        return _list(*map(self.numbering.tensor, names))

    def pattern(self, items: Iterable[Item]) -> str:
        def spell(item: Item) -> str:
            form = f"Form::{item.form.capitalize()}"
            units = [
                _list(self.numbering.axis(part), self.tensors(within))
                for part, within in item.units
            ]
            return _list(form, self.axes(item.axes), *[_list(*units)] * bool(units))

        return _list(*map(spell, items))

    def type(self, type: TensorType) -> str:
        if type.dtype in DTYPES:
            dtype_class, which = "Exact", f"int(Dtype::{DTYPES[type.dtype].cpp})"
        elif type.dtype.startswith("@"):
            dtype_class, which = "Like", self.numbering.tensor(type.dtype[1:])
        else:
            dtype_class, which = type.dtype.capitalize(), "0"
        rest = [which, self.numbering.tensor(type.layout)]
        rest = [] if rest == ["0", "kNone"] else rest
        return _list(f"Class::{dtype_class}", self.pattern(type.pattern), *rest)

    def argument(self, argument: Argument) -> str:
        name = argument.name.value
        scalar = _SCALARS.get(argument.type, argument.type.capitalize())
        head = string_literal(name), f"Scalar::{scalar}"
        if argument.type != "Tensor":
            return _list(*head)
        type = self.type(self.op.shapes.arguments[name])
        return _list(*head, type, argument.optional, argument.written)

    def axis(self, axis: Axis) -> str:
        picked = [sum(1 << n for n in axis.picked_by)] if axis.picked_by else []
        name = axis.name.removeprefix("...") or "..."
        return _list(string_literal(name), f"Form::{axis.form.capitalize()}", *picked)

    def selector(self, selector: Selector) -> str:
        dim, names = selector
        within = [self.tensors(names), dim is None] if names else []
        if isinstance(dim, str):
            return _list(self.numbering.tensor(dim), 0, *within)
        return _list("kNone", dim or 0, *within)

    def tie(self, tie: Tie) -> str:
        return _list(
            self.numbering.axis(tie.axis),
            _mask(sizes_used(tie.size), self.op.shapes.axes),
            self.functions.expression(f"size_of_{tie.axis}", tie.size),
            string_literal(tie.source),
        )

    def requirement(self, requirement: Requirement) -> str:
        leaves = [node for node in walk([requirement.condition]) if not node.args]
        read = [n.attributes.get("name") for n in leaves]
        return _list(
            self.functions.expression("check", requirement.condition),
            string_literal(requirement.message),
            self.arguments(name for name in read if isinstance(name, str)),
            _mask(sizes_used(requirement.condition), self.op.shapes.axes),
            requirement.index_error,
        )

    def operand(self, operand: Operand) -> str:
        fixed = (_list(self.numbering.axis(axis), at) for axis, at in operand.fixed)
        placement = [_list(*fixed), self.axes(operand.indexed)]
        return _list(
            self.numbering.tensor(operand.tensor),
            f"Kind::{operand.kind.capitalize()}",
            f"Access::{operand.access.capitalize()}",
            self.axes(operand.axes),
            *(placement if operand.fixed or operand.indexed else []),
        )

    def stage(self, stage: Stage, name: str) -> str:
        return f"// {name}\n" + _fields(
            kept=self.axes(stage.kept),
            looped=self.axes(stage.looped),
            reduces=stage.kind == "reduce",
            selects=stage.kind == "select",
            operands=_rows(map(self.operand, stage.operands)),
            uniform_count=len(stage.uniforms),
            prepare=self.functions.prepare(name, stage),
            sites=_rows(
                _list(string_literal(fault.message), self.numbering.axis(fault.axis))
                for fault in check_sites(stage)
            ),
        )

    def program(self, program: Program) -> str:
        order, shortcut = list(self.plan.cpu_stages), program.shortcut
        fused = shortcut and {
            "shortcut": _list(*map(order.index, shortcut.stages)),
            "takes_shortcut": self.functions.expression("fuses", shortcut.condition),
        }
        return _fields(
            stages=_list(*map(order.index, program.stages)),
            temporaries=_rows(
                _list(self.type(t.type), t.zeroed, self.numbering.tensor(t.stands_for))
                for t in program.temporaries
            ),
            overwrites_safely=program.overwrites_safely,
            **(fused or {}),
        )

    def path(self, planned: PlannedPath) -> str:
        op, path, gradients = self.op, planned.path, planned.gradients
        results = zip(
            path.results, gradients.sources, widened_results(op, path), strict=True
        )
        declared = [name for name, argument in op.arguments.items() if argument.written]
        return _fields(
            requirements=_rows(map(self.requirement, path.requirements)),
            results=_rows(
                _list(self.type(result.type), self.arguments(sources), widens)
                for result, sources, widens in results
            ),
            statistics=_rows(self.type(s.type) for s in gradients.statistics),
            writes=self.arguments(path.writes if op.entry.compute else declared),
            gradients=_rows(
                _list(
                    self.numbering.tensor(name),
                    self.arguments(gradients.saved_for(name)),
                    _mask(gradients.saved_for(name), op.result_names),
                    *([self.pattern(own.pattern)] if own else []),
                )
                for name in gradients.values
                for own in [path.narrowed.get(name)]
            ),
            forward=self.program(planned.forward),
            backward=self.program(planned.backward),
        )

    def whole(self) -> str:
        plan, op, entry = self.plan, self.op, self.op.entry
        out = entry.out_variant
        return _fields(
            space=string_literal(entry.signature.namespace),
            name=string_literal(entry.signature.name),
            overload=string_literal(entry.signature.overload),
            label=string_literal(op.name),
            arguments=_rows(map(self.argument, op.arguments.values())),
            results=_list(*map(string_literal, op.result_names)),
            statistics=plan.statistic_count,
            differentiable=self.arguments(plan.differentiable_arguments),
            wide=op.wide,
            has_formula=entry.compute is not None,
            out_overload=string_literal(out) if out else "nullptr",
            in_place=entry.inplace_variant,
            axes=_list(*map(self.axis, op.shapes.axes.values())),
            selectors=_list(*map(self.selector, op.shapes.selectors)),
            ties=_rows(map(self.tie, op.ties)),
            requirements=_rows(map(self.requirement, op.requirements)),
            path=self.functions.path(),
            possible_paths=self.functions.possible_paths(),
            paths=_rows(map(self.path, plan.paths)),
            stages=_rows("\n" + self.stage(*item) for item in plan.cpu_stages.items()),
            old_values=self.arguments(old_values(plan)),
        )


def host_files(plan: Plan) -> dict[str, str]:
    table = _Table(plan)
    whole = table.whole()
    text = render(
        "host/op.cpp.j2",
        signature=comment(format_signature(plan.op.entry.signature)),
        namespace=op_namespace(plan.op),
        axes=table.numbering.axes.values(),
        tensors=table.numbering.tensors.values(),
        functions=table.functions.all,
        table=whole,
    )
    return {f"csrc/{plan.op.name}.op.cpp": text}
