"""`narrow`, `split` and `cat`, and the indices that are a part of an axis too."""

from __future__ import annotations

import ast
import math
from collections import Counter
from collections.abc import Sequence

from codegen.formula import segments, values
from codegen.formula.axes import Function, one_axis
from codegen.formula.binding import bind
from codegen.formula.expressions import Evaluator
from codegen.formula.op import GAPS, Shapes
from codegen.formula.scope import Scope
from codegen.ir import build
from codegen.ir.graph import Axes, Node, rewrite
from codegen.ir.nodes import Apply, Const, Cut, Present, Scalar, Size
from codegen.ir.ranges import affine
from codegen.ops.access import gathered
from codegen.ops.indices import checked_index, checked_within, read_index
from codegen.ops.parts import Joined, Part


def _gap(scope: Scope, wish: str, size: Node) -> tuple[tuple[str, ...], ...]:
    """A part of that size. Every call computes it, whichever path it takes."""
    if size is build.const(0):
        return ()

    def rule(node: Node, args: tuple[Node, ...]) -> Node:
        if isinstance(node, Scalar) and scope.arguments[node.name].optional:
            return build.branch(Present(node.name), node, build.zero(node.kind))
        return node.with_args(args)

    (size,) = rewrite([size], rule)
    name, number = wish, 1
    while scope.gaps.setdefault(name, size) is not size:
        number += 1
        name = f"{wish} #{number}"
    return ((name,),)


def _cut_at(
    scope: Scope, whole: str, start: Node, into: tuple[str, ...], message: str
) -> Cut:
    apply, zero = build.simplified, build.const(0)
    room = apply("sub", build.size([whole]), build.size(into))
    fits = build.all_of([apply("ge", start, zero), apply("le", start, room)])
    scope.require(fits, message, index_error=True)
    room = apply("maximum", room, zero)
    if start is not zero:
        start = apply("minimum", apply("maximum", start, zero), room)
    before, after = (side + ", ".join(into) for side in GAPS)
    first = _gap(scope, before, start)
    parts = (*first, into, *_gap(scope, after, apply("sub", room, start)))
    return Cut(whole, parts, len(first))


def _factors(node: Node, shapes: Shapes) -> tuple[int, Counter[str]] | None:
    """Of a product of constants and sizes."""
    number, sizes, pending = 1, Counter[str](), [node]
    while pending:
        match each := pending.pop():
            case Const():
                number *= int(each.value)
            case Size():
                number *= math.prod(shapes.axes[a].fixed or 1 for a in each.of)
                sizes.update(a for a in each.of if not shapes.axes[a].fixed)
            case Apply(key="mul"):
                pending += each.args
            case _:
                return None
    return number, sizes


def dense_cut(
    evaluator: Evaluator, place: ast.expr, index: Node, whole: str, taken: Axes
) -> Cut | None:
    """If `index` counts up from a start, along axes that are not `taken`."""
    scope, form = evaluator.scope, affine(index)
    if not form or not form.steps or not taken.isdisjoint(form.steps) or scope.loop:
        return None
    shapes, into = scope.shapes, tuple[str, ...]()
    if any(shapes.axes[axis].form != "one" for axis in form.steps):
        return None
    if any(each.inner in (whole, *form.steps) for each in shapes.jagged):
        return None
    while left := [axis for axis in form.steps if axis not in into]:
        wanted = _factors(build.size(into), shapes)
        fitting = [a for a in left if _factors(form.steps[a], shapes) == wanted]
        if not fitting:
            return None
        into = (fitting[0], *into)
    message = f"`{evaluator.source.quote(place)}` is out of range for axis {whole}"
    with scope.assuming(build.apply("gt", build.size(into), build.const(0))):
        return _cut_at(scope, whole, form.offset, into, message)


def _read_part(evaluator: Evaluator, place: ast.expr) -> tuple[str, ...]:
    places = place.elts if isinstance(place, ast.Tuple | ast.List) else [place]
    for each in places:
        word = evaluator.source.quote(each)
        if (
            word in {*evaluator.scope.arguments} - {*evaluator.scope.shapes.axes}
            or word.isdigit()
        ):
            message = (
                f"a part is an axis of that size; declare it, as `axes: {{R: {word}}}`"
            )
            raise evaluator.error(each, message)
    part = tuple(one_axis(evaluator, each, None) for each in places)
    if not part or len({*part}) < len(part):
        raise evaluator.error(place, "a part is an axis, or a product such as `(H, E)`")
    return part


def _new_part(evaluator: Evaluator, place: ast.expr, x: Node) -> tuple[str, ...]:
    part = _read_part(evaluator, place)
    if held := [axis for axis in part if axis in x.axes]:
        raise evaluator.error(place, f"the value already has the axis `{held[0]}`")
    return part


def _add_up(
    evaluator: Evaluator, call: ast.Call, whole: str, parts: Sequence[Sequence[str]]
) -> None:
    scope = evaluator.scope
    listed = " + ".join(" * ".join(part) for part in parts)
    message = f"the parts of {whole} must add up to it, but {listed} does not"
    fixed = {name: axis.fixed for name, axis in scope.shapes.axes.items()}
    if all(fixed[axis] is not None for part in [*parts, [whole]] for axis in part):
        sizes = (math.prod(fixed[axis] or 0 for axis in part) for part in parts)
        if sum(sizes) != fixed[whole]:
            raise evaluator.error(call, message)
    fits = build.apply("eq", build.total_size(parts), build.size([whole]))
    scope.require(fits, message)


def _narrow(evaluator: Evaluator, call: ast.Call) -> values.Value:
    given = bind(evaluator, call, ["input", "axis", "start", "part"])
    x, start = evaluator.moved(given["input"]), read_index(evaluator, given["start"])
    jagged = segments.within(evaluator, given["axis"], x)
    whole = jagged.inner if jagged else one_axis(evaluator, given["axis"], x)
    into = _new_part(evaluator, given["part"], x)
    if isinstance(start, Const) and start.value < 0:
        message = f"a start cannot be negative; count back from `{whole}`"
        raise evaluator.error(given["start"], message)
    index = build.apply("add", start, build.position(into))
    if jagged:
        index = checked_within(evaluator, call, index, jagged)
        return segments.gathered_within(evaluator.scope, x, jagged, index)
    if not start.uniform:
        return gathered(x, {whole: checked_index(evaluator, call, index, whole)})
    message = f"`{evaluator.source.quote(call)}` is out of range for axis {whole}"
    return Part(_cut_at(evaluator.scope, whole, start, into, message), (x,))


def _whole_and_parts(
    evaluator: Evaluator, call: ast.Call, first: str
) -> tuple[ast.expr, ast.expr, Sequence[ast.expr]]:
    if len(call.args) == 2 and not call.keywords:
        usage = "split(x, D, A, B)" if first != "tensors" else "cat([a, b], D, A, B)"
        message = f"`part` is missing: name an axis for each part, as in `{usage}`"
        raise evaluator.error(call, message)
    bind(evaluator, call, [first, "axis", "part"], variadic=True)
    if call.keywords:
        raise evaluator.error(call.keywords[0], "give the axes by position")
    return call.args[0], call.args[1], call.args[2:]


def _split(evaluator: Evaluator, call: ast.Call) -> values.Value:
    given, axis, places = _whole_and_parts(evaluator, call, "input")
    x = evaluator.moved(given)
    whole = one_axis(evaluator, axis, x)
    parts = tuple(_new_part(evaluator, place, x) for place in places)
    _add_up(evaluator, call, whole, parts)
    cuts = (Cut(whole, parts, number) for number in range(len(parts)))
    found = tuple(evaluator.scope.met(Part(cut, (x,))) for cut in cuts)
    return found if len(found) > 1 else found[0]


def _cat(evaluator: Evaluator, call: ast.Call) -> values.Value:
    place, axis, places = _whole_and_parts(evaluator, call, "tensors")
    if not isinstance(listed := evaluator.value(place), tuple):
        raise evaluator.error(place, "expected a list, as in `cat([a, b], D, A, B)`")
    whole = one_axis(evaluator, axis, None)
    parts = tuple(_read_part(evaluator, each) for each in places)
    if len(listed) != len(parts):
        message = f"{len(listed)} value(s) need as many parts, not {len(parts)}"
        raise evaluator.error(call, message)
    is_written_out = isinstance(place, ast.List | ast.Tuple)
    sources = getattr(place, "elts", ()) if is_written_out else [place] * len(parts)
    items = [evaluator.node(*pair) for pair in zip(sources, listed, strict=True)]
    named = {whole}.union(*parts)
    for source, item, part in zip(sources, items, parts):
        if whole in part or (strays := item.axes & named - {*part}):
            has = whole if whole in part else min(strays)
            message = f"this has the axis `{has}`, but its part is {', '.join(part)}"
            raise evaluator.error(source, f"{message} of `{whole}`")
    _add_up(evaluator, call, whole, parts)
    items = evaluator.alike(call, items)
    kind = build.common_kind(items)
    return Joined(whole, parts, tuple(build.convert(item, kind) for item in items))


FUNCTIONS = {
    "narrow": Function(_narrow),
    "split": Function(_split),
    "cat": Function(_cat),
}
