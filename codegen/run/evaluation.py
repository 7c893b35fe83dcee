"""Computes a call's arguments, locals and results, as the reference would."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from codegen.emit import python_text
from codegen.emit.python_description import description_module
from codegen.emit.python_reference import reference_module
from codegen.emit.python_respelling import respelled
from codegen.emit.python_tensors import TensorBody
from codegen.errors import Location
from codegen.formula.assignments import Assignment, Steps
from codegen.formula.op import Op
from codegen.ir.graph import Node
from codegen.plan.model import Plan
from runtime.ops import indexing
from runtime.ops.call import Call, bind
from runtime.ops.frame import Frame
from runtime.ops.sizes import DOTS, Dimension
from runtime.ops.variants import listed


class Shown(NamedTuple):
    """`axes` has those of each dimension of `tensor`. Only a local stands `at` a place."""

    role: str
    name: str
    tensor: Tensor
    axes: Sequence[tuple[str, ...]]
    at: Location | None = None
    steps: Steps | None = None


class CallFailed(Exception):
    """The op refuses the call, as its kernels would."""

    def __init__(self, error: Exception, at: Location | None = None) -> None:
        super().__init__(str(error))
        self.at = at


def reference_of(plan: Plan) -> ModuleType:
    """The op's `reference.py`, which is never written to a file."""
    package = "_opmill_run"
    ops = sys.modules[f"{package}._ops"] = ModuleType(f"{package}._ops")
    reference = ModuleType(f"{package}.reference")
    reference.__package__ = package
    try:
        exec(description_module([plan]), vars(ops))
        exec(reference_module([plan]), vars(reference))
    finally:
        del sys.modules[ops.__name__]
    return reference


@torch.no_grad()
def values_of(
    op: Op, reference: ModuleType, arguments: Mapping[str, Any]
) -> Iterator[Shown]:
    """In the order in which the formula has them. It may end in `CallFailed`."""
    at = None
    try:
        call = bind(reference._OPS[op.name], list(arguments.values()))
        for name in call.shapes:
            axes = _axis_names(call.dimensions[name])
            yield Shown("argument", name, arguments[name].clone(), axes)
        for assignment in op.paths[call.path_index].assignments():
            at = assignment.at
            if all(_evaluate(op, call, arguments, c) for c in assignment.conditions):
                yield _local(op, call, arguments, assignment)
        at = None
        results = listed(getattr(reference, op.name)(**arguments))
    except (ArithmeticError, IndexError, RuntimeError, ValueError) as error:
        raise CallFailed(error, at) from None
    for name in call.path.writes:
        if name in call.shapes:
            axes = _axis_names(call.dimensions[name])
            yield Shown("written", name, arguments[name], axes)
    for name, result, declared in zip(op.result_names, results, call.results):
        yield Shown("result", name, result, _axis_names(declared.dimensions))


def _axis_names(dimensions: Sequence[Dimension]) -> list[tuple[str, ...]]:
    return [tuple(axis for axis, _ in places) for places in dimensions]


def _evaluate(op: Op, call: Call, arguments: Mapping[str, Any], node: Node) -> Tensor:
    """With the dimensions of a frame."""
    imports = python_text.Imports(python_text.users_names([op]))
    variables = python_text.Variables(op.arguments)
    frame = variables.new("frame")
    body = TensorBody(op, imports, variables, frame)
    (root,) = respelled([node], {}, op)
    value = body.as_tensor(body.evaluate([root], {})[0], root)
    names = {**arguments, frame: Frame(call)}
    exec("\n".join([imports.statements(), *body.lines]), names)
    return eval(value.text, names)


def _local(
    op: Op, call: Call, arguments: Mapping[str, Any], assignment: Assignment
) -> Shown:
    frame, node = Frame(call), assignment.value
    order = op.shapes.ordered(node.axes)
    # Along `...` a value keeps the size that it would have in torch.
    named = [axis for axis in order if not axis.startswith(DOTS)]
    tensor = frame.spread(_evaluate(op, call, arguments, node), *named)
    dims = frame.dims(*order)
    tensor = indexing.with_rank(tensor, -min(dims, default=0))
    sizes = [tensor.shape[dim] for dim in dims]
    tensor = tensor.movedim(dims, tuple(range(-len(dims), 0))).reshape(sizes)
    axes = [(axis,) for axis, _ in call.places(order)]
    name, at, steps = assignment.name, assignment.at, assignment.steps
    return Shown("local", name, tensor.clone(), axes, at, steps)
