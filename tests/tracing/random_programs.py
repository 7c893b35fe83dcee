"""Random chains of views, slices and reductions, to try the inference of axes."""

import random

import torch

UNARY = [
    "{a}.transpose({d}, {e})",
    "{a}.unsqueeze({d})",
    "{a}.squeeze({d})",
    "{a}.flatten({d})",
    "{a}.flatten(0, {d})",
    "{a}.unflatten({d}, (2, -1))",
    "{a}.unflatten({d}, (-1, 2))",
    "{a}.reshape(-1, {b}.shape[-1])",
    "{a}.reshape({b}.shape[0], -1)",
    "{a}.reshape({b}.shape)",
    "{a}.reshape(-1, 2, {a}.shape[{d}] // 2)",
    "{a}.narrow({d}, 1, {a}.shape[{d}] - 1)",
    "{a}.select({d}, -1)",
    "{a}[..., :3]",
    "{a}[..., 1::2]",
    "{a}[-2:]",
    "{a}.chunk(2, {d})[1]",
    "{a}.flip({d})",
    "{a}.roll(1, {d})",
    "{a}.sum({d})",
    "{a}.mean({d}, keepdim=True)",
    "{a}.softmax({d})",
    "{a}.cumsum({d})",
    "{a}.repeat_interleave(2, {d})",
    "{a}.expand_as({b})",
    "torch.ones_like({a})",
    "torch.arange({a}.shape[{d}]) * 0.5",
    "{a} / {b}.shape[0]",
    "{a} * 2 if {a}.shape[{d}] > 2 else {a}",
    "{a}.tril()",
    "torch.nn.functional.pad({a}, (1, 1))",
]
BINARY = [
    "{a} + {b}",
    "{a} * {b}",
    "{a} - {b}.transpose(0, -1)",
    "{a}.unsqueeze(-1) * {b}.unsqueeze(-2)",
    "torch.cat([{a}, {b}], {d})",
    "torch.stack([{a}, {b}], {d})",
    "{a}.gather({d}, (torch.ones_like({b}).cumsum(-1).long() * 3) % {a}.shape[{d}])",
    "{a}[torch.ones_like({b}).cumsum(0).long() % {a}.shape[0]]",
    "written({a}, {b})",
]


def written(a, b):
    a = a.clone(memory_format=torch.contiguous_format)
    view = a.transpose(0, -1)
    a[..., 1:] += b[..., :-1]
    view[0] *= 3
    return a + view.sum()


def random_program(seed, steps=7):
    """Its source, and examples whose sizes often coincide or are 1."""
    rng = random.Random(seed)
    sizes = rng.choice([(4, 4, 4), (2, 4, 4), (1, 4, 2), (2, 2, 1), (4, 6, 2)])
    names = {"torch": torch, "written": written}
    held = {"x": torch.randn(sizes), "y": torch.randn(sizes[1:])}
    examples, lines = list(held.values()), []
    while len(lines) < steps:
        a, b = rng.choice(list(held)[-2:]), rng.choice(list(held))
        d, e = (rng.randrange(max(held[a].dim(), 1)) for _ in range(2))
        text = rng.choice(rng.choice([UNARY, UNARY, BINARY])).format(a=a, b=b, d=d, e=e)
        try:
            value = eval(text, names, held)
        except (RuntimeError, IndexError):
            continue
        if 0 < value.numel() < 600 and value.dim() < 6:
            held[f"v{len(lines)}"] = value
            lines.append(f"    v{len(lines)} = {text}\n")
    source = (
        f"def program(x, y):\n{''.join(lines)}    return v{steps - 1}, v{steps - 3}\n"
    )
    exec(source, names)
    return source, names["program"], examples
