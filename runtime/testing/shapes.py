"""Draws scalars, sizes and dtypes that an op's patterns and checks accept."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from runtime.dtypes import DTYPES, members
from runtime.ops.call import Call
from runtime.ops.description import Argument, Item, Tie
from runtime.ops.sizes import DOTS

from .subject import Arguments, Subject

Sizes = dict[str, tuple[int, ...]]
STORED = tuple(getattr(torch, name) for name in DTYPES)
_INTEGERS = (2, 3, 1, 4, 5, 8, 0, 16, 7, 32, 64, 100, 128, 256, 1000, -1, -2)
_FLOATS = (0.5, 0.25, 0.75, 1.5, 2.0, 0.1, 0.9, 3.0, 1e-3, 10.0, 0.0, 1.0, -0.5, -2.0)


# What an argument gets that no formula reads, if it cannot be None.
_PLAIN_OPTIONS: dict[str, Callable[[], Any]] = {
    "Generator": torch.Generator,
    "Device": lambda: torch.device("cpu"),
    "Layout": lambda: torch.strided,
    "MemoryFormat": lambda: torch.preserve_format,
}


@dataclass(frozen=True)
class Case:
    """What is asked of a sample. The seed decides the rest."""

    # By axis. `...` and `*S` take tuples, and `()` leaves an `N?` out.
    sizes: Mapping[str, int | tuple[int, ...]] = field(default_factory=dict)
    # The other axes are sized so that all together have about this many positions.
    elements: int = 200
    # Whether a size may grow a little where the checks refuse it.
    roughly: bool = False
    # The most positions that all axes together may have.
    limit: int | None = None
    dtype: torch.dtype = torch.float32
    # By argument or by class. `param` and `any` default to `dtype`, `index` to int64.
    dtypes: Mapping[str, torch.dtype] = field(default_factory=dict)
    layout: str = "contiguous"
    # A key of `samples.VALUES`, for tensors that `samples` says nothing of. By default,
    # the first kind that keeps the results finite.
    values: str | None = None
    scalars: Mapping[str, Any] = field(default_factory=dict)
    # The optional tensors to leave out.
    absent: tuple[str, ...] = ()
    # `usual` scalars are the first of `samples`, or the default. `listed` ones are any
    # of `samples`; with those, other optional arguments may be absent too. `any` also
    # leaves the defaults.
    variety: str = "usual"
    # The index of the path that the call must take.
    path: int | None = None
    seed: int = 0

    def __str__(self) -> str:
        plain = vars(Case())
        shown = (f"{k}={v!r}" for k, v in vars(self).items() if v != plain[k])
        return f"Case({', '.join(shown)})"


def int_and_float(value: Any) -> list[Any]:
    """A `Scalar`'s value, and the same as the other type if it is a whole number."""
    if type(value) is int:
        return [value, float(value)]
    is_whole = type(value) is float and value.is_integer() and abs(value) < 2**53
    return [value, int(value)] if is_whole else [value]


def free_axes(subject: Subject) -> dict[str, str]:
    """The form of each axis of the arguments, outermost first."""
    forms: dict[str, str] = {}
    segments = {f"{outer} + 1": outer for _, outer, _ in subject.op.jagged}
    for type in sorted(subject.tensors.values(), key=lambda type: -len(type.axes)):
        for item in type.pattern:
            for axis in (DOTS,) if item.form == "dots" else item.axes:
                axis = segments.get(axis, axis)
                forms.setdefault(axis, "one" if item.form == "group" else item.form)
    return forms


def ties_of(subject: Subject) -> list[Tie]:
    """A draw picks the number of segments, and their offsets follow."""
    bounds = {(outer, (f"{outer} + 1",)) for _, outer, _ in subject.op.jagged}
    # It picks the bytes of 4-bit floats too, if no other tensor has the values' axis.
    free = free_axes(subject)
    bounds |= {
        (axis, (axis[:-5],))
        for axis in free
        if axis.endswith(" // 2") and axis[:-5] not in free
    }
    fixed = {tie.axis for tie in subject.op.ties if not tie.needs}
    bounds = {(axis, needs) for axis, needs in bounds if fixed.isdisjoint(needs)}
    return [tie for tie in subject.op.ties if (tie.axis, tie.needs) not in bounds]


def sums_of(subject: Subject) -> list[Tie]:
    """An axis that is split is drawn as the sum of its parts."""

    def tie(whole: str, parts: tuple[tuple[str, ...], ...]) -> Tie:
        needs = tuple(axis for part in parts for axis in part)
        return Tie(whole, "", needs, lambda call: sum(call.size(*p) for p in parts))

    return [tie(whole, parts) for whole, parts in subject.hints.sums.items()]


def candidates(subject: Subject, case: Case, count: int) -> Iterator[Arguments]:
    """Meta arguments that fit the patterns, each a bolder try at passing the checks."""
    for attempt in range(count):
        draw = _Draw(subject, case, attempt)
        try:
            arguments = draw.arguments()
        except (RuntimeError, ArithmeticError):
            # A tie has no value for these scalars.
            continue
        if arguments is not None:
            yield arguments


class _Draw:
    def __init__(self, subject: Subject, case: Case, attempt: int) -> None:
        self.subject, self.case, self.attempt = subject, case, attempt
        self.op, self.hints = subject.op, subject.hints
        self.random = random.Random(f"{case.seed} {attempt}")
        self.forms, self.ties = free_axes(subject), ties_of(subject)
        # Some draws go without, for the tests that look for a call to be refused.
        self.ties += sums_of(subject) if attempt % 8 != 7 else []
        self.asked: Sizes = {
            axis: tuple(map(self.nudged, (s,) if isinstance(s, int) else s))
            for axis, s in case.sizes.items()
        }
        # A path may be taken only when some argument is broadcast.
        self.seeks_broadcast = case.path is not None and attempt >= 120 and attempt % 2
        self.is_usual = case.variety == "usual" and attempt < 8

    def nudged(self, size: int) -> int:
        if not self.case.roughly or self.attempt < 24 or size == 0:
            return size
        return self.rounded_up(size) + self.random.choice((0, 0, 0, 1))

    def rounded_up(self, size: int) -> int:
        """Checks often ask for a multiple."""
        step = self.random.choice((1, 2, 3, 4, 6, 8, 16, 32, 64, 128))
        return -(-size // step) * step

    def arguments(self) -> Arguments | None:
        ranks = {axis: self.rank(axis, form) for axis, form in self.forms.items()}
        call = Call(self.op)
        for argument in self.op.arguments:
            if argument.tensor is None:
                value = self.scalar(argument, ranks.get(DOTS, 0))
                is_open = self.attempt or self.case.variety != "usual"
                if argument.type == "Scalar" and is_open:
                    if argument.name not in self.case.scalars:
                        value = self.random.choice(int_and_float(value))
                call.scalars[argument.name] = value
            elif not self.is_absent(argument):
                call.shapes[argument.name] = ()
        sizes = self.sizes(call, ranks)
        if sizes is None:
            return None
        found: Arguments = {}
        for argument in self.op.arguments:
            name = argument.name
            found[name] = call.scalars.get(name)
            if (
                argument.type == "int[]"
                and name in self.forms
                and name not in self.case.scalars
            ):
                found[name] = list(sizes[name])
            if name in call.shapes:
                shape = self.shape(argument, sizes)
                dtype = self.dtype(argument)
                found[name] = torch.empty(shape, dtype=dtype, device="meta")
        return found

    def is_absent(self, argument: Argument) -> bool:
        if argument.name in self.case.absent:
            return True
        return argument.optional and not self.is_usual and self.random.random() < 0.25

    def rank(self, axis: str, form: str) -> int:
        if axis in self.asked:
            return len(self.asked[axis])
        if form == "one":
            return 1
        if form == "optional":
            return int(self.is_usual or self.random.random() < 0.75)
        usual = 2 if len(self.forms) == 1 else 1
        return usual if self.is_usual else self.random.choice((1, 2, usual + 1))

    def scalar(self, argument: Argument, rank: int) -> Any:
        name, choose = argument.name, self.random.choice
        if name in self.case.scalars:
            return self.case.scalars[name]
        for tie in self.ties:
            if tie.source == name and self.asked.get(tie.axis):
                return self.asked[tie.axis][0]
        first = self.case.variety == "usual" and self.attempt == 0
        # `samples` may leave a path out.
        strays = self.case.path is not None and self.attempt >= 100
        if (listed := self.hints.values.get(name)) and not strays:
            return listed[0] if first else choose(listed)
        literals = self.hints.literals.get(name, ())
        free = self.case.variety == "any" or self.attempt >= 16
        if argument.type in _PLAIN_OPTIONS:
            return None if argument.optional else _PLAIN_OPTIONS[argument.type]()
        if argument.type == "ScalarType":
            if first:
                return argument.default if argument.has_default else self.case.dtype
            return choose([*STORED, *[None] * (4 * argument.optional)])
        if argument.type == "bool":
            usual = argument.default if argument.has_default else True
            return usual if first else choose((False, True))
        if argument.has_default and (first or self.random.random() < 0.4):
            return argument.default
        if argument.optional and not self.is_usual and self.random.random() < 0.25:
            return None
        if name in self.op.selectors:
            return self.dims(argument, rank, first)
        if argument.type == "str":
            # One that the formula does not name takes its last `else`.
            return choose([*literals, *([] if first and literals else ["other"])])
        if argument.has_default and argument.default is not None and not free:
            return argument.default
        if literals and not self.is_usual and self.random.random() < 0.5:
            return choose(literals) + choose((0, 0, 1, -1))
        if argument.type.endswith("[]"):
            return self.items(argument, first)
        floating = argument.type == "float" or (
            argument.type == "Scalar" and self.random.random() < 0.7
        )
        pool = _FLOATS if floating else _INTEGERS
        return pool[0] if first else choose(pool[: 5 + self.attempt // 2])

    def items(self, argument: Argument, first: bool) -> list[Any]:
        least = max(self.hints.literals.get(f"len({argument.name})", [1]))
        count = argument.list_size or least + (
            0 if first else self.random.choice((0, 0, 1, 2))
        )
        pools = {
            "int[]": (1, *_INTEGERS[:4]),
            "float[]": _FLOATS[:5],
            "bool[]": (True, False),
        }
        pool = pools[argument.type]
        return [pool[0] if first else self.random.choice(pool) for _ in range(count)]

    def dims(self, argument: Argument, rank: int, first: bool) -> Any:
        rank = max(rank, 1)
        count = argument.list_size if (argument.list_size or 0) > 1 else None
        count = min(count or (1 if first else self.random.randint(1, rank)), rank)
        dims = range(-count, 0) if first else self.random.sample(range(rank), count)
        signed = [
            d - rank if d >= 0 and self.random.random() < 0.5 else d for d in dims
        ]
        return signed if argument.type == "int[]" else signed[0]

    def sizes(self, call: Call, ranks: Mapping[str, int]) -> Sizes | None:
        sizes = {axis: s for axis, s in self.asked.items() if axis in self.forms}
        tied = {tie.axis for tie in self.ties}
        for axis in self.forms:
            if axis not in sizes and axis in self.hints.values:
                sizes[axis] = (self.random.choice(self.hints.values[axis]),)
            elif (
                axis not in sizes and self.attempt >= 40 and self.random.random() < 0.4
            ):
                near = [
                    n + s for n in self.hints.literals.get(axis, ()) for s in (0, 1)
                ]
                size = self.random.choice([1, *near])
                if 0 <= size <= 2**17 and (size or self.attempt >= 150):
                    sizes[axis] = (size,)
        self.tie(call, sizes)
        open_axes = [a for a in self.forms if a not in sizes and a not in tied]
        given = math.prod(math.prod(s) or 1 for s in sizes.values())
        drawn = iter(self.shares(sum(ranks[axis] for axis in open_axes), given))
        for axis in open_axes:
            sizes[axis] = tuple([next(drawn) for _ in range(ranks[axis])])
        for axis in self.forms:
            self.tie(call, sizes)
            # Axes that are tied to each other: one of them is free.
            sizes.setdefault(axis, (self.random.randint(2, 6),))
        self.tie(call, sizes)
        if any(size < 0 for each in sizes.values() for size in each):
            return None
        differs = (sizes.get(axis, s) != s for axis, s in self.asked.items())
        return None if any(differs) and not self.case.roughly else sizes

    def tie(self, call: Call, sizes: Sizes) -> None:
        for _ in self.ties:
            for tie in self.ties:
                call.extents = dict(sizes)
                call.parts = [self.op.parts[0]] * len(sizes.get(DOTS, ()))
                if all((DOTS if a.startswith(DOTS) else a) in sizes for a in tie.needs):
                    sizes[tie.axis] = (int(tie.size(call)),)

    def shares(self, count: int, given: int) -> list[int]:
        """`count` sizes. The last is the largest, as rows are in a model."""
        left = max(self.case.elements / given, 1)
        found: list[int] = []
        for place in range(count):
            share = left ** (1 / min(count - place, 2 if place == 0 else count))
            if self.case.variety == "usual" and share >= 16 and place < count - 1:
                size = 2 ** round(math.log2(share))
            elif self.case.variety == "usual":
                size = max(round(share), 2 + place % 2)
            else:
                size = max(round(share * self.random.uniform(0.6, 1.4)), 2 + place % 2)
            if self.attempt >= 8:
                others = (
                    2 ** round(math.log2(size)),
                    self.random.randint(1, 9),
                    6 * size,
                    self.rounded_up(size),
                    self.rounded_up(size),
                )
                room = max(64 * self.case.elements, 2**20) / given / math.prod(found)
                fitting = [
                    other for other in (*others, *found) if other <= max(room, 9)
                ]
                size = self.random.choice((size, *fitting))
            found.append(size)
            left = max(left / size, 1)
        return found[::-1]

    def shape(self, argument: Argument, sizes: Sizes) -> list[int]:
        assert argument.tensor is not None
        shape: list[int] = []
        for item in argument.tensor.pattern:
            part = _sizes_of(item, sizes)
            broadcasts = self.case.layout == "broadcast" or self.seeks_broadcast
            shrinks = broadcasts and not argument.written
            if item.form == "dots" and shrinks and self.may_shrink(argument) and part:
                part[self.random.randrange(len(part))] = 1
                part = part[self.random.randrange(2) :]
            if item.broadcasts and (broadcasts or self.random.random() < 0.5):
                is_plain = (
                    not i.broadcasts and i.axes == item.axes
                    for t in self.subject.tensors.values()
                    for i in t.pattern
                )
                part = [1] if any(is_plain) else part
            shape += part
        return shape

    def may_shrink(self, argument: Argument) -> bool:
        """One argument keeps the whole of `...`."""
        names = [n for n, type in self.subject.tensors.items() if DOTS in type.axes]
        turn = self.attempt // 2 if self.seeks_broadcast else self.case.seed
        whole = names[turn % len(names)] if names else None
        return argument.name != whole

    def dtype(self, argument: Argument) -> torch.dtype:
        assert argument.tensor is not None
        kind, asked = argument.tensor.dtype, self.case.dtypes
        if found := asked.get(argument.name) or asked.get(kind):
            return found
        if "|" in kind:
            choices = [getattr(torch, name) for name in members(kind)]
            if self.case.dtype in choices and self.is_usual and not self.attempt:
                return self.case.dtype
            return self.random.choice(choices)
        if kind in ("float", "param", "any"):
            return self.case.dtype
        return torch.int64 if kind == "index" else getattr(torch, kind)


def _sizes_of(item: Item, sizes: Sizes) -> list[int]:
    if item.form == "group":
        return [math.prod(math.prod(sizes[axis]) for axis in item.axes)]
    return list(sizes[DOTS if item.form == "dots" else item.axes[0]])
