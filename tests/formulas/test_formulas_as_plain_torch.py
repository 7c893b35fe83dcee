"""Random formulas with no patterns give what their text gives when torch runs it."""

import ast
import re
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from formula_support import (
    BACK_ENDS,
    Layouts,
    agree,
    assert_agree,
    outcome,
    with_dtype,
)
from oracle import Oracle
from random_plain_formulas import EdgeOp, PlainOp
from unbuilt import Unbuilt

import codegen
from codegen.formula.expressions import OPERATORS

pytestmark = pytest.mark.filterwarnings("ignore:.*never read")

_COMPILED = {False: range(1), True: range(1, 12)}


def _seeds(quick, full):
    return [
        *range(quick),
        *(pytest.param(s, marks=pytest.mark.full) for s in range(quick, full)),
    ]


@cache
def _package(full):
    drawn = (op for seed in _COMPILED[full] for op in (PlainOp(seed, 5), EdgeOp(seed)))
    return codegen.loads("".join(op.text for op in drawn))


def _dtypes(found):
    return {label: x.dtype for label, x in found.tensors.items()}


def _compare(drawn, op, version, number, dtype):
    """Whether the call was compared. Without a `dtype`, the floats have several."""
    arguments = with_dtype(drawn.arguments(number, not dtype), dtype or torch.float64)
    oracle = Oracle(drawn.text)
    try:
        expected = outcome(oracle, op, arguments)
    except IndexError:
        # Some value has fewer dimensions than `dim` needs.
        with pytest.raises((IndexError, RuntimeError), match="dim|shape of the others"):
            outcome(version, op, arguments)
        return False
    try:
        found = outcome(version, op, arguments, Layouts(number or None))
    except RuntimeError as error:
        # There is a limit to the different shapes that an op's values may have.
        limited = "must have the shape of the others" in str(error)
        if limited and number > 0:
            return False
        raise
    assert _dtypes(found) == _dtypes(expected)
    for ours, theirs in zip(found.differentiable, expected.differentiable):
        # A result that reads `o` is differentiable even when `o` is absent.
        assert ours == theirs or ours and "o" not in found.tensors
    try:
        assert_agree(found, expected)
    except AssertionError as error:
        error.add_note(
            f"{version.__name__}, call {number}, {dtype}: {[getattr(a, 'shape', a) for a in arguments]}"
        )
        raise
    return True


def _check_unbuilt(drawn):
    print(drawn.text)
    unbuilt = Unbuilt(drawn.text)
    for number in range(5):
        for version in (unbuilt.reference, unbuilt.derived, unbuilt.planned):
            compared = _compare(drawn, unbuilt.op, version, number, torch.float64)
            assert compared or number > 0
        _compare(drawn, unbuilt.op, unbuilt.derived, number, None)


@pytest.mark.parametrize("seed", _seeds(30, 120))
def test_reference_gradients_and_plan_match_the_text(seed):
    _check_unbuilt(PlainOp(seed))


@pytest.mark.full
def test_few_calls_that_broadcast_are_refused():
    compared = []
    for drawn in map(PlainOp, range(20)):
        unbuilt = Unbuilt(drawn.text)
        compared += [_compare(drawn, unbuilt.op, unbuilt.reference, 1, torch.float64)]
    assert sum(compared) >= 16


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("seed", _seeds(1, 12))
def test_kernels_match_the_text(seed, back_end):
    drawn, package = PlainOp(seed, 5), _package(seed in _COMPILED[True])
    print(drawn.text)
    op, function = package._OPS[drawn.name], getattr(package, drawn.name)
    with BACK_ENDS[back_end]():
        for number in range(8):
            for dtype in (torch.float32, torch.float64, None):
                assert _compare(drawn, op, function, number, dtype) or number > 0


def _assert_same_bits(drawn, function, dtype):
    """Any NaN equals any other."""
    for number in range(4):
        arguments = dict(zip("xysk", drawn.arguments(number, dtype)))
        pairs = zip(function(**arguments), Oracle(drawn.text)(**arguments), strict=True)
        for place, (found, expected) in enumerate(pairs):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            same = (found == expected) & (found.signbit() == expected.signbit())
            wrong = ~(same | found.isnan() & expected.isnan())
            shown = (arguments["x"], arguments["y"], found, expected)
            assert not wrong.any(), (
                f"t{place}",
                number,
                [x[wrong][:3].tolist() for x in shown],
            )


@pytest.mark.parametrize("seed", _seeds(20, 150))
def test_reference_and_plan_keep_every_bit_at_the_edges(seed):
    drawn = EdgeOp(seed)
    print(drawn.text)
    unbuilt = Unbuilt(drawn.text)
    _assert_same_bits(drawn, unbuilt.reference, torch.float32)
    _assert_same_bits(drawn, unbuilt.planned, torch.float64)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("seed", _seeds(1, 12))
def test_kernels_keep_every_bit_at_the_edges(seed, back_end):
    drawn = EdgeOp(seed)
    print(drawn.text)
    function = getattr(_package(seed in _COMPILED[True]), drawn.name)
    with BACK_ENDS[back_end]():
        for dtype in (torch.float32, torch.float64):
            _assert_same_bits(drawn, function, dtype)


@pytest.mark.parametrize(
    "operator, symbol, misread",
    [
        (ast.Mod, " % ", "fmod"),
        (ast.FloorDiv, " // ", "div_trunc"),
        (ast.GtE, " >= ", "gt"),
    ],
)
def test_the_oracle_catches_a_misreading_that_the_reference_shares(
    monkeypatch, operator, symbol, misread
):
    monkeypatch.setitem(OPERATORS, operator, misread)
    with pytest.raises(AssertionError, match="Tensor-likes are not|Scalars are not"):
        for drawn in filter(lambda op: symbol in op.text, map(PlainOp, range(60))):
            unbuilt = Unbuilt(drawn.text)
            plan, reference = (
                outcome(version, unbuilt.op, drawn.arguments(0))
                for version in (unbuilt.planned, unbuilt.reference)
            )
            assert agree(plan, reference)
            _compare(drawn, unbuilt.op, unbuilt.planned, 0, torch.float64)


def test_the_oracle_imports_nothing_of_opmill():
    texts = [path.read_text() for path in Path(__file__).parent.glob("oracle*.py")]
    imported = re.findall(r"^ *(?:from|import) (\w+)", "\n".join(texts), re.MULTILINE)
    others = set(imported) - sys.stdlib_module_names
    assert others == {"torch", "yaml", "oracle_axes", "oracle_functions"}
