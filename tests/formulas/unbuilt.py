"""An ops file taken through the whole generator, and run without a compiler."""

import sys
from types import ModuleType

import torch
from formula_support import as_tuple
from plan_interpreter import Interpreter

from codegen.emit.binding import binding_files
from codegen.emit.cpu import cpu_files
from codegen.emit.cuda import cuda_files
from codegen.emit.host import host_files
from codegen.emit.python import python_files
from codegen.passes.order import drafts
from codegen.passes.verify import draft_problems, stage_problems
from codegen.pipeline import plan_file
from codegen.spec import read_text
from runtime.ops.call import bind
from runtime.ops.formulas import with_defaults
from runtime.ops.gradient_frame import GradientFrame


def problems(plan):
    """What the verifier finds after any pass, or in any stage."""
    steps = (step for path in plan.op.paths for step in drafts(plan.op, path))
    found = [(name, text) for name, draft in steps for text in draft_problems(draft)]
    return found + [text for stage in plan.cpu_stages for text in stage_problems(stage)]


class Unbuilt:
    """One op. `reference`, `derived` and `planned` are three versions of it."""

    def __init__(self, text):
        (self.plan,) = plans = plan_file(read_text(text))
        assert not problems(self.plan)
        binding_files([self.plan.op])
        for emit in (host_files, cpu_files, cuda_files):
            emit(self.plan)
        ops, reference, gradients = _imported(python_files(plans, []))
        self.op = ops.OPS[self.plan.op.name]
        self.reference = getattr(reference, self.op.name)
        self._gradients = gradients.GRADIENTS.get(self.op.name)

    def derived(self, /, **arguments):
        """The reference, with the gradients of `_gradients.py`."""
        values = with_defaults(self.op, (), arguments)
        call = bind(self.op, values)
        old = [v.clone() if isinstance(v, torch.Tensor) else v for v in values]
        results = []

        def forward():
            names = [argument.name for argument in self.op.arguments]
            results.extend(as_tuple(self.reference(**dict(zip(names, values)))))
            return results

        def backward(wanted, grads):
            frame = GradientFrame(call, wanted, grads)
            return self._gradients(frame, *grads, *old, *results)

        return _Differentiated.apply(call, forward, backward, *values)

    def planned(self, /, **arguments):
        """The op's stages, forward and backward, under the interpreter."""
        values = with_defaults(self.op, (), arguments)
        call = bind(self.op, values)
        interpreter = Interpreter(self.plan, call, values)
        return _Differentiated.apply(
            call, interpreter.forward, interpreter.backward, *values
        )


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx, call, forward, backward, *values):
        ctx.call, ctx.run = call, backward
        results = tuple(forward())
        sources = call.path.sources or [()] * len(results)
        ctx.mark_non_differentiable(*(r for r, s in zip(results, sources) if not s))
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx, *grads):
        names = [argument.name for argument in ctx.call.op.arguments]
        needed = (name for name, needs in zip(names, ctx.needs_input_grad[3:]) if needs)
        wanted = [name for name in needed if name in ctx.call.path.gradients]
        found = ctx.run(wanted, grads)
        return None, None, None, *(found.get(name) for name in names)


def _imported(files):
    package, modules = "_opmill_unbuilt", []
    try:
        for name in ("_ops", "reference", "_gradients"):
            module = sys.modules[f"{package}.{name}"] = ModuleType(f"{package}.{name}")
            module.__package__ = package
            modules.append(module)
            exec(compile(files[f"{name}.py"], f"{name}.py", "exec"), vars(module))
    finally:
        for module in modules:
            del sys.modules[module.__name__]
    return modules
