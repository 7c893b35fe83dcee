"""Claims that Inductor and AOTInductor give what an eager run gives.

The op and its variants stand between matrix products, so that the compiler has buffers
to reuse. All of them go into one graph, since each graph takes seconds to compile.
"""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from runtime.ops.call import Call

from .backends import Backend, call_op
from .samples import NoSample, draw, moved
from .shapes import Case, free_axes
from .subject import Arguments, Subject, as_tuple
from .trial import differentiable

# The tensors of one call: `given_<argument>`, `out_<place>`, and for some the matrix
# that comes `before_<that key>` or `after_<place>`.
Inputs = dict[str, Tensor]

_MULTIPLIED = (torch.float32, torch.float64)
_MOST_PATHS = 4
# The kernels are the same in both runs. Only the order of a sum may differ.
_TOLERANCE = 1e-5


@dataclass(frozen=True)
class _Use:
    """One call in the graph. `role` is `op`, `out` or `inplace`."""

    role: str
    # The arguments at the first batch size, and at the second if the op has one.
    batches: Sequence[Arguments]
    # Whether a variant writes an input of the graph, and not a product made in it.
    writes_input: bool = False


def inference(subject: Subject, backend: Backend) -> None:
    _compare(subject, backend, _compiled, trains=False)


def training(subject: Subject, backend: Backend) -> None:
    _compare(subject, backend, _compiled, trains=True)


def ahead_of_time(subject: Subject, backend: Backend) -> None:
    _compare(subject, backend, _packaged, trains=False)


def _compare(
    subject: Subject, backend: Backend, prepare: Callable[..., Any], trains: bool
) -> None:
    uses = list(_uses(subject))

    def inputs(batch: int) -> list[Inputs]:
        return [_inputs(subject, use, batch, backend.device, trains) for use in uses]

    model, function = _Model(subject, uses), None
    with fresh_compiler(), torch.set_grad_enabled(trains):
        for batch in (0, -1):
            given = inputs(batch)
            if function is None:
                function = prepare(model, given, inputs(-1))
            expected = _observe(model, uses, inputs(batch))
            found = _observe(function, uses, given)
            which = "second" if batch else "first"
            _require_close(
                f"{subject.name}, at the {which} batch size", found, expected
            )


@contextmanager
def fresh_compiler() -> Iterator[None]:
    """A graph from a cache would show nothing of how it compiles today."""
    from torch._dynamo import config as dynamo
    from torch._functorch import config as functorch
    from torch._inductor import config as inductor

    torch.compiler.reset()
    with (
        dynamo.patch(capture_dynamic_output_shape_ops=True),
        functorch.patch(enable_autograd_cache=False),
        inductor.patch(fx_graph_cache=False),
        # Pytest would bury a failure under hundreds of this logger's empty lines.
        mock.patch.object(logging.getLogger("torch.__trace"), "handlers", []),
    ):
        yield


def _changing(
    first: Sequence[Inputs], second: Sequence[Inputs]
) -> Iterator[tuple[Tensor, list[int]]]:
    """Each tensor of the first batch, with the dimensions that the second changes."""
    for ours, theirs in zip(first, second):
        for key, tensor in ours.items():
            sizes = enumerate(zip(tensor.shape, theirs[key].shape))
            yield tensor, [dim for dim, (a, b) in sizes if a != b]


def _compiled(model: _Model, first: list[Inputs], second: list[Inputs]) -> Any:
    for tensor, dims in _changing(first, second):
        torch._dynamo.maybe_mark_dynamic(tensor, dims)
    return torch.compile(model, fullgraph=True)


def _packaged(model: _Model, first: list[Inputs], second: list[Inputs]) -> Any:
    from torch._inductor import aoti_compile_and_package, aoti_load_package

    shapes: Any = torch.export.ShapesCollection()
    for tensor, dims in _changing(first, second):
        shapes[tensor] = dict.fromkeys(dims, torch.export.Dim.AUTO)
    program = torch.export.export(model, (first,), dynamic_shapes=shapes)
    with tempfile.TemporaryDirectory() as folder:
        path = aoti_compile_and_package(
            program,
            package_path=f"{folder}/model.pt2",
            inductor_configs={"aot_inductor.compile_wrapper_opt_level": "O0"},
        )
        return aoti_load_package(path)


class _Model(torch.nn.Module):
    def __init__(self, subject: Subject, uses: Sequence[_Use]) -> None:
        super().__init__()
        self.calls = [_between_products(subject, use) for use in uses]

    def forward(self, inputs: list[Inputs]) -> list[list[Tensor]]:
        return [call(own) for call, own in zip(self.calls, inputs)]


def _times(tensor: Tensor, matrix: Tensor | None) -> Tensor:
    if matrix is None:
        return tensor
    if matrix.dim() == 0:
        return tensor * matrix
    # `addmm` fills its result before it reads its input, so it goes wrong if the two
    # share a buffer. Some libraries' `mm` would get that right by luck.
    zeros = matrix.new_zeros(matrix.shape[0])
    if tensor.dim() == 2:
        return torch.addmm(zeros, tensor, matrix)
    rows = tensor.reshape(-1, matrix.shape[0])
    return torch.addmm(zeros, rows, matrix).view(tensor.shape)


def _between_products(subject: Subject, use: _Use) -> Callable[[Inputs], list[Tensor]]:
    """Calls the op as a user would: without the arguments that are at their defaults."""
    passed = dict(use.batches[0])
    for argument in reversed(subject.op.arguments):
        value = passed[argument.name]
        if argument.has_default and not torch.is_tensor(value):
            if value == argument.default:
                del passed[argument.name]
                continue
        if not argument.keyword_only:
            break
    keywords = {a.name for a in subject.op.arguments if a.keyword_only}
    tensors = {name for name, value in passed.items() if torch.is_tensor(value)}
    scalars = {name: value for name, value in passed.items() if name not in tensors}
    names, role, count = list(passed), use.role, len(subject.op.results)
    function = subject.function()
    if role == "inplace":
        function = subject.overload(role)

    def call(inputs: Inputs) -> list[Tensor]:
        def product(key: str) -> Tensor:
            return _times(inputs[key], inputs.get(f"before_{key}"))

        values = scalars | {name: product(f"given_{name}") for name in tensors}
        positional = [values[name] for name in names if name not in keywords]
        named = {name: values[name] for name in names if name in keywords}
        outs = tuple([product(f"out_{n}") for n in range(count) if role == "out"])
        if outs:
            named["out"] = outs if count > 1 else outs[0]
        returned = as_tuple(function(*positional, **named))
        # A variant's target is read by its old name, as after `y.mul_(2)`.
        results = outs or (positional[:1] if role == "inplace" else returned)
        return [_times(r, inputs.get(f"after_{n}")) for n, r in enumerate(results)]

    return call


def _inputs(
    subject: Subject, use: _Use, batch: int, device: str, trains: bool
) -> Inputs:
    """The first products are with identity matrices, so valid values stay valid."""
    arguments, op = moved(use.batches[batch], device), subject.op
    call, generator = subject.bind(arguments), torch.Generator().manual_seed(0)
    written = {argument.name for argument in op.arguments if argument.written}
    if use.role == "inplace" and use.writes_input:
        written.add(op.arguments[0].name)
    inputs = {f"given_{name}": arguments[name] for name in call.shapes}
    multiplied = [f"given_{name}" for name in call.shapes if name not in written]
    if trains and use.role != "out":
        for name in set(differentiable(subject, call)) - written:
            arguments[name].requires_grad_()
    results = [_results(subject, each) for each in use.batches]
    for place, result in enumerate(results[batch]):
        if use.role == "out":
            inputs[f"out_{place}"] = torch.ones(result.shape).to(device, result.dtype)
            multiplied += [] if use.writes_input else [f"out_{place}"]
        # A product would spread one NaN over the values that are to be compared.
        if all(_can_multiply(each[place]) for each in results):
            size = _last_size(result)
            matrix = torch.randn(size, size, generator=generator) + 2 * torch.eye(size)
            if not set(call.path.results[place].axes).isdisjoint(op.selected):
                # Torch cannot trace a product's gradient when data decide its size.
                matrix = torch.tensor(3.0)
            inputs[f"after_{place}"] = matrix.to(device, result.dtype)
    for key in multiplied:
        if _can_multiply(tensor := inputs[key]):
            like = {"dtype": tensor.dtype, "device": device}
            inputs[f"before_{key}"] = torch.eye(_last_size(tensor), **like)
    return inputs


def _results(subject: Subject, arguments: Arguments) -> tuple[Tensor, ...]:
    runs_on_cpu = subject.op.has_formula or "CPU" in subject.hints.dispatch
    return as_tuple(
        call_op(subject, moved(arguments, "cpu" if runs_on_cpu else "cuda"))
    )


def _can_multiply(tensor: Tensor) -> bool:
    is_plain = tensor.dtype in _MULTIPLIED and tensor.numel() > 0
    return is_plain and bool(tensor.isfinite().all())


def _last_size(tensor: Tensor) -> int:
    return tensor.shape[-1] if tensor.dim() else 1


def _uses(subject: Subject) -> Iterator[_Use]:
    """The op at its defaults, its variants, each other path, and no optional tensor."""
    op = subject.op
    defaults = {a.name: a.default for a in op.arguments if a.has_default}
    case = Case(elements=60, scalars=defaults)
    try:
        usual = _batches(subject, case)
    except NoSample:
        usual = _batches(subject, case := Case(elements=60))
    yield _Use("op", usual)
    call = subject.bind(usual[0])
    # No graph can resize `out` to a size that data decide, for torch's own ops either.
    variants = ["out"] if "out" in op.schemas and not op.selected else []
    if "inplace" in op.schemas and _fits_in_place(subject, usual[0]):
        variants.append("inplace")
    for role in variants:
        yield _Use(role, usual)
        yield _Use(role, usual, writes_input=True)
    paths = [path for path in range(len(op.paths)) if path != call.path_index]
    others = [Case(elements=60, path=path) for path in paths[: _MOST_PATHS - 1]]
    if optional := tuple(a.name for a in op.arguments if a.optional and a.tensor):
        others.append(replace(case, absent=optional))
    for other in others:
        with suppress(NoSample):
            yield _Use("op", _batches(subject, other))


def _fits_in_place(subject: Subject, arguments: Arguments) -> bool:
    target, (result,) = next(iter(arguments.values())), _results(subject, arguments)
    return target.shape == result.shape and torch.can_cast(result.dtype, target.dtype)


def _batches(subject: Subject, case: Case) -> list[Arguments]:
    """Two calls that differ in the size of one axis: the outermost that may change."""
    first = draw(subject, case)
    call = subject.bind(first)
    same = replace(
        case,
        scalars={name: first[name] for name in first if name not in subject.tensors},
        absent=tuple(name for name in subject.tensors if first[name] is None),
        path=call.path_index,
        seed=case.seed + 1,
    )
    sizes = _free_sizes(subject, call)
    for axis, extents in sizes.items():
        # A compiler takes the sizes 0 and 1 as constants.
        if extents and extents[0] > 1 and axis not in subject.hints.values:
            for size in (extents[0] + 3, extents[0] * 2):
                with suppress(NoSample):
                    grown = sizes | {axis: (size, *extents[1:])}
                    second = draw(subject, replace(same, sizes=grown))
                    if subject.bind(second).shapes.keys() == call.shapes.keys():
                        return [first, second]
    return [first]


def _free_sizes(subject: Subject, call: Call) -> dict[str, tuple[int, ...]]:
    fixed = {*(tie.axis for tie in subject.op.ties), *call.missing, *subject.hints.sums}
    had = {axis for each in call.dimensions.values() for d in each for axis, _ in d}
    return {
        axis: tuple(call.extents[axis]) if axis in had else ()
        for axis in free_axes(subject)
        if axis not in fixed
    }


def _observe(
    function: Callable[..., Any], uses: Sequence[_Use], inputs: list[Inputs]
) -> dict[str, Tensor]:
    """Results, gradients, and every argument after the call."""
    found, leaves, moving = dict[str, Tensor](), dict[str, Tensor](), list[Tensor]()
    for number, (use, own, results) in enumerate(zip(uses, inputs, function(inputs))):
        call = f"call {number} ({use.role}{', on an input' * use.writes_input})"
        found |= {f"{call}: result {n}": result for n, result in enumerate(results)}
        moving += [result for result in results if result.requires_grad]
        for key, tensor in own.items():
            name = key.removeprefix("given_")
            found[f"{call}: {name} afterwards"] = tensor
            if tensor.requires_grad and tensor.is_leaf:
                leaves[f"{call}: the gradient of {name}"] = tensor
    if moving:
        steps = (torch.arange(result.numel()).view(result.shape) for result in moving)
        grads = [step.cos().to(result) for step, result in zip(steps, moving)]
        gradients = torch.autograd.grad(
            moving, list(leaves.values()), grads, materialize_grads=True
        )
        found |= zip(leaves, gradients)
    return {label: tensor.detach().cpu() for label, tensor in found.items()}


def _require_close(
    what: str, found: dict[str, Tensor], expected: dict[str, Tensor]
) -> None:
    wrong = [f"{label} is missing" for label in expected if label not in found]
    for label in filter(found.__contains__, expected):
        ours, theirs, tolerance = found[label], expected[label], dict[str, Any]()
        if theirs.dtype in _MULTIPLIED and theirs.numel():
            scale = float(theirs.nan_to_num(0, 0, 0).abs().max())
            tolerance = {"rtol": _TOLERANCE, "atol": _TOLERANCE * scale}
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerance)
        except AssertionError as error:
            wrong.append(f"{label}: {' '.join(str(error).split())}")
    if wrong:
        raise AssertionError("\n".join([f"{what}: compiled and eager differ", *wrong]))
