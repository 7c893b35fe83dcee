"""Keeps a sample of the generated Inductor tests in the quick suite. The rest are slow."""

import os
from pathlib import Path

import pytest

# Each instance takes a second to compile, so a test that wants some asks for them.
os.environ.setdefault("OPMILL_INSTANCES", "0")

GENERATED = Path(__file__).parent / "generated"
# Variants, a scalar at its default, and written arguments on one of several paths.
QUICK = {
    ("test_swiglu", "test_inductor_agrees_in_training"),
    ("test_softmax", "test_inductor_agrees_in_inference"),
    ("test_batch_norm", "test_inductor_agrees_in_training"),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if GENERATED in item.path.parents and "inductor" in item.name:
            if (item.path.stem, item.originalname) not in QUICK:
                item.add_marker(pytest.mark.full)
