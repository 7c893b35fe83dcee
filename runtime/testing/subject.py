"""One op of an imported package, with all that tests and benchmarks need of it."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from runtime.ops import formulas, registration
from runtime.ops.call import Call, bind
from runtime.ops.description import Op

from .hints import Hints

# Every argument of an op, by name, in the signature's order.
Arguments = dict[str, Any]


class Subject:
    def __init__(self, package: ModuleType, name: str) -> None:
        self.package, self.name = package, name
        self.directory = Path(str(package.__file__)).parent
        self.op: Op = package._OPS[name]
        samples = importlib.import_module("._samples", package.__name__)
        self.hints: Hints = samples.HINTS[name]
        self.formula = package._FORMULAS.get(name)
        self.gradients = package._GRADIENTS.get(name)
        # The kind of values that keeps its results finite, once `samples` has found it.
        self.domain: str | None = None
        self.written = [a.name for a in self.op.arguments if a.written]
        self.tensors = {a.name: a.tensor for a in self.op.arguments if a.tensor}

    def overload(self, role: str = "op") -> Any:
        """Another package in this process may have taken the op's name meanwhile."""
        self.package._package.activate(self.name)
        return registration.overload(self.op, role)

    def function(self) -> Callable[..., Any]:
        """The package's function. If that is a front, the core in the same form."""
        overload = self.overload()
        if not self.op.has_front:
            return getattr(self.package, self.name)
        into = self.overload("out") if "out" in self.op.schemas else None
        names = [a.name for a in into._schema.arguments if a.is_out] if into else []

        def with_out(*args: Any, out: Any = None, **kwargs: Any) -> Any:
            if into is None or out is None:
                return overload(*args, **kwargs)
            return into(*args, **kwargs, **dict(zip(names, as_tuple(out))))

        return with_out if into else overload

    def bind(self, arguments: Mapping[str, Any]) -> Call:
        return bind(self.op, list(arguments.values()))

    def writes(self, call: Call) -> Sequence[str]:
        """The arguments that this call may change."""
        return call.path.writes if self.op.has_formula else self.written

    def results_by_formula(self, arguments: Mapping[str, Any]) -> list[torch.Tensor]:
        """With what it would write. The arguments stay as they are."""
        written = {
            n: arguments[n].clone() for n in self.written if arguments[n] is not None
        }
        with torch.no_grad():
            values = {**arguments, **written}.values()
            results = formulas.run(self.op, self.formula, *values)
        return [*as_tuple(results), *written.values()]

    def fault(self, arguments: Mapping[str, Any]) -> Exception | None:
        """The error that the tensors' values cause, as a bad index does."""
        try:
            if self.hints.can_fault:
                self.results_by_formula(arguments)
        except (RuntimeError, IndexError) as error:
            return error
        return None

    def finite_share(self, arguments: Mapping[str, Any]) -> float:
        """The least share of finite elements in a result, if a formula can tell."""
        results = self.results_by_formula(arguments) if self.formula else []
        floats = [r.double() for r in results if r.is_floating_point() and r.numel()]
        return min([float(r.isfinite().double().mean()) for r in floats], default=1.0)

    def split(self, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional arguments, and the keyword-only ones."""
        keywords = {a.name for a in self.op.arguments if a.keyword_only}
        return (
            [value for name, value in arguments.items() if name not in keywords],
            {name: value for name, value in arguments.items() if name in keywords},
        )


@cache
def import_directory(directory: Path) -> ModuleType:
    """The package in that folder, whatever the folder is called."""
    name = f"_opmill_tested_{hashlib.sha256(os.fsencode(directory)).hexdigest()[:16]}"
    spec = importlib.util.spec_from_file_location(name, directory / "__init__.py")
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def as_tuple(results: Any) -> tuple[torch.Tensor, ...]:
    if results is None:
        return ()
    return (results,) if isinstance(results, torch.Tensor) else tuple(results)
