"""Functions and modules as people write them, each with inputs at any size.

A case's `inputs(n)` gives examples for `n = 0`, and others of other sizes for `n = 1`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn, rand, randint, randn
from torch.nn import functional as F


class Case(NamedTuple):
    make: Callable
    inputs: Callable


CASES = {}


def shaped(*shapes, draw=randn):
    """A size that is a string stays as it is. The others grow by different amounts."""

    def inputs(n):
        def grown(size):
            return (
                int(size) if isinstance(size, str) else size + n * (2 + 2 * (size % 3))
            )

        return [draw([grown(size) for size in shape]) for shape in shapes]

    return inputs


ROWS, ROW_PAIR = shaped((4, 6)), shaped((4, 6), (4, 6))
TOKENS, FIXED_TOKENS = shaped((2, 5, 8)), shaped((2, 5, "8"))
IMAGES, CHANNELS = shaped((2, 4, 9, 8)), shaped((2, "4", 6, 5))
SIGNALS, VOLUMES = shaped((2, 3, 11)), shaped((2, 3, 6, 7, 8))


def labelled(n):
    target = randint(6 + n, (5 + n,))
    return [randn(5 + n, 6 + n), target]


def six_classes(n):
    return [randn(5 + n, 6), randint(6, (5 + n,))]


def with_ignored(n):
    logits, labels = randn(2 + n, 5 + n, 7 + n), randint(7, (2 + n, 5 + n))
    labels[0, 2] = -100
    return [logits, labels]


def signs(n):
    return [randn(4 + n, 6 + n), randn(4 + n, 6 + n).sign()]


def boxes(n, count=6):
    corners = [rand(count + n, 2) * 4 for _ in range(2)]
    return [torch.cat([c, c + 0.5 + 2 * rand(count + n, 2)], 1) for c in corners]


def masked(n):
    return [randn(4 + n, 6 + n), rand(4 + n, 6 + n) > 0.4]


def heads(n):
    b, h, t, d = 2 + n, 4 + n, 5 + n, 8 + 4 * n
    return [randn(b, h, t, d), randn(b, 2 + n, t, d), randn(b, t, d), randn(b, t, d)]


def module(inputs, *sources):
    for source in sources:
        CASES[source] = Case(lambda source=source: eval(source, vars(nn)), inputs)


def expression(inputs, *sources):
    names = {"torch": torch, "F": F, "math": math}
    for source in sources:
        CASES[source] = Case(
            lambda source=source: eval(f"lambda {source}", names), inputs
        )


def case(inputs):
    def add(target):
        is_class = isinstance(target, type)
        CASES[target.__name__] = Case(target if is_class else lambda: target, inputs)
        return target

    return add


module(
    ROWS,
    *(
        f"{name}()"
        for name in """ReLU ReLU6 LeakyReLU ELU SELU CELU GELU SiLU Mish Sigmoid Tanh Softplus
        Softsign Hardtanh Hardsigmoid Hardswish Hardshrink Softshrink Tanhshrink LogSigmoid
        GLU PReLU Identity""".split()
    ),
    *("GELU('tanh')", "Softplus(2, 5)", "Threshold(0.1, 20)", "RReLU().eval()"),
    *("Softmax(1)", "LogSoftmax(0)", "Softmin(-1)", "Dropout().eval()"),
    "Sequential(Tanh(), Softmax(-1))",
)
module(FIXED_TOKENS, "LayerNorm(8)", "LayerNorm(8, bias=False)", "RMSNorm(8)")
module(FIXED_TOKENS, "LayerNorm(8, elementwise_affine=False)", "RMSNorm(8, 1e-6)")
module(shaped((3, "4", "6", "5")), "LayerNorm((4, 6, 5))")
module(
    CHANNELS,
    *("BatchNorm2d(4)", "BatchNorm2d(4).eval()", "GroupNorm(2, 4)", "GroupNorm(4, 4)"),
    *("GroupNorm(1, 4)", "InstanceNorm2d(4)", "PReLU(4)", "Softmax2d()"),
    "BatchNorm2d(4, affine=False, track_running_stats=False)",
    "InstanceNorm2d(4, affine=True, track_running_stats=True)",
    *("PixelShuffle(2)", "ChannelShuffle(2)", "Flatten()", "Unflatten(1, (2, 2))"),
)
module(shaped((5, "4")), "BatchNorm1d(4)")
module(shaped((2, "4", 5)), "InstanceNorm1d(4)", "BatchNorm1d(4, momentum=0.3)")
module(shaped((2, "4", 3, 4, 5)), "BatchNorm3d(4)", "InstanceNorm3d(4)")
module(
    IMAGES,
    *("MaxPool2d(2)", "MaxPool2d(3, 2, 1)", "MaxPool2d(2, 2, 1, 3)", "AvgPool2d(3)"),
    *("MaxPool2d(3, 2, ceil_mode=True)", "MaxPool2d(3, 2, 1, return_indices=True)"),
    *("AvgPool2d(3, 2, 1)", "AvgPool2d(3, 2, 1, count_include_pad=False)"),
    *("AvgPool2d(3, 2, 1, ceil_mode=True)", "AvgPool2d((2, 3), divisor_override=2)"),
    *(
        "AdaptiveAvgPool2d(1)",
        "AdaptiveAvgPool2d((3, 5))",
        "AdaptiveAvgPool2d((None, 1))",
    ),
    *(
        "AdaptiveMaxPool2d(1)",
        "AdaptiveMaxPool2d(3, return_indices=True)",
        "LPPool2d(2, 2)",
    ),
    *(
        "LocalResponseNorm(3)",
        "ZeroPad2d(1)",
        "ReflectionPad2d(2)",
        "ReplicationPad2d(2)",
    ),
    *("CircularPad2d(1)", "Upsample(scale_factor=2)", "Upsample((5, 11))", "Unfold(2)"),
    *("Upsample(scale_factor=2, mode='bilinear')", "UpsamplingBilinear2d((5, 11))"),
    *("Upsample(scale_factor=2, mode='bicubic')", "CrossMapLRN2d(3)"),
)
module(shaped((2, 3, 4, 6)), "PixelUnshuffle(2)")
module(SIGNALS, "MaxPool1d(4, 2, 2, 3)", "AvgPool1d(4, 1, 2)", "LPPool1d(2, 3)")
module(
    SIGNALS,
    "AdaptiveAvgPool1d(4)",
    "AdaptiveMaxPool1d(4)",
    "ConstantPad1d((2, -1), 3.5)",
)
module(VOLUMES, "MaxPool3d(3, 2, 1)", "AvgPool3d(3, 2, 1)", "AdaptiveAvgPool3d(1)")
module(VOLUMES, "AdaptiveMaxPool3d(2)")
module(
    ROW_PAIR,
    *("MSELoss()", "MSELoss(reduction='none')", "L1Loss()", "SmoothL1Loss()"),
    *("HuberLoss(delta=0.5)", "CosineSimilarity()", "PairwiseDistance()"),
    "KLDivLoss(reduction='batchmean', log_target=True)",
)
module(
    shaped((4, 6), (4, 6), draw=rand),
    *("BCELoss()", "BCEWithLogitsLoss()", "KLDivLoss(reduction='sum')"),
    *("PoissonNLLLoss()", "PoissonNLLLoss(False, True)", "MultiLabelSoftMarginLoss()"),
    *("CrossEntropyLoss(reduction='sum')", "CrossEntropyLoss(label_smoothing=0.2)"),
)
module(signs, "HingeEmbeddingLoss()")
module(lambda n: [signs(n)[0], signs(n)[1].long()], "SoftMarginLoss()")
module(labelled, "CrossEntropyLoss()", "NLLLoss()", "MultiMarginLoss()")
module(labelled, "CrossEntropyLoss(ignore_index=1, label_smoothing=0.1)")
module(
    shaped((4, 6), (4, 6), (4, 6)),
    "TripletMarginLoss()",
    "TripletMarginLoss(swap=True)",
)
module(shaped((4, 6), (4, 6), (4, 6), draw=rand), "GaussianNLLLoss()")
module(shaped((4, 6), (4, 6), (4, 6)), "TripletMarginWithDistanceLoss()")
module(
    lambda n: [randn(5 + n), randn(5 + n), randn(5 + n).sign()],
    "MarginRankingLoss(0.2)",
)
module(lambda n: [*ROW_PAIR(n), randn(len(ROWS(n)[0])).sign()], "CosineEmbeddingLoss()")
module(
    lambda n: [randn(2 + n, 3, 4, 5 + n), randint(3, (2 + n, 4, 5 + n))],
    "NLLLoss(reduction='none')",
)
module(
    lambda n: [randn(3 + n, 4), torch.tensor([[3, 0, -1, 1]] * (3 + n))],
    "MultiLabelMarginLoss()",
)
module(
    lambda n: [randint(7, (3 + n, 4 + n))],
    "Embedding(7, 5)",
    "Embedding(7, 5, padding_idx=1)",
)
CASES["weighted CrossEntropyLoss"] = Case(
    lambda: nn.CrossEntropyLoss(rand(6)), six_classes
)
CASES["BCEWithLogitsLoss with pos_weight"] = Case(
    lambda: nn.BCEWithLogitsLoss(pos_weight=rand(6)),
    shaped((4, "6"), (4, "6"), draw=rand),
)

expression(
    TOKENS,
    "x: x * torch.sigmoid(x)",
    "x: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))",
    "x: x / torch.norm(x, p='fro')",
    "x: x / torch.norm(x, p=2, dim=1, keepdim=True)",
    "x: x / torch.mean(torch.abs(x), dim=1, keepdim=True)",
    "x: x / torch.sqrt(torch.mean(x**2, dim=1, keepdim=True) + 1e-5)",
    "x: F.normalize(x, dim=-1)",
    "x: (x - x.mean()) / x.std()",
    "x: torch.var_mean(x, (0, 2), unbiased=False)",
    "x: torch.sum(x, dim=1, keepdim=True)",
    "x: torch.max(x, dim=1)[0] - torch.min(x, dim=1).values",
    "x: (torch.argmax(x, dim=1), x.argmin(), x.max())",
    "x: torch.prod(x, dim=1)",
    "x: torch.logsumexp(x, dim=1, keepdim=True)",
    "x: torch.aminmax(x.detach(), dim=-1)",
    "x: torch.nansum(x, 1) + torch.nanmean(x, 1)",
    "x: torch.cumsum(x, dim=1)",
    "x: torch.cumprod(x, dim=1)",
    "x: torch.cumsum(x.flip(1), dim=1).flip(1)",
    "x: torch.logcumsumexp(x, -1)",
    "x: (*torch.cummax(x, 1), *torch.cummin(x, 2))",
    "x: x.flatten(1).cumsum(1)",
    "x: torch.diff(x, dim=1)",
    "x: torch.cat((torch.zeros_like(x.select(1, 0).unsqueeze(1)), x), 1)[:, :-1].cumsum(1)",
    "x: torch.cat((torch.zeros_like(x[:, :1]), x.narrow(1, 0, x.size(1) - 1).cumsum(1)), 1)",
    "x: torch.softmax(x / math.sqrt(x.size(-1)), -1)",
    "x: x * x.shape[-1] ** -0.5",
    "x: x.topk(2, -1)",
    "x: x.sort(1, descending=True)",
    "x: x.median(-1).values",
    "x: torch.roll(x, 2, 1)",
    "x: x.view(x.size(0), -1).softmax(-1).view_as(x)",
    "x: x.reshape(-1, x.shape[-1]).mean(0)",
    "x: x.view(*x.shape[:2], 2, -1).transpose(1, 2).contiguous()",
    "x: x.permute(2, 0, 1).reshape(x.size(2), -1)",
    "x: x[:, 1:] - x[:, :-1]",
    "x: x[:, -1] + x[:, 0]",
    "x: x[..., ::2].sum(-1)",
    "x: x.repeat(1, 2, 1) + x.repeat_interleave(2, dim=1)",
    "x: x.masked_fill(torch.ones(x.shape[1:]).triu(1).bool(), -math.inf).softmax(-1)",
    "x: x[:, :, None] - x[:, None]",
    "x: x + (x.clamp(-1, 1).mul(127).round() / 127 - x).detach()",
    "x: x[x > 0]",
    "x: x[x > 0].log().mean()",
    "x: torch.stack(x.chunk(2, -1)).amax(0)",
    "x: x.detach().half().float() * x + x.int()",
    "x: x.unfold(1, 3, 1).mean(-1)",
    "x: torch.maximum(x, torch.tensor(0.5))",
    "x: F.dropout(x, 0.0) + F.elu(x, alpha=0.5)",
)
expression(masked, "x, mask: torch.cumsum(x * mask, dim=1)")
expression(masked, "x, mask: (x * mask.float()).sum(1) / mask.sum(1).clamp(min=1)")
expression(
    masked, "x, mask: x.masked_fill(~mask, torch.finfo(x.dtype).min).softmax(-1)"
)
expression(signs, "x, y: torch.mean(torch.clamp(1 - x * y, min=0))")
expression(ROW_PAIR, "x, y: torch.mean(1 - F.cosine_similarity(x, y, dim=1))")
expression(ROW_PAIR, "x, y: torch.einsum('ij,ij->ij', x, y)")
expression(ROW_PAIR, "x, y: torch.cdist(x, y, p=1)")
expression(
    ROW_PAIR, "x, y: F.kl_div(x.softmax(1).log(), y.softmax(1), reduction='batchmean')"
)
expression(shaped((4,), (4, 6)), "a, b: a.unsqueeze(1) * b")
expression(shaped((4,), (6,)), "a, b: torch.outer(a, b).cos()")
expression(
    shaped((5, 5)), "x: torch.tril(x + x.T)", "x: x.diagonal().sum() + x.trace()"
)
expression(labelled, "x, y: -x.log_softmax(1)[torch.arange(x.size(0)), y].mean()")
expression(labelled, "x, y: (F.one_hot(y, x.size(1)) * x).sum(1)")
expression(labelled, "x, y: torch.zeros_like(x).scatter_(1, y[:, None], 0.9) * x")
expression(labelled, "x, y: x.new_zeros(x.size(1), x.size(1)).index_add(0, y, x)")
expression(labelled, "x, y: (x.argmax(1) == y).float().mean()")
expression(with_ignored, "x, y: F.cross_entropy(x.transpose(1, 2), y)")


@case(lambda n: [*CHANNELS(n), randn(4, 1, 1)])
def epilogue(x, bias, scale=2.0):
    x = F.group_norm(F.hardswish(x + bias), 2)
    x = torch.min(x, torch.tensor(0.5)) * scale
    x = F.max_pool2d(torch.clamp(x, 0.0, 1.0) + 0.1 * x, 2)
    return torch.logsumexp(F.mish(x), dim=1, keepdim=True)


@case(CHANNELS)
class ChannelsFirstNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(rand(4)), nn.Parameter(rand(4))

    def forward(self, x):
        u = x.mean(1, keepdim=True)
        s = (x - u).pow(2).mean(1, keepdim=True)
        x = (x - u) / torch.sqrt(s + 1e-6)
        return self.weight[:, None, None] * x + self.bias[:, None, None]


@case(CHANNELS)
def group_norm_by_hand(x, groups=2):
    n, c, h, w = x.shape
    x = x.view(n, groups, -1)
    x = (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True) + 1e-5).sqrt()
    return x.view(n, c, h, w)


@case(CHANNELS)
def shuffle_channels(x, groups=2):
    n, c, h, w = x.size()
    return x.view(n, groups, c // groups, h, w).transpose(1, 2).reshape(n, -1, h, w) * x


@case(shaped((2, 4, 6, 3)))
def partition_windows(x, size=2):
    b, h, w, c = x.shape
    x = x.view(b, h // size, size, w // size, size, c)
    return x.permute(0, 1, 3, 2, 4, 5).contiguous().view(-1, size, size, c)


@case(lambda n: [randn(2, 5 + n, 8 + 2 * n), *randn(2, 5 + n, 4 + n)])
def rotate_pairs_in_place(x, cos, sin):
    out = torch.empty_like(x)
    out[..., 0::2] = x[..., 0::2] * cos - x[..., 1::2] * sin
    out[..., 1::2] = x[..., 0::2] * sin + x[..., 1::2] * cos
    return out


@case(lambda n: [randn(2, 5 + n, 8 + 2 * n), randn(5 + n, 4 + n)])
def rotate_as_complex(x, angles):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    turns = torch.polar(torch.ones_like(angles), angles)
    return torch.view_as_real(pairs * turns).flatten(2).type_as(x)


@case(lambda n: [rand(4 + n), 8 + 2 * n])
def timestep_embedding(t, dim):
    half = dim // 2
    freqs = torch.exp(-math.log(10000) * torch.arange(half, dtype=torch.float32) / half)
    args = t[:, None].float() * freqs[None]
    return torch.cat([torch.cos(args), torch.sin(args)], dim=-1)


@case(shaped((4, 6), (4, 6), draw=rand))
def focal_loss(inputs, targets, alpha=0.25, gamma=2.0, reduction="none"):
    if not (0 <= alpha <= 1) and alpha != -1:
        raise ValueError(f"bad alpha {alpha}")
    p = torch.sigmoid(inputs)
    loss = F.binary_cross_entropy_with_logits(inputs, targets, reduction="none")
    loss = loss * (1 - (p * targets + (1 - p) * (1 - targets))) ** gamma
    if alpha >= 0:
        loss = (alpha * targets + (1 - alpha) * (1 - targets)) * loss
    return loss.mean() if reduction == "mean" else loss


def overlap_and_union(first, second):
    x1, y1, x2, y2 = first.unbind(dim=-1)
    u1, v1, u2, v2 = second.unbind(dim=-1)
    left, top = torch.max(x1, u1), torch.max(y1, v1)
    right, bottom = torch.min(x2, u2), torch.min(y2, v2)
    overlap = torch.zeros_like(x1)
    meet = (bottom > top) & (right > left)
    overlap[meet] = (right[meet] - left[meet]) * (bottom[meet] - top[meet])
    return overlap, (x2 - x1) * (y2 - y1) + (u2 - u1) * (v2 - v1) - overlap


@case(boxes)
def complete_iou_loss(first, second, eps=1e-7):
    overlap, union = overlap_and_union(first, second)
    iou = overlap / (union + eps)
    sides = [box[:, 2:] - box[:, :2] for box in (first, second)]
    angles = [torch.atan(side[:, 0] / side[:, 1]) for side in sides]
    v = 4 / torch.pi**2 * torch.pow(angles[0] - angles[1], 2)
    with torch.no_grad():
        alpha = v / (1 - iou + v + eps)
    loss = 1 - iou + alpha * v
    return loss.mean() if loss.numel() > 0 else 0.0 * loss.sum()


@case(lambda n: [boxes(n)[0], boxes(n, 3)[0]])
def all_pairs_iou(first, second):
    areas = [(b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1]) for b in (first, second)]
    low = torch.max(first[:, None, :2], second[:, :2])
    high = torch.min(first[:, None, 2:], second[:, 2:])
    sides = (high - low).clamp(min=0)
    overlap = sides[:, :, 0] * sides[:, :, 1]
    return overlap / (areas[0][:, None] + areas[1] - overlap)


@case(with_ignored)
def shifted_language_loss(logits, labels):
    logits, labels = logits[..., :-1, :].contiguous(), labels[..., 1:].contiguous()
    return F.cross_entropy(logits.view(-1, logits.size(-1)), labels.view(-1))


@case(shaped((3, 2, 5, 4), (3, 2, 5, 4), draw=rand))
def dice_loss(guess, truth, smooth=1.0):
    guess, truth = guess.view(-1), truth.view(-1)
    return 1 - (2 * (guess * truth).sum() + smooth) / (
        guess.sum() + truth.sum() + smooth
    )


@case(ROWS)
def stable_softmax_in_place(x):
    y = x - x.max(dim=-1, keepdim=True).values
    y += 1
    y[:, 0] = 0
    y[y < -2] = -2
    return y.exp() / y.exp().sum(-1, keepdim=True)
