"""Cases for any op, drawn from its patterns, its checks and its `samples`."""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from codegen.bench.model import BenchError, Case
from runtime.testing import shapes
from runtime.testing.fronts import public_arguments
from runtime.testing.samples import NoSample, sample
from runtime.testing.subject import Subject

# Positions over all of an op's axes: 4 MB and 128 MB for each full float32 tensor.
_POSITIONS = {"cache": 2**20, "memory": 2**25}


def default_cases(package: ModuleType, name: str) -> list[Case]:
    def arguments(positions: int, dtype: Any, device: Any) -> list[Any]:
        try:
            if (subject := Subject(package, name)).op.has_front:
                # A list has two positions.
                case = shapes.Case(
                    elements=positions // (1 + subject.op.has_lists), dtype=dtype
                )
                drawn = public_arguments(subject, case, mixed=False)
                drawn = tree_map_only(torch.Tensor, lambda t: t.to(device), drawn)
            else:
                drawn = sample(package, name, device, elements=positions, dtype=dtype)
        except NoSample as error:
            raise BenchError(f"{error}; or give its arguments with --cases") from None
        return list(drawn.values())

    return [
        Case(name, size, f"about {count:,} positions", partial(arguments, count), {})
        for size, count in _POSITIONS.items()
    ]
