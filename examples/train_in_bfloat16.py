"""Trains a small model with bfloat16 weights: python examples/train_in_bfloat16.py

A step far smaller than a weight's last bit is lost to plain rounding. Stochastic rounding
keeps it on average, so the loss follows that of float32 with no float32 copy of the weights.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

import codegen

ops = codegen.load(Path(__file__).with_name("training.yaml"))


class AdamW(torch.optim.Optimizer):
    """One call for each group of parameters, which counts its steps as one. Moments are float32."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"step": 0})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = torch.enable_grad()(closure)() if closure else None
        for group in self.param_groups:
            params, grads = [], []
            for p in group["params"]:
                if (grad := p.grad) is not None:
                    params.append(p)
                    grads.append(grad)
            if not params:
                continue
            moments = [self.state[p] or self._start(p) for p in params]
            group["step"] += 1
            scalars = [group["lr"], group["step"]]
            lr, step = torch.tensor(
                scalars, dtype=torch.float32, device=params[0].device
            )
            ops.adamw(
                params,
                grads,
                [each["m"] for each in moments],
                [each["v"] for each in moments],
                lr,
                step,
                *group["betas"],
                group["eps"],
                group["weight_decay"],
            )
        return loss

    def _start(self, p: torch.Tensor) -> dict[str, torch.Tensor]:
        self.state[p] = {
            name: torch.zeros_like(p, dtype=torch.float32) for name in "mv"
        }
        return self.state[p]


def losses(
    dtype: torch.dtype, optimizer_type: Callable[..., Any], steps: int
) -> list[float]:
    """Fine-tunes a network whose weights were moved a little off those of its teacher."""
    torch.manual_seed(0)
    shapes = [(32, 64), (64, 16)]
    teacher = [torch.randn(shape) / shape[0] ** 0.5 for shape in shapes]
    weights = [
        (w + 0.02 * torch.randn_like(w)).to(dtype).requires_grad_() for w in teacher
    ]
    x = torch.randn(512, 32)

    def network(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return torch.tanh(x @ first.float()) @ second.float()

    target, found = network(*teacher), []
    optimizer = optimizer_type(weights, lr=5e-5, weight_decay=0.0)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = (network(*weights) - target).square().mean()
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


def curves(steps: int = 600) -> dict[str, list[float]]:
    return {
        "float32": losses(torch.float32, torch.optim.AdamW, steps),
        "bfloat16, stochastic": losses(torch.bfloat16, AdamW, steps),
        "bfloat16, plain": losses(torch.bfloat16, torch.optim.AdamW, steps),
    }


if __name__ == "__main__":
    found = curves()
    print(f"{'step':>5}", *(f"{name:>21}" for name in found))
    for step in (1, *range(100, 601, 100)):
        print(f"{step:5}", *(f"{curve[step - 1]:21.5f}" for curve in found.values()))
