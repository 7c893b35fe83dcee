"""The generated plain-torch functions, against torch written by hand."""

import inspect
import math

import pytest
import torch
import torch.nn.functional as F
from integration_support import (
    FILES,
    as_tuple,
    cases,
    formulas_only,
    leaves,
    op_name,
    outcome,
    samples,
    weights_like,
)
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from codegen.ir.primitive import Typing
from codegen.ir.primitives import MATH_ROWS
from runtime.ops.call import bind
from runtime.ops.conversion import stored
from runtime.ops.formulas import with_defaults
from runtime.ops.gradient_frame import GradientFrame


def batch_norm(x, weight, bias, mean, variance, training):
    out = F.batch_norm(x, mean, variance, weight, bias, training)
    if not training:
        return out, x.new_empty(0), x.new_empty(0)
    rows = x.detach().transpose(0, 1).flatten(1)
    return out, rows.mean(1), (rows.var(1, correction=0) + 1e-5).rsqrt()


def multi_margin_loss(x, target, p=1, margin=1, weight=None, reduction=1):
    each = F.multi_margin_loss(x, target, p, margin, reduction="none")
    each = each if weight is None else each * weight[target]
    return each.mean() if reduction else each


def adamw_step(p, g, m, v, step, lr):
    optimizer = torch.optim.AdamW([p], lr)
    p.grad = g
    before = torch.tensor(step - 1.0)
    optimizer.state[p] = {"step": before, "exp_avg": m, "exp_avg_sq": v}
    optimizer.step()


def pairwise_iou(a, b):
    sides = a[:, None, 2:].minimum(b[:, 2:]) - a[:, None, :2].maximum(b[:, :2])
    shared = sides.relu().prod(-1)
    first, second = ((box[:, 2:] - box[:, :2]).prod(-1) for box in (a, b))
    return shared / (first[:, None] + second - shared)


def over(x, dims):
    rows = x.movedim(dims, (0, 1)).flatten(0, 1)
    return rows.amax(0), rows.var(0), rows.logsumexp(0), rows.argmin(0)


def spread_over(x, y, dim):
    return x.sum(dim) + y.prod(dim), y.softmax(dim) + x.norm()


def rotate(x, cos, sin):
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * torch.complex(cos, sin)).flatten(-2)


def swap(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)


def decay(x, m):
    y = x * m.clone()
    m.mul_(0.5).add_(x.detach().mean(0))
    return y


def track(x, low, count, m, update=True):
    y, mean = x * (m.clone() if low is None else m * low), x.detach().mean(0)
    if update:
        if low is not None:
            low.copy_(mean - 1)
        count += 1
        m += mean
    return y, (y.square().mean(1) + 1).sqrt()


BY_HAND = {
    "swiglu": lambda gate, up: F.silu(gate) * up,
    "bias_gelu": lambda x, bias: F.gelu(x + bias, approximate="tanh"),
    "rms_norm": lambda x, weight=None: F.rms_norm(x, (5,), weight, 1e-6),
    "layer_norm": lambda x, weight, bias: F.layer_norm(x, (5,), weight, bias),
    "softmax": lambda x, dim=-1: x.softmax(dim),
    "masked_softmax": lambda x, mask: x.masked_fill(mask, -math.inf).softmax(-1),
    "cross_entropy": lambda x, target, ignored: F.cross_entropy(
        x.flatten(0, 1), target.flatten(), ignore_index=ignored
    ),
    "masked_select": torch.masked_select,
    "multi_margin_loss": multi_margin_loss,
    "batch_norm": batch_norm,
    "snake": lambda x, a: x + (a[:, None] * x).sin() ** 2 / (a[:, None] + 1e-9),
    "add_rms_norm": lambda x, r, w: (F.rms_norm(x + r, (5,), w, 1e-6), x + r),
    "silu_and_mul": lambda x: F.silu(x[:, :3]) * x[:, 3:],
    "group_norm": F.group_norm,
    "adamw_step": adamw_step,
    "pairwise_iou": pairwise_iou,
    "nearest": lambda a, b: torch.cdist(a, b).square().min(1),
    "token_shift": lambda x, mix: F.pad(x, (0, 0, 1, -1)).lerp(x, mix),
    "segment_sum": lambda x, i, count: x.new_zeros(count, 5).index_add(0, i, x),
    "quantize": lambda x, scale: (x / scale).to(torch.float8_e4m3fn),
    "mix32": lambda key, seed: ((key ^ seed) * 2654435761 >> 7) & 4294967295,
    "torch": lambda a, b: F.softplus(a, 2) + b + math.erf(2),
    "reference": lambda x: (x.clone(), x.clone()),
    "over": over,
    "spread_over": spread_over,
    "crossed": lambda x, y: x.t() * y + torch.arange(len(x)),
    "embed": lambda table, ids: table[ids],
    "bin": lambda x, i, bins: torch.einsum(
        "nmd,nms->ds", x, F.one_hot(i, bins).double()
    ),
    "rotate": rotate,
    "steps": torch.diff,
    "fill": torch.masked_fill,
    "ratio": lambda x, n, d: x + n / d + 7 // n + d**n,
    "swap": swap,
    "decay": decay,
    "track": track,
    "squash": torch.sigmoid,
    "pair": lambda x, y: (x * y, x.log()),
}
EVERY_CASE = pytest.mark.parametrize(("file", "name"), cases(*FILES))


def described(formulas, file, name):
    package = formulas[file]
    op = package._ops.OPS[op_name(name)]
    return op, getattr(package.reference, op.name), samples()[file][name]


@EVERY_CASE
def test_results_writes_and_gradients_are_torchs(formulas, file, name):
    op, reference, arguments = described(formulas, file, name)
    expected = outcome(BY_HAND[op.name], op, arguments)
    assert_close(outcome(reference, op, arguments), expected)
    peer = formulas[file].reference._peer(op.name)
    for _ in range(2):
        assert_close(outcome(peer, op, arguments), expected)


@EVERY_CASE
def test_gradient_formulas_are_autograds(formulas, file, name):
    op, reference, arguments = described(formulas, file, name)
    arguments, wanted = leaves(op, arguments)
    # Gradients read what a written argument held before the call.
    values = with_defaults(op, leaves(op, samples()[file][name])[0], {})
    results = as_tuple(reference(*arguments))
    grads = [weights_like(r) if r.requires_grad else None for r in results]
    assert bool(wanted) == (op.name in formulas[file]._gradients.GRADIENTS)
    if wanted:
        loss = sum((r * g).sum() for r, g in zip(results, grads) if g is not None)
        call = bind(op, values)
        names = [name for name in op.differentiable if call.given(name)]
        found = formulas[file]._gradients.GRADIENTS[op.name](
            GradientFrame(call, names, grads), *grads, *values, *results
        )
        assert_close([found[name] for name in names], torch.autograd.grad(loss, wanted))


@EVERY_CASE
def test_an_empty_batch_runs_and_no_result_is_an_argument(formulas, file, name):
    op, reference, arguments = described(formulas, file, name)
    results = as_tuple(reference(*arguments))
    tensors = [t for t in (*arguments, *results) if torch.is_tensor(t) and t.numel()]
    assert len({t.untyped_storage().data_ptr() for t in tensors}) == len(tensors)
    if op.name != "over":
        assert len(as_tuple(reference(*samples(0)[file][name]))) == len(op.results)


def test_half_inputs_are_rounded_once(formulas):
    reference = formulas["shipped"].reference
    x, weight = torch.randn(64, 64).bfloat16(), torch.randn(64)
    expected = F.rms_norm(x.float(), (64,), weight, 1e-6).bfloat16()
    assert_close(reference.rms_norm(x, weight), expected, rtol=0, atol=0)
    peer = reference._peer("rms_norm")(x, weight)
    assert peer.dtype == torch.bfloat16 and not torch.equal(peer, expected)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.calls.append(function)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("name", "by_hand"),
    [
        ("swiglu", lambda gate, up: F.silu(gate) * up),
        ("rms_norm", lambda x, w: x * ((x * x).mean(-1, True) + 1e-6).rsqrt() * w),
        ("rms_norm-plain", lambda x: x * ((x * x).mean(-1, True) + 1e-6).rsqrt()),
        ("masked_select", torch.masked_select),
    ],
)
def test_the_peer_runs_only_what_hand_written_code_would(formulas, name, by_hand):
    arguments = samples(dtype=torch.float16)["shipped"][name]
    with Recorder() as ours:
        formulas["shipped"].reference._peer(op_name(name))(*arguments)
    with Recorder() as theirs:
        by_hand(*arguments)
    assert ours.calls == theirs.calls


def test_the_signature_is_the_ops_own(formulas):
    parameters = inspect.signature(formulas["odd"].reference.torch).parameters
    assert list(parameters) == ["F", "frame", "max", "float", "mode"]
    assert parameters["float"].kind is inspect.Parameter.KEYWORD_ONLY
    assert parameters["mode"].default == 'a"b'
    assert formulas["odd"].reference.torch.__doc__ == 'A backslash \\ and """quotes"'


def test_an_extreme_sends_its_gradient_to_the_first(formulas):
    x = torch.ones(2, 3, requires_grad=True)
    formulas["odd"].reference.over(x, [])[0].backward()
    assert x.grad.tolist() == [[1, 0, 0], [0, 0, 0]]


def test_logsumexp_stays_exact_far_from_zero(formulas):
    x = torch.full((4,), -1e9, requires_grad=True)
    formulas["odd"].reference.over(x, [0])[2].backward()
    assert_close(x.grad, torch.full((4,), 0.25))


def test_floats_saturate_as_integers_and_as_float8(formulas):
    x = torch.tensor([math.nan, math.inf, -1e30, -2.9, 200.0, 2.0**63])
    small, whole, _ = formulas["odd"].reference.narrow(x)
    assert small.tolist() == [0, 127, -128, -2, 127, 127]
    assert whole.tolist() == [0, 2**63 - 1, -(2**63), -2, 200, 2**63 - 1]
    eighth = formulas["examples"].reference.quantize(x[1:3], torch.tensor(1.0))
    assert eighth.float().tolist() == [448, -448]


def test_float64_rounds_to_float8_once():
    x = torch.tensor([1.0625, 1.0625 + 2**-40, -1.1875 + 2**-40], dtype=torch.float64)
    assert stored(x, torch.float8_e4m3fn).float().tolist() == [1, 1.125, -1.125]


def test_a_cast_rounds_the_value_and_not_the_gradient(formulas):
    x = torch.tensor([1.001, math.inf], requires_grad=True)
    halved = formulas["odd"].reference.narrow(x)[2]
    halved.backward(torch.tensor([1.001, 0]))
    assert halved.tolist() == [1, math.inf] and x.grad[0] == torch.tensor(1.001)


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint16, torch.int64, torch.float8_e5m2, torch.complex64]
)
def test_any_dtype_is_moved(formulas, dtype):
    x, mask = torch.tensor([1, 0, 1]).to(dtype), torch.tensor([False, True, True])
    chosen = formulas["shipped"].reference.masked_select(x, mask)
    filled = formulas["odd"].reference.fill(x, ~mask, 0)
    assert (chosen.dtype, filled.dtype) == (dtype, dtype)
    assert (chosen.tolist(), filled.tolist()) == ([0, 1], [0, 0, 1])


def test_scalars_follow_float64_where_python_would_raise(formulas):
    ratio, x = formulas["odd"].reference.ratio, torch.zeros(1)
    assert ratio(x, 1, 0.0).item() == ratio(x, 400, 10.0).item() == math.inf
    with pytest.raises(RuntimeError, match="ratio: integer division by zero"):
        ratio(x, 0, 1.0)


@pytest.mark.parametrize("target", [-1, 5])
def test_an_index_out_of_range_is_an_index_error(formulas, target):
    with pytest.raises(IndexError, match="cross_entropy: .* out of range for axis V"):
        formulas["shipped"].reference.cross_entropy(torch.ones(5), torch.tensor(target))


def test_every_primitive_takes_scalars_wherever_it_takes_tensors(tmp_path):
    rows = [row for row in MATH_ROWS.values() if not row.name.startswith("_")]
    entries, calls = [], []
    for row in rows:
        whole = row.typing in (Typing.BITWISE, Typing.INTEGER)
        kind, number = ("int64", "int") if whole else ("float", "float")
        count = len(row.operands)
        fixed = [f"{name}={value!r}" for name, value in row.fixed.items()]
        choices = ["t" * count, "s" * count, "t" + "s" * count, "s" + "t" * count]
        formulas = []
        for choice in choices:
            given = [
                f"{n}={c}{i}" for i, (n, c) in enumerate(zip(row.operands, choice))
            ]
            formulas.append(f"{row.name}({', '.join(given + fixed)})")
        tensors = [f"Tensor t{i}" for i in range(count)]
        scalars = [f"{number} s{i}" for i in range(count)]
        entries += [
            f"- func: row_{row.key}({', '.join(tensors + scalars)}) -> "
            "(Tensor, Tensor, Tensor, Tensor)",
            f"  tensors: {{{', '.join(f't{i}: {kind}' for i in range(count))}}}",
            f"  compute: return {', '.join(f'detach({f})' for f in formulas)}",
        ]
        calls.append((row.key, ([5, 2] if whole else [0.625, 2.0, 3.0, 4.0])[:count]))
    (tmp_path / "rows.yaml").write_text("\n".join(entries))
    reference = formulas_only(tmp_path / "rows.yaml", tmp_path, "of_rows").reference
    for key, numbers in calls:
        tensors = [torch.tensor(n, dtype=type(n)) for n in numbers]
        first, *others = getattr(reference, f"row_{key}")(*tensors, *numbers)
        assert_close(others, [first] * 3, equal_nan=True, msg=key)
