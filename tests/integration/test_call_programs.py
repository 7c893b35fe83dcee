"""Patterns whose sizes come from several places, in the C++ program and in the Python one."""

import itertools

import pytest
import torch

import codegen

OPS = """
- func: solved::chain(Tensor? a, Tensor? b, Tensor x) -> Tensor
  tensors:
    a: float[A]
    b: float[(A, B)]
    x: float[(B, C)]
    result: float[A, B, C]
  compute: 1.0
- func: solved::tied(Tensor? a, Tensor? b, Tensor x, int n) -> Tensor
  tensors:
    a: float[A]
    b: float[B=A+n]
    x: float[P?, Q, R?]
    result: float[B, P?, Q, R?]
  compute: 1.0
  checks:
    - n != 3: "{n} is {}"
- func: solved::picked(Tensor x, Tensor? y, int[]? dims, str? mode) -> Tensor
  compute: sum(x, dims) if mode == "x" else sum(x * default(y, 1), dims)
"""


@pytest.fixture(scope="module")
def solved():
    return codegen.loads(OPS)


def outcome(function, device, arguments):
    """Each tuple is a tensor's shape."""
    values = (
        torch.ones(a, device=device) if type(a) is tuple else a for a in arguments
    )
    try:
        result = function(*values)
    except (RuntimeError, IndexError) as error:
        return f"{type(error).__name__}: {error}"
    return tuple(result.shape)


@pytest.mark.parametrize(
    "name, arguments, expected",
    [
        ("chain", [(2,), (6,), (12,)], (2, 3, 4)),
        ("chain", [(2,), None, (12,)], (2, 12, 1)),
        ("chain", [None, None, (12,)], (12, 1)),
        (
            "chain",
            [(2,), (7,), (12,)],
            "b has size 7 in axis (A, B), which does not fit A=2",
        ),
        (
            "chain",
            [(2,), (10,), (12,)],
            "x has size 12 in axis (B, C), which does not fit B=5",
        ),
        ("tied", [(2,), None, (5,), 1], (3, 5)),
        ("tied", [None, (4,), (5, 6), 1], (4, 5, 6)),
        ("tied", [None, None, (7, 5, 6), 1], (7, 5, 6)),
        (
            "tied",
            [(2,), (4,), (5,), 1],
            "b has size 4 in axis B, but it must be A+n, which is 3",
        ),
        (
            "tied",
            [(2,), None, (5,), -4],
            "axis B cannot have the size A+n, which is -2",
        ),
        (
            "tied",
            [None, None, (), 1],
            "x must have 1 to 3 dimension(s), [P?, Q, R?], but has 0",
        ),
        (
            "tied",
            [None, None, (5,), 3],
            "{n} is {}: expected `n != 3`; found n=3 (x: [5])",
        ),
        ("picked", [(2, 3), (4, 1, 1), [0], "x"], (3,)),
        (
            "picked",
            [(2, 3), None, [0, 2], None],
            "IndexError: picked: dims is [0, 2], but each",
        ),
        (
            "picked",
            [(2, 3), None, [0, -2], None],
            "dims is [0, -2], which names a dimension twice",
        ),
    ],
)
def test_sizes_are_found_or_the_mistake_is_named(solved, name, arguments, expected):
    found = outcome(getattr(solved, name), "cpu", arguments)
    assert found == expected if type(expected) is tuple else expected in found


VECTORS = [None, *((size,) for size in (0, 1, 2, 6))]
SHAPES = [(), (0,), (2,), (3, 1), (1, 3, 2), (2, 1, 1, 2), (1,) * 64]


@pytest.mark.parametrize(
    "name, choices",
    [
        ("chain", [VECTORS, VECTORS, VECTORS]),
        ("tied", [VECTORS, VECTORS, SHAPES, [-2, 0, 1, 3]]),
        (
            "picked",
            [SHAPES, [None, *SHAPES], [None, [], [0], [-1, 1], [3]], [None, "x"]],
        ),
    ],
)
def test_real_and_meta_tensors_get_one_shape_or_one_message(solved, name, choices):
    kinds = set()
    for arguments in itertools.product(*choices):
        real, meta = (
            outcome(getattr(solved, name), d, arguments) for d in ("cpu", "meta")
        )
        assert real == meta, arguments
        kinds.add(type(real))
    assert kinds == {tuple, str}
