"""Panels of many short rows, and tables that shuffles read. Every sum here is exact."""

import pytest
import torch
from cpu_support import assert_exact, guarded

import codegen
from codegen.passes.schedule_cpu import schedule
from codegen.pipeline import plan_file
from codegen.spec import read_text

OPS = """
- func: score_pairs(Tensor x, Tensor source, Tensor target) -> Tensor
  tensors: {x: "float[N, D]", source: "index[E]", target: "index[E]"}
  compute: |
    products = gather(x, N, source) * gather(x, N, target, fill=0)
    return sum(products, D) + amax(detach(products), D)

- func: add_by_distance(Tensor s, Tensor table) -> Tensor
  tensors: {s: "float[Q, K]", table: "float[R]"}
  compute: sum(s + gather(detach(table), R, arange(K) - arange(Q), fill=0), K)
"""

PLANNED = """
- func: biased_softmax(Tensor s, Tensor table) -> Tensor
  tensors: {s: "float[Q, K]", table: "float[R]"}
  compute: softmax(s + gather(table, R, arange(K) // 3), K)

- func: wide_filter(Tensor x, Tensor w) -> Tensor
  tensors: {x: "float[H, W]", w: "float[I=7, J=7]"}
  compute: |
    x = gather(x, H, arange(H) + arange(I), fill=0)
    return sum(gather(x, W, arange(W) + arange(J), fill=0) * w, I, J)
"""


@pytest.fixture(scope="module")
def ops():
    return codegen.loads(OPS)


def whole(*shape):
    return guarded(torch.randint(-3, 4, shape).float())


@pytest.mark.parametrize("rows", [15, 16, 65, 5001])
@pytest.mark.parametrize("width", [16, 17, 49, 64, 113])
def test_each_row_of_a_tall_panel_keeps_its_own_values(
    ops, specialised, threads, rows, width
):
    def peer(x, source, target):
        products = x[source] * torch.cat([x, 0 * x[:1]])[target]
        return products.sum(1) + products.detach().amax(1)

    indices = torch.randint(40, (rows,)), torch.randint(41, (rows,))
    assert_exact(ops.score_pairs, peer, [whole(40, width), *indices])


@pytest.mark.parametrize("size", [1, 7, 16, 17, 32, 33, 64, 65, 128, 129])
def test_a_short_table_is_read_within_its_ends(ops, specialised, size):
    s, table = whole(20, 150), whole(size)
    at = torch.arange(150) - torch.arange(20)[:, None]
    looked_up = torch.where((at >= 0) & (at < size), table[at.clamp(0, size - 1)], 0)
    assert torch.equal(ops.add_by_distance(s, table), (s + looked_up).sum(1))


def forward_schedule(number):
    plan = plan_file(read_text(PLANNED))[number]
    return schedule(plan.paths[0].forward.stages[0], plan.op)


def test_a_value_made_from_a_remembered_one_is_remembered_too():
    assert forward_schedule(0).remembered == 2


def test_the_innermost_loop_of_a_large_window_is_the_one_unrolled():
    (kernel, _), *_ = forward_schedule(1).blocked
    assert kernel.unrolled == ["I"]
