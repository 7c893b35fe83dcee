"""What an entry says, and what it refuses."""

import math
import subprocess
import sys
import textwrap
from pathlib import Path

import originals_to_trace as originals
import pytest
import torch
from torch import nn, randn
from torch.nn import functional as F
from tracing_support import assert_agrees, assert_matches

import codegen
from codegen import TraceError, trace
from codegen.pipeline import plan_file
from codegen.slips import find_slips
from codegen.spec import read_text
from codegen.tracing.command import trace_command
from codegen.tracing.verification import plain_torch


def test_an_entry_keeps_the_names_and_numbers_of_the_function():
    assert trace(originals.rms_norm, randn(8, 768), randn(768)) == textwrap.dedent("""\
        - func: rms_norm(Tensor x, Tensor weight, float eps=1e-06) -> Tensor
          tensors:
            x: float[N, D]
            weight: float[D]
          compute: |
            variance = mean(x ** 2, D)
            return x * rsqrt(variance + eps) * weight
          reference: originals_to_trace:rms_norm
          samples:
            eps: [1e-06]
        """)


def test_slices_that_tile_an_axis_are_a_split():
    text = trace(originals.rotary, randn(2, 3, 5, 8), randn(2, 5, 8), randn(2, 5, 8))
    assert "first, second = split(q, W, E, E)" in text
    assert "cat([-second, first], W, E, E)" in text
    assert "E: W // 2" in text


def test_softmax_is_not_expanded_and_a_size_stays_symbolic_under_math():
    text = trace(originals.attention_weights, randn(4, 6), 0.5)
    assert "compute: softmax(scores / (temperature * sqrt(D)), D)" in text
    assert originals.math is math and "len" not in vars(originals)


@pytest.mark.parametrize(
    "function, example, other",
    [
        (lambda x, eps: F.layer_norm(x, x.shape[-1:], eps=eps), 1e-5, 0.5),
        (lambda x, beta: F.smooth_l1_loss(x, x.flip(0), beta=beta), 1.0, 0.25),
        (lambda x, slope: F.leaky_relu(x, slope), 0.1, 0.7),
        (lambda x, size: F.max_pool2d(x, size, size), 2, 3),
        (lambda x, groups: F.group_norm(x, groups), 2, 3),
        (lambda x, k: x.topk(k).values, 2, 4),
        (lambda x, n: x[..., :n] / len(x), 2, 5),
    ],
)
def test_a_number_stays_an_argument(function, example, other):
    text = trace(function, randn(2, 6, 6, 6), example)
    assert_matches(text, function, [randn(3, 12, 7, 9), other])


def test_parameters_and_buffers_follow_the_inputs():
    text = trace(originals.Gate(), randn(4, 6), randn(4, 6))
    assert "(Tensor x, Tensor gate, Tensor weight, Tensor bias, Tensor shift)" in text
    assert "instance(originals_to_trace:Gate, slope=0.5, shift=shift, norm=" in text


def test_tracing_leaves_the_module_and_the_examples_as_they_were():
    norm, x = nn.BatchNorm1d(3), randn(5, 3)
    before = x.clone()
    assert "running_mean[...] =" in trace(norm, x)
    assert "x[...] =" in trace(lambda x: x.mul_(2), x)
    assert norm.num_batches_tracked == 0 and not norm.running_mean.any()
    assert torch.equal(x, before)


def test_an_argument_that_only_gives_a_dtype_gets_no_warning():
    text = trace(lambda x, like, unused: x.to(like.dtype), randn(3), randn(2), 1.5)
    assert not find_slips(plan_file(read_text(text)))


@pytest.mark.parametrize(
    "function, example, refused",
    [
        (lambda x: x * 2 if x.shape[0] > 4 else x, (6, 3), (4, 3)),
        (lambda x: x * 2 if x.shape[0] == 1 else x, (6, 3), (1, 3)),
        (lambda x: x.squeeze(), (6, 3), (1, 3)),
        (lambda x: x.squeeze(), (1, 3), (6, 3)),
        (lambda x: x[:4].sum(0), (3, 3), (5, 3)),
        (lambda x: x.view(-1, 4).sum(1), (4, 4), (4, 8)),
        (lambda x: x / float(x.shape[1]), (4, 4), (4, 8)),
        (lambda x: sum(row for row in x), (3, 4), (4, 4)),
    ],
)
def test_what_a_trace_assumes_of_a_size_is_checked(function, example, refused):
    formula = plain_torch(trace(function, randn(example)))
    with pytest.raises(RuntimeError, match="expected|must"):
        formula(randn(refused))


def test_sizes_that_only_coincide_stay_apart():
    def function(x, y):
        return x.sum(0) / x.shape[0] + y[:, None]

    assert_matches(
        trace(function, randn(4, 4), randn(4)), function, [randn(2, 3), randn(5)]
    )


def test_a_size_of_one_is_symbolic_unless_it_broadcasts():
    text = trace(lambda x, mask: x + mask, randn(1, 3, 5), randn(1, 5))
    assert "x: float[B, T, D]\n    mask: float[1, D]" in text


def test_a_dim_a_flag_and_a_string_are_held_to_their_examples():
    def function(x, dim, keep, mode, weight):
        return x.sum(dim, keep) if mode == "sum" and weight is None else x

    formula, x = plain_torch(trace(function, randn(3, 4), 1, True, "sum", None)), randn(
        2, 5
    )
    given = dict(dim=1, keep=True, mode="sum", weight=None)
    assert_agrees(formula(x, **given), function(x, **given))
    for change in ({"dim": 0}, {"keep": False}, {"mode": "max"}, {"weight": x}):
        with pytest.raises(RuntimeError, match="expected"):
            formula(x, **given | change)


def test_a_number_is_held_to_its_example_where_a_symbol_would_take_another_branch():
    text = trace(lambda x, k: x * k if isinstance(k, int) else x, randn(3), 2)
    assert "k == 2" in text and "x * 2" in text


def test_a_formula_that_depends_on_the_dtype_takes_only_that_dtype():
    assert "x: float32[N]" in trace(lambda x: x + torch.finfo(x.dtype).eps, randn(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: (x.float() * w).to(x.dtype),
        lambda x, w: x.float() * w.float(),
        lambda x, w: ((x * w).type_as(x), (x + w).type_as(w)),
        lambda x, w: x * w,
    ],
)
def test_results_have_the_functions_dtypes(function):
    formula = plain_torch(trace(function, randn(3), randn(3)))
    for dtypes in [
        (torch.bfloat16, torch.float32),
        (torch.float64,) * 2,
        (torch.half,) * 2,
    ]:
        inputs = [randn(4).to(dtype) for dtype in dtypes]
        torch.testing.assert_close(formula(*inputs), function(*inputs))


def test_elements_that_a_mask_leaves_out_send_back_no_nan():
    def function(x):
        return x[x > 0].sqrt().sum()

    assert_matches(
        trace(function, torch.rand(4)), function, [torch.tensor([4.0, -1, 0])]
    )


@pytest.mark.parametrize(
    "target, count, reason, line",
    [
        (originals.project, 2, "a matrix product", "return y @ weight"),
        (originals.Projection(), 1, "a matrix product", "return self.linear(x).relu()"),
        (originals.flip_if_negative, 1, "control flow", "if x.sum() < 0:"),
        (originals.largest, 1, "a Python number", "return x / x.max().item()"),
        (originals.noisy, 1, "random numbers", "return F.dropout(x, 0.5)"),
        (originals.rounded, 1, "autograd.Function", "return Round.apply(x)"),
    ],
)
def test_an_error_gives_the_users_line(target, count, reason, line):
    with pytest.raises(TraceError, match=reason) as caught:
        trace(target, *[randn(6, 6)] * count)
    lines = Path(originals.__file__).read_text().splitlines()
    number = [text.strip() for text in lines].index(line) + 1
    assert str(caught.value).startswith(f"{originals.__file__}:{number}: ")
    assert str(caught.value).endswith(f"\n    {line}")


class Counter(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


OUTSIDE = randn(3)


@pytest.mark.parametrize(
    "target, reason",
    [
        (lambda x: x + OUTSIDE, "no argument, parameter or buffer"),
        (lambda x: x.shape[0], "results are real tensors"),
        (lambda x: x / len(x[x > 0]), "depends on values"),
        (lambda x: x[x > 0] + x[x < 0], "the same mask"),
        (lambda x: x.nonzero(), "depends on values"),
        (lambda x: torch.fft.fft(x).abs(), "cannot be said"),
        (lambda x: x + torch.rand_like(x), "random numbers"),
        (lambda x: x.view(2, 2), "tracing stopped at RuntimeError"),
        (lambda x, y: x, "do not fit"),
        (lambda x: x * 2 if x.requires_grad else x, "differs from the function"),
        (lambda x: x * 2 if torch.is_grad_enabled() else x, "under `no_grad`"),
        (Counter(), "sets its attribute `calls`"),
        (nn.ReLU, "is a class"),
        (3, "expected a function"),
    ],
)
def test_what_cannot_be_traced_says_why(target, reason):
    with pytest.raises(TraceError, match=reason):
        trace(target, randn(3))


def test_large_examples_are_traced_like_small_ones():
    large = trace(originals.rms_norm, randn(4096, 512), randn(512))
    assert large == trace(originals.rms_norm, randn(2, 3), randn(3))


def test_the_command_takes_functions_files_and_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    expected = trace(originals.rms_norm, randn(2, 3), randn(3))
    for module in ("originals_to_trace", originals.__file__):
        assert trace_command(f"{module}:rms_norm", "randn(2, 3), randn(3)") == expected
    assert "weight: param[D]" in trace_command("torch.nn:LayerNorm(8)", "randn(2, 8)")
    assert "func: gate(" in trace_command(
        "originals_to_trace:Gate", "ones(2, 6), ones(6)"
    )


@pytest.mark.parametrize(
    "target, args, reason",
    [
        ("rms_norm", "", "expected `module:function`"),
        ("no_such_module:f", "", "No module named 'no_such_module'"),
        ("originals_to_trace:missing", "", "no attribute 'missing'"),
        ("torch.nn:LayerNorm", "randn(2)", "normalized_shape"),
        ("torch.nn:LayerNorm(size)", "randn(2)", "'size' is not defined"),
        ("originals_to_trace:scaled", "randn(2", "--args"),
        ("originals_to_trace:scaled", "3", "must include a tensor"),
    ],
)
def test_the_command_raises_one_kind_of_error(monkeypatch, target, args, reason):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(TraceError, match=reason):
        trace_command(target, args)


def test_importing_codegen_does_not_import_torch():
    code = (
        "import sys, codegen, codegen.tracing.command; sys.exit('torch' in sys.modules)"
    )
    root = Path(codegen.__file__).parents[1]
    assert subprocess.run([sys.executable, "-c", code], cwd=root).returncode == 0
