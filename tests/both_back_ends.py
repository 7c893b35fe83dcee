"""Fixtures for the folders that run each test on the CPU and under the emulator."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch

import runtime
from runtime.testing.backends import thread_count

BACK_ENDS = {
    "cpu": nullcontext,
    "emulated": partial(runtime.emulate, _multiprocessors=2),
}


@pytest.fixture(autouse=True)
def three_threads():
    torch.manual_seed(0)
    with thread_count(3):
        yield


@pytest.fixture(params=BACK_ENDS)
def back_end(request):
    with BACK_ENDS[request.param]():
        yield request.param
