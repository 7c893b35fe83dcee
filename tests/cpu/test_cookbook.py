"""Each op of the cookbook agrees with its reference, and has a benchmark case."""

import json
from pathlib import Path

import pytest
import yaml

from codegen.cli import main

ROOT = Path(__file__).resolve().parents[2]
FILES = sorted(ROOT.glob("examples/cookbook/*.yaml"))


def cases_of(file):
    return ROOT / "benchmarks" / "cookbook" / f"{file.stem}.cases.yaml"


def test_a_fifth_of_the_cookbook_is_held_out_of_tuning():
    sizes = []
    for file in FILES:
        entries = yaml.safe_load(file.read_text())
        listed = yaml.safe_load(cases_of(file).read_text())
        names = [e["func"].partition("(")[0].partition("::")[2] for e in entries]
        assert names == [each["op"] for each in listed]
        assert all("reference" in entry for entry in entries)
        sizes += (each["cases"][0]["size"] for each in listed)
    assert len(sizes) >= 100 and sizes.count("untuned") >= len(sizes) // 5


@pytest.mark.full
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_each_op_agrees_with_its_reference_at_a_real_size(file, tmp_path, monkeypatch):
    monkeypatch.delenv("OPMILL_INSTANCES")
    command = [
        "bench",
        str(file),
        "--cases",
        str(cases_of(file)),
        "--out",
        str(tmp_path),
    ]
    assert main([*command, "--peers=torch", "--dtype=float32", "--seconds=0.001"]) == 0
    results = json.loads((tmp_path / f"{file.stem}.cases.json").read_text())["results"]
    assert not [(each["op"], each["skipped"]) for each in results if each["skipped"]]
    assert len({each["op"] for each in results}) == len(
        yaml.safe_load(file.read_text())
    )
