"""Emits the tests of a generated package. Their logic is in `runtime.testing`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from codegen.emit.cuda import kernel_names
from codegen.emit.render import render
from codegen.emit.tests_hints import has_bad_integers, samples_module
from codegen.formula.front import SEED
from codegen.plan.model import Plan


class _Test(NamedTuple):
    """`backends` is empty for a test that runs wherever the op does."""

    name: str
    claim: str
    backends: str = ""


def test_files(plans: Sequence[Plan]) -> dict[str, str]:
    files = {
        "_samples.py": samples_module(plans),
        "tests/conftest.py": render("tests/conftest.py.j2"),
    }
    return files | {f"tests/test_{plan.op.name}.py": _module(plan) for plan in plans}


def _module(plan: Plan) -> str:
    entry, tests = plan.op.entry, list(_tests(plan))
    oracle = "`reference`" if entry.reference else "declared results"
    return render(
        "tests/op.py.j2",
        name=plan.op.name,
        oracle="formula in float64" if entry.compute else oracle,
        modules=sorted({test.claim.partition(".")[0] for test in tests}),
        backends=_listed(_backends(plan)),
        tests=tests,
    )


def _listed(names: Iterable[str]) -> str:
    """Quoted as black would, which then needs one pass over the file and not two."""
    return ", ".join(f'"{name}"' for name in names)


def _backends(plan: Plan) -> list[str]:
    entry = plan.op.entry
    on_cpu = bool(entry.compute) or "CPU" in entry.dispatch
    on_cuda = bool(entry.compute) or "CUDA" in entry.dispatch
    runs = {
        "cpu": on_cpu,
        "emulated": (on_cpu and bool(kernel_names(plan))) or "CUDA" in entry.dispatch,
        # Only a tensor can take a call to a GPU.
        "cuda": on_cuda and bool(plan.op.shapes.arguments),
    }
    return [name for name in runs if runs[name]]


def _tests(plan: Plan) -> Iterator[_Test]:
    op, entry, backends = plan.op, plan.op.entry, _backends(plan)
    real = _listed(name for name in backends if name != "emulated")
    tensors = bool(op.shapes.arguments)
    floats = any(
        op.shapes.differentiable(t.dtype) for t in op.shapes.arguments.values()
    )
    reached = set(plan.differentiable_arguments)
    gradients = bool(reached and (entry.compute or entry.own_gradients))
    # Then the instances, the kernels and the checks of a backward are the other op's.
    calls = bool(entry.gradient_calls)
    checks = bool(op.requirements) or any(path.requirements for path in op.paths)
    unboxed = entry.calling == "unboxed"
    # fmt: off
    table = [
        (tensors, "every_dtype_is_right", "values.every_dtype"),
        (True, "sizes_around_each_width_are_right", "values.sizes_around_each_width"),
        (tensors, "every_rank_is_right", "values.every_rank"),
        (True, "each_axis_may_be_empty_or_is_refused", "values.each_axis_empty"),
        (tensors, "every_memory_layout_is_right", "values.every_layout"),
        (True, "every_scalar_and_optional_is_heeded", "values.scalars_and_optionals"),
        (True, "inputs_shared_among_threads_are_right", "values.large_inputs"),
        (tensors, "ties_and_extreme_values_are_right", "values.ties_and_extremes"),
        (floats, "nan_and_infinities_go_where_they_should", "values.nan_and_infinities"),
        ((entry.compute or gradients) and not calls, "every_kind_of_instance_is_right", "specialised.every_kind"),
        (True, "results_repeat_bit_for_bit", "values.repeats"),
        (entry.reference and entry.compute and SEED not in op.arguments, "reference_agrees", "values.agrees_with_reference"),
        (gradients, "each_gradient_is_right_alone", "values.each_gradient_alone"),
        (entry.own_gradients, "backward_is_the_derivative", "values.backward_is_the_derivative"),
        (entry.out_variant and not unboxed, "out_variant_is_right", "variants.out_variant"),
        (entry.inplace_variant and not unboxed, "in_place_variant_is_right", "variants.in_place_variant"),
        (tensors, "wrong_shapes_and_dtypes_are_refused", "refusals.wrong_shapes_and_dtypes"),
        (checks, "each_check_refuses_a_call", "refusals.each_check"),
        (has_bad_integers(op), "bad_indices_are_never_followed", "refusals.bad_indices"),
        (any(a.written for a in op.arguments.values()), "overlapping_writes_are_refused", "refusals.overlapping_writes"),
        (entry.front, "public_call_agrees", "fronts.agrees_with_core"),
        (op.public.signature.has_lists, "bad_lists_are_refused", "fronts.bad_lists"),
        (gradients and not calls, "backward_refuses_wrong_shapes", "refusals.backward_with_wrong_shapes"),
        (not entry.compute and reached - {*entry.own_gradients}, "a_missing_gradient_is_an_error", "refusals.missing_gradient"),
        (unboxed, "a_boxed_call_is_refused", "refusals.boxed_call"),
    ]
    # fmt: on
    yield from (_Test(name, claim) for applies, name, claim in table if applies)
    emulated, kernels = _listed(["emulated"]), list(kernel_names(plan))
    if "CUDA" in entry.dispatch:
        kernels = [name for name in kernels if name.startswith("backward")]
        yield _Test(
            "the_cuda_function_takes_a_usual_call", "by_hand.usual_call", emulated
        )
        yield _Test("no_index_overflows_32_bits", "by_hand.past_32_bits", emulated)
    if "emulated" in backends and kernels and not calls:
        yield _Test(
            "every_cuda_kernel_is_reached", "values.every_kernel_runs", emulated
        )
    yield _Test("opcheck_passes", "variants.opcheck", real)
    if not unboxed:
        yield _Test("inductor_agrees_in_inference", "compiled.inference", real)
        if gradients:
            yield _Test("inductor_agrees_in_training", "compiled.training", real)
        if entry.front:
            yield _Test("inductor_agrees_on_the_public_call", "fronts.compiles", real)
        yield _Test("aot_inductor_agrees", "compiled.ahead_of_time", real)
