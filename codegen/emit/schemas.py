"""The schemas that an op registers, by role. They leave the namespace out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from codegen.errors import Text
from codegen.formula.front import SEED
from codegen.formula.op import Op
from codegen.plan.model import Plan
from codegen.spec.model import Argument, Signature
from codegen.spec.signature import format_arguments, format_signature


def overload_names(op: Op) -> dict[str, str]:
    """By role. With a front, the roles `op`, `out` and `inplace` are those of the core."""
    entry, name = op.entry, op.entry.signature.name
    overload = f".{entry.signature.overload}" if entry.signature.overload else ""
    names = {"op": name + overload}
    if entry.out_variant:
        names["out"] = f"{name}.{entry.out_variant}"
    if entry.inplace_variant:
        names["inplace"] = f"{name}_{overload}"
    if not entry.front:
        return names
    core = private_name(op, "core")
    cores = {"op": core, "out": f"{core}.out", "inplace": f"{core}_"}
    found = {role: cores[role] for role in names}
    found |= {f"front_{role}": own for role, own in names.items()}
    return found | (
        {"each": private_name(op, "each")} if op.public.signature.has_lists else {}
    )


def schemas(plan: Plan) -> dict[str, str]:
    op, found = plan.op, {}
    for role, name in overload_names(op).items():
        variant = role.removeprefix("front_")
        signature = (op.entry if variant == role else op.public).signature
        found[role] = name + _parameters(op, signature, variant)
    return found | (_private(plan) if plan.differentiable_arguments else {})


def _parameters(op: Op, signature: Signature, variant: str) -> str:
    """A schema from its first parenthesis on."""
    if variant == "out":
        return _out(op, signature)
    if variant == "inplace":
        first, *rest = signature.arguments
        return (
            f"({format_arguments([replace(first, written=True), *rest])}) -> Tensor(a!)"
        )
    if variant == "each":
        # The front's lists and the core's seed, without a position.
        seed = [each for each in signature.arguments if each.name.value == SEED]
        signature = replace(
            signature, arguments=(*op.public.signature.arguments, *seed)
        )
    text = format_signature(signature)
    return text[text.index("(") :]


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


def _out(op: Op, signature: Signature) -> str:
    outs = [
        Argument(Text(name), "Tensor", written=True, keyword_only=True)
        for name in out_names(op)
    ]
    returns = [part.rpartition(" ")[0] for part in format_arguments(outs).split(", ")]
    arguments = format_arguments([*signature.arguments, *outs])
    return f"({arguments}) -> {_returns(returns[1:])}"
