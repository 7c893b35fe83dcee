"""Five ops as people write them in Triton: a program for each row, or for each tile."""

import triton
import triton.language as tl


@triton.jit
def fetch(pointer, columns, width, other=0.0):
    return tl.load(pointer + columns, columns < width, other).to(tl.float32)


@triton.jit
def row_start(width):
    return tl.program_id(0).to(tl.int64) * width


@triton.jit
def swiglu_forward(out, gate, up, count, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    value = fetch(gate, at, count)
    tl.store(out + at, value * tl.sigmoid(value) * fetch(up, at, count), at < count)


@triton.jit
def swiglu_backward(to_gate, to_up, grad, gate, up, count, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    incoming, value = fetch(grad, at, count), fetch(gate, at, count)
    opening = tl.sigmoid(value)
    silu = value * opening
    slope = opening + silu - silu * opening
    tl.store(to_gate + at, incoming * slope * fetch(up, at, count), at < count)
    tl.store(to_up + at, incoming * silu, at < count)


@triton.jit
def norm_forward(
    out,
    means,
    scales,
    x,
    weight,
    bias,
    width,
    eps,
    TILE: tl.constexpr,
    CENTRES: tl.constexpr,
):
    columns, start = tl.arange(0, TILE), row_start(width)
    values = fetch(x + start, columns, width)
    if CENTRES:
        mean = tl.sum(values) / width
        tl.store(means + tl.program_id(0), mean)
        values = tl.where(columns < width, values - mean, 0.0)
    scale = tl.rsqrt(tl.sum(values * values) / width + eps)
    tl.store(scales + tl.program_id(0), scale)
    values = values * scale * fetch(weight, columns, width)
    if CENTRES:
        values += fetch(bias, columns, width)
    tl.store(out + start + columns, values, columns < width)


@triton.jit
def norm_backward(
    to_x,
    weight_parts,
    bias_parts,
    grad,
    x,
    weight,
    means,
    scales,
    rows,
    width,
    TILE: tl.constexpr,
    CENTRES: tl.constexpr,
):
    """A program takes many rows, and leaves its part of the parameters' gradients."""
    columns = tl.arange(0, TILE)
    gain = fetch(weight, columns, width)
    to_weight, to_bias = tl.zeros([TILE], tl.float32), tl.zeros([TILE], tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        start = row.to(tl.int64) * width
        incoming = fetch(grad + start, columns, width)
        normal, scale = fetch(x + start, columns, width), tl.load(scales + row)
        if CENTRES:
            normal -= tl.load(means + row)
        normal *= scale
        to_weight += incoming * normal
        to_normal = incoming * gain
        rest = to_normal - normal * (tl.sum(to_normal * normal) / width)
        if CENTRES:
            to_bias += incoming
            rest -= tl.sum(to_normal) / width
        tl.store(to_x + start + columns, rest * scale, columns < width)
    tl.store(weight_parts + row_start(width) + columns, to_weight, columns < width)
    if CENTRES:
        tl.store(bias_parts + row_start(width) + columns, to_bias, columns < width)


@triton.jit
def sum_parts(out, parts, count, width, TILE: tl.constexpr, DEPTH: tl.constexpr):
    columns = tl.program_id(0) * TILE + tl.arange(0, TILE)
    total = tl.zeros([DEPTH, TILE], tl.float32)
    for first in range(0, count, DEPTH):
        rows = first + tl.arange(0, DEPTH)[:, None]
        inside = (rows < count) & (columns < width)
        total += tl.load(parts + rows * width + columns, inside, 0.0)
    tl.store(out + columns, tl.sum(total, 0), columns < width)


@triton.jit
def softmax_forward(out, x, width, TILE: tl.constexpr):
    columns, start = tl.arange(0, TILE), row_start(width)
    values = fetch(x + start, columns, width, float("-inf"))
    weights = tl.exp(values - tl.max(values))
    tl.store(out + start + columns, weights / tl.sum(weights), columns < width)


@triton.jit
def softmax_backward(to_x, grad, out, width, TILE: tl.constexpr):
    columns, start = tl.arange(0, TILE), row_start(width)
    shares = fetch(out + start, columns, width)
    weighted = shares * fetch(grad + start, columns, width)
    tl.store(
        to_x + start + columns, weighted - shares * tl.sum(weighted), columns < width
    )


@triton.jit
def cross_entropy_forward(losses, log_sums, logits, target, width, TILE: tl.constexpr):
    logits += row_start(width)
    peak, total = float("-inf"), 0.0
    for first in range(0, width, TILE):
        values = fetch(logits, first + tl.arange(0, TILE), width, float("-inf"))
        before, peak = peak, tl.maximum(peak, tl.max(values))
        total = total * tl.exp(before - peak) + tl.sum(tl.exp(values - peak))
    row, log_sum = tl.program_id(0), peak + tl.log(total)
    tl.store(log_sums + row, log_sum)
    tl.store(losses + row, log_sum - tl.load(logits + tl.load(target + row)))


@triton.jit
def cross_entropy_backward(
    to_logits, grad, logits, target, log_sums, width, TILE: tl.constexpr
):
    row, start = tl.program_id(0), row_start(width)
    scale = tl.load(grad).to(tl.float32) / tl.num_programs(0)
    log_sum, right = tl.load(log_sums + row), tl.load(target + row).to(tl.int32)
    for first in range(0, width, TILE):
        columns = first + tl.arange(0, TILE)
        shares = tl.exp(fetch(logits + start, columns, width) - log_sum)
        slopes = tl.where(columns == right, shares - 1, shares)
        tl.store(to_logits + start + columns, slopes * scale, columns < width)


@triton.jit
def mean_of(out, values, count, TILE: tl.constexpr):
    tl.store(out, tl.sum(fetch(values, tl.arange(0, TILE), count)) / count)
