"""Matches the arguments to their patterns, and finds where each axis gets its size.

What an absent tensor could change is left to the call: such an axis may be *unknown*.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from codegen.call.model import (
    Assign,
    Binary,
    Comment,
    Dtype,
    Either,
    Expression,
    Field,
    If,
    Invoke,
    Items,
    Let,
    Repeat,
    Require,
    Statement,
    Unary,
    Variable,
    call,
    guarded,
    helper,
    joined,
)
from codegen.call.names import Names
from codegen.formula.op import Item, Selector, Tie
from codegen.formula.sizes import sizes_used
from codegen.ir.nodes import Const
from codegen.spec.model import is_unit
from runtime.dtypes import members

_FLOATS = "is_float", "float16, bfloat16, float32 or float64"
_CLASSES = {
    "float": _FLOATS,
    "param": _FLOATS,
    "acc": _FLOATS,
    "index": ("is_index", "int32 or int64"),
}
_FORMS = {"one": "{}", "optional": "{}?", "group": "({})", "star": "*{}", "dots": "..."}


def escaped(text: str) -> str:
    """A user's text as part of a message."""
    return text.replace("{", "{{").replace("}", "}}")


def _describe(pattern: Sequence[Item]) -> str:
    def place(item: Item) -> str:
        text = _FORMS[item.form].format(", ".join(item.axes))
        return "1" if is_unit(text) else text + "|1" * item.broadcasts

    return f"[{', '.join(map(place, pattern))}]"


class _Group(NamedTuple):
    """One dimension of an argument that holds several axes."""

    argument: str
    axes: tuple[str, ...]
    size: Expression


class Solver:
    """After `solve`, every axis has its variable."""

    def __init__(self, names: Names) -> None:
        self.names, self.op, self.shapes = names, names.op, names.shapes
        self._top: list[Statement] = []
        self._block = self._top
        self._declared: set[Variable] = set()
        # The axes that every call knows at this point, and who may have told each.
        self._sure: set[str] = set()
        self._owners: dict[str, dict[str, None]] = {}
        self._groups: list[_Group] = []
        # For each axis, the arguments that have it as `B|1`, with their sizes there.
        self._loose: dict[str, dict[str, Expression]] = {}

    def solve(self) -> list[Statement]:
        arguments = self.op.arguments
        for name in sorted(self.shapes.arguments, key=lambda n: arguments[n].optional):
            self._match(name)
        for name in self.names.scalars:
            if name in self.shapes.axes and self.shapes.axes[name].form == "star":
                self._match_shape(name)
        self._select()
        for each in self._loose:
            self._stretch(each)
        self._ties_and_groups()
        for each in self._loose:
            self._check_stretched(each)
        for name, axis in self.shapes.axes.items():
            if axis.form != "selected":
                self._declare(name)
        return self._top

    def has_optional(self, argument: str, place: int) -> Expression:
        """Whether the argument has that `N?`. The leftmost is absent first."""
        pattern = self.shapes.arguments[argument].pattern
        before = sum(item.form == "optional" for item in pattern[:place])
        rank = Field(self.names.tensor(argument), "rank")
        return Binary(rank, ">=", len(pattern) - before)

    def exists(self, axis: str) -> Expression | None:
        """Whether an axis is more than an absent `N?`. None if it always is."""
        ways: list[Expression] = []
        for name, type in self.shapes.arguments.items():
            for place, item in enumerate(type.pattern):
                if axis in item.axes and item.form == "optional":
                    ways.append(self.has_optional(name, place))
                elif axis in item.axes and self.op.arguments[name].optional:
                    ways.append(self.names.present(name))
                elif axis in item.axes:
                    return None
        is_tied = any(tie.axis == axis for tie in self.op.ties)
        return None if is_tied else joined("or", ways, False)

    @contextmanager
    def _only_if(self, conditions: Sequence[Expression]) -> Iterator[None]:
        if not conditions:
            yield
            return
        with self._apart() as body:
            yield
        self._block += guarded(conditions, body)

    @contextmanager
    def _apart(self) -> Iterator[list[Statement]]:
        outer, sure = self._block, set(self._sure)
        self._block = []
        yield self._block
        self._block, self._sure = outer, sure

    def _require(
        self, condition: Expression, message: str, *values: Expression
    ) -> None:
        self._block.append(Require(condition, message, values))

    def _given(self, argument: str) -> list[Expression]:
        optional = self.op.arguments[argument].optional
        return [self.names.present(argument)] if optional else []

    def _known(self, axis: str) -> Field:
        self._declare(axis)
        return Field(self.names.axes[axis], "known")

    def _declare(self, axis: str) -> None:
        """At the top level, so before the block that is being written."""
        variable = self.names.axes[axis]
        if variable not in self._declared:
            self._declared.add(variable)
            self._top.append(Let(variable, helper("unknown", axis), pure=True))

    def _set(self, variable: Variable, value: Expression) -> None:
        is_new = variable not in self._declared
        self._declared.add(variable)
        self._block.append(Let(variable, value) if is_new else Assign(variable, value))

    def _give(self, axis: str, size: Expression, owner: str) -> None:
        if self._block is not self._top:
            self._declare(axis)
        make = "axes" if self.shapes.axes[axis].form == "star" else "axis"
        self._set(self.names.axes[axis], call(make, axis, size))
        self._owners.setdefault(axis, {})[owner] = None

    def _learn(
        self, axis: str, give: Callable[[], None], compare: Callable[[str], None]
    ) -> None:
        """Gives the axis its size, unless it has one. `compare` takes who gave that."""
        owner = " or ".join(self._owners.get(axis, ()))
        if axis in self._sure:
            compare(owner)
        elif not owner:
            give()
        else:
            with self._apart() as comparing:
                compare(owner)
            with self._apart() as giving:
                give()
            self._block.append(If(self._known(axis), comparing, giving))
        self._sure.add(axis)

    def _match(self, name: str) -> None:
        type = self.shapes.arguments[name]
        self._top.append(Comment(f"{name}: {type.dtype}{_describe(type.pattern)}"))
        with self._only_if(self._given(name)):
            self._check_dtype(name, type.dtype)
            self._check_rank(name, type.pattern)
            for place, item in enumerate(type.pattern):
                if item.form == "star":
                    self._match_star(name, item.axes[0], self.names.sizes(name))
                elif item.form == "group":
                    self._groups.append(
                        _Group(name, item.axes, self._size(name, place))
                    )
                elif item.broadcasts:
                    sizes = self._loose.setdefault(item.axes[0], {})
                    sizes[name] = self._size(name, place)
                elif item.form != "dots":
                    self._match_one(name, item.axes[0], self._size(name, place))
        if name in self.shapes.dotted:
            self._broadcast(name)

    def _check_dtype(self, name: str, kind: str) -> None:
        dtype = Field(self.names.tensor(name), "dtype")
        test: Expression = Binary(dtype, "==", Dtype(kind))
        if kind == "any":
            test = Unary("not", helper("is_quantized", dtype))
            kind = "an unquantised dtype"
        elif kind in _CLASSES:
            function, kind = _CLASSES[kind]
            test = helper(function, dtype)
        elif "|" in kind:
            *others, last = members(kind)
            test = self.names.is_among(name, members(kind))
            kind = f"{', '.join(others)} or {last}"
        self._require(test, f"{name} must be {kind}, but is {{}}", dtype)

    def _check_rank(self, name: str, pattern: Sequence[Item]) -> None:
        rank, most = Field(self.names.tensor(name), "rank"), len(pattern)
        least = sum(item.form in ("one", "group") for item in pattern)
        tests = [Binary(rank, ">=", least)] if least else []
        if any(item.form in ("star", "dots") for item in pattern):
            wanted = f"{least} or more"
        elif least < most:
            tests, wanted = [*tests, Binary(rank, "<=", most)], f"{least} to {most}"
        else:
            tests, wanted = [Binary(rank, "==", least)], str(least)
        if tests:
            wanted += f" dimension(s), {_describe(pattern)}"
            message = f"{name} must have {wanted}, but has {{}}"
            self._require(joined("and", tests), message, rank)

    def _size(self, name: str, place: int) -> Expression:
        tensor, pattern = self.names.tensor(name), self.shapes.arguments[name].pattern
        loose = [n for n, i in enumerate(pattern) if i.form not in ("one", "group")]
        index: Expression = place - len(pattern)
        if place in loose:
            size = Invoke(tensor, "size", (index,))
            return Either(self.has_optional(name, place), size, 1)
        if not loose or place < loose[0]:
            index = place
        elif place < loose[-1]:
            # Between two `N?`. It comes later by those before it that are there.
            before = sum(n < place for n in loose)
            spare = Binary(Field(tensor, "rank"), "-", len(pattern) - before)
            index = Binary(place - before, "+", helper("larger", spare, 0))
        return Invoke(tensor, "size", (index,))

    def _match_one(self, name: str, axis: str, size: Expression) -> None:
        known = self.names.size(axis)

        def compare(owner: str) -> None:
            message = f"{name} has size {{}} in axis {axis}, but {owner} has {{}}"
            self._require(Binary(size, "==", known), message, size, known)

        self._learn(axis, lambda: self._give(axis, size, name), compare)

    def _stretch(self, axis: str) -> None:
        """Unless something else gives its size, it is the one of these that is not 1."""
        if axis in self._sure or any(tie.axis == axis for tie in self.op.ties):
            return
        sizes = self._loose[axis]
        own = (
            Either(given[0], size, 1) if (given := self._given(name)) else size
            for name, size in sizes.items()
        )
        size = helper("stretched", Items(tuple(own)))
        unknown = [Unary("not", self._known(axis))] if axis in self._owners else []
        with self._only_if(unknown):
            self._give(axis, size, " or ".join(sizes))
        self._sure.add(axis)

    def _check_stretched(self, axis: str) -> None:
        self._declare(axis)
        known = self.names.size(axis)
        for name, size in self._loose[axis].items():
            message = f"{name} has size {{}} in axis {axis}, but it must be {{}} or 1"
            with self._only_if(self._given(name)):
                self._require(helper("stretches", size, known), message, size, known)

    def _match_shape(self, name: str) -> None:
        """An `int[]` gives the `*S` of its name."""
        sizes = self.names.scalars[name]
        self._require(
            helper("is_shape", sizes), f"{name} is {{}}, with a size below 0", sizes
        )
        self._match_star(name, name, helper("as_sizes", sizes))

    def _match_star(self, name: str, axis: str, sizes: Expression) -> None:
        known = Field(self.names.axes[axis], "sizes")

        def compare(owner: str) -> None:
            message = f"{name} has sizes {{}} in *{axis}, but {owner} has {{}}"
            self._require(helper("equal", sizes, known), message, sizes, known)

        self._learn(axis, lambda: self._give(axis, sizes, name), compare)

    def _broadcast(self, name: str) -> None:
        dots, sizes = self.names.dots, self.names.sizes(name)
        if dots in self._declared:
            known = Field(dots, "sizes")
            message = (
                f"{name} has sizes {{}} in `...`, which do not broadcast with {{}}"
            )
            self._require(helper("broadcasts", sizes, known), message, sizes, known)
        self._set(dots, call("broadcast", sizes))
        self._sure.update(self.shapes.dots)

    def _select(self) -> None:
        """Each selector cuts every part of `...` in two."""
        if not self.shapes.dots or not self.shapes.selectors:
            return
        picks = [self._picked(selector) for selector in self.shapes.selectors]
        for part in self.shapes.dots:
            picked_by = self.shapes.axes[part].picked_by
            cuts = [p if n in picked_by else Unary("~", p) for n, p in enumerate(picks)]
            within = [] if picked_by else [Field(self.names.dots, "dims")]
            dims = joined("&", [*within, *cuts])
            self._set(self.names.axes[part], call("part", part, dims))

    def _picked(self, selector: Selector) -> Variable:
        names, (dim, within) = self.names, selector
        picked = Variable("picked", "Dims")
        if dim is None:
            self._set(picked, names.held(within))
            return picked
        among: Expression = Field(names.dots, "dims")
        if within:
            own: Expression = names.spanned(within)
            if all(map(self._given, within)):
                own = Either(joined("or", [*map(names.present, within)]), own, among)
            self._set(among := Variable("among", "Dims"), own)
        label = dim if isinstance(dim, str) else "an axis of the formula"
        value: Expression = names.scalars[dim] if isinstance(dim, str) else dim
        is_list = isinstance(dim, str) and self.op.arguments[dim].type == "int[]"
        limit, who = helper("dim_limit", among), "each must" if is_list else "must"
        in_range = Require(
            helper("in_range", value, among),
            f"{label} is {{}}, but {who} be in [{{}}, {{}}]",
            (value, Unary("-", limit), Binary(limit, "-", 1)),
            index_error=True,
        )
        self._block.append(in_range)
        if is_list:
            message = f"{label} is {{}}, which names a dimension twice"
            self._require(helper("distinct", value, among), message, value)
        self._set(picked, helper("pick", value, among))
        return picked

    def _ties_and_groups(self) -> None:
        """They give each other sizes. First come those that can run on every call."""
        ties, order = list(self.op.ties), list(self.op.arguments)
        groups = sorted(self._groups, key=lambda group: order.index(group.argument))
        while True:
            tie = next((t for t in ties if sizes_used(t.size) <= self._sure), None)
            group = next((g for g in groups if self._is_ready(g, ties, groups)), None)
            if tie:
                ties.remove(tie)
                self._tie(tie)
            elif group:
                groups.remove(group)
                self._split(group)
            else:
                break
        if groups and len(ties) + len(groups) > 1:
            self._until_settled(ties, groups)
        for group in groups:
            self._split(group)
        if ties:
            self._until_settled(ties, [])

    def _is_ready(
        self, group: _Group, ties: Sequence[Tie], groups: Sequence[_Group]
    ) -> bool:
        """With a zero among its other axes any size fits, so a group has the last word."""
        told = {axis for other in groups if other is not group for axis in other.axes}
        told.update(tie.axis for tie in ties)
        open_axes = set(group.axes) - self._sure
        return len(open_axes) < 2 and told.isdisjoint(open_axes)

    def _until_settled(self, ties: Sequence[Tie], groups: Sequence[_Group]) -> None:
        """Each round runs what the sizes known so far allow."""
        rounds = len(ties) + len(groups)
        if rounds > 1:
            # In a later round, any of them may have been first.
            told = [(tie.axis, f"{tie.axis}={escaped(tie.source)}") for tie in ties]
            told += [(axis, group.argument) for group in groups for axis in group.axes]
            for axis, owner in told:
                if axis not in self._sure:
                    self._owners.setdefault(axis, {})[owner] = None
        with self._apart() as body:
            for tie in ties:
                needs = sorted(sizes_used(tie.size) - self._sure)
                with self._only_if([*map(self._known, needs)]):
                    self._tie(tie)
            for group in groups:
                for axis in (axis for axis in group.axes if axis not in self._sure):
                    self._divide_if_alone(group, axis)
        self._block += [Repeat(rounds, body)] if rounds > 1 else body

    def _tie(self, tie: Tie) -> None:
        axis, source = tie.axis, escaped(tie.source)
        size: Expression
        if isinstance(tie.size, Const):
            size = int(tie.size.value)
        else:
            self._set(size := Variable(f"wanted {axis}", "int64_t"), tie.size)
        shown = [] if str(size) == source else [size]
        wanted = f"{source}, which is {{}}" if shown else source

        def give() -> None:
            if not isinstance(size, int):
                message = f"axis {axis} cannot have the size {wanted}"
                self._require(Binary(size, ">=", 0), message, *shown)
            self._give(axis, size, f"{axis}={source}")

        def compare(owner: str) -> None:
            known = self.names.size(axis)
            message = f"{owner} has size {{}} in axis {axis}, but it must be {wanted}"
            self._require(Binary(known, "==", size), message, known, *shown)

        self._learn(axis, give, compare)

    def _product(self, axes: Sequence[str]) -> Expression:
        for axis in axes:
            self._declare(axis)
        sizes = tuple(map(self.names.size, axes))
        if len(sizes) > 1:
            return helper("product", Items(sizes))
        return sizes[0] if sizes else 1

    def _fit(self, group: _Group, axes: Sequence[str], exactly: bool) -> None:
        """Requires that these axes of the group divide its size, or make it up."""
        if axes:
            product, size = self._product(axes), group.size
            sizes = ", ".join(f"{axis}={{}}" for axis in axes)
            self._require(
                (
                    Binary(size, "==", product)
                    if exactly
                    else helper("divides", product, size)
                ),
                f"{group.argument} has size {{}} in axis ({', '.join(group.axes)}), "
                f"which does not fit {sizes}",
                size,
                *map(self.names.size, axes),
            )

    def _divide_if_alone(self, group: _Group, axis: str) -> None:
        others = [other for other in group.axes if other != axis]
        conditions = [
            *self._given(group.argument),
            Unary("not", self._known(axis)),
            *(self._known(other) for other in others if other not in self._sure),
            Unary("not", helper("is_zero", self._product(others))),
        ]
        with self._only_if(conditions):
            self._fit(group, others, exactly=False)
            rest = helper("quotient", group.size, self._product(others))
            self._give(axis, rest, group.argument)

    def _split(self, group: _Group) -> None:
        """The first unknown axis takes what is left of the size, and any other is 1."""
        open_axes = [axis for axis in group.axes if axis not in self._sure]
        told = [axis for axis in group.axes if axis in self._owners]
        with self._only_if(self._given(group.argument)):
            if open_axes:
                self._fit(group, told, exactly=False)
            rest: Expression = helper("quotient", group.size, self._product(told))
            if len(open_axes) > 1:
                self._set(variable := Variable("rest", "int64_t"), rest)
                rest = variable
            for axis in open_axes:
                unknown = [Unary("not", self._known(axis))] if axis in told else []
                with self._only_if(unknown):
                    self._give(axis, rest, group.argument)
                    if isinstance(rest, Variable) and axis != open_axes[-1]:
                        self._set(rest, 1)
            if len(told) == len(group.axes):
                self._fit(group, told, exactly=True)
            self._sure.update(group.axes)
