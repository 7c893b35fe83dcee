"""What every node of a graph has, and how graphs are walked and rewritten.

Equal nodes are one object, so sharing is free and `is` compares formulas. The kinds of
node are in `nodes.py`, and those that look along an axis in `codegen/ops/`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform
from weakref import WeakValueDictionary

from codegen.ir.effort import spend
from runtime.dtypes import Kind

Axes = frozenset[str]
NO_AXES: Axes = frozenset()

_interned: WeakValueDictionary[tuple[type, Hashable], Any] = WeakValueDictionary()


class Node:
    """A value of one `kind` at each position of its `axes`.

    A subclass lists its fields, with `args` last, and is built from them in that order.
    Its kind and axes follow from them. The traits' defaults suit a pointwise operation.
    """

    __match_args__: ClassVar[tuple[str, ...]] = ()

    args: tuple[Node, ...] = ()
    kind: Kind
    axes: Axes
    # Whether it holds only scalars and sizes, so that the host computes it once a call.
    uniform: bool

    may_be_uniform: ClassVar[bool] = True
    # Whether it lives in memory, and so is indexed and not recomputed.
    is_stored: ClassVar[bool] = False

    def typing(self) -> tuple[Kind, Axes]:
        return self.args[0].kind, axes_of(self.args)

    def operand_kinds(self) -> Sequence[Kind | None]:
        """The kind that each of `args` must have; None admits any."""
        return [self.kind] * len(self.args)

    @property
    def looks_along(self) -> Iterable[str]:
        """The axes whose size, or other positions, its value depends on."""
        return ()

    @property
    def summed(self) -> Axes:
        """The axes that its operands have and it does not, whatever their sizes."""
        return NO_AXES

    @property
    def moved(self) -> tuple[Node, ...]:
        """The operands whose elements it passes on unchanged, if that is all it does."""
        return ()

    @property
    def keeps_integers(self) -> bool:
        """Whether integer operands would stay integers in it."""
        return bool(self.moved)

    @property
    def tensor_read(self) -> str | None:
        return None

    @property
    def is_worth_saving(self) -> bool:
        """Whether a forward should keep it, if it is small, for a gradient that reads it."""
        return False

    def narrowed(self, at: Mapping[str, Node]) -> tuple[Node, Mapping[str, Node]]:
        """For a stored value: a smaller one and its indices, with the same elements `at`."""
        return self, at

    def __new__(cls, *fields: Any) -> Self:
        return cls._intern(fields, fields)

    @classmethod
    def _intern(cls, identity: Hashable, fields: tuple[Any, ...]) -> Self:
        spend(3)
        node: Self | None = _interned.get((cls, identity))
        if node is None:
            node = object.__new__(cls)
            vars(node).update(zip(cls.__match_args__, fields, strict=True))
            node.kind, node.axes = node.typing()
            node.uniform = cls.may_be_uniform and all(a.uniform for a in node.args)
            _interned[cls, identity] = node
        return node

    @property
    def attributes(self) -> dict[str, Any]:
        """Its fields, less `args`."""
        return {n: getattr(self, n) for n in self.__match_args__ if n != "args"}

    def with_args(self, args: Sequence[Node]) -> Self:
        """The same operation on other operands, not simplified."""
        args = tuple(args)
        if args == self.args:
            return self
        return type(self)(*self.attributes.values(), args)

    def __repr__(self) -> str:
        fields = "".join(f" {value!r}" for value in self.attributes.values())
        return f"<{type(self).__name__}{fields}: {self.kind}{sorted(self.axes)}>"


N = TypeVar("N", bound=Node)


@dataclass_transform(eq_default=False)
def node_kind(cls: type[N]) -> type[N]:
    """Declares a kind of node. One that lacks a trait fails here, at import."""
    members = inspect.getmembers(cls)
    if lacking := [n for n, m in members if getattr(m, "__isabstractmethod__", False)]:
        raise TypeError(f"{cls.__name__} lacks {', '.join(lacking)}")
    setattr(cls, "__match_args__", tuple(inspect.get_annotations(cls)))  # noqa: B010
    return cls


def axes_of(nodes: Iterable[Node]) -> Axes:
    return NO_AXES.union(*[node.axes for node in nodes])


def walk(
    roots: Iterable[Node], enter: Callable[[Node], bool] | None = None
) -> Iterator[Node]:
    """Each node once, arguments first. Goes below a node only if `enter` agrees."""
    seen: set[Node] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, ready = pending.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            if enter is None or enter(node):
                pending += [(arg, False) for arg in reversed(node.args)]
    spend(len(seen))


def find(kind: type[N], roots: Iterable[Node]) -> list[N]:
    return [node for node in walk(roots) if isinstance(node, kind)]


Rule = Callable[[Node, tuple[Node, ...]], Node]
Names = dict[Node, str]


def rewrite(
    roots: Sequence[Node],
    rule: Rule,
    names: Names | None = None,
    enter: Callable[[Node], bool] | None = None,
) -> list[Node]:
    """Maps `rule(node, rewritten arguments)` over a graph. Names follow their nodes."""
    done: dict[Node, Node] = {}
    for node in walk(roots, enter):
        entered = enter is None or enter(node)
        args = tuple([done[arg] for arg in node.args]) if entered else node.args
        done[node] = rule(node, args)
        if names is not None and node in names:
            names.setdefault(done[node], names[node])
    return [done[root] for root in roots]


def tensors_read(roots: Iterable[Node]) -> list[str]:
    return list(dict.fromkeys(filter(None, (node.tensor_read for node in walk(roots)))))
