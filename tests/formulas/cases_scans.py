"""Running sums, beside reductions, gathers and each other."""

import torch
import torch.nn.functional as F
from catalogue import below, case, real, unit


@case(
    """
    (Tensor density, Tensor colour) -> (Tensor pixel, Tensor weights)
    tensors: {density: "float[R, S]", colour: "float[R, S, C]", pixel: "float[R, C]"}
    compute: |
      weights = (1 - exp(-density)) * exp(-cumsum(density, S, exclusive=True))
      return sum(weights * colour, S), weights
    """,
    lambda a, b, c: (unit(a, c), real(a, c, b)),
)
def render_rays(density, colour):
    before = F.pad(density, (1, 0)).cumsum(1)[:, :-1]
    weights = (1 - (-density).exp()) * (-before).exp()
    return (weights[..., None] * colour).sum(1), weights


@case(
    """
    (Tensor x, int dim, bool reverse) -> Tensor
    compute: cumsum(softmax(x, dim), dim, reverse=reverse) - cumsum(x, 0)
    """,
    lambda a, b, c: (real(a, b, c), (a + b) % 3 - 1, c % 2 == 1),
)
def cumulative_gate(x, dim, reverse):
    gate = x.softmax(dim)
    total = gate.flip(dim).cumsum(dim).flip(dim) if reverse else gate.cumsum(dim)
    return total - x.cumsum(0)


@case(
    """
    (Tensor x, Tensor bias, Tensor end) -> (Tensor integral, Tensor picked, Tensor total)
    tensors: {x: "float[N, T, D]", bias: "param[T]", end: "index[N]"}
    compute: |
      integral = cumsum(cumsum(x + bias, T), D, reverse=True)
      return integral, gather(cumsum(x, T), T, end, fill=0), sum(cumsum(bias, T))
    """,
    lambda a, b, c: (real(a, b, c), real(b), below(b + 1, a)),
)
def integral_image(x, bias, end):
    integral = (x + bias[:, None]).cumsum(1).flip(2).cumsum(2).flip(2)
    picked = F.pad(x.cumsum(1), (0, 0, 0, 1))[torch.arange(len(end)), end]
    return integral, picked, bias.cumsum(0).sum()
