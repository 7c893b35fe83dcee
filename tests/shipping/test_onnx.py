"""`torch.onnx.export` writes an op as its reference, and onnxruntime agrees with the kernel."""

import onnxruntime
import pytest
import torch
from torch import randn

import codegen

pytestmark = pytest.mark.full
BATCH = torch.export.Dim.DYNAMIC


OPS = """
- func: exported::norm(Tensor x, Tensor? weight=None, int dim=-1) -> Tensor
  compute: softmax(x, dim) * rsqrt(mean(x * x, dim) + 1e-6) * default(weight, 1)
- func: exported::gate(Tensor x, Tensor y) -> Tensor
  autogen: [gate.out, gate_]
  compute: sigmoid(x) * y
  backward:
    x: grad * y * sigmoid(x) * (1 - sigmoid(x))
- func: exported::pick(Tensor x, Tensor at, Tensor(a!) total) -> Tensor
  tensors:
    x: float[N, V]
    at: index[N]
    total: float[N]
  compute: |
    picked = gather(x, V, at)
    total[...] = total + picked
    return picked * 2
- func: exported::store(Tensor(a!) table, Tensor at, Tensor x) -> ()
  tensors: {table: "float[V]", at: "index[N]", x: "float[N]"}
  compute: "table[V: at] = x"
- func: exported::bucket(Tensor edges, Tensor x) -> (Tensor left, Tensor order)
  tensors: {edges: "float[E]", x: "float[N]"}
  compute: |
    _, positions = sort(x, N)
    return searchsorted(edges, E, x), positions
- func: exported::positive(Tensor x) -> Tensor
  compute: x[x > 0]
"""


@pytest.fixture(scope="module")
def ops():
    return codegen.loads(OPS)


class Model(torch.nn.Module):
    def __init__(self, ops, function):
        super().__init__()
        self.function = lambda x, weight: function(ops, x, weight)
        self.weight = torch.nn.Parameter(randn(6))
        self.eval()

    def forward(self, x):
        return self.function(x, self.weight)


def index_and_write(ops, x, weight):
    total = x.sum(1)
    return ops.pick(x, x.argmin(1), total) + total


def repeated_indices(ops, x, weight):
    table = torch.zeros(6)
    ops.store(table, x.argmin(1), x.sum(1))
    return table


def search_and_sort_with_ties(ops, x, weight):
    return torch.stack(ops.bucket(torch.arange(-1.0, 2), x.flatten().round()))


FUNCTIONS = {
    "a parameter": lambda ops, x, weight: ops.norm(x, weight),
    "by torch.ops": lambda ops, x, weight: torch.ops.exported.norm(x, dim=0),
    "its own backward": lambda ops, x, weight: ops.gate(x, weight),
    "in place": lambda ops, x, weight: ops.gate_(x + 1, x),
    "out": lambda ops, x, weight: ops.gate(x, x, out=torch.empty_like(x)),
    "an index and a write": index_and_write,
    "repeated indices": repeated_indices,
    "search and sort": search_and_sort_with_ties,
    "a selection": lambda ops, x, weight: ops.positive(x),
}


def export(model, **options):
    arguments, shapes = (randn(4, 6),), ({0: BATCH},)
    return torch.onnx.export(model, arguments, dynamic_shapes=shapes, **options)


def run(program, x):
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    return torch.from_numpy(session.run(None, {"x": x.numpy()})[0])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_exported_op_is_right_at_another_batch_size(ops, name):
    model, x = Model(ops, FUNCTIONS[name]), randn(7, 6)
    program = export(model)
    assert {node.domain for node in program.model_proto.graph.node} == {""}
    torch.testing.assert_close(run(program, x), model(x))


def test_an_exported_program_converts_and_keeps_its_op(ops):
    model, x = Model(ops, FUNCTIONS["a parameter"]), randn(4, 6)
    exported = torch.export.export(model, (x,))
    torch.testing.assert_close(run(torch.onnx.export(exported), x), model(x))
    assert "exported.norm" in str(exported.run_decompositions().graph)


def test_an_edited_op_exports_its_new_formula():
    text, x = "- func: exported::edited(Tensor x) -> Tensor\n  compute: x * ", randn(
        4, 6
    )
    for factor in (2, 3):
        model = Model(codegen.loads(f"{text}{factor}"), lambda ops, x, _: ops.edited(x))
        torch.testing.assert_close(run(export(model), x), x * factor)


def test_a_translation_of_the_users_own_wins(ops):
    from onnxscript import opset18

    table = {torch.ops.exported.gate.default: lambda x, y: opset18.Add(x, y)}
    model, x = Model(ops, lambda ops, x, weight: ops.gate(x, x)), randn(4, 6)
    program = export(model, custom_translation_table=table)
    torch.testing.assert_close(run(program, x), x + x)
