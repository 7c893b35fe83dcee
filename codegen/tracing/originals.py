"""Spells the `reference` that names what was traced."""

from __future__ import annotations

import functools
import inspect
import math
import pkgutil
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from codegen.tracing.subject import Subject, function_name

_INSTANCE = "codegen.tracing.instances:instance"


class _Unspellable(Exception):
    pass


class _Source(str):
    """Text that stands for itself."""


def reference_of(subject: Subject, names: Collection[str]) -> str | None:
    """None if no other process could find the original, as for a lambda."""
    try:
        return _reference(subject, names)
    except _Unspellable:
        return None


def _reference(subject: Subject, names: Collection[str]) -> str:
    state = {id(a.example): a.name for a in subject.arguments if a.role == "state"}
    if subject.module is None:
        target = _spelled(subject.function)
    elif not state and not subject.function and (name := function_name(subject.module)):
        target = f"{_importable(type(subject.module).__module__)}:{name}"
    else:
        target = _module(subject.module, state)
        if subject.function:
            target += f".{subject.function.__name__}"
    paired = [each.name for each in subject.arguments if each.is_complex]
    texts = {n: f"torch.view_as_complex({n})" if n in paired else n for n in names}
    call = subject.bound({name: _Source(text) for name, text in texts.items()})
    if not call.kwargs and "(" not in target:
        if all(type(each) is _Source for each in call.args) and [*call.args] == [
            *names
        ]:
            return target
    listed = [
        *map(_spelled, call.args),
        *(f"{k}={_spelled(v)}" for k, v in call.kwargs.items()),
    ]
    return f"{target}({', '.join(listed)})"


def _module(module: nn.Module, state: dict[int, str]) -> str:
    blank = vars(nn.Module())
    hooks = [key for key in blank if key.endswith("hooks") and "forward" in key]
    if any(vars(module)[key] for key in hooks):
        raise _Unspellable
    own = {key: value for key, value in vars(module).items() if key not in blank}
    own |= module._parameters | module._buffers | module._modules
    own |= {} if module.training else {"training": False}
    listed = [_spelled(vars(type(module)).get("unfused", type(module)))]
    for key, value in own.items():
        if isinstance(value, nn.Module):
            text = _module(value, state)
        else:
            try:
                text = state.get(id(value)) or _spelled(value, module)
            except _Unspellable:
                # Such as a config that only `__init__` reads. The reference is tried later.
                continue
        # A `Sequential` numbers its children.
        listed.append(text if key.isdigit() else f"{key}={text}")
    return f"{_INSTANCE}({', '.join(listed)})"


def _spelled(value: Any, owner: nn.Module | None = None) -> str:
    if type(value) is _Source:
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or type(value) in (bool, int, float, str, torch.dtype):
        return ascii(value)
    if isinstance(value, list | tuple):
        items = ", ".join(map(_spelled, value))
        return (
            f"[{items}]"
            if isinstance(value, list)
            else f"({items}{',' * (len(value) == 1)})"
        )
    if isinstance(value, dict):
        pairs = (f"{key}={_spelled(item)}" for key, item in value.items())
        if all(isinstance(key, str) and key.isidentifier() for key in value):
            return f"dict({', '.join(pairs)})"
    if isinstance(value, functools.partial):
        keywords = (f"{key}={_spelled(item)}" for key, item in value.keywords.items())
        listed = [*map(_spelled, (value.func, *value.args)), *keywords]
        return f"functools:partial({', '.join(listed)})"
    if inspect.ismethod(value) and value.__self__ is owner:
        return f"codegen.tracing.instances:Method({_spelled(value.__func__)})"
    return _import_name(value)


def _import_name(value: Any) -> str:
    # The original of a fused function is the one that it wraps.
    value = getattr(value, "unfused", value) if not isinstance(value, type) else value
    name, home = (
        getattr(value, "__name__", ""),
        getattr(value, "__module__", None) or "",
    )
    if not name:
        raise _Unspellable
    path = getattr(value, "__qualname__", name)
    homes = (
        ["torch", "torch.nn", "torch.nn.functional"] if home.startswith("torch") else []
    )
    for module, route in [*((each, name) for each in homes), (home, path)]:
        found: Any = sys.modules.get(module)
        for word in route.split("."):
            found = getattr(found, word, None)
        if found is value or getattr(found, "unfused", None) is value:
            return (
                f"{_importable(module)}:{route}{'' if found is value else '.unfused'}"
            )
    raise _Unspellable


def _importable(module: str) -> str:
    if module != "__main__":
        return module
    main = sys.modules[module]
    name = (
        main.__spec__.name
        if main.__spec__
        else Path(getattr(main, "__file__", "")).stem
    )
    if not all(word.isidentifier() for word in name.split(".")):
        raise _Unspellable
    return name


def find_loaded(name: str) -> Any:
    """`module:name`. Importing the running script by its own name would run it again."""
    module, _, route = name.partition(":")
    with suppress(_Unspellable):
        module = "__main__" if module == _importable("__main__") else module
    return pkgutil.resolve_name(f"{module}:{route}")
