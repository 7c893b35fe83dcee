"""What the passes work on: one path of an op, on its way to stages."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from codegen.formula.op import Op, Path
from codegen.ir import build
from codegen.ir.graph import Axes, Names, Node, Rule, rewrite
from codegen.plan.model import Gradients


@dataclass(frozen=True)
class Store:
    """Puts `value` into the tensor `target`, if `guard`, at all positions of `axes`.

    With a `mask`, `axes` are walked in order and the true elements are appended.
    """

    target: str
    axes: tuple[str, ...]
    value: Node
    guard: Node = build.TRUE
    mask: Node | None = None
    fixed: tuple[tuple[str, int], ...] = ()

    @property
    def space(self) -> Axes:
        return frozenset(self.axes)

    @property
    def roots(self) -> list[Node]:
        return [self.value, self.mask] if self.mask else [self.value]


def roots_of(stores: Iterable[Store]) -> list[Node]:
    return [root for store in stores for root in store.roots]


def with_roots(stores: Iterable[Store], roots: Iterable[Node]) -> tuple[Store, ...]:
    new = iter(roots)
    return tuple(replace(s, value=next(new), mask=s.mask and next(new)) for s in stores)


@dataclass(frozen=True)
class Draft:
    """Passes add to `names`, so that a user's name follows its value."""

    op: Op
    path: Path
    names: Names
    forward: tuple[Store, ...]
    backward: tuple[Store, ...] = ()
    gradients: Gradients = Gradients({}, {}, (), (), {})
    # Whether only what a kernel can compute is left.
    decomposed: bool = False

    @staticmethod
    def of(op: Op, path: Path) -> Draft:
        results = (
            Store(name, r.order if r.mask else r.type.order, r.value, mask=r.mask)
            for name, r in zip(op.result_names, path.results, strict=True)
            if r.value
        )
        writes = (
            Store(n, op.shapes.arguments[n].order, v) for n, v in path.writes.items()
        )
        return Draft(op, path, dict(path.names), (*results, *writes))

    def is_small(self, node: Node) -> bool:
        return is_small(node, self.op, self.path)

    def mapped(self, change: Callable[[Sequence[Node]], Iterable[Node]]) -> Draft:
        """With the graphs of the forward changed together, and those of the backward."""
        return replace(
            self,
            forward=with_roots(self.forward, change(roots_of(self.forward))),
            backward=with_roots(self.backward, change(roots_of(self.backward))),
        )

    def rewritten(self, rule: Rule) -> Draft:
        return self.mapped(lambda roots: rewrite(roots, rule, self.names))


def is_small(node: Node, op: Op, path: Path) -> bool:
    """Whether storing `node` takes no more memory than one of the op's tensors."""
    types = [*op.shapes.arguments.values(), *(r.type for r in path.results)]
    return not node.axes or any(node.axes <= type.axes for type in types)
