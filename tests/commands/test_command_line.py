"""The commands, as a user runs them in a folder of their own."""

import shutil
import sys
from importlib import metadata
from pathlib import Path

import pytest
import torch

import codegen

ROOT = Path(__file__).parents[2]
CALL = "import torch, {0}; print({0}.scale(torch.ones(2)).tolist())"


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.full
def test_a_read_only_install_builds_and_tests_beside_the_users_folders(
    project, python, snapshot, tmp_path
):
    toolkit = tmp_path / "install"
    for name in ("codegen", "runtime", "templates"):
        shutil.copytree(ROOT / name, toolkit / name)
    for name in ("templates", "tests"):
        (project / name).mkdir()
        (project / name / "__init__.py").write_text("raise SystemExit('mine')\n")
    (project / "tests" / "conftest.py").write_text("raise SystemExit('mine')\n")
    # Root writes whatever the permissions say, so the files are compared as well.
    before, paths = snapshot(toolkit), [toolkit, *toolkit.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    try:
        assert "generated: built" in python("-m", "codegen", toolkit=toolkit)
        assert python("-c", CALL.format("generated"), toolkit=toolkit) == "[2.0, 2.0]\n"
        said = python("-m", "codegen", "test", "--collect-only", "-q", toolkit=toolkit)
        assert "scale" in said
    finally:
        for path in paths:
            path.chmod(0o755)
    assert snapshot(toolkit) == before


def test_a_mistake_gives_status_1_no_traceback_and_an_untouched_tree(
    project, opmill, python, snapshot
):
    opmill("generate")
    before = snapshot("generated")
    edit(project / "ops.yaml", "x * by", "xx * byy")
    said = python("-m", "codegen", status=1)
    assert [line.split(": ")[0] for line in said.splitlines()[::3]] == [
        "ops.yaml:2:12",
        "ops.yaml:2:17",
    ]
    for command in (["generate"], ["check"], ["test"], ["explain", "scale"]):
        assert opmill(*command, status=1) == said
    assert snapshot("generated") == before


@pytest.mark.full
def test_only_a_tree_to_commit_needs_the_formatters(project, opmill, monkeypatch):
    installed = metadata.version

    def version(name):
        if name in ("black", "clang-format"):
            raise metadata.PackageNotFoundError(name)
        return installed(name)

    monkeypatch.setattr(metadata, "version", version)
    for module in ("black", "clang_format"):
        monkeypatch.setitem(sys.modules, module, None)
    assert codegen.load("ops.yaml").scale(torch.ones(2)).tolist() == [2, 2]
    assert "note    formatters black is missing" in opmill("doctor")
    assert "black is missing" in opmill("generate", status=1)
    assert not (project / "generated").exists()


def test_a_missing_file_is_named(project, opmill):
    assert "nope.yaml:1:1: cannot read the file" in opmill(
        "check", "nope.yaml", status=1
    )


def test_only_changed_files_are_rewritten(project, opmill, snapshot):
    with open("ops.yaml", "a") as file:
        file.write("- func: commands::other(Tensor x) -> Tensor\n  compute: -x\n")
    opmill("generate")
    before = snapshot("generated")
    assert opmill("generate") == "generated: 2 ops, 0 files changed\n"
    assert snapshot("generated") == before
    edit(project / "ops.yaml", "-x", "exp(x)")
    opmill("generate")
    after = snapshot("generated")
    written = {name for name in after if after[name] != before[name]}
    assert written == {name for name in after if after[name][0] != before[name][0]}
    assert {"csrc/other.cu", "csrc/other.cpu.cpp"} <= written
    assert not [name for name in written if "scale" in name or "binding" in name]


def test_check_passes_a_file_that_was_never_built(project, opmill):
    assert opmill("check") == "ops.yaml: 1 op, no mistakes\n"
    (project / "generated" / "__pycache__").mkdir(parents=True)
    assert opmill("check") == "ops.yaml: 1 op, no mistakes\n"
    (line,) = opmill("check", "--out", "asked_for", status=1).splitlines()
    assert "holds no package; run `opmill generate ops.yaml --out asked_for`" in line


def test_check_fails_until_the_tree_is_generated_again(project, opmill):
    opmill("generate")
    assert opmill("check") == "ops.yaml: 1 op, no mistakes\n"
    edit(project / "ops.yaml", "x * by", "x / by")
    assert "csrc/scale.cu" in opmill("check", status=1)


def test_another_file_gets_a_folder_of_its_own(project, opmill):
    shutil.copy("ops.yaml", "my ops.yaml")
    assert "no mistakes" in opmill("check", "my ops.yaml")
    opmill("generate", "my ops.yaml")
    assert [path.name for path in project.glob("gen*")] == ["generated_my_ops"]


@pytest.mark.parametrize("out", [".", "mine", "../my_project/a/b"])
def test_the_users_files_in_the_folder_survive(project, opmill, snapshot, out):
    for name in ("notes.txt", "tests/test_mine.py", "csrc/mine.cu"):
        (project / out / name).parent.mkdir(parents=True, exist_ok=True)
        (project / out / name).write_text("mine")
    before = snapshot(project)
    opmill("generate", "--out", out)
    opmill("check", "--out", out)
    assert snapshot(project).items() > before.items()


def test_a_users_own_package_called_generated_is_refused(project, opmill, snapshot):
    (project / "generated").mkdir()
    (project / "generated" / "__init__.py").write_text("MINE = 1\n")
    before = snapshot(project)
    assert "generated/__init__.py" in opmill("generate", status=1)
    assert snapshot(project) == before


@pytest.mark.parametrize("out", ["runtime", "lib/torch", "ops.yaml"])
def test_a_folder_that_cannot_be_the_package_is_refused(project, opmill, out):
    assert Path(out).name in opmill("generate", "--out", out, status=1)
    assert [path.name for path in project.iterdir()] == ["ops.yaml"]


@pytest.mark.full
def test_a_folder_that_import_cannot_spell_builds_with_a_note(project, opmill):
    said = opmill("build", "--out", "my öps.v2")
    assert "`import` cannot spell `my öps.v2`" in said and "built" in said


@pytest.mark.full
def test_the_output_depends_on_no_hash_seed_or_folder(project, python, snapshot):
    files = [ROOT / "ops.yaml", ROOT / "examples" / "user_ops.yaml"]
    trees = []
    for seed in ("1", "2"):
        folder = project / f"seed {seed}"
        folder.mkdir()
        (folder / "ops.yaml").write_text("".join(file.read_text() for file in files))
        python("-m", "codegen", "generate", folder / "ops.yaml", PYTHONHASHSEED=seed)
        trees.append({name: data for name, (data, _) in snapshot(folder).items()})
    assert trees[0] == trees[1]


def test_doctor_and_clean_name_the_cache(project, opmill, empty_cache):
    opmill("generate")
    assert str(empty_cache) in opmill("doctor")
    assert any(path.is_file() for path in empty_cache.rglob("*"))
    opmill("clean")
    assert not any(path.is_file() for path in empty_cache.rglob("*"))
    assert (project / "generated" / "__init__.py").exists()


def test_explain_shows_stages_passes_and_saved_tensors(opmill):
    lines = opmill("explain", ROOT / "ops.yaml", "opmill::rms_norm").splitlines()
    assert {
        "forward: 1 stage, 2 passes",
        "  forward_0 reduces [D] for each of [...]",
        "    pass 1    reads self; takes 1 sum",
        "  to differentiate weight  self",
    } <= set(lines)


def test_explain_shows_each_schedule_and_on_request_the_passes(opmill):
    said = opmill("explain", ROOT / "ops.yaml", "rms_norm")
    assert "    CPU       blocked, lanes along [...], for rows of up to 16" in said
    assert "    or        lanes along or across rows" in said
    assert "holds self in registers, for rows of up to 16,384" in said
    longer = opmill("explain", ROOT / "ops.yaml", "rms_norm", "--passes")
    assert longer.startswith("formula:") and longer.endswith(said)


def test_explain_spells_each_paths_condition(opmill):
    said = opmill("explain", ROOT / "ops.yaml", "batch_norm")
    assert "when training and running_mean is not None and size(N, S) > 0:" in said
    assert "when not training:" in said and "backward: as above" in said


def test_explain_takes_a_file_alone_and_suggests_an_op(project, opmill):
    assert opmill("explain", "ops.yaml") == opmill("explain", "scale")
    assert "did you mean `scale`?" in opmill("explain", "scael", status=1)
