"""Swaps the selective scan of transformers' Mamba for a generated op.

Needs `pip install transformers`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import recurrent_models
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import MambaConfig
from transformers.models.mamba import modeling_mamba

import codegen


def swapped(
    scan: Callable[..., tuple[Tensor, Tensor]],
    u: Tensor,
    delta: Tensor,
    *matrices: Tensor,
    D: Tensor,
    z: Tensor,
    delta_bias: Tensor,
    return_last_state: bool,
    **_: Any,
) -> Any:
    """Takes what the mixer passes to `mamba_selective_scan`."""
    out, last = scan(u, delta + delta_bias[:, None], *matrices, D, z)
    return (out, last) if return_last_state else out


def careful_loop(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, z: Tensor
) -> tuple[Tensor, Tensor]:
    """Plain torch, without the indexing whose gradient fills a whole tensor each step."""
    step, h, ys = F.softplus(delta), u.new_zeros(()), []
    steps = (x.permute(2, 0, 1).contiguous().unbind() for x in (step, step * u, B, C))
    for own, pushed, b, c in zip(*steps):
        h = torch.exp(own[..., None] * A) * h + pushed[..., None] * b[:, None]
        ys.append((h @ c[..., None])[..., 0])
    return (torch.stack(ys, 2) + u * D[:, None]) * F.silu(z), h


def main() -> None:
    config = MambaConfig(vocab_size=1000, hidden_size=768, num_hidden_layers=2)
    model, tokens = recurrent_models.load_model(__doc__, config)
    ops = codegen.load(Path(__file__).with_name("sequences.yaml"))
    swaps = {
        "careful loop": partial(swapped, careful_loop),
        "opmill": partial(swapped, ops.selective_scan),
    }
    recurrent_models.compare(
        model, tokens, modeling_mamba, "mamba_selective_scan", swaps
    )


if __name__ == "__main__":
    main()
