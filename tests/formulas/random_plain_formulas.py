"""Draws ops with no patterns, whose formulas are plain torch code as they stand.

`PlainOp` varies shapes, dtypes and the kinds of scalars, on tame values. `EdgeOp` keeps to
steps that IEEE 754 defines to the last bit, and gives them zeros, infinities and the like.
"""

import math
import random
from typing import NamedTuple

import torch

_SCALARS = """
    s; k; v; 2 ** -k; 2 ** n; k / 4; (k + 1) ** -2; n // 2; n % 3; s // 0.5; s % 0.4; -k ** 2
    flag + k; (k or 3); (s if flag else k); (0 < k <= 2); (n in (-1, 2)); v * v; v / 2; v + k
    1 / 3; 10 ** -1; 2 ** 2 ** -1; 7 // -2; -7 % 3; 1 - 2 - 3; 12 / 3 / 2; (not flag); 1 << k
"""
# By the kind that they give. {f}, {i} and {b} are tensors of each kind, and {n} a number.
_STEPS = {
    "float": """
        {f} + {f}; {f} - {f}; {f} * {f}; {f} / (2 + sin({f})); {f} * {n}; 1 * {n} - {f}; tanh({f})
        {f} / (2 + {n} ** 2); {f} * {b}; {f} + {i}; {i} / 3; {i} * s; -{f} ** 2 / 4
        (1.5 + cos({f})) ** n; (1.5 + cos({f})) ** -2; 2 ** tanh({f}); ({f} + 0.13) % 1.37
        where({b}, {f}, {f}); where({b}, {f}, {n}); where({b}, s, {i}); ({f} if flag else {f})
        add({f}, {f}, alpha=v); sub({f}, {i}, alpha=s); addcmul({f}, {f}, {f}, value=v)
        clamp({f}, low, 0.827); clamp({f}, min=-0.613, max=high); maximum({f}, {f} + 0.173)
        div({f} + 0.13, 0.71, rounding_mode=rounding); gelu({f}, approximate=approximate)
        {f} * default(o, 2); default(o, {f}); detach({f}) * {f}; 2.0 ** -clamp({i}, -2, 5)
    """,
    "int": """
        {i} + {i}; {i} * k - n; {i} // (k + 1); {i} % -3; {i} * {b}; {i} ** 2 % 7; -{i} >> 1
        {i} & 5 | k; {i} ^ {i}; ~{i}; where({b}, {i}, n); add({i}, {i}, alpha=k); {b} * k
        fmod({i}, 3); div({i}, -2, rounding_mode='trunc'); abs({i}) << k; clamp({i}, n, 3)
    """,
    "bool": """
        {f} > 0.371; {f} <= {n} + 0.113; {i} == v; {i} >= k; {i} < s; {i} != {i}; {i} * v > 1.2
        {b} & {b}; {b} | ~{b}; {b} ^ ({i} > 0); ({i} >= 0) & ({i} < k); {b} == flag
    """,
}
# {0} is the value, and {1} the arguments that pick its dimensions.
_REDUCTIONS = {
    "float": """
        sum({0}{1}); mean({0}{1}); amax({0}{1}); amin({0}{1}); var({0}{1}, correction=0)
        std({0}{1}, correction=0); norm({0} + 0.117{1}, p=p); norm({0} + 0.117{1})
        logsumexp({0}{1}); prod(1 + 0.1 * sin({0}){1})
    """,
    "int": "sum({0}{1}); amax({0}{1}); argmin({0}{1})",
    "bool": "any({0}{1}); all({0}{1})",
}
_EDGE_STEPS = """
    {0} + {1}; {0} - {1}; {0} * {1}; {0} / {1}; -{0}; abs({0}); 1 / {0}; copysign({0}, {1})
    {0} + 0.0; 0 + {0}; {0} - 0; 0 - {0}; {0} + -0.0; {0} - -0.0; {0} * 0; {0} * -0.0; {0} * 1
    {0} / 1; {0} * -1; {0} - {0}; {0} / {0}; {0} + s; {0} * s; s - {0}; {0} / 3; {0} + k
    {0} * {1} - {0} * {1}; {0} * {1} + {0}; ({0} + {1}) - {1}; {0} * 1e30 * 1e-30; -({0} - {1})
    {0} ** 2; {0} ** 1; {0} ** -1; {0} ** 0; where({0} < {1}, {0}, {1}); {0} * ({1} > 0)
    where({0} == {0}, {1}, 0); where(~({0} >= {1}), {0}, -0.0)
"""
_FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
_INTEGERS = ["int64", "int32", "int8", "uint8"]


def _options(table):
    return [
        text.strip() for line in table.strip().split("\n") for text in line.split(";")
    ]


def _entry(name, parameters, lines, results, classes=None):
    lines = [*lines, f"return {', '.join(results)}"]
    return (
        f"- func: formulas::{name}({parameters}) -> ({', '.join(['Tensor'] * len(results))})\n"
        + (f"  tensors: {classes}\n" if classes else "")
        + "  compute: |\n"
        + "".join(f"    {line}\n" for line in lines)
    )


class Value(NamedTuple):
    """One that is `whole` has dimensions to pick from; a full reduction has none."""

    name: str
    kind: str
    whole: bool = True


class PlainOp:
    _PARAMETERS = (
        "Tensor x, Tensor y, Tensor z, Tensor? o, Tensor a, Tensor b, float s, int k, "
        "int n, Scalar v, bool flag, float p, float? low, float? high, str? rounding, "
        "str approximate, int dim, bool keepdim"
    )

    def __init__(self, seed, longest=6):
        self.name, self.random = f"plain_{seed}", random.Random(seed)
        self.integers = self.random.choice(_INTEGERS)
        self.values = [Value(name, "float") for name in "xyz"]
        self.values += [Value("a", "int"), Value("b", "bool")]
        self.lines, self.picks_dim = [], self.random.random() < 0.5
        for _ in range(self.random.randint(2, longest)):
            self.random.choice([self._pointwise] * 2 + [self._reduce])()
        results = [
            self._result(x) for x in self.values[5:][::-1] if not self._is_read(x)
        ]
        classes = {"a": self.integers, "b": "bool"}
        self.text = _entry(self.name, self._PARAMETERS, self.lines, results, classes)

    def _is_read(self, value):
        return any(value.name in line.partition("=")[2] for line in self.lines)

    def _value(self, kind):
        values = [value for value in self.values if value.kind == kind]
        return self.random.choice([values[-1], self.random.choice(values)])

    def _kind(self):
        return self.random.choice(["float"] * 4 + ["int", "bool"])

    def _assign(self, text, kind, whole):
        self.values.append(Value(f"t{len(self.lines)}", kind, whole))
        self.lines.append(f"{self.values[-1].name} = {text}")

    def _pointwise(self):
        kind, operands = self._kind(), []
        text = self.random.choice(_options(_STEPS[kind]))
        text = text.replace("{n}", f"({self.random.choice(_options(_SCALARS))})")
        for each in _STEPS:
            while (field := f"{{{each[0]}}}") in text:
                operands.append(self._value(each))
                text = text.replace(field, operands[-1].name, 1)
        either = " if flag" in text or "default(o, t" in text
        self._assign(text, kind, (all if either else any)(x.whole for x in operands))

    def _reduction(self, x, picks):
        return self.random.choice(_options(_REDUCTIONS[x.kind])).format(x.name, picks)

    def _reduce(self):
        x = self._value(self._kind())
        if not (self.picks_dim and x.whole and self.random.random() < 0.7):
            self._assign(self._reduction(x, ""), x.kind, False)
        elif x.kind == "float" and self.random.random() < 0.3:
            name = self.random.choice(["softmax", "log_softmax"])
            self._assign(f"{name}({x.name}, dim)", "float", True)
        else:
            reduced = self._reduction(x, ", dim, keepdim=True")
            other = self.random.choice([x, x, self._value("float")])
            self._assign(
                f"{x.name} * sin({other.name} + asinh(0.5 * {reduced}))", "float", True
            )

    def _result(self, x):
        if self.picks_dim and x.whole and self.random.random() < 0.5:
            return self._reduction(x, ", dim, keepdim=keepdim")
        return x.name

    def arguments(self, number, mixed=False):
        """In call 0 the shapes are equal, in call 1 the ranks, and later neither.

        Floats are float64 that float32 holds too, unless their dtypes are `mixed`.
        """
        chance = random.Random(f"{self.name} {number}")
        torch.manual_seed(chance.getrandbits(32))
        full = chance.choices([2, 3, 3, 5, 19], k=chance.randint(1, 3))

        def shape():
            own = [chance.choice([size, size, 1]) if number else size for size in full]
            return own[chance.randint(0, len(own)) if number > 1 else 0 :]

        def floats():
            dtype = chance.choice(_FLOATS) if mixed else torch.float64
            return torch.randn(shape()).to(dtype)

        dtype = getattr(torch, self.integers)
        return [
            *(floats() for _ in "xyz"),
            floats() if chance.random() < 0.5 else None,
            torch.randint(-4 * dtype.is_signed, 6, shape(), dtype=dtype),
            torch.rand(shape()) < 0.6,
            chance.choice([0.75, -0.5, 2.0]),
            chance.randint(0, 3),
            chance.randint(-3, 2),
            chance.choice([2, -3, 0.5, 1.0, 1]),
            chance.random() < 0.5,
            chance.choice([1.0, 2.0, 3.0, 0.5, math.inf]),
            chance.choice([None, -0.613]),
            chance.choice([None, 0.827]),
            chance.choice([None, "floor", "trunc"]),
            chance.choice(["none", "tanh"]),
            chance.choice([-1, 0, chance.randrange(-len(full), len(full))]),
            chance.random() < 0.5,
        ]


class EdgeOp:
    """Returns every step, since NaN would soon hide the earlier ones."""

    def __init__(self, seed, steps=8):
        self.name, chance = f"edge_{seed}", random.Random(seed)
        names, lines = ["x", "y"], []
        for place in range(steps):
            operands = chance.choices(["x", "y", *names], k=2)
            text = chance.choice(_options(_EDGE_STEPS)).format(*operands)
            names.append(f"t{place}")
            lines.append(f"{names[-1]} = {text}")
        parameters = "Tensor x, Tensor y, float s, int k"
        self.text = _entry(self.name, parameters, lines, names[2:])

    def arguments(self, number, dtype):
        limits = torch.finfo(dtype)
        sizes = [0, limits.tiny / 4, limits.tiny**0.5, 0.1, 1, 3, 2 / limits.eps]
        sizes += [2 * limits.max**0.5, limits.max, math.inf]
        column = torch.tensor([*sizes, math.nan], dtype=dtype)
        x, y = torch.cartesian_prod(*[torch.cat([column, -column[:-1]])] * 2).T
        return [
            x.clone(),
            y.clone(),
            [0.0, -0.0, 0.1, math.inf][number % 4],
            number % 2,
        ]
