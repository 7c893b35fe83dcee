import pytest
from math_harness import Harness, can_run

from runtime.build.instruction_sets import host_isa

# On ARM the harness without flags is the native one; "neon" runs under qemu.
NATIVE = host_isa().replace("neon", "generic")
ISAS = [
    pytest.param(isa, marks=[pytest.mark.full] * (isa != NATIVE))
    for isa in ("generic", "avx2", "avx512", "neon")
]


@pytest.fixture(scope="session", params=ISAS)
def harness(request, tmp_path_factory):
    if not can_run(request.param):
        pytest.skip(f"cannot run {request.param} code here")
    built = Harness(request.param, tmp_path_factory.mktemp(request.param))
    yield built
    built.close()
