"""`--layout kernels`, as Hugging Face's package loads it."""

import json

import pytest
from shipping_support import GLOBEX, Environment

from codegen.cli import main
from codegen.wheel.kernels_layout import write_folder
from codegen.wheel.naming import WheelError

FILES = {"__init__.py": b"ANSWER = 1\n", "_runtime/native.py": b""}


@pytest.mark.full
def test_get_local_kernel_loads_it_offline_with_no_opmill(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")
    monkeypatch.setattr("codegen.wheel.libraries.usual_keys", lambda *_, **__: [])
    (tmp_path / "ops.yaml").write_text(GLOBEX)
    assert main(["wheel", "--layout", "kernels", "--name", "My_Ops"]) == 0
    (variant,) = tmp_path.glob("dist/My_Ops/build/*")
    code = f"""
        import pathlib, torch, kernels
        folder = pathlib.Path({str(tmp_path / "dist" / "My_Ops")!r})
        ops = kernels.get_local_kernel(folder, backend={"cpu" if "-cpu-" in variant.name else None!r})
        x = torch.ones(2, requires_grad=True)
        y = ops.scaled_norm(x)
        print(y.tolist(), torch.autograd.grad(y.sum(), x)[0].tolist())
        (loaded,) = kernels.get_loaded_kernels()
        print(loaded.metadata.name, "binding.so" in open("/proc/self/maps").read())
    """
    user = Environment(tmp_path / "venv")
    # The second time, the folder also holds Python's bytecode.
    for _ in range(2):
        said = user.run_bare(code, HF_HUB_OFFLINE="1")
        assert said == "[3.0, 3.0] [3.0, 3.0]\nmy-ops True\n"


def test_a_new_build_replaces_its_own_variant_and_no_other(tmp_path):
    write_folder(tmp_path, "acme", "1.0", "13.0", FILES)
    write_folder(tmp_path, "acme", "1.0", None, FILES | {"gone.py": b""})
    folder = write_folder(tmp_path, "acme", "2.1rc1", None, FILES)
    cpu, cuda = sorted((folder / "build").iterdir())
    assert "-cpu-" in cpu.name and "-cu130-" in cuda.name
    assert not (cpu / "gone.py").exists()
    new, old = (json.loads((v / "metadata.json").read_text()) for v in (cpu, cuda))
    assert (new["version"], old["version"]) == (2, 1) and new["id"] != old["id"]


def test_a_variant_that_another_tool_built_is_left_alone(tmp_path):
    folder = write_folder(tmp_path, "acme", "1.0", None, {"__init__.py": b"theirs"})
    with pytest.raises(WheelError, match="was not written by opmill"):
        write_folder(tmp_path, "acme", "1.0", None, FILES)
    assert [p.read_bytes() for p in folder.glob("build/*/__init__.py")] == [b"theirs"]
