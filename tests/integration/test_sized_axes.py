"""The `axes` key, a bare `1` and `B|1`, in kernels, fake kernels and mistakes."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

import codegen
import runtime
from codegen.cli import main

OPS = """
- func: box(Tensor x, int size) -> Tensor
  tensors: {x: "float[N, T]"}
  axes: {W: size}
  compute: sum(gather(x, T, arange(T) + arange(W), fill=0), W)

- func: modulate(Tensor x, Tensor scale, Tensor? shift) -> (Tensor y, Tensor total)
  tensors:
    x: float[B|1, T, D]
    scale: float[B|1, 1, D]
    shift: float[B|1, 1, 1]
    y: float[B, T, D]
    total: float[B, T, 1]
  compute: |
    y = x * scale + default(shift, 0)
    return y, sum(y, D)
"""


@pytest.fixture(scope="module")
def ops():
    return codegen.loads(OPS)


def modulate(x, scale, shift):
    y = x * scale + (0 if shift is None else shift)
    return y, y.sum(2, keepdim=True)


def outcome(function, arguments):
    leaves = [a for a in arguments if a is not None]
    y, total = function(*arguments)
    return y, total, *torch.autograd.grad((y * total).sum(), leaves)


def test_an_axis_takes_its_size_from_an_argument(ops):
    x = torch.arange(4.0)[None]
    found = [ops.box(x, size).tolist() for size in (0, 1, 3)]
    assert found == [[[0, 0, 0, 0]], [[0, 1, 2, 3]], [[3, 6, 5, 3]]]
    with pytest.raises(RuntimeError, match="box.*W.*-1"):
        ops.box(x, -1)


@pytest.mark.parametrize(
    "batches", [(3, 3, 3), (1, 3, 1), (3, 1, None), (1, 1, 3), (1, 1, 1), (0, 1, 1)]
)
def test_a_dimension_of_size_one_broadcasts(ops, batches):
    shapes = [(4, 5), (1, 5), (1, 1)]
    arguments = [
        None if b is None else torch.randn(b, *rest).double().requires_grad_()
        for b, rest in zip(batches, shapes)
    ]
    expected = outcome(modulate, arguments)
    torch.testing.assert_close(outcome(ops.modulate, arguments), expected)
    torch.testing.assert_close(outcome(ops.reference.modulate, arguments), expected)
    with FakeTensorMode() as mode:
        fakes = [a if a is None else mode.from_tensor(a) for a in arguments]
        found = outcome(ops.modulate, fakes)
    assert [t.shape for t in found] == [t.shape for t in expected]


@pytest.mark.full
def test_broadcast_dimensions_under_inductor_and_the_emulator(ops):
    compiled = torch.compile(ops.modulate, fullgraph=True, dynamic=True)
    for first, second in [(3, 1), (1, 3), (6, 6)]:
        x, scale = torch.randn(first, 4, 5), torch.randn(second, 1, 5)
        arguments = [x.requires_grad_(), scale.requires_grad_(), None]
        expected = outcome(modulate, arguments)
        torch.testing.assert_close(outcome(compiled, arguments), expected)
        with runtime.emulate():
            torch.testing.assert_close(outcome(ops.modulate, arguments), expected)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((2, 1, 5), "has size . in axis B, but it must be . or 1"),
        ((3, 4, 5), "scale has size 4"),
        ((3, 5), r"scale.*\[B\|1, 1, D\]"),
    ],
)
def test_any_other_size_is_refused(ops, device, shape, message):
    x, scale = torch.ones(3, 4, 5, device=device), torch.ones(shape, device=device)
    with pytest.raises(RuntimeError, match=f"modulate.*{message}"):
        ops.modulate(x, scale, None)


@pytest.mark.parametrize(
    ("pattern", "axes", "message"),
    [
        ("[N]", "result: 3", "axis `result` has the name of a result"),
        ("[N]", "W: sise", "did you mean `size`"),
        ("[N]", "W: size / 2", "axes"),
        ("[N]", "W: -1", "axes"),
        ("[*S]", "S: 3", "cannot have a size"),
        ("[N|2]", "W: 1", "`1`, as in `B|1`"),
        ("[N|1=3]", "W: 1", "give it a size under `axes`"),
        ("[(N|1, K=2)]", "W: 1", "inside a group cannot broadcast"),
    ],
)
def test_a_mistake_is_reported_with_its_place(tmp_path, capsys, pattern, axes, message):
    file = tmp_path / "mine.yaml"
    file.write_text(
        "- func: f(Tensor x, int size) -> Tensor\n"
        f"  tensors:\n    x: float{pattern}\n  axes:\n    {axes}\n  compute: x\n"
    )
    assert main(["generate", str(file)]) == 1
    said = capsys.readouterr().err
    assert message in said and ("mine.yaml:3:" in said or "mine.yaml:5:" in said)
