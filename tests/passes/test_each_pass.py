"""Each pass on a small formula: what it changes, and what it must leave."""

import pytest
from pass_support import around, backward, forward, plan

from codegen.ir.kernel_nodes import Loop
from codegen.ir.nodes import Apply, Branch, Check, Detach, Tensor
from codegen.ir.structural import Composite
from codegen.ops.access import Gather, Scatter
from codegen.ops.reduce import Reduce
from codegen.passes.order import PASSES
from codegen.pipeline import plan_file
from codegen.plan.describe import explain, explain_passes
from codegen.spec import read_text


def folds(draft):
    return sorted({node.fold.name for node in forward(Reduce, draft)})


def test_differentiate_adds_a_store_for_each_gradient():
    before, after = around("differentiate", "x * w", w="float[D]")
    assert not before.backward
    assert [store.target for store in after.backward] == ["grad x", "grad w"]
    assert [node.over for node in backward(Reduce, after)] == [("N",)]


@pytest.mark.parametrize(
    ("index", "scatters"),
    [
        ("arange(D) + k", False),
        ("D - 1 - arange(D)", False),
        ("2 * (arange(D) + k) - arange(D)", False),
        ("2 * arange(D)", True),
        ("arange(D) * arange(D)", True),
    ],
)
def test_the_gradient_of_a_shift_or_a_flip_is_a_gather(index, scatters):
    _, after = around("differentiate", f"gather(x, D, {index}, fill=0)", ", int k")
    assert bool(backward(Scatter, after)) == scatters


def test_ten_optional_steps_have_gradients_of_linear_size():
    def size(count):
        names = [f"w{n}" for n in range(count)]
        steps = "".join(f"if {w} is not None:\n  x = tanh(x * {w})\n" for w in names)
        optionals = "".join(f", Tensor? {name}" for name in names)
        tensors = "".join(f"\n    {name}: float[D]" for name in names)
        _, after = around(
            "differentiate", steps + "x", optionals, x="float[N, D]" + tensors
        )
        return len(backward(Branch, after))

    assert size(20) <= 2 * size(10) + 2


def test_save_statistics_keeps_the_last_small_value():
    before, after = around("save_statistics", "r = rsqrt(mean(x * x, D))\nx * r")
    assert [(s.label, s.type.order) for s in after.gradients.statistics] == [
        ("r", ("N",))
    ]
    assert [len(backward(Reduce, draft)) for draft in (before, after)] == [2, 1]
    assert "saved 0" in {tensor.name for tensor in backward(Tensor, after)}


def test_decompose_leaves_folds_and_gathers_of_stored_values():
    formula = "gather(softmax(detach(x), D), D, i)"
    before, after = around("decompose", formula, i="index[N]")
    assert forward(Composite, before) and forward(Detach, before)
    assert not forward(Composite, after) and not forward(Detach, after)
    assert [gather.args[0].name for gather in forward(Gather, after)] == ["x"]


def test_a_reduction_of_few_terms_is_unrolled():
    before, after = around("serialise_reductions", "amax(x, D)", x="float[N, D=3]")
    assert (folds(before), folds(after)) == (["amax"], [])
    assert [node.key for node in forward(Apply, after)] == ["maximum"] * 2


def test_a_reduction_too_large_to_store_becomes_a_loop():
    _, after = around("serialise_reductions", "amax(sum(x * y, D), M)", y="float[M, D]")
    assert folds(after) == ["amax"]
    assert [loop.fold.name for loop in forward(Loop, after)] == ["sum"]


@pytest.mark.parametrize(
    ("formula", "fused"),
    [
        ("var(x, D)", ["moments"]),
        ("mean((x - mean(x, D)) ** 2, D) + mean(x, D)", ["moments"]),
        ("softmax(x, D)", ["exp_sum"]),
        ("logsumexp(x * 2, D)", ["exp_sum"]),
        ("e = exp(x - amax(x, D))\ne / sum(e, D)", ["exp_sum"]),
        ("logsumexp(x - mean(x, D), D) + var(x, D)", ["exp_sum", "moments"]),
        ("mean(x, D) + amax(x, D)", ["amax", "sum"]),
        ("sum(exp(x - amax(x, N)), D)", ["amax", "sum"]),
        ("sum((x - mean(2 * x, D)) ** 2, D)", ["sum"]),
    ],
)
def test_fuse_folds_finds_its_patterns_and_no_others(formula, fused):
    before, after = around("fuse_folds", formula)
    assert set(folds(before)) <= {"sum", "amax"}
    assert folds(after) == fused


@pytest.mark.parametrize(
    ("formula", "passes", "in_cache"),
    [("var(x, D)", 1, None), ("logsumexp(x, D)", 1, 2), ("softmax(x, D)", 2, 3)],
)
def test_a_fused_fold_takes_one_pass(formula, passes, in_cache):
    (stage,) = plan(formula).paths[0].forward.stages
    assert len(stage.passes) == passes
    assert (stage.in_cache and len(stage.in_cache.passes)) == in_cache


def test_a_stacked_value_gets_a_store_for_each_position():
    formula = "a, b = unbind(x, D)\nstack([b, a], D)"
    before, after = around("unroll_stacked_stores", formula, x="float[N, D=2]")
    assert forward(Branch, before) and not forward(Branch, after)
    assert [store.fixed for store in after.forward] == [(("D", 0),), (("D", 1),)]


WINDOW = {"w": "float[K]", "result": "float[N, O=D - K + 1]"}


@pytest.mark.parametrize(
    ("formula", "tensors", "proven"),
    [
        ("gather(x, D, D - 1 - arange(D))", {}, True),
        ("gather(x, D, clamp(arange(D) + k, 0, D - 1))", {}, True),
        ("gather(x, D, (arange(D) + k) % D)", {}, True),
        ("sum(w * gather(x, D, arange(O) + arange(K)), K)", WINDOW, True),
        ("sum(w * gather(x, D, arange(O) + arange(K) + 1), K)", WINDOW, False),
        ("gather(x, D, arange(D) + 1)", {}, False),
        ("gather(x, D, arange(D) + k - k)", {}, False),
        # D may be 0.
        ("gather(x, D, clamp(i, 0, D - 1))", {"i": "index[N]"}, False),
    ],
)
def test_a_check_is_dropped_only_where_it_cannot_fail(formula, tensors, proven):
    before, after = around("drop_proven_checks", formula, ", int k", **tensors)
    left = [check for check in forward(Check, after) if check.fault.axis]
    assert forward(Check, before) and bool(left) != proven


def test_explain_lists_the_graph_after_each_pass():
    planned = plan("e = exp(x)\nmean(e, D)")
    text = explain_passes(planned)
    titles = [line[:-1] for line in text.splitlines() if line.endswith(":")]
    assert titles[: len(PASSES) + 1] == ["formula", *(p.__name__ for p in PASSES)]
    assert "  e%0: float[D, N] = exp(x)\n" in text
    assert "drop_proven_checks:\n  no change\n" in text
    assert text.endswith(explain(planned))


@pytest.mark.parametrize(
    ("index", "stays"),
    [
        ("arange(D) + arange(K) - 1", False),
        ("2 * arange(D) + 3 * arange(K)", False),
        ("arange(D) * arange(K)", True),
        ("minimum(arange(D) + arange(K), D - 1)", True),
    ],
)
def test_invert_windows_leaves_no_scatter_for_an_affine_index(index, stays):
    formula = f"sum(gather(x, D, {index}, fill=0) * w, K)"
    before, after = around("invert_windows", formula, w="float[K]")
    assert backward(Scatter, before) and bool(backward(Scatter, after)) == stays


def test_merge_scatters_gives_an_interpolation_one_scatter():
    formula = "gather(x, D, i) * w + gather(x, D, i + 1) * (1 - w)"
    tensors = {"i": "index[K]", "w": "float[K]", "result": "float[N, K]"}
    drafts = around("merge_scatters", formula, **tensors)
    assert [len(backward(Scatter, draft)) for draft in drafts] == [2, 1]


def test_merge_sums_drops_a_sum_over_the_batch_that_only_feeds_another():
    def sums(formula):
        _, after = around("merge_sums", formula, x="float[B, H, Q, K]", w="float[H]")
        return sorted(node.over for node in backward(Reduce, after))

    assert sums("x + w * abs(arange(Q) - arange(K))") == [("B", "Q", "K")]
    assert sums("x + exp(w * arange(Q))") == [("B", "K"), ("Q",)]


def test_a_write_checks_its_indices_first_and_needs_no_copy():
    (planned,) = plan_file(
        read_text(
            "- func: f(Tensor(a!) x, Tensor t, Tensor i) -> ()\n"
            '  tensors: {x: "float[N, D]", t: "float[V, D]", i: "index[N]"}\n'
            "  compute: x[...] = x * gather(t, V, i)\n"
        )
    )
    program = planned.paths[0].forward
    assert [stage.kind for stage in program.stages] == ["check", "map"]
    assert not program.temporaries
