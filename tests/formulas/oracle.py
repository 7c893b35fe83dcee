"""Runs the text of a formula as Python code on torch tensors.

It follows docs/formulas.md and shares no code with the generator or the runtime, so it
disagrees when the front end misreads a line. Python parses and evaluates the text, torch
computes, and autograd differentiates.
"""

import ast
import functools
import math
from contextlib import contextmanager

import torch
import yaml
from oracle_axes import Axes, AxisTracking, axes_of, having
from oracle_functions import functions, stored, widened

_CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}
_DTYPES = {name: d for name, d in vars(torch).items() if isinstance(d, torch.dtype)}


class _AsValues(ast.NodeTransformer):
    """The three places where the manual departs from Python."""

    def visit_AugAssign(self, node):
        """Names are values, so `y += 1` changes no other name."""
        y = ast.Name(node.target.id, ast.Load())
        return self.visit(ast.Assign([node.target], ast.BinOp(y, node.op, node.value)))

    def visit_Assign(self, node):
        """Nor does `t[...] = value`."""
        if not isinstance(target := node.targets[0], ast.Subscript):
            return self.generic_visit(node)
        name, value = target.value.id, ast.unparse(self.visit(node.value))
        return ast.parse(f"{name} = _write({name!r}, {value})").body

    def visit_Call(self, node):
        """A called name is always a function."""
        self.generic_visit(node)
        node.func = ast.parse(f"_function({node.func.id!r})", mode="eval").body
        return node

    def visit_Subscript(self, node):
        """`x[mask]` waits until the order of the result's axes is known."""
        parts = [self.visit(node.value), self.visit(node.slice)]
        return ast.Call(ast.Name("slice", ast.Load()), parts, [])


def _compiled(text, names):
    lines = ast.parse(text).body
    if isinstance(lines[-1], ast.Expr):
        lines[-1] = ast.Return(lines[-1].value)
    module = ast.parse(f"def formula({', '.join(names)}): pass")
    module.body[0].body = lines
    module = ast.fix_missing_locations(_AsValues().visit(module))
    return compile(module, "<formula>", "exec")


@contextmanager
def _default_dtype(dtype):
    """Torch gives this dtype to an integer tensor times a Python float."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class Oracle:
    """The one entry of an ops file, called with keyword arguments."""

    __name__ = "oracle"

    def __init__(self, text):
        (entry,) = yaml.load(text, yaml.CBaseLoader)
        schema = torch._C.parse_schema(entry["func"])
        self.defaults = {each.name: each.default_value for each in schema.arguments}
        self.floats = [a.name for a in schema.arguments if "float" in str(a.type)]
        self.code = _compiled(entry["compute"], self.defaults)
        numbered = len(schema.returns) > 1
        self.results = [
            result.name or "result" + str(place) * numbered
            for place, result in enumerate(schema.returns)
        ]
        self.tensors = [a.name for a in schema.arguments if "Tensor" in str(a.type)]
        self.classes = dict.fromkeys(self.tensors, "float")
        self.patterns = dict.fromkeys(self.tensors, "...]")
        for name, declared in entry.get("tensors", {}).items():
            self.classes[name], _, pattern = declared.partition("[")
            if pattern:
                self.patterns[name] = pattern

    def __call__(self, **given):
        values = self.defaults | given
        values |= {n: float(values[n]) for n in self.floats if values[n] is not None}
        tensors = {n: values[n] for n in self.tensors if values[n] is not None}
        promoted = self._promoted(tensors)
        axes = Axes(self.patterns, self.tensors, values)
        written = {}

        def write(name, value):
            written[name] = axes.spread(torch.as_tensor(value), name)
            return stored(written[name], widened(tensors[name]).dtype)

        scope = _CONSTANTS | _DTYPES | axes.by_name
        scope |= {"_function": functions(axes), "_write": write}
        exec(self.code, scope)
        is_wide = any(x.dtype == torch.float64 for x in tensors.values())
        with _default_dtype(torch.float64 if is_wide else torch.float32):
            for name, tensor in tensors.items():
                values[name] = axes.load(name, widened(tensor).clone())
            with AxisTracking():
                found = scope["formula"](**values)
            found = found if isinstance(found, tuple) else [found] * len(self.results)
            results = [
                self._result(name, value, axes, promoted)
                for name, value in zip(self.results, found, strict=True)
            ]
        for name, value in written.items():
            tensors[name].copy_(
                stored(axes.store(name, value.detach()), tensors[name].dtype)
            )
        return tuple(results)

    def _promoted(self, tensors):
        """As in `torch.result_type`, 0-d tensors count only if there are no others."""
        for kinds in (["float"], ["param", "float64"]):
            members = [x for n, x in tensors.items() if self.classes[n] in kinds]
            if members := [x for x in members if x.dim()] or members:
                return functools.reduce(torch.promote_types, [x.dtype for x in members])
        return torch.float32

    def _result(self, name, value, axes, promoted):
        mask = None
        if isinstance(value, slice):
            own = axes_of(value.start)
            both = own | {a for a in axes_of(value.stop) if isinstance(a, int)}
            value, mask = torch.broadcast_tensors(value.start, value.stop)
            value, mask = having(value, both), having(mask, both)
        value = torch.as_tensor(value)
        own = promoted if value.is_floating_point() else value.dtype
        dtypes = _DTYPES | {"float": promoted, "acc": torch.get_default_dtype()}
        dtype = dtypes.get(self.classes.get(name), getattr(value, "cast_to", own))
        result = stored(axes.store(name, value, mask is not None), dtype)
        if dtype.itemsize == 1:
            result = result.detach()
        return result if mask is None else result[axes.store(name, mask, True)]
