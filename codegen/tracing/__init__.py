"""From a torch function to an entry. Torch is imported only when one is traced.

`subject.py` finds the arguments. `recorder.py` runs the function on tensors that hold
formulas, by the `rules/`. `entry.py` prints the result, and `verification.py` tries it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

from codegen.tracing.errors import TraceError

__all__ = ["TraceError", "fuse", "trace"]

Fusable = TypeVar("Fusable", bound=Callable[..., Any])


def trace(function: Callable[..., Any], /, *examples: Any, **keywords: Any) -> str:
    """The text of an entry that computes `function(*examples, **keywords)` at any size.

    An `nn.Module`'s parameters and buffers become arguments after the inputs. Raises
    `TraceError` for what a formula cannot say.
    """
    from codegen.tracing.subject import Subject
    from codegen.tracing.tracer import trace_subject

    return trace_subject(Subject.of(function, examples, keywords)).text


def fuse(function: Fusable, /) -> Fusable:
    """A stand-in for a function, method or `nn.Module` that runs generated kernels.

    It traces and builds on the first call, and again only for a call that no earlier
    entry fits. Such a call raises `TraceError` for what a formula cannot say.
    """
    from codegen.tracing.fusing import fused

    return cast(Fusable, fused(function))
