"""Batches, pinned rows and matched positions, on small whole numbers: every sum is exact."""

import pytest
import torch

import codegen

pytestmark = pytest.mark.full

OPS = """
- func: add_rows(Tensor values, Tensor weight, Tensor row, int rows) -> Tensor
  tensors:
    values: float[N, D]
    weight: param[D]
    row: index[N]
    result: float[S=rows, D]
  compute: scatter_sum(values * weight, S, row)

- func: add_beside(Tensor values, Tensor row, Tensor other) -> (Tensor total, Tensor twice)
  tensors:
    values: float[N]
    row: index[N]
    other: float[S]
  compute: scatter_sum(values, S, row), 2 * other

- func: take_elements(Tensor table, Tensor row) -> Tensor
  tensors:
    table: float[S, D]
    row: index[N, D]
    result: float[N, D]
  compute: gather(table, S, row)

- func: take_rows(Tensor table, Tensor row) -> Tensor
  tensors:
    table: float[S, D]
    row: index[N]
    result: float[N, D]
  compute: gather(table, S, row, fill=7)

- func: summarise(Tensor x, Tensor label) -> (Tensor others, Tensor largest, Tensor place)
  tensors:
    x: float[N, D]
    label: index[N]
  compute: |
    return sum(where(arange(D) != label, x, 0), D), amax(x, D), argmax(x, D)
"""


@pytest.fixture(scope="module")
def ops():
    return codegen.loads(OPS)


@pytest.fixture(params=[1, 8, 16, 31, 64, 112, 1000])
def width(request):
    return request.param


@pytest.fixture(params=["dense", "transposed", "sliced", "expanded"])
def draw(request, width, dtype):
    def matrix(rows):
        whole = torch.randint(-1, 2, (rows, 2 * width)).to(dtype)
        return {
            "dense": whole[:, :width].contiguous(),
            "transposed": whole[:, :width].t().contiguous().t(),
            "sliced": whole[:, ::2],
            "expanded": whole[:, :1].expand(rows, width),
        }[request.param]

    torch.manual_seed(0)
    return matrix


@pytest.fixture(params=[torch.float32, torch.bfloat16, torch.float64], ids=str)
def dtype(request):
    return request.param


@pytest.mark.parametrize("rows", [5, 3000])
def test_scattered_rows_add_up(ops, draw, rows):
    values, weight, row = draw(301), draw(1)[0], torch.randint(rows, (301,))
    expected = values.new_zeros(rows, values.size(1))
    expected.index_add_(0, row, values * weight)
    assert torch.equal(ops.add_rows(values, weight, row, rows), expected)
    row[200] = rows
    with pytest.raises(IndexError, match="row"):
        ops.add_rows(values, weight, row, rows)


def test_an_index_that_varies_along_a_row_is_not_shared(ops, draw):
    values = draw(301)
    row = torch.randint(5, values.shape)
    expected = values.new_zeros(5, values.size(1)).scatter_add_(0, row, values)
    table = torch.zeros_like(expected, requires_grad=True)
    ops.take_elements(table, row).backward(values)
    assert torch.equal(table.grad, expected)


def test_gathered_rows_outside_the_table_are_filled(ops, draw):
    table, row = draw(9), torch.randint(-2, 11, (301,))
    row[7] = 2**32 + 1
    inside = (row >= 0) & (row < 9)
    expected = table[row * inside].where(inside[:, None], 7)
    assert torch.equal(ops.take_rows(table, row), expected)


def test_a_label_matches_one_position_and_ties_go_to_the_first(ops, draw, width):
    x, label = draw(301), torch.randint(width, (301,))
    label[:4] = torch.tensor([-1, width, 2**32, -(2**32)])
    others, largest, place = ops.summarise(x, label)
    kept = torch.arange(width) != label[:, None]
    assert torch.equal(others, (x.double() * kept).sum(1).to(x.dtype))
    assert torch.equal(largest, x.amax(1))
    assert torch.equal(place, x.argmax(1))


def test_a_scatters_result_survives_a_second_result_of_its_shape(ops):
    total, twice = ops.add_beside(
        torch.ones(4), torch.tensor([0, 2, 2, 1]), torch.ones(3)
    )
    assert (total.tolist(), twice.tolist()) == ([1, 1, 2], [2, 2, 2])
