"""Writes graphs as C++ statements over the types `Float`, `Int` and `Bool`.

A back end subclasses `Body`, and says how its kernels reach values and memory.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import assert_never

from codegen.emit.cpp_text import Identifiers, number_literal
from codegen.ir import build
from codegen.ir.folds import FOLDS, Fold
from codegen.ir.graph import Node, walk
from codegen.ir.kernel_nodes import (
    Bisection,
    Counter,
    KernelValue,
    Loop,
    Recall,
    SlotValue,
    free_counters,
)
from codegen.ir.nodes import (
    Apply,
    Bits,
    Broadcast,
    CallValue,
    Cast,
    Check,
    Choice,
    Const,
    Convert,
    Detach,
    DtypeOf,
    Fault,
    Hold,
    ItemOf,
    Position,
    Present,
    Scalar,
    Size,
    Tensor,
)
from codegen.ir.structural import Structural, closed
from codegen.plan.model import Effect, Stage
from runtime.dtypes import DTYPES, Kind

TYPES: dict[Kind, str] = {"bool": "Bool", "int": "Int", "float": "Float"}

# `Real` is the scalar type under `Float`.
SCALARS: dict[Kind, str] = {"bool": "bool", "int": "int64_t", "float": "Real"}
_LEAVES = CallValue | Tensor | KernelValue
_NOT_LOWERED = Position | Bits | Detach | Hold | Broadcast | Structural
_LONGEST_INLINE = 60
_SUM, _PRODUCT, ATOM = 1, 2, 4
_PRECEDENCE = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT}


def fold_name(fold: Fold, kind: Kind) -> str:
    """The struct template that carries `fold` over inputs of `kind`."""
    return "Int" * (kind == "int") + fold.name.title().replace("_", "")


def fold_type(fold: Fold, kind: Kind) -> str:
    return f"{fold_name(fold, kind)}<{TYPES[kind]}>"


_OWN_NAMES = [*TYPES.values(), "Real", "Small", "Dtype"]
_OWN_NAMES += [fold_name(fold, kind) for fold in FOLDS.values() for kind in TYPES]


def check_sites(stage: Stage) -> list[Fault]:
    """A stage's checks, numbered as `Host::fail` wants them."""
    found = walk(value for effect in stage.effects for value in effect.values)
    return list(dict.fromkeys(node.fault for node in found if isinstance(node, Check)))


def uniform_name(node: Node, names: Mapping[Node, str]) -> str:
    while node not in names and isinstance(node, Convert | Bits | Check):
        node = node.args[0]
    if node in names:
        return names[node]
    match node:
        case Scalar():
            return node.name
        case Size():
            return "_".join(("size", *node.of))
        case Present():
            return f"has_{node.name}"
        case DtypeOf():
            return f"{node.name}_dtype"
        case ItemOf():
            return f"{node.name}_{node.place}"
    return "flag" if node.kind == "bool" else "constant"


class Body:
    """Collects `lines`. A value is computed once, in the innermost block that needs it."""

    def __init__(self, names: Mapping[Node, str], taken: Iterable[str] = ()) -> None:
        self.names = names
        self.identifiers = Identifiers([*_OWN_NAMES, *taken])
        self.lines: list[str] = []
        self._done: dict[Node, tuple[str, int]] = {}
        self._uses: collections.Counter[Node] = collections.Counter()

    def leaf(self, node: Node, indices: Sequence[str]) -> str:
        """The expression for a node that only the back end knows, such as a load."""
        raise NotImplementedError

    def field(self, node: SlotValue) -> str:
        """A field of the fold in a slot, whose `leaf` is the whole struct."""
        is_result = any(node.field == fold.result for fold in FOLDS.values())
        return f"{self.leaf(node, [])}.{'result()' if is_result else node.field}"

    def type_of(self, node: Node) -> str:
        return TYPES[node.kind]

    def leaf_name(self, node: Node) -> str | None:
        """The variable that a leaf deserves. Without one, its expression is repeated."""
        return None

    def scalar(self, node: Node) -> str:
        """A uniform or const node as a plain C++ scalar."""
        return self.expression(node)

    def check(self, fault: Fault, value: str, ok: str) -> str:
        """The statement that reports `value` where `ok` is false."""
        raise NotImplementedError

    def recall(self, number: int, compute: str) -> str | None:
        """The expression that recalls a value or calls `compute`; None to recompute."""
        return None

    def own_function(self, node: Apply) -> str | None:
        """What the back end calls in place of the primitive's C++."""
        return None

    def effect(self, effect: Effect, values: Sequence[str]) -> str:
        raise NotImplementedError

    def step(self, effects: Sequence[Effect]) -> list[str]:
        """The statements of one step. Guarded work stands inside its `if`."""
        self._count(value for effect in effects for value in effect.values)
        groups: dict[Node, list[Effect]] = {build.TRUE: []}
        for effect in effects:
            if effect.action == "scan":
                self._perform([effect])
            else:
                groups.setdefault(effect.guard, []).append(effect)
        always = groups.pop(build.TRUE)
        values = [[self.expression(v) for v in effect.values] for effect in always]
        needs = (self._needed(v for e in g for v in e.values) for g in groups.values())
        shared = collections.Counter(node for needed in needs for node in needed)
        self._hoist(node for node, count in shared.items() if count > 1)
        for guard, group in groups.items():
            self.lines.append(f"if ({self.scalar(guard)}) {{")
            self.lines += self._block(lambda: self._perform(group))  # noqa: B023
            self.lines.append("}")
        self.lines += filter(None, map(self.effect, always, values))
        return self.lines

    def expressions(self, roots: Sequence[Node]) -> list[str]:
        self._count(roots)
        return [self.expression(root) for root in roots]

    def expression(self, root: Node) -> str:
        for node in walk([root], self._is_eager):
            if node not in self._done:
                self._define(node)
        return self._done[root][0]

    def _count(self, roots: Iterable[Node]) -> None:
        roots = list(roots)
        self._uses.update(roots)
        self._uses.update(arg for node in walk(roots) for arg in node.args)

    def _is_eager(self, node: Node) -> bool:
        return node not in self._done and not isinstance(node, Loop | Recall)

    def _needed(self, roots: Iterable[Node]) -> list[Node]:
        return [node for node in walk(roots, self._is_eager) if node not in self._done]

    def _hoist(self, found: Iterable[Node]) -> None:
        for node in found:
            self.expression(node)

    def _perform(self, effects: Sequence[Effect]) -> None:
        for effect in effects:
            values = [self.expression(value) for value in effect.values]
            self.lines.append(self.effect(effect, values))

    def _block(self, write: Callable[[], object]) -> list[str]:
        outer, done = self.lines, dict(self._done)
        inner: list[str] = []
        self.lines = inner
        write()
        self.lines, self._done = outer, done
        return inner

    def function(self, parameters: str, result: Node, *bound: tuple[Node, str]) -> str:
        """A lambda that returns `result`. `bound` spells the nodes that it is given."""

        def write() -> None:
            self._done |= {node: (text, ATOM) for node, text in bound}
            returned = self.expression(result)
            self.lines.append(f"return {returned};")

        body = "\n".join(self._block(write))
        return f"[&]({parameters}) OPMILL_INLINE_LAMBDA {{\n{body}\n}}"

    def _define(self, node: Node) -> None:
        text, precedence = self._spell(node)
        wish = self.names.get(node) if node.args else None
        wish = wish or self.leaf_name(node)
        plain = isinstance(node, Const) or not node.args or text.isidentifier()
        if not wish and not plain:
            if self._uses[node] > 1 or len(text) > _LONGEST_INLINE or "\n" in text:
                wish = generic_name(node)
        if wish and not text.isidentifier():
            name = self.identifiers.new(wish)
            self.lines.append(f"const {self.type_of(node)} {name} = {text};")
            text, precedence = name, ATOM
        self._done[node] = text, precedence

    def _operand(self, node: Node, arg: Node) -> tuple[str, int]:
        return self._done[arg]

    def _spell(self, node: Node) -> tuple[str, int]:
        if isinstance(node, Loop):
            return self._loop(node), ATOM
        if isinstance(node, Recall):
            return self._recall(node)
        args = [self._operand(node, arg)[0] for arg in node.args]
        node = closed(node)
        match node:
            case Const():
                return f"{TYPES[node.kind]}({literal(node)})", ATOM
            case Apply():
                return self._primitive(node)
            case Convert():
                return f"math::convert<{SCALARS[node.kind]}>({args[0]})", ATOM
            case Choice():
                return f"math::where({', '.join(args)})", ATOM
            case Cast():
                return self._cast(node, args[0]), ATOM
            case Check():
                self.lines.append(self.check(node.fault, *args))
                return self._operand(node, node.args[0])
            case SlotValue() if node.field:
                return self.field(node), ATOM
        if isinstance(node, _LEAVES):
            # A loop's counter indexes as the scalar that it is.
            pairs = zip(node.args, args, strict=True)
            indices = [t[4:-1] if type(a) is Counter else t for a, t in pairs]
            return self.leaf(node, indices), ATOM
        if isinstance(node, _NOT_LOWERED):
            raise AssertionError(f"a kernel cannot hold {node}")
        assert_never(node)

    def _recall(self, node: Recall) -> tuple[str, int]:
        if self.recall(node.number, "") is None:
            self.expression(node.args[0])
            return self._done[node.args[0]]
        return str(self.recall(node.number, self.function("", node.args[0]))), ATOM

    def _primitive(self, node: Apply) -> tuple[str, int]:
        row = node.primitive
        template = (
            row.cpp_int if node.args[0].kind == "int" and row.cpp_int else row.cpp
        )
        if function := self.own_function(node):
            template = f"{function}({', '.join(f'{{{o}}}' for o in row.operands)})"
        assert template, f"{row.key} has no C++"
        infix = re.fullmatch(r"\{\w+\} (\S+) \{\w+\}", template)
        if infix:
            own = _PRECEDENCE.get(infix[1], 0)
            least = [max(own, _SUM), own + 1]
        else:
            is_call = re.fullmatch(r"[\w:]+(<.*>)?\(.*\)", template)
            own, least = (ATOM, [0]) if is_call else (ATOM - 1, [ATOM])
            least = least * len(node.args)
        spelled = (self._operand(node, arg) for arg in node.args)
        args = [
            t if p >= n else f"({t})" for (t, p), n in zip(spelled, least, strict=True)
        ]
        return template.format(**dict(zip(row.operands, args, strict=True))), own

    def _cast(self, node: Cast, value: str) -> str:
        if node.dtype in DTYPES:
            dtype = f"Dtype::{DTYPES[node.dtype].cpp}"
        else:
            dtype = f"Dtype({self.scalar(node.args[1])})"
        if node.kind == "float":
            return f"math::round_to({value}, {dtype})"
        function = "truncate_to" if node.args[0].kind == "float" else "wrap_to"
        return f"math::{function}({value}, {dtype})"

    def _loop(self, node: Loop) -> str:
        body, counter = node.args
        free = free_counters([body])
        fixed = {n for n in free if all(used in self._done for used in free[n])}
        inner = walk([body], lambda n: n not in fixed and not isinstance(n, Counter))
        self._hoist(n for n in inner if n in fixed)
        count, type = self.scalar(counter.args[0]), self.type_of(counter)
        if isinstance(node, Bisection):
            name = self.identifiers.new("probe")
            below = self.function(
                f"[[maybe_unused]] {type} {name}", body, (counter, name)
            )
            return f"bisect<{type}>({count}, {below})"
        name = self.identifiers.new("iteration")
        term = self.function(
            f"[[maybe_unused]] auto {name}", body, (counter, f"{type}({name})")
        )
        reduction = f"{fold_name(node.fold, body.kind)}<{self.type_of(body)}>"
        return f"serial<{reduction}>({count}, {term})"


def literal(node: Const) -> str:
    text = number_literal(node.value)
    return f"int64_t({text})" if node.kind == "int" and text == "0" else text


def generic_name(node: Node) -> str:
    if isinstance(node, Apply) and node.kind != "bool":
        nouns = {"add": "sum", "sub": "difference", "mul": "product", "div": "quotient"}
        return nouns.get(node.key, node.key)
    if isinstance(node, Loop):
        return "place" if isinstance(node, Bisection) else node.fold.name
    if isinstance(node, Choice):
        return "chosen"
    return "condition" if node.kind == "bool" else "value"
