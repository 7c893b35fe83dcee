"""Runs a plan's stages in torch, as codegen/plan/model.py defines them.

A formula costs milliseconds here and seconds to compile, so the planner can be tried
on thousands. What the back ends take for granted about a stage is asserted on the way.
"""

import torch
import torch.nn.functional as F

from codegen.formula.op import gradient_name
from codegen.ir.blocked_nodes import Read
from codegen.ir.kernel_nodes import (
    Bisection,
    Buffered,
    Counter,
    Load,
    Loop,
    Recall,
    SlotValue,
    Uniform,
)
from codegen.ir.nodes import (
    Apply,
    Branch,
    Cast,
    Check,
    Const,
    Convert,
    DtypeOf,
    IsSeparate,
    Present,
    Scalar,
    Size,
    TextIs,
    Where,
)
from runtime.ops import formats, philox, reductions, scans
from runtime.ops.frame import Frame
from runtime.ops.gradient_frame import GradientFrame
from runtime.ops.indexing import with_rank

_DTYPES = {"float": torch.float64, "int": torch.int64, "bool": torch.bool}
_SCANS = {
    "sum": scans.cumsum,
    "prod": scans.cumprod,
    "amax": scans.cummax,
    "amin": scans.cummin,
    "log_sum": scans.logcumsumexp,
    "affine": scans.recurrence,
}


class Interpreter:
    """For float64 calls with no `any` tensor. `memory` holds tensors lined up by axis."""

    def __init__(self, plan, call, values):
        self.call, self.path = call, plan.paths[call.path_index]
        self.op, self.frame = plan.op, Frame(call)
        self.frame.dtype = torch.float64
        self.values = dict(zip(plan.op.arguments, values))
        self.axes = {name: t.order for name, t in plan.op.shapes.arguments.items()}
        self.dtypes = {name: f"@{name}" for name in self.axes}
        self.memory = {
            name: self.frame.load(name, self.values[name].detach()).clone()
            for name in self.axes
            if self.values[name] is not None
        }

    def forward(self):
        frame, path, before = self.frame, self.path.path, dict(self.memory)
        for name, result in zip(self.op.result_names, path.results):
            self._allocate(name, result.type)
        for statistic in self.path.gradients.statistics:
            self._allocate(statistic.name, statistic.type)
        self._run(self.path.forward)
        frame.write(*((n, self.values[n], self.memory.get(n)) for n in path.writes))
        self.memory |= before
        results = []
        for place, (name, r) in enumerate(zip(self.op.result_names, path.results)):
            if r.value is None:
                results.append(frame.empty(place))
            elif r.mask is None:
                results.append(frame.result(place, self.memory[name], copy=True))
            else:
                results.append(self.memory[name].to(self.call.result_dtype(place)))
        return results

    def backward(self, wanted, grads):
        self.frame = frame = GradientFrame(self.call, wanted, grads)
        frame.dtype = torch.float64
        for place, (name, grad) in enumerate(zip(self.op.result_names, grads)):
            if grad is not None:
                selected = self.path.path.results[place].mask is not None
                lined_up = grad if selected else frame.load_result(place, grad)
                self.memory[gradient_name(name)] = lined_up
        for name in wanted:
            self._allocate(
                gradient_name(name), self.op.argument_type(name, self.path.path)
            )
        self._run(self.path.backward)
        return {n: frame.gradient(n, self.memory[gradient_name(n)]) for n in wanted}

    def _allocate(self, name, type, zeroed=False):
        """Fresh memory holds rubbish, so that a missing store shows."""
        shapes = self.op.shapes
        dtype = _DTYPES[shapes.kind(type.dtype)]
        element = torch.full([1] * len(self.frame._dim), 0 if zeroed else -777)
        real = [a for a in type.order if a in shapes.axes]
        real = [a for a in real if shapes.axes[a].form != "selected"]
        self.memory[name] = self.frame.spread(element.to(dtype), *real).clone()
        self.axes[name], self.dtypes[name] = type.order, type.dtype

    def _run(self, program):
        for temporary in program.temporaries:
            self._allocate(temporary.name, temporary.type, bool(temporary.starts_as))
        for stage in program.stages:
            if self.uniform(stage.guard):
                (_LoopRun if stage.loop else _StageRun)(self, stage).run()

    def uniform(self, node):
        match node:
            case Scalar():
                value = self.values[node.name]
                value = 0 if value is None else value
            case Size():
                value = self.call.size(*node.of)
            case Present():
                value = node.name in self.memory
                value = value or self.values.get(node.name) is not None
            case TextIs():
                value = self.values[node.name] == node.text
            case IsSeparate() | DtypeOf():
                value = True
            case Branch():
                taken = node.args[1] if self.uniform(node.args[0]) else node.args[2]
                return self.uniform(taken)
            case _:
                return self.pointwise(node, [self.uniform(a) for a in node.args])
        return torch.tensor(value, dtype=_DTYPES[node.kind])

    def pointwise(self, node, args):
        match node:
            case Const():
                return torch.tensor(node.value, dtype=_DTYPES[node.kind])
            case Apply():
                row = node.primitive
                text = row.torch.format(**{name: name for name in row.operands})
                scope = {
                    "torch": torch,
                    "F": F,
                    "formats": formats,
                    "philox": philox,
                    **dict(zip(row.operands, args)),
                }
                if row.divisor and node.kind == "int":
                    # Kernels do not trap, and a `check` reports the zeros that count.
                    divisor = scope[row.divisor]
                    scope[row.divisor] = divisor.where(divisor != 0, 1)
                return eval(text, scope)
            case Where():
                return torch.where(*args)
            case Convert():
                return args[0].to(_DTYPES[node.kind])
            case Cast():
                return self.frame.cast(args[0], node.dtype)
            case Check():
                if not args[1].all():
                    raise (IndexError if node.fault.axis else RuntimeError)(node.fault)
                return args[0]
            case Recall():
                return args[0]
        raise AssertionError(f"a stage cannot hold {node}")


class _StageRun:
    def __init__(self, interpreter, stage):
        self.host, self.frame, self.stage = interpreter, interpreter.frame, stage
        self.memory, self.slots = interpreter.memory, {}

    def run(self):
        stage = self.stage
        assert set(stage.kept).isdisjoint(stage.looped)
        self._assert_no_race()
        if self.frame.size(*stage.kept) == 0:
            return
        if stage.kind == "sort":
            self._sort(*stage.operands)
        for number, row in enumerate(stage.rows):
            self._step(row, stage.kept)
            if number < len(stage.passes):
                self._step(stage.passes[number], (*stage.kept, *stage.looped))

    def _assert_no_race(self):
        """Rows and elements run in any order, so each reads only what it writes."""
        for write in self.stage.operands:
            for read in self.stage.operands:
                if (write.access, read.access) == ("write", "read"):
                    if write.tensor == read.tensor:
                        assert set(read.axes) == set(write.axes), (read, write)

    def _sort(self, keys, positions):
        (axis,), (into,), kept = keys.indexed, positions.indexed, self.stage.kept
        assert keys.axes == positions.axes == kept
        assert set(self.host.axes[keys.tensor]) <= {*kept, axis}
        assert set(self.host.axes[positions.tensor]) == {*kept, into}
        rows = self.frame.spread(self.memory[keys.tensor], *kept, axis)
        order = self.frame.ranking(rows, axis, into, self.stage.reverse)
        self.memory[positions.tensor] = with_rank(order, len(self.frame._dim))

    def _step(self, effects, space):
        self.space, done = space, {}
        for effect in (effect for effect in effects if effect.action == "scan"):
            values = (self._value(value, done) for value in effect.values)
            value, *factors = (self.frame.spread(value, *space) for value in values)
            fold = self.stage.slots[effect.target].fold
            dims = self.frame.dims(*self.stage.looped)
            scan = _SCANS[fold.name]
            before = scan(value, dims, *factors, self.stage.reverse, exclusive=True)
            self.slots[effect.target] = {fold.result: before}
        pending = [
            (effect, [self._value(value, done) for value in effect.values])
            for effect in effects
            if self._value(effect.guard, done)
        ]
        for effect, values in pending:
            values = [self.frame.spread(value, *space) for value in values]
            if effect.action == "keep":
                self.slots[effect.target] = values[0]
            elif effect.action == "accumulate":
                self.slots[effect.target] = self._total(effect.target, *values)
            elif effect.action not in ("count", "remember", "scan"):
                self._write(effect.action, self.stage.operands[effect.target], *values)

    def _total(self, slot, value, position=None):
        """Each field by its plain definition; tests of the kernels try the updates."""
        fold, dims = self.stage.slots[slot].fold, self.frame.dims(*self.stage.looped)
        if fold.name in ("log_sum", "affine"):
            # Only scans have these, and need the total only of a row that is split.
            return {}
        if fold.name == "moments":
            mean = reductions.mean(value, dims)
            return {"mean": mean, "squares": reductions.sum((value - mean) ** 2, dims)}
        if fold.name == "exp_sum":
            top = reductions.amax(value, dims)
            shifted = value - top.where(~top.isinf(), 0)
            return {"top": top, "weight": reductions.sum(shifted.exp(), dims)}
        return {
            fold.result: self._result(fold.name, self.stage.looped, value, position)
        }

    def _result(self, how, axes, value, position=None):
        dims, is_empty = self.frame.dims(*axes), self.frame.size(*axes) == 0
        if is_empty and how in ("amax", "amin") and value.dtype == torch.int64:
            limits = torch.iinfo(torch.int64)
            identity = limits.min if how == "amax" else limits.max
            return reductions.sum(value, dims) + identity
        if position is None or is_empty:
            return getattr(reductions, how)(value, dims)
        extreme = getattr(reductions, "a" + how[3:])(value, dims)
        hit = (value == extreme) | (value != value)
        return reductions.amin(position.where(hit, 2**62), dims)

    def _write(self, action, operand, value, *rest):
        frame, looped, name = self.frame, self.stage.looped, operand.tensor
        if action == "append":
            places = frame.call.places(looped)
            value, mask = (frame._in_order(x, places) for x in (value, rest[0]))
            self.memory[name] = value.masked_select(mask)
        elif action == "scatter":
            assert operand.axes == self.stage.kept
            at = dict(zip(operand.indexed, rest, strict=True))
            self.memory[name] += frame.scatter(value, at, looped, True)
        else:
            if action == "take":
                value = frame.take(self.taken, rest[0], *looped)
            assert set(operand.axes) == set(self.space), (operand, self.space)
            target = frame.spread(self.memory[name], *self.host.axes[name])
            target = self.memory[name] = with_rank(target, len(frame._dim)).clone()
            for axis, place in operand.fixed:
                target = target.narrow(frame.dim(axis), place, 1)
            if value.is_floating_point() and target.dtype == torch.int64:
                value = frame.cast(value, self.host.dtypes[name])
            target.copy_(value)

    def _value(self, node, done):
        if node not in done:
            done[node] = self._compute(node, done)
            assert done[node].dtype == _DTYPES[node.kind], node
        return done[node]

    def _compute(self, node, done):
        if isinstance(node, Uniform):
            return self.host.uniform(self.stage.uniforms[node.number])
        if isinstance(node, SlotValue):
            slot = self.slots[node.number]
            return slot[node.field] if node.field else slot
        if isinstance(node, Bisection):
            return self._bisection(node, done)
        if isinstance(node, Loop):
            return self._loop(node, done)
        assert not isinstance(node, Counter), "a counter outside of its loop"
        args = [self._value(arg, done) for arg in node.args]
        if isinstance(node, Load):
            return self._load(self.stage.operands[node.number], args)
        if isinstance(node, Check):
            args[1] = self.frame.spread(args[1], *self.space)
        return self.host.pointwise(node, args)

    def _loop(self, node, done):
        body, counter = node.args
        counters = {n: value for n, value in done.items() if isinstance(n, Counter)}
        turns = [
            self._value(body, counters | {counter: torch.tensor(turn)})
            for turn in range(self._value(counter.args[0], done))
        ]
        nothing = torch.zeros(0, dtype=_DTYPES[body.kind])
        terms = torch.stack(torch.broadcast_tensors(*turns), -1) if turns else nothing
        return getattr(reductions, node.fold.name)(terms, (-1,)).squeeze(-1)

    def _bisection(self, node, done):
        body, probe = node.args
        counters = {n: value for n, value in done.items() if isinstance(n, Counter)}
        low, high = torch.tensor(0), self._value(probe.args[0], done)
        while (is_open := low < high).any():
            middle = ((low + high) // 2).where(is_open, 0)
            is_after = self._value(body, counters | {probe: middle})
            low = torch.where(is_open & is_after, middle + 1, low)
            high = torch.where(is_open & ~is_after, middle, high)
        return low

    def _load(self, operand, indices):
        assert set(operand.axes) <= set(self.space), (operand, self.space)
        return self._loaded(operand, indices)

    def _loaded(self, operand, indices):
        if operand.access == "position":
            return self.frame.arange(*operand.axes)
        tensor = self.memory.get(operand.tensor)
        if operand.access == "take":
            self.taken, tensor = tensor, None
        if tensor is None:
            return torch.zeros((), dtype=_DTYPES[operand.kind])
        at = {axis: torch.tensor(place) for axis, place in operand.fixed}
        at |= zip(operand.indexed, indices, strict=True)
        return self._gathered(tensor, at)

    def _gathered(self, tensor, at):
        tensor = self.frame.spread(tensor, *at)
        if not at:
            return tensor
        found = self.frame.gather(tensor, at, True)
        # Both back ends read 0 out of range.
        for axis, index in at.items():
            inside = (index >= 0) & (index < self.frame.size(axis))
            found = found.where(inside, found.new_zeros(()))
        return found


class _LoopRun(_StageRun):
    """As codegen/plan/loop_model.py defines it. All rows step together, and no frame is lost."""

    def run(self):
        self.kernel, self.buffers, self.time = self.stage.loop, {}, None
        times = list(range(self.frame.size(self.kernel.axis)))
        times = times[::-1] if self.stage.reverse else times
        self.frames = {"before": {}}
        self._phase("start")
        start = self.frames["before"]
        if self.kernel.has_two_runs:
            first = self._steps("advance", times, start, [{}] * (len(times) + 1))
            second = self._steps("step", times[::-1], start, first[::-1])
            last = second[-1] | self._of_first_run(first[-1])
        else:
            last = self._steps("step", times, start, [{}] * (len(times) + 1))[-1]
        self.frames, self.time = {"after": last}, None
        self._phase("end")

    def _of_first_run(self, frame):
        buffers = self.kernel.buffers
        return {n: x for n, x in frame.items() if buffers[n].role == "FirstState"}

    def _steps(self, phase, times, start, earlier):
        """Returns the frames. A second run meets the `earlier` ones, last first."""
        frames = [start]
        for time, after, before in zip(times, earlier, earlier[1:]):
            before, after = frames[-1] | self._of_first_run(before), self._of_first_run(
                after
            )
            self.frames, self.time = {"before": before, "after": after}, time
            self._phase(phase)
            frames.append(after)
        return frames

    def _within_frames(self, role):
        """Each such operand's buffer as a node, with the carried value that it lies in."""
        for number, buffer in enumerate(self.kernel.buffers):
            if buffer.role == role and buffer.within is not None:
                axes = frozenset(self.stage.operands[buffer.operand].axes)
                yield Buffered(number, None, buffer.kind, axes, (), ()), buffer.within

    def _phase(self, phase):
        self.space = (*self.stage.kept, *self.kernel.inner)
        if phase == "start":
            for source, state in self._within_frames("Read"):
                value = self.frame.spread(self._value(source, {}), *source.own)
                self.frames["before"][state] = value
        if phase == "end":
            for target, state in self._within_frames("Write"):
                self._assign(target, self.frames["after"][state])
        for nest in dict(self.kernel.phases)[phase]:
            self.space, done = (*self.stage.kept, *nest.axes), {}
            # All values come before any store, since a nest reads only earlier ones.
            found = [self._assigned(each, nest.over, done) for each in nest.assignments]
            for assignment, value in zip(nest.assignments, found):
                self._assign(assignment.target, value)

    def _assigned(self, assignment, over, done):
        values = [self._value(value, done) for value in assignment.values]
        if not assignment.fold:
            return values[0]
        values = (self.frame.spread(value, *over) for value in values)
        return self._result(assignment.fold.name, over, *values)

    def _holder(self, node):
        return self.frames[node.frame] if node.frame else self.buffers

    def _now(self, tensor, operand):
        if self.kernel.axis not in operand.axes:
            return tensor
        tensor = self.frame.spread(tensor, self.kernel.axis)
        return tensor.narrow(self.frame.dim(self.kernel.axis), self.time, 1)

    def _assign(self, target, value):
        buffer, frame = self.kernel.buffers[target.number], self.frame
        value = frame.spread(value, *target.own - {self.kernel.axis})
        if buffer.operand is None:
            self._holder(target)[target.number] = value
            return
        operand = self.stage.operands[buffer.operand]
        name = operand.tensor
        if name not in self.memory:
            return
        whole = self.memory[name] = with_rank(
            self.memory[name], len(frame._dim)
        ).clone()
        if buffer.role == "Sum":
            summed = target.own.difference(operand.axes)
            assert summed <= set(self.kernel.combined)
            value = reductions.sum(value, frame.dims(*summed)) + self._now(
                whole, operand
            )
        elif value.is_floating_point() and whole.dtype == torch.int64:
            value = frame.cast(value, self.host.dtypes[name])
        self._now(whole, operand).copy_(value)

    def _compute(self, node, done):
        if isinstance(node, Branch):
            return self._value(Where(node.args), done)
        if not isinstance(node, Buffered | Read):
            return super()._compute(node, done)
        indices = [self._value(arg, done) for arg in node.args]
        number = node.number
        if isinstance(node, Buffered):
            number = self.kernel.buffers[number].operand
        if number is None:
            at = dict(zip(node.indexed, indices, strict=True))
            return self._gathered(self._holder(node)[node.number], at)
        operand = self.stage.operands[number]
        assert operand.access in ("read", "position"), operand
        return self._now(self._loaded(operand, indices), operand)
