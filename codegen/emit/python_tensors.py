"""Spells a graph in plain torch, over the `Frame` of runtime/ops/frame.py."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from codegen.emit.python_body import ATOM, COMPARE, SIGN, Value, binary
from codegen.emit.python_scalars import (
    ScalarBody,
    operator_of,
    same_over,
    with_plain_scalars,
)
from codegen.emit.python_text import Imports, Variables
from codegen.formula import nodes
from codegen.formula.graph import NO_AXES, Names, Node, make, rewrite
from codegen.formula.op import Op, gradient_name
from codegen.formula.primitives import PRIMITIVES

# Torch refuses to differentiate this; our derivative is zero.
_SPELLINGS = {"heaviside": "torch.heaviside({input}.detach(), {values}.detach())"}
_NEUTRAL = {"mul": (1, 1), "add": (0, 0), "sub": (None, 0), "div": (None, 1)}


def prepared(roots: Sequence[Node], names: Names, op: Op) -> list[Node]:
    """The same values, in the steps that someone writing torch would take."""

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        node = same_over(old, args)
        if node.op == "check" and node.attr.axis:
            # The frame knows an axis's range, and a lean one does not check it.
            return make(node.op, node.kind, args[:1], node.attr)
        if node.uniform:
            return node
        if node.op == "apply":
            # Adding 0.0 changes the sign of -0.0, which a later step may show.
            is_exact = node.attr != "add" or old in roots
            return (is_exact and _without_neutral_arm(node)) or node
        if node.op == "detach" and args[0].op == "reduce":
            if args[0].attr[0] in ("amax", "amin"):
                return same_over(args[0], [nodes.wrap("detach", args[0].args[0])])
        if node.op == "index" and len(args) == 2 and args[1].op == "const":
            if 0 <= args[1].attr < (op.shapes.axes[node.attr[0]].fixed or 0):
                parts = make("split", node.kind, args[:1], node.attr[0], node.axes)
                return make("part", node.kind, [parts], args[1].attr, node.axes)
        return node

    return with_plain_scalars(rewrite(roots, rule, names), names)


def _without_neutral_arm(node: Node) -> Node | None:
    """`x * weight if weight is not None else x`, for `x * default(weight, 1)`."""
    for place, neutral in enumerate(_NEUTRAL.get(node.attr, ())):
        choice, other = node.args[place], node.args[1 - place]
        if neutral is None or choice.op != "branch" or not choice.args[0].uniform:
            continue
        if other.uniform or not nodes.is_const(choice.args[2], neutral):
            continue
        test, value, _ = choice.args
        operands = (other, value) if place else (value, other)
        arms = [test, nodes.apply(node.attr, *operands), other]
        return make("branch", node.kind, arms, None, node.axes)
    return None


class TensorBody(ScalarBody):
    """`tensors` has the variable of each result and of each result's gradient."""

    def __init__(
        self,
        op: Op,
        imports: Imports,
        variables: Variables,
        frame: str,
        tensors: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(op, imports, variables, frame)
        self.tensors = tensors or {}
        # Written arguments whose old values must outlive the write.
        self.kept: set[str] = set()
        types = op.shapes.arguments.values()
        broadcasts = sum(not type.axes.isdisjoint(op.shapes.dots) for type in types) > 1
        self._broadcast = frozenset(op.shapes.dots) if broadcasts else NO_AXES

    @property
    def call(self) -> str:
        return f"{self.owner}.call"

    def argument(self, name: str) -> str:
        return self.tensors.get(name, name)

    def present(self, name: str) -> Value:
        return Value(f"{self.argument(name)} is not None", COMPARE)

    def method(self, name: str, *args: str) -> str:
        return f"{self.owner}.{name}({', '.join(args)})"

    def as_tensor(self, value: Value, node: Node) -> Value:
        if value.tensor:
            return value
        kind = [] if node.kind == "float" else [repr(node.kind)]
        return Value(self.method("tensor", value.text, *kind), tensor=True)

    def _spread(self, value: Value, node: Node, axes: Iterable[str]) -> Value:
        value, lacking = self.as_tensor(value, node), set(axes) - value.full
        if not lacking:
            return value
        text = self.method("spread", value.text, *map(repr, sorted(lacking)))
        return Value(text, ATOM, True, value.full | lacking, value.fresh)

    def spell(self, node: Node, args: Sequence[Value]) -> Value:
        if node.op == "check" and node.attr.axis:
            fault = repr(node.attr.axis), ascii(node.attr.message)
            text = self.method("checked_index", args[0].text, *fault)
            return args[0]._replace(text=text, binds=ATOM)
        if node.uniform and node.op != "bits" and not any(a.tensor for a in args):
            return super().spell(node, args)
        full = NO_AXES.union(*(arg.full for arg in args)) & node.axes
        match node.op:
            case "tensor":
                return self._load(node.attr, node)
            case "apply":
                return self._pointwise(node, args)._replace(tensor=True, full=full)
            case "hold" | "broadcast":
                return self.as_tensor(args[0], node)
            case "detach":
                x = self.as_tensor(args[0], node)
                return x._replace(text=f"{x.within(ATOM)}.detach()", binds=ATOM)
            case "part":
                return args[0]._replace(text=f"{args[0].text}[{node.attr}]", full=full)
            case "bits":
                text = self.method("bits", args[0].text, repr(node.attr))
            case "position":
                text, full = self.method("arange", *map(repr, node.attr)), node.axes
            case "where" | "branch":
                text = self._where(node, args)
            case "reduce":
                text = self._reduce(node, args)
                full |= node.axes.intersection(node.attr[1])
            case "index" | "scatter":
                return self._indexed(node, args)
            case "stack":
                items = ", ".join(self.as_tensor(arg, node).text for arg in args)
                text = self.method("stack", f"[{items}]", repr(node.attr))
                full |= {node.attr}
            case "take":
                (name, order), mask = node.attr, self.as_tensor(args[0], node.args[0])
                text = self.method(
                    "take", self.tensors[name], mask.text, *map(repr, order)
                )
            case _:
                return self._of_one(node, args)
        return Value(text, ATOM, True, full)

    def _of_one(self, node: Node, args: Sequence[Value]) -> Value:
        x = self.as_tensor(args[0], node.args[0])
        match node.op:
            case "convert":
                forms = {"float": f"to({self.owner}.dtype)", "int": "long()"}
                text = f"{x.within(ATOM)}.{forms.get(node.kind, 'bool()')}"
                return Value(text, ATOM, True, x.full)
            case "cast":
                text = self.method("cast", x.text, repr(node.attr))
            case "check":
                ok = self.as_tensor(args[1], node.args[1])
                text = self.method("checked", x.text, ok.text, ascii(node.attr.message))
            case "split":
                x = self._spread(x, node, [node.attr])._replace(fresh=False)
                dim = self.method("dim", repr(node.attr))
                text = f"{x.within(ATOM)}.split(1, {dim})"
            case other:
                raise AssertionError(f"no spelling for `{other}`")
        return x._replace(text=text, binds=ATOM)

    def _load(self, name: str, node: Node) -> Value:
        variable = self.argument(name)
        if name not in self.op.arguments:
            place = self.op.result_names.index(name.removeprefix(gradient_name("")))
            text = self.method("load_result", str(place), variable)
            return Value(text, ATOM, True, NO_AXES, False)
        argument = self.op.arguments[name]
        text = self.method("load", repr(name), variable)
        text += ".detach()" if argument.written and self.op.result_names else ""
        text += ".clone()" if name in self.kept else ""
        # A gradient may read an absent argument, which loads as a 0-d zero.
        unsure = node.axes if argument.optional and self.tensors else self._broadcast
        return Value(text, ATOM, True, node.axes - unsure, name in self.kept)

    def _pointwise(self, node: Node, args: Sequence[Value]) -> Value:
        key, row = node.attr, PRIMITIVES[node.attr]
        if not any(arg.tensor for arg in args):
            args = [self.as_tensor(args[0], node.args[0]), *args[1:]]
        if key == "neg":
            return Value(f"-{args[0].within(SIGN + 1)}", SIGN)
        if symbol := operator_of(key):
            return binary(args[0], symbol, args[1])
        template = self.imports.qualify(_SPELLINGS.get(key, row.torch))
        numbers = all(
            not arg.tensor
            for name, arg in zip(row.operands, args)
            if row.parameters[name]
        )
        texts = {}
        for name, operand, arg in zip(row.operands, node.args, args, strict=True):
            if not (numbers and row.parameters[name]):
                arg = self.as_tensor(arg, operand)
            field = f"{{{name}}}"
            if template.count(field) > 1:
                arg = self.named(arg)
            alone = any(
                f"{before}{field}{after}" in template
                for before in ("(", ", ", "=")
                for after in (",", ")")
            )
            texts[name] = arg.text if alone else arg.within(ATOM)
        return Value(template.format(**texts))

    def _where(self, node: Node, args: Sequence[Value]) -> str:
        test, a, b = self.as_tensor(args[0], node.args[0]), args[1], args[2]
        # Torch takes a number for one arm, unless it could overflow the other's dtype.
        if not a.tensor and not (b.tensor and _is_modest(node.args[1])):
            a = self.as_tensor(a, node)
        if not _is_modest(node.args[2]):
            b = self.as_tensor(b, node)
        return f"{self.imports['torch']}.where({test.text}, {a.text}, {b.text})"

    def _reduce(self, node: Node, args: Sequence[Value]) -> str:
        (how, axes), source = node.attr, node.args[0]
        x = self._spread(args[0], source, axes)
        dims = self.method("dims", *map(repr, axes))
        has_a_dim = any(self.op.shapes.axes[axis].form == "one" for axis in axes)
        if how in ("sum", "mean") and has_a_dim:
            return f"{x.within(ATOM)}.{how}({dims}, keepdim=True)"
        extras = [arg.text for arg in args[1:]]
        if how in ("amax", "amin") and (source.op == "detach" or node.kind == "int"):
            extras = ["detached=True"]
        elif how == "logsumexp":
            extras = [f"exact=not {self.owner}.lean"]
        return (
            f"{self.imports['reductions']}.{how}({', '.join([x.text, dims, *extras])})"
        )

    def _indexed(self, node: Node, args: Sequence[Value]) -> Value:
        at = nodes.indices_of(node)
        indices = [self.as_tensor(a, i) for a, i in zip(args[1:], at.values())]
        pairs = ", ".join(f"{axis!r}: {i.text}" for axis, i in zip(at, indices))
        checked = all(i.op == "check" and i.attr.axis == a for a, i in at.items())
        guarded = f"guarded={not checked}"
        full = NO_AXES.union(*(index.full for index in indices))
        if node.op == "index":
            x = self._spread(args[0], node, at)
            text = self.method("gather", x.text, f"{{{pairs}}}", guarded)
            return Value(text, ATOM, True, full | x.full.difference(at))
        summed = node.attr[1]
        x = self._spread(args[0], node, summed)
        text = self.method("scatter", x.text, f"{{{pairs}}}", repr(summed), guarded)
        return Value(text, ATOM, True, (full | x.full).difference(summed).union(at))


def _is_modest(node: Node) -> bool:
    return node.op == "const" and not 6e4 < abs(node.attr) < float("inf")
