"""A huge file costs little. The work is counted, since a clock would be unreliable."""

import pickle

import pytest
import yaml
from mistake_support import plans

from codegen import SpecError
from codegen.emit.package import package_files
from codegen.spec import read_text

ENTRY = "- func: f{}(Tensor x) -> Tensor\n  compute: {}\n"


@pytest.mark.parametrize("compute", ["y", "[x", "x\n  dock: a"])
def test_60000_bad_ops_are_left_after_100_mistakes(compute, monkeypatch):
    parsed, loader = [], yaml.SafeLoader
    monkeypatch.setattr(yaml, "SafeLoader", lambda t: parsed.append(t) or loader(t))
    text = "".join(ENTRY.format(n, compute) for n in range(60_000))
    with pytest.raises(SpecError) as caught:
        plans(text)
    heads = [line for line in str(caught.value).splitlines() if line[:4] == "ops."]
    assert len(heads) == 101
    assert heads[-1].endswith("more mistakes follow; only the first 100 are shown")
    assert sum(map(len, parsed)) < len(text) / 20
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_anchors_and_lines_hold_throughout_a_long_file():
    entries = [ENTRY.format(n, "*a" if n else "&a x") for n in range(1003)]
    entries[1001] = ENTRY.format(1001, "@x")
    file = read_text("".join(entries))
    assert len(file.entries) == 1002 and file.entries[-1].compute.value == "x"
    assert [mistake.location.line for mistake in file.mistakes] == [2004]


def test_a_long_doc_is_whole_in_python_and_cut_in_cpp():
    doc = "word " * 20_000 + "end"
    files = package_files(plans(ENTRY.format(0, f"x\n  doc: {doc}")), None)
    assert doc in files["__init__.py"]
    assert 0 < sum(t.count("word") for n, t in files.items() if "csrc" in n) < 1000
