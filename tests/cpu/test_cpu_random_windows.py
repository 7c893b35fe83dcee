"""Windows of random steps, dilations and borders, beside plain indexing in torch."""

import random
from typing import NamedTuple

import pytest
import torch
from cpu_support import assert_exact, guarded

import codegen

# For each border: the index in a formula, its keywords, and the index in torch.
BORDERS = {
    "zero": ("{i}", ", fill=0", lambda i, n: i),
    "fill": ("{i}", ", fill=-1", lambda i, n: i),
    "clamp": ("clamp({i}, 0, {n} - 1)", "", lambda i, n: i.clamp(0, n - 1)),
    "wrap": ("({i}) % {n}", "", lambda i, n: i % n),
    "mirror": ("abs({i})", ", fill=0", lambda i, n: i.abs()),
}
# What becomes of the window `x`, whose taps are its last dimensions, and the weights `w`.
ENDINGS = {
    "sum(x * w, {taps})": lambda x, w: (x * w).flatten(-w.dim()).sum(-1),
    "sum(x * x + w, {taps})": lambda x, w: (x * x + w).flatten(-w.dim()).sum(-1),
    "amax(detach(x + w), {taps})": lambda x, w: (x + w)
    .detach()
    .flatten(-w.dim())
    .amax(-1),
    "x * w": lambda x, w: x * w,
}


class Window(NamedTuple):
    axis: str
    step: int
    dilation: int
    shift: int
    border: str
    # Whether the step is an argument, which the generator cannot see.
    is_passed: bool

    def formula(self):
        a, (index, keywords, _) = self.axis, BORDERS[self.border]
        step = f"step_{a}" if self.is_passed else self.step
        i = f"arange(O{a}) * {step} + arange(K{a}) * {self.dilation} + {self.shift}"
        return f"x = gather(x, {a}, {index.format(i=i, n=a)}{keywords})"

    def outputs(self, size):
        return size // max(abs(self.step), 1) + 1

    def apply(self, x, dim, taps):
        size = x.size(dim)
        i = torch.arange(self.outputs(size))[:, None] * self.step + self.shift
        i = BORDERS[self.border][2](i + torch.arange(taps) * self.dilation, size)
        found = x.movedim(dim, -1)[..., i.clamp(0, size - 1)]
        fill = -1 if self.border == "fill" else 0
        return found.where((i >= 0) & (i < size), fill).movedim(-2, dim)


def draw_window(rng, axis):
    step = rng.choice([1, 1, 1, 2, 2, 3, 4, -1, 0])
    shift = rng.randint(-4, 1) + 40 * (step < 0)
    dilation, border = rng.choice([1, 1, 1, 2, -1, 5]), rng.choice(list(BORDERS))
    return Window(axis, step, dilation, shift, border, rng.random() < 0.4)


def entry(windows, ending, order):
    own = {window.axis: window for window in windows}
    taps = ", ".join(f"K{axis}" for axis in own)
    result = ", ".join(f"O{axis}" if axis in own else axis for axis in order)
    steps = "".join(f", int step_{axis}" for axis in own if own[axis].is_passed)
    sizes = (f"O{a}: {a} // {max(abs(w.step), 1)} + 1" for a, w in own.items())
    lines = [*(window.formula() for window in windows), ending.format(taps=taps)]
    body = "\n    ".join(lines)
    return f"""
- func: slide(Tensor x, Tensor w{steps}) -> Tensor
  tensors:
    x: float[{", ".join(order)}]
    w: float[{taps}]
    result: float[{result}{"" if "taps" in ending else f", {taps}"}]
  axes: {{{", ".join(sizes)}}}
  compute: |
    {body}
"""


# With seed 25, a gather's offsets outlive the loop that finds them.
SEEDS = [
    pytest.param(n, marks=[pytest.mark.full] * (n not in (0, 25))) for n in range(40)
]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_window_agrees_with_torch(specialised, seed):
    rng, order = random.Random(seed), "CHW"
    torch.manual_seed(seed)
    axes = rng.choice(["W", "H", "HW", "HW", "CH", "CHW"])
    windows = [draw_window(rng, axis) for axis in axes]
    ending = rng.choice(list(ENDINGS))
    text = entry(windows, ending, order)
    print(text)
    op = codegen.loads(text).slide
    dtype = rng.choice([torch.float32, torch.float32, torch.bfloat16, torch.float64])

    def peer(x, w, *_):
        for window, taps in zip(windows, w.shape):
            x = window.apply(x, order.index(window.axis), taps)
        return ENDINGS[ending](x, w)

    for shape in [(1, 2, 1), (3, 9, 15), (2, 41, 67), (18, 5, 32), (2, 3, 700)]:
        x = guarded(torch.randint(-2, 3, shape).to(dtype), rng.random() < 0.5)
        w = torch.randint(-2, 3, [rng.randint(2, 4) for _ in windows]).to(dtype)
        assert_exact(
            op, peer, [x, w, *(each.step for each in windows if each.is_passed)]
        )
