"""DDP and DTensor in two gloo processes, against the result of one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch.distributed
from integration_support import ROOT

pytestmark = pytest.mark.skipif(
    not torch.distributed.is_available(), reason="torch has no distributed support"
)

ONE_OP = """
- func: rms_norm(Tensor x, Tensor weight) -> Tensor
  tensors: {x: "float[..., D]", weight: "param[D]"}
  compute: x * rsqrt(mean(x * x, D) + 1e-6) * weight
"""


def run_two_ranks(directory, *arguments, **environment):
    script = Path(__file__).with_name("two_ranks.py")
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    logs = [directory / f"rank{rank}.log" for rank in range(2)]
    ranks = []
    try:
        for rank, log in enumerate(logs):
            with log.open("w") as errors:
                ranks.append(
                    subprocess.Popen(
                        [
                            sys.executable,
                            script,
                            str(rank),
                            directory / "store",
                            *arguments,
                        ],
                        env=os.environ
                        | loopback
                        | environment
                        | {"PYTHONPATH": str(ROOT)},
                        stderr=errors,
                    )
                )
        codes = [rank.wait(timeout=600) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert codes == [0, 0], "\n".join(log.read_text() for log in logs)


@pytest.mark.full
def test_every_op_gives_the_same_however_it_is_sharded(ops, examples, state, tmp_path):
    run_two_ranks(tmp_path)


@pytest.mark.full
def test_two_ranks_share_a_cold_cache(tmp_path):
    (tmp_path / "ops.yaml").write_text(ONE_OP)
    run_two_ranks(tmp_path, tmp_path / "ops.yaml", OPMILL_CACHE=str(tmp_path / "cache"))
