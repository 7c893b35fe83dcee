"""What the release wrote into users' repositories and wheels keeps working."""

import subprocess
import zipfile

import pytest
from release_support import CHECK_COMMITTED, ROOT, committed_project, python

from codegen.cli import main

RELEASE = "0582aa9"


@pytest.fixture
def project(tmp_path):
    return committed_project(tmp_path)


def test_a_committed_tree_imports_and_gives_right_values(project):
    python("-c", f"import generated as ops\n{CHECK_COMMITTED}", cwd=project)


@pytest.mark.parametrize(
    "chosen",
    [
        "cpu and (variant or gradient or derivative or opcheck)",
        pytest.param("", marks=pytest.mark.full, id="all"),
    ],
)
def test_a_committed_tree_passes_its_own_tests(project, chosen):
    said = python("-m", "pytest", "generated/tests", "-k", chosen, cwd=project)
    assert " passed" in said and " skipped" not in said


def test_generate_upgrades_a_committed_tree_in_place(project):
    def files(folder):
        paths = filter(lambda path: path.is_file(), folder.rglob("*"))
        return {path.relative_to(folder): path.read_bytes() for path in paths}

    file = project / "ops.yaml"
    # Without one op, whose files only the release's manifest can tell to remove.
    file.write_text(file.read_text().rpartition("- func")[0])
    assert main(["check", str(file)]) == 1
    assert main(["generate", str(file)]) == main(["check", str(file)]) == 0
    assert main(["generate", str(file), "--out", str(project / "fresh")]) == 0
    assert files(project / "generated") == files(project / "fresh")


@pytest.mark.full
def test_a_wheel_of_the_release_loads_beside_new_packages(project):
    git = ["git", "archive", RELEASE, "codegen", "runtime", "templates"]
    archive = subprocess.run(git, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {RELEASE} in the git history")
    release = project / "release"
    release.mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=release, check=True)
    # The release formats a wheel's Python, which changes nothing that runs.
    formatting = release / "codegen/emit/formatting.py"
    formatting.write_text(formatting.read_text() + "\n_FORMATTERS = ()\n")
    for name, toolkit in ("old", release), ("new", ROOT):
        wheel = f"wheel ops.yaml --name {name} --version 1.2.0 --out wheels"
        python("-m", "codegen", *wheel.split(), cwd=project, toolkit=toolkit)
        (path,) = project.glob(f"wheels/{name}-1.2.0-*.whl")
        zipfile.ZipFile(path).extractall(project)
    # All three define the same ops, so each call takes them over from the last.
    loads = ["import old as ops", "ops = codegen.load('ops.yaml')", "import new as ops"]
    for order in loads, loads[::-1]:
        steps = (f"{load}\n{CHECK_COMMITTED}" for load in order * 2)
        python("-c", "import codegen\n" + "".join(steps), cwd=project)
