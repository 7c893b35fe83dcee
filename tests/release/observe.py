"""Saves what the opmill on PYTHONPATH makes of the frozen files.

    python observe.py OUT [EARLIER]

The calls take their arguments from EARLIER, an older OUT, or else draw them. Release 0.1.0
(commit 0582aa9) wrote frozen/observed.pt.xz this way, so do not write it again.
"""

import dataclasses
import importlib
import inspect
import io
import lzma
import sys
from pathlib import Path

import torch

import codegen
from codegen.bench.cases import read_cases

FROZEN = Path(__file__).with_name("frozen")
CASES_FILES = {
    "ops": ["ops.cases.yaml", "layouts.cases.yaml"],
    "user_ops": ["user_ops.cases.yaml"],
}
WITHOUT_GRADIENT = ("adamw_step", "quantize", "running_total", "decayed_total")
MODULES = ("codegen", "runtime", "runtime.build", "runtime.emulator")


def read(path):
    return torch.load(io.BytesIO(lzma.decompress(path.read_bytes())), weights_only=True)


def draw_calls(dtype):
    """For each file, the arguments of each call, named `function` or `function-variation`."""
    torch.manual_seed(0)

    def real(*shape):
        return torch.randn(shape, dtype=torch.float64).to(dtype)

    def positive(*shape):
        return real(*shape).abs() + 0.5

    def boxes(count):
        corner = real(count, 2) / 4
        return torch.cat([corner, corner + 1 + positive(count, 2)], 1)

    x, y, w, b, image = real(3, 5), real(3, 5), real(5), real(5), real(2, 4, 3)
    mask, target = torch.rand(3, 5) < 0.4, torch.tensor([4, 0, 2])
    norm = image, real(4), real(4), real(4), positive(4)
    return {
        "ops": {
            "swiglu": (x, y),
            "swiglu-broadcast": (real(5, 3).t(), real(2, 1, 5)),
            "swiglu-out": (x, y, {"out": real(3, 5)}),
            "swiglu_": (x, y),
            "bias_gelu": (x, b),
            "rms_norm": (x, w),
            "rms_norm-plain": (x / 1000,),
            "layer_norm": (x, w, b),
            "layer_norm-bias": (x, {"bias": b, "eps": 0.1}),
            "softmax": (x,),
            "softmax-out": (x, 0, {"out": real(0)}),
            "masked_softmax": (x, mask | (target == 0)[:, None]),
            "cross_entropy": (x, target),
            "cross_entropy-ignored": (x, target, 0),
            "masked_select": (x, mask),
            "multi_margin_loss": (x, target),
            "multi_margin_loss-each": (x, target, 2, 0.3, w, 0),
            "batch_norm": (*norm, True),
            "batch_norm-eval": (*norm, False),
        },
        "user_ops": {
            "snake": (image, positive(4)),
            "add_rms_norm": (x, y, w),
            "silu_and_mul": (real(3, 6),),
            "group_norm": (image, 2, real(4), real(4)),
            "adamw_step": (x, y, real(3, 5), positive(3, 5), 2, 0.1),
            "pairwise_iou": (boxes(3), boxes(2)),
            "nearest": (x, real(4, 5)),
            "token_shift": (image, real(3)),
            "segment_sum": (x, torch.tensor([1, 3, 1]), 4),
            "quantize": (x, positive()),
            "mix32": (torch.tensor([0, -1, 2**62]), 7),
        },
        "by_hand": {
            "shift": (x,),
            "shift-float": (x, 0.3),
            "halve": (x,),
            "running_total": (x,),
        },
        "cuda_by_hand": {"axpy": (x, y, 0.3), "decayed_total": (x, 0.5)},
    }


def outcome(function, arguments, wants_gradient):
    """The results, the arguments afterwards, and the gradients."""
    given = inspect.signature(function).bind(
        *(a for a in arguments if not isinstance(a, dict)),
        **(arguments[-1] if isinstance(arguments[-1], dict) else {}),
    )
    values, leaves = dict(given.arguments), {}
    tensors = [name for name in values if torch.is_tensor(values[name])]
    for name in tensors:
        values[name] = values[name].clone()
        if wants_gradient(name) and values[name].is_floating_point():
            leaves[name] = values[name].requires_grad_()
            # An in-place variant cannot write a leaf.
            values[name] = leaves[name].clone()
    results = function(**values)
    results = (results,) if torch.is_tensor(results) else results or ()
    found = {f"result {place}": result for place, result in enumerate(results)}
    found |= {f"argument {name}": values[name] for name in tensors}
    if moving := [result for result in results if result.requires_grad]:
        weights = [(torch.arange(r.numel()).view(r.shape) % 7 - 2.5) for r in moving]
        weights = [weight.to(r.dtype) for weight, r in zip(weights, moving)]
        gradients = torch.autograd.grad(
            moving, list(leaves.values()), weights, materialize_grads=True
        )
        found |= {f"gradient {name}": g for name, g in zip(leaves, gradients)}
    return {name: tensor.detach().clone() for name, tensor in found.items()}


def run(package, call, arguments):
    name, _, variation = call.partition("-")
    no_gradient = variation == "out" or name in WITHOUT_GRADIENT
    return outcome(
        getattr(package, name),
        arguments,
        lambda argument: not (no_gradient or argument.startswith("running_")),
    )


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return [
        (p.name, p.kind.name, None if p.default is p.empty else repr(p.default))
        for p in listed
        if not p.name.startswith("_")
    ]


def public_names(module, prefix, names):
    """A function's parameters, a class's attributes and bases, or else nothing."""
    found = {}
    for name in names:
        value, label = getattr(module, name), f"{prefix}.{name}"
        found[label] = parameters(value) if inspect.isfunction(value) else []
        if inspect.isclass(value):
            members = {
                m for c in value.__mro__ if c.__module__ != "builtins" for m in vars(c)
            }
            if dataclasses.is_dataclass(value):
                members |= {field.name for field in dataclasses.fields(value)}
            found |= {f"{label}.{m}": [] for m in members if not m.startswith("_")}
            bases = (
                c.__name__ for c in value.__mro__[1:] if c.__module__ == "builtins"
            )
            found |= {f"{label} is a {base}": [] for base in bases}
    return found


def schemas(package):
    names = (
        f"{op.namespace}::{name}{end}"
        for name, op in package._OPS.items()
        for end in ("", "_")
    )
    return sorted(
        str(s) for n in names for s in torch._C._jit_get_schemas_for_operator(n)
    )


def described(case):
    """The real shapes are large, so the arguments are made without memory."""
    values = case.arguments(torch.bfloat16, torch.device("meta"))
    shown = [
        (v.dtype, tuple(v.shape), v.stride()) if torch.is_tensor(v) else v
        for v in values
    ]
    return repr(
        (case.op, case.size, case.name, list(case.peers), bool(case.formula), shown)
    )


def observe(calls):
    seen = {"calls": calls, "values": {}, "names": {}, "schemas": {}, "cases": {}}
    for name in MODULES:
        module = importlib.import_module(name)
        seen["names"] |= public_names(module, name, module.__all__)
    for file in calls["float32"]:
        package = codegen.load(FROZEN / f"{file}.yaml")
        for dtype, files in calls.items():
            for call, arguments in files[file].items():
                seen["values"][f"{call}-{dtype}"] = run(package, call, arguments)
        seen["names"] |= public_names(package, file, package.__all__)
        references = [
            name for name in package.__all__ if hasattr(package.reference, name)
        ]
        seen["names"] |= public_names(
            package.reference, f"{file}.reference", references
        )
        seen["schemas"][file] = schemas(package)
        for name in CASES_FILES.get(file, ()):
            seen["cases"][name] = list(
                map(described, read_cases(FROZEN / name, package._OPS))
            )
    return seen


if __name__ == "__main__":
    out, *earlier = map(Path, sys.argv[1:])
    dtypes = ("float64", "float32", "bfloat16")
    drawn = {dtype: draw_calls(getattr(torch, dtype)) for dtype in dtypes}
    buffer = io.BytesIO()
    torch.save(observe(read(*earlier)["calls"] if earlier else drawn), buffer)
    out.write_bytes(lzma.compress(buffer.getvalue()))
