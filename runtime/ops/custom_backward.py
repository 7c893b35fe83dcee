"""Makes torch differentiate an op's reference by the entry's `backward` formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import torch_private
from .call import bind
from .description import Op
from .formulas import Formula
from .gradient_frame import GradientFrame
from .variants import listed, packed


def run(
    op: Op, reference: Callable[..., Any], gradients: Formula | None, *values: Any
) -> Any:
    """`reference(*values)`, with the derivatives that the op's kernels have."""
    if not op.has_backward or gradients is None or not _applies(values):
        return reference(*values)
    # Copies, here and below: the op or its caller may write to what `_Attach` saves.
    tensors = [value.clone() for value in values if isinstance(value, Tensor)]
    results = listed(reference(*values))
    derivative = _Derivative(op, gradients, values, results)
    if derivative.places:
        attached = _Attach.apply(derivative, *tensors, *results)
        for place, result in zip(derivative.places, attached):
            results[place] = result.clone()
    return packed(results)


def _applies(values: Sequence[Any]) -> bool:
    tensors = [value for value in values if isinstance(value, Tensor)]
    transforms = torch_private.transforms()
    # Torch cannot functionalize an autograd.Function, and it gives silent zeros for
    # the forward derivative of one's forward derivative.
    if "Functionalize" in transforms:
        return False
    if transforms.count("Jvp") > 1 or any(map(torch.is_complex, tensors)):
        return False
    if torch_private.is_in_forward_mode():
        return True
    # A batched tensor does not tell whether it requires grad.
    tracked = bool(transforms) or any(tensor.requires_grad for tensor in tensors)
    return tracked and torch.is_grad_enabled()


class _Derivative:
    """That of one call. It holds no tensor, since each transform wraps its own."""

    def __init__(
        self, op: Op, formula: Formula, values: Sequence[Any], results: Sequence[Tensor]
    ) -> None:
        self.op, self.formula, self.call = op, formula, bind(op, values)
        names = [argument.name for argument in op.arguments]
        self.given = dict(zip(names, values))
        self.tensors = [name for name in names if name in self.call.shapes]
        self.given.update(dict.fromkeys(self.tensors))
        # The results that have a gradient.
        self.places = [
            place
            for place, reached in enumerate(self.call.path.sources)
            if reached and results[place].is_floating_point()
        ]

    def chosen(self, flags: Sequence[bool]) -> list[str]:
        """Of the flagged tensor arguments, those that have a gradient."""
        flagged = (name for name, flag in zip(self.tensors, flags) if flag)
        return [name for name in flagged if name in self.call.path.gradients]

    def gradients(
        self, wanted: Sequence[str], saved: Sequence[Tensor], grads: Sequence[Any]
    ) -> dict[str, Tensor]:
        """`saved` is the tensor arguments, then the results. `grads` go by `places`."""
        values = self.given | dict(zip(self.tensors, saved))
        incoming = dict(zip(self.places, grads))
        grads = [incoming.get(place) for place in range(len(self.op.results))]
        frame = GradientFrame(self.call, wanted, grads)
        return self.formula(
            frame, *grads, *values.values(), *saved[len(self.tensors) :]
        )


class _Attach(torch.autograd.Function):
    """Takes the tensor arguments and the results. Gives the results a new history."""

    generate_vmap_rule = True

    @staticmethod
    def forward(derivative: _Derivative, *tensors: Tensor) -> tuple[Tensor, ...]:
        # `one` is batched if any input is. Were one result batched and another not,
        # vmap would count the other's gradient once for each sample.
        one = torch.stack([t.new_ones((), dtype=torch.bool) for t in tensors]).all()
        results = tensors[len(derivative.tensors) :]
        return tuple(results[place] * one for place in derivative.places)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        derivative, *saved = inputs
        for place, result in zip(derivative.places, output):
            saved[len(derivative.tensors) + place] = result
        ctx.derivative = derivative
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        derivative: _Derivative = ctx.derivative
        found = {}
        if any(grad is not None for grad in grads):
            wanted = derivative.chosen(ctx.needs_input_grad[1:])
            found = derivative.gradients(wanted, ctx.saved_tensors, grads)
        of_results = [None] * len(derivative.op.results)
        return None, *map(found.get, derivative.tensors), *of_results

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        """The gradients are linear in `grad`, so their transpose pushes tangents."""
        derivative: _Derivative = ctx.derivative
        saved, count = ctx.saved_tensors, len(derivative.tensors)
        moving = {n: t for n, t in zip(derivative.tensors, tangents) if t is not None}
        wanted = derivative.chosen([name in moving for name in derivative.tensors])
        results = [saved[count + place] for place in derivative.places]
        of_compute = [
            torch.zeros_like(result) if tangent is None else tangent
            for result, tangent in zip(
                results, (tangents[count + place] for place in derivative.places)
            )
        ]
        # No gradient formula speaks of a written argument.
        written = (a.name for a in derivative.op.arguments if a.written)
        if not wanted or any(name in moving for name in written):
            return tuple(tangent.clone() for tangent in of_compute)

        def pull_back(*grads: Tensor) -> list[Tensor]:
            found = derivative.gradients(wanted, saved, grads)
            return [found[name] for name in wanted]

        push = torch.func.vjp(pull_back, *map(torch.ones_like, results))[1]
        pushed = push([moving[name] for name in wanted])
        # Transposing `where(x > 0, grad / x, 0)` divides 0 by 0 in the arm not taken.
        return tuple(
            torch.where(tangent.isnan(), other.detach(), tangent)
            for tangent, other in zip(pushed, of_compute)
        )
