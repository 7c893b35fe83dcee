"""The plans that a kernel's author would accept."""

import functools

import pytest
from serving_support import FILES

from codegen.passes.order import drafts
from codegen.passes.verify import draft_problems, stage_problems
from codegen.pipeline import plan_file
from codegen.plan.describe import explain, explain_passes
from codegen.slips import find_slips
from codegen.spec import read_file


@functools.cache
def plans():
    return {plan.op.name: plan for file in FILES for plan in plan_file(read_file(file))}


def kinds(program):
    return [stage.kind for stage in program.stages if stage.kind != "check"]


def test_every_pass_leaves_a_sound_graph_and_no_entry_has_a_slip():
    for plan in plans().values():
        for path in plan.op.paths:
            for name, draft in drafts(plan.op, path):
                assert not list(draft_problems(draft)), (plan.op.name, name)
        assert not [p for stage in plan.cpu_stages for p in stage_problems(stage)]
        assert explain(plan) in explain_passes(plan)
    assert not find_slips(plans().values())


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("reshape_and_cache", "write"),
        ("concat_and_cache_latent", "write"),
        ("norm_rotate_and_cache", "write"),
        ("rotary_embedding", "map"),
        ("embedding_bag", "segments"),
        ("jagged_softmax", "segments"),
        ("jagged_to_padded", "map"),
        ("padded_to_jagged", "segments"),
        ("statistics", "segments"),
    ],
)
def test_the_forward_is_one_kernel_with_no_temporary(name, kind):
    program = plans()[name].paths[0].forward
    assert (kinds(program), program.temporaries) == ([kind], ())


@pytest.mark.parametrize("name", ["split_and_norm", "next_token_logp", "concat_keys"])
def test_parts_are_views_and_their_gradients_no_scatters(name):
    (path,) = plans()[name].paths
    stages = (*path.forward.stages, *path.backward.stages)
    operands = [operand for stage in stages for operand in stage.operands]
    assert "scatter" not in kinds(path.backward) and any(o.cuts for o in operands)
    assert all(o.indexed in ((), ("V",)) for o in operands)
    assert all(len(each.type.axes) < 2 for each in path.backward.temporaries)


@pytest.mark.parametrize("name", ["jagged_softmax", "jagged_to_padded", "segment_csr"])
def test_a_jagged_gradient_is_one_kernel(name):
    for path in plans()[name].paths:
        assert (kinds(path.backward), path.backward.temporaries) == (["segments"], ())


def test_old_values_are_copied_only_as_far_as_they_are_read():
    program = plans()["rowwise_adagrad"].paths[0].forward
    assert [each.type.axes for each in program.temporaries] == [{"N"}]
