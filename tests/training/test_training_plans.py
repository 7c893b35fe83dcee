"""What the generator makes of the training ops, and what needs no compiler."""

import functools
import math
from pathlib import Path

import pytest
import torch
import torchgen
import yaml
from training_support import FILES

from codegen.errors import Text
from codegen.passes.order import drafts
from codegen.passes.verify import draft_problems, stage_problems
from codegen.pipeline import plan_file
from codegen.plan.describe import explain
from codegen.slips import find_slips
from codegen.spec import read_file
from codegen.spec.report import Report
from codegen.spec.signature import format_signature, parse_signature
from runtime.dtypes import DTYPES, FLOAT_LIMITS, integer_limits
from runtime.ops import philox


@functools.cache
def plans():
    return {plan.op.name: plan for file in FILES for plan in plan_file(read_file(file))}


def test_every_pass_leaves_a_sound_graph_and_no_entry_has_a_slip():
    for plan in plans().values():
        for path in plan.op.paths:
            for name, draft in drafts(plan.op, path):
                assert not list(draft_problems(draft)), (plan.op.name, name)
        assert not [p for stage in plan.cpu_stages for p in stage_problems(stage)]
        assert "forward" in explain(plan)
    assert find_slips(plans().values()) == []


@pytest.mark.parametrize(
    "name",
    "dropout_add_norm adamw quantize_tokens dequantize pack_rows quantize_mx dequantize_mx".split(),
)
def test_it_is_one_kernel_with_no_temporary(name):
    for path in plans()[name].paths:
        assert (len(path.forward.stages), path.forward.temporaries) == (1, ())


def test_dropout_saves_its_seed_and_no_mask():
    (path,) = plans()["dropout"].paths
    assert {*path.gradients.saved_for("x")} == {"_seed"}
    for path in plans()["dropout_add_norm"].paths:
        assert all("D" not in saved.type.axes for saved in path.gradients.statistics)


# The known answers that its authors publish with Random123: counter, key, result.
@pytest.mark.parametrize(
    ("counter", "key", "words"),
    [
        ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        (
            (2**32 - 1,) * 4,
            (2**32 - 1,) * 2,
            (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD),
        ),
        (
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            (0xA4093822, 0x299F31D0),
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_philox_gives_its_known_answers(counter, key, words):
    def number(low, high):
        return torch.tensor(low) | torch.tensor(high) << 32

    found = philox.words(number(*counter[:2]), number(*counter[2:]), number(*key))
    assert tuple(map(int, found)) == words


@pytest.mark.parametrize("distance", [2**32, 2**34])
def test_positions_far_apart_are_independent(distance):
    near, seed = torch.arange(200_000), torch.tensor(7)
    pair = torch.stack([philox.uniform(at, seed, 0) for at in (near, near + distance)])
    assert torch.corrcoef(pair)[0, 1].abs() < 4 / math.sqrt(len(near))


def test_the_limits_of_dtypes_are_torchs():
    for name, dtype in DTYPES.items():
        if dtype.kind == "float":
            ours, theirs = FLOAT_LIMITS[name], torch.finfo(getattr(torch, name))
            assert (ours.min, *ours) == (
                theirs.min,
                theirs.max,
                theirs.eps,
                theirs.tiny,
            )
        elif dtype.kind == "int":
            theirs = torch.iinfo(getattr(torch, name))
            assert integer_limits(name) == (theirs.min, theirs.max)


def test_most_of_torchs_public_functional_signatures_paste():
    file = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    taken = []
    for entry in yaml.load(file.read_text(), yaml.CSafeLoader):
        name = entry["func"].partition("(")[0].partition(".")[0]
        if name.strip("_") != name or "Tensor(" in entry["func"]:
            continue
        report = Report()
        with report.attempt():
            signature = parse_signature(Text(f"own::{entry['func']}"), report)
        taken.append(not report.mistakes)
        if taken[-1]:
            torch._C.parse_schema(format_signature(signature))
    assert len(taken) > 900 and sum(taken) / len(taken) > 0.85
