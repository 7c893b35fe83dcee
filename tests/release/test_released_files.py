"""The release's ops files, cases files and Python names mean what they did."""

import json

import observe
import pytest
import torch
from release_support import FROZEN, python

RECORD = FROZEN / "observed.pt.xz"
RELEASED = observe.read(RECORD)


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    folder = tmp_path_factory.mktemp("today")
    python(observe.__file__, "today.pt.xz", RECORD, cwd=folder)
    return observe.read(folder / "today.pt.xz")


def assert_same(found, released):
    """A product may be fused with a sum or not, which moves the last bits."""
    layouts = [(t.dtype, t.shape, t.stride()) for t in (found, released)]
    assert layouts[0] == layouts[1]
    if not released.is_floating_point() or released.itemsize == 1:
        assert found.tolist() == released.tolist()
        return
    largest = float(released.abs().max()) if released.numel() else 0
    computed_in = torch.promote_types(released.dtype, torch.float32)
    torch.testing.assert_close(
        found.double(),
        released.double(),
        rtol=torch.finfo(released.dtype).eps,
        atol=8 * torch.finfo(computed_in).eps * largest,
    )


def test_the_comparison_catches_a_slightly_wrong_value():
    for dtype, error in ("float64", 1e-14), ("float32", 4e-6), ("bfloat16", 0.02):
        released = RELEASED["values"][f"layer_norm-{dtype}"]["gradient self"]
        with pytest.raises(AssertionError, match="not close"):
            assert_same(released * (1 + error), released)


def test_results_writes_and_gradients_are_the_same(today):
    wrong = []
    for call, released in RELEASED["values"].items():
        assert today["values"][call].keys() == released.keys(), call
        for name in released:
            try:
                assert_same(today["values"][call][name], released[name])
            except AssertionError as error:
                wrong.append(f"{call}, {name}: {error}")
    assert not wrong, "\n".join(wrong)


def test_cases_files_give_the_same_cases(today):
    assert today["cases"] == RELEASED["cases"]


def test_public_ops_keep_their_schemas(today):
    for file, schemas in RELEASED["schemas"].items():
        assert set(schemas) <= set(today["schemas"][file])


def test_python_names_take_the_same_arguments(today):
    assert RELEASED["names"].keys() - today["names"].keys() == set()
    for name, released in RELEASED["names"].items():
        now = today["names"][name]
        assert now[: len(released)] == released, name
        assert all(default is not None for *_, default in now[len(released) :]), name


def test_the_editors_schema_keeps_every_key_and_class(tmp_path):
    texts = (
        (FROZEN / "ops.schema.json").read_text(),
        python("-m", "codegen.spec.schema", cwd=tmp_path),
    )
    released, now = (json.loads(text)["items"]["properties"] for text in texts)
    assert released.keys() <= now.keys()
    classes = [
        k["tensors"]["additionalProperties"]["examples"] for k in (released, now)
    ]
    assert set(classes[0]) <= set(classes[1])
