"""The freed CPU results that a process keeps for reuse."""

import pytest
import torch

import codegen

PRELUDE = """
import codegen, os, resource, runtime, torch
torch.set_num_threads(1)
def mapped():
    return int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
BLOCK = 64 << 20
x = torch.ones(1).expand(BLOCK // 4)
text = open("ops.yaml").read()
"""


@pytest.mark.full
def test_the_limit_is_for_the_process_and_empty_cache_frees_all(project, python):
    code = """
import ctypes, shutil
from runtime import loader, native
versions = [codegen.loads(text + "#" * n) for n in range(3)]
# A wheel brings a host of its own.
path = native.build_libraries([native.libraries.host()])[0]
host = loader.prepare_host(ctypes.CDLL(shutil.copy(path, "./other.so")))
native._host = lambda path: host
versions.append(codegen.loads(text.replace("commands::", "commands_too::")))
for ops in versions:
    ops.scale(x[:100])
before = mapped()
results = [ops.scale(x) for ops in versions * 2]
del results
print((mapped() - before) // BLOCK)
runtime.empty_cache()
print((mapped() - before) // BLOCK)
"""
    said = python("-c", PRELUDE + code, OPMILL_RECYCLE_MB="130")
    assert said.splitlines()[-2:] == ["2", "0"]


def test_no_block_is_kept_where_the_address_space_is_limited(project, python):
    code = """
scale = codegen.loads(text).scale
scale(x[:100])
limit = mapped() + 5 * BLOCK
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
results = [scale(x) for _ in range(4)]
del results
print(len(torch.empty(4 * BLOCK, dtype=torch.uint8)) // BLOCK)
"""
    assert python("-c", PRELUDE + code).splitlines()[-1] == "4"


def test_a_large_result_can_be_cloned_lazily(project):
    result = codegen.load("ops.yaml").scale(torch.ones(1 << 20))
    clone = result._lazy_clone()
    clone += 1
    assert (result == 2).all() and (clone == 3).all()
