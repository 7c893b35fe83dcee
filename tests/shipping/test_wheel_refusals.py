import pytest

from codegen.cli import main


def entry(name):
    return f"- func: {name}(Tensor x) -> Tensor\n  compute: x + 1\n"


@pytest.mark.parametrize(
    "text, options, message",
    [
        (entry("bump"), [], "ops.yaml:1:9: in bump, func: every file shares"),
        (entry("a::one") + entry("custom::two"), [], "write `my_ops::two`"),
        (entry("a::one") + entry("b::two"), [], "several namespaces (a, b)"),
        (entry("opmill::bump"), [], "`opmill` cannot name a wheel"),
        (entry("json::bump"), [], "`json` cannot name a wheel"),
        (entry("a::bump"), ["--name", "Torch"], "`Torch` cannot name a wheel"),
        (entry("a::bump"), ["--name", "my-ops"], "must be a Python name"),
        (entry("a::bump"), ["--name", "../up"], "must be a Python name"),
        (entry("a::bump"), ["--name", "class"], "must be a Python name"),
        (entry("a::bump"), ["--name", ""], "must be a Python name"),
        (entry("a::bump"), ["--layout", "kernels"], "needs a longer name than `a`"),
        (entry("a::bump"), ["--version", "1-0"], "`1-0` is not a version"),
        (entry("a::bump"), ["--version", "1.0\n"], "is not a version"),
    ],
)
def test_bad_name_is_refused_before_anything_is_written(
    tmp_path, monkeypatch, capsys, text, options, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ops.yaml").write_text(text)
    assert main(["wheel", *options]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["ops.yaml"]
