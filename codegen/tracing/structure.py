"""What a trace takes for granted and no entry checks. When it changes, `fuse` traces again."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from codegen.tracing.errors import is_users

_PLAIN = (bool, int, float, str, type(None), torch.dtype)
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}


def structure_of(args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    """A number that is a whole argument counts only by its type."""
    own = [
        type(each) if type(each) in (int, float) else _structure(each)
        for each in (*args, *kwargs.values())
    ]
    autocasts = torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")
    return *own, *kwargs, autocasts


def _structure(value: Any, is_open: bool = True) -> object:
    """`is_open` says whether to look at an object's attributes."""
    if isinstance(value, Tensor):
        return value.dtype, value.dim(), value.device
    if isinstance(value, _PLAIN):
        return type(value), value if value == value else "nan"
    if isinstance(value, list | tuple):
        return type(value), *[_structure(each, is_open) for each in value]
    if isinstance(value, dict):
        return type(value), *[(k, _structure(v, is_open)) for k, v in value.items()]
    if isinstance(value, nn.Module) and is_open:
        held = vars(value)
        own = [(key, held[key]) for key in held if key not in _BOOKKEEPING]
        own += [*value._parameters.items(), *value._buffers.items()]
        own += value._modules.items()
        hooks = (*value._forward_pre_hooks, *value._forward_hooks)
        return type(value), hooks, *[(key, _structure(each)) for key, each in own]
    if is_open and not callable(value) and hasattr(value, "__dict__"):
        return type(value), _structure(vars(value), is_open=False)
    return value if isinstance(value, Hashable) else id(value)


class Surroundings:
    """The globals and enclosing variables that a function, or one that it names, reads."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def now(self) -> object:
        return tuple([_structure(read()) for read in self._readers])

    @cached_property
    def _readers(self) -> list[Callable[[], Any]]:
        """Found at the first call, when the module below a decorator has run."""
        readers, functions = [], [self._function]
        for function in functions:
            function = inspect.unwrap(getattr(function, "func", function))
            if not isinstance(function, FunctionType):
                continue
            for read in (
                _variables(function) if is_users(function.__code__.co_filename) else ()
            ):
                with suppress(ValueError):  # An enclosing variable that is not set yet.
                    value = read()
                    if inspect.isfunction(value) and value not in functions:
                        functions.append(value)
                    if not inspect.ismodule(value) and not inspect.isclass(value):
                        readers.append(read)
        return readers


def _variables(function: FunctionType) -> Iterator[Callable[[], Any]]:
    for cell in function.__closure__ or ():
        yield partial(getattr, cell, "cell_contents")
    for name in dict.fromkeys(_global_names(function.__code__)):
        if name in function.__globals__:
            yield partial(function.__globals__.get, name)


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
