"""Random loops, with random work before and after them, beside the same lines run by Python.

There every value has the dimensions [B, C, N, T], with size 1 for the axes that it lacks.
"""

import random

import pytest
import torch
import yaml
from loop_support import assert_agrees

import codegen
from codegen.pipeline import plan_file
from codegen.spec import read_text

AXES = "BCNT"
TENSORS = {"x": "BCT", "g": "BNT", "w": "CN", "p": "C", "s": "T"}
JOINS = [
    "{0} * tanh({1})",
    "sin({0}) + {1} / 2",
    "{0} / 2 - {1}",
    "where({1} > 0.1, {0}, {1} / 3)",
]
ALONG = ["sum({0}, {1}) / 4", "amax({0}, {1})", "logsumexp({0}, {1})"]
KEEPING = ["softmax({0}, {1})", "gather({0}, {1}, arange({1}) - 1, fill=0)"]
KEEPING += ["gather({0}, {1}, arange({1}) // 2)"]
OUTSIDE = [
    "cumprod(cos({0}), {1})",
    "logcumsumexp({0}, {1}, reverse=True)",
    "cummax({0}, {1})",
]
OUTSIDE += [
    "recurrence(sigmoid({0}), {0}, {1})",
    "recurrence(0.5, {0}, {1}, reverse=True)",
]


class Drawing:
    """`values` has the axes of each expression at hand."""

    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), []
        self.values = {name: set(axes) for name, axes in TENSORS.items()}
        made = [
            name
            for number in range(self.random.choice([1, 1, 2]))
            for name in self.loop(number)
        ]
        self.results = [self.after(name, made) for name in self.random.sample(made, 2)]

    def pick(self, among):
        return self.random.choice(sorted(among))

    def joined(self, text, axes, values):
        other = self.pick(values)
        return f"({self.pick(JOINS).format(text, other)})", axes | values[other]

    def looked(self, text, axes, keeping):
        if not axes or self.random.random() < 0.4:
            return text, axes
        axis, form = self.pick(axes), self.pick([*ALONG, *keeping])
        return f"({form.format(text, axis)})", axes - {axis} if form in ALONG else axes

    def loop(self, number):
        inside = {
            f"{n}[t]" if "T" in a else n: a - {"T"} for n, a in self.values.items()
        }
        starts = [name for name, axes in self.values.items() if "T" not in axes]
        carried = {f"{letter}{number}": self.pick(starts) for letter in "hk"}
        self.lines += [f"{name} = {start}" for name, start in carried.items()]
        self.lines.append(f"for t in {self.pick(['T', 'reversed(T)'])}:")
        state = self.random.getstate()
        # The same draws give the same lines, if they look only along the first axes.
        axes, first = (
            {name: self.values[start] for name, start in carried.items()} for _ in "12"
        )
        for _ in range(4):
            self.random.setstate(state)
            body = []
            for name in (*carried, f"y{number}[t]"):
                own = name if name in carried else self.pick(carried)
                text, known = self.joined(own, first[own], inside)
                grown = known | axes[own]
                text, left = self.looked(text, known, KEEPING)
                other = self.pick([*carried, "0.5"])
                axes[name] = (
                    grown - (known - left)
                    | axes.get(other, set())
                    | axes.get(name, set())
                )
                body.append(f"    {name} = {text} - 0.3 * {other}")
        self.lines += body
        self.values |= {name: axes[name] for name in carried}
        self.values[f"y{number}"] = axes[f"y{number}[t]"] | {"T"}
        return [*carried, f"y{number}"]

    def after(self, name, made):
        text, axes = self.joined(name, self.values[name], self.values)
        text, axes = self.looked(text, axes, [*KEEPING, *OUTSIDE])
        text, axes = self.joined(text, axes, {each: self.values[each] for each in made})
        while not any(axes <= set(own) for own in TENSORS.values()):
            axis = self.pick(axes)
            text, axes = f"sum({text}, {axis})", axes - {axis}
        return text, "".join(axis for axis in AXES if axis in axes)

    def entry(self):
        arguments = ", ".join(f"Tensor {name}" for name in TENSORS)
        patterns = TENSORS | {f"r{n}": axes for n, (_, axes) in enumerate(self.results)}
        returned = ", ".join(text for text, _ in self.results)
        entry = {
            "func": f"drawn({arguments}) -> (Tensor r0, Tensor r1)",
            "tensors": {
                name: f"float[{', '.join(axes)}]" for name, axes in patterns.items()
            },
            "compute": "\n".join([*self.lines, f"return {returned}"]),
        }
        return yaml.safe_dump([entry])

    def in_python(self, sizes, *tensors):
        names = python_names(sizes)
        for (name, axes), tensor in zip(TENSORS.items(), tensors):
            names[name] = tensor.view([sizes[a] if a in axes else 1 for a in AXES])
        lines = []
        for line in self.lines:
            if line.startswith("for"):
                lines += ["steps = {}", line.replace("T", "range(sizes['T'])")]
            elif "[t] =" in line:
                name, _, text = line.strip().partition("[t] = ")
                lines += [f"    steps[t] = {text}", f"{name} = joined(steps)"]
            else:
                lines.append(line)
        exec(
            "\n".join(lines)
            .replace("[t]", "[..., t : t + 1]")
            .replace("steps[..., t : t + 1]", "steps[t]"),
            names,
        )
        return tuple(
            eval(text, names)
            .expand([sizes[a] if a in axes else 1 for a in AXES])
            .reshape([sizes[a] for a in axes])
            for text, axes in self.results
        )


def python_names(sizes):
    def full(x, dim):
        return x.expand([sizes[a] if n == dim else -1 for n, a in enumerate(AXES)])

    def gather(x, dim, index, fill=None):
        found = full(x, dim).index_select(dim, index.flatten().clamp(min=0))
        return found if fill is None else torch.where(index < 0, fill, found)

    def recurrence(a, b, dim, reverse=False):
        b, states = full(b, dim), [0]
        pairs = list(zip((a + 0 * b).split(1, dim), b.split(1, dim)))
        for factor, term in reversed(pairs) if reverse else pairs:
            states.append(factor * states[-1] + term)
        return torch.cat(states[:0:-1] if reverse else states[1:], dim)

    return {
        **{axis: dim for dim, axis in enumerate(AXES)},
        **{
            name: getattr(torch, name)
            for name in ("sin", "cos", "tanh", "sigmoid", "where")
        },
        "sizes": sizes,
        "joined": lambda steps: torch.cat(
            torch.broadcast_tensors(*(steps[t] for t in sorted(steps))), 3
        ),
        "arange": lambda dim: torch.arange(sizes[AXES[dim]]).view(
            [-1 if n == dim else 1 for n in range(4)]
        ),
        "sum": lambda x, dim: full(x, dim).sum(dim, keepdim=True),
        "amax": lambda x, dim: full(x, dim).max(dim, keepdim=True)[0],
        "logsumexp": lambda x, dim: full(x, dim).logsumexp(dim, keepdim=True),
        "softmax": lambda x, dim: full(x, dim).softmax(dim),
        "cumprod": lambda x, dim: full(x, dim).cumprod(dim),
        "cummax": lambda x, dim: full(x, dim).cummax(dim)[0],
        "logcumsumexp": lambda x, dim, reverse: full(x, dim)
        .flip(dim)
        .logcumsumexp(dim)
        .flip(dim),
        "gather": gather,
        "recurrence": recurrence,
    }


@pytest.mark.parametrize("number", range(40))
def test_a_random_loop_is_planned(number):
    (plan,) = plan_file(read_text(Drawing(number).entry()))
    assert any(stage.kind == "loop" for stage in plan.stages)


@pytest.mark.full
@pytest.mark.parametrize("number", range(8))
def test_a_random_loop_agrees_with_python(back_end, number):
    drawing = Drawing(number)
    op = codegen.loads(drawing.entry()).drawn
    for numbers in [(2, 3, 4, 5), (1, 18, 2, 3), (17, 2, 3, 1), (2, 2, 2, 35)]:
        sizes = dict(zip(AXES, numbers))
        tensors = [
            torch.randn([sizes[axis] for axis in axes]) for axes in TENSORS.values()
        ]
        assert_agrees(
            op, lambda *own, sizes=sizes: drawing.in_python(sizes, *own), tensors
        )
