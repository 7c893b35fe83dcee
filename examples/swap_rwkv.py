"""Swaps the attention of transformers' RWKV-4 for a generated op.

Needs `pip install transformers`.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import recurrent_models
from torch import Tensor
from transformers import RwkvConfig
from transformers.models.rwkv import modeling_rwkv

import codegen


def main() -> None:
    config = RwkvConfig(vocab_size=1000, hidden_size=768, num_hidden_layers=2)
    model, tokens = recurrent_models.load_model(__doc__, config)
    ops = codegen.load(Path(__file__).with_name("sequences.yaml"))
    stock = modeling_rwkv.rwkv_linear_attention

    def attention(
        decay: Tensor,
        first: Tensor,
        k: Tensor,
        v: Tensor,
        state: Any = None,
        return_state: bool = False,
    ) -> tuple[Tensor, Any]:
        """`wkv` takes no state, so generation with a cache keeps the stock loop."""
        if state is not None or return_state:
            return stock(decay, first, k, v, state, return_state)
        return ops.wkv(k, v, decay, first), None

    swaps = {"opmill": attention}
    recurrent_models.compare(
        model, tokens, modeling_rwkv, "rwkv_linear_attention", swaps
    )


if __name__ == "__main__":
    main()
