"""The schemas that an op registers, by role. They leave the namespace out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from codegen.errors import Text
from codegen.formula.op import Op
from codegen.plan.model import Plan
from codegen.spec.model import Argument
from codegen.spec.signature import format_arguments, format_signature


def schemas(plan: Plan) -> dict[str, str]:
    op, signature = plan.op, plan.op.entry.signature
    public = format_signature(signature).removeprefix(f"{signature.namespace}::")
    found = {"op": public}
    if plan.differentiable_arguments:
        found |= _private(plan)
    if op.entry.out_variant:
        found["out"] = _out(op)
    if op.entry.inplace_variant:
        first, *rest = signature.arguments
        arguments = format_arguments([replace(first, written=True), *rest])
        overload = f".{signature.overload}" if signature.overload else ""
        found["inplace"] = f"{signature.name}_{overload}({arguments}) -> Tensor(a!)"
    return found


def old_values(plan: Plan) -> tuple[str, ...]:
    """The arguments that a path both writes and needs for a gradient."""
    op, found = plan.op, set[str]()
    declared = [name for name, argument in op.arguments.items() if argument.written]
    for planned in plan.paths:
        written = planned.path.writes if op.entry.compute else declared
        for name in planned.gradients.values:
            found |= set(written).intersection(planned.gradients.saved_for(name))
    return tuple(name for name in declared if name in found)


def private_name(op: Op, role: str) -> str:
    """No role ends with another, so the names of two ops never meet."""
    return f"_{op.name}_{role}"


def _private(plan: Plan) -> dict[str, str]:
    """What autograd calls."""
    op, count = plan.op, len(plan.op.result_names)
    plain = [
        replace(argument, keyword_only=False, has_default=False)
        for argument in op.entry.signature.arguments
    ]
    arguments, backward = format_arguments(plain), _backward(plan, plain)
    kept = _returns(["Tensor"] * (count + plan.statistic_count + len(old_values(plan))))
    signatures = {
        "forward": f"({arguments}, bool _widen) -> {kept}",
        "reference": f"({arguments}) -> {_returns(['Tensor'] * count)}",
        "backward": backward,
        "gradients": backward,
    }
    return {role: private_name(op, role) + text for role, text in signatures.items()}


def out_names(op: Op) -> list[str]:
    """`out`, or for several results `out0`, `out1`..., as torchgen has them."""
    if len(op.result_names) == 1:
        return ["out"]
    names = [f"out{place}" for place in range(len(op.result_names))]
    return names if op.arguments.keys().isdisjoint(names) else [f"_{n}" for n in names]


def _joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def _returns(types: Sequence[str]) -> str:
    return types[0] if len(types) == 1 else f"({', '.join(types)})"


def _backward(plan: Plan, plain: Sequence[Argument]) -> str:
    results = plan.op.result_names
    arguments = _joined(
        *(f"Tensor? _grad_{name}" for name in results),
        format_arguments([replace(argument, written=False) for argument in plain]),
        *(f"Tensor? {name}" for name in results),
        *(f"Tensor _saved_{place}" for place in range(plan.statistic_count)),
        "int _wanted",
    )
    gradients = ["Tensor?"] * len(plan.differentiable_arguments)
    return f"({arguments}) -> {_returns(gradients)}"


def _out(op: Op) -> str:
    signature = op.entry.signature
    outs = [
        Argument(Text(name), "Tensor", written=True, keyword_only=True)
        for name in out_names(op)
    ]
    returns = [part.rpartition(" ")[0] for part in format_arguments(outs).split(", ")]
    arguments = format_arguments([*signature.arguments, *outs])
    return (
        f"{signature.name}.{op.entry.out_variant}({arguments}) -> "
        f"{_returns(returns[1:])}"
    )
