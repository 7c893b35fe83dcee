import shutil
import subprocess
import sys
import zipfile

from build_workshop import REPOSITORY, write

PACKAGES = ("codegen", "opmill", "runtime", "templates")


def test_wheel_holds_every_file_of_the_packages_and_no_other(tmp_path):
    checkout = tmp_path / "checkout"
    ignore = shutil.ignore_patterns("__pycache__", ".*")
    for name in PACKAGES:
        shutil.copytree(REPOSITORY / name, checkout / name, ignore=ignore)
    expected = {
        str(p.relative_to(checkout)) for p in checkout.rglob("*") if p.is_file()
    }
    for name in ("pyproject.toml", "LICENSE"):
        shutil.copy(REPOSITORY / name, checkout)
    for name in ("README.md", "generated/__init__.py", "runtime/__pycache__/a.pyc"):
        write(checkout / name, "")

    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=checkout, check=True)

    (wheel,) = checkout.glob("dist/opmill-*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name for name in names if ".dist-info/" not in name} == expected
