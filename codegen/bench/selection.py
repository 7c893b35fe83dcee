"""The cases and the arguments that a benchmark's options ask for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from codegen.bench.cases import read_cases
from codegen.bench.default_cases import default_cases
from codegen.bench.model import BenchError, Case
from codegen.errors import suggestion
from runtime.ops import front
from runtime.testing.subject import Subject


def choose_cases(
    package: ModuleType,
    ops_file: Path,
    file: Path | None,
    names: Sequence[str],
    sizes: Sequence[str],
) -> list[Case]:
    """From a cases file, or else drawn from the patterns. No names or sizes mean all."""
    ops = package._OPS
    _require_known("op", names, list(ops), ops_file)
    if file:
        cases = read_cases(file, ops)
        _require_known("case for the op", names, [c.op for c in cases], file)
    else:
        callable_ops = [op for op in ops.values() if op.calling != "unboxed"]
        cases = [c for op in callable_ops for c in default_cases(package, op.name)]
    _require_known("size", sizes, [c.size for c in cases], file or "bench")
    chosen = []
    for case in cases:
        if case.op in (names or ops) and case.size in (sizes or [case.size]):
            if reference := Subject(package, case.op).hints.reference:
                if ops[case.op].has_front:
                    reference = partial(front.call, ops[case.op], reference)
                case = replace(case, peers={"torch": reference, **case.peers})
            chosen.append(case)
    if not chosen:
        raise BenchError("there is no case to run")
    return chosen


def arguments_by_dtype(
    case: Case, dtypes: Sequence[str], device: str
) -> Iterator[list[Any]]:
    seen = set()
    for dtype in dtypes:
        torch.manual_seed(0)
        values = case.arguments(getattr(torch, dtype), torch.device(device))
        # An op on integers alone is the same in every float dtype.
        found = tuple(
            value.dtype for value in tree_leaves(values) if torch.is_tensor(value)
        )
        if found and found not in seen:
            seen.add(found)
            yield values


def _require_known(
    what: str, names: Sequence[str], known: Sequence[str], file: Path | str
) -> None:
    for name in names:
        if name not in known:
            listed = ", ".join(dict.fromkeys(known))
            hint = suggestion(name, known) or f"; it has {listed or 'none'}"
            raise BenchError(f"{file} has no {what} `{name}`{hint}")
