"""What is legal, but surely not meant, gets a warning with its place."""

from pathlib import Path
from textwrap import indent

import pytest
from mistake_support import marked, plans

import codegen
from codegen import cli, loading
from codegen.pipeline import plan_file
from codegen.plan.describe import explain
from codegen.slips import find_slips
from codegen.spec import read_file

ROOT = Path(__file__).parents[2]
BAGS = "w: float[B, S]; ids: index[B, S]; result: float[B, V=n]"
ATTENTION = "q: float[N, D]; k: float[M, D]; v: float[M, E]; result: float[N, E]"


def entry(arguments, compute, tensors="", keys="", results="Tensor"):
    text = f"- func: f({arguments}) -> {results}\n"
    if tensors:
        text += "  tensors:\n" + indent(tensors.replace("; ", "\n"), "    ") + "\n"
    return text + "  compute: |\n" + indent(compute.replace("; ", "\n"), "    ") + keys


SLIPS = [
    (entry("Tensor x, float eps", "x * 2"), "eps", "never read"),
    (entry("Tensor x, Tensor? w", "x * 2"), "w", "never read"),
    (entry("Tensor x, float s", "s = 2; x * s"), "s", "never read"),
    (entry("Tensor x, int d, bool keepdim", "sum(x, d)"), "keepdim", "keepdim=keepdim"),
    (entry("Tensor x", "y = exp(x); x"), "y", "never read"),
    (entry("Tensor x", "y = exp(x); y = x + 1; y"), "y", "never read"),
    (entry("Tensor x", "y = x; y += 1; x"), "y", "never read"),
    (entry("Tensor x, bool b", "if b:;   y = x; x"), "y", "never read"),
    (entry("Tensor x", "a, b = unbind(x, P); a", "x: float[P=2]"), "b", "never read"),
    (entry("Tensor x, float eps", "y = x * x; + eps"), "+ eps", "does not continue"),
    (entry("Tensor x, float eps", "y = x * x; - eps"), "- eps", "does not continue"),
    (entry("Tensor x", "y = x * x; + y"), "+ y", "does not continue"),
    (entry("Tensor x", "norm(x, 1)"), "1", "`p=1` or `dim=1`"),
    (
        entry(
            "Tensor x", "x", keys="\n  backward:\n    x: |\n      g = grad\n      grad"
        ),
        "g",
        "never read",
    ),
    (
        entry("Tensor w, Tensor ids, int n", "2 * scatter_sum(w, V, ids)", BAGS),
        "scatter_sum(w, V, ids)",
        "every position of [B] in `result`",
    ),
    (
        entry(
            "Tensor w, Tensor ids, Tensor(a!) t",
            "t[...] += scatter_sum(w, V, ids)",
            "w: float[B, S]; ids: index[B, S]; t: float[B, V]",
            results="()",
        ),
        "scatter_sum(w, V, ids)",
        "every position of [B] in `t`",
    ),
    (
        entry(
            "Tensor q, Tensor k, Tensor v", "sum(exp(sum(q * k, D)) * v, M)", ATTENTION
        ),
        "sum(q * k, D)",
        "the sum over D is recomputed for every position of [E]",
    ),
]

MEANT = [
    entry("Tensor x, int n", "x", keys="\n  checks:\n    - n > 0"),
    entry("Tensor x, Tensor like", "x", "x: float[]; like: float[N]; result: float[N]"),
    entry("Tensor x, Tensor like", "cast(x, like.dtype)"),
    entry("Tensor x", "a, _ = unbind(x, P); a", "x: float[P=2]"),
    entry("Tensor x", "y = exp(x); -y"),
    entry("Tensor x, bool b", "y = x; if b:;   y = -x; y"),
    entry("Tensor x", "norm(x, -1) + norm(x, dim=-1, p=1)"),
    entry("Tensor i", "(i & 1 == 0) | (0 < (i & 7) < 3)", "i: int32"),
    entry(
        "Tensor w, Tensor ids, int n",
        "gather(scatter_sum(w, V, ids), V, ids), scatter_sum(w, V, ids)",
        "w: float[B, S]; ids: index[B, S]; result1: float[V=n]",
        results="(Tensor, Tensor)",
    ),
    entry(
        "Tensor q, Tensor k", "amax(sum(q * k, D), M)", "q: float[N, D]; k: float[M, D]"
    ),
]


@pytest.mark.parametrize("text, place, words", SLIPS)
def test_a_slip_gets_one_warning_at_its_place(text, place, words):
    (slip,) = find_slips(plans(text))
    assert marked(slip) == place
    assert words in slip.message


@pytest.mark.parametrize("text", MEANT)
def test_what_may_be_meant_gets_no_warning(text):
    assert find_slips(plans(text)) == []


@pytest.mark.parametrize("file", ["ops.yaml", "examples/user_ops.yaml"])
def test_the_shipped_ops_get_no_warning(file):
    assert find_slips(plan_file(read_file(ROOT / file))) == []


def test_explain_shows_a_recomputed_reduction():
    text, _, words = SLIPS[-1]
    assert words in explain(plans(text)[0]).partition("backward")[0]


@pytest.mark.parametrize("command", ["check", "generate"])
def test_commands_warn_and_succeed(command, tmp_path, capsys):
    file = tmp_path / "slip.yaml"
    file.write_text(SLIPS[0][0])
    assert cli.main([command, str(file)]) == 0
    expected = f"{file}:1:27: warning: in f, func: `eps` is never read"
    assert expected in capsys.readouterr().err


def test_load_warns_under_each_name_of_a_cached_file(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "import_package", lambda package, name: package)
    packages = set()
    for name in ("first.yaml", "second.yaml"):
        (tmp_path / name).write_text(SLIPS[0][0])
        with pytest.warns(UserWarning, match=f"{name}:1:27: .*`eps`") as caught:
            packages.add(codegen.load(tmp_path / name))
        assert caught[0].filename == __file__
    assert len(packages) == 1
