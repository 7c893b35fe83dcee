"""Formulas that are easy to misread, each beside the same lines in torch."""

import math
import re
from functools import cache
from textwrap import indent
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from formula_support import BACK_ENDS, as_tuple
from torch._prims_common import check_significant_strides
from torch._subclasses.fake_tensor import FakeTensorMode
from unbuilt import Unbuilt

import codegen
from codegen import limits

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")

INF = math.inf
BIG = 2**53 + 1


class Case(NamedTuple):
    text: str
    in_torch: object
    calls: list
    compiled: bool


CASES = {}


def case(name, signature, compute, in_torch, calls, keys="", compiled=False):
    signature += "" if "->" in signature else " -> Tensor"
    lines = indent(compute.replace("; ", "\n"), "    ")
    text = f"- func: as_in_torch::{name}{signature}\n  compute: |\n{lines}\n"
    CASES[name] = Case(text + indent(keys, "  ") + "\n", in_torch, calls, compiled)


def real(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape) + len(shape))
    return torch.randn(shape, generator=generator, dtype=dtype)


def single(*values):
    return torch.tensor(values, dtype=torch.float32)


def whole(*values):
    return torch.tensor(values)


case(
    "number_as_condition",
    "(Tensor x, int k, float s)",
    "(sum(x) if k else mean(x)) + (amax(x) if not s else 0)",
    lambda x, k, s: (x.sum() if k else x.mean()) + (0 if s else x.max()),
    [(real(3, 2), k, s) for k in (0, -2) for s in (0.0, 0.5)],
)

# A value has the `...` of its own arguments.

XW = "(Tensor x, Tensor w)"
SHAPES = [((4, 3), (3,)), ((4, 3), (4, 1)), ((4, 3), (4, 3)), ((3,), (2, 4, 3))]
SHAPES += [((2, 1, 3), (4, 1)), ((4, 3), ()), ((1, 3), (3,)), ((2, 3), (1, 1, 3))]
PAIRS = [(real(*a), real(*b) + 0.5) for a, b in SHAPES]
WITH_EMPTY = [*PAIRS, (real(0, 3), real(3)), (real(0, 3), real(1, 3))]

case(
    "penalty",
    XW,
    "mean((x * w) ** 2) + 0.1 * sum(w * w)",
    lambda x, w: ((x * w) ** 2).mean() + 0.1 * (w * w).sum(),
    [(torch.ones(4, 3), single(1, 2, 2)), *PAIRS],
    compiled=True,
)
case(
    "own_results",
    f"{XW} -> (Tensor, Tensor, Tensor)",
    "x * 2, w * 2, sum(x * w) + sum(w)",
    lambda x, w: (x * 2, w * 2, (x * w).sum() + w.sum()),
    WITH_EMPTY,
    compiled=True,
)
for how in ("prod", "var", "std", "norm", "amax", "argmin"):
    case(
        f"own_{how}",
        XW,
        f"x + {how}(w)",
        lambda x, w, how=how: x + getattr(torch, how)(w),
        [pair for pair in WITH_EMPTY if pair[1].dim()],
    )
case(
    "own_dim",
    "(Tensor x, Tensor w, int dim)",
    "x * softmax(w, dim)",
    lambda x, w, dim: x * w.softmax(dim),
    [(*pair, dim) for pair in WITH_EMPTY for dim in (0, -1)],
    compiled=True,
)
case(
    "two_ranks",
    XW,
    "mean(x * w, 0) + sum(w, 0)",
    lambda x, w: (x * w).mean(0) + w.sum(0),
    [PAIRS[0], PAIRS[2], PAIRS[5]],
)
case(
    "dim_then_argument",
    XW,
    "sum(x, 0) + w",
    lambda x, w: x.sum(0) + w,
    [PAIRS[0], PAIRS[5], PAIRS[6]],
)
case(
    "twice_reduced",
    XW,
    "sum(sum(x, 0) + w)",
    lambda x, w: (x.sum(0) + w).sum(),
    [PAIRS[0], PAIRS[5]],
)
case(
    "own_mask",
    f"{XW} -> (Tensor, Tensor)",
    "w[w > 0], x * w",
    lambda x, w: (w[w > 0], x * w),
    PAIRS,
)
case(
    "either",
    "(Tensor x, Tensor w, bool first) -> (Tensor, Tensor)",
    "y = x if first else x * w; return y + 1, sum(y)",
    lambda x, w, first: ((y := x if first else x * w) + 1, y.sum()),
    [(*pair, first) for pair in PAIRS for first in (True, False)],
)
case(
    "or_default",
    "(Tensor x, Tensor? w)",
    "sum(default(w, x)) + sum(default(w, 1))",
    lambda x, w: x.sum() + 1 if w is None else 2 * w.sum(),
    [*PAIRS, (real(4, 3), None)],
)
case(
    "own_backward",
    XW,
    "x * sum(w * w)",
    lambda x, w: x * (w * w).sum(),
    WITH_EMPTY,
    keys="backward:\n  w: 2 * w * sum(grad * x)\n  x: grad * sum(w * w)",
)
case(
    "own_order",
    f"{XW} -> (Tensor, Tensor, Tensor)",
    "argmax(w), w[w > 0], x + w",
    lambda x, w: (w.argmax(), w[w > 0], x + w.T),
    [(real(3, 4), real(4, 3).flip(0))],
    keys="tensors:\n  x: float[N, D]\n  w: float[D, N]",
)

# Entries of native_functions.yaml.

DIMS = [([1], True), ([1], False), ([0, -1], True), ([-2, 2], False), ([0, 1, 2], True)]
case(
    "logsumexp",
    "(Tensor self, int[1] dim, bool keepdim=False)",
    "logsumexp(self, dim, keepdim=keepdim)",
    torch.logsumexp,
    [(real(3, 4), [1], True), *((real(2, 3, 4).transpose(0, 2), *d) for d in DIMS)],
    compiled=True,
)
case(
    "argmax",
    "(Tensor self, int? dim=None, bool keepdim=False)",
    "argmax(self, dim, keepdim)",
    torch.argmax,
    [(real(3, 4), dim, keep) for dim in (None, 0, -1) for keep in (True, False)],
)
case(
    "spread",
    "(Tensor x, Tensor w, int dim) -> (Tensor, Tensor)",
    "amax(x, dim, keepdim=True) - amin(x * w, dim, keepdim=True), amax(w, keepdim=True)",
    lambda x, w, dim: (
        x.amax(dim, True) - (x * w).amin(dim, True),
        w.amax((), True),
    ),
    [(*pair, -1) for pair in PAIRS],
)
CONSTANT = torch.tensor([[0.1], [12345.6], [0.0]]).repeat(1, 37)
case(
    "std",
    "(Tensor self, int[1]? dim=None, Scalar? correction=None, bool keepdim=False)",
    "std(self, dim, correction=correction, keepdim=keepdim)",
    lambda x, dim, c, keepdim: torch.std(x, dim, correction=c, keepdim=keepdim),
    [
        (real(3, 5), None, None, True),
        (real(3, 5), [0], 0, False),
        (real(3, 5), [1], 1.5, True),
        (CONSTANT, [1], None, False),
        (CONSTANT.double() / 3, [1], None, False),
    ],
    compiled=True,
)
WITH_ZEROS = torch.tensor([[1.5, 0, -2], [0, 0, 0], [3, -3, 3]], dtype=torch.float64)
case(
    "norm",
    "(Tensor self, Scalar? p, int[1] dim, bool keepdim=False)",
    "norm(self, dim, p=p, keepdim=keepdim)",
    lambda x, p, dim, keepdim: torch.linalg.vector_norm(
        x, 2 if p is None else p, dim, keepdim
    ),
    [
        (x, p, [1], p == 3)
        for p in (None, 2, 1, 3, 0.5, 0, -1.5, INF, -INF)
        for x in (real(3, 5), WITH_ZEROS)
        if p != -1.5 or x is not WITH_ZEROS
    ],
    compiled=True,
)
case(
    "clamp",
    "(Tensor self, Scalar? min=None, Scalar? max=None)",
    "clamp(self, min, max)",
    torch.clamp,
    [(real(7), 0, None), (real(7), None, 0.5), (real(7), -0.5, 0.5)],
    compiled=True,
)
case(
    "div",
    "(Tensor self, Tensor other, str? rounding_mode)",
    "div(self, other, rounding_mode=rounding_mode)",
    lambda x, y, mode: torch.div(x, y, rounding_mode=mode),
    [(*PAIRS[0], mode) for mode in (None, "floor", "trunc")],
    compiled=True,
)
case(
    "gelu",
    "(Tensor self, str approximate='none')",
    "gelu(self, approximate=approximate)",
    lambda x, form: F.gelu(x, approximate=form),
    [(real(7), "none"), (real(7), "tanh")],
)
case(
    "optional_numbers",
    "(Tensor x, float? eps, float? slope)",
    "leaky_relu(logit(x, eps), slope)",
    lambda x, eps, slope: F.leaky_relu(x.logit(eps), slope or 0.01),
    [(real(7).sigmoid(), 0.3, None), (real(7).sigmoid(), None, 0.5)],
)

# Integers and floats.

INTEGERS = "tensors:\n  a: int64"
case(
    "power",
    "(Tensor x, int k=3)",
    "x * 2 ** -k + x / (10 ** k + 1)",
    lambda x, k: x * float(2**-k) + x / float(10**k + 1),
    [(real(5), k) for k in (3, 0, -2, 19, -70)],
    compiled=True,
)
case(
    "integer_power",
    "(Tensor a, int k)",
    "a * 2 ** k",
    lambda a, k: a * 2**k,
    [(whole(BIG, -3), 2), (whole(5, -3), -2)],
    keys=INTEGERS,
    compiled=True,
)
case(
    "low_bits",
    "(Tensor a, int k, Scalar v)",
    "(a & (2 ** k - 1)) << v",
    lambda a, k, v: (a & (2**k - 1)) << v,
    [(whole(BIG, -3), 60, 1)],
    keys=INTEGERS + "\nchecks: 2 ** k % 3 != 5",
    compiled=True,
)
case(
    "scalar",
    "(Tensor a, Scalar v) -> (Tensor, Tensor, Tensor)",
    "a == v, add(a, a, alpha=v), where(a > 0, a, v)",
    lambda a, v: (a == v, a + v * a, torch.where(a > 0, a, v)),
    [(whole(20000000, 20000001, -1), 20000001), (whole(BIG - 1, BIG, 0), BIG)]
    + [(whole(1, 2, -3), v) for v in (2.0, 0.5)],
    keys=INTEGERS,
    compiled=True,
)
case(
    "alpha",
    "(Tensor x, Tensor w, Scalar alpha=1)",
    "add(x, w, alpha=alpha) * sub(x, w, alpha=alpha)",
    lambda x, w, alpha: x.add(w, alpha=alpha) * x.sub(w, alpha=alpha),
    [(*PAIRS[0], 2), (*PAIRS[0], 0.5)],
)
case(
    "either_kind",
    "(Tensor a, bool exact)",
    "a * (1 if exact else 0.5)",
    lambda a, exact: a * (1 if exact else 0.5),
    [(whole(BIG), True), (whole(3), False)],
    keys=INTEGERS,
)
case(
    "neither",
    XW,
    "x * ~((x > 0) * (w > 0))",
    lambda x, w: x * ~((x > 0) * (w > 0)),
    PAIRS[:1],
)

# Rounding, and the ends of the range.

case(
    "signed_zero",
    "(Tensor x, Tensor? b) -> (Tensor, Tensor, Tensor)",
    "1 / (x + 0.0), 1 / (0 + x - 0), 1 / (x + default(b, 0))",
    lambda x, b: (1 / (x + 0.0), 1 / (0 + x - 0), 1 / (x + 0)),
    [(single(-0.0, 0.0, 2), None)],
    keys="tensors:\n  x: float[N]\n  b: float[N]",
    compiled=True,
)
case(
    "inverse_square",
    "(Tensor x)",
    "x ** -2",
    lambda x: x**-2,
    [(single(1e-10, -1e-10, 0, INF, 3),)],
    compiled=True,
)
case(
    "far_out",
    "(Tensor x, Tensor y, Tensor z) -> (Tensor, Tensor)",
    "elu(x) * 1e9 + prod(z), (x > 0) / y",
    lambda x, y, z: (F.elu(x) * 1e9 + z.prod(), (x > 0) / y),
    [(single(-20), single(1e-40), single(1e30, 0, 1e30))],
    keys="tensors:\n  x: float[N]\n  y: float[N]\n  z: float[M]",
)
ROWS = real(64, 50, dtype=torch.float32), real(50, dtype=torch.float32)
case(
    "same_product",
    f"{XW} -> (Tensor, Tensor, Tensor)",
    "x = detach(x); w = detach(w); "
    "sqrt(amax(x * w, D) - x * w), sqrt(w * -x + amax(x * w, D)), x * w - w * x",
    lambda x, w: (
        (gap := ((x * w).amax(1, True) - x * w).sqrt().detach()),
        gap,
        torch.zeros_like(x),
    ),
    [ROWS],
    keys="tensors:\n  x: float[N, D]\n  w: float[D]",
    compiled=True,
)
case(
    "wide_state",
    "(Tensor(a!) m, Tensor g, Tensor beta) -> ()",
    "m[...] = m + g * (1 - beta)",
    lambda m, g, beta: [m.add_(g.double() * (1 - beta.double()))][:0],
    [
        (
            torch.tensor([1e300, 1 + 1e-12], dtype=torch.float64),
            single(1, 0),
            torch.tensor(0.0),
        ),
        (single(0, 0), single(1, 2), torch.tensor(1 - 1e-9, dtype=torch.float64)),
    ],
    keys="tensors:\n  m: param[N]\n  g: float[N]\n  beta: param[]",
    compiled=True,
)

COMPILED = [name for name, each in CASES.items() if each.compiled]


@cache
def _package():
    return codegen.loads("".join(CASES[name].text for name in COMPILED))


def _observed(function, op, arguments):
    """The results, the tensors after the call, and the gradients."""
    values, leaves = [], []
    for argument, value in zip(op.arguments, arguments):
        if isinstance(value, torch.Tensor):
            moves = value.is_floating_point() and op.results != ()
            value = value.clone().requires_grad_(moves and not argument.written)
            leaves += [value] if value.requires_grad else []
        values.append(value)
    results = as_tuple(function(*values))
    moving = [result for result in results if result.requires_grad]
    weights = [real(*result.shape).abs().to(result.dtype) + 0.5 for result in moving]
    gradients = [torch.zeros_like(leaf) for leaf in leaves]
    if moving:
        gradients = torch.autograd.grad(moving, leaves, weights, materialize_grads=True)
    return [*results, *(v for v in values if isinstance(v, torch.Tensor)), *gradients]


def _check(name, function, op):
    for arguments in CASES[name].calls:
        expected = _observed(CASES[name].in_torch, op, arguments)
        for ours, theirs in zip(
            _observed(function, op, arguments), expected, strict=True
        ):
            rtol = {torch.float32: 2e-6, torch.float64: 1e-13}.get(theirs.dtype, 0)
            torch.testing.assert_close(
                ours,
                theirs,
                rtol=rtol,
                atol=rtol if theirs.dtype == torch.float64 else 0,
                equal_nan=True,
                msg=lambda text, arguments=arguments: f"{text}\nfor {arguments}",
            )


def _by_name(function, op):
    names = [argument.name for argument in op.arguments]
    return lambda *values: function(**dict(zip(names, values)))


@pytest.mark.parametrize("name", CASES)
def test_the_reference_and_the_plan_mean_what_torch_does(name):
    unbuilt = Unbuilt(CASES[name].text)
    versions = [unbuilt.reference, unbuilt.derived]
    # The plan's interpreter computes in float64, and keeps no results for a `backward`.
    if name not in ("same_product", "far_out", "own_backward"):
        versions.append(unbuilt.planned)
    for version in versions:
        _check(name, _by_name(version, unbuilt.op), unbuilt.op)


@pytest.mark.parametrize(
    "name, back_end",
    [
        pytest.param(name, back_end, marks=[pytest.mark.full] * is_slow)
        for name in COMPILED
        for back_end in BACK_ENDS
        for is_slow in [back_end != "cpu" and name not in ("penalty", "same_product")]
    ],
)
def test_the_kernels_mean_what_torch_does(name, back_end):
    ops = _package()
    with BACK_ENDS[back_end]():
        _check(name, getattr(ops, name), ops._OPS[name])


@pytest.mark.parametrize("name", COMPILED)
def test_fake_results_and_gradients_have_the_real_shapes_and_strides(name):
    ops, mode = _package(), FakeTensorMode(allow_non_fake_inputs=True)
    for arguments in CASES[name].calls:
        found = _observed(getattr(ops, name), ops._OPS[name], arguments)
        with mode:
            fakes = [
                mode.from_tensor(a) if torch.is_tensor(a) else a for a in arguments
            ]
            faked = _observed(getattr(ops, name), ops._OPS[name], fakes)
        for ours, fake in zip(found, faked, strict=True):
            assert (ours.shape, ours.dtype) == (fake.shape, fake.dtype)
            assert check_significant_strides(ours, fake, only_cuda=False)[0], arguments


@pytest.mark.parametrize(
    "name, arguments, error, words",
    [
        ("clamp", (real(3), None, None), RuntimeError, "a value for `min` or `max`"),
        ("div", (real(3), real(3), "up"), RuntimeError, "None or 'floor' or 'trunc'"),
        ("low_bits", (whole(1), -1, 1), RuntimeError, "`2 ** k` must not be negative"),
        ("low_bits", (whole(1), 1, 0.5), RuntimeError, "v must be an integer"),
        ("own_dim", (real(4, 3), real(3), 1), IndexError, "dim is 1, but must be in"),
    ],
)
def test_what_torch_refuses_is_refused(name, arguments, error, words):
    for module in (_package(), _package().reference):
        with pytest.raises(error, match=f"{name}: .*{re.escape(words)}"):
            getattr(module, name)(*arguments)


def test_too_many_shapes_of_their_own_must_be_equal():
    names = list("abcdef")
    arguments = ", ".join(f"Tensor {name}" for name in names)
    formula = " + ".join(f"sum({name})" for name in names)
    f = Unbuilt(f"- func: f({arguments}) -> Tensor\n  compute: {formula}").reference
    assert f(*[torch.ones(2, 3)] * 6) == 36
    with pytest.raises(RuntimeError, match="must have the shape of the others"):
        f(*[torch.ones(2, 3)] * 5, torch.ones(3))


def test_an_op_too_large_for_a_second_path_refuses_to_broadcast(monkeypatch):
    text, (x, w) = CASES["penalty"].text, PAIRS[2]
    monkeypatch.setattr(limits, "PASSES", 3)
    f = Unbuilt(text).reference
    torch.testing.assert_close(f(x, w), CASES["penalty"].in_torch(x, w))
    with pytest.raises(RuntimeError, match="w must have the shape of the others"):
        f(x, w[0])


def test_a_scalar_beside_float_tensors_needs_one_path():
    formula = "x * (1 - v) + where(x > v, v, 0) + 2 ** -k"
    text = f"- func: f(Tensor x, Scalar v, int k) -> Tensor\n  compute: {formula}"
    assert len(Unbuilt(text).plan.paths) == 1
