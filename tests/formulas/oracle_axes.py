"""Lays the oracle's tensors out so that torch's broadcasting lines their axes up by name.

Each named axis has its own place among the last dimensions, where a value that lacks it
has size 1. The dimensions of `...` come first, as many as the value has. So an op with no
patterns computes on its arguments just as they were passed.
"""

import math
import re
from typing import NamedTuple

import torch
from torch.overrides import TorchFunctionMode


class Source(NamedTuple):
    """An argument that a value was computed from."""

    name: str


def axes_of(value):
    """The names of its axes, the dimensions of its `...`, and a `Source` for each read."""
    return getattr(value, "axes", frozenset())


def having(tensor, axes):
    view = tensor.view_as(tensor)
    view.axes = frozenset(axes)
    return view


class AxisTracking(TorchFunctionMode):
    """What a torch function returns has the axes of all of its arguments."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        if isinstance(result, torch.Tensor) and not hasattr(result, "axes"):
            result.axes = frozenset().union(*map(axes_of, [*args, *kwargs.values()]))
        return result


class Axis(int):
    """Its size, as a formula reads it. A `*B` has any number of `dims`."""

    def __new__(cls, name, sizes, dims):
        axis = super().__new__(cls, math.prod(sizes))
        axis.name, axis.sizes, axis.dims = name, sizes, dims
        return axis


def _items(pattern):
    """`[N, (G=2, K)]` gives `[["N"], ["G=2", "K"]]`."""
    items = re.findall(r"\([^)]*\)|[^,\]]+", pattern.replace(" ", ""))
    return [item.strip("()").split(",") for item in items]


def _name(axis):
    return re.match(r"\*?(\.\.\.|\w+)", axis)[1]


class Axes:
    """The axes of one call."""

    def __init__(self, patterns, arguments, values):
        written = {name: _items(pattern) for name, pattern in patterns.items()}
        self.patterns = {
            name: [[_name(axis) for axis in item] for item in items]
            for name, items in written.items()
        }
        self.arguments, self.dots, self.absent, self.sizes = arguments, {}, set(), {}
        spelled = [axis for items in written.values() for axis in sum(items, [])]
        ties = {_name(axis): axis.split("=")[1] for axis in spelled if "=" in axis}
        groups = [
            group
            for name in arguments
            if values[name] is not None
            for group in self._match(name, written[name], list(values[name].shape))
        ]
        for _ in range(len(ties) + len(groups)):
            self._solve(ties, groups, values)
        self.mentioned = list(dict.fromkeys(map(_name, spelled)))
        self.by_name, self.rank = {}, 0
        for name in reversed(self.mentioned):
            if name != "...":
                sizes = self.sizes.get(name, [1])
                dims = list(range(-self.rank - len(sizes), -self.rank))
                self.by_name[name] = Axis(name, sizes, dims)
                self.rank += len(sizes)

    def _match(self, name, items, shape):
        """Notes the sizes of single axes, and yields each group with its size."""
        spare = len(shape) - len(items)
        for item in items:
            count = spare + 1 if item[0][0] in "*." else 1
            if item[0].endswith("?") and spare < 0:
                self.absent.add(_name(item[0]))
                spare += 1
                continue
            own, shape = shape[:count], shape[count:]
            if item == ["..."]:
                self.dots[name] = own
            elif len(item) == 1:
                self.sizes[_name(item[0])] = own
            else:
                yield [_name(axis) for axis in item], own[0]

    def _solve(self, ties, groups, values):
        known = values | {name: math.prod(s) for name, s in self.sizes.items()}
        for name, text in ties.items():
            unknown = list(set(re.findall(r"[A-Za-z]\w*", text)) - set(known))
            if not unknown:
                self.sizes.setdefault(name, [eval(text, {**known})])
            elif name in known and len(unknown) == 1:
                tried = ({**known, unknown[0]: n} for n in range(known[name] + 1))
                fit = next(t for t in tried if eval(text, t) == known[name])
                self.sizes[unknown[0]] = [fit[unknown[0]]]
        for names, size in groups:
            unknown = [name for name in names if name not in self.sizes]
            if len(unknown) == 1:
                others = [self.sizes[name][0] for name in names if name in self.sizes]
                self.sizes[unknown[0]] = [size // max(math.prod(others), 1)]

    def dims(self, axes, among=None):
        """The dimensions that `axes` take, in the row-major order of `among`."""
        dots = sorted(axis for axis in axes if isinstance(axis, int))
        places = self._places(self.order(among or axes), dots)
        return [d for name, own in places.items() for d in own if {name, d} & {*axes}]

    def _places(self, pattern, dots):
        """For each axis of a pattern, a dictionary from its dimensions to their sizes."""
        return {
            name: (
                dict(zip(self.by_name[name].dims, self.by_name[name].sizes))
                if name != "..."
                else dots
            )
            for name in sum(pattern, [])
        }

    def _numbered(self, dots):
        return dict(enumerate(dots, -self.rank - len(dots)))

    def load(self, name, tensor):
        dots = self._numbered(self.dots.get(name, []))
        places = self._places(self.patterns[name], dots)
        sizes = {dim: size for own in places.values() for dim, size in own.items()}
        lacking = self.rank + len(dots) - len(sizes)
        tensor = tensor.reshape([*sizes.values(), *[1] * lacking])
        return having(
            tensor.movedim([*range(len(sizes))], [*sizes]),
            {*places, *dots, Source(name)},
        )

    def padded(self, value, rank=0):
        """A constant has no dimensions yet."""
        shape = [1] * (max(rank, self.rank) - value.dim()) + list(value.shape)
        return having(value.reshape(shape), axes_of(value))

    def all_dots(self):
        return torch.broadcast_shapes([], *self.dots.values())

    def spread(self, value, name):
        """The value with all the axes of a declared tensor."""
        dots = self.dots.get(name, self.all_dots())
        dots = self._numbered(dots) if ["..."] in self.patterns[name] else {}
        places = self._places(self.patterns[name], dots)
        value = self.padded(value, self.rank + len(dots))
        shape = list(value.shape)
        for own in places.values():
            for dim, size in own.items():
                shape[dim] = size
        return having(value.expand(shape), {*places, *dots, *axes_of(value)})

    def order(self, axes):
        """The pattern of the first tensor that has all of `axes`, less its others.

        The sources among `axes` come first.
        """
        names = {axis for axis in axes if isinstance(axis, str)}
        read = [self.patterns[name] for name in self.arguments if Source(name) in axes]
        results = [p for name, p in self.patterns.items() if name not in self.arguments]
        patterns = read + [self.patterns[name] for name in self.arguments] + results
        patterns.append([[name] for name in self.mentioned])
        pattern = next(p for p in patterns if names <= set(sum(p, [])))
        items = [[name for name in item if name in names] for item in pattern]
        return [item for item in items if item]

    def store(self, name, value, row_major=False):
        """The value in the shape that the caller sees, or in its `row_major` order."""
        if name in self.patterns:
            value, pattern = self.spread(value, name), self.patterns[name]
        else:
            axes = [a for a in axes_of(value) if row_major or not isinstance(a, Source)]
            value, pattern = self.padded(value), self.order(axes)
        dots = sorted(axis for axis in axes_of(value) if isinstance(axis, int))
        places = self._places(pattern, {dim: value.shape[dim] for dim in dots})
        shape = []
        for item in pattern:
            sizes = [size for axis in item for size in places[axis].values()]
            if item[0] not in self.absent:
                shape += sizes if len(item) == 1 else [math.prod(sizes)]
        dims = [dim for own in places.values() for dim in own]
        return value.movedim(dims, [*range(len(dims))]).reshape(shape)
