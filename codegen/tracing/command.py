"""`opmill trace module:function --args "..."`."""

from __future__ import annotations

import os
import pkgutil
import sys
from typing import Any

from codegen.example_arguments import ArgumentsError, read_arguments
from codegen.tracing import TraceError, trace


def trace_command(target: str, args_text: str) -> str:
    """The entry. Raises only `TraceError`.

    The target may be called first, as in `torch.nn:LayerNorm(768)`. A class of modules
    that is not called is made with no arguments.
    """
    try:
        function = _found(target)
        args, kwargs = read_arguments(args_text)
    except ArgumentsError as error:
        raise TraceError(str(error)) from None
    return trace(function, *args, **kwargs)


def _found(target: str) -> Any:
    from torch import nn

    name, opening, rest = target.strip().partition("(")
    module, colon, route = name.rpartition(":")
    if not (colon and module and route) or (opening and not rest.endswith(")")):
        raise TraceError(f"expected `module:function`, not `{target}`")
    folder = os.getcwd()
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.abspath(module).removesuffix(".py"))
    # The `opmill` script, unlike `python -m`, does not look in the current folder.
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        found = pkgutil.resolve_name(f"{module}:{route}")
        if opening or (isinstance(found, type) and issubclass(found, nn.Module)):
            args, kwargs = read_arguments(rest[:-1])
            found = found(*args, **kwargs)
    except ArgumentsError as error:
        raise TraceError(f"`{target}`: {str(error).partition('`: ')[2]}") from None
    except (Exception, SystemExit) as error:
        raise TraceError(
            f"cannot get `{target}`: {type(error).__name__}: {error}"
        ) from None
    return found
