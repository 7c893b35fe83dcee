import importlib

import pytest
import torch
from integration_support import FILES, formulas_only, op_name, samples

import codegen


@pytest.fixture(scope="session")
def formulas(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formulas")
    return {
        name: formulas_only(file, directory, f"formulas_of_{name}")
        for name, file in FILES.items()
    }


@pytest.fixture(scope="session")
def package():
    """Gives the built package of one of `FILES`."""
    loaded = {}

    def load(name):
        if name not in loaded:
            shipped = name == "shipped"
            loaded[name] = (
                importlib.import_module("generated")
                if shipped
                else codegen.load(FILES[name])
            )
        # Another test may have loaded ops of the same names since.
        loaded[name]._package.activate(*loaded[name]._OPS)
        return loaded[name]

    return load


@pytest.fixture
def ops(package):
    return package("shipped")


@pytest.fixture
def examples(package):
    return package("examples")


@pytest.fixture
def state(package):
    return package("state")


class Case:
    def __init__(self, module, file, name):
        self.file, self.name = file, name
        self.op = module._OPS[op_name(name)]
        self.function = getattr(module, self.op.name)
        references = importlib.import_module(f"{module.__name__}.reference")
        self.reference = getattr(references, self.op.name)
        self.peer = references._peer(self.op.name)

    def arguments(self, n=3, dtype=torch.float64):
        return samples(n, dtype)[self.file][self.name]


@pytest.fixture
def case(request, package):
    file, name = request.param
    return Case(package(file), file, name)
