"""What a group does in each pass, still over the graph's own nodes."""

from __future__ import annotations

from collections.abc import Sequence

from codegen.formula.op import Shapes
from codegen.ir import build
from codegen.ir.folds import Fold
from codegen.ir.graph import Names, Node, walk
from codegen.ir.kernel_nodes import Load, SlotValue
from codegen.ir.structural import Produced
from codegen.ops.select import add_appending
from codegen.passes.draft import Store
from codegen.plan.grouping import Group
from codegen.plan.model import Action, Effect, Operand, Slot


class Effects:
    """Each value that the group produces adds its own; `operands` numbers the memory."""

    def __init__(
        self, group: Group, shapes: Shapes, names: Names, operands: dict[Operand, int]
    ) -> None:
        self.group, self.shapes, self.names = group, shapes, names
        self.operands = operands
        self.passes: list[list[Effect]] = [[]]
        self.last_row: list[Effect] = []
        self.slots: list[Slot] = []
        # The slot and field that hold each reduction, once its pass is over.
        self.totals: dict[Node, SlotValue] = {}
        self._accumulators: dict[tuple[Fold, tuple[Node, ...]], int] = {}
        for node in group.produces:
            node.add_effects(self)
        if all(node.shares_stage for node in group.produces):
            self._add_stores()

    @property
    def only_store(self) -> Store:
        (store,) = self.group.stores
        return store

    def add(
        self,
        number: int,
        action: Action,
        target: int,
        *values: Node,
        guard: Node = build.TRUE,
    ) -> None:
        """Adds an effect to the pass of that number."""
        self.passes += [[] for _ in range(number + 1 - len(self.passes))]
        self.passes[number].append(Effect(action, target, values, guard))

    def number(self, operand: Operand) -> int:
        return self.operands.setdefault(operand, len(self.operands))

    def load(self, operand: Operand, indices: Sequence[Node] = ()) -> Node:
        return Load(self.number(operand), operand.kind, tuple(indices))

    def written(self, store: Store) -> int:
        kind = store.value.kind
        return self.number(
            Operand(
                store.target, kind, "write", store.axes, store.fixed, (), store.cuts
            )
        )

    def accumulate(
        self, node: Produced, fold: Fold, field: str, inputs: tuple[Node, ...]
    ) -> int:
        """Returns the number of the fold's slot."""
        if (fold, inputs) not in self._accumulators:
            self._accumulators[fold, inputs] = len(self.slots)
            self.add(self.group.produces[node], "accumulate", len(self.slots), *inputs)
            name = self.names.get(node) if fold.result else None
            self.slots.append(Slot(name or fold.name, inputs[0].kind, fold))
        slot = self._accumulators[fold, inputs]
        self.totals[node] = SlotValue(slot, field, node.kind)
        return slot

    def _add_stores(self) -> None:
        group, last = self.group, len(self.passes) - 1
        by_row = [s for s in group.stores if group.produces and s.space == group.kept]
        by_element = [store for store in group.stores if store not in by_row]
        newest = {node for node, number in group.produces.items() if number == last}
        last += not newest.isdisjoint(walk(store.value for store in by_element))
        for store in by_element:
            if store.mask:
                add_appending(self, store.target, store.value, store.mask)
            else:
                self.add(
                    last, "store", self.written(store), store.value, guard=store.guard
                )
        for spread in group.spreads:
            target = self.number(Operand(spread.target, "float", "spread", spread.axes))
            self.add(last, "spread", target, spread.value)
        self.last_row = [
            Effect("store", self.written(s), (s.value,), s.guard) for s in by_row
        ]
