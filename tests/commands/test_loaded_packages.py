"""What `codegen.load` returns outlives its process, and damage to the cache."""

import os
import pickle
import shutil
import sys

import pytest
import torch

import codegen
from codegen import loading

X = torch.tensor([3.0])

MODEL = """
import multiprocessing, torch

class Model(torch.nn.Module):
    def __init__(self):
        import codegen

        super().__init__()
        self.first = codegen.load("ops.yaml").scale
        self.second = codegen.load("ops.yaml").reference.scale

    def forward(self, x):
        return self.second(self.first(x))

def run(model):
    print(model(torch.tensor([3.0])).item())

if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=run, args=[Model()])
    worker.start()
    worker.join()
"""


def test_functions_unpickle_in_a_new_process(project, python):
    text = (project / "ops.yaml").read_text().replace("x * by", "x + by")
    ops = codegen.load("ops.yaml")
    torch.save([ops.scale, ops.reference.scale, codegen.loads(text).scale], "saved.pt")
    code = (
        "import os, torch; file = open('saved.pt', 'rb'); os.chdir('..')\n"
        "print([f(torch.ones(1) * 3).item() for f in torch.load(file, weights_only=False)])"
    )
    assert python("-c", code) == "[6.0, 6.0, 5.0]\n"


@pytest.mark.full
def test_a_spawned_worker_runs_a_model_that_loaded_its_ops_twice(project, python):
    (project / "model.py").write_text(MODEL)
    assert python("model.py").splitlines()[-1] == "12.0"


def test_a_pickle_follows_its_file_or_says_that_it_is_gone(project, tmp_path):
    def forget():
        for name in [n for n in sys.modules if n.startswith("codegen.loaded.")]:
            del sys.modules[name]

    file = tmp_path / "é 1.0_%41.yaml"
    shutil.copy("ops.yaml", file)
    saved = pickle.dumps(codegen.load(file).scale)
    forget()
    file.write_text(file.read_text().replace("x * by", "x + by"))
    assert pickle.loads(saved)(X).item() == 5
    forget()
    file.unlink()
    with pytest.raises(ModuleNotFoundError, match=f"{file}, which is gone"):
        pickle.loads(saved)
    assert codegen.load("ops.yaml").scale is pickle.loads(saved)


@pytest.mark.parametrize(
    "name", ["__init__.py", "csrc/scale.cpu.cpp", "warnings.json", ".opmill-manifest"]
)
@pytest.mark.parametrize("keeps_size", [False, True])
def test_a_damaged_file_of_a_cached_package_is_written_again(project, name, keeps_size):
    package = loading.cached_package(project / "ops.yaml")
    for path in package / name, package / "_ops.py":
        path.write_bytes(bytes(path.stat().st_size * keeps_size))
    assert codegen.load("ops.yaml").scale(X).item() == 6


def test_a_read_only_cache_serves_a_moved_ops_file(project, tmp_path, python):
    codegen.load("ops.yaml")
    moved = shutil.copytree(project, tmp_path / "moved")
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    # Root ignores permissions, so the interpreter refuses for it.
    code = f"""
import codegen, os, sys, torch
from runtime.build import cache_directory
def refuse(event, arguments, cache=str(cache_directory())):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (writes or event == "os.mkdir") and str(arguments[0]).startswith(cache):
        raise OSError(30, "Read-only file system")
sys.addaudithook(refuse)
print(codegen.load({str(moved / "ops.yaml")!r}).scale(torch.ones(1)).item())
"""
    assert python("-c", code, TMPDIR=str(temporary)) == "2.0\n"
    assert not [name for name in os.listdir(temporary) if name.startswith("opmill")]
