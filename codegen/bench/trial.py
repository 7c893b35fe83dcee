"""One case in one dtype and mode: checks that the contenders agree, then times them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from codegen.bench import agreement, measure
from codegen.bench.model import OURS, BenchError, Case, Result, Settings
from runtime.ops import front
from runtime.ops.description import Op
from runtime.testing.oracle import is_computed

Function = Callable[..., Any]


class Trial:
    """The arguments that all contenders share. `backward` runs the forward too."""

    def __init__(self, op: Op, values: Sequence[Any], backward: bool) -> None:
        self.op, self.values = op, list(values)
        self.leaves: dict[str, Tensor] = {}
        # By the place of the result that each belongs to.
        self.grads: dict[int, Tensor] = {}
        for place, (argument, value) in enumerate(zip(op.arguments, values)):
            wanted = argument.name in op.differentiable and not argument.written
            if backward and wanted:
                self.values[place] = own = tree_map_only(Tensor, _as_leaf, value)
                leaves = _by_name(argument.name, own).items()
                self.leaves |= {
                    name: leaf for name, leaf in leaves if leaf.requires_grad
                }

    @property
    def tensors(self) -> dict[str, Tensor]:
        pairs = zip(self.op.arguments, self.values)
        return {n: t for a, value in pairs for n, t in _by_name(a.name, value).items()}

    @property
    def dtype(self) -> torch.dtype:
        """What the case is listed under: its first float's, or else its first tensor's."""
        dtypes = [tensor.dtype for tensor in self.tensors.values()]
        return next((d for d in dtypes if d.is_floating_point), dtypes[0])

    def draw_grads(self, function: Function) -> Sequence[Tensor]:
        """Returns the results of the call that it makes."""
        results = _listed(function(*self._own_values()))
        for place, result in enumerate(results):
            if result.requires_grad:
                self.grads[place] = torch.randn_like(result)
        return results

    def runner(self, function: Function) -> measure.Run:
        values = self.values
        if self.grads:
            return lambda: self.gradients(function(*values))
        return lambda: function(*values)

    def outcome(self, function: Function) -> dict[str, Tensor]:
        """Everything that a call computes. The shared arguments stay as they are."""
        values = self._own_values()
        # Not the arguments' seed, or the next gradient to be drawn would equal the first of them.
        torch.manual_seed(1)
        results = function(*values)
        found: dict[str, Tensor] = {}
        is_one = torch.is_tensor(results) or (
            self.op.has_lists and len(self.op.results) == 1
        )
        for name, result in zip(
            self.op.results, [results] if is_one else results or ()
        ):
            found |= {f"result `{n}`": t for n, t in _by_name(name, result).items()}
        for argument, value in zip(self.op.arguments, values):
            if argument.written:
                found |= {
                    f"the new `{n}`": t
                    for n, t in _by_name(argument.name, value).items()
                }
        if self.grads:
            for name, gradient in zip(self.leaves, self.gradients(results)):
                if gradient is not None:
                    found[f"the gradient of `{name}`"] = gradient
        return {name: _comparable(tensor) for name, tensor in found.items()}

    def moved_bytes(self, outcome: Mapping[str, Tensor]) -> int:
        """Each tensor counts once, and the arguments once more for a backward."""
        read = sum(map(measure.tensor_bytes, self.tensors.values()))
        rest = [*outcome.values(), *self.grads.values()]
        return read * (2 if self.grads else 1) + sum(map(measure.tensor_bytes, rest))

    def gradients(self, results: Any) -> Sequence[Tensor | None]:
        listed = _listed(results)
        return torch.autograd.grad(
            [listed[place] for place in self.grads],
            list(self.leaves.values()),
            list(self.grads.values()),
            allow_unused=True,
        )

    def _own_values(self) -> list[Any]:
        pairs = zip(self.op.arguments, self.values)
        return [
            tree_map_only(Tensor, Tensor.clone, v) if a.written else v for a, v in pairs
        ]


def _as_leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_(is_computed(tensor.dtype))


def _comparable(tensor: Tensor) -> Tensor:
    """A peer may give these as bytes, since torch computes little on them."""
    is_narrow = tensor.dtype in (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)
    return tensor.view(torch.uint8) if is_narrow else tensor.detach()


def _by_name(name: str, value: Any) -> dict[str, Tensor]:
    """The tensor, or each tensor of the list."""
    if isinstance(value, list | tuple):
        return {f"{name}[{n}]": t for n, t in enumerate(value) if torch.is_tensor(t)}
    return {name: value} if torch.is_tensor(value) else {}


def _listed(results: Any) -> Sequence[Tensor]:
    if torch.is_tensor(results):
        return (results,)
    return [
        t
        for each in results or ()
        for t in (each if isinstance(each, list | tuple) else [each])
    ]


def positional(function: Function, op: Op) -> Function:
    """Contenders take all arguments by position, the keyword-only ones too."""
    names = [a.name for a in op.public_arguments if a.keyword_only]
    if not names:
        return function
    cut = -len(names)
    return lambda *values: function(*values[:cut], **dict(zip(names, values[cut:])))


def _peers(
    package: ModuleType, case: Case, kinds: Sequence[str]
) -> dict[str, Function]:
    peers = dict(case.peers) if "torch" in kinds else {}
    formula = case.formula
    if formula is None and package._OPS[case.op].has_formula:
        formula = package.reference._peer(case.op)
        if package._OPS[case.op].has_front:
            formula = partial(front.call, package._OPS[case.op], formula)
    if formula and "eager" in kinds:
        peers["eager"] = formula
    if formula and "compile" in kinds:
        # A fresh start never meets the recompile limit, past which torch runs eagerly,
        # and `fullgraph` makes any other fallback an error.
        torch.compiler.reset()
        peers["compile"] = torch.compile(formula, dynamic=False, fullgraph=True)
    return peers


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0][:160]


def run_trial(
    package: ModuleType,
    case: Case,
    values: Sequence[Any],
    mode: str,
    settings: Settings,
) -> Result | None:
    """There is no result for the backward of an op that has no gradient."""
    op: Op = package._OPS[case.op]
    trial, device = Trial(op, values, mode == "backward"), torch.device(settings.device)
    if mode == "backward" and not trial.leaves:
        return None
    ours = positional(getattr(package, op.name), op)
    try:
        if mode == "backward":
            trial.draw_grads(ours)
            if not trial.grads:
                return None
        expected = trial.outcome(ours)
    except (RuntimeError, IndexError, TypeError) as error:
        raise BenchError(_first_line(error)) from None
    allowed = agreement.tolerance(trial.dtype)

    functions, skipped = {OURS: ours}, {}
    for name, peer in _peers(package, case, settings.peers).items():
        try:
            # A peer draws other random numbers, so only its shapes can agree.
            fault = agreement.disagreement(
                trial.outcome(peer), expected, math.inf if op.draws else allowed
            )
        except Exception as error:
            fault = _first_line(error)
        if fault:
            skipped[name] = fault
        else:
            functions[name] = peer
    if (len(functions) == 1 or op.draws) and op.has_formula:
        # No peer vouches for the kernel, so the accurate formula must.
        oracle = trial.outcome(positional(getattr(package.reference, op.name), op))
        if fault := agreement.disagreement(expected, oracle, allowed):
            raise BenchError(f"the kernel disagrees with its formula: {fault}")
        del oracle

    moved = trial.moved_bytes(expected)
    fresh = [t for name, t in expected.items() if not name.startswith("the new")]
    result_bytes = sum(map(measure.tensor_bytes, fresh))
    del expected, fresh
    runs = {name: trial.runner(function) for name, function in functions.items()}
    # The calls so far wrote to copies, whose strides may have picked other instances.
    runs[OURS]()
    # A peer's name is never blank, so these two cannot clash with one.
    copies = dict(zip(("", " "), measure.copies(moved, device)))
    times = measure.interleaved(runs | copies, device, settings.seconds)
    return Result(
        op=op.name,
        size=case.size,
        name=case.name,
        shapes={name: list(tensor.shape) for name, tensor in trial.tensors.items()},
        dtype=str(trial.dtype).removeprefix("torch."),
        mode=mode,
        times={name: times[name] for name in runs},
        skipped=skipped,
        moved_bytes=moved,
        fresh_copy=times[""],
        existing_copy=times[" "],
        result_bytes=result_bytes,
        peak_bytes={
            name: measure.peak_bytes(run, device) for name, run in runs.items()
        },
    )
