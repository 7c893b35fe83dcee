"""Evaluates a formula's expressions to nodes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TypeVar

from codegen.formula import advice, dtype_values, list_values
from codegen.formula.extents import merged
from codegen.formula.integers import LEAST, MOST, exact
from codegen.formula.kinds import Choice
from codegen.formula.patterns import describe_axes
from codegen.formula.scope import Scope
from codegen.formula.syntax import FormulaError, Source, assigned_names, is_bitwise
from codegen.formula.values import (
    Broken,
    DimList,
    DtypeValue,
    Empty,
    Maybe,
    Named,
    Option,
    Reported,
    Selection,
    StringArgument,
    Undecided,
    UndecidedKind,
    Value,
)
from codegen.ir import build
from codegen.ir.effort import spend
from codegen.ir.graph import Node, walk
from codegen.ir.nodes import Bits, Convert, DtypeOf, Fault, Present, Size, TextIs
from codegen.ir.primitive import Typing
from codegen.ir.primitives import PRIMITIVES

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "pow",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.LShift: "bitwise_left_shift",
    ast.RShift: "bitwise_right_shift",
    ast.USub: "neg",
    ast.Invert: "bitwise_not",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}

NONE = Maybe(build.FALSE, build.FALSE)
UNASSIGNED = Maybe(build.FALSE, build.FALSE, unassigned=True)

_NOT_NUMBERS: dict[type, str] = {
    str: "a string can only be compared with a `str` argument",
    StringArgument: "a `str` argument can only be compared with a string",
    DimList: "a list gives its items, as `size[0]`, or stands for axes, as in `sum(x, dims)`",
    DtypeValue: "a dtype can be compared, or given to `cast`, `finfo` or `iinfo`",
    Option: "a formula cannot read this argument; the call itself heeds it",
    Selection: "`x[mask]` can only be a result; apply the formula to `x` first",
    Empty: "`empty()` can only be a result",
    tuple: f"expected one value, not several; {advice.SEVERAL}",
}

T = TypeVar("T")
Call = Callable[["Evaluator", ast.Call], Value]


def _is_truth_value(node: Node) -> bool:
    """Whether it is a sum or product of bools, which torch keeps a bool."""
    terms = list(walk([node], lambda n: build.applies(n, "add", "mul")))
    leaves = (n for n in terms if not build.applies(n, "add", "mul"))
    return len(terms) > 1 and all(map(_is_converted_bool, leaves))


def _is_converted_bool(node: Node) -> bool:
    return isinstance(node, Convert) and node.args[0].kind == "bool"


def _met(scope: Scope, optional: Maybe) -> Maybe:
    node = scope.met(optional.node)
    return optional if node is optional.node else replace(optional, node=node)


class Evaluator:
    """Evaluates the expressions of one source; `call` evaluates its function calls."""

    def __init__(self, scope: Scope, source: Source, call: Call) -> None:
        self.scope = scope
        self.source = source
        self._call = call

    def error(self, at: ast.expr | ast.stmt | ast.keyword, text: str) -> FormulaError:
        return self.source.error(at, text)

    def each(self, read: Callable[[ast.expr], T], items: Iterable[ast.expr]) -> list[T]:
        """Reads every item, so that a mistake in one does not hide the next."""
        items, values = list(items), []
        for item in items:
            with self.scope.attempt():
                values.append(read(item))
        if len(values) < len(items):
            raise Reported
        return values

    def value(self, expression: ast.expr) -> Value:
        found = self._value(expression)
        if isinstance(found, Maybe):
            return _met(self.scope, found)
        return self.scope.met(found) if isinstance(found, Node) else found

    def _value(self, expression: ast.expr) -> Value:
        spend(1)
        match expression:
            case ast.Constant(value=literal):
                return self._literal(expression, literal)
            case ast.Name(id=name):
                return self._name(expression, name)
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return tuple(self.each(self.value, items))
            case ast.Call():
                return self._call(self, expression)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return build.negate(self.condition(operand))
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self.number(operand)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(value))):
                return self._literal(expression, -value)
            case ast.UnaryOp(op=op, operand=operand):
                return self.apply(expression, OPERATORS[type(op)], self.number(operand))
            case ast.BinOp():
                return self._chain(expression)
            case ast.BoolOp(op=op, values=values):
                return self._short_circuit(isinstance(op, ast.And), values)
            case ast.Compare():
                return self._comparisons(expression)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return self._conditional(self.condition(test), body, orelse)
            case ast.Subscript() if (loop := self.scope.loop) and loop.is_step(
                expression
            ):
                return loop.read(self, expression)
            case ast.Subscript(value=ast.Name(id=name)) if isinstance(
                listed := self.scope.variables.get(name), DimList
            ):
                return list_values.item(self, expression, listed)
            case ast.Subscript():
                return self._selection(expression)
            case ast.Attribute(value=ast.Name() as owner, attr="dtype"):
                return dtype_values.of_tensor(self, owner)
            case ast.Attribute(
                value=ast.Call(func=ast.Name(id="finfo" | "iinfo")) as call
            ):
                return dtype_values.limit(self, call, expression)
        raise self.error(expression, advice.for_expression(expression))

    def moved(self, expression: ast.expr) -> Node:
        """A value that will be moved, and so may come from an `any` tensor."""
        return self.node(expression, self.value(expression))

    def number(self, expression: ast.expr) -> Node:
        return self.computable(expression, self.moved(expression))

    def computable(self, at: ast.expr, node: Node) -> Node:
        if source := self.scope.any_source(node):
            raise self.error(
                at,
                f"`{source}` has the class `any`, which can be moved but not computed "
                "on; give it a class such as `float`",
            )
        return node

    def node(self, at: ast.expr, value: Value) -> Node:
        if isinstance(value, Node):
            return value
        if not isinstance(value, Maybe):
            raise self.error(at, _NOT_NUMBERS[type(value)])
        if self.scope.certain(value.given):
            return value.node
        if self.scope.lacks_facts and value is not NONE:
            raise Reported
        name = self.source.quote(at)
        if value.unassigned:
            raise self.error(at, f"`{name}` is not assigned on every path to here")
        if value.given is build.FALSE:
            raise self.error(at, "expected a value, not None")
        if not name.isidentifier():
            raise self.error(at, "this may be None; give it a value on every path")
        raise self.error(
            at,
            f"`{name}` may be None here; use `default({name}, value)` "
            f"or `if {name} is not None`",
        )

    def condition(self, expression: ast.expr) -> Node:
        return self._truth(expression, self.number(expression))

    def _truth(self, expression: ast.expr, node: Node) -> Node:
        if not node.uniform:
            counter = self.scope.counter
            tensors = f"tensors, and for `{counter}`," if counter else "tensors"
            raise self.error(
                expression,
                f"a condition can only use sizes and scalars; for {tensors} use "
                "`where(condition, a, b)` with `&`, `|` and `~`",
            )
        return build.convert(node, "bool")

    def apply(self, at: ast.expr, key: str, *operands: Node) -> Node:
        row = PRIMITIVES[key]
        if key == "bitwise_not" and _is_truth_value(operands[0]):
            operands = (build.convert(operands[0], "bool"),)
        kind = row.typing.operand_kind(operand.kind for operand in operands)
        if kind == "float" and row.typing in (Typing.BITWISE, Typing.INTEGER):
            raise self.error(at, advice.for_bits_of_floats(row.name))
        if (folded := exact(key, operands)) is not None:
            if not LEAST <= folded <= MOST:
                raise self.error(at, advice.TOO_LARGE)
            return build.const(folded)
        if key == "pow" and kind == "int" and operands[1].uniform:
            return self._power(at, *operands)
        if kind == "int" and row.divisor:
            place = row.operands.index(row.divisor)
            divisor = build.convert(operands[place], "int")
            ok = build.apply("ne", divisor, build.const(0))
            if ok is build.FALSE:
                raise self.error(at, "integer division by zero")
            fault = Fault(f"integer division by zero in `{self.source.quote(at)}`")
            divisor = self.scope.checked(divisor, ok, fault)
            operands = (*operands[:place], divisor, *operands[place + 1 :])
        return build.apply(key, *operands)

    def _power(self, at: ast.expr, base: Node, exponent: Node) -> Node:
        """Of integers. As in Python, a negative exponent makes it a float."""
        scope, quoted = self.scope, f"`{self.source.quote(at)}`"
        natural = build.apply("ge", exponent, build.const(0))
        if isinstance(exponent, Size) or exponent.kind == "bool":
            natural = build.TRUE
        refusal = f"the exponent in {quoted} must not be negative"
        if scope.integer_powers and natural is not build.FALSE:
            exponent = scope.checked(exponent, natural, Fault(refusal))
            return build.apply("pow", base, exponent)
        if scope.integers.get(natural) or (natural is build.TRUE and not base.uniform):
            return build.apply("pow", base, exponent)
        power = build.apply("pow", base, build.convert(exponent, "float"))
        if natural is not build.FALSE and natural not in scope.integers:
            if not base.uniform:
                raise UndecidedKind(Choice(natural, refusal))
            scope.open_kinds[power] = Choice(natural, refusal)
        return power

    def or_else(self, optional: Maybe, fallback: Node) -> Node:
        if (answer := self.decided(optional.given)) is not None:
            return optional.node if answer else fallback
        return build.branch(optional.given, optional.node, fallback)

    def alike(self, at: ast.expr | ast.stmt, items: Sequence[Node]) -> list[Node]:
        """Values that will stand in one tensor, with `any` elements kept as bits."""
        sources = [self.scope.any_source(item) for item in items]
        first = next(filter(None, sources), None)
        if first is None:
            return list(items)
        for item, source in zip(items, sources, strict=True):
            if source is None and not item.uniform:
                raise self.error(
                    at,
                    f"`{first}` has the class `any`, and can only be mixed with "
                    "scalars and other `any` tensors",
                )
            if source not in (None, first):
                dtypes = DtypeOf(first), DtypeOf(str(source))
                message = f"{first} and {source} must have the same dtype"
                self.scope.require(build.apply("eq", *dtypes), message)
        return [
            item if source else Bits(first, (item,))
            for item, source in zip(items, sources, strict=True)
        ]

    def merge(self, at: ast.expr | ast.stmt, test: Node, a: Value, b: Value) -> Value:
        """One value for both arms of an `if`, where a run-time choice can give it."""
        spend(1)
        if a is b or (not isinstance(a, tuple) and a == b):
            return a
        if Broken() in (a, b):
            return Broken()
        if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
            pairs = zip(a, b, strict=True)
            return tuple(self.merge(at, test, x, y) for x, y in pairs)
        if not isinstance(a, Node | Maybe) or not isinstance(b, Node | Maybe):
            raise Undecided(test)
        a, b = (Maybe(v, build.TRUE) if isinstance(v, Node) else v for v in (a, b))
        x = b.node if a.given is build.FALSE else a.node
        y = a.node if b.given is build.FALSE else b.node
        if not (x.uniform and y.uniform):
            if self._type(x) != self._type(y):
                raise Undecided(test)
        node = build.branch(test, x, y)
        if x.kind != y.kind and node.kind == "float":
            is_integer = build.negate(test) if x.kind == "float" else test
            self.scope.open_kinds[node] = Choice(is_integer)
        given = build.branch(test, a.given, b.given)
        unassigned = a.unassigned or b.unassigned
        return node if given is build.TRUE else Maybe(node, given, unassigned)

    def _type(self, node: Node) -> tuple[object, ...]:
        scope = self.scope
        # Narrowed values differ in their parts of `...`, and broadcast to one another.
        axes = node.axes.difference(scope.shapes.dots if scope.narrowed else ())
        dims = set(scope.extents.of(node))
        return axes, dims, node.kind, node.uniform, scope.dtype(node)

    def decided(self, test: Node) -> bool | None:
        if self.scope.certain(test):
            return True
        return False if self.scope.certain(build.negate(test)) else None

    def _conditional(self, test: Node, body: ast.expr, orelse: ast.expr) -> Value:
        if (answer := self.decided(test)) is not None:
            return self.value(body if answer else orelse)
        passes = self.scope.passes
        arms = []
        for condition, arm in ((test, body), (build.negate(test), orelse)):
            with self.scope.assuming(condition):
                arms.append(self.value(arm))
        if self.scope.passes != passes:
            raise Undecided(test)
        return self.merge(body, test, *arms)

    def _chain(self, root: ast.BinOp) -> Node:
        """`a + b + c` in a loop, since a long sum is a deep tree."""
        steps = [root]
        while isinstance(steps[-1].left, ast.BinOp):
            steps.append(steps[-1].left)
        steps.reverse()
        terms = [steps[0].left, *(step.right for step in steps)]
        total, *rest = self.each(self.number, terms)
        for step, term in zip(steps, rest, strict=True):
            if isinstance(step.op, ast.MatMult):
                raise self.error(step, advice.MATMUL)
            total = self.apply(step, OPERATORS[type(step.op)], total, term)
        return total

    def _short_circuit(self, is_and: bool, values: Sequence[ast.expr]) -> Node:
        links: list[tuple[Node, Node]] = []
        with ExitStack() as assumed:
            for value in values:
                first = self.number(value)
                test = self._truth(value, first)
                goes_on = test if is_and else build.negate(test)
                links.append((goes_on, first))
                if value is values[-1] or self.decided(goes_on) is False:
                    break
                assumed.enter_context(self.scope.assuming(goes_on))
        rest = links.pop()[1]
        for goes_on, first in reversed(links):
            if first.kind == rest.kind == "bool":
                key = "logical_and" if is_and else "logical_or"
                rest = build.apply(key, first, rest)
            else:
                rest = build.branch(goes_on, rest, first)
        return rest

    def _comparisons(self, chain: ast.Compare) -> Node:
        sides = [chain.left, *chain.comparators]
        for side in sides[1:-1]:
            if is_bitwise(side) and not self.source.is_parenthesised(side):
                raise self.error(chain, advice.PRECEDENCE)
        steps = zip(sides, chain.ops, sides[1:], strict=False)
        return build.all_of(self._compare(chain, *step) for step in steps)

    def _compare(
        self, at: ast.expr, left: ast.expr, op: ast.cmpop, right: ast.expr
    ) -> Node:
        if isinstance(op, ast.Is | ast.IsNot):
            if not (isinstance(right, ast.Constant) and right.value is None):
                raise self.error(
                    right, "`is` takes only `None`; compare values with `==`"
                )
            given = self._given(left)
            return build.negate(given) if isinstance(op, ast.Is) else given
        if isinstance(op, ast.In | ast.NotIn):
            if not isinstance(right, ast.Tuple | ast.List | ast.Set):
                raise self.error(right, "`in` needs a list of values, as `in (1, 2)`")
            found = build.any_of(
                self._compare(at, left, ast.Eq(), e) for e in right.elts
            )
            return found if isinstance(op, ast.In) else build.negate(found)
        a, b = self.each(self.value, [left, right])
        for one, other in ((a, b), (b, a)):
            if isinstance(one, StringArgument) and isinstance(other, str):
                if isinstance(op, ast.Eq | ast.NotEq):
                    same: Node = TextIs(one.name, other)
                    return same if isinstance(op, ast.Eq) else build.negate(same)
        if isinstance(a, DtypeValue) and isinstance(b, DtypeValue):
            if isinstance(op, ast.Eq | ast.NotEq):
                same = dtype_values.are_equal(self.scope, a.name, b.name)
                return same if isinstance(op, ast.Eq) else build.negate(same)
        if NONE in (a, b):
            raise self.error(at, "compare with None as `x is None` or `x is not None`")
        for side, value in ((left, a), (right, b)):
            if self.scope.any_source(self.node(side, value)):
                self.number(side)
        operands = self.node(left, a), self.node(right, b)
        for side, node in zip((left, right), operands, strict=True):
            # As in `(i >= 0) & i < k`, which joins a bool and an integer.
            if is_bitwise(side) and not self.source.is_parenthesised(side):
                if node.kind == "int" and any(map(_is_converted_bool, node.args)):
                    raise self.error(at, advice.PRECEDENCE)
        return self.apply(at, OPERATORS[type(op)], *operands)

    def _given(self, expression: ast.expr) -> Node:
        value = self.scope.variables.get(self.source.quote(expression))
        value = value if isinstance(value, Maybe) else self.value(expression)
        if isinstance(value, DtypeValue):
            return dtype_values.given(self.scope, value.name)
        if isinstance(value, Named):
            optional = self.scope.arguments[value.name].optional
            return Present(value.name) if optional else build.TRUE
        if isinstance(value, Maybe) and not value.unassigned:
            return value.given
        self.node(expression, value)
        return build.TRUE

    def _selection(self, subscript: ast.Subscript) -> Selection:
        hint = "brackets take a mask; use `gather` or `unbind` to pick positions, or `narrow`"
        if loop := self.scope.loop:
            hint += f", and `[{loop.counter}]` alone for this step"
        if isinstance(subscript.value, ast.Attribute):
            raise self.error(subscript.value, advice.for_expression(subscript.value))
        if isinstance(subscript.slice, ast.Tuple | ast.Slice | ast.Constant):
            if isinstance(subscript.value, ast.Call):
                hint += "; of several results, name each, as `values, _ = sort(x, A)`"
            raise self.error(subscript.slice, hint)
        value, mask = self.moved(subscript.value), self.number(subscript.slice)
        if mask.kind != "bool":
            raise self.error(subscript.slice, hint)
        extents = self.scope.extents
        if value.axes.union(extents.of(value)) != mask.axes.union(extents.of(mask)):
            shapes = self.scope.shapes
            raise self.error(
                subscript,
                f"the value has the axes {describe_axes(value.axes, shapes)}, but its "
                f"mask has {describe_axes(mask.axes, shapes)}; they must be the same",
            )
        self.scope.passes += 1
        extent = merged(map(extents.of, (value, mask)))
        return Selection(extents.shaped(value, extent, mask.axes), mask)

    def _literal(self, at: ast.expr, literal: object) -> Value:
        if literal is None:
            return NONE
        if isinstance(literal, str):
            return literal
        if isinstance(literal, int) and not LEAST <= literal <= MOST:
            # Hashes write all 64 bits; in decimal the wrap would be a wrong number.
            is_bits = self.source.quote(at).lower().startswith("0x")
            if not (is_bits and literal < 2**64):
                raise self.error(at, advice.TOO_LARGE)
        if isinstance(literal, bool | int | float):
            return build.const(literal)
        raise self.error(at, "expected a real number")

    def _name(self, at: ast.expr, name: str) -> Value:
        scope = self.scope
        is_size = name in scope.shapes.axes and name in scope.shapes.arguments
        if name in scope.variables and (scope.reads_tensors or not is_size):
            if isinstance(scope.variables[name], Broken):
                raise Reported
            return scope.variables[name]
        if name in scope.shapes.axes:
            return build.size([name])
        if name in build.CONSTANTS:
            return build.CONSTANTS[name]
        if name in dtype_values.NAMES:
            return DtypeValue(name)
        lines = self.source.statements if scope.loop else ()
        if any(name in assigned_names(line) for line in lines):
            message = f"`{name}` has no value yet; to carry it, set it before the loop"
            raise self.error(at, f"{message}, as `{name} = 0`")
        known = [*scope.variables, *scope.shapes.axes, *build.CONSTANTS]
        raise self.error(at, advice.for_name(name, known))
