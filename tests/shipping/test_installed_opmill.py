import os
import re
import shlex
import shutil
import sys

import pytest
import yaml
from shipping_support import GLOBEX, REPOSITORY, Environment, run

pytestmark = pytest.mark.full


@pytest.fixture
def checkout(tmp_path):
    copy = tmp_path / "checkout"
    ignore = shutil.ignore_patterns("__pycache__")
    for name in ("codegen", "opmill", "runtime", "templates"):
        shutil.copytree(REPOSITORY / name, copy / name, ignore=ignore)
    for name in ("pyproject.toml", "LICENSE", "README.md", ".gitignore"):
        if (REPOSITORY / name).exists():
            shutil.copy(REPOSITORY / name, copy)
    return copy


def from_wheel(checkout):
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    run([sys.executable, "-c", build], cwd=checkout)
    return next(checkout.glob("dist/*.whl"))


def from_git(checkout):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run([*git, *words], cwd=checkout)
    return f"git+{checkout.as_uri()}"


def workflow_commands():
    workflow = yaml.safe_load((REPOSITORY / "examples/github-actions.yml").read_text())
    scripts = (step.get("run", "") for step in workflow["jobs"]["test"]["steps"])
    return [shlex.split(script) for script in scripts if script.startswith("opmill ")]


@pytest.mark.parametrize("requirement", [from_wheel, from_git])
def test_installed_opmill_builds_and_tests_a_users_file(
    tmp_path, checkout, requirement
):
    environment = Environment(tmp_path / "venv")
    environment.install(requirement(checkout))
    shutil.rmtree(checkout)
    project = tmp_path / "project"
    project.mkdir()
    (project / "ops.yaml").write_text(GLOBEX)
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}

    def user(program, *words):
        command = [environment.folder / "bin" / program, *words]
        return run(command, cwd=project, env=variables)

    user("opmill")
    code = """
import generated, opmill, torch
print(opmill.__file__, generated.scaled_norm(torch.ones(1)).item())
"""
    said = user("python", "-c", code)
    assert said == f"{environment.packages}/opmill/__init__.py 3.0\n"
    said = "".join(user(*command) for command in workflow_commands())
    assert re.search(r"\d+ passed", said)
    assert len(list(project.glob("dist/globex-*.whl"))) == 1
