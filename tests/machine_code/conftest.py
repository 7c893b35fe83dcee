import importlib
from pathlib import Path

import pytest

import codegen
from runtime.build import find_nvcc

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def needs_nvcc():
    if find_nvcc() is None:
        pytest.skip("needs nvcc")


@pytest.fixture
def load():
    """Gives the package of an ops file. The shipped one is already generated."""

    def package_of(file):
        if file == "ops.yaml":
            return importlib.import_module("generated")
        return codegen.load(ROOT / file)

    return package_of
