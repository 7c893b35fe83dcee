"""Whatever the range analysis proves holds at every size and position."""

import operator
import random
from itertools import product

from codegen.ir import build
from codegen.ir.nodes import Apply, Const, Position, Scalar, Size, Where
from codegen.ir.ranges import Ranges, affine

# The axis O is tied to A - B + 1.
TIE = build.apply("add", build.apply("sub", Size(("A",)), Size(("B",))), Const(1))
LEAVES = [
    *(kind((axis,)) for kind in (Position, Size) for axis in "ABO"),
    *map(Const, (0, 1, -1, 2)),
    Scalar("k", "int"),
]
BINARY = ("add", "sub", "mul", "maximum", "minimum", "remainder")
FUNCTIONS = {
    **{
        key: getattr(operator, key)
        for key in ("add", "sub", "mul", "neg", "lt", "le", "gt", "ge")
    },
    "maximum": max,
    "minimum": min,
    "remainder": lambda a, b: a % b if b else 99,
    "clamp": lambda x, low, high: min(max(x, low), high),
}


def drawn(draw, depth):
    if depth == 0 or draw.random() < 0.2:
        return draw.choice(LEAVES)
    key = draw.choice([*BINARY, "neg", "clamp", "where"])
    count = 2 if key in BINARY else 1 if key == "neg" else 3
    args = [drawn(draw, depth - 1) for _ in range(count)]
    if key == "where":
        return Where((Apply("lt", (args[0], Const(1))), *args[1:]))
    return Apply(key, tuple(args))


def value(node, at):
    if not node.args:
        return node.value if isinstance(node, Const) else at[node]
    args = [value(arg, at) for arg in node.args]
    if isinstance(node, Where):
        return args[1] if args[0] else args[2]
    return (FUNCTIONS[node.key](*args) + 2**63) % 2**64 - 2**63


def places(axes):
    for a, b, k in product(range(4), range(3), (-3, 0, 2, 2**63 - 1)):
        sizes = {"A": a, "B": b, "O": a - b + 1}
        known = {Size((axis,)): size for axis, size in sizes.items()} | {LEAVES[-1]: k}
        for position in product(*(range(sizes[axis]) for axis in axes)):
            if sizes["O"] >= 0:
                yield known | {Position((axis,)): n for axis, n in zip(axes, position)}


def test_what_is_proved_is_true():
    draw, ranges, proved = random.Random(0), Ranges({"O": TIE}), 0
    for _ in range(4000):
        key = draw.choice(["lt", "le", "gt", "ge"])
        comparison = Apply(key, (drawn(draw, 2), drawn(draw, 1)))
        if ranges.proves(comparison):
            proved += 1
            assert all(value(comparison, at) for at in places(sorted(comparison.axes)))
    assert proved > 300


def test_an_affine_form_has_the_value_of_its_index():
    draw, found = random.Random(0), 0
    for _ in range(400):
        index = drawn(draw, 2)
        if (form := affine(index)) and form.steps:
            found += 1
            for at in places(sorted(index.axes)):
                moves = (
                    value(s, at) * at[Position((a,))] for a, s in form.steps.items()
                )
                total = value(form.offset, at) + sum(moves)
                assert (total - value(index, at)) % 2**64 == 0
    assert found > 30
