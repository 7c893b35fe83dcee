"""Specialised instances of each kind of stage agree with torch.

Every input ends at a page that cannot be read, so a load past its tail is a crash.
"""

import itertools

import pytest
import torch
import torch.nn.functional as F
from cpu_support import guarded

import codegen
from runtime import instances

OPS = """
- func: blend(Tensor x, Tensor y, Tensor gain, Tensor? bias) -> Tensor
  tensors: {x: "float[N, D]", y: "float[N, D]", gain: "float[N]", bias: "param[D]"}
  compute: x * y * exp(gain) + default(bias, 0)
  autogen: [blend_]

- func: summarise(Tensor x, Tensor label) -> (Tensor others, Tensor top, Tensor place)
  tensors: {x: "float[N, D]", label: "index[N]"}
  compute: |
    return sum(where(arange(D) != label, x, 0), D), amax(x, D), argmax(x, D)

- func: soften(Tensor x) -> Tensor
  tensors: {x: "float[N, D]"}
  compute: softmax(x, D)

- func: normalise(Tensor x, Tensor weight) -> Tensor
  tensors: {x: "float[N, D]", weight: "param[D]"}
  compute: (x - mean(x, D)) * rsqrt(var(x, D, correction=0) + 1) * weight

- func: add_rows(Tensor x, Tensor weight, Tensor row) -> Tensor
  tensors: {x: "float[N, D]", weight: "param[D]", row: "index[N]", result: "float[S=7, D]"}
  compute: scatter_sum(x * weight, S, row)

- func: pick(Tensor x, Tensor column) -> Tensor
  tensors: {x: "float[N, D]", column: "index[N, K]", result: "float[N, K]"}
  compute: gather(x, D, column)

- func: keep(Tensor x, Tensor mask) -> Tensor
  tensors: {x: any, mask: bool}
  compute: x[mask]

- func: nearest(Tensor x, Tensor centres) -> (Tensor distance, Tensor which)
  tensors: {x: "float[N, D]", centres: "float[K, D]"}
  compute: |
    squared = sum((x - centres) ** 2, D)
    return amin(squared, K), argmin(squared, K)

- func: count(Tensor x, Tensor mask) -> (Tensor total, Tensor odd)
  tensors: {x: "int32[N, D]", mask: "bool[N, D]", total: int64, odd: "bool[N, D]"}
  compute: |
    return sum(where(mask, x, 0), D), (x & 1) == 1
"""

# Tails, panels of many rows, and few long rows that the threads split.
SHAPES = [(1, 17), (3, 16), (37, 100), (301, 64), (1100, 33), (3, 20_011), (9001, 19)]


@pytest.fixture(scope="module")
def ops():
    return codegen.loads(OPS)


def transposed(tensor):
    return guarded(tensor.t()).t()


def sliced(tensor):
    return guarded(tensor.repeat_interleave(2, 1))[:, 1::2]


# For the first matrix of a call, and for the others.
LAYOUTS = {
    "dense": (guarded, guarded),
    "transposed": (transposed, transposed),
    "crossed": (guarded, transposed),
    "sliced": (sliced, sliced),
}


class Draw:
    """Small whole numbers, whose sums are exact."""

    def __init__(self, shape, layout, dtype):
        self.rows, self.width = self.shape = shape
        self.dtype = dtype
        self.layouts = itertools.chain(layout[:1], itertools.repeat(layout[1]))

    def place(self, tensor):
        return next(self.layouts)(tensor) if tensor.dim() == 2 else guarded(tensor)

    def numbers(self, *shape, dtype=None):
        values = torch.randint(-2, 3, shape or self.shape)
        return self.place(values.to(dtype or self.dtype))

    def indices(self, limit, *shape):
        return self.place(torch.randint(limit, shape))

    def mask(self):
        return self.place(torch.rand(self.shape) < 0.4)


def summarise(x, label):
    others = torch.arange(x.size(1)) != label[:, None]
    return (x * others).sum(1), x.amax(1), x.argmax(1)


def soften(x):
    """Torch's own softmax adds a long row in one chain, and is 160 roundings off."""
    return x.exp() / x.exp().sum(1, keepdim=True)


def nearest(x, centres):
    return (x[:, None] - centres).square().sum(2).min(1)


# For each op: its arguments, the same in torch, and the arguments to differentiate.
CASES = {
    "blend": (
        lambda d: (d.numbers(), d.numbers(), d.numbers(d.rows), d.numbers(d.width)),
        lambda x, y, gain, bias: x * y * gain.exp()[:, None] + bias,
        0,
    ),
    "summarise": (
        lambda d: (d.numbers(), d.indices(d.width + 1, d.rows)),
        summarise,
        0,
    ),
    "soften": (lambda d: (d.numbers(),), soften, 0),
    "normalise": (
        lambda d: (d.numbers(), d.numbers(d.width)),
        # The gradient of a broadcast is summed in pairs; that of layer_norm's weight is not.
        lambda x, weight: F.layer_norm(x, weight.shape, eps=1) * weight,
        2,
    ),
    "add_rows": (
        lambda d: (d.numbers(), d.numbers(d.width), d.indices(7, d.rows)),
        lambda x, weight, row: x.new_zeros(7, x.size(1)).index_add(0, row, x * weight),
        0,
    ),
    "pick": (
        lambda d: (d.numbers(), d.indices(d.width, d.rows, 21)),
        lambda x, column: x.gather(1, column),
        1,
    ),
    "keep": (lambda d: (d.numbers(), d.mask()), torch.masked_select, 1),
    "nearest": (lambda d: (d.numbers(), d.numbers(9, d.width)), nearest, 0),
    "count": (
        lambda d: (d.numbers(dtype=torch.int32), d.mask()),
        lambda x, mask: ((x * mask).sum(1), x % 2 == 1),
        0,
    ),
}


def outcome(function, arguments, leaves):
    own = [a.detach().requires_grad_(n < leaves) for n, a in enumerate(arguments)]
    results = function(*own)
    results = [results] if torch.is_tensor(results) else list(results)
    if leaves:
        weights = torch.arange(results[0].numel()).view(results[0].shape) % 3 - 1
        weights = torch.empty_like(results[0]).copy_(weights)
        results += torch.autograd.grad(results[0], own[:leaves], weights)
    return [result.detach() for result in results]


def assert_agrees(ops, name, layout, dtype, shapes):
    make, peer, leaves = CASES[name]
    for shape in shapes:
        arguments = make(Draw(shape, LAYOUTS[layout], dtype))
        found = outcome(getattr(ops, name), arguments, leaves)
        again = outcome(getattr(ops, name), arguments, leaves)
        wide = [a.double() if a.is_floating_point() else a for a in arguments]
        exact = outcome(peer, wide, leaves)
        for ours, repeated, theirs in zip(found, again, exact, strict=True):
            assert torch.equal(ours, repeated), shape
            if name not in ("blend", "soften", "normalise"):
                assert torch.equal(ours, theirs.to(ours.dtype)), shape
                continue
            allowed = torch.finfo(dtype).eps * (1 if dtype.itemsize == 2 else 16)
            assert (ours - theirs).abs().max() <= allowed * theirs.abs().max(), shape


QUICK = {
    ("blend", "crossed", torch.bfloat16),
    ("summarise", "transposed", torch.float64),
    ("soften", "transposed", torch.float16),
    ("normalise", "dense", torch.bfloat16),
    ("add_rows", "dense", torch.float32),
    ("pick", "sliced", torch.float32),
    ("keep", "dense", torch.float16),
    ("count", "dense", torch.float32),
}
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
# Layouts treat float16 as they do bfloat16, and the general instance tries them in float64.
EVERY = [*itertools.product(CASES, LAYOUTS, DTYPES[:2])]
EVERY += itertools.product(CASES, ["dense"], DTYPES[2:])
EVERY += sorted(QUICK.difference(EVERY), key=str)


def sampled(cases, quick):
    return [
        pytest.param(*case, marks=[] if case in quick else pytest.mark.full)
        for case in cases
    ]


@pytest.mark.parametrize("name, layout, dtype", sampled(EVERY, QUICK), ids=str)
def test_an_instance_agrees_with_torch(ops, specialised, threads, name, layout, dtype):
    assert_agrees(ops, name, layout, dtype, SHAPES)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", CASES)
def test_the_general_instance_agrees_with_torch(ops, name, layout, dtype):
    with instances.override(cap=0):
        assert_agrees(ops, name, layout, dtype, [*SHAPES, (5000, 3), (50, 1)])


SHORT = [
    *itertools.product(["soften", "summarise"], range(2, 9), DTYPES[:1]),
    *itertools.product(["soften", "summarise"], [3, 8], DTYPES[1:]),
]
QUICK_SHORT = {("soften", 3, torch.float32), ("soften", 8, torch.bfloat16)}


@pytest.mark.parametrize("name, length, dtype", sampled(SHORT, QUICK_SHORT), ids=str)
def test_short_rows_have_an_instance_of_their_own(
    ops, specialised, threads, name, length, dtype
):
    shapes = [(rows, length) for rows in (2, 16, 47, 30_001)]
    assert_agrees(ops, name, "dense", dtype, shapes)
    assert {max(each.key.length, *each.key.loops) for each in specialised} == {length}


def test_an_instance_hands_on_a_launch_too_narrow_for_its_lanes(ops, specialised):
    assert_agrees(ops, "soften", "transposed", torch.float16, [(2, 50_000)])
    assert_agrees(ops, "nearest", "dense", torch.bfloat16, [(1, 4000)])


def test_an_instance_with_64_bit_offsets_matches_positions(ops):
    with instances.override(allows_32_bits=False) as reached:
        assert_agrees(ops, "summarise", "dense", torch.float32, SHAPES)
    assert reached and not any(each.key.fits_32_bits for each in reached)


def test_an_instance_overwrites_its_input_and_skips_an_absent_one(ops, specialised):
    for rows, width in SHAPES:
        draw = Draw((rows, width), LAYOUTS["dense"], torch.float32)
        x, gain = draw.numbers(), torch.zeros(rows)
        expected = x * x
        assert torch.equal(ops.blend_(x, x, gain, None), expected)


@pytest.mark.parametrize("place", [0, 150, 300])
def test_an_instance_reports_a_bad_index(ops, specialised, threads, place):
    x, weight, row = torch.ones(301, 1000), torch.ones(1000), torch.zeros(301).long()
    row[place] = 7
    with pytest.raises(IndexError, match=r"row.*\b7\b"):
        ops.add_rows(x, weight, row)


@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_a_long_sum_does_not_drift(ops, specialised, threads, layout):
    dtype = {"dense": torch.float32, "transposed": torch.float64}[layout]
    x = LAYOUTS[layout][0](torch.full((16, 400_001), 0.1, dtype=dtype))
    total = ops.summarise(x, torch.full((16,), -1))[0]
    error = total.double() / (400_001 * x[0, 0].double()) - 1
    assert error.abs().max() <= 4 * torch.finfo(dtype).eps
