"""Each kind of blocked kernel agrees with torch, at sizes around its vectors and tiles."""

import pytest
import torch
import torch.nn.functional as F
from cpu_support import assert_exact, guarded

import codegen
from runtime import instances

OPS = """
- func: filter(Tensor x, Tensor w, int step) -> Tensor
  tensors: {x: "float[N, C, H, W]", w: "float[C, 1, I, J]", result: "float[N, C, P, Q]"}
  axes: {P: (H - 1) // step + 1, Q: (W - 1) // step + 1}
  checks: [step >= 1]
  compute: |
    x = gather(x, H, arange(P) * step + arange(I) - I // 2, fill=0)
    return sum(gather(x, W, arange(Q) * step + arange(J) - J // 2, fill=0) * w, I, J)

- func: stencil(Tensor x) -> Tensor
  tensors: {x: "float[H, W]"}
  compute: |
    wrapped = gather(x, W, (arange(W) + 1) % W) - gather(x, H, maximum(arange(H) - 1, 0))
    return wrapped + 2 * gather(x, W, arange(W) - 2, fill=1) + gather(x, W, W - 1 - arange(W))

- func: stretch(Tensor x, int factor) -> Tensor
  tensors: {x: "float[H, W]", result: "float[H, Q=W*factor]"}
  compute: gather(x, W, arange(Q) // factor)

- func: bags(Tensor table, Tensor item, Tensor share) -> Tensor
  tensors: {table: "float[V, D]", item: "index[N, K]", share: "float[N, K]", result: "float[N, D]"}
  compute: sum(gather(table, V, item) * share, K)

- func: pairs(Tensor a, Tensor b) -> Tensor
  tensors: {a: "float[N, D]", b: "float[M, D]", result: "float[N, M]"}
  compute: sum((a - b) ** 2, D)

- func: turn(Tensor x, Tensor y) -> Tensor
  tensors: {x: "float[N, Part=3]", y: "float[N]"}
  compute: |
    a, b, c = unbind(x, Part)
    return stack([b * y, c - a, a * b], Part)

- func: unpack(Tensor codes, Tensor levels) -> Tensor
  tensors: {codes: "uint8[N, K]", levels: "float[L]", result: "float[N, (K, Half=2)]"}
  compute: gather(levels, L, (codes >> 4 * arange(Half)) & 15)

- func: count(Tensor weight, Tensor bin, int bins) -> Tensor
  tensors: {weight: "float[N]", bin: "index[N]", result: "float[B=bins]"}
  compute: scatter_sum(weight, B, bin)

- func: far(Tensor x, int step) -> Tensor
  tensors: {x: "float[H, W]"}
  compute: gather(x, W, arange(W) * step % W) + (arange(W) * step > 2**31)
"""
# Under a vector, around one, several tiles of lines, and several tiles of a line.
PLANES = [(1, 1), (5, 3), (2, 16), (7, 17), (19, 33), (300, 50), (70, 301), (3, 9001)]


@pytest.fixture(scope="module")
def ops():
    return codegen.loads(OPS)


def stencil(x):
    above = torch.cat([x[:1], x[:-1]])
    return x.roll(-1, 1) - above + 2 * F.pad(x, (2, 0), value=1)[:, :-2] + x.flip(1)


def depthwise(x, w, step):
    return F.conv2d(x, w, None, step, (w.size(2) // 2, w.size(3) // 2), 1, len(w))


def far(x, step):
    places = torch.arange(x.size(1)) * step
    return x[:, places % x.size(1)] + (places > 2**31)


def integers(limit, *shape):
    return torch.randint(limit, shape)


# For each op: its arguments for a plane of h by w, and the same in torch.
CASES = {
    "filter": (
        lambda d, h, w: (d(2, 3, h, w), d(3, 1, 3, 5), 1 + (h + w) % 3),
        depthwise,
    ),
    "stencil": (lambda d, h, w: (d(h, w),), stencil),
    "stretch": (
        lambda d, h, w: (d(h, w), 1 + h % 3),
        lambda x, factor: x.repeat_interleave(factor, 1),
    ),
    "bags": (
        lambda d, h, w: (d(11, w), integers(11, h, 20), d(h, 20)),
        lambda table, item, share: (table[item] * share[..., None]).sum(1),
    ),
    "pairs": (
        lambda d, h, w: (d(h, 3), d(w, 3)),
        lambda a, b: (a[:, None] - b).square().sum(2),
    ),
    "turn": (
        lambda d, h, w: (d(h * w, 3), d(h * w)),
        lambda x, y: torch.stack(
            [x[:, 1] * y, x[:, 2] - x[:, 0], x[:, 0] * x[:, 1]], 1
        ),
    ),
    "unpack": (
        lambda d, h, w: (integers(256, h, w).byte(), d(16 + h)),
        lambda c, levels: levels[torch.stack([c & 15, c >> 4], 2).flatten(1).long()],
    ),
    "count": (
        lambda d, h, w: (d(9 * h * w), integers(w, 9 * h * w), w),
        lambda weight, bin, bins: weight.new_zeros(bins).index_add(0, bin, weight),
    ),
    "far": (lambda d, h, w: (d(h, w), 3 if h % 2 else 2**28 + 1), far),
}


def reversed_dimensions(tensor):
    order = list(range(tensor.dim()))[::-1]
    return guarded(tensor.permute(order)).permute(order)


def channels_last(tensor):
    if tensor.dim() < 4:
        return guarded(tensor)
    return guarded(tensor.movedim(1, -1)).movedim(-1, 1)


def sliced(tensor):
    return guarded(tensor.repeat_interleave(2, -1))[..., 1::2]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [
        (torch.float32, guarded),
        slow(torch.bfloat16, guarded),
        slow(torch.float64, guarded),
        slow(torch.float32, reversed_dimensions),
        slow(torch.float32, channels_last),
        slow(torch.float16, sliced),
    ],
)
@pytest.mark.parametrize("name", CASES)
def test_a_blocked_kernel_agrees_with_torch(ops, threads, name, dtype, layout):
    def numbers(*shape):
        return torch.randint(-2, 3, shape).to(dtype)

    def place(tensor):
        return (
            guarded(tensor, True)
            if (layout, threads) == (guarded, 2)
            else layout(tensor)
        )

    arguments_for, peer = CASES[name]
    with instances.override(cap=1000) as reached:
        for plane in PLANES:
            drawn = arguments_for(numbers, *plane)
            arguments = [place(a) if torch.is_tensor(a) else a for a in drawn]
            assert_exact(getattr(ops, name), peer, arguments)
    assert any(each.key.blocking and each.specialised for each in reached)


@pytest.mark.parametrize("bad", [-1, 11, 2**32, 2**32 + 3, -(2**63)])
def test_a_bad_index_is_reported_whole(ops, specialised, bad):
    item = integers(11, 40, 20)
    item[33, 7] = bad
    with pytest.raises(IndexError, match=f"bags.*{bad}"):
        ops.bags(torch.ones(11, 50), item, torch.ones(40, 20))
    with pytest.raises(IndexError, match=f"count.*{bad}"):
        ops.count(torch.ones(800), item.flatten(), 11)


def test_a_window_too_wide_for_a_table_still_runs(ops, specialised):
    x, w = torch.ones(1, 1, 2, 600_000), torch.ones(1, 1, 1, 300_001)
    assert ops.filter(x, w, 20_000)[0, 0, 0, [0, 15]].tolist() == [150_001, 300_001]


def test_a_long_window_keeps_its_precision(ops, specialised):
    x, w = torch.full((1, 1, 1, 9000), 0.1), torch.ones(1, 1, 1, 4001)
    found = ops.filter(x, w, 1)[0, 0, 0, 4500].item()
    assert found == pytest.approx(x[0, 0, 0, 0].item() * 4001, rel=3e-7)


@pytest.mark.parametrize("count", [1, 3])
def test_a_deterministic_scatter_ignores_the_number_of_threads(ops, specialised, count):
    weight, bin = torch.randn(400_000), integers(50, 400_000)
    before, found = torch.get_num_threads(), []
    torch.use_deterministic_algorithms(True)
    try:
        for threads in (2, count):
            torch.set_num_threads(threads)
            found.append(ops.count(weight, bin, 50))
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_num_threads(before)
    assert torch.equal(*found)
