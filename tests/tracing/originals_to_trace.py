"""Functions that the tests trace by name. Errors must point at these lines."""

import math

import torch
from torch import nn
from torch.nn import functional as F

SCALE = 2.0


def rms_norm(x, weight, eps=1e-6):
    variance = x.pow(2).mean(-1, keepdim=True)
    return x * torch.rsqrt(variance + eps) * weight


def rotate_half(x):
    first, second = x.chunk(2, dim=-1)
    return torch.cat((-second, first), dim=-1)


def rotary(q, cos, sin):
    return q * cos.unsqueeze(1) + rotate_half(q) * sin.unsqueeze(1)


def attention_weights(scores, temperature):
    return torch.softmax(scores / (temperature * math.sqrt(scores.size(-1))), -1)


def scaled(x):
    return x * SCALE


def project(x, weight):
    y = x.relu()
    return y @ weight


def flip_if_negative(x):
    if x.sum() < 0:
        return -x
    return x


def largest(x):
    return x / x.max().item()


def noisy(x):
    return F.dropout(x, 0.5)


class Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, grad):
        return grad


def rounded(x):
    return Round.apply(x)


class Gate(nn.Module):
    def __init__(self, width=6):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.register_buffer("shift", torch.randn(width))
        self.slope = 0.5

    def forward(self, x, gate):
        return self.norm(x) * torch.sigmoid(gate * self.slope + self.shift)


class Projection(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, 6)

    def forward(self, x):
        return self.linear(x).relu()
