"""frozen/ holds files of release 0.1.0 (commit 0582aa9), and what it made of them.

Users have such files, so never update them to make a test pass. Ops load in processes of
their own here, since they have the names of today's.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FROZEN = Path(__file__).with_name("frozen")

# Checks the ops of committed.yaml, in the module `ops`, against values worked out by hand.
CHECK_COMMITTED = """
import torch
def tensor(*values):
    return torch.tensor(values, dtype=torch.float32, requires_grad=True)
def gradients(result, *leaves):
    return [g.tolist() for g in torch.autograd.grad(result.sum(), leaves)]

x, y, out = tensor(1, 2), tensor(3, 4), torch.empty(0)
assert ops.gate(x, y).tolist() == ops.reference.gate(x, y).tolist() == [6, 16]
assert gradients(ops.gate(x, y, by=3), x, y) == [[9, 12], [3, 6]]
assert ops.gate(x.detach(), y.detach(), out=out) is out and out.tolist() == [6, 16]
written = x.clone()
assert ops.gate_(written, y) is written and written.tolist() == [6, 16]
assert gradients(written, x, y) == [[6, 8], [2, 4]]

x, m = tensor([1, 2], [3, 4]), torch.tensor([10.0, 20.0])
result = ops.follow(x, m)
assert result.tolist() == [[10, 40], [30, 80]] and m.tolist() == [9, 16]
assert gradients(result, x) == [[[10, 20], [10, 20]]]

x = tensor(0, -200)
assert ops.squash(x).tolist() == [0.5, 0]
assert gradients(ops.squash(x), x) == [[0.25, 0]]
"""


def python(*arguments, cwd, toolkit=ROOT, status=0, **variables):
    """What it printed: on stdout, or on stderr if it is meant to fail."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(toolkit), **variables},
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def committed_project(folder):
    """A user's repository: an ops file, and the generated/ that the release wrote."""
    shutil.copy(FROZEN / "committed.yaml", folder / "ops.yaml")
    subprocess.run(["tar", "-xzf", FROZEN / "committed.tar.gz"], cwd=folder, check=True)
    return folder
