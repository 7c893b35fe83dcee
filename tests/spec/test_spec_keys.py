import math
import pickle
import re
from pathlib import Path

import pytest
from spec_support import assert_refused, entry_of, mistake_in, op

from codegen.errors import SpecError, Text
from codegen.spec import read_file, read_text
from codegen.spec.model import Axis, Distribution, Dots, Group, Star


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "kernel.cpp").touch()
    return tmp_path.resolve()


@pytest.mark.parametrize(
    "declaration, pattern",
    [
        ("bool", None),
        ("param[]", ()),
        ("float[N?, C?]", (Axis(Text("N"), True), Axis(Text("C"), True))),
        (
            "index[*S, O = max(n, 2) + 1]",
            (Star(Text("S")), Axis(Text("O"), size=Text("max(n, 2) + 1"))),
        ),
        (
            "float[..., (H=2, D)]",
            (Dots(), Group((Axis(Text("H"), size=Text("2")), Axis(Text("D"))))),
        ),
    ],
)
def test_patterns_are_read(declaration, pattern):
    assert entry_of(op(f"tensors:\n  x: {declaration}")).tensors["x"].pattern == pattern


@pytest.mark.parametrize(
    "lines, place, words",
    [
        ("x: flaot[N]", "flaot", "did you mean `float`"),
        ("x: half", "half", "did you mean `float16`"),
        ("x: acc[N]", "acc", "only a result"),
        ("x: [N, D]", "[", "needs a class"),
        ("x: [*B, D]", "[", "needs a class"),
        ("x: float[N", "", "expected `,` or `]`"),
        ("x: float[N, 4]", "4", "`Name=4`"),
        ("x: float[N+1]", "+", "needs a name"),
        ("x: float[N=]", "]", "a size"),
        ("x: float[*S, ...]", "...", "at most one"),
        ("x: float[N, (N, K)]", "N", "twice"),
        ("x: float[N?, ...]", "N", "cannot share"),
        ("x: float[*S, N?]", "N", "cannot share"),
        ("x: float[N?=2]", "N", "cannot be tied"),
        ("x: float[(N?, K)]", "N", "inside a group"),
        ("x: float[(*S, K)]", "*", "single axes"),
        ("x: float[()]", ")", "axis name"),
        ("x: float[\u2026, D]", "\u2026", "three dots"),
        ("x: float[S]\n  y: float[*S]", "S", "`*S` in another"),
        ("x: float[result]", "result", "name of a result"),
        ("x: float[None]", "None", "keyword"),
        ("n: float", "n", "only tensors"),
        ("reslt: float", "reslt", "did you mean `result`"),
        ("x: float\n  x: bool", "x", "first given on line 4"),
    ],
)
def test_a_bad_declaration_is_explained(lines, place, words):
    assert_refused(op(f"tensors:\n  {lines}"), place, words)


def test_checks_keep_their_order_and_messages():
    entry = entry_of(op("""
        checks:
          - n > 0
          - n < 9: too many
          - "n != 5: not: five"
          - mode == "a:b"
        """))
    assert [(check.condition.value, check.message) for check in entry.checks] == [
        ("n > 0", None),
        ("n < 9", "too many"),
        ("n != 5", "not: five"),
        ('mode == "a:b"', None),
    ]


SAMPLED = "f(Tensor x, Tensor i, float eps, int? k, bool b, str s, Scalar p, int[] d) -> Tensor"
DECLARED = "tensors:\n  x: float[*S, N]\n  i: index\nsamples:\n  "


@pytest.mark.parametrize(
    "name, values, expected",
    [
        ("eps", "[1e-5, 1, -.inf, inf]", (1e-5, 1.0, -math.inf, math.inf)),
        ("eps", "0.5", (0.5,)),
        ("k", "[null, None, -1, 1_000]", (None, None, -1, 1000)),
        ("b", "[true, False, on, no]", (True, False, True, False)),
        ("s", "[no, on, none, 1.10, 'None']", ("no", "on", "none", "1.10", "None")),
        ("p", "[1, 1.0, true]", (1, 1.0, True)),
        ("d", "[[], [0, -1]]", ((), (0, -1))),
        ("N", "[0, 7]", (0, 7)),
        ("x", "uniform(-1e-3, 2)", Distribution("uniform", -0.001, 2)),
        ("i", "integers(0, 5)", Distribution("integers", 0, 5)),
    ],
)
def test_samples_are_read_by_the_type_of_their_argument(name, values, expected):
    samples = entry_of(op(f"{DECLARED}{name}: {values}", SAMPLED)).samples
    assert repr(samples[name]) == repr(expected)


@pytest.mark.parametrize(
    "line, place, words",
    [
        ("k: [1.5]", "1.5", "an integer"),
        ("eps: [on]", "on", "a number"),
        ("eps: [None]", "None", "not optional"),
        ("eps: []", "[", "at least one"),
        ("b: [2]", "2", "`true` or `false`"),
        ("d: [0, 1]", "0", "a list for each"),
        ("N: [-1]", "-1", "a size"),
        ("S: [1]", "S", "any number of axes"),
        ("epss: [1]", "epss", "did you mean `eps`"),
        ("x: [1, 2]", "[", "for a tensor"),
        ("x: unifrom(0, 1)", "unifrom", "did you mean `uniform`"),
        ("x: uniform(1)", "uniform(1)", "two numbers"),
        ("x: uniform(2, 1)", "uniform(2, 1)", "a <= b"),
        ("x: normal(0, -1)", "-1", "negative"),
        ("i: uniform(0, 1)", "uniform", "`integers(a, b)`"),
        ("i: integers(0, 1.5)", "1.5", "an integer"),
        ("i: integers(1, 1)", "integers(1, 1)", "a < b"),
    ],
)
def test_a_bad_sample_is_explained(line, place, words):
    assert_refused(op(DECLARED + line, SAMPLED), place, words)


@pytest.mark.parametrize(
    "name, autogen, expected",
    [
        ("f", "[f.out, f_]", ("out", True)),
        ("f", "f_", (None, True)),
        ("f.Scalar", "f.Scalar_out, f_.Scalar", ("Scalar_out", True)),
        ("f.Scalar", "[f.out]", ("out", False)),
    ],
)
def test_autogen_names_the_variants(name, autogen, expected):
    entry = entry_of(op(f"autogen: {autogen}", f"{name}(Tensor x) -> Tensor"))
    assert (entry.out_variant, entry.inplace_variant) == expected


@pytest.mark.parametrize(
    "func, variant, words",
    [
        ("f(Tensor x) -> Tensor", "g.out", "expected `f.out` or `f_`"),
        ("f(Tensor(a!) x) -> Tensor", "f.out", "writes"),
        ("f(Tensor x) -> ()", "f.out", "no result"),
        ("f(Tensor x, Tensor out) -> Tensor", "f.out", "rename"),
        ("f(Tensor x) -> (Tensor, Tensor)", "f_", "one result"),
        ("f(int n, Tensor x) -> Tensor", "f_", "first argument"),
        ("f(Tensor? x) -> Tensor", "f_", "first argument"),
        ("f() -> Tensor", "f_", "first argument"),
    ],
)
def test_a_variant_that_cannot_exist_is_refused(func, variant, words):
    assert_refused(op(f"autogen: [{variant}]", func), variant, words)


@pytest.mark.parametrize(
    "keys, place, words",
    [
        ("tensor:\n  x: bool", "tensor", "did you mean `tensors`"),
        ("tensors:\nx: bool", "x", "indent it further"),
        ("compute: y", "compute", "first given on line 2"),
        ("calling: BOXED", "BOXED", "did you mean `boxed`"),
        ("calling: boxd", "boxd", "did you mean `boxed`"),
        ("checks:\n  -n > 0", "-", "space after"),
        ("reference: x +* y", "*", "one Python expression"),
        ("reference: x; y", ";", "one Python expression"),
        ("reference: (yield x)", "y", "one Python expression"),
        ("reference: f'\u00e9' and troch.abs(x)", "troch", "did you mean `torch`"),
        ("backward:\n  xx: grad", "xx", "did you mean `x`"),
        ("backward:\n  x, y: grad", "x, y", "line of its own"),
        ("backward:\n  n: grad", "n", "no gradient"),
        ("tensors:\n  y: index\nbackward:\n  y: grad", "y", "no gradient"),
        ("tensors:\n  y: bool\nbackward:\n  y: grad", "y", "no gradient"),
        ("dispatch:\n  CPU: k", "dispatch", "needs `sources`"),
        ("sources: [kernel.cpp]", "sources", "needs `dispatch`"),
        ("dispatch:\n  cpu: k\nsources: kernel.cpp", "cpu", "did you mean `CPU`"),
        ("dispatch:\n  MPS: k\nsources: kernel.cpp", "MPS", "`CPU` and `CUDA`"),
        ("dispatch:\n  CPU: k<int>\nsources: kernel.cpp", "k<int>", "C++ function"),
        ("dispatch:\n  CPU: k(); g\nsources: kernel.cpp", "k(); g", "C++ function"),
        ("dispatch:\n  CPU: k\nsources: kernal.cpp", "kernal.cpp", "`kernel.cpp`"),
        ("dispatch:\n  CPU: k\nsources: kernel.h", "kernel.h", ".cpp or .cu"),
        ("structured: True", "structured", "structured kernels"),
        ("structured_delegate: f.out", "structured_delegate", "`autogen`"),
        ("tags: [core, nondeterministic_seeded]", "nondeterministic_seeded", "torch"),
    ],
)
def test_a_bad_key_is_explained(keys, place, words, directory):
    assert_refused(op(keys), place, words, directory)


def test_harmless_keys_of_native_functions_change_nothing():
    pasted = "variants: function, method\ndevice_check: NoCheck  # TensorIterator\ntags: [core, pointwise]"
    assert entry_of(op(pasted)) == entry_of(op())


def test_a_reference_may_bind_names_and_use_builtins():
    reference = "sum((lambda t: t * i)(x) for i in range(n))"
    assert entry_of(op(f"reference: '{reference}'")).reference.value == reference


def test_grad_is_refused_as_a_name_only_beside_backward():
    func = "f(Tensor x, Tensor grad) -> Tensor"
    assert entry_of(op(func=func)).backward == {}
    assert_refused(op("backward:\n  x: grad", func), "grad", "incoming gradient")


def test_an_op_needs_compute_or_dispatch():
    assert "needs `compute`" in mistake_in(op(compute=None)).message
    assert_refused(op("comptue: x", compute=None), "comptue", "did you mean `compute`")


def test_without_compute_every_result_needs_a_pattern(directory):
    keys = "dispatch:\n  CPU, CUDA: ::my::k\nsources: [kernel.cpp]\ntensors:\n  result: float"
    assert_refused(op(keys, compute=None), "float", "class and a pattern", directory)
    entry = entry_of(op(keys + "[...]", compute=None), directory)
    assert entry.dispatch == {"CPU": "my::k", "CUDA": "my::k"}


def test_sources_are_absolute_and_relative_to_the_file(directory, monkeypatch):
    (directory / "sub").mkdir()
    text = op("dispatch:\n  CPU: k\nsources: [../kernel.cpp]")
    (directory / "sub" / "ops.yaml").write_text(text)
    monkeypatch.chdir(directory)
    (entry,) = read_file(Path("sub/ops.yaml")).entries
    assert entry.sources == (directory / "kernel.cpp",)


@pytest.mark.parametrize(
    "first, keys, second, words",
    [
        ("f", "", "custom::f", "already defined on line 1"),
        ("a::f", "", "b::f", "Python function `f`"),
        ("f.x", "", "f_x", "Python function `f_x`"),
        ("f", "autogen: f.out", "f_out", "Python function `f_out`"),
        ("f", "autogen: f_", "f_", "already defined on line 3"),
    ],
)
def test_two_ops_cannot_share_a_name(first, keys, second, words):
    rest = "(Tensor x) -> Tensor"
    text = op(keys, first + rest) + op(func=second + rest)
    assert words in mistake_in(text).message
    assert len(read_text(text).entries) == 1


def test_one_run_finds_every_mistake_and_keeps_the_sound_entries():
    file = read_text(
        op("calling: no\ntensors:\n  x: flaot", "a(Tensor x, Tensor?[] y) -> int")
        + op("doc: note: broken YAML", "b() -> Tensor")
        + op("doc: fine", "c() -> Tensor")
        + op("doc: 'never closed", "d() -> Tensor")
        + op("dco: typo", "e() -> Tensor")
    )
    assert [m.location.line for m in file.mistakes] == [1, 1, 3, 5, 8, 14, 17]
    assert [entry.signature.name for entry in file.entries] == ["c"]


def test_a_mistake_shows_its_place_op_key_and_line():
    assert str(mistake_in(op("tensors:\n  x: flaot[N]"))) == (
        "ops.yaml:4:8: in f, tensors: unknown class `flaot`; did you mean `float`?\n"
        "    x: flaot[N]\n"
        "       ^^^^^"
    )


def test_a_long_line_is_cut_around_its_marker():
    text = op("reference: " + "x" + " " * 5000 + "+ wrong" + " " * 5000 + "+ x")
    _, line, marker = str(mistake_in(text)).split("\n")
    assert len(line) < 300
    assert line[slice(*re.search(r"\^+", marker).span())] == "wrong"


def test_spec_error_survives_pickling():
    error = SpecError([mistake_in(op("calling: no"))])
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
