"""Nodes are typed and shared, a lacking trait is loud, and the verifier catches mistakes."""

from dataclasses import replace
from typing import get_args

import pytest
from pass_support import around, plan

from codegen.ir import build
from codegen.ir.folds import SUM
from codegen.ir.graph import Node, node_kind
from codegen.ir.kernel_nodes import Counter, SlotValue
from codegen.ir.nodes import Apply, Const, Detach, Where
from codegen.ir.structural import AnyNode, Produced
from codegen.ops.access import gathered
from codegen.ops.reduce import reduced
from codegen.passes.verify import draft_problems, stage_problems

X = build.tensor("x", "float", "ND")
ONE = build.const(1)


def test_equal_nodes_are_one_object():
    assert reduced(SUM, build.apply("exp", X), "D") is reduced(
        SUM, Apply("exp", (X,)), "D"
    )
    assert len({Const(1), Const(1.0), Const(True), Const(0.0), Const(-0.0)}) == 5
    assert Const(float("nan")) is Const(float("nan"))


def test_a_structural_kind_that_lacks_a_trait_fails_where_it_is_declared():
    with pytest.raises(TypeError, match="Sort lacks add_effects, gradient, in_torch"):

        @node_kind
        class Sort(Produced):
            args: tuple[Node, ...]


def test_the_union_that_mypy_exhausts_holds_every_kind():
    kinds, pending = [], [Node]
    while pending:
        kinds.append(pending.pop())
        pending += kinds[-1].__subclasses__()
    declared = [kind for kind in kinds if kind.__match_args__]
    assert len(declared) > 25
    assert [kind for kind in declared if not issubclass(kind, get_args(AnyNode))] == []


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (Apply("add", (X, ONE)), "takes ['float', 'float']"),
        (Where((X, X, X)), "takes ['bool'"),
        (build.tensor("y", "float", "M"), "axes that result lacks"),
        (Counter(1, (ONE,)), "outside its loop"),
        (SlotValue(0, None, "float"), "outside a stage"),
        (Detach((X,)), "not decomposed"),
        (gathered(build.apply("exp", X), {"D": ONE}), "not in memory"),
    ],
)
def test_the_verifier_finds_a_planted_mistake_in_a_graph(value, words):
    _, draft = around("decompose", "x")
    planted = replace(draft, forward=(replace(draft.forward[0], value=value),))
    assert words in "".join(draft_problems(planted))


def test_the_verifier_finds_a_planted_mistake_in_a_stage():
    (stage,) = plan("x / sum(x, D)").paths[0].forward.stages
    assert not list(stage_problems(stage))
    swapped = replace(stage, passes=stage.passes[::-1])
    assert "read before it is set" in "".join(stage_problems(swapped))
    assert "does not visit" in "".join(stage_problems(replace(stage, looped=())))
