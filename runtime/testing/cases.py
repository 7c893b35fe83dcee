"""The cases that tests run. They follow from an op's description alone."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from runtime.dtypes import members
from runtime.ops.sizes import DOTS

from .layouts import LAYOUTS
from .shapes import STORED, Case, free_axes, int_and_float, sums_of, ties_of
from .subject import Subject

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
# Float32 shows the smallest errors, so it has most turns.
_TURNS = (
    *FLOATS[:2],
    torch.float32,
    FLOATS[2],
    torch.float32,
    torch.float64,
    FLOATS[0],
)
_MOVED = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2),
    *(torch.complex64, torch.complex128),
)
# Vectors, packs, warps, blocks and panels; then staging buffers and rows in registers.
_WIDTHS = (4, 8, 16, 32, 64, 128, 256)
_LONG_WIDTHS = (512, 1024, 2048, 4096, 8192, 16384)
_OFF_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "float": (0.3, 1.7),
    "Scalar": (0.3, 1.7, 2, 3),
    "int": (0, 1, 2),
    "SymInt": (0, 1, 2),
    "bool": (False, True),
}


def varied(seed: int, **fields: Any) -> Case:
    """Cases take turns at dtypes, paths and optional arguments."""
    dtypes = {"index": torch.int32} if seed % 3 == 2 else {}
    usual = {"dtype": _TURNS[seed % len(_TURNS)], "dtypes": dtypes, "variety": "listed"}
    return Case(**{**usual, "seed": seed, **fields})


def classes(subject: Subject) -> list[str]:
    return [type.dtype for type in subject.tensors.values()]


def sizable(subject: Subject) -> dict[str, str]:
    """The axes whose size a case can choose, with their forms."""
    forms = free_axes(subject)
    scalars = {a.name for a in subject.op.arguments if a.tensor is None}
    for tie in [*ties_of(subject), *sums_of(subject)]:
        if tie.source in scalars:
            forms = {tie.axis: "one"} | forms
        else:
            forms.pop(tie.axis, None)
    return forms


def placements(subject: Subject, size: int) -> list[dict[str, Any]]:
    """`size` in each place where it can stand. The last is the innermost."""
    forms, found = sizable(subject), list[dict[str, Any]]()
    for axis, form in forms.items():
        if form in ("star", "dots") and len(forms) == 1:
            found += [{axis: (size, 3)}, {axis: (3, size)}]
        else:
            found.append({axis: size})
    return found


def dtypes(subject: Subject) -> Iterator[Case]:
    kinds, seeds = classes(subject), itertools.count()
    for path in range(len(subject.op.paths)):
        for dtype in FLOATS:
            yield Case(dtype=dtype, path=path, seed=next(seeds))
    mixes: list[tuple[torch.dtype, dict[str, torch.dtype]]] = []
    if "param" in kinds:
        others = (torch.float16, torch.float32, torch.float32, torch.float32)
        mixes += [(d, {"param": other}) for d, other in zip(FLOATS, others)]
        mixes.append((torch.float32, {"param": torch.float64}))
    for name, type in subject.tensors.items():
        if type.dtype in ("float", "param") and kinds.count(type.dtype) > 1:
            pairs = zip(FLOATS, (FLOATS[3], FLOATS[2], FLOATS[0]))
            mixes += [(dtype, {name: other}) for dtype, other in pairs]
    for name, type in subject.tensors.items():
        for member in members(type.dtype) if "|" in type.dtype else ():
            mixes.append((torch.float32, {name: getattr(torch, member)}))
    if "index" in kinds:
        mixes += [(dtype, {"index": torch.int32}) for dtype in FLOATS]
    if "any" in kinds:
        writes = any(argument.written for argument in subject.op.arguments)
        moved = [d for d in _MOVED if d.itemsize <= 8 or not writes]
        mixes += [(torch.float32, {"any": dtype}) for dtype in moved]
    for dtype, chosen in mixes:
        for layout in ("contiguous", "mixed"):
            yield varied(next(seeds), dtype=dtype, dtypes=chosen, layout=layout)


def sizes(subject: Subject, limit: int) -> Iterator[Case]:
    around = [width + step for width in _WIDTHS for step in (-1, 0, 1)]
    named = (
        size
        for axis in sizable(subject)
        for listed in (subject.hints.values, subject.hints.literals)
        for size in listed.get(axis, ())
    )
    extra = [size + step for size in named for step in (-1, 0, 1) if size + step > 0]
    seeds = itertools.count()

    def case(sizes: dict[str, Any], elements: int) -> Case:
        return varied(next(seeds), sizes=sizes, elements=elements, limit=limit)

    yield Case()
    for size in dict.fromkeys([1, 2, *around, *extra]):
        for place in placements(subject, size):
            yield case(place, 60)
    for turn, width in enumerate(_LONG_WIDTHS):
        for step in (-1, 0, 1):
            places = placements(subject, width + step)
            for number, place in enumerate(places, 1):
                # Each width and step comes up on every axis, but not each pair of them.
                if (turn + number + step) % 3 == 0 or (
                    number == len(places) and step >= 0
                ):
                    yield case(place, 1)


def ranks(subject: Subject) -> Iterator[Case]:
    forms, seeds = sizable(subject), itertools.count()
    several = [axis for axis, form in forms.items() if form in ("star", "dots")]
    optional = [axis for axis, form in forms.items() if form == "optional"]
    shapes: list[dict[str, Any]] = [{}, dict.fromkeys(forms, 1)]
    for shape in ((), (5,), (2, 1, 3), (3, 2, 2, 5), (2, 3, 1, 2, 2, 3)):
        shapes += [{axis: shape} for axis in several]
    shapes += [dict.fromkeys(optional[: n + 1], ()) for n in range(len(optional))]
    for sizes in shapes:
        for layout in ("contiguous", "transposed", "mixed"):
            yield varied(next(seeds), sizes=sizes, layout=layout, elements=60)


def empty(subject: Subject) -> Iterator[Case]:
    shapes = placements(subject, 0)
    for axis, form in sizable(subject).items():
        if form in ("star", "dots"):
            shapes += [{axis: (2, 0, 3)}, {axis: (0,)}]
    shapes.append(dict.fromkeys(sizable(subject), 0))
    seeds = itertools.count()
    for sizes in shapes:
        yield Case(sizes=sizes, elements=30)
        for layout in ("contiguous", "transposed", "broadcast"):
            yield varied(next(seeds), sizes=sizes, elements=30, layout=layout)


def layouts(subject: Subject) -> Iterator[Case]:
    seeds = itertools.count()
    dotted = sum(DOTS in type.axes for type in subject.tensors.values())
    # Whole packs, so that only the layout keeps an access from being a wide one.
    whole = placements(subject, 32)[-1:] or [{}]
    for layout in LAYOUTS:
        if layout != "broadcast" or dotted > 1:
            for dtype in FLOATS:
                yield varied(next(seeds), layout=layout, dtype=dtype, elements=700)
            for dtype in FLOATS[:2]:
                case = varied(next(seeds), layout=layout, dtype=dtype, elements=512)
                yield replace(case, sizes=whole[0], roughly=True)


def scalars(subject: Subject) -> Iterator[Case]:
    """Each listed value, each optional absent, each path, and then draws at random."""
    op, hints, seeds = subject.op, subject.hints, itertools.count()
    optional = tuple(a.name for a in op.arguments if a.optional and a.tensor)
    yield Case()
    for absent in dict.fromkeys([*((name,) for name in optional), optional]):
        yield Case(absent=absent, seed=next(seeds))
    for argument in op.arguments:
        name = argument.name
        values: Sequence[Any] = hints.values.get(name) or [
            *hints.literals.get(name, ()),
            *([False, True] if argument.type == "bool" else []),
            *(STORED if argument.type == "ScalarType" else []),
            *([None] if argument.optional and not argument.tensor else []),
        ]
        if argument.type == "Scalar":
            # An integer and a float may take different paths.
            if name not in hints.values:
                values = [*values, 3, 0.3]
            values = [each for value in values for each in int_and_float(value)]
        for value in values:
            yield Case(scalars={name: value}, seed=next(seeds))
    for path in range(len(op.paths)):
        for _ in range(2):
            yield varied(next(seeds), path=path, variety="any")
    for _ in range(min(2 * len(op.arguments), 12)):
        yield varied(next(seeds), variety="any", layout="mixed")


def off_defaults(subject: Subject) -> Iterator[Case]:
    """A default of 0 or 1 hides a misplaced scalar, and small values a wrong bound."""
    for argument in subject.op.arguments:
        name = argument.name
        if name not in subject.hints.values and name not in subject.op.selectors:
            for value in _OFF_DEFAULTS.get(argument.type, ()):
                yield Case(scalars={name: value}, elements=40)
    yield Case(values="spread", elements=400)


def extremes() -> Iterator[Case]:
    kinds = itertools.product(
        ("whole", "large", "offset"), FLOATS[:2], ("contiguous", "transposed")
    )
    for seed, (values, dtype, layout) in enumerate(kinds):
        yield varied(seed, values=values, dtype=dtype, layout=layout, elements=400)
    yield Case(values="huge", elements=400)


def large(subject: Subject, elements: int) -> Iterator[Case]:
    """Enough to share among threads or blocks: by rows, and within a few long rows."""
    seeds, forms = itertools.count(), sizable(subject)

    def case(**fields: Any) -> Case:
        limit = 4 * elements
        return varied(next(seeds), roughly=True, limit=limit, **fields)

    for layout in ("contiguous", "channels_last"):
        yield case(elements=elements, layout=layout)
    short = {axis: 1 for axis in forms if axis not in subject.hints.values}
    for number, place in enumerate(placements(subject, elements // 3 + 5)):
        others = [axis for axis in short if axis not in place]
        sizes = short | dict.fromkeys(others[-1:], 3) | place
        yield case(sizes=sizes, elements=1)
        yield case(sizes=sizes, elements=1, layout=("transposed", "sliced")[number % 2])


def for_instances(subject: Subject) -> Iterator[Case]:
    """Each reaches another kind of instance, where the op has that kind."""
    dense = Case(elements=2000, roughly=True, seed=1)
    yield from (replace(dense, path=path) for path in range(len(subject.op.paths))[:4])
    yield replace(dense, dtype=torch.bfloat16)
    yield replace(dense, dtype=torch.float64)
    yield replace(dense, layout="transposed")
    yield replace(dense, layout="sliced", dtype=torch.bfloat16)
    yield replace(dense, layout="expanded")
    for short in placements(subject, 3)[-1:]:
        yield replace(dense, sizes=short)


def for_kernels(subject: Subject) -> Iterator[Case]:
    """Ever less usual cases, of which a few reach all the CUDA kernels."""
    seeds, paths = itertools.count(), range(len(subject.op.paths))
    kinds = (torch.float32, torch.float64, torch.bfloat16)
    shapes: list[dict[str, Any]] = [{}]
    for size in (40, 1):
        shapes += placements(subject, size)
    shapes.append(dict.fromkeys(sizable(subject), 1))
    shapes += placements(subject, 0)
    for sizes, dtype, path in itertools.product(shapes, kinds, paths):
        for layout in ("contiguous", "transposed", "channels_last", "broadcast"):
            case = Case(sizes, dtype=dtype, path=path, layout=layout, seed=next(seeds))
            yield replace(case, roughly=True, variety="listed" if sizes else "usual")
    for seed, path in itertools.product(range(60), paths):
        mixed = {"param": FLOATS[seed % 4], "any": FLOATS[seed // 4 % 4]}
        for name in list(subject.tensors)[seed % 3 :: 3]:
            if subject.tensors[name].dtype == "float":
                mixed[name] = FLOATS[seed // 2 % 4]
        yield varied(seed, path=path, layout="mixed", variety="any", dtypes=mixed)
