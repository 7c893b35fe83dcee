"""Reads the `--args` of a command: a call's arguments, with torch's names in scope."""

from __future__ import annotations

from typing import Any


class ArgumentsError(Exception):
    """The text gives no arguments. The message says why."""


def read_arguments(text: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """`randn(8, 768), eps=1e-5`, by position and by name. The same text draws the same numbers."""
    import torch

    builtins = {"range": range, "int": int, "float": float, "bool": bool}
    names = {**vars(torch), **builtins, "torch": torch, "_call": lambda *a, **k: (a, k)}
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            args, kwargs = eval(f"_call({text}\n)", names)
    except Exception as error:
        reason = error.msg if isinstance(error, SyntaxError) else str(error)
        raise ArgumentsError(f"--args `{text}`: {reason}") from None
    return args, kwargs
