"""Under Inductor, one graph serves every size."""

import pytest
import torch
from serving_calls import CALLS
from serving_support import assert_agrees, cut, load
from torch import randint, randn, randperm

pytestmark = pytest.mark.full

# fmt: off
SIZED = {
    "reshape_and_cache": lambda n: (randn(n, 3, 8), randn(n, 3, 8), randn(n + 9, 4, 3, 8), randn(n + 9, 4, 3, 8), randperm(n) - 1),
    "rotary_embedding": lambda n: (randint(7, (n,)), randn(n, 48), 16, randn(7, 8)),
    "split_and_norm": lambda n: (randn(n, 64), randn(8), randn(8), 4, 2),
    "next_token_logp": lambda n: (randn(3, n, 9), randint(9, (3, n - 1))),
    "jagged_softmax": lambda n: (randn(3 * n, 5), cut(*[3] * n)),
    "jagged_to_padded": lambda n: (randn(3 * n, 5), cut(*[3] * n), 4, 0.0),
    "embedding_bag": lambda n: (randn(7, 5), randint(7, (3 * n,)), cut(*[3] * n), randn(3 * n)),
}
# fmt: on


@pytest.mark.parametrize("name", SIZED)
def test_dynamic_sizes_need_one_compilation(name):
    torch.compiler.reset()
    compiled = torch.compile(load(name), dynamic=True, fullgraph=True)
    assert_agrees(name, SIZED[name](11), torch.float32, compiled)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_agrees(name, SIZED[name](23), torch.float32, compiled)


@pytest.mark.parametrize(
    "name", ["gated_parts", "jagged_softmax", "running", "lowest", "stepping"]
)
def test_second_derivatives_are_right(name):
    arguments = [
        a.double() if torch.is_tensor(a) and a.is_floating_point() else a
        for a in CALLS[name](2)
    ]
    first = torch.randn_like(arguments[0], requires_grad=True)

    def function(x):
        results = load(name)(x, *arguments[1:])
        return (
            results[2 * (name == "running")] if isinstance(results, tuple) else results
        ).clamp(max=99)

    assert torch.autograd.gradgradcheck(function, [first], fast_mode=True)
