"""How each of torch's ops is said in a formula. An op with no rule is decomposed."""

from codegen.tracing.rules import (
    creation,
    indexing,
    layers,
    losses,
    norms,
    parts,
    pointwise,
    reductions,
    views,
    windows,
)

__all__ = [
    "creation",
    "indexing",
    "layers",
    "losses",
    "norms",
    "parts",
    "pointwise",
    "reductions",
    "views",
    "windows",
]
