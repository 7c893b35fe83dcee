"""Times a transformers model with its loop over time as it is, and swapped for others."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, PretrainedConfig

TOLERANCE = 1e-3


def load_model(description: str | None, config: PretrainedConfig) -> tuple[Any, Tensor]:
    """The model that the command line names, and a batch of tokens for it."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--model", help="a hub name or a folder; default: random weights"
    )
    parser.add_argument("--tokens", type=int, default=256, help="default: %(default)s")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    if arguments.model:
        model = AutoModelForCausalLM.from_pretrained(
            arguments.model, dtype=torch.float32
        )
    else:
        model = AutoModelForCausalLM.from_config(config)
    if model.config.model_type != config.model_type:
        parser.error(f"expected a model of the type `{config.model_type}`")
    return model, torch.randint(model.config.vocab_size, (1, arguments.tokens))


def _train(model: Any, tokens: Tensor) -> list[Tensor]:
    """The logits, and then the gradients."""
    model.train().zero_grad()
    output = model(tokens, labels=tokens, use_cache=False)
    output.loss.backward()
    return [
        output.logits.detach(),
        *(p.grad for p in model.parameters() if p.grad is not None),
    ]


def _prefill(model: Any, tokens: Tensor) -> None:
    with torch.no_grad():
        model.eval()(tokens, use_cache=False)


def _milliseconds(
    step: Callable[[Any, Tensor], object], model: Any, tokens: Tensor
) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        step(model, tokens)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def compare(
    model: Any,
    tokens: Tensor,
    module: ModuleType,
    name: str,
    swaps: Mapping[str, Callable[..., Any]],
) -> None:
    """Each of `swaps` stands in for `module.name`. Exits with an error if one disagrees."""
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    print(
        f"{'':12} {'logits gap':>10} {'gradient gap':>12} {'step ms':>8} {'prefill ms':>10}"
    )
    stock, worst = None, 0.0
    for label, function in {"stock": getattr(module, name), **swaps}.items():
        with mock.patch.object(module, name, function):
            found = _train(model, tokens)
            stock = stock or found
            step, prefill = (
                _milliseconds(each, model, tokens) for each in (_train, _prefill)
            )
        pairs = zip(stock, found, strict=True)
        logits, *gradients = (
            float((a - b).abs().max() / (a.abs().max() + 1e-12)) for a, b in pairs
        )
        worst = max(worst, logits, *gradients)
        print(
            f"{label:12} {logits:10.1e} {max(gradients):12.1e} {step:8.0f} {prefill:10.1f}",
            flush=True,
        )
    if not worst <= TOLERANCE:
        raise SystemExit(f"the models differ by more than {TOLERANCE}")
