"""Fits the `--args` of a command to an op's signature."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch

from codegen.example_arguments import ArgumentsError, read_arguments
from codegen.formula.op import Op
from codegen.spec.model import Argument
from codegen.spec.signature import format_signature

_TYPES: dict[str, tuple[type, ...]] = {
    "Tensor": (torch.Tensor,),
    "bool": (bool,),
    "int": (int,),
    "SymInt": (int,),
    "float": (float,),
    "Scalar": (float, int),
    "str": (str,),
}


def arguments_for(op: Op, function: Callable[..., Any], text: str) -> dict[str, Any]:
    """All of them, by name and in order. `function` has the op's Python signature."""
    args, kwargs = read_arguments(text)
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        return {n: _fitted(a, bound.arguments[n]) for n, a in op.arguments.items()}
    except TypeError as error:
        signature = format_signature(op.entry.signature)
        raise ArgumentsError(f"--args does not fit {signature}: {error}") from None


def _fitted(argument: Argument, value: Any) -> Any:
    """As torch's dispatcher would pass it on."""
    if value is None and argument.optional:
        return None
    if isinstance(value, torch.Tensor) and value.is_meta:
        raise TypeError(f"`{argument.name.value}` is a meta tensor, with no values")
    if argument.type == "float" and isinstance(value, int):
        return float(value)
    if argument.type == "int[]":
        if isinstance(value, int) and argument.list_size:
            return [value] * argument.list_size
        if isinstance(value, list | tuple) and all(isinstance(n, int) for n in value):
            return list(value)
    elif isinstance(value, _TYPES[argument.type]):
        return value
    name, found = argument.name.value, type(value).__name__
    raise TypeError(f"`{name}` takes {argument.type}, not {found}")
