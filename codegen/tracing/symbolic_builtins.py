"""Keeps a size symbolic through `len(x)` and `math.sqrt(d)`, which would make it a number.

The names are shadowed in the globals of the traced code, and only while it runs. On
anything that is not traced, the stand-ins do what the originals do.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import sympy
import torch

from codegen.tracing.errors import is_users
from codegen.tracing.sizes import SYMBOLIC, expression, with_example
from codegen.tracing.tensor import Traced

_SHADOWING = threading.RLock()


def _len(sized: Any, /) -> Any:
    return sized.shape[0] if isinstance(sized, Traced) and sized.dim() else len(sized)


def _pow(x: Any, y: Any, /) -> Any:
    is_symbolic = isinstance(x, SYMBOLIC) or isinstance(y, SYMBOLIC)
    return torch.sym_float(x) ** y if is_symbolic else math.pow(x, y)


def _unary(name: str) -> Callable[..., Any]:
    plain = getattr(math, name)
    # Sympy's own would be rewritten, as `sqrt(4 * D)` is to `2 * sqrt(D)`.
    opaque = type(
        f"OpaqueUnaryFn_{name}",
        (sympy.Function,),
        {
            "is_real": True,
            "eval": classmethod(
                lambda _, x: sympy.Float(plain(x)) if x.is_number else None
            ),
        },
    )

    def function(x: Any, /, *more: Any) -> Any:
        if more or not isinstance(x, SYMBOLIC):
            return plain(x, *more)
        return with_example(x, opaque(expression(x)), plain(x.node.hint))

    return function


_FUNCTIONS = {name: _unary(name) for name in ("sqrt", "log", "exp")} | {"pow": _pow}
_MATH = ModuleType("math")
vars(_MATH).update(vars(math) | _FUNCTIONS)
_STAND_INS = {id(math): _MATH} | {id(vars(math)[n]): f for n, f in _FUNCTIONS.items()}


@contextmanager
def shadowing() -> Iterator[Callable[[dict[str, Any]], None]]:
    """Gives a function that shadows the names in one module's globals."""
    seen = set[int]()

    def shadow(names: dict[str, Any]) -> None:
        if id(names) in seen or not is_users(names.get("__file__") or ""):
            return
        seen.add(id(names))
        if "len" not in names:
            names["len"] = _len
            undo.callback(names.pop, "len", None)
        for name, value in list(names.items()):
            if id(value) in _STAND_INS:
                names[name] = _STAND_INS[id(value)]
                undo.callback(names.__setitem__, name, value)

    with _SHADOWING, ExitStack() as undo:
        yield shadow
