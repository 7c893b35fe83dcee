"""Keeps a sample of the generated tests that compile in the quick suite."""

import os
from contextlib import nullcontext
from pathlib import Path

import pytest

from runtime import instances

# Each instance takes a second to compile, so a test that wants some asks for them.
os.environ.setdefault("OPMILL_INSTANCES", "0")

GENERATED = Path(__file__).parent / "generated"
EVERY_KIND = "test_every_kind_of_instance_is_right"
QUICK = {
    # Variants, a scalar at its default, and written arguments on one of several paths.
    ("test_swiglu", "test_inductor_agrees_in_training"),
    ("test_softmax", "test_inductor_agrees_in_inference"),
    ("test_batch_norm", "test_inductor_agrees_in_training"),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_slow = "inductor" in item.name or item.name.startswith(EVERY_KIND)
        if GENERATED in item.path.parents and is_slow:
            if (item.path.stem, item.originalname) not in QUICK:
                item.add_marker(pytest.mark.full)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with instances.override() if item.name.startswith(EVERY_KIND) else nullcontext():
        return (yield)
