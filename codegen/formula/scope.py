"""The state of one run through a formula: its names, and what is known to hold."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING

from codegen.errors import Location
from codegen.formula import logic
from codegen.formula.extents import Extents, unbroadcast
from codegen.formula.kinds import Choice
from codegen.formula.op import Requirement, Selector, Shapes
from codegen.formula.patterns import narrowed_types
from codegen.formula.syntax import FormulaError
from codegen.formula.values import (
    DimList,
    DtypeValue,
    Maybe,
    Option,
    Reported,
    StringArgument,
    Value,
)
from codegen.ir import build
from codegen.ir.graph import Names, Node, tensors_read, walk
from codegen.ir.nodes import (
    Apply,
    Bits,
    Cast,
    Fault,
    IsInteger,
    Present,
    Scalar,
    Tensor,
)
from codegen.spec.model import OPTIONS, Entry, is_unit
from runtime.dtypes import DTYPES, Kind

if TYPE_CHECKING:
    from codegen.formula.assignments import Assignment
    from codegen.formula.loops import Stepper

_SCALAR_KINDS: dict[str, Kind] = {
    "bool": "bool",
    "int": "int",
    "SymInt": "int",
    "float": "float",
}


def without_units(tensor: Node) -> Node:
    """As a formula sees it: at the one position of each bare `1`."""
    # The operations import the evaluator, which imports this.
    from codegen.ops.access import gathered

    at = {axis: build.const(0) for axis in tensor.axes if is_unit(axis)}
    return gathered(tensor, at) if at else tensor


def _segments() -> ModuleType:
    # It imports the operations too.
    from codegen.formula import segments

    return segments


def _float4() -> ModuleType:
    from codegen.ops import float4

    return float4


class Scope:
    """`integers` has the answer to each `Choice` of kind that is made."""

    def __init__(
        self,
        entry: Entry | None,
        shapes: Shapes,
        facts: Sequence[Node],
        integers: Mapping[Node, bool] | None = None,
    ) -> None:
        self.shapes, self.integers = shapes, integers or {}
        # The numbers that are taken for floats, since their choice is not made.
        self.open_kinds: dict[Node, Choice] = {}
        # In a size or a check there are no paths, so a power is an integer or an error.
        self.integer_powers = False
        self.extents = Extents(shapes)
        self.unbroadcast = unbroadcast(shapes.selectors)
        is_broadcast = build.negate(self.unbroadcast) in facts
        self.narrowed = narrowed_types(shapes) if is_broadcast else {}
        # The selectors that would give each value the shape that it has in torch.
        self.wanted_selectors: dict[Selector, None] = {}
        # Whether an `if` between values of different shapes gets a path for each.
        self.splits_on_shapes = True
        self.places: dict[Node, Location] = {}
        # The hidden axes on either side of a `narrow`, with their sizes.
        self.gaps: dict[str, Node] = {}
        # The nodes that look along a whole jagged axis, but keep to each segment.
        self.segment_wise: set[Node] = set()
        arguments = entry.signature.arguments if entry else ()
        self.arguments = {a.name.value: a for a in arguments}
        self.variables = {name: self.argument(name) for name in self.arguments}
        self.facts = list(facts)
        # The conditions of the enclosing `if`s that became run-time choices.
        self.guards: list[Node] = []
        self.requirements: list[Requirement] = []
        self.writes: dict[str, Node] = {}
        # Those that are written only in part.
        self.updated: set[str] = set()
        self.names: Names = {}
        self.assignments: list[Assignment] = []
        # Counts the operations that need a pass over memory of their own.
        self.passes = 0
        # The loop around the statement at hand, and whether one that is written out is.
        self.loop: Stepper | None = None
        self.repeats = False
        # In a gradient, an `any` tensor is known to be floating.
        self.computes_on_any = False
        self.errors: list[FormulaError] = []
        # A condition had a mistake, and may have been the one that guards an optional.
        self.lacks_facts = False
        # In a size or a check, a name that a tensor and an axis share is the axis.
        self.reads_tensors = True
        # The arguments whose class this path has narrowed.
        self.settled: Collection[str] = ()
        # The stream of each draw, by its call and the count of statements run before it.
        self.may_draw = False
        self.streams: dict[object, int] = {}
        self.statements = 0
        self._dtypes: dict[Node, str | None] = {}

    def argument(self, name: str) -> Value:
        argument = self.arguments[name]
        if argument.type == "str":
            return StringArgument(name)
        if argument.type.endswith("[]"):
            return DimList(name)
        if argument.type == "ScalarType":
            return DtypeValue(f"@{name}")
        if argument.type in OPTIONS:
            return Option(name)
        node: Node
        if cutting := [each for each in self.shapes.jagged if each.offsets == name]:
            node = _segments().starts(cutting[0])
        elif argument.type == "Tensor":
            node = self.stored(name)
            if name in self.shapes.packed:
                node = _float4().unpacked(node, self.shapes.packed[name])
        elif argument.type == "Scalar":
            is_integer = IsInteger(name)
            kind: Kind = "int" if self.integers.get(is_integer) else "float"
            node = Scalar(name, kind)
            if is_integer not in self.integers:
                self.open_kinds[node] = Choice(is_integer, f"{name} must be an integer")
        else:
            node = Scalar(name, _SCALAR_KINDS[argument.type])
        return Maybe(node, Present(name)) if argument.optional else node

    def stored(self, name: str) -> Node:
        """A tensor argument as its memory holds it."""
        type = self.narrowed.get(name) or self.shapes.arguments[name]
        return without_units(
            build.tensor(name, self.shapes.kind(type.dtype), type.axes)
        )

    def as_stored(self, name: str, node: Node) -> Node:
        """A value for `name`, a tensor of 4-bit floats, as its memory would hold it."""
        return _float4().packed(node, self.shapes.packed[name])

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Notes a mistake inside, and goes on after the block."""
        try:
            yield
        except FormulaError as error:
            self.errors.append(error)
        except Reported:
            pass

    @property
    def counter(self) -> str | None:
        return self.loop.counter if self.loop else None

    def certain(self, claim: Node) -> bool:
        return logic.certain([*self.facts, *self.guards], claim)

    @contextmanager
    def assuming(self, condition: Node) -> Iterator[None]:
        self.guards.append(condition)
        try:
            yield
        finally:
            self.guards.pop()

    def _unless_skipped(self, ok: Node) -> Node:
        return build.any_of([build.negate(build.all_of(self.guards)), ok])

    def checked(
        self, node: Node, ok: Node, fault: Fault, only_if: Node = build.TRUE
    ) -> Node:
        """`only_if` leaves elements unchecked, as lying outside every segment does."""
        if self.shapes.jagged and not ok.uniform:
            only_if = build.all_of([only_if, _segments().inside(self, ok.axes)])
        ok = build.any_of([build.negate(only_if), ok])
        return build.check(node, self._unless_skipped(ok), fault)

    def met(self, node: Node) -> Node:
        """With what it holds over segments read at each element's own segment."""
        return _segments().met(self, node) if self.shapes.jagged else node

    def require(self, ok: Node, message: str, index_error: bool = False) -> None:
        requirement = Requirement(self._unless_skipped(ok), message, index_error)
        if requirement not in self.requirements:
            self.requirements.append(requirement)

    def is_plain(self, node: Node) -> bool:
        """Whether it has all of `...`, and no other axis."""
        dots = frozenset(self.shapes.dots)
        return node.axes <= dots and self.extents.of(node).keys() == dots

    def row_major(self, node: Node) -> tuple[str, ...]:
        """Its axes, in the order of an argument that it reads, if one has them all."""
        read = tensors_read([node])
        for name, type in self.shapes.arguments.items():
            if name in read and node.axes <= type.axes:
                return tuple(axis for axis in type.order if axis in node.axes)
        return self.shapes.ordered(node.axes)

    def dtype(self, root: Node) -> str | None:
        """The dtype that a value keeps because it was only moved, or just cast."""
        return self._dtype(root, self._dtypes, of_floats=False)

    def stored_dtype(self, root: Node) -> str | None:
        """The same, where the elements of float tensors keep theirs too."""
        return self._dtype(root, {}, of_floats=True)

    def _dtype(
        self, root: Node, known: dict[Node, str | None], of_floats: bool
    ) -> str | None:
        for node in walk([root], lambda node: node not in known):
            if node not in known:
                known[node] = self._own_dtype(node, known, of_floats)
        return known[root]

    def _own_dtype(
        self, node: Node, known: Mapping[Node, str | None], of_floats: bool
    ) -> str | None:
        match node:
            case Tensor() if type := self.shapes.arguments.get(node.name):
                keeps = of_floats or type.dtype == "any" or node.kind == "int"
                return f"@{node.name}" if keeps else None
            case Cast():
                return node.dtype
            case Apply():
                return node.primitive.gives
            case Bits():
                return f"@{node.name}"
        items = (i for i in node.moved if isinstance(i, Bits) or not i.uniform)
        found = [known[item] for item in items]
        classes = {dtype and self.shapes.dtype_class(dtype) for dtype in found}
        alike = len(classes) == 1 and classes <= {*DTYPES, "any"}
        return found[0] if alike or len(set(found)) == 1 else None

    def any_source(self, node: Node) -> str | None:
        """The `any` argument whose elements `node` holds."""
        dtype = None if self.computes_on_any else self.dtype(node)
        if not dtype:
            return None
        return dtype[1:] if self.shapes.dtype_class(dtype) == "any" else None
