"""The release's commands, flags and variables. `wheel` is in test_released_packages.py."""

import json
import shutil
import tomllib

import pytest
from release_support import FROZEN, ROOT, committed_project, python

from codegen.cli import main
from runtime.build import Unit, cache_directory, find_nvcc, host_isa, recipes


@pytest.fixture
def opmill(tmp_path, monkeypatch, capsys):
    """Runs a command line in a user's repository, and gives what it printed."""
    monkeypatch.chdir(committed_project(tmp_path))

    def run(line, status=0):
        found, said = main(line.split()), "".join(capsys.readouterr())
        assert found == status, said
        return said

    return run


def test_the_program_is_called_opmill():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["scripts"]["opmill"] == "codegen.cli:main"
    assert {"bench", "test"} <= project["optional-dependencies"].keys()


@pytest.mark.full
def test_commands_that_write_and_check_a_package(opmill, tmp_path):
    shutil.copy("ops.yaml", "mine.yaml")
    for line, folder in [
        ("", "generated"),
        ("build", "generated"),
        ("build mine.yaml --out a", "a"),
        ("generate mine.yaml", "generated_mine"),
        ("generate --out b", "b"),
    ]:
        assert opmill(line).startswith(f"{folder}: 3 ops")
        assert "no mistakes" in opmill(f"check mine.yaml --out {folder}")
    assert "no mistakes" in opmill("check")
    assert "stale" in opmill("check --out elsewhere", status=1)


def test_explain_takes_an_op_a_file_or_both(opmill):
    said = opmill("explain squash")
    assert said.startswith("committed::squash(Tensor x)")
    assert said == opmill("explain ops.yaml squash")
    assert said.strip() in opmill("explain ops.yaml")


def test_test_takes_a_folder_and_passes_options_on(opmill, tmp_path):
    chosen = "-q --junitxml ran.xml -k test_reference_agrees[cpu]"
    opmill(f"test ops.yaml --out tested {chosen}")
    assert 'tests="1"' in (tmp_path / "ran.xml").read_text()
    assert (tmp_path / "tested" / "tests").is_dir()


@pytest.mark.full
def test_bench_heeds_every_flag_on_the_releases_files(tmp_path):
    files = FROZEN / "user_ops.yaml", "--cases", FROZEN / "user_ops.cases.yaml"
    flags = (
        "--op adamw_step --size cache --dtype float32 --mode forward "
        "--peers torch,eager --seconds 0 --device cpu --out timed"
    )
    python("-m", "codegen", "bench", *files, *flags.split(), cwd=tmp_path)
    data = json.loads((tmp_path / "timed" / "user_ops.cases.json").read_text())
    assert {"machine", "summary", "failures"} <= data.keys()
    (result,) = data["results"]
    expected = dict(op="adamw_step", size="cache", dtype="float32", mode="forward")
    assert result.items() >= expected.items()
    assert result["times"].keys() == {"opmill", "_fused_adamw_", "eager"}


@pytest.mark.parametrize(
    "variable, value, shown",
    [
        ("OPMILL_CACHE", "{folder}/own", "{folder}/own/"),
        ("XDG_CACHE_HOME", "{folder}/xdg", "{folder}/xdg/opmill/"),
        ("CXX", "c++ -DMINE", "c++ -DMINE"),
        ("MAX_JOBS", "37", "37 compile jobs"),
        ("CUDA_HOME", "{folder}/toolkit", "{folder}/toolkit/bin"),
        ("CUDA_PATH", "{folder}/toolkit", "{folder}/toolkit/bin"),
    ],
)
def test_doctor_shows_that_a_variable_is_heeded(
    opmill, tmp_path, monkeypatch, variable, value, shown
):
    for stronger in ("OPMILL_CACHE", "CUDA_HOME"):
        monkeypatch.delenv(stronger, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "default"))
    monkeypatch.setenv(variable, value.format(folder=tmp_path))
    assert shown.format(folder=tmp_path) in opmill("doctor")


def test_clean_empties_the_cache(opmill, empty_cache):
    opmill("doctor")
    assert cache_directory().exists()
    opmill("clean")
    assert not any(path.is_file() for path in empty_cache.rglob("*"))


def test_aten_cpu_capability_lowers_the_instruction_set(monkeypatch):
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    assert host_isa() in ("generic", "neon")


@pytest.mark.skipif(find_nvcc() is None, reason="needs nvcc")
def test_torch_cuda_arch_list_picks_the_architectures(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0;9.0+PTX")
    recipe = recipes.recipe_for(Unit(tmp_path / "a.cu", "cuda"), recipes.Tools())
    assert "-gencode=arch=compute_90,code=compute_90" in recipe.command()


@pytest.mark.full
@pytest.mark.parametrize("megabytes, recycles", [("0", False), ("64", True)])
def test_opmill_recycle_mb_switches_recycling(tmp_path, megabytes, recycles):
    # Only the recycler starts results on a huge page.
    code = """
import codegen, torch
ops = codegen.load("ops.yaml")
results = [ops.squash(torch.ones(6 << 18)) for _ in range(2)]
print(all(result.data_ptr() % (2 << 20) == 0 for result in results))
"""
    variables = {"OPMILL_RECYCLE_MB": megabytes, "THP_MEM_ALLOC_ENABLE": "0"}
    said = python("-c", code, cwd=committed_project(tmp_path), **variables)
    assert said == f"{recycles}\n"
