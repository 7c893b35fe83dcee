"""Names a recording's axes, and turns its terms into nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import sympy

from codegen.tracing.axes import Axis, Dim, atoms, flat
from codegen.tracing.nodes import Node, Nodes
from codegen.tracing.recording import Recording
from codegen.tracing.sizes import Number
from codegen.tracing.subject import legal_name
from codegen.tracing.terms import Over, Term, reachable

_SPARE_LETTERS = "MKCEJLPQRSUV"
_MOST_UNBOUND = 16


class Lowering:
    def __init__(self, recording: Recording, taken: set[str]) -> None:
        self._space, self._taken = recording.space, taken
        self.nodes = Nodes(self._symbol_name)
        self.axis_names: dict[Axis, str] = {}
        # The axis of an argument that gives each unknown size.
        self.owners: dict[sympy.Symbol, Axis] = {}
        self._lowered: dict[Term, Node] = {}
        self._unpacked: dict[Term, tuple[Sequence[Axis], int]] = {}
        given = flat(dim for value in recording.tensors.values() for dim in value.dims)
        for axis in given:
            if self._space.sizes.is_free(size := self._space.size((axis,))):
                self.owners.setdefault(size, axis)
        for axis in given:
            self.axis_name(axis)

    def axis_name(self, axis: Axis) -> str:
        if axis not in self.axis_names:
            wish, sizes = axis.wish, self._space.sizes
            own = self._space.size((axis,))
            held = [
                n for size, n in sizes.names.items() if sizes.simplified(size) == own
            ]
            if held and not own.is_number:
                wish = "".join(word.capitalize() for word in held[0].split("_")) or wish
            if wish in self._taken and len(wish) == 1:
                wish = next((c for c in _SPARE_LETTERS if c not in self._taken), wish)
            self.axis_names[axis] = legal_name(wish, self._taken)
        return self.axis_names[axis]

    def _symbol_name(self, symbol: sympy.Symbol) -> str:
        arguments = self._space.sizes.arguments
        return arguments.get(symbol) or self.axis_name(self.owners[symbol])

    def number(self, value: Number) -> Node:
        is_symbolic = isinstance(value, sympy.Basic)
        return self.nodes.number(
            self._space.sizes.simplified(value) if is_symbolic else value
        )

    def lower(self, roots: Sequence[Term]) -> list[Node]:
        terms = reachable(roots)
        self._find_splits(term for term in terms if term.op == "narrow")
        self._find_unbinds(term for term in terms if term.op == "gather")
        for term in terms:
            node = self._lowered[term] = self._node(term)
            node.wish = node.wish or term.name
        return [self._lowered[root] for root in roots]

    def _cuts(self, terms: Iterable[Term]) -> Iterable[list[Term]]:
        by_source = defaultdict(list)
        for term in terms:
            by_source[term.args[0], atoms(term.args[1])].append(term)
        return by_source.values()

    def _find_splits(self, narrows: Iterable[Term]) -> None:
        """Slices that tile an axis are one `split`."""
        sizes, size = self._space.sizes, self._space.size
        for cuts in self._cuts(narrows):
            tiles, reached = list[Term](), 0
            while starting := [
                cut
                for cut in cuts
                if cut not in tiles and sizes.are_equal(cut.args[2].args[0], reached)
            ]:
                tiles.append(starting[0])
                reached += size(starting[0].args[3])
            if len(tiles) > 1 and sizes.are_checked_equal(
                reached, size(cuts[0].args[1])
            ):
                parts = [tile.args[3] for tile in tiles]
                self._unpacked |= {tile: (parts, p) for p, tile in enumerate(tiles)}

    def _find_unbinds(self, gathers: Iterable[Term]) -> None:
        """Reads at constant positions of a short, fixed axis are one `unbind`."""
        for term in gathers:
            count, index = self._space.size(term.args[1]), term.args[2]
            if index.op == "number" and not term.keywords and count.is_number:
                place = self._space.sizes.simplified(index.args[0])
                if (
                    place.is_number
                    and 1 < count <= _MOST_UNBOUND
                    and 0 <= place < count
                ):
                    self._unpacked[term] = ([], int(place))

    def _axes(self, dim: Dim) -> list[Node]:
        return [self.nodes(self.axis_name(axis)) for axis in atoms(dim)]

    def _operands(self, given: Any) -> list[Node]:
        make = self.nodes
        if isinstance(given, Term):
            return [self._lowered[given]]
        if isinstance(given, Over):
            return self._axes(given.axes)
        if isinstance(given, list):
            return [make("[]", *(self._lowered[each] for each in given))]
        if isinstance(given, tuple):
            axes = self._axes(given)
            return axes if len(axes) == 1 else [make("()", *axes)]
        return [make(given)]

    def _node(self, term: Term) -> Node:
        make = self.nodes
        if term.op == "number":
            return self.number(term.args[0])
        if term.op == "argument":
            return make(term.args[0])
        if term.op == "position":
            steps = [(make("arange", each), each) for each in self._axes(term.args[0])]
            return reduce(
                lambda total, step: make("add", make("mul", total, step[1]), step[0]),
                steps[1:],
                steps[0][0],
            )
        if term in self._unpacked:
            parts, place = self._unpacked[term]
            args = [
                n for each in (*term.args[:2], *parts) for n in self._operands(each)
            ]
            count = len(parts) or self._space.size(term.args[1])
            whole = make("split" if parts else "unbind", *args)
            return make("item", whole, make(str(place)), make(str(count)))
        args = [node for each in term.args for node in self._operands(each)]
        args += [
            make("=", make(k), *self._operands(v)) for k, v in term.keywords.items()
        ]
        if term.op == "item":
            return make("item", *args, make("2"))
        if term.op == "float":
            return make("mul", make("1.0"), *args)
        # Torch computes `2 / x` as `x.reciprocal() * 2`.
        if term.op == "mul" and len(args) == 2 and term.args[1].op == "number":
            if args[0].op == "reciprocal" and not args[0].wish:
                return make("div", args[1], *args[0].args)
        return make(term.op, *args)
