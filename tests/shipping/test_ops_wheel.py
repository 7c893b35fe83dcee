import base64
import csv
import hashlib
import os
import platform
import re
import sys
import zipfile

import pytest
import torch
from shipping_support import ACME, GLOBEX, REPOSITORY, Environment, make_wheel, run

from runtime.build import find_nvcc, host_isa

pytestmark = pytest.mark.full

HAS_CUDA = torch.version.cuda is not None and find_nvcc() is not None

CHECK_ACME = """
import acme, torch
x, weight = torch.randn(5, 77, requires_grad=True), torch.randn(77)
found, right = acme.scaled_norm(x, weight), torch.rms_norm(x, [77], weight, 0.0)
torch.testing.assert_close(found, right)
torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (found, right)))
"""


@pytest.fixture(scope="module")
def acme_wheel(tmp_path_factory):
    """With the first of the usual instances: float32, in inference."""
    folder = tmp_path_factory.mktemp("acme")
    return make_wheel(folder, ACME, "--version", "1.2.0", instances=1)


@pytest.fixture(scope="module")
def customer(tmp_path_factory, acme_wheel):
    environment = Environment(tmp_path_factory.mktemp("a customer's") / "venv")
    environment.install(acme_wheel)
    return environment


def test_ops_run_with_no_opmill_and_no_compiler(customer):
    customer.run_bare(CHECK_ACME + """
import importlib.util, shutil
assert not any(map(importlib.util.find_spec, ["codegen", "runtime", "templates"]))
assert not any(map(shutil.which, ["c++", "g++", "nvcc", "ninja"]))
assert "from runtime import nothing" in acme.scaled_norm.__doc__
assert torch.ops.acme.scaled_norm(x.to("meta"), weight.to("meta")).shape == (5, 77)
torch.testing.assert_close(torch.vmap(acme.scaled_norm, (0, None))(x, weight), right)
""")


@pytest.mark.parametrize("capability", ["", "avx2", "default"])
def test_instruction_set_is_picked_at_load_time(customer, capability, monkeypatch):
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", capability)
    variables = {"ATEN_CPU_CAPABILITY": capability} if capability else {}
    code = CHECK_ACME + "print(open('/proc/self/maps').read())"
    lines = customer.run_bare(code, **variables).splitlines()
    loaded = {line.rpartition("/")[2] for line in lines if "/acme/" in line}
    kernels = {name.split(".")[1] for name in loaded - {"host.so", "binding.so"}}
    assert kernels == {host_isa()}


def test_a_usual_call_has_an_instance_and_any_other_the_general_one(customer):
    said = customer.run_bare("""
        import acme, torch
        for dtype in torch.float64, torch.float32:
            x, weight = torch.randn(5, 77, dtype=dtype), torch.randn(77, dtype=dtype)
            right = torch.rms_norm(x, [77], weight, 0.0)
            torch.testing.assert_close(acme.scaled_norm(x, weight), right)
            print(".instances.so" in open("/proc/self/maps").read())
    """)
    assert said.split() == ["False", "True"]


def test_another_torch_is_refused_with_both_versions(customer):
    message = customer.run_bare("""
        import torch
        torch.__version__ = "2.99.0+cpu"
        try:
            import acme
        except ImportError as error:
            print(error)
    """)
    release = torch.__version__.partition("+")[0]
    assert f"acme was built for torch {release}, but torch 2.99.0+cpu is" in message
    assert f"pip install torch=={release}" in message


def test_request_for_cuda_loads_the_kernels_or_says_why_not(customer):
    # The host asks so on an op's first CUDA tensor.
    said = customer.run_bare("""
        import acme, torch
        try:
            torch.ops._opmill.request(0, "cuda")
            print(open("/proc/self/maps").read())
        except RuntimeError as error:
            print(error)
    """)
    without = "scaled_norm: acme was built without CUDA kernels"
    assert ("scaled_norm.cuda.so" if HAS_CUDA else without) in said


@pytest.mark.skipif(not HAS_CUDA, reason="needs nvcc and a CUDA build of torch")
def test_cuda_kernels_are_for_the_gpus_that_torch_supports(customer):
    (library,) = customer.packages.glob("acme/**/scaled_norm.cuda.so")
    held = set(re.findall(rb"-arch (sm_\d+)", library.read_bytes()))
    assert held == set(re.findall(rb"sm_\d+", torch._C._cuda_getArchFlags().encode()))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_ops_run_on_a_gpu(customer):
    variables = {k: v for k, v in os.environ.items() if k.startswith(("LD_", "CUDA_V"))}
    code = "import torch\ntorch.set_default_device('cuda')" + CHECK_ACME
    customer.run_bare(code, **variables)


def test_libraries_name_no_folder_of_the_build_machine(customer):
    libraries = list(customer.packages.glob("acme/**/*.so"))
    assert len(libraries) >= (3 if platform.machine() == "x86_64" else 1)
    for library in libraries:
        lines = run(["readelf", "--dynamic", library]).splitlines()
        needed = [line for line in lines if "(NEEDED)" in line]
        assert needed and not any("/" in line for line in needed)
        assert not [line for line in lines if "(RPATH)" in line or "(RUNPATH)" in line]


def test_auditwheel_confirms_the_manylinux_tag(acme_wheel, tmp_path):
    tag = acme_wheel.stem.removeprefix("acme-1.2.0-py3-none-")
    assert re.fullmatch(rf"manylinux_2_\d+_{platform.machine()}", tag)
    # With no patcher it fails on a library that it would have to copy in.
    repair = [sys.executable, "-m", "auditwheel", "repair", "--patcher", "none"]
    for name in ("libtorch*", "libc10*", "libgomp*", "libcudart*"):
        repair += ["--exclude", name]
    run([*repair, "--plat", tag, "--wheel-dir", tmp_path, acme_wheel])
    assert [path.name for path in tmp_path.iterdir()] == [acme_wheel.name]


def test_record_and_metadata_describe_the_wheel(acme_wheel):
    tag = acme_wheel.stem.removeprefix("acme-1.2.0-")
    archive = zipfile.ZipFile(acme_wheel)
    assert f"Tag: {tag}\n" in archive.read("acme-1.2.0.dist-info/WHEEL").decode()
    record = archive.read("acme-1.2.0.dist-info/RECORD").decode().splitlines()
    rows = list(csv.reader(record))
    assert [row[0] for row in rows] == archive.namelist()
    for name, digest, size in rows[:-1]:
        data = archive.read(name)
        listed = base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=")
        assert (listed, int(size)) == (hashlib.sha256(data).digest(), len(data))
    metadata = archive.read("acme-1.2.0.dist-info/METADATA").decode().splitlines()
    required = [line for line in metadata if line.startswith("Requires-Dist")]
    assert required == [f"Requires-Dist: torch=={torch.__version__.partition('+')[0]}"]
    licence = (REPOSITORY / "LICENSE").read_bytes()
    assert archive.read("acme/_runtime/LICENSE") == licence


@pytest.mark.parametrize(
    "order", ["acme, generated, theirs", "generated, theirs, acme"]
)
def test_two_wheels_load_beside_each_other_and_generated(
    customer, tmp_path_factory, order
):
    if not (customer.packages / "theirs").exists():
        folder = tmp_path_factory.mktemp("globex")
        customer.install(make_wheel(folder, GLOBEX, "--name", "theirs"))
    code = f"""
import sys
sys.path.append({str(customer.packages)!r})
import {order}
{CHECK_ACME}
import runtime
x = x.detach()
assert torch.equal(theirs.scaled_norm(x), x * 3)
# The emulator is loaded through the callback that all three share.
with runtime.emulate() as report:
    torch.testing.assert_close(generated.rms_norm(x, weight, 0.0), right)
assert report.launches
"""
    run([sys.executable, "-c", code], cwd=REPOSITORY)


def test_hand_written_kernels_ship_too(customer, tmp_path):
    source = REPOSITORY / "examples" / "by_hand.cpp"
    (tmp_path / source.name).write_bytes(source.read_bytes())
    wheel = make_wheel(tmp_path, source.with_suffix(".yaml").read_text())
    (tmp_path / source.name).unlink()
    customer.install(wheel)
    code = "import demo, torch; print(demo.running_total(torch.ones(3)).tolist())"
    assert customer.run_bare(code) == "[1.0, 2.0, 3.0]\n"
