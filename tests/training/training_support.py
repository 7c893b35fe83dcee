import functools
from pathlib import Path

import torch

import codegen

HERE = Path(__file__).parent
FILES = [HERE.parents[1] / "examples" / "training.yaml", HERE / "corners.yaml"]
FLOAT4 = torch.float4_e2m1fn_x2


@functools.cache
def package(name):
    return codegen.load(next(f for f in FILES if f"::{name}(" in f.read_text()))


def load(name):
    return getattr(package(name), name)


def reference(name):
    return getattr(package(name).reference, name)


def seeded(function, *args, seed=0, **kwargs):
    torch.manual_seed(seed)
    return function(*args, **kwargs)
