"""Each shipped and example op as a torch user would write it, with a sample call."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from guarantee_support import boxes, real
from torch.nn import functional as F


class Call(NamedTuple):
    peer: Callable
    arguments: tuple
    # The places of the arguments that have a gradient.
    wanted: tuple = ()


def masked_softmax(x, mask):
    return x.masked_fill(mask, -torch.inf).softmax(-1).masked_fill(mask, 0)


def multi_margin_loss(x, target, p, margin, weight, reduction):
    """Torch's kernel has no half types on the CPU, and drops NaN scores."""
    hinge = (margin - x.gather(1, target[:, None]) + x).relu() ** p
    loss = hinge.scatter(1, target[:, None], 0).mean(1) * weight[target]
    return loss.mean() if reduction else loss


def batch_norm(x, weight, bias, mean, variance, training):
    return F.batch_norm(x, mean, variance, weight, bias, training)


def snake(x, alpha):
    return x + torch.sin(alpha[:, None] * x) ** 2 / (alpha[:, None] + 1e-9)


def silu_and_mul(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def adamw_step(p, g, m, v, step, lr):
    p.grad = g
    optimizer = torch.optim.AdamW([p], lr.item())
    optimizer.state[p] = dict(step=torch.tensor(step - 1.0), exp_avg=m, exp_avg_sq=v)
    optimizer.step()


def pairwise_iou(a, b):
    low = torch.maximum(a[:, None, :2], b[:, :2])
    high = torch.minimum(a[:, None, 2:], b[:, 2:])
    shared, area_a, area_b = (
        sides[..., 0] * sides[..., 1]
        for sides in ((high - low).relu(), a[:, 2:] - a[:, :2], b[:, 2:] - b[:, :2])
    )
    return shared / (area_a[:, None] + area_b - shared)


def nearest(points, centres):
    return tuple(((points[:, None] - centres) ** 2).sum(-1).min(1))


def token_shift(x, mix):
    return torch.lerp(F.pad(x, (0, 0, 1, -1)), x, mix)


def segment_sum(values, segment, segments):
    return values.new_zeros(segments, values.size(1)).index_add(0, segment, values)


def calls(dtype, n=96, d=200):
    """By `op` or `op-variation`. Most inputs have `n` rows of `d`, an even number."""

    def normal(*shape):
        return real(*shape, dtype=dtype)

    def positive(*shape):
        return (torch.rand(shape) + 0.5).to(dtype)

    def add_rms_norm(x, residual, weight):
        total = x + residual
        if total.dtype != dtype:
            # The formula's `cast` rounds the value, and not the gradient.
            rounding = (total.to(dtype) - total).detach().nan_to_num(0, 0, 0)
            total = total + rounding
        return F.rms_norm(total, (d,), weight, 1e-6), total

    def norm(training):
        image, affine = normal(4, n // 4, 2, d // 2), (normal(n // 4), normal(n // 4))
        statistics = normal(n // 4), positive(n // 4)
        return Call(batch_norm, (image, *affine, *statistics, training), (0, 1, 2))

    x, y, w, b = 2 * normal(n, d), normal(n, d), normal(d), normal(d)
    cube = x.view(4, n // 4, d)
    mask, target = torch.rand(n, d) < 0.3, torch.randint(d, (n,))
    return {
        "swiglu": Call(lambda gate, up: F.silu(gate) * up, (x, y), (0, 1)),
        "bias_gelu": Call(
            lambda x, b: F.gelu(x + b, approximate="tanh"), (x, b), (0, 1)
        ),
        "rms_norm": Call(lambda x, w: F.rms_norm(x, (d,), w, 1e-6), (x, w), (0, 1)),
        "layer_norm": Call(
            lambda x, w, b: F.layer_norm(x, (d,), w, b), (x, w, b), (0, 1, 2)
        ),
        "softmax": Call(torch.softmax, (x, -1), (0,)),
        "softmax-columns": Call(torch.softmax, (x, 0), (0,)),
        "masked_softmax": Call(masked_softmax, (x, mask), (0,)),
        "cross_entropy": Call(F.cross_entropy, (x, target), (0,)),
        "masked_select": Call(torch.masked_select, (x, mask), (0,)),
        "multi_margin_loss": Call(multi_margin_loss, (x, target, 1, 1, w, 1), (0, 4)),
        "multi_margin_loss-each": Call(
            multi_margin_loss, (x, target, 2, 0.5, w, 0), (0, 4)
        ),
        "batch_norm": norm(True),
        "batch_norm-eval": norm(False),
        "snake": Call(snake, (cube, positive(n // 4)), (0, 1)),
        "add_rms_norm": Call(add_rms_norm, (x, y, w), (0, 1, 2)),
        "silu_and_mul": Call(silu_and_mul, (x,), (0,)),
        "group_norm": Call(
            F.group_norm, (cube, 2, normal(n // 4), normal(n // 4)), (0, 2, 3)
        ),
        "adamw_step": Call(
            adamw_step, (x, y, normal(n, d), positive(n, d), 3, torch.tensor(0.125))
        ),
        "pairwise_iou": Call(pairwise_iou, (boxes(n, dtype), boxes(d, dtype)), (0, 1)),
        "nearest": Call(nearest, (x, normal(7, d)), (0, 1)),
        "token_shift": Call(token_shift, (cube, positive(d) / 2), (0, 1)),
        "segment_sum": Call(segment_sum, (x, target % 5, 5), (0,)),
    }


CASES = list(calls(torch.float32, 8, 2))


def function_of(home, case):
    name = case.partition("-")[0]
    return getattr(home(name), name)
