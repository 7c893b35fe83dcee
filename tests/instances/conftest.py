import importlib

import pytest


@pytest.fixture(scope="session")
def ops():
    return importlib.import_module("generated")
