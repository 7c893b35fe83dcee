"""Lays a graph out as Python statements. An arm that is not taken is never run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from codegen.emit.python_text import Imports, Variables
from codegen.formula.laziness import is_lazy, sure_needs
from codegen.ir.graph import NO_AXES, Axes, Node, walk
from codegen.ir.nodes import Const, DtypeOf, Present, Scalar, Size, Tensor, TextIs
from codegen.ir.structural import Structural

# Python's precedences, from loosest to tightest.
CHOICE, OR, AND, NOT, COMPARE, BITS, SUM, PRODUCT, SIGN, POWER, ATOM = range(11)
OPERATORS = {
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), COMPARE),
    **dict.fromkeys("&|^", BITS),
    **dict.fromkeys("+-", SUM),
    **dict.fromkeys(("*", "/", "//", "%"), PRODUCT),
    **{"**": POWER, "and": AND, "or": OR},
}
_LONGEST_INLINE = 70


class Value(NamedTuple):
    """An expression. A tensor surely has the full size of the axes in `full`."""

    text: str
    binds: int = ATOM
    tensor: bool = False
    full: Axes = NO_AXES
    # Whether it is surely not an argument's memory.
    fresh: bool = True

    def within(self, binds: int) -> str:
        return self.text if self.binds >= binds else f"({self.text})"


def binary(left: Value, symbol: str, right: Value) -> Value:
    binds = OPERATORS[symbol]
    chains = binds in (OR, AND, SUM, PRODUCT)
    text = f"{left.within(binds + (not chains))} {symbol} {right.within(binds + 1)}"
    return Value(text, binds)


class Body:
    """A subclass says how each node is spelled."""

    def __init__(self, imports: Imports, variables: Variables) -> None:
        self.imports, self.variables = imports, variables
        self.lines: list[str] = []
        self._values: dict[Node, Value] = {}
        self._names: Mapping[Node, str] = {}
        self._uses: Counter[Node] = Counter()
        self._order: list[Node] = []
        self._needs: Mapping[Node, int] = {}

    def spell(self, node: Node, args: Sequence[Value]) -> Value:
        raise NotImplementedError

    def as_tensor(self, value: Value, node: Node) -> Value:
        raise NotImplementedError

    def evaluate(
        self,
        roots: Sequence[Node],
        names: Mapping[Node, str],
        given: Mapping[Node, Value] | None = None,
    ) -> list[Value]:
        self._names, self._values, self._order = (
            names,
            dict(given or {}),
            list(walk(roots)),
        )
        self._uses = Counter([*roots, *(a for n in self._order for a in n.args)])
        self._needs = sure_needs(self._order)
        return self._values_of(roots)

    def evaluate_apart(
        self, roots: Sequence[Node], given: Mapping[Node, Value]
    ) -> list[Value]:
        """A graph of its own, in the middle of another."""
        outer = self._values, self._order, self._uses, self._needs
        found = self.evaluate(roots, self._names, given)
        self._values, self._order, self._uses, self._needs = outer
        return found

    def _values_of(self, roots: Sequence[Node]) -> list[Value]:
        needed = 0
        for root in roots:
            needed |= self._needs[root]
        for bit, node in enumerate(self._order):
            if needed >> bit & 1 and node not in self._values:
                self._values[node] = self._define(node)
        return [self._values[root] for root in roots]

    def _define(self, node: Node) -> Value:
        if is_lazy(node):
            value = self._choose(node)
        else:
            value = self.spell(node, [self._values[arg] for arg in node.args])
        is_plain = isinstance(node, Const | Present | TextIs | Size | DtypeOf)
        shared = self._uses[node] > 1 and not is_plain
        if shared or node in self._names or len(value.text) > _LONGEST_INLINE:
            return self.named(value, self._wish(node))
        return value

    def _wish(self, node: Node) -> str:
        if node in self._names:
            return self._names[node]
        if isinstance(node, Tensor | Scalar):
            return node.name
        label = node.label if isinstance(node, Structural) else "value"
        return label if label == "value" else f"{label}_of"

    def named(self, value: Value, wish: str = "value") -> Value:
        if value.text.isidentifier():
            return value
        name = self.variables.new(wish)
        self.lines.append(f"{name} = {value.text}")
        return value._replace(text=name, binds=ATOM)

    @contextmanager
    def _apart(self) -> Iterator[list[str]]:
        """Collects statements whose variables do not outlive them."""
        lines, values = self.lines, self._values
        self.lines, self._values = [], dict(values)
        yield self.lines
        self.lines, self._values = lines, values

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        with self._apart() as lines, self.variables.scope():
            yield
        self.lines += [header, *(f"    {line}" for line in lines or ["pass"])]

    def _choose(self, node: Node) -> Value:
        test, blocks, arms = self._values[node.args[0]], [], []
        for arm in node.args[1:]:
            with self._apart() as lines:
                arms += self._values_of([arm])
            blocks.append(lines)
        tensor = any(arm.tensor for arm in arms)
        a, b = (self.as_tensor(arm, node) if tensor else arm for arm in arms)
        text = f"{a.within(OR)} if {test.within(OR)} else {b.text}"
        value = Value(text, CHOICE, tensor, a.full & b.full, a.fresh and b.fresh)
        if not any(blocks):
            return value
        name = self.variables.new(self._wish(node))
        for header, lines, last in zip((f"if {test.text}:", "else:"), blocks, (a, b)):
            with self.block(header):
                text = last.text
                if lines and lines[-1].startswith(f"{text} = "):
                    text = lines.pop().partition(" = ")[2]
                self.lines += [*lines, f"{name} = {text}"]
        return value._replace(text=name, binds=ATOM)
