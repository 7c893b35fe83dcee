"""`include_dirs`, `flags`, and a `backward` that calls another op."""

import pytest

from codegen.errors import SpecError
from codegen.pipeline import plan_file
from codegen.spec import read_text
from codegen.spec.model import BuildOptions

BY_HAND = """\
- func: f(Tensor x) -> Tensor
  compute: x
  dispatch: {CUDA: f}
  sources: k.cu
"""
CALLING = """\
- func: f(Tensor x, Tensor? w, Tensor(a!) log, float eps) -> Tensor
  compute: |
    log[...] = x
    return x * default(w, eps)
  backward:
    %s
- func: g(Tensor grad, Tensor x, *, int n=1) -> (Tensor dx, Tensor dw)
  compute: return grad * n, grad * x
- func: writes(Tensor(a!) x) -> ()
  compute: x[...] = 0
"""


@pytest.fixture
def planned(tmp_path):
    (tmp_path / "k.cu").touch()
    (tmp_path / "include").mkdir()
    return lambda text: plan_file(read_text(text, "ops.yaml", tmp_path))


def test_a_list_of_flags_is_for_both_compilers(planned, tmp_path):
    (plan,) = planned(BY_HAND + "  flags: [-O3, -DA=b c]\n  include_dirs: include")
    flags = "-O3", "-DA=b c"
    assert plan.op.entry.build == BuildOptions((tmp_path / "include",), flags, flags)


@pytest.mark.parametrize(
    "line, error",
    [
        (
            "include_dirs: [inklude]",
            "5:18: in f, include_dirs: there is no folder .*inklude",
        ),
        ("flags: -O3 -DA", "5:10: in f, flags: give each word an item of its own"),
        (
            "flags: [-Iinclude]",
            "5:11: in f, flags: list the folder under `include_dirs`",
        ),
        ("flags: [-lcublas]", "5:11: in f, flags: .*not the linker"),
        ("flags: -DA=$(b)", "5:10: in f, flags: nvcc passes its flags through a shell"),
        ("flags: [O3]", "5:11: in f, flags: a flag starts with `-`"),
        ('flags: ["-DA=\\nb"]', "5:12: in f, flags: .*control character"),
        ("flags: {gcc: -O3}", "5:11: in f, flags: `flags` takes `cxx` and `nvcc`"),
        ("extra_cuda_cflags: -O3", "5:3: .*did you mean `flags`"),
    ],
)
def test_a_wrong_build_option_is_pointed_at(planned, line, error):
    with pytest.raises(SpecError, match=f"ops.yaml:{error}"):
        planned(f"{BY_HAND}  {line}")


def test_flags_need_sources(planned):
    with pytest.raises(SpecError, match="3:3: .*`flags` needs `sources`"):
        planned("- func: f(Tensor x) -> Tensor\n  compute: x\n  flags: -O3")


def test_entries_that_share_a_source_cannot_differ_in_flags(planned):
    first, second = BY_HAND + "  flags: -DA=1\n", BY_HAND.replace(": f(", ": g(")
    assert len(planned(first + second)) == 2
    with pytest.raises(
        SpecError, match="6:9: in g, flags: `f` compiles k.cu with other"
    ):
        planned(first + second + "  flags: -DA=2")


@pytest.mark.parametrize(
    "line, places",
    [
        ("x: g(grad, x)[0]", {"x": 0}),
        ("x: g(grad.contiguous(), x=result, n=-2).dw", {"x": 1}),
        ("w, x: g(grad, x)", {"w": 0, "x": 1}),
    ],
)
def test_a_call_takes_the_place_of_the_derived_gradient(planned, line, places):
    plan = planned(CALLING % line)[0]
    assert {c.argument: c.place for c in plan.op.entry.gradient_calls} == places
    assert set(plan.paths[0].gradients.values) == {"x", "w"} - set(places)


@pytest.mark.parametrize(
    "line, error",
    [
        ("x: g(grad, x)", r"8: .*2 result\(s\), for 1 gradient"),
        ("x: g(grad, x)[2]", "8: .*no such result; it gives dx, dw"),
        ("x: 2 * g(grad, x)[0]", "12: .*must be the whole formula"),
        ("x: g(2 * grad, x)[0]", "10: .*move this computation into `g`"),
        ("x: g(grad)[0]", "8: .*also needs `x`"),
        ("x: g(grad, x, 1)[0]", "19: .*takes 2 positional"),
        ("x: g(grad, x, m=1)[0]", "19: .*has no argument `m`"),
        ("x: g(grad, x, x=x)[0]", "19: .*`x` is given twice"),
        ("x: g(gard, x)[0]", "10: .*unknown name `gard`; did you mean `grad`"),
        ("x: g(grad, w)[0]", r"16: .*takes `Tensor` for `x`, but `w` is `Tensor\?`"),
        ("x: g(grad, x, n=eps)[0]", "21: .*takes `int` for `n`, but `eps` is `float`"),
        ("x: g(grad, log)[0]", "16: .*`log` is written by the op"),
        ("x: writes(grad)", "8: .*`writes` writes an argument"),
        ("x, w: exp(grad)", "11: .*give each argument a line of its own"),
        ("x, x: g(grad, x)", "8: .*`x` is repeated"),
    ],
)
def test_a_wrong_call_is_pointed_at(planned, line, error):
    with pytest.raises(SpecError, match=f"ops.yaml:6:{error}"):
        planned(CALLING % line)


def test_a_function_of_the_language_keeps_its_meaning_beside_an_op_of_its_name(planned):
    text = "- func: exp(Tensor x) -> Tensor\n  compute: exp(x)\n  backward:\n    x: grad * exp(x)"
    (plan,) = planned(text)
    assert not plan.op.entry.gradient_calls and "x" in plan.paths[0].gradients.values
