"""Generated ops under torch.compile and torch.export."""

import pytest
import torch
from integration_support import built_cases, outcome, run_python
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

from runtime.ops import registration


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        yield


def compiles_once(case, backend):
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(
        case.function, backend=counter, fullgraph=True, dynamic=True
    )
    counts = []
    for n in (11, 13):
        arguments = case.arguments(n, torch.float32)
        expected = outcome(case.function, case.op, arguments)
        found = outcome(compiled, case.op, arguments)
        # A compiler may give a gradient other strides, and so its sums another order.
        assert_close(found, expected, rtol=1e-5, atol=1e-5)
        counts.append(counter.frame_count)
    assert counts[0] == counts[1] > 0


@built_cases()
def test_one_graph_serves_every_batch_size_forward_and_backward(case):
    compiles_once(case, "aot_eager")


@built_cases(quick={"rms_norm", "batch_norm"})
def test_inductor_agrees_with_eager(case):
    compiles_once(case, "inductor")


def agrees_when_compiled(function, *given, **options):
    def run(function):
        copies = [tensor.clone() for tensor in given]
        return function(*copies), copies

    assert_close(run(torch.compile(function, **options)), run(function))


def test_a_variants_target_is_not_given_to_the_next_op(ops):
    def function(x, a):
        y, z = x @ a, a @ x
        ops.swiglu_(y, x)
        ops.softmax(x, 0, out=z)
        return y @ a, z @ a

    agrees_when_compiled(function, torch.randn(8, 8), torch.randn(8, 8), fullgraph=True)


@pytest.mark.full
def test_a_variant_may_write_a_view_an_argument_or_another_dtype(ops, state):
    def function(x, a, whole, wide):
        y, z = x @ a, a @ x
        ops.swiglu_(y[1:], x[0])
        ops.swiglu_(y.t(), x)
        ops.softmax(z, 0, out=z)
        ops.softmax(y, out=whole[8:])
        state.pair(x, y, out=(whole[:8], wide))
        return y @ a, z @ a, whole @ a

    given = torch.randn(8, 8), torch.randn(8, 8), torch.zeros(16, 8)
    agrees_when_compiled(function, *given, torch.zeros(8, 8).double(), fullgraph=True)


@pytest.mark.full
@pytest.mark.parametrize("made", ["inside", "outside"])
def test_a_compiled_variant_resizes_its_targets(ops, state, made):
    def function(x, a, *outs):
        one, *two = outs if made == "outside" else [x.new_empty(0) for _ in outs]
        ops.softmax(x @ a, out=one)
        state.pair(x, x @ a, out=tuple(two))
        return [out @ a for out in (one, *two)]

    outs = [torch.empty(0) for _ in range(3)]
    agrees_when_compiled(function, torch.randn(4, 8), torch.randn(8, 8), *outs)


@pytest.mark.full
def test_a_selection_into_out_breaks_the_graph_and_is_right(state):
    def function(x, a, out):
        state.positives(x @ a, out=out)
        return out * 2

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=False):
        agrees_when_compiled(function, *torch.randn(2, 8, 8), torch.empty(0))


@pytest.mark.full
def test_a_changing_float_recompiles_and_a_0d_tensor_does_not(ops):
    def graphs(function, convert):
        torch._dynamo.reset()
        counter, x = CompileCounterWithBackend("inductor"), torch.randn(2, 4)
        compiled = torch.compile(function, backend=counter, fullgraph=True)
        for s in map(convert, (1.0, 2.0, 3.0, 4.0)):
            assert_close(compiled(x, s), function(x, s))
        return counter.frame_count

    assert graphs(lambda x, s: ops.rms_norm(x, None, s), float) >= 4
    assert graphs(lambda x, s: ops.swiglu(x * s, s + 0.5), torch.tensor) == 1


def test_every_op_that_reads_back_a_count_stays_out_of_cuda_graphs(ops):
    def is_unsafe(name, role):
        tags = registration.overload(ops._OPS[name], role).tags
        return torch.Tag.cudagraph_unsafe in tags

    for role in ("op", "forward", "backward"):
        assert is_unsafe("masked_select", role) and not is_unsafe("softmax", role)


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)]
)
def test_an_op_takes_a_size_that_depends_on_data(ops, backend):
    def function(x, mask):
        chosen = ops.masked_select(x, mask)
        return ops.softmax(ops.swiglu(chosen, chosen), 0).square().sum()

    compiled = torch.compile(function, backend=backend, fullgraph=True)
    op, x = ops._OPS["masked_select"], torch.randn(4, 5)
    assert_close(outcome(compiled, op, (x, x > 0)), outcome(function, op, (x, x > 0)))


@built_cases(quick={"rms_norm", "batch_norm", "cross_entropy"})
def test_the_benchmarks_peer_compiles_whole(case):
    compiled = torch.compile(case.peer, backend="eager", fullgraph=True)
    arguments = case.arguments()
    expected = outcome(case.function, case.op, arguments)
    assert_close(outcome(compiled, case.op, arguments), expected)


RUN_EXPORTED = """
import sys, torch, generated
program = torch.export.load(sys.argv[1] + "/model.pt2").module()
result = program(torch.load(sys.argv[1] + "/input.pt"))
torch.save((result, program.get_buffer("mean")), sys.argv[1] + "/output.pt")
"""


@pytest.mark.parametrize(
    "decompose", [True, pytest.param(False, marks=pytest.mark.full)]
)
def test_an_exported_program_runs_in_a_new_process(ops, tmp_path, decompose):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.randn(4))
            self.register_buffer("mean", torch.zeros(4))
            self.register_buffer("variance", torch.ones(4))

        def forward(self, x):
            x = ops.batch_norm(x, self.weight, None, self.mean, self.variance, True)[0]
            x = ops.swiglu(ops.rms_norm(x, self.weight), x)
            return ops.masked_select(x, x > 0)

    model, batch = Model(), torch.export.Dim("batch", min=2)
    program = torch.export.export(
        model, (torch.randn(3, 4),), dynamic_shapes=({0: batch},)
    )
    assert "opmill.rms_norm.default" in program.graph_module.code
    program = program.run_decompositions() if decompose else program
    assert "rsqrt" not in program.graph_module.code
    torch.export.save(program, tmp_path / "model.pt2")
    x = torch.randn(7, 4)
    torch.save(x, tmp_path / "input.pt")
    run_python(RUN_EXPORTED, tmp_path)
    assert_close(torch.load(tmp_path / "output.pt"), (model(x), model.mean))


COMPILE_A_FORMULA = """
import sys, torch, codegen
from torch._dynamo.utils import counters
ops = codegen.loads("- func: edited(Tensor x, Tensor y) -> Tensor\\n  compute: " + sys.argv[1])
x, y = (torch.full((1,), value, requires_grad=True) for value in (2.0, 3.0))
torch.compile(ops.edited, fullgraph=True)(x, y).backward()
print(x.grad.item(), y.grad.item(), counters["aot_autograd"]["autograd_cache_hit"])
"""


@pytest.mark.full
def test_an_edited_formula_is_not_served_from_the_compile_cache(tmp_path):
    def gradients(formula):
        cache = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
        return run_python(COMPILE_A_FORMULA, formula, **cache).split()

    assert gradients("x + y") == ["1.0", "1.0", "0"]
    assert gradients("x + y") == ["1.0", "1.0", "1"]
    assert gradients("x * y") == ["3.0", "2.0", "0"]
