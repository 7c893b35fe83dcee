"""What the `reference` of a traced module calls. Entries name this file, so it must stay."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn


class Method(NamedTuple):
    """An attribute that is one of the module's own methods."""

    function: Callable[..., Any]


def instance(
    cls: type[nn.Module], /, *children: nn.Module, **attributes: Any
) -> nn.Module:
    """A module with these attributes. Nothing records what its `__init__` was given."""
    module = object.__new__(cls)
    nn.Module.__init__(module)
    for place, child in enumerate(children):
        module.add_module(str(place), child)
    for name, value in attributes.items():
        if isinstance(value, nn.Module):
            module.add_module(name, value)
        else:
            is_method = isinstance(value, Method)
            vars(module)[name] = value.function.__get__(module) if is_method else value
    return module
