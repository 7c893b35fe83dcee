"""The gradients that an entry's `backward` gets from another op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import torch_private
from .call import Call
from .description import GradientCall, Op, Passed
from .formulas import Formula
from .gradient_frame import GradientFrame
from .variants import listed


def emulation() -> list[bool]:
    """Its one item says whether CPU tensors run CUDA kernels."""
    return torch_private.shared("emulating", lambda: [False])


def with_calls(op: Op, formulas: Formula) -> Formula:
    """All of the op's gradients. Where a callee has no kernel, the derived one serves."""

    def gradients(frame: GradientFrame, *given: Any) -> dict[str, Tensor]:
        call, count = frame.call, len(op.results)
        values = dict(zip((argument.name for argument in op.arguments), given[count:]))
        grads, results = given[:count], given[-count:]
        found: dict[str, Tensor] = {}
        # One call may give several gradients.
        made: dict[tuple[Any, ...], Sequence[Tensor]] = {}
        for each in op.gradient_calls:
            if not frame.wants(each.argument) or not _runs(each, call):
                continue
            if (key := (each.op, each.overload, each.passed)) not in made:
                passed = {
                    p.parameter: _value(p, call, values, grads, results)
                    for p in each.passed
                }
                made[key] = listed(_overload(each)(**passed))
            found[each.argument] = _fitted(call, each, made[key][each.place])
        frame.settle(found)
        return found | formulas(frame, *given)

    return gradients


def _runs(each: GradientCall, call: Call) -> bool:
    device = call.device.type.upper()
    if device == "CPU" and emulation()[0]:
        device = "CUDA"
    # With no formula to fall back on, the callee says what it lacks.
    return each.everywhere or not call.op.has_formula or device in each.devices


def _overload(each: GradientCall) -> Any:
    namespace, name = each.op.split("::")
    packet = getattr(getattr(torch.ops, namespace), name)
    return getattr(packet, each.overload or "default")


def _value(
    passed: Passed,
    call: Call,
    values: dict[str, Any],
    grads: Sequence[Any],
    results: Sequence[Any],
) -> Any:
    which = passed.which
    match passed.kind:
        case "literal":
            return which
        case "size":
            return call.size(which)
        case "argument":
            value = values[which]
        case "result":
            value = results[which]
        case "grad":
            value = grads[which]
            if value is None:
                like = next(grad for grad in grads if grad is not None)
                value = like.new_zeros(
                    call.shape(call.results[which]), dtype=call.result_dtype(which)
                )
    return value.contiguous() if passed.contiguous and value is not None else value


def _fitted(call: Call, each: GradientCall, gradient: Tensor) -> Tensor:
    """The gradient of an argument that was broadcast may come whole, to be summed here."""
    name, shape = each.argument, call.shapes[each.argument]
    type = next(a.tensor for a in call.op.arguments if a.name == name and a.tensor)
    broadcasts = any(item.form == "dots" or item.broadcasts for item in type.pattern)
    sizes = zip(reversed(shape), reversed(gradient.shape))
    fits = gradient.dim() == len(shape) or (broadcasts and gradient.dim() > len(shape))
    if not fits or not all(
        own == given or (broadcasts and own == 1) for own, given in sizes
    ):
        raise RuntimeError(
            f"{call.op.name}: {each.op} gives the shape {list(gradient.shape)} for the "
            f"gradient of {name}, which has the shape {list(shape)}"
        )
    return gradient.sum_to_size(shape).to(call.dtypes[name])
