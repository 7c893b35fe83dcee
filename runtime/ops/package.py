"""Loads a generated package, and hands its ops over when another defines them too."""

from __future__ import annotations

import hashlib
import re
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.compiler.config

from runtime.native import NativeLibrary

from . import registration
from .description import Op
from .formulas import Formula
from .registration import PUBLIC_ROLES, qualified_name

_MODULES = ("_gradients.py", "_ops.py", "reference.py")


def _shared() -> tuple[threading.RLock, dict[str, tuple[Package, str]]]:
    """A lock, and for each overload's name its package and op.

    They live on torch, since each wheel of ops has its own copy of this module.
    """
    return vars(torch.library).setdefault("_opmill_owners", (threading.RLock(), {}))


class Package:
    """`variables` are the module's. Its functions call the handles among them."""

    def __init__(
        self,
        variables: dict[str, Any],
        ops: Mapping[str, Op],
        formulas: Mapping[str, Formula],
        gradients: Mapping[str, Formula],
        sources: Sequence[str],
    ) -> None:
        self.ops = ops
        self._variables, self._formulas = variables, formulas
        self._gradients = gradients
        self._libraries: dict[str, torch.library.Library] = {}
        directory = Path(variables["__file__"]).parent
        for op in ops.values():
            _refuse_foreign(op)
        paths = [directory / source for source in sources]
        self._native = NativeLibrary(directory / "csrc", list(ops), paths)
        digest = hashlib.sha256(self._native.digest.encode())
        # What a compiler makes of an op depends on how it is registered, too.
        registering = sorted(Path(__file__).parent.glob("*.py"))
        for path in [*(directory / name for name in _MODULES), *registering]:
            digest.update(path.read_bytes())
        self.digest = digest.hexdigest()
        self.activate(*ops)

    def handle(self, variable: str) -> Callable[..., Any]:
        return self._variables[variable]

    def activate(self, *names: str) -> None:
        """Makes these ops the ones that torch runs under their names."""
        lock, owners = _shared()
        with lock:
            for name in names:
                if name not in self._libraries:
                    self._register(self.ops[name])
            _tag_compile_cache(owners)

    def _register(self, op: Op) -> None:
        owners, names = _shared()[1], [qualified_name(op, role) for role in op.schemas]
        _refuse_foreign(op)
        for name in names:
            if name in owners:
                package, other = owners[name]
                package.deactivate(other)
        library = registration.define(
            op, self._formulas.get(op.name), self._gradients.get(op.name)
        )
        try:
            self._native.register(op.name)
        except BaseException:
            library._destroy()
            raise
        self._libraries[op.name] = library
        owners.update(dict.fromkeys(names, (self, op.name)))
        for role in _public_roles(op):
            self._variables[f"_{role}_{op.name}"] = registration.overload(op, role)

    def deactivate(self, name: str) -> None:
        """Takes an op out of torch. Calling its function brings it back."""
        op, (lock, owners) = self.ops[name], _shared()
        with lock:
            for role in _public_roles(op):
                self._variables[f"_{role}_{name}"] = self._reviver(op, role)
            self._native.unregister(name)
            self._libraries.pop(name)._destroy()
            for role in op.schemas:
                del owners[qualified_name(op, role)]

    def _reviver(self, op: Op, role: str) -> Callable[..., Any]:
        def revive(*args: Any, **kwargs: Any) -> Any:
            # Dynamo must not trace a registration, nor be imported for its sake.
            traced = "torch._dynamo" in sys.modules
            (torch.compiler.disable(self.activate) if traced else self.activate)(
                op.name
            )
            return registration.overload(op, role)(*args, **kwargs)

        return revive


def _public_roles(op: Op) -> list[str]:
    return [role for role in PUBLIC_ROLES if role in op.schemas]


def _refuse_foreign(op: Op) -> None:
    for role in op.schemas:
        name = qualified_name(op, role)
        packet, _, variant = name.partition(".")
        schemas = torch._C._jit_get_schemas_for_operator(packet)
        if name not in _shared()[1] and variant in [s.overload_name for s in schemas]:
            raise RuntimeError(
                f"{op.name}: torch already has an op `{name}`, which opmill did not "
                "define; give yours another name or namespace in `func`"
            )


def _tag_compile_cache(owners: Mapping[str, tuple[Package, str]]) -> None:
    """torch.compile's disk cache sees an op's name, but not what it computes."""
    active = sorted((name, package.digest) for name, (package, _) in owners.items())
    digest = hashlib.sha256(repr(active).encode()).hexdigest()[:16]
    others = re.sub(r"\[opmill \w+\]", "", torch.compiler.config.cache_key_tag)
    torch.compiler.config.cache_key_tag = f"{others}[opmill {digest}]"
