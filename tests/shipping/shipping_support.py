import os
import subprocess
import sys
import sysconfig
import textwrap
import venv
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]

ACME = """
- func: acme::scaled_norm(Tensor x, Tensor weight) -> Tensor
  doc: |
    Scales rows.
    from runtime import nothing
  tensors:
    x: float[..., D]
    weight: param[D]
  compute: x * rsqrt(mean(x * x, D)) * weight
"""

# Another user's op of the same name.
GLOBEX = """
- func: globex::scaled_norm(Tensor x) -> Tensor
  compute: x * 3
"""


def run(command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    """A new virtual environment that borrows this one's packages, but not opmill.

    The editable opmill is found through a `.pth` file, and Python reads those only in an
    environment's own folder.
    """

    def __init__(self, folder):
        self.folder = folder
        venv.create(folder, symlinks=True)
        self.python = folder / "bin" / "python"
        (self.packages,) = folder.glob("lib/python*/site-packages")
        borrowed = folder / "borrowed"
        borrowed.mkdir()
        for entry in Path(sysconfig.get_path("platlib")).iterdir():
            ours = entry.name in ("codegen", "runtime", "templates")
            if not ours and "opmill" not in entry.name:
                (borrowed / entry.name).symlink_to(entry)
        (self.packages / "borrowed.pth").write_text(f"{borrowed}\n")

    def install(self, *requirements):
        pip = [self.python, "-I", "-m", "pip", "install", "--disable-pip-version-check"]
        run([*pip, "--no-index", "--no-build-isolation", *requirements])

    def run_bare(self, code, **variables):
        """With no compiler, no cache and nothing of the checkout within reach."""
        variables = {"PATH": os.devnull, "HOME": os.devnull, **variables}
        command = [self.python, "-I", "-c", textwrap.dedent(code)]
        return run(command, env=variables, cwd=self.folder)


def make_wheel(folder, text, *options, instances=0):
    (folder / "ops.yaml").write_text(text)
    command = [sys.executable, "-m", "codegen", "wheel", folder / "ops.yaml"]
    variables = os.environ | {"OPMILL_INSTANCES": str(instances)}
    run([*command, "--out", folder / "dist", *options], cwd=REPOSITORY, env=variables)
    (wheel,) = (folder / "dist").iterdir()
    return wheel
