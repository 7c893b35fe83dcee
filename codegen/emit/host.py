"""Emits an op's call program as C++, with what autograd must know: see opmill/op.h."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from codegen.call.model import Binary, Blocking, Expression, Launch, Unary, Use
from codegen.call.names import Names
from codegen.call.program import call_program, temporary_names, written_by
from codegen.emit.call_printer import Printed, Printer
from codegen.emit.cpp_body import Body, check_sites
from codegen.emit.cpp_text import Identifiers, comment, op_namespace, string_literal
from codegen.emit.render import render
from codegen.emit.schemas import old_values
from codegen.formula.expand import expand
from codegen.formula.front import SEED
from codegen.formula.op import Op
from codegen.ir import build
from codegen.ir.graph import Node
from codegen.ir.nodes import Bits, DtypeOf, Fault, IsInteger, Present, Scalar, TextIs
from codegen.plan.autocast import widened_results
from codegen.plan.model import Plan, PlannedPath, Program, Stage
from codegen.spec.model import OPTIONS
from codegen.spec.signature import format_signature
from runtime.dtypes import DTYPES

# What the template and opmill/{call,sizes}.h name, and a user's name must not hide.
_OWN_NAMES = """
    call round broadcasts dim_limit distinct divides equal held in_range is_float
    is_index is_quantized is_real is_zero larger merged only_if only_path pick product
    quotient spanned stretched stretches unknown with_ones
    as_sizes is_among is_shape is_storable item_of length_of picked_dtype
    """.split()
_OPPOSITES = {"==": "!=", ">=": "<", "<=": ">"}


def _negated(condition: Expression) -> Expression:
    match condition:
        case Unary("not", operand):
            return operand
        case Binary(left, "and", right):
            return Binary(_negated(left), "or", _negated(right))
        case Binary(left, symbol, right) if symbol in _OPPOSITES:
            return Binary(left, _OPPOSITES[symbol], right)
    return Unary("not", condition)


class _Formulas(Body):
    """Writes the parts of a formula that the host computes."""

    def __init__(self, printer: _Cpp, names: Mapping[Node, str]) -> None:
        super().__init__(names)
        self.printer = printer

    def leaf(self, node: Node, indices: Sequence[str]) -> str:
        printer, names = self.printer, self.printer.names
        if (shared := names.leaf(node)) is not None:
            text = printer.operand(shared)
            return f"Int({text})" if isinstance(node, DtypeOf) else text
        assert isinstance(node, Scalar | Present | IsInteger | TextIs)
        argument = names.op.arguments[node.name]
        name = printer.spell(names.scalars[node.name])
        value = f"{name}.value" if argument.optional else name
        match node:
            case Present():
                return f"{name}.present"
            case IsInteger():
                return f"{value}.is_integer"
            case TextIs():
                test = f"{value}.is({string_literal(node.text)})"
                return f"({name}.present && {test})" if argument.optional else test
        if argument.type == "Scalar":
            return f"{value}.{'real' if node.kind == 'float' else 'integer'}"
        return value

    def check(self, fault: Fault, value: str, ok: str) -> str:
        return f"if (!({ok})) call.fail_at({self.printer.site(fault)}, {value});"

    def value(self, node: Node) -> str:
        return self.expressions(expand([node], {}, lambda row: True))[0]


class _Cpp(Printer):
    symbols = {"and": "&&", "or": "||", "not": "!"}
    either, items, address = "{} ? {} : {}", "{{{}}}", "&{}"

    def __init__(self, names: Names) -> None:
        self.identifiers = Identifiers(_OWN_NAMES)
        super().__init__(names, self.identifiers.new)

    def literal(self, value: int | str) -> str:
        return string_literal(value) if isinstance(value, str) else str(value).lower()

    def dtype(self, name: str) -> str:
        return f"Dtype::{DTYPES[name].cpp}"

    def function(self, name: str) -> str:
        assert name in _OWN_NAMES, name
        return name

    def test(self, condition: Expression) -> str:
        return self.spell(_negated(condition))

    def formula(self, node: Node) -> str:
        body = _Formulas(self, {})
        body.identifiers = self.identifiers
        text = body.value(node)
        self.lines += body.lines
        return text

    def site(self, fault: Fault) -> str:
        axis = f", &{self.spell(self.names.axes[fault.axis])}" if fault.axis else ""
        axis = ", nullptr, true" if fault.index_error else axis
        return f"{{{string_literal(fault.message)}{axis}}}"

    def launch(self, launch: Launch) -> Printed:
        stage = launch.stage
        guard = None if stage.guard is build.TRUE else self.formula(stage.guard)
        guard_lines, self.lines = self.lines, []
        body = _Formulas(self, stage.names)
        # Its variables end with the launch's block, so the next may have the same names.
        body.identifiers = self.identifiers.copy()
        return {
            "name": launch.name,
            "variable": launch.variable and self.name(launch.variable),
            "guard": guard,
            "guard_lines": guard_lines,
            "number": launch.number,
            "kept": self.spell(launch.kept),
            "looped": self.spell(launch.looped),
            "reduces": stage.kind == "reduce",
            "in_order": stage.in_order,
            "loops_last_axis": launch.loops_last_axis,
            "reads_strides": not stage.passes,
            "is_routine": bool(stage.routine),
            "by_segments": stage.kind == "segments",
            "defers": launch.defers,
            "loops": list(map(self.spell, launch.loops)),
            "combined": launch.combined and self.spell(launch.combined),
            "operands": list(map(self.use, launch.uses)),
            "uniforms": self.uniforms(stage.uniforms, body),
            "blockings": list(map(self.blocking, launch.blockings)),
            "magnitudes": body.expressions(launch.magnitudes),
            "lines": body.lines,
            "sites": list(map(self.site, check_sites(stage))),
        }

    def blocking(self, blocking: Blocking) -> str:
        fields = (f".{n} = {self.spell(value)}" for n, value in blocking.fields.items())
        return f"{{{', '.join(fields)}}}"

    def use(self, use: Use) -> str:
        places = [use.axes, use.fixed, use.indexed, use.cuts]
        while len(places) > 1 and not places[-1].items:
            places.pop()
        tensor = f"&{self.spell(use.tensor)}" if use.tensor else "nullptr"
        kind, access = use.operand.kind.capitalize(), use.operand.access.capitalize()
        return f"{{{tensor}, Kind::{kind}, Access::{access}, {self.listed(places)}}}"

    def uniforms(self, uniforms: Sequence[Node], body: Body) -> list[str]:
        sources = [u.args[0] if isinstance(u, Bits) else u for u in uniforms]
        spelled = []
        for uniform, value in zip(uniforms, body.expressions(sources), strict=True):
            field = "real" if uniform.kind == "float" else "integer"
            if isinstance(uniform, Bits):
                value = value if uniform.args[0].kind != "bool" else f"Int({value})"
                tensor = self.spell(self.names.tensor(uniform.name))
                field, value = "integer", f"call.bits({tensor}, {value})"
            spelled.append(f"{{.{field} = {value}}}")
        return spelled


def _mask(members: Iterable[str], among: Iterable[str]) -> str:
    members = set(members)
    return f"{sum(1 << n for n, name in enumerate(among) if name in members):#b}u"


class _Path(NamedTuple):
    """As `table::Path`."""

    sources: list[str]
    gradients: list[tuple[int, str, str]]
    writes: str
    widened: str
    overwrites_safely: bool
    repeats: bool


def _path(plan: Plan, planned: PlannedPath) -> _Path:
    op, gradients = plan.op, planned.gradients
    arguments, results = list(op.arguments), op.result_names
    widened = zip(results, widened_results(op, planned.path), strict=True)
    saved = {name: {*gradients.saved_for(name)} for name in gradients.values}
    for call in op.entry.gradient_calls:
        saved.setdefault(call.argument, set()).update(call.saved(results))
    return _Path(
        [_mask(sources, arguments) for sources in gradients.sources],
        [
            (arguments.index(name), _mask(own, arguments), _mask(own, results))
            for name, own in saved.items()
        ],
        _mask(written_by(op, planned.path), arguments),
        _mask((name for name, widens in widened if widens), results),
        planned.forward.overwrites_safely,
        op.public.signature.has_lists and _repeats(op, planned.forward),
    )


def _repeats(op: Op, forward: Program) -> bool:
    """Whether it allocates nothing, draws nothing and cannot fail."""
    draws = any(
        each.tensor == SEED for stage in forward.stages for each in stage.operands
    )
    return not (
        op.result_names
        or forward.temporaries
        or draws
        or any(map(_can_fault, forward.stages))
    )


def _can_fault(stage: Stage) -> bool:
    return bool(check_sites(stage) or stage.routine)


def _front(op: Op) -> dict[str, str]:
    """As `table::Front`, without the fields that are 0."""
    if not op.entry.front:
        return {}
    public = op.public_arguments
    sets = {"lists": [name for name in public if public[name].listed]}
    sets["packed"] = [name for name in public if name in op.shapes.packed]
    for field, type in zip(("generators", "devices", "layouts", "formats"), OPTIONS):
        sets[field] = [name for name in public if public[name].type == type]
    found = {field: _mask(names, public) for field, names in sets.items() if names}
    if packed := [name for name in op.result_names if name in op.shapes.packed]:
        found["packed_results"] = _mask(packed, op.result_names)
    return found | ({"draws": "true"} if SEED in op.arguments else {})


def host_files(plan: Plan) -> dict[str, str]:
    op, arguments, tensors = plan.op, plan.op.arguments, plan.op.shapes.arguments
    names, body = call_program(plan, launches=True)
    printer = _Cpp(names)
    scalars = [(each.type, printer.name(each)) for each in names.scalars.values()]
    sets = {
        "required": [name for name in tensors if not arguments[name].optional],
        "opaque": [name for name, type in tensors.items() if type.dtype == "any"],
        "written": [name for name in tensors if arguments[name].written],
        "differentiable": plan.differentiable_arguments,
        "old_values": old_values(plan),
    }
    text = render(
        "host/op.cpp.j2",
        op=op,
        signature=comment(format_signature(op.public.signature)),
        namespace=op_namespace(op),
        scalars=scalars,
        body=printer.block(body),
        read=printer.read,
        assigned=printer.assigned,
        statistics=plan.statistic_count,
        temporaries=len(temporary_names(plan)),
        sets={
            key: _mask(members, arguments) for key, members in sets.items() if members
        },
        paths=[_path(plan, planned) for planned in plan.paths],
        front=_front(op),
        can_fault=any(map(_can_fault, plan.cpu_stages)),
    )
    return {f"csrc/{op.name}.op.cpp": text}
