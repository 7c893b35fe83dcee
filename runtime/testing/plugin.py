"""Ties the generated test files to pytest, wherever their package lies."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import runpy
from collections.abc import Callable, Generator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
import torch

from runtime.build import cache_directory
from runtime.ops.package import STALE

from .backends import Backend, thread_count
from .by_hand import allowing_refusals
from .failures import short_failure
from .hints import Hints
from .refusals import NotShown
from .specialised import some_instances
from .subject import Subject, import_directory
from .summary import Record, Summary
from .values import Claim

_EMULATED_BACKWARD = "emulated_backward"


class Tested:
    """The op `name` of the package that holds the test file `file`."""

    __test__ = False

    def __init__(self, file: str, name: str) -> None:
        self.directory, self.name = Path(file).resolve().parents[1], name
        self.hints = _hints(self.directory)[name]
        self.gaps: set[str] = set()
        self._subject: Subject | None = None

    def check(self, claim: Claim, backend: str) -> None:
        __tracebackhide__ = True
        # The package is built by the first test that runs, not by collection.
        if self._subject is None:
            package = import_directory(self.directory)
            package._package.require_built()
            self._subject = Subject(package, self.name)
        chosen = Backend(backend, gaps=self.gaps)
        if backend == _EMULATED_BACKWARD:
            chosen.name, chosen.only_backward = "emulated", True
        try:
            with thread_count(1), some_instances(self._subject, chosen):
                with allowing_refusals(chosen):
                    claim(self._subject, chosen)
        except NotShown as reason:
            pytest.skip(str(reason))
        if chosen.only_backward and not chosen.launched:
            pytest.skip("its CUDA forward, which the emulator cannot run")


@cache
def _hints(directory: Path) -> dict[str, Hints]:
    return runpy.run_path(str(directory / "_samples.py"))["HINTS"]


def backends(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Runs a test of the module's `op` on each of these that can run its kernels."""

    def parametrize(test: Callable[..., None]) -> Callable[..., None]:
        hints: Hints = test.__globals__["op"].hints
        present: list[Any] = []
        for name in names:
            if name == "emulated" and not hints.emulates_forward:
                present += [_EMULATED_BACKWARD] if hints.backward_kernels else []
            elif name != "cuda" or torch.cuda.is_available():
                present.append(name)
        if not present:
            skip = pytest.mark.skip(reason="the tests that need a GPU")
            present = [pytest.param("cuda", marks=skip)]
        return pytest.mark.parametrize("backend", present)(test)

    return parametrize


class _ModuleByPath(pytest.Module):
    """Pytest imports by name, and two packages may both have a `test_softmax.py`."""

    def _getobj(self) -> ModuleType:
        name = (
            f"{self.path.stem}_{hashlib.sha256(os.fsencode(self.path)).hexdigest()[:8]}"
        )
        spec = importlib.util.spec_from_file_location(name, self.path)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


class _Hooks:
    def pytest_pycollect_makemodule(
        self, module_path: Path, parent: pytest.Collector
    ) -> pytest.Module | None:
        package = module_path.parent.parent
        if not all((package / name).is_file() for name in ("_ops.py", "_samples.py")):
            return None
        for node in parent.listchain():
            if isinstance(node, pytest.Package) and node.path == package:
                # It would import the package by its folder's name, which may be no name.
                vars(node)["setup"] = lambda: None
        # A folder of the cache tells the user nothing.
        name = module_path.name if cache_directory() in package.parents else None
        return _ModuleByPath.from_parent(parent, path=module_path, nodeid=name)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        op = getattr(getattr(item, "module", None), "op", None)
        if isinstance(op, Tested) and isinstance(item, pytest.Function):
            vars(report)["opmill"] = Record(
                package=str(op.directory),
                op=op.name,
                backend=str(item.callspec.params["backend"]),
                dispatch=list(op.hints.dispatch),
                gaps=sorted(op.gaps),
            )
            option = item.config.option
            wants_traceback = option.fulltrace or option.tbstyle != "auto"
            if report.failed and call.excinfo and not wants_traceback:
                error = call.excinfo.value
                report.longrepr = short_failure(op.name, op.directory, error)
        return report


def pytest_configure(config: pytest.Config) -> None:
    """Several packages' `conftest.py` may ask for the plugins. One of each serves all."""
    if not config.pluginmanager.has_plugin("opmill"):
        config.pluginmanager.register(_Hooks(), "opmill")
        config.pluginmanager.register(Summary(), "opmill-summary")


def __getattr__(name: str) -> Any:
    """The `conftest.py` of a package from opmill 0.1.0 imports this name."""
    if name == "pytest_pycollect_makemodule":
        raise ImportError(STALE)
    raise AttributeError(name)
