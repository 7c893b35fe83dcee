"""Each mistake with random numbers, dtypes, bits or lists has a message, at its place."""

import pytest
from mistake_support import assert_one, op


@pytest.mark.parametrize(
    ("compute", "place", "words"),
    [
        ("rand_like()", None, "`input` is missing"),
        ("x + rand(N)", "rand", "use `rand_like(x)`"),
        ('cast(x, bfloat16, rounding="up")', '"up"', '"nearest" or "stochastic"'),
        ('cast(x, int8, rounding="stochastic")', None, "floor(x + rand_like(x))"),
        ("bitcast(x * 2, int32)", "x * 2", "this has no width"),
        ("bitcast(cast(x, float16), int32)", None, "needs 32 bits in each element"),
        ("bitcast(i, uint8, D)", "D", "needs a fixed size"),
        ("bitcast(x, weight.dtype)", "weight.dtype", "by its name"),
        ("x * finfo(i).max", "finfo(i)", "needs a float dtype"),
        ("x * iinfo(i).eps", "iinfo(i).eps", "has max, min, bits"),
        ("x * finfo(x)", "finfo(x)", "as `finfo(x).max`"),
        ("x * int8", "int8", "a dtype can be compared"),
        ("x * (n.dtype == int8)", "n", "only a tensor argument"),
        ("x * len(x)", "x", "takes a list argument"),
    ],
)
def test_a_mistake_in_a_formula(compute, place, words):
    assert_one(op(compute), place, words)


@pytest.mark.parametrize(
    ("signature", "rest", "words"),
    [
        ("(Tensor x, int[][] a) -> Tensor", "", "the type `int[][]` is not supported"),
        (
            "(Tensor x, Tensor?[] a) -> Tensor",
            "",
            "the type `Tensor?[]` is not supported",
        ),
        (
            "(Tensor x, Scalar[] a) -> Tensor",
            "",
            "the type `Scalar[]` is not supported",
        ),
        ("(Tensor[] x) -> Tensor", "", "a result is a `Tensor[]`, not `Tensor`"),
        ("(Tensor x) -> Tensor[]", "", "not `Tensor[]`"),
        ("(Tensor x, int _seed) -> Tensor", "", "generated code uses that name"),
        (
            "(Tensor x, ScalarType t=half) -> Tensor",
            "",
            "must be float or long or None",
        ),
        ("(Tensor[] x) -> Tensor[]", "autogen: f.out", "has no `autogen` variants"),
        (
            "(Tensor[] x) -> Tensor[]",
            "calling: unboxed",
            "cannot have `calling: unboxed`",
        ),
        ("(Tensor x) -> Tensor", "tensors: {x: any | int8}", "a choice holds"),
        (
            "(Tensor x) -> Tensor",
            "tensors: {result: int8 | uint8}",
            "a result has one class",
        ),
        (
            "(Tensor x) -> Tensor",
            "tensors: {x: float4_e2m1fn_x2}",
            "packs the last axis",
        ),
        (
            "(Tensor x, ScalarType t) -> Tensor",
            "tensors: {x: t}",
            "only a result takes",
        ),
        (
            "(Tensor x, float N) -> Tensor",
            'tensors: {x: "float[N]"}',
            "cannot be its size",
        ),
        (
            "(Tensor x) -> Tensor",
            "backward: {x: rand_like(x)}",
            "only `compute` can draw",
        ),
    ],
)
def test_a_mistake_in_an_entry(signature, rest, words):
    assert_one(f"- func: f{signature}\n  compute: x\n  {rest}\n", None, words)
