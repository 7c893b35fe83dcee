"""Draws an op from a seed: its patterns, its formula, and arguments to call it with.

Values stay tame, and discontinuities sit at odd thresholds, so that a difference
between two versions is a bug and not rounding.
"""

import random
from typing import NamedTuple

import torch

_UNARY = """
    sin({0}); tanh({0}); sigmoid({0}); -{0}; exp(tanh({0})); relu({0} - 0.137)
    sqrt({0} * {0} + 1); log1p({0} ** 2); silu({0}); gelu({0}); softplus({0})
    clamp({0}, -0.613, 0.827); abs({0} + 0.291); {0} * s; {0} / 3; {0} + k; detach({0})
    {0} / (s + 2); ({0} if flag else cos({0})); erf({0}); rsqrt({0} ** 2 + 0.5)
"""
_BINARY = """
    {0} + {1}; {0} - {1}; {0} * {1}; {0} * {1}; {0} / (1.5 + cos({1})); {0} + {1}
    maximum({0}, {1} + 0.173); lerp({0}, {1}, 0.25); logaddexp({0}, {1})
    where({0} > 0.371, {1}, 0); where({1} < 0.219, {0}, {1}); {0} * ({1} > 0.113)
    ({0} + {1} if k > 1 else {0} * {1}); atan2({0}, 2 + sin({1}))
"""
_REDUCTIONS = """
    sum({0}, {1}); sum({0}, {1}); mean({0}, {1}); var({0}, {1}, correction=0)
    amax({0}, {1}); amin({0}, {1}); logsumexp({0}, {1}); prod(1 + 0.1 * sin({0}), {1})
    norm({0} + 0.117, {1}); norm({0} + 0.117, {1}, p=1); sum({0} > 0.419, {1}) * 0.5
    any({0} > 1.071, {1}) * 0.5; all({0} < 0.939, {1}) * 0.5; argmax({0}, {1}) * 0.25
"""
_NORMALISING = """
    softmax({0}, {1}); log_softmax({0}, {1}); {0} - 0.5 * mean({0}, {1})
    {0} * rsqrt(mean({0} * {0}, {1}) + 0.5); {0} + 0.3 * amax({0}, {1})
"""
_SCANS = """
    cumsum({0}, {1}); cumsum({0}, {1}, reverse=True); cumsum({0}, {1}, exclusive=flag)
    sin(cumsum(cumsum({0}, {1}), {1}, reverse=True, exclusive=True))
"""
# An exclusive extreme or `logcumsumexp` starts from an infinity, which these bound.
_OTHER_SCANS = """
    cumsum({0}, {1}); cumprod(1 + 0.1 * sin({0}), {1}); cumprod(tanh({0}), {1})
    cumprod(({0} > -0.731) * cos({0}), {1}); tanh(cummax({0}, {1}))
    minimum(cummin({0}, {1}), 1.377); maximum(logcumsumexp({0}, {1}), -1.377)
    sigmoid(logcumsumexp({0}, {1}))
"""
_INTEGER_SCANS = """
    cumsum({0}, {1}); cumprod(2 * ({0} & 1) - 1, {1})
    maximum(cummax({0}, {1}), -4); minimum(cummin({0}, {1}), 4)
"""
_FACTORS = "sigmoid({0}); 0.9 * sin({0}); where({0} > 0.371, 0, 0.9)"
# Whole numbers tie.
_KEYS = "{0}; {0}; floor(2 * {0} + 0.123); cast(3 * sin({0}) + 0.123, int32)"
_INTEGERS = """
    {0} // 3; {0} % (k + 2); {0} * {0} - k; ({0} >> 1) ^ 5; clamp({0}, -1, 2)
    7 // (2 * {0} + 1); cast({0} * 50, int8) // 16; where({0} & 1 == 0, {0}, k)
"""
_INTEGER_REDUCTIONS = """
    sum({0}, {1}); amax({0}, {1}); argmin({0}, {1}); any({0}, {1}); prod(sign({0}), {1})
"""
_SMALL, _LARGE = [1, 2, 3, 3, 4, 5], [8, 17, 33, 64, 131, 520]
_MOST_ELEMENTS = 12_000


class Value(NamedTuple):
    name: str
    axes: frozenset


class Tensor(NamedTuple):
    """Each item of `pattern` is the axes of one group. An index stays below `within`."""

    name: str
    kind: str
    pattern: tuple
    optional: bool = False
    written: bool = False
    within: str | None = None


class RandomOp:
    def __init__(self, seed, longest=10):
        """`longest` bounds the number of steps, and so the time to compile."""
        self.longest, self.broadcasts = longest, True
        self.name, self.random = f"drawn_{seed}", random.Random(seed)
        self.tensors, self.values, self.lines, self.results = [], [], [], []
        # Pairs of axes. A `topk` needs the first to be no longer than the second.
        self.at_most = []
        self.plain = self._chance(0.12)
        self._draw_axes()
        for _ in range(self.random.randint(2, self.longest)):
            self._draw_step()
        for _ in range(self._pick([1, 1, 1, 2, 3])):
            self._draw_result()

    def _pick(self, options):
        if isinstance(options, str):
            options = [text.strip() for text in options.replace("\n", ";").split(";")]
        return self.random.choice([option for option in options if option != ""])

    def _chance(self, odds):
        return self.random.random() < odds

    def _some(self, axes, least=0):
        axes = sorted(axes)
        return self.random.sample(axes, self.random.randint(least, len(axes)))

    def _draw_axes(self):
        """A `plain` op has only `...`, and picks its axes with `dim` arguments."""
        names = self.random.sample("ABCD", self.random.randint(1, 3))
        self.fixed = {"F": self._pick([2, 2, 3, 6])} if self._chance(0.35) else {}
        many = self._pick([[], [], [], ["S"], ["..."]])
        if self.plain:
            names, self.fixed, many = [], {}, ["..."]
        self.optional = names[0] if not many and self._chance(0.25) else None
        self.single = sorted([*names, *self.fixed])
        self.axes = self.single + many
        left = set(self.axes)
        while left or len(self.tensors) < 2 and self._chance(0.7):
            axes = self.axes if self._chance(0.3) else self._some(self.axes)
            tensor = self._declare(self._pick(["float", "float", "param"]), axes)
            self.values.append(Value(tensor.name, frozenset(axes)))
            left -= set(axes)

    def _pattern(self, axes, groups):
        """Only a fixed axis leaves the size of its group's other axis known."""
        items = [(axis,) for axis in self.random.sample(sorted(axes), len(axes))]
        for place in range(len(items) - 1):
            pair = items[place] + items[place + 1]
            joinable = set(self.single) - {self.optional}
            if set(pair) <= joinable and (groups or "F" in pair):
                if self._chance(0.4):
                    return (*items[:place], pair, *items[place + 2 :])
        return tuple(items)

    def _declare(self, kind, axes, **options):
        name = f"t{len(self.tensors)}"
        kind = kind if self.tensors else "float"
        self.tensors.append(Tensor(name, kind, self._pattern(axes, False), **options))
        return self.tensors[-1]

    def _operand(self):
        return self.values[-1] if self._chance(0.55) else self._pick(self.values)

    def _assign(self, text, axes):
        self.values.append(Value(f"v{len(self.lines)}", frozenset(axes)))
        self.lines.append(f"{self.values[-1].name} = {text}")

    def _draw_step(self):
        steps = [self._unary] * 2 + [self._binary] * 5 + [self._reduce] * 4
        steps += [self._normalise] * 2 + [self._optional, self._masked, self._write]
        steps += [self._branch, self._integer, self._recurrence] + [self._scan] * 2
        if not self.plain:
            steps += [self._sort, self._topk, self._search]
            steps += (
                [self._gather] * 4 + [self._scatter] * 2 + [self._stack, self._position]
            )
        self._pick(steps)(self._operand())

    def _unary(self, x):
        self._assign(self._pick(_UNARY).format(x.name), x.axes)

    def _binary(self, x):
        y = self._pick(self.values)
        self._assign(self._pick(_BINARY).format(x.name, y.name), x.axes | y.axes)

    def _over(self, x):
        if self.plain and x.axes:
            return self._pick(["dim", "dim", "dims"]), set()
        axes = self._some(x.axes, 1)[: self._pick([1, 1, 2, 4])]
        return ", ".join(axes), set(axes)

    def _reduce(self, x):
        if x.axes:
            text, gone = self._over(x)
            reduced = self._pick(_REDUCTIONS).format(x.name, text)
            if self.plain:
                reduced = f"{x.name} * sin({reduced})"
            self._assign(reduced, x.axes - gone)

    def _normalise(self, x):
        if x.axes:
            over = self._over(x)[0]
            scans = _SCANS if over == "dim" or over in self.single else ""
            text = self._pick(_NORMALISING + scans).format(x.name, over)
            self._assign(text, x.axes)

    def _axis_of(self, axes):
        """One of them that has one dimension, if there is any."""
        choices = sorted(axes.intersection(self.single))
        return self._pick(choices) if choices else None

    def _along(self, axes):
        return "dim" if self.plain and axes else self._axis_of(axes)

    def _flags(self, *names):
        values = [None, None, "True", "True", "False", "flag"]
        drawn = ((name, self._pick(values)) for name in names)
        return "".join(f", {name}={value}" for name, value in drawn if value)

    def _scan(self, x):
        if along := self._along(x.axes):
            along += self._flags("reverse", "exclusive")
            if self._chance(0.2):
                whole = f"cast(3 * sin({x.name}) + 0.123, int32)"
                text = (
                    f"{x.name} * sin({self._pick(_INTEGER_SCANS).format(whole, along)})"
                )
            else:
                text = self._pick(_OTHER_SCANS).format(x.name, along)
            self._assign(text, x.axes)

    def _new_axis(self, name):
        """Returns the tensor that gives it a size."""
        self.single, self.axes = sorted([*self.single, name]), [name, *self.axes]
        self.values.append(
            Value(self._declare("param", [name]).name, frozenset([name]))
        )
        return self.values[-1]

    def _recurrence(self, x):
        """With an axis of states, it outgrows the arguments and runs as a loop."""
        if not self._along(x.axes):
            return
        y, factor = self._pick(self.values), self._pick(f"{_FACTORS}; s; 0.5")
        has_states = not self.plain and "N" not in self.axes and self._chance(0.6)
        if has_states:
            self._assign(f"{y.name} - {self._new_axis('N').name}", y.axes | {"N"})
            y, factor = self.values[-1], self._pick(_FACTORS)
        axes = x.axes | y.axes if "{0}" in factor else x.axes
        along, options = self._along(x.axes), self._flags("reverse")
        starts = [v for v in self.values if along not in v.axes and not self.plain]
        if self._chance(0.5):
            start = self._pick([Value("s", frozenset()), *starts])
            options, axes = f", initial={start.name}{options}", axes | start.axes
        text = f"recurrence({factor.format(y.name)}, {x.name}, {along}{options})"
        self._assign(text, axes)
        if has_states and self._chance(0.8):
            self._reduce(self.values[-1])

    def _ranked(self, call, axis, axes):
        """Uses the values or the positions that `call` finds along `axis`."""
        best, at = f"b{len(self.lines)}", f"i{len(self.lines)}"
        self.lines.append(f"{best}, {at} = {call}")
        if self._chance(0.3):
            y = self._pick([value for value in self.values if axis in value.axes])
            self._assign(f"gather({y.name}, {axis}, {at})", (y.axes - {axis}) | axes)
        else:
            forms = "0.5 * {0}; 0.5 * {0}; {0} + sin({1}); sin({1})"
            self._assign(self._pick(forms).format(best, at), axes)

    def _sort(self, x):
        if axis := self._axis_of(x.axes):
            keys = self._pick(_KEYS).format(x.name)
            call = f"sort({keys}, {axis}{self._flags('descending')})"
            self._ranked(call, axis, x.axes)

    def _topk(self, x):
        axis = self._axis_of(x.axes - {self.optional})
        if axis and "K" not in self.axes and self._chance(0.7):
            self._new_axis("K")
        if axis and (into := self._axis_of({*self.single} - x.axes - {self.optional})):
            keys = self._pick(_KEYS).format(x.name)
            self.at_most.append((into, axis))
            call = f"topk({keys}, {axis}, {into}{self._flags('largest')})"
            self._ranked(call, axis, (x.axes - {axis}) | {into})

    def _search(self, x):
        if axis := self._axis_of(x.axes):
            y, form = self._pick(self.values), self._pick(_KEYS)
            keys, sought = form.format(x.name), form.format(f"({y.name} + 0.157)")
            ordered = f"b{len(self.lines)}"
            forms = "{0}, _ = sort({1}, {2}); {0} = cummax({1}, {2})"
            self.lines.append(self._pick(forms).format(ordered, keys, axis))
            place = f"searchsorted({ordered}, {axis}, {sought}{self._flags('right')})"
            forms = "{1} * sin({0}); gather({2}, {3}, {0}, fill=0.5)"
            text = self._pick(forms).format(place, y.name, x.name, axis)
            self._assign(text, (x.axes - {axis}) | y.axes)

    def _branch(self, x):
        """An `if` whose arms may reduce, and so make paths of their own."""
        forms = [self._pick(_UNARY), self._pick(_NORMALISING if x.axes else _UNARY)]
        over = self._over(x)[0] if x.axes else ""
        then, otherwise = (form.format(x.name, over) for form in forms)
        self._assign(then, x.axes)
        tests = ["flag", "k == 1", "s > 0 and not flag"]
        test = self._pick(tests + [f"{axis} > 2" for axis in self.single])
        self.lines += [f"if {test}:", f"    {self.values[-1].name} = {otherwise}"]

    def _integer(self, x):
        whole = f"n{len(self.lines)}"
        self.lines.append(f"{whole} = cast(3 * sin({x.name}) + 0.123, int32)")
        text, axes = self._pick(_INTEGERS).format(whole), x.axes
        if axes and not self.plain and self._chance(0.5):
            over, gone = self._over(x)
            text, axes = self._pick(_INTEGER_REDUCTIONS).format(text, over), axes - gone
        y = self._pick(self.values)
        if y.axes.intersection(self.single) and self._chance(0.5):
            axis = self._pick(sorted(y.axes.intersection(self.single)))
            text = f"gather({y.name}, {axis}, ({text}) + 0, fill=0.5)"
            self._assign(text, (y.axes - {axis}) | axes)
        else:
            self._assign(f"{y.name} * (({text}) / 4)", y.axes | axes)

    def _optional(self, x):
        name = self._declare("param", self._some(x.axes), optional=True).name
        forms = "{0} * default({1}, 1); default({1}, {0}) + {0}"
        forms += "; ({0} if {1} is None else {0} / (2 + sin({1})))"
        self._assign(self._pick(forms).format(x.name, name), x.axes)

    def _masked(self, x):
        axes = self._some(self.axes)
        name = self._declare("bool", axes).name
        self._assign(f"where({name}, {x.name}, 0.5)", x.axes.union(axes))

    def _position(self, x):
        axis = self._pick(self.single)
        self._assign(f"{x.name} + sin(arange({axis})) / ({axis} + 1)", x.axes | {axis})

    def _index(self, axis, rows=()):
        """An index into `axis`, its axes, and whether it is surely in range.

        If it is a tensor, it has the axes `rows`.
        """
        way = self._pick(
            ["tensor", "tensor", "shift", "shift", "extreme", "wrap", "bin", "end"]
        )
        rich = [value for value in self.values if axis in value.axes]
        if way == "extreme" and rich:
            x = self._pick(rich)
            return f"argmax({x.name}, {axis})", x.axes - {axis}, True
        if way == "shift":
            a, b = self._pick(self.single), self._pick(self.single)
            forms = (
                f"arange({a}) - 1; k - arange({a}); arange({a}) + k; arange({a}) // 2"
            )
            if self._chance(0.2):
                return f"arange({a}) + arange({b})", {a, b}, False
            return self._pick(forms), {a}, False
        if way == "wrap":
            a, b = self._pick(self.single), self._pick(self.single)
            if self._chance(0.5):
                return (
                    f"(arange({a}) + 2 * arange({b})) % maximum({axis}, 1)",
                    {a, b},
                    True,
                )
            return f"(arange({a}) + k) % maximum({axis}, 1)", {a}, True
        if way == "bin":
            x = self._pick(self.values)
            return (
                f"cast(9 + 7 * sin({x.name}), int64) % maximum({axis}, 1)",
                x.axes,
                True,
            )
        if way == "end":
            return self._pick(["0", f"{axis} - 1"]), set(), True
        axes = {*self._some(self.axes)[:2], *rows}
        return self._declare("index", axes, within=axis).name, set(axes), True

    def _gather(self, x):
        if choices := sorted(x.axes.intersection(self.single)):
            axis = self._pick(choices)
            # The gradient of an index that varies within each row scatters row by row.
            rows = (
                x.axes.union(self._some(self.single)[:1]) if self._chance(0.5) else ()
            )
            index, axes, inside = self._index(axis, rows)
            fill = self._pick([", fill=0", ", fill=s", *[" "] * 3 * inside])
            text = f"gather({x.name}, {axis}, {index}{fill.strip()})"
            self._assign(text, (x.axes - {axis}) | axes)

    def _scatter(self, x):
        axis = self._pick(self.single)
        rows = x.axes if self._chance(0.3) else x.axes & {axis}
        index, axes, inside = self._index(axis, rows)
        while not (inside and x.axes & {axis} <= axes):
            index, axes, inside = self._index(axis, rows)
        self._assign(
            f"scatter_sum({x.name}, {axis}, {index})", (x.axes - axes) | {axis}
        )

    def _stack(self, x):
        if not self.fixed:
            return
        # Six positions of each of its temporaries can pass the limit on a stage's loads.
        if self.fixed["F"] == 6 and any("recurrence" in line for line in self.lines):
            return
        parts = [x, self._pick(self.values)]
        for whole in [part for part in dict.fromkeys(parts) if "F" in part.axes]:
            names = [f"p{len(self.lines)}_{i}" for i in range(self.fixed["F"])]
            self.lines.append(f"{', '.join(names)} = unbind({whole.name}, F)")
            parts += [Value(name, whole.axes - {"F"}) for name in names]
        parts = [part for part in parts if "F" not in part.axes]
        pairs = [self.random.choices(parts, k=2) for _ in range(self.fixed["F"])]
        items = [self._pick(_BINARY).format(a.name, b.name) for a, b in pairs]
        axes = frozenset("F").union(*(v.axes for pair in pairs for v in pair))
        self._assign(f"stack([{', '.join(items)}], F)", axes)

    def _write(self, x):
        """A written tensor is also read, before its write and after."""
        if "..." in x.axes:
            return
        axes = x.axes.union(self._some(self.single)[:1])
        old = Value(self._declare("param", axes, written=True).name, axes)
        self._assign(f"{old.name} * 0.5 + {x.name}", axes)
        for _ in range(self._pick([0, 1, 2])):
            self._pick([self._gather, self._normalise, self._unary])(self.values[-1])
        new = next(value for value in self.values[::-1] if value.axes <= axes)
        self.lines.append(f"{old.name}[...] = detach({new.name})")
        self.values.append(old)

    def _draw_result(self):
        x = self._operand() if self.results else self.values[-1]
        name = f"r{len(self.results)}"
        covered = any(x.axes <= set(sum(t.pattern, ())) for t in self.tensors)
        if covered and x.axes and self._chance(0.1):
            mask = self._pick([v for v in self.values if v.axes == x.axes])
            self.results.append((name, f"{x.name}[{mask.name} > 0.157]", None))
        elif covered and self._chance(0.6):
            self.results.append((name, x.name, None))
        else:
            axes = x.axes.union(self._some(self.single)[: self._chance(0.15)])
            self.results.append((name, x.name, self._pattern(axes, True)))

    def _spelled(self, pattern):
        names = {"S": "*S", **{a: f"{a}={size}" for a, size in self.fixed.items()}}
        names[self.optional] = f"{self.optional}?"
        items = ([names.get(axis, axis) for axis in item] for item in pattern)
        texts = (i[0] if len(i) == 1 else f"({', '.join(i)})" for i in items)
        return f"[{', '.join(texts)}]"

    @property
    def text(self):
        parameters = [
            f"Tensor{'!' * t.written}{'?' * t.optional} {t.name}" for t in self.tensors
        ]
        parameters += ["float s", "int k", "bool flag"]
        parameters += ["int dim", "int[] dims"] * self.plain
        results = ", ".join(f"Tensor {name}" for name, _, _ in self.results)
        declared = [(t.name, t.kind, t.pattern) for t in self.tensors]
        declared += [(n, "float", p) for n, _, p in self.results if p is not None]
        returned = ", ".join(text for _, text, _ in self.results)
        lines = [
            f"- func: formulas::{self.name}({', '.join(parameters)}) -> ({results})",
            "  tensors:",
            *(f"    {n}: {kind}{self._spelled(p)}" for n, kind, p in declared),
            "  compute: |",
            *(f"    {line}" for line in [*self.lines, f"return {returned}"]),
        ]
        return "\n".join(lines) + "\n"

    def arguments(self, seed, large=False, empty=False):
        """Float64 values that float32 holds too. One axis may be `large` or `empty`."""
        chance = random.Random(f"{self.name} {seed}")
        torch.manual_seed(chance.getrandbits(32))
        sizes = self._sizes(chance, large, empty)
        values = [self._sample(tensor, sizes, chance) for tensor in self.tensors]
        values += [chance.choice([0.75, -0.5]), chance.randint(0, 2), seed % 2 == 0]
        if self.plain:
            rank = len(sizes["..."])
            dims = chance.sample(range(rank), chance.randint(1, rank))
            values += [chance.randrange(-rank, rank), dims]
        return values

    def _sizes(self, chance, large, empty):
        ranks = {"S": chance.randint(0, 2), "...": chance.randint(self.plain, 3)}
        sizes = {a: chance.choices(_SMALL, k=ranks.get(a, 1)) for a in self.axes}
        sizes |= {axis: [size] for axis, size in self.fixed.items()}
        free = [s for axis, s in sizes.items() if s and axis not in self.fixed]
        for _ in range(2 * large):
            count = torch.Size(sum(sizes.values(), [])).numel()
            fitting = [size for size in _LARGE if size * count <= _MOST_ELEMENTS]
            own = chance.choice(free)
            own[chance.randrange(len(own))] = chance.choice(fitting or [2])
        if empty:
            chance.choice(free)[0] = 0
        elif self.optional and chance.random() < 0.4:
            sizes[self.optional] = []
        self._fit(sizes)
        return sizes

    def _fit(self, sizes):
        """Shortens what a `topk` takes. Where that is fixed, lengthens what it takes from."""
        for few, many in self.at_most * len(self.at_most):
            if few not in self.fixed:
                sizes[few] = min(sizes[few], sizes[many])
        for few, many in self.at_most * len(self.at_most):
            sizes[many] = max(sizes[few], sizes[many])

    def _sample(self, tensor, sizes, chance):
        if tensor.optional and chance.random() < 0.4:
            return None
        shape = []
        first = next((t for t in self.tensors if ("...",) in t.pattern), None)
        for item in tensor.pattern:
            own = sum((sizes[axis] for axis in item), [])
            if item == ("...",) and tensor is not first and self.broadcasts:
                own = [chance.choice([size, size, 1]) for size in own]
                # `dim` must be in range for every value.
                own = own[chance.choice([0, 0, not self.plain]) :]
            shape += own if len(item) == 1 else [own[0] * own[1]]
        if tensor.kind == "index":
            dtype = chance.choice([torch.int32, torch.int64])
            return torch.randint(max([1, *sizes[tensor.within]]), shape, dtype=dtype)
        if tensor.kind == "bool":
            return torch.rand(shape) < 0.6
        return torch.randn(shape).double()
