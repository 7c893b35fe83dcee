"""Turns each op that torch dispatches into a term, by a rule or by torch's decomposition."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from codegen.tracing import complex_numbers, rules
from codegen.tracing.aliases import write_back
from codegen.tracing.axes import Space
from codegen.tracing.complex_numbers import MAKE_COMPLEX, Complex
from codegen.tracing.errors import TraceError, frames_below, is_users
from codegen.tracing.refusals import refusal, refuse_custom_gradient
from codegen.tracing.rules.parts import stack
from codegen.tracing.rules.pointwise import converted, fitted
from codegen.tracing.rules.table import Rule, find_rule
from codegen.tracing.sizes import SYMBOLIC, excludes_tiny_size, expression
from codegen.tracing.tensor import Traced, View
from codegen.tracing.terms import apply, detached
from codegen.tracing.values import Value, as_value, conform

_RULES_FOLDER = rules.__path__[0]
_CONVERSIONS = ("to", "_to_copy", "type_as", "copy")
_MOST_CONSTANTS = 64
# Stands for an argument that has no default.
_REQUIRED = object()


def mapped(value: Any, function: Any) -> Any:
    if isinstance(value, list | tuple):
        return [mapped(each, function) for each in value]
    return function(value)


def _key(parameter: Any) -> str:
    return "input" if parameter.name == "self" else parameter.name


def _defaults(op: Any) -> dict[str, Any]:
    parameters = op._schema.arguments
    return {_key(p): p.default_value for p in parameters if p.has_default_value()}


def _bound(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """In the schema's order."""
    keys = [_key(parameter) for parameter in op._schema.arguments]
    named = {"input" if key == "self" else key: v for key, v in kwargs.items()}
    given = _defaults(op) | dict(zip(keys, args)) | named
    return {key: given[key] for key in keys}


def _unbound(op: Any, given: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Decompositions take only the keywords that a caller would pass."""
    parameters, defaults = op._schema.arguments, _defaults(op)
    args = [given[_key(p)] for p in parameters if not p.kwarg_only]
    keywords = {p.name: given[_key(p)] for p in parameters if p.kwarg_only}
    return args, {
        k: v for k, v in keywords.items() if v is not defaults.get(k, _REQUIRED)
    }


def _expanded(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """By torch's own definition, if that is made of other ops and takes symbolic sizes."""
    try:
        return op.decompose(*args, **kwargs)
    except RuntimeError as error:
        if "aten::size" in str(error) or "symbolic sizes" in str(error):
            return NotImplemented
        raise


def _refuse_foreign(value: Any) -> None:
    if isinstance(value, Tensor) and not isinstance(value, Traced | Complex):
        raise TraceError(
            "this uses a tensor that is no argument, parameter or buffer; pass it in"
        )


class Recorder(TorchDispatchMode):
    """`top` is the frame that calls the traced function."""

    def __init__(
        self,
        space: Space,
        device: torch.device,
        top: FrameType,
        shadow: Callable[[dict[str, Any]], None],
    ) -> None:
        super().__init__()
        self.space, self.device, self._top = space, device, top
        self._shadow_builtins = shadow
        self._frames: list[FrameType] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.read_frames()
        given = _bound(func, args, kwargs or {})
        self._restore_floats(func, given)
        if func is torch.ops.aten.lift_fresh.default and type(args[0]) is Tensor:
            return self.literal(args[0].tolist(), args[0].to("meta"))
        mapped(list(given.values()), _refuse_foreign)
        if any(parameter.is_out for parameter in func._schema.arguments):
            raise TraceError("`out=` cannot be traced; use the result")
        name = func.overloadpacket.__name__
        kinds: list[type] = []
        mapped(list(given.values()), lambda value: kinds.append(type(value)))
        if name in MAKE_COMPLEX or Complex in kinds:
            return self._complex(func, name, given)
        if name.startswith("__i") and name.endswith("__"):
            return self._in_place(func, f"__{name[3:]}", given)
        if name.endswith("_") and not name.endswith("__"):
            return self._in_place(func, name[:-1], given)
        return self._evaluate(func, name, given)

    def read_frames(self) -> None:
        """Lets values take the names of the variables that hold them.

        A function that has returned since the last op still shows its last assignment.
        """
        earlier, self._frames = self._frames, frames_below(self._top)[::-1]
        refuse_custom_gradient(self._frames)
        for frame in dict.fromkeys([*earlier, *self._frames]):
            code = frame.f_code
            if is_own := is_users(code.co_filename):
                self._shadow_builtins(frame.f_globals)
            if is_own or code.co_filename.startswith(_RULES_FOLDER):
                for name, held in frame.f_locals.items():
                    if type(held) is Traced and (is_own or name != "input"):
                        held.name_as(name)
                    elif is_own and type(held) is torch.SymInt:
                        self.space.sizes.names.setdefault(expression(held), name)

    def _restore_floats(self, op: Any, given: dict[str, Any]) -> None:
        """Torch's argument parser has just read a symbolic number for each `float`."""
        sizes = self.space.sizes
        floats = [_key(p) for p in op._schema.arguments if "float" in str(p.type)]
        for pin in set(sizes.pins) if floats else ():
            example = sizes.example(pin)
            keys = [
                k for k in floats if type(given[k]) is float and given[k] == example
            ]
            alike = [each for each in sizes.pins if sizes.example(each) == example]
            if alike == [pin] * len(keys):
                given.update(dict.fromkeys(keys, sizes.for_torch(pin, example)))
                sizes.pins[:] = [each for each in sizes.pins if each != pin]
        sizes.settle_pins()

    def literal(self, data: Any, shadow: Tensor) -> Traced:
        """`torch.tensor(data)`."""
        if shadow.numel() > _MOST_CONSTANTS or not shadow.numel():
            raise TraceError(
                f"a tensor written out must have 1 to {_MOST_CONSTANTS} elements; pass it in"
            )

        def stacked(item: Any) -> Value:
            if isinstance(item, list):
                return stack(self.space, [stacked(each) for each in item], 0)
            if isinstance(item, Traced):
                return replace(item.value, term=detached(item.value.term))
            value = as_value(expression(item))
            return replace(value, term=fitted(value.term, shadow.dtype))

        value = stacked(data)
        value = replace(value, term=fitted(value.term, shadow.dtype))
        return Traced(self.space, value, shadow, self.device)

    @contextmanager
    def _inside(self) -> Iterator[None]:
        """Ops that stand for one of the function's are recorded too."""
        with self, self.space.sizes.forgetting(excludes_tiny_size):
            yield

    def _evaluate(self, op: Any, name: str, given: dict[str, Any]) -> Any:
        rule = find_rule(name, given, _defaults(op))
        if rule and not rule.is_composite:
            return self._by_rule(op, name, rule, given)
        if rule:
            shadows = self._shadows(op, given)
            with self._inside():
                found = rule.function(**rule.pick(given))
                if isinstance(found, Tensor):
                    return (
                        found
                        if found.dtype == shadows.dtype
                        else found.to(shadows.dtype)
                    )
                if found is not NotImplemented:
                    return found
        if why := refusal(name, op):
            raise TraceError(why)
        args, kwargs = _unbound(op, given)
        with self._inside():
            found = _expanded(op, args, kwargs)
            if found is NotImplemented and op in decomposition_table:
                found = decomposition_table[op](*args, **kwargs)
        if found is NotImplemented:
            raise TraceError(f"torch's `{name}` cannot be said in a formula")
        return found

    def _complex(self, op: Any, name: str, given: dict[str, Any]) -> Any:
        args, kwargs = _unbound(op, given)
        with self._inside():
            found = complex_numbers.evaluate(
                name, given, lambda x: op(x, *args[1:], **kwargs)
            )
            if found is NotImplemented:
                found = _expanded(op, args, kwargs)
        if found is NotImplemented:
            raise TraceError(
                f"`{name}` of a complex tensor cannot be said in a formula"
            )
        return found

    def _shadows(self, op: Any, given: Mapping[str, Any]) -> Any:
        """What the op gives on meta tensors. It also raises what torch would."""

        def shadow(value: Any) -> Any:
            if isinstance(value, SYMBOLIC):
                return self.space.sizes.example(expression(value))
            if isinstance(value, torch.device):
                return torch.device("meta")
            return value.shadow if isinstance(value, Traced) else value

        plain = {key: mapped(value, shadow) for key, value in given.items()}
        if "device" in plain:
            plain["device"] = torch.device("meta")
        args, kwargs = _unbound(op, plain)
        # Decompositions take traced tensors for contiguous, whatever their shadows are.
        op = torch.ops.aten.reshape.default if op is torch.ops.aten.view.default else op
        return op(*args, **kwargs)

    def _operands(
        self, name: str, rule: Rule, given: Mapping[str, Any]
    ) -> dict[str, Any]:
        def operand(value: Any) -> Any:
            if not isinstance(value, Traced):
                return expression(value)
            if value.value.mask and not rule.takes_selections:
                raise TraceError(f"`{name}` of `x[mask]` cannot be said in a formula")
            return value.value

        return {key: mapped(value, operand) for key, value in rule.pick(given).items()}

    def _by_rule(self, op: Any, name: str, rule: Rule, given: dict[str, Any]) -> Any:
        space, operands = self.space, self._operands(name, rule, given)
        source = given.get("input")
        if name in ("index", "masked_select", "index_put"):
            return self._selecting(op, name, rule, given, operands)
        shadows = self._shadows(op, given)
        if isinstance(source, Traced) and (name in _CONVERSIONS or given.get("dtype")):
            key = "src" if name == "copy" else "input"
            if isinstance(own := given[key], Traced) and own.dtype != shadows.dtype:
                term = converted(space, own.value.term, shadows.dtype)
                operands[key] = replace(own.value, term=term)
        found = rule.function(space, **operands)
        if isinstance(found, tuple):
            return tuple(self._result(*pair, given) for pair in zip(found, shadows))
        result = self._result(found, shadows, given)
        if isinstance(source, Traced):
            if shadows.untyped_storage() is source.shadow.untyped_storage():
                result.view_of = View(
                    source,
                    lambda base: rule.function(space, **operands | {"input": base}),
                    write_back(space, name, operands),
                    source.value,
                )
        return result

    def _selecting(
        self,
        op: Any,
        name: str,
        rule: Rule,
        given: dict[str, Any],
        operands: dict[str, Any],
    ) -> Traced:
        """Meta tensors take no masks, so these shadows come from the rule."""
        value = rule.function(self.space, **operands)
        shape = [self.space.example(dim) for dim in value.dims]
        return self._result(value, given["input"].shadow.new_empty(shape), given)

    def _result(self, value: Value, shadow: Tensor, given: Mapping[str, Any]) -> Traced:
        if shadow.is_complex():
            raise TraceError("formulas have no complex numbers; use the two real parts")
        term = fitted(value.term, shadow.dtype)
        if not torch.is_grad_enabled():
            term = detached(term)
        return Traced(
            self.space, replace(value, term=term), shadow, self._device(given)
        )

    def _device(self, given: Mapping[str, Any]) -> torch.device:
        """The op runs where its arguments are, so nothing may ask for another place."""
        wanted = given.get("device")
        if wanted is not None and "input" in given and wanted.type != self.device.type:
            raise TraceError("a formula cannot move a tensor to another device")
        return self.device

    def _in_place(self, op: Any, name: str, given: dict[str, Any]) -> Traced:
        target = given["input"]
        packet = getattr(torch.ops.aten, name, None)
        if torch.Tag.inplace_view in op.tags or packet is None:
            why = f"`{name}_` cannot be traced; use the form that returns a new tensor"
            raise TraceError(refusal(name, op) or why)
        overloads = [getattr(packet, each) for each in packet.overloads()]
        types = [str(parameter.type) for parameter in op._schema.arguments]
        alike = [
            o for o in overloads if [str(p.type) for p in o._schema.arguments] == types
        ]
        if not alike:
            raise TraceError(
                refusal(name, op) or f"`{name}_` cannot be said in a formula"
            )
        own = dict(zip(map(_key, alike[0]._schema.arguments), given.values()))
        old, result = target.value, self._evaluate(alike[0], name, own)
        if result is target:
            return target
        term = conform(self.space, result.value, old.dims)
        if result.dtype != target.dtype:
            term = converted(self.space, term, target.dtype)
        if old.term.has_gradient and not torch.is_grad_enabled():
            if not target.root.is_argument:
                # Autograd does not see the write, and passes the old gradient on.
                term = term + apply("sub", old.term, detached(old.term))
        target.assign(replace(old, term=term))
        return target
