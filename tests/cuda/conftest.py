import importlib

import pytest
import torch
from cuda_support import ROOT

import codegen
from runtime import instances

_SOURCES = {
    "shipped": lambda: importlib.import_module("generated"),
    "examples": lambda: codegen.load(ROOT / "examples" / "user_ops.yaml"),
    "corners": lambda: codegen.load(ROOT / "tests" / "cuda" / "corners.yaml"),
}


@pytest.fixture(autouse=True)
def same_inputs_in_every_run():
    torch.manual_seed(0)


@pytest.fixture
def specialised():
    """Every call runs in an instance of its own. Gives the list of those reached."""
    with instances.override() as reached:
        yield reached
    assert all(instance.specialised for instance in reached)


@pytest.fixture(scope="session")
def home():
    """Gives the package that has the op of that name."""
    loaded = {}

    def find(name):
        for source, load in _SOURCES.items():
            if source not in loaded:
                loaded[source] = load()
            if name in loaded[source]._OPS:
                # Another test may have loaded an op of the same name since.
                loaded[source]._package.activate(name)
                return loaded[source]
        raise KeyError(name)

    return find
