"""Emits `reference.py` and `_gradients.py`: the formulas in plain torch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from codegen.emit import python_text
from codegen.emit.python_body import Value
from codegen.emit.python_respelling import Piece, Split, respelled
from codegen.emit.python_tensors import TensorBody
from codegen.emit.python_text import Imports, Variables, annotation
from codegen.emit.render import render
from codegen.formula.op import Op, Path, gradient_name
from codegen.ir import build
from codegen.ir.graph import Node, tensors_read
from codegen.ir.nodes import Branch, Broadcast, Cast, Check, Detach, Hold
from codegen.ops.update import Updated, unchained
from codegen.plan.model import Plan, PlannedPath

# A value of these may be the very tensor that its first operand is.
_PASSING_ON = Detach | Hold | Broadcast | Check | Cast | Piece | Split


class Function(NamedTuple):
    name: str
    parameters: str
    returns: str
    lines: Sequence[str]


class Reference(NamedTuple):
    name: str
    parameters: str
    returns: str
    doc: str
    arguments: Sequence[str]
    formula: Function | None
    # The module whose `run` it calls.
    runner: str


def reference_module(plans: Sequence[Plan]) -> str:
    ops = [plan.op for plan in plans]
    imports = Imports(python_text.users_names(ops))
    references = [
        Reference(
            op.name,
            python_text.parameters(op, imports),
            python_text.returned(op, imports),
            python_text.docstring(op.entry.doc or f"`{op.name}` in plain torch."),
            list(op.public_arguments),
            _formula(op, imports) if op.entry.compute else None,
            imports["front" if op.entry.front else "formulas"],
        )
        for op in ops
    ]
    names = {name: imports[name] for name in ("formulas", "Any", "Callable", "str")}
    return render(
        "python/reference.py.j2",
        references=references,
        names=names | {"dict": imports["dict"]},
        imports=imports.statements(("._ops", "OPS", "_OPS")),
    )


def gradients_module(plans: Sequence[Plan]) -> str:
    imports = Imports(python_text.users_names(plan.op for plan in plans))
    functions = {
        plan.op.name: _gradients(plan, imports)
        for plan in plans
        if plan.differentiable_arguments
    }
    return render(
        "python/gradients.py.j2",
        functions=functions,
        names={name: imports[name] for name in ("formulas", "dict", "str")},
        imports=imports.statements(),
    )


def _arguments(op: Op, imports: Imports) -> list[str]:
    return [f"{name}: {annotation(a, imports)}" for name, a in op.arguments.items()]


def _each_path(body: TensorBody, count: int) -> Iterator[int]:
    """Opens the block of each path in turn. Every one ends in a `return`."""
    for index in range(count - 1):
        with body.block(f"if {body.owner}.path == {index}:"):
            yield index
    yield count - 1


def _formula(op: Op, imports: Imports) -> Function:
    variables = Variables(op.arguments)
    frame = variables.new("frame")
    body = TensorBody(op, imports, variables, frame)
    for index in _each_path(body, len(op.paths)):
        _forward(body, op.paths[index])
    if body.lines[-1] == "return":
        body.lines[-1:] = [] if len(body.lines) > 1 else ["pass"]
    parameters = [f"{frame}: {imports['Frame']}", *_arguments(op, imports)]
    returns = python_text.returned(op, imports, public=False)
    return Function(f"_compute_{op.name}", ", ".join(parameters), returns, body.lines)


def _origins(node: Node) -> set[Node]:
    """The nodes whose memory the value of `node` may be."""
    found, pending = set(), [node]
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            if isinstance(node, _PASSING_ON):
                pending.append(node.args[0])
            elif isinstance(node, Branch) and node.args[0].uniform:
                pending += node.args[1:]
    return found


def _forward(body: TensorBody, path: Path) -> None:
    names = dict(path.names)
    given = [n for r in path.results for n in (r.value, r.mask) if n is not None]
    # Autograd may keep what a result reads, and a write must not change that.
    body.kept = set(path.writes).intersection(tensors_read(given))
    chains = {name: unchained(name, value) for name, value in path.writes.items()}
    wholes = {name: whole for name, (whole, _) in chains.items() if whole}
    updates = [each for _, own in chains.values() for each in own]
    operands = [arg for each in updates for arg in each.args[1:]]
    roots = respelled([*given, *wholes.values(), *operands], names, body.op)
    evaluated = zip(body.evaluate(roots, names), roots, strict=True)
    pending = iter([(body.as_tensor(value, node), node) for value, node in evaluated])
    results: list[str] = []
    returned: set[Node] = set()
    for place, result in enumerate(path.results):
        if result.value is None:
            results.append(body.method("empty", str(place)))
            continue
        value, node = next(pending)
        if result.mask is not None:
            mask, order = next(pending)[0], map(repr, result.order)
            text = body.method("select", str(place), value.text, mask.text, *order)
        else:
            shared = not value.fresh or not returned.isdisjoint(_origins(node))
            text = body.method(
                "result", str(place), value.text, *["copy=True"] * shared
            )
            returned |= _origins(node)
        results.append(text)
    outcome = ", ".join(results)
    if path.writes:
        if results:
            name = body.variables.new("results" if len(results) > 1 else "result")
            body.lines.append(f"{name} = {outcome}")
            outcome = name
        body.lines += _writes(body, path, list(wholes), updates, pending)
    body.lines.append(f"return {outcome}".strip())


def _writes(
    body: TensorBody,
    path: Path,
    wholes: Sequence[str],
    updates: Sequence[Updated],
    pending: Iterator[tuple[Value, Node]],
) -> list[str]:
    """Every value is computed before the first of these statements."""
    is_several = bool(wholes) + len(updates) > 1

    def taken(is_whole: bool = False) -> str:
        value, node = next(pending)
        may_change = is_whole or not {*path.writes}.isdisjoint(tensors_read([node]))
        if may_change and not value.fresh:
            value = Value(f"({value.text}).clone()")
        return (body.named(value) if may_change and is_several else value).text

    triples = [f"({name!r}, {name}, {taken(is_whole=True)})" for name in wholes]
    lines = [body.method("write", *triples)] if triples else []
    for each in updates:
        value, only_if = taken(), taken()
        at = ", ".join(f"{axis!r}: {taken()}" for axis in each.indexed)
        options = [f"only_if={only_if}"] * (each.args[2] is not build.TRUE)
        options += ["adds=True"] * each.adds
        place = f"{{{at}}}", repr(each.over)
        lines.append(
            body.method("put", repr(each.name), each.name, value, *place, *options)
        )
    return lines


def _gradients(plan: Plan, imports: Imports) -> Function:
    op, variables = plan.op, Variables(plan.op.arguments)
    frame = variables.new("frame")
    grads = {gradient_name(r): variables.new(f"grad_{r}") for r in op.result_names}
    results = {name: variables.new(name) for name in op.result_names}
    body = TensorBody(op, imports, variables, frame, grads | results)
    found = variables.new("gradients")
    tensor = imports["Tensor"]
    body.lines.append(f"{found}: {imports['dict']}[{imports['str']}, {tensor}] = {{}}")
    for index in _each_path(body, len(plan.paths)):
        _backward(body, plan.paths[index], found)
        body.lines.append(f"return {found}")
    parameters = [
        f"{frame}: {imports['GradientFrame']}",
        *(f"{name}: {tensor} | None" for name in grads.values()),
        *_arguments(op, imports),
        *(f"{name}: {tensor} | None" for name in results.values()),
    ]
    returns = f"{imports['dict']}[{imports['str']}, {tensor}]"
    return Function(f"_gradients_{op.name}", ", ".join(parameters), returns, body.lines)


def _backward(body: TensorBody, path: PlannedPath, found: str) -> None:
    for name, exact in path.gradients.exact.items():
        names = dict(path.gradients.names)
        (root,) = respelled([exact], names, body.op)
        with body.block(f"if {body.method('wants', repr(name))}:"):
            value = body.as_tensor(body.evaluate([root], names)[0], root)
            gradient = body.method("gradient", repr(name), value.text)
            body.lines.append(f"{found}[{name!r}] = {gradient}")
