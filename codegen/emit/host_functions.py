"""Emits the functions in which the host computes an op's uniform values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from codegen.emit.cpp_body import Body
from codegen.emit.cpp_text import Identifiers, string_literal
from codegen.formula.expand import expand
from codegen.formula.op import Decision, Op, gradient_name
from codegen.ir import build
from codegen.ir.graph import Node, walk
from codegen.ir.nodes import (
    Bits,
    Check,
    DtypeOf,
    Fault,
    IsInteger,
    IsSeparate,
    IsWhole,
    Present,
    Scalar,
    Size,
    TextIs,
)
from codegen.plan.describe import tensor_label
from codegen.plan.model import Plan, Stage, statistic_name

_CALL = "[[maybe_unused]] const Values& call"


class Numbering:
    """The enumerators of an op's axes and tensors, in the order of opmill/op.h."""

    def __init__(self, plan: Plan) -> None:
        op = plan.op
        programs = [p for path in plan.paths for p in (path.forward, path.backward)]
        tensors = [
            *op.arguments,
            *op.result_names,
            *map(statistic_name, range(plan.statistic_count)),
            *map(gradient_name, [*op.result_names, *op.arguments]),
            *(t.name for t in max((p.temporaries for p in programs), key=len)),
        ]
        names, axis_names = Identifiers(), Identifiers()
        self.tensors = {name: names.new(tensor_label(name)) for name in tensors}
        self.axes = {
            a: axis_names.new(a.replace("...", "dots ")) for a in op.shapes.axes
        }

    def tensor(self, name: str | None) -> str:
        return f"id::{self.tensors[name]}" if name else "kNone"

    def axis(self, name: str | None) -> str:
        return f"axis::{self.axes[name]}" if name else "kNone"


@dataclass(frozen=True)
class Function:
    head: str
    lines: Sequence[str]


class _HostBody(Body):
    def __init__(self, numbering: Numbering, names: Mapping[Node, str]) -> None:
        super().__init__(names, ["call", "uniforms", "axis", "id"])
        self.numbering = numbering

    def leaf(self, node: Node, indices: Sequence[str]) -> str:
        tensor = self.numbering.tensor
        match node:
            case Size():
                sizes = [f"call.size({self.numbering.axis(a)})" for a in node.of]
                return sizes[0] if len(sizes) == 1 else f"({' * '.join(sizes)})"
            case Scalar() if node.kind == "float":
                return f"call.real({tensor(node.name)})"
            case Scalar():
                read = f"call.integer({tensor(node.name)})"
                return f"Bool({read})" if node.kind == "bool" else read
            case IsWhole():
                return f"call.is_whole({{{', '.join(map(tensor, node.names))}}})"
            case TextIs():
                name, text = node.name, node.text
                size = len(text.encode(errors="replace"))
                return f"call.text_is({tensor(name)}, {string_literal(text)}, {size})"
        assert isinstance(node, Present | IsInteger | IsSeparate | DtypeOf)
        methods: dict[type, str] = {
            Present: "present",
            IsInteger: "is_integer",
            IsSeparate: "is_separate",
        }
        method = methods.get(type(node), "dtype")
        return f"call.{method}({tensor(node.name)})"

    def check(self, fault: Fault, value: str, ok: str) -> str:
        site = f"{string_literal(fault.message)}, {self.numbering.axis(fault.axis)}"
        return f"if (!({ok})) call.refuse({site}, {value});"

    def value(self, node: Node) -> str:
        return self.expressions(expand([node], {}, lambda row: True))[0]

    def branches(self, decision: Decision | int) -> None:
        if isinstance(decision, int):
            self.lines.append(f"return {decision};")
            return
        condition = self.value(decision.condition)
        self.lines.append(f"if ({condition}) {{")
        self.lines += self._block(lambda: self.branches(decision.then))
        self.lines.append("}")
        self.branches(decision.otherwise)

    def possible(self, op: Op, decision: Decision | int) -> str:
        if isinstance(decision, int):
            return f"{1 << decision:#b}u"
        then, otherwise = (
            self.possible(op, d) for d in (decision.then, decision.otherwise)
        )
        if any(_may_be_symbolic(op, node) for node in walk([decision.condition])):
            return f"({then} | {otherwise})"
        return f"({self.value(decision.condition)} ? {then} : {otherwise})"


def _may_be_symbolic(op: Op, node: Node) -> bool:
    """Or may raise before the op's own checks have run."""
    if isinstance(node, Scalar):
        return op.arguments[node.name].type == "SymInt"
    return isinstance(node, Size | IsWhole | Check)


class HostFunctions:
    """Each method adds a function, unless it has already, and returns its name."""

    def __init__(self, op: Op, numbering: Numbering) -> None:
        self.op, self.numbering = op, numbering
        self.all: list[Function] = []
        self._names = Identifiers()
        self._made: dict[Node, str] = {}

    def _add(
        self, type: str, wish: str, body: _HostBody, parameters: str = _CALL
    ) -> str:
        name = self._names.new(wish)
        self.all.append(Function(f"{type} {name}({parameters})", body.lines))
        return name

    def expression(self, wish: str, node: Node) -> str:
        if node not in self._made:
            body = _HostBody(self.numbering, {})
            returned = body.value(node)
            body.lines.append(f"return {returned};")
            type = "bool" if node.kind == "bool" else "int64_t"
            self._made[node] = self._add(type, wish, body)
        return self._made[node]

    def path(self) -> str:
        body = _HostBody(self.numbering, {})
        body.branches(self.op.decision)
        return self._add("int", "choose_path", body)

    def possible_paths(self) -> str:
        body = _HostBody(self.numbering, {})
        returned = body.possible(self.op, self.op.decision)
        body.lines.append(f"return {returned};")
        return self._add("uint64_t", "possible_paths", body)

    def prepare(self, name: str, stage: Stage) -> str:
        body = _HostBody(self.numbering, stage.names)
        if stage.guard is not build.TRUE:
            skipped = body.value(build.negate(stage.guard))
            body.lines.append(f"if ({skipped}) return false;")
        sources = [u.args[0] if isinstance(u, Bits) else u for u in stage.uniforms]
        values = zip(stage.uniforms, body.expressions(sources), strict=True)
        for number, (uniform, value) in enumerate(values):
            real = uniform.kind == "float" and not isinstance(uniform, Bits)
            if isinstance(uniform, Bits):
                value = value if uniform.args[0].kind != "bool" else f"Int({value})"
                value = f"call.bits({self.numbering.tensor(uniform.name)}, {value})"
            body.lines.append(
                f"uniforms[{number}].{'real' if real else 'integer'} = {value};"
            )
        body.lines.append("return true;")
        parameters = f"{_CALL}, [[maybe_unused]] Uniform* uniforms"
        return self._add("bool", f"prepare_{name}", body, parameters)
