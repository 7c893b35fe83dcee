"""One of the two processes of test_distributed.py: `two_ranks.py RANK STORE [FILE]`."""

import contextlib
import copy
import sys

import torch
import torch.distributed as dist
from integration_support import (
    FILES,
    ROOT,
    as_tuple,
    leaves,
    op_name,
    outcome,
    samples,
    weights_like,
)
from torch.testing import assert_close

import codegen


def data_parallel(rms_norm):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.randn(5))

        def forward(self, x):
            return rms_norm(x, self.weight).sin().mean()

    torch.manual_seed(0)
    alone, x = Model(), torch.randn(6, 5)
    shared = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
    alone(x).backward()
    shared(x.chunk(2)[dist.get_rank()]).backward()
    assert_close(shared.module.weight.grad, alone.weight.grad)


def rows_need_no_communication(rms_norm, mesh):
    from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.debug import CommDebugMode

    x, weight = (t.requires_grad_() for t in samples()["shipped"]["rms_norm"])
    expected = torch.autograd.grad(rms_norm(x, weight), (x, weight), x)
    compiled = torch.compile(rms_norm, fullgraph=True)
    for function, dim in [(rms_norm, 0), (rms_norm, 1), (compiled, 1)]:
        rows = distribute_tensor(x, mesh, [Shard(dim)])
        whole = distribute_tensor(weight, mesh, [Replicate()])
        # Dynamo compiles nothing under a dispatch mode.
        communication = CommDebugMode()
        with communication if function is rms_norm else contextlib.nullcontext():
            result = function(rows, whole)
            gradients = torch.autograd.grad(result, (rows, whole), rows.detach())
        assert function is compiled or communication.get_total_counts() == 0
        found = [t.placements[0] for t in (result, *gradients)]
        assert found == [Shard(dim), Shard(dim), Partial()]
        assert_close([gradient.full_tensor() for gradient in gradients], expected)


def any_sharding_gives_the_same(package, file, mesh):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    def sharded(value, dim):
        if not torch.is_tensor(value):
            return value
        placement = Shard(dim) if value.dim() > dim else Replicate()
        return distribute_tensor(value.clone(), mesh, [placement])

    for name, arguments in samples()[file].items():
        op = package._OPS[op_name(name)]
        function = getattr(package, op.name)
        expected = outcome(function, op, arguments)
        for dim in range(2):
            given, wanted = leaves(op, [sharded(a, dim) for a in arguments])
            results = [r.double().full_tensor() for r in as_tuple(function(*given))]
            moving = [result for result in results if result.requires_grad]
            grads = [weights_like(result) for result in moving]
            gradients = moving and torch.autograd.grad(moving, wanted, grads)
            rest = [t.full_tensor() for t in (*given, *gradients) if torch.is_tensor(t)]
            found = [t.detach().double() for t in (*results, *rest)]
            assert_close(found, expected, msg=lambda m, n=(name, dim): f"{n}: {m}")


def loops_and_sorts_see_their_whole_axis(ops, mesh):
    from torch.distributed.tensor import Shard, distribute_tensor

    def total_and_gradient(function, x):
        total = sum((result * result).sum() for result in as_tuple(function(x)))
        return total, torch.autograd.grad(total, x)[0]

    x = (3 * torch.arange(48.0).cos()).view(6, 4, 2).requires_grad_()
    for function, given, free in [
        (ops.spike, x, {1, 2}),
        (ops.sinkhorn, x, {0}),
        (lambda x: ops.topk_softmax(x, None, 2)[0], x.flatten(1), {0}),
    ]:
        expected = total_and_gradient(function, given)
        for dim in range(given.dim()):
            parts = distribute_tensor(given.detach(), mesh, [Shard(dim)])
            first = as_tuple(function(parts))[0]
            assert (first.placements[0] == Shard(dim)) == (dim in free)
            found = total_and_gradient(function, parts.requires_grad_())
            assert_close([each.full_tensor() for each in found], expected)


def a_scan_is_sharded_only_across_its_axis(along, mesh):
    from torch.distributed.tensor import Shard, distribute_tensor

    x = torch.arange(20.0).view(4, 5).requires_grad_()
    for sharded, dim in [(0, 0), (0, 1), (1, 0), (1, -1)]:
        parts = distribute_tensor(x, mesh, [Shard(sharded)])
        result = along(parts, dim)
        assert (result.placements[0] == Shard(sharded)) == (sharded != dim % 2)
        (gradient,) = torch.autograd.grad(result, parts, parts.detach())
        assert_close(result.full_tensor(), x.cumsum(dim))
        assert_close(gradient.full_tensor(), *torch.autograd.grad(x.cumsum(dim), x, x))


def shards_draw_other_numbers_and_replicas_the_same(ops, mesh):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    for seed in (0, dist.get_rank()):
        torch.manual_seed(seed)
        for placement in (Shard(0), Shard(1), Replicate()):
            x = distribute_tensor(
                torch.ones(2, 200), mesh, [placement]
            ).requires_grad_()
            y = ops.dropout(x)
            own = [torch.empty_like(y.to_local()) for _ in range(2)]
            dist.all_gather(own, y.to_local().detach())
            assert y.placements == (placement,)
            assert torch.equal(*own) == (placement == Replicate())
            for other in (Shard(0), Replicate()):
                grad = distribute_tensor(torch.ones(2, 200), mesh, [other])
                (gradient,) = torch.autograd.grad(y, x, grad, retain_graph=True)
                assert torch.equal(gradient.full_tensor(), y.full_tensor())


def lists_of_shards_are_written(ops, mesh):
    from torch.distributed.tensor import Shard, distribute_tensor

    torch.manual_seed(0)
    lists = [[torch.rand(n, 3) for n in (4, 5)] for _ in range(4)]
    shards = [
        [distribute_tensor(t.clone(), mesh, [Shard(0)]) for t in each] for each in lists
    ]
    for given in (lists, shards):
        ops.adamw(*given, torch.tensor(0.1), torch.tensor(2.0))
    assert_close([[t.full_tensor() for t in each] for each in shards], lists)


def variants_write_in_place(ops, mesh):
    from torch.distributed.tensor import Shard, distribute_tensor

    x = samples()["shipped"]["softmax"][0]
    rows, out = (distribute_tensor(x, mesh, [Shard(dim)]) for dim in (0, 1))
    assert ops.softmax(rows, out=out) is out and ops.swiglu_(rows, out) is rows
    assert_close(rows.full_tensor(), ops.swiglu(x, x.softmax(-1)))


def main(rank, store, file=None):
    dist.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=2)
    if file:
        ops = codegen.load(file)
    else:
        import generated as ops
    # DTensor comes after the first package and before the second: both orders count.
    assert "torch.distributed.tensor" not in sys.modules
    data_parallel(ops.rms_norm)
    mesh = dist.init_device_mesh("cpu", (2,))
    rows_need_no_communication(ops.rms_norm, mesh)
    if not file:
        any_sharding_gives_the_same(ops, "shipped", mesh)
        any_sharding_gives_the_same(codegen.load(FILES["examples"]), "examples", mesh)
        any_sharding_gives_the_same(codegen.load(FILES["state"]), "state", mesh)
        variants_write_in_place(ops, mesh)
        scans = codegen.load(ROOT / "tests" / "scans" / "scans.yaml")
        a_scan_is_sharded_only_across_its_axis(scans.along, mesh)
        sequences = codegen.load(ROOT / "examples" / "sequences.yaml")
        loops_and_sorts_see_their_whole_axis(sequences, mesh)
        training = codegen.load(ROOT / "examples" / "training.yaml")
        shards_draw_other_numbers_and_replicas_the_same(training, mesh)
        lists_of_shards_are_written(training, mesh)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
