"""Torch's OpInfo inputs pass wherever our signatures cover them. `-rP` shows the counts."""

import re
from collections import Counter
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import runtime

PAGE = Path(__file__).resolve().parents[2] / "docs" / "testing.md"
NAMES = [
    "masked_select",
    "nn.functional.multi_margin_loss",
    "nn.functional.batch_norm",
    "native_batch_norm",
    "softmax",
    "nn.functional.layer_norm",
    "nn.functional.rms_norm",
    "nn.functional.cross_entropy",
]
TOLERANCES = {
    torch.float64: 1e-12,
    torch.float32: 4e-6,
    torch.float16: 2e-3,
    torch.bfloat16: 1.6e-2,
}


@cache
def opinfo(name):
    # The import takes seconds, and freezes torch's backend flags for the process.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db

    return next(op for op in op_db if op.name == name and not op.variant_test_name)


def inputs(info, kind):
    """Pairs of a dtype and a sample. Our four floats are tried even where torch lacks one."""
    torch.manual_seed(0)
    if kind == "error":
        errors = info.error_inputs("cpu") if info.error_inputs_func else ()
        return [(None, error.sample_input) for error in errors]
    if kind == "reference" and info.reference_inputs_func is None:
        return []
    make = info.sample_inputs if kind == "sample" else info.reference_inputs
    dtypes = sorted({*info.supported_dtypes("cpu"), *TOLERANCES}, key=str)
    return [
        (dtype, sample)
        for dtype in dtypes
        for sample in make("cpu", dtype, requires_grad=dtype.is_floating_point)
    ]


def outcome(function, sample, wide=False):
    """The results, the arguments after the call, and the gradients."""

    def copy(tensor):
        dtype = torch.float64 if wide and tensor.is_floating_point() else tensor.dtype
        return tensor.detach().to(dtype, copy=True).requires_grad_(tensor.requires_grad)

    given = (sample.input, *sample.args), sample.kwargs
    arguments, keywords = tree_map_only(torch.Tensor, copy, given)
    tensors = [t for t in tree_leaves((arguments, keywords)) if torch.is_tensor(t)]
    results = tree_leaves(function(*arguments, **keywords))
    leaves, first = [t for t in tensors if t.requires_grad], results[0]
    gradients = ()
    if leaves:
        weights = (torch.arange(first.numel()).view(first.shape) % 7 + 1) / 4
        gradients = torch.autograd.grad(first, leaves, weights.to(first.dtype))
    return [t.detach() for t in (*results, *tensors, *gradients)]


def check_values(info, adapter, sample, dtype):
    found = outcome(adapter, sample)
    assert found[0].dtype == dtype
    tolerance = TOLERANCES.get(dtype, 0)
    for ours, exact in zip(found, outcome(info.op, sample, True), strict=True):
        if not exact.is_floating_point():
            assert ours.dtype == exact.dtype and ours.tolist() == exact.tolist()
            continue
        # A gradient that cancels keeps the rounding of terms as large as the weights.
        scale = float(exact.nan_to_num(0, 0, 0).abs().max()) if exact.numel() else 0
        torch.testing.assert_close(
            ours.double(),
            exact,
            rtol=tolerance,
            atol=tolerance * max(scale, 0.25),
            equal_nan=True,
        )


def check_error(adapter, sample):
    with pytest.raises(RuntimeError, match=f"^{adapter.__name__}: "):
        adapter(sample.input, *sample.args, **sample.kwargs)
    # Torch's inputs have a float target beside their own mistake, which must count too.
    if adapter.__name__ == "multi_margin_loss" and not is_only_a_float_target(sample):
        target = torch.zeros_like(sample.args[0], dtype=torch.int64)
        with pytest.raises(RuntimeError, match="^multi_margin_loss: "):
            adapter(sample.input, target, **sample.kwargs)


def is_only_a_float_target(sample):
    x, target = sample.input, sample.args[0]
    return not sample.kwargs and x.numel() > 0 and target.shape == x.shape[:1]


def table_rows(name, passed, left_out):
    """The op's lines in the two tables of docs/testing.md."""
    label = f"`{name.removeprefix('nn.functional.')}`"
    counts = []
    for kind in "sample", "reference", "error":
        total = passed[kind] + sum(n for (k, _), n in left_out.items() if k == kind)
        counts.append(f"{passed[kind]} of {total}" if total else "none")
    rows = [[label, *counts]]
    rows += [[label, f"{n} {kind}", why] for (kind, why), n in sorted(left_out.items())]
    return [f"| {' | '.join(row)} |" for row in rows]


@pytest.mark.parametrize("backend", ["cpu", "emulated"])
@pytest.mark.parametrize("name", NAMES)
def test_sample_reference_and_error_inputs_pass(name, backend):
    from opinfo_calls import ADAPTERS, LeftOut

    info, adapter = opinfo(name), ADAPTERS[name]
    passed, left_out = Counter(), Counter()
    for kind in "sample", "reference", "error":
        for dtype, sample in inputs(info, kind):
            try:
                with runtime.emulate() if backend == "emulated" else nullcontext():
                    if kind == "error":
                        check_error(adapter, sample)
                    else:
                        check_values(info, adapter, sample, dtype)
                passed[kind] += 1
            except LeftOut as reason:
                left_out[kind, str(reason)] += 1
            except Exception as error:
                error.add_note(f"{kind} input in {dtype}: {sample.summary()}")
                raise
    rows = table_rows(name, passed, left_out)
    print(*rows, sep="\n")
    assert passed["sample"] >= 20
    page = PAGE.read_text()
    # Other releases have other inputs.
    if torch.__version__.startswith(re.search(r"torch (\d+\.\d+)", page)[1] + "."):
        assert set(rows) <= set(page.splitlines())


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("wrong", ["result", "gradient"])
def test_an_error_of_four_tolerances_fails(dtype, wrong):
    from opinfo_calls import ADAPTERS

    info, factor = opinfo("softmax"), 1 + 4 * TOLERANCES[dtype]
    x = torch.tensor([0.0, -9, -9, -9, -9, -9, 0], dtype=dtype, requires_grad=True)
    sample = SimpleNamespace(input=x, args=(0,), kwargs={})

    def planted(x, dim):
        if wrong == "gradient":
            x.register_hook(lambda gradient: gradient * factor)
        result = ADAPTERS["softmax"](x, dim)
        return result + result.detach() * (factor - 1) * (wrong == "result")

    check_values(info, ADAPTERS["softmax"], sample, dtype)
    with pytest.raises(AssertionError, match="not close"):
        check_values(info, planted, sample, dtype)
