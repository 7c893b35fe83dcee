"""Checks and `if`s that return run on the host, and may use any function."""

import pytest
import torch
from unbuilt import Unbuilt

import codegen
from codegen.ir.primitives import MATH_ROWS

DEFINED = [
    key
    for key, row in MATH_ROWS.items()
    if row.formula and not row.cpp and not key.startswith("_")
]


@pytest.mark.parametrize("key", DEFINED)
def test_a_function_that_is_a_formula_can_be_in_a_check_and_an_if(key):
    row = MATH_ROWS[key]
    given = [f"{name}=s" for name in row.operands]
    given += [f"{name}={value!r}" for name, value in row.fixed.items()]
    call = f"{row.name}({', '.join(given)})"
    unbuilt = Unbuilt(f"""
- func: f(Tensor x, float s) -> Tensor
  tensors: {{x: 'float[N]'}}
  checks: ["{call} != 7"]
  compute: |
    if {call} > 0.25:
      return x - sum(x, N)
    return x
""")
    assert len(unbuilt.plan.paths) == 2


@pytest.mark.full
def test_the_host_computes_such_a_function_rightly():
    ops = codegen.loads("""
- func: on_the_host::f(Tensor x, float s) -> Tensor
  tensors: {x: 'float[N]'}
  checks: ["round(s, 1) != 0.5"]
  compute: |
    if frac(s) > 0.25:
      return x - sum(x, N)
    return x
""")
    x = torch.ones(3)
    assert ops.f(x, 1.75).tolist() == [-2] * 3 and ops.f(x, 2.125).tolist() == [1] * 3
    with pytest.raises(RuntimeError, match="round"):
        ops.f(x, 0.52)
