"""Formulas that nobody wrote by hand mean what their text means as torch code.

OPMILL_PLANNED_SEEDS and OPMILL_COMPILED_SEEDS, as `START:STOP`, choose other formulas
for the tests marked `full`. A failure prints the op.
"""

import itertools
import os
from functools import cache

import pytest
import torch
from formula_support import (
    BACK_ENDS,
    TOLERANCES,
    Layouts,
    agree,
    assert_agree,
    outcome,
    with_dtype,
)
from oracle import Oracle
from random_formulas import RandomOp
from unbuilt import Unbuilt

import codegen

pytestmark = pytest.mark.filterwarnings("ignore:.*never read")

_OPS_A_FILE = 12
_COMPILED_STEPS = 5


def _seeds(variable, quick, full):
    chosen = os.environ.get(variable)
    full = range(*map(int, chosen.split(":"))) if chosen else full
    return [(seeds, [pytest.mark.full] * (seeds is full)) for seeds in (quick, full)]


def _planned():
    for seeds, marks in _seeds("OPMILL_PLANNED_SEEDS", range(40), range(40, 1100)):
        yield from (pytest.param(seed, marks=marks) for seed in seeds)


def _compiled():
    for seeds, marks in _seeds("OPMILL_COMPILED_SEEDS", range(2), range(2, 28)):
        for place, seed in enumerate(seeds):
            start = place - place % _OPS_A_FILE
            file = seeds[start : start + _OPS_A_FILE]
            yield pytest.param(seed, file, marks=marks, id=str(seed))


@cache
def _package(seeds):
    return codegen.loads(
        "".join(RandomOp(seed, _COMPILED_STEPS).text for seed in seeds)
    )


def _without_nan_gradients(found, expected):
    """Autograd multiplies the NaN of an empty mean by zero, and opmill does not."""
    tensors = {
        label: (
            x.where(expected.tensors[label].isfinite(), 0) if "gradient" in label else x
        )
        for label, x in found.tensors.items()
    }
    return found._replace(tensors=tensors)


def _compare(drawn, op, versions, dtypes, number, **sizes):
    """Whether the call could tell a right version from a wrong one."""
    oracle, arguments = Oracle(drawn.text), drawn.arguments(number, **sizes)
    options = {"frozen": ["t0"] * (number % 3 == 2), "unused": [1] * (number % 2)}

    def run(function, dtype, layouts=None):
        found = outcome(function, op, with_dtype(arguments, dtype), layouts, **options)
        return _without_nan_gradients(found, expected) if sizes["empty"] else found

    try:
        expected = outcome(oracle, op, arguments, **options)
    except IndexError:
        # Only an empty axis has no position to gather, and no extreme. Versions may
        # still answer, since they compute no line that is not needed.
        assert sizes["empty"]
        return False
    exact, told = run(oracle, torch.float64) if sizes["empty"] else expected, True
    for version, dtype in itertools.product(versions, dtypes):
        found = run(version, dtype, Layouts(number or None))
        try:
            assert_agree(found, exact, TOLERANCES[dtype])
        except AssertionError as error:
            # Where float32 moves torch's own answer, the call sits on a tie or a step.
            if agree(run(oracle, torch.float32), exact, TOLERANCES[torch.float32] / 4):
                shapes = [getattr(a, "shape", a) for a in arguments]
                error.add_note(f"{version.__name__}, call {number}, {dtype}: {shapes}")
                raise
            told = False
    return told


def _check_unbuilt(seed):
    drawn = RandomOp(seed)
    print(drawn.text)
    unbuilt = Unbuilt(drawn.text)
    versions = [unbuilt.reference, unbuilt.derived, unbuilt.planned]
    # There is a limit to the different shapes that an op's values may have.
    refusals = [each.message for each in unbuilt.plan.op.requirements]
    drawn.broadcasts = not any("the shape of the others" in text for text in refusals)
    told = [
        _compare(drawn, unbuilt.op, versions, [torch.float64], n, empty=n == 3)
        for n in range(4)
    ]
    assert any(told[:3]), "every call is ill-conditioned"
    arguments = drawn.arguments(told.index(True))
    found, expected = (
        outcome(version, unbuilt.op, arguments, twice=True)
        for version in (unbuilt.derived, Oracle(drawn.text))
    )
    assert_agree(found, expected)


@pytest.mark.parametrize("seed", list(_planned()))
def test_reference_gradients_and_plan_of_a_random_formula_match_its_text(seed):
    _check_unbuilt(seed)


@pytest.mark.parametrize("empty", [False, True])
def test_no_excuse_hides_a_small_planted_error(empty):
    """Of the calls that are compared, each fails once a result is 1e-9 off."""
    caught = 0
    for drawn in map(RandomOp, range(12)):
        unbuilt = Unbuilt(drawn.text)

        def planted(unbuilt=unbuilt, **arguments):
            first, *rest = unbuilt.planned(**arguments)
            return first + 1e-9 * (1 + first.detach().abs()), *rest

        call = drawn, unbuilt.op, [planted], [torch.float64], 0
        try:
            told = _compare(*call, empty=empty)
        except AssertionError:
            caught += 1
            continue
        assert empty
        if told:
            found = outcome(planted, unbuilt.op, drawn.arguments(0, empty=True))
            assert not found.tensors["r0"].isfinite().any()
    assert caught


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize(("seed", "file"), list(_compiled()))
def test_kernels_of_a_random_formula_match_its_text(seed, file, back_end):
    drawn, package = RandomOp(seed, _COMPILED_STEPS), _package(file)
    print(drawn.text)
    op, versions = package._OPS[drawn.name], [getattr(package, drawn.name)]
    dtypes = [torch.float32, torch.float64]
    with BACK_ENDS[back_end]():
        told = [
            _compare(drawn, op, versions, dtypes, n, large=n > 3, empty=n == 3)
            for n in range(9)
        ]
    assert any(told[:3]) and any(told[4:]), "too many calls are ill-conditioned"


@pytest.mark.parametrize(
    "formula",
    [
        "softmax(gather(log_softmax(x, C), F, arange(F) - 1, fill=0), F)",
        "log_softmax(gather(x, F, 1 - arange(F), fill=0), C) * (x > 1)",
        "log(2 + gather(x, F, arange(F) + 1, fill=0)) / x",
    ],
)
def test_a_filled_position_adds_no_nan_to_a_second_derivative(formula):
    unbuilt = Unbuilt(
        "- func: filled(Tensor x) -> Tensor\n"
        f"  tensors: {{x: 'float[C, F]'}}\n  compute: {formula}\n"
    )
    x = torch.linspace(0.5, 2, 6, dtype=torch.float64).view(2, 3) ** 2
    found, expected = (
        outcome(version, unbuilt.op, [x], twice=True)
        for version in (unbuilt.derived, unbuilt.reference)
    )
    assert found.tensors["the gradient of x"].isfinite().all()
    assert_agree(found, expected, 1e-9)
