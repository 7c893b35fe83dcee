from contextlib import nullcontext
from functools import partial

import pytest
import torch

import runtime

BACK_ENDS = {
    "cpu": nullcontext,
    "emulated": partial(runtime.emulate, _multiprocessors=2),
}


@pytest.fixture(autouse=True)
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


@pytest.fixture(params=BACK_ENDS)
def back_end(request):
    with BACK_ENDS[request.param]():
        yield request.param
