"""Writes the rows of the table of folds as C++ structs, for scalars and vectors alike."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from codegen.emit.cpp_body import ATOM, TYPES, Body, fold_name
from codegen.emit.render import render_part
from codegen.formula.expand import expand
from codegen.ir import build
from codegen.ir.blocked_nodes import Folded
from codegen.ir.folds import Fold, Formulas
from codegen.ir.graph import Node, find
from codegen.ir.kernel_nodes import Loop
from codegen.ir.nodes import Apply
from codegen.ops.reduce import Reduce, evaluate_over, identity_of
from codegen.plan.model import Stage
from runtime.dtypes import Kind

_BATCH = ("batch",)


@dataclass(frozen=True)
class Update:
    """Statements, and then an expression for each field."""

    lines: Sequence[str]
    values: Sequence[str]


def fold_structs(
    stages: Iterable[Stage],
    exp: str | None = None,
    blocked: Iterable[Node] = (),
    chains: Iterable[Fold] = (),
) -> str:
    """The definitions of the folds that these stages, and the `blocked` graphs, use, and of `chains`.

    A fold shifts its exponentials so that the largest is 1. `exp` names a function for them.
    """
    used: dict[tuple[Fold, Kind], None] = {}
    for stage in stages:
        loops = find(Loop, (v for effect in stage.effects for v in effect.values))
        used |= {(slot.fold, slot.kind): None for slot in stage.slots if slot.fold}
        used |= {
            (loop.fold, loop.args[0].kind): None for loop in loops if type(loop) is Loop
        }
    used |= {(fold, "float"): None for fold in chains}
    for node in find(Folded, blocked):
        used[node.fold.in_order or node.fold, node.args[0].kind] = None
    return "\n".join(fold_struct(fold, kind, exp) for fold, kind in used)


@cache
def fold_struct(fold: Fold, kind: Kind, exp: str | None = None) -> str:
    kinds = {name: fold.field_kind(name, kind) for name in fold.identity}
    known = {
        "x": _variable("x" if fold.locates or fold.scales else "xs[i]", kind, _BATCH),
        "at": _variable("at", "int"),
        "a": _variable("a", kind),
        "n": _variable(f"{TYPES[kind]}(Real(kCount))", kind),
        **{f"a_{name}": _variable(name, own) for name, own in kinds.items()},
        **{f"b_{name}": _variable(f"other.{name}", own) for name, own in kinds.items()},
    }
    return render_part(
        "fold.j2",
        fold=fold,
        name=fold_name(fold, kind),
        type=TYPES[kind],
        fields=[
            (TYPES[own], name, _FoldBody({}).expression(identity_of(fold, name, own)))
            for name, own in kinds.items()
        ],
        add=_update(fold, fold.step or fold.lift, known, exp),
        merge=_update(fold, fold.combine, known, exp),
    )


def _variable(text: str, kind: Kind, axes: Sequence[str] = ()) -> Node:
    return build.tensor(text, kind, axes)


def _update(
    fold: Fold, formulas: Formulas, known: Mapping[str, Node], exp: str | None
) -> Update:
    found = evaluate_over(formulas, known, _BATCH)
    values = dict(
        zip(found, expand(list(found.values()), {}, lambda row: True), strict=True)
    )
    names: dict[Node, str]
    names = {n: f"batch_{n.field}" for n in find(Reduce, values.values())}
    if len(values) > 1:
        names |= {v: f"new_{n}" if n in fold.identity else n for n, v in values.items()}
    body = _FoldBody(
        names, [*fold.identity, "xs", "i", "other", *["x", "a"] * fold.scales]
    )
    body.exp = exp
    texts = dict(zip(values, body.expressions(list(values.values())), strict=True))
    return Update(body.lines, [texts[field] for field in fold.identity])


class _FoldBody(Body):
    """A reduction here is one over the `kCount` elements of a batch."""

    exp: str | None = None

    def own_function(self, node: Apply) -> str | None:
        return self.exp if node.key == "exp" else None

    def leaf(self, node: Node, indices: Sequence[str]) -> str:
        return str(node.tensor_read)

    def _is_eager(self, node: Node) -> bool:
        return super()._is_eager(node) and not isinstance(node, Reduce)

    def _spell(self, node: Node) -> tuple[str, int]:
        if not isinstance(node, Reduce):
            return super()._spell(node)
        pair = {f"{part}_{node.field}": _variable(part, node.kind) for part in "ab"}
        combined = evaluate_over(node.fold.combine, pair, ())[node.field]
        term = self.function("int i", node.args[0])
        combine = self.function("{0} a, {0} b".format(TYPES[node.kind]), combined)
        return f"pairwise<kCount>({term}, {combine})", ATOM
