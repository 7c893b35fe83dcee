import pytest
import torch

from runtime import instances


@pytest.fixture(params=[1, 2, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    torch.manual_seed(0)
    yield request.param
    torch.set_num_threads(before)


@pytest.fixture
def specialised():
    """Compiles the instances that the test reaches, and lists their keys."""
    with instances.override(cap=1000) as reached:
        yield reached
    assert reached and all(each.specialised for each in reached)
