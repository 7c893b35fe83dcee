"""Meta and fake kernels agree with the real ones, in results and in errors."""

import re

import pytest
import torch
from integration_support import as_tuple, built_cases, leaves, weights_like
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv, has_free_unbacked_symbols

import runtime
from runtime.ops.formulas import with_defaults
from runtime.ops.registration import overload

EVERY_CASE = built_cases()
QUICK = {"rms_norm", "masked_select", "batch_norm", "adamw_step", "nearest"}


def layouts(tensors):
    return [None if t is None else (t.shape, t.dtype, t.stride()) for t in tensors]


def on_meta(values):
    return [
        (
            torch.empty_strided(v.shape, v.stride(), dtype=v.dtype, device="meta")
            if torch.is_tensor(v)
            else v
        )
        for v in values
    ]


def agree(function, *values):
    real = as_tuple(function(*values))
    assert layouts(as_tuple(function(*on_meta(values)))) == layouts(real)
    return real


def reversed_in_memory(value):
    if not torch.is_tensor(value):
        return value
    order = list(reversed(range(value.dim())))
    return value.permute(order).contiguous().permute(order)


@built_cases(quick=QUICK)
def test_opcheck_passes_in_full(case):
    arguments, _ = leaves(case.op, case.arguments(dtype=torch.float32))
    report = torch.library.opcheck(overload(case.op), tuple(arguments))
    assert len(report) == 4 and set(report.values()) == {"SUCCESS"}


@EVERY_CASE
def test_meta_kernels_give_the_real_shapes_dtypes_and_strides(case):
    if case.op.selected:
        with pytest.raises(RuntimeError, match="data-dependent"):
            case.function(*on_meta(case.arguments()))
        return
    for n, dtype, arrange in [
        (3, torch.float32, lambda value: value),
        (3, torch.bfloat16, reversed_in_memory),
        (2, torch.float64, reversed_in_memory),
        (1, torch.float16, reversed_in_memory),
        (0, torch.float32, reversed_in_memory),
    ]:
        # These two refuse such a batch.
        if (n, case.name) in [(1, "batch_norm-plain"), (0, "over")]:
            continue
        given = [arrange(value) for value in case.arguments(n, dtype)]
        values = with_defaults(case.op, given, {})
        agree(case.function, *given)
        if case.op.differentiable:
            agree(overload(case.op, "forward"), *values, True)
            kept = agree(overload(case.op, "forward"), *values, False)
            grads = [
                arrange(weights_like(r)) if r.is_floating_point() else None
                for r in kept[: len(case.op.results)]
            ]
            kept = kept[: len(kept) - len(case.op.old_values)]
            every = 2 ** len(values) - 1
            agree(overload(case.op, "backward"), *grads, *values, *kept, every)


@EVERY_CASE
def test_the_reference_gives_the_real_shapes_dtypes_and_strides(case):
    arguments = [reversed_in_memory(a) for a in case.arguments(dtype=torch.float16)]
    real = as_tuple(case.function(*arguments))
    assert layouts(as_tuple(case.reference(*arguments))) == layouts(real)


def test_a_selection_has_an_unbacked_size(ops):
    with FakeTensorMode(shape_env=ShapeEnv()):
        chosen = ops.masked_select(torch.empty(3, 4), torch.empty(4, dtype=torch.bool))
    assert has_free_unbacked_symbols(chosen.shape[0])


ones = torch.ones
MISTAKES = [
    ("rms_norm", (ones(4, 768), ones(512)), "weight has size 512 in axis D, but self"),
    ("rms_norm", (ones(()),), "self must have .*dimension.* but has 0"),
    ("rms_norm", (ones(3).long(),), "self must be .*, but is int64"),
    ("swiglu", (ones(3), ones(4)), "broadcast"),
    ("softmax", (ones(3), 1), "dim"),
    ("cross_entropy", (ones(2, 3), ones(3).long()), "target has"),
    ("multi_margin_loss", (ones(3), ones(2).long()), "target has size 2 in axis N"),
    ("multi_margin_loss", (ones(3), ones(1).long(), 3), "p == 1 or p == 2"),
    ("silu_and_mul", (ones(2, 5),), "x has size 5"),
    ("pairwise_iou", (ones(2, 5), ones(2, 5)), "a has size 5 in axis Corner"),
    ("segment_sum", (ones(2, 5), ones(2).long(), -1), "-1"),
    ("swiglu", (ones(3), None), "up must be a tensor, not None"),
    (
        "swiglu_",
        (ones(3), ones(2, 3)),
        r"gate has the shape \[3\], but must have \[2, 3",
    ),
    ("masked_select", (ones(3), ones(3).cfloat()), "must be bool, but is complex64"),
    ("multi_margin_loss", (ones(3), ones(1).long(), 1e-5), "found p=1e-05"),
    ("multi_margin_loss", (ones(3), ones(1).long(), 1j), "p must be real"),
    ("batch_norm", (ones(2, 3), None, ones(2), None, None, True), "bias has size 2"),
    (
        "group_norm",
        (ones(2, 5, 3), 2, ones(5), ones(5)),
        "5 in axis .G, K., which does not fit G=2",
    ),
]


@pytest.mark.parametrize(("name", "arguments", "message"), MISTAKES)
def test_a_mistake_is_the_same_error_everywhere(
    ops, examples, name, arguments, message
):
    function = getattr(ops, name, None) or getattr(examples, name)
    found = errors(function, arguments)
    assert len(found) == 1
    assert re.match(f"{name.rstrip('_')}: .*{message}", found.pop()[1])


def errors(function, arguments):
    """The types and messages on the CPU, on CUDA, on meta and on fake tensors."""

    def raised(values):
        with pytest.raises((RuntimeError, IndexError)) as caught:
            function(*values)
        return caught.type, str(caught.value)

    found = {raised(arguments), raised(on_meta(arguments))}
    with runtime.emulate():
        found.add(raised(arguments))
    with FakeTensorMode(allow_non_fake_inputs=True):
        found.add(raised(arguments))
    if torch.cuda.is_available():
        found.add(raised([a.cuda() if torch.is_tensor(a) else a for a in arguments]))
    return found


def test_a_wrong_out_tensor_is_the_same_error_everywhere(ops):
    found = errors(lambda x, out: ops.softmax(x, out=out), (ones(3), ones(3).long()))
    message = "the result is float32, which cannot be cast to int64, the dtype of out"
    assert found == {(RuntimeError, f"softmax: {message}")}
