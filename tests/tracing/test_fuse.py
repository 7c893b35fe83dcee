"""`fuse`. Most tests put the plain-torch formula in place of the build, and count builds."""

import copy
import pickle
from types import SimpleNamespace

import originals_to_trace as originals
import pytest
import torch
from corpus import CASES
from torch import nn, randn
from tracing_support import assert_agrees, built, outcome, state

from codegen import TraceError, fuse
from codegen.tracing import fusing
from codegen.tracing.verification import plain_torch


@pytest.fixture
def builds(monkeypatch):
    texts = []

    def unbuilt(text):
        texts.append(text)
        formula = plain_torch(text)
        return SimpleNamespace(**{formula.__name__: formula})

    monkeypatch.setattr(fusing, "loads", unbuilt)
    monkeypatch.setattr(fusing, "_fused_class", fusing._fused_class.__wrapped__)
    fusing._built.cache_clear()
    yield texts
    fusing._built.cache_clear()


def test_it_builds_again_only_for_a_new_rank(builds):
    fused = fuse(originals.rms_norm)
    assert not builds and fused.__name__ == "rms_norm"
    for shape, dtype in [
        ((4, 6), torch.float32),
        ((1, 9), None),
        ((3, 5), torch.float64),
    ]:
        inputs = randn(shape, dtype=dtype), randn(shape[-1], dtype=dtype)
        assert_agrees(fused(*inputs), originals.rms_norm(*inputs))
    x, weight = randn(2, 3), randn(3)
    assert_agrees(fused(weight=weight, x=x), originals.rms_norm(x, weight))
    assert len(builds) == 1
    fused(randn(2, 3, 4), randn(4))
    assert len(builds) == len(fused.entries) == 2


def test_a_number_can_change_without_a_build(builds):
    fused, x = fuse(originals.attention_weights), randn(3, 4)
    for temperature in (0.5, 2.0, 7.0):
        assert_agrees(
            fused(x, temperature), originals.attention_weights(x, temperature)
        )
    assert len(builds) == 1


def test_each_side_of_a_branch_gets_an_entry(builds):
    def function(x, dim):
        return x.sum(dim) if len(x) > 3 else x.mean(dim)

    fused = fuse(function)
    for rows, dim in [(5, 0), (2, 0), (6, 0), (1, 0), (5, 1), (3, 0)]:
        x = randn(rows, 4)
        assert_agrees(fused(x, dim), function(x, dim))
    assert len(builds) == 3


def test_nested_arguments_and_results_keep_their_form(builds):
    @fuse
    def function(x, pair, *more, scale=None):
        return {"sum": x + pair[0] * pair[1], "rest": [None, more[0] - x]}

    a, b, c, d = randn(4, 3)
    assert_agrees(function(a, (b, c), d), function.unfused(a, (b, c), d))


def test_a_fused_module_shares_all_state_with_the_original(builds):
    module = nn.BatchNorm1d(3)
    twin, fused = copy.deepcopy(module), fuse(module)
    assert isinstance(fused, nn.BatchNorm1d)
    assert [*fused.state_dict()] == [*module.state_dict()]
    for is_training in (True, False, True):
        module.train(is_training), twin.train(is_training)
        inputs = [randn(5, 3)]
        assert_agrees(
            outcome(fused, inputs, state(module)), outcome(twin, inputs, state(twin))
        )
    assert len(builds) == 2


def test_a_changed_attribute_or_global_is_seen(builds, monkeypatch):
    gate, scaled, x = fuse(originals.Gate()), fuse(originals.scaled), randn(2, 6)
    gate(x, x), scaled(x)
    gate.slope = 3.0
    monkeypatch.setattr(originals, "SCALE", 5.0)
    assert_agrees(gate(x, x), originals.Gate.forward(gate, x, x))
    assert_agrees(scaled(x), x * 5)


def test_it_decorates_methods_and_classes_and_sees_through_itself(builds):
    @fuse
    class Inner(nn.Module):
        def forward(self, x):
            return x.tanh()

    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.weight = Inner(), nn.Parameter(randn(3))

        @fuse
        def forward(self, x):
            return self.inner(x) * self.weight

    x = randn(2, 3)
    for module in (Outer(), Outer()):
        assert_agrees(module(x), x.tanh() * module.weight)
    assert len(builds) == 1


def test_a_copy_of_a_fused_module_has_its_own_parameters(builds):
    fused, x = fuse(originals.Gate()), randn(2, 6)
    expected = fused(x, x)
    for other in (copy.deepcopy(fused), pickle.loads(pickle.dumps(fused))):
        assert_agrees(other(x, x), expected)
        other.norm.weight.data.zero_()
        assert not other(x, x).any() and other.forward.entries
    assert_agrees(fused(x, x), expected)


def test_under_autocast_a_loss_is_float32_as_in_torch(builds):
    def loss(x, y):
        return nn.functional.mse_loss(x.tanh(), y)

    fused, (x, y) = fuse(loss), randn(2, 4, 6).bfloat16()
    assert fused(x, y).dtype == torch.bfloat16
    with torch.autocast("cpu"):
        torch.testing.assert_close(fused(x, y), loss(x, y), rtol=0.02, atol=0)


def test_it_never_falls_back(builds):
    fused = fuse(originals.project)
    for _ in range(2):
        with pytest.raises(TraceError, match="y @ weight"):
            fused(randn(2, 3), randn(3, 3))


def test_a_bad_call_raises_and_builds_nothing(builds):
    fused = fuse(originals.rms_norm)
    fused(randn(2, 3), randn(3))
    with pytest.raises(RuntimeError, match="weight has size 4"):
        fused(randn(2, 3), randn(4))
    assert len(builds) == 1


@pytest.mark.full
@pytest.mark.parametrize(
    "name", ["BatchNorm2d(4)", "complete_iou_loss", "shifted_language_loss", "epilogue"]
)
def test_the_kernels_match_at_two_sizes(name):
    target = built(CASES[name])
    twin = copy.deepcopy(target)
    fused = fuse(twin)
    for size in (0, 1):
        inputs = CASES[name].inputs(size)
        assert_agrees(
            outcome(fused, inputs, state(twin)), outcome(target, inputs, state(target))
        )
    assert len(getattr(fused, "forward", fused).entries) == 1


@pytest.mark.full
def test_it_runs_inside_a_compiled_function():
    fused, x, weight = fuse(originals.rms_norm), randn(4, 6), randn(6)
    compiled = torch.compile(lambda x: fused(x + 1, weight) * 2, backend="eager")
    assert_agrees(compiled(x), originals.rms_norm(x + 1, weight) * 2)
