"""What is traced: a function or a module, and the arguments of one call of it."""

from __future__ import annotations

import inspect
import keyword
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from codegen.tracing.errors import Place, TraceError

_RESERVED = frozenset("inf nan pi Ellipsis NoneType result torch F".split())
Role = Literal["input", "state", "default"]


def legal_name(wish: str, taken: set[str]) -> str:
    """The nearest name that an entry allows. It is added to `taken`."""
    base = re.sub(r"\W+", "_", wish, flags=re.ASCII).strip("_")[:60] or "value"
    base = f"n{base}" if base[0].isdigit() else base
    base += "_" * (keyword.iskeyword(base) or base in _RESERVED)
    base += "_" * bool(re.fullmatch(r"result\d+", base))
    name, count = base, 1
    while name in taken:
        count += 1
        name = f"{base}{'_' * base[-1].isdigit()}{count}"
    taken.add(name)
    return name


@dataclass(frozen=True)
class Argument:
    """`path` leads to it: from the function's parameters, or for state from the module."""

    name: str
    role: Role
    path: tuple[Any, ...]
    example: Any
    default: Any = inspect.Parameter.empty
    # The function takes a complex tensor, and the entry its `view_as_real`.
    is_complex: bool = False
    # As in `gamma: float = 2`.
    is_annotated_float: bool = False

    @property
    def number(self) -> Any:
        """The example, of the type that the entry declares."""
        is_whole = self.is_annotated_float and type(self.example) is int
        return float(self.example) if is_whole else self.example


def leaves(
    value: Any, path: tuple[Any, ...] = ()
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    elif isinstance(value, list | tuple):
        for key, item in enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def rebuilt(
    value: Any, new: Mapping[tuple[Any, ...], Any], path: tuple[Any, ...] = ()
) -> Any:
    """A copy of nested containers, with other leaves at these paths."""
    if isinstance(value, dict):
        items = {key: rebuilt(v, new, (*path, key)) for key, v in value.items()}
        return items if type(value) is dict else type(value)(**items)
    if isinstance(value, list | tuple):
        listed = [rebuilt(v, new, (*path, key)) for key, v in enumerate(value)]
        return getattr(value, "_make", type(value))(listed)
    return new.get(path, value)


def state_of(module: nn.Module) -> Iterator[tuple[tuple[str, ...], Tensor]]:
    """Parameters, then buffers, then the tensors that are plain attributes."""
    plain = [
        (f"{prefix}.{key}".lstrip("."), value)
        for prefix, each in module.named_modules()
        for key, value in vars(each).items()
        if isinstance(value, Tensor)
    ]
    for name, tensor in (*module.named_parameters(), *module.named_buffers(), *plain):
        yield tuple(name.split(".")), tensor


def function_name(module: nn.Module) -> str | None:
    """That of the function in whose place a decorator has put this module."""
    if "<locals>" not in type(module).__qualname__:
        return None
    home = vars(sys.modules.get(type(module).__module__, sys))
    return next((name for name, value in home.items() if value is module), None)


def _copied(module: nn.Module, tensors: Mapping[int, Any]) -> nn.Module:
    """A module of its own to run, so that the user's is never changed."""
    copy = object.__new__(type(module))
    for key, value in vars(module).items():
        if key == "_modules":
            value = {
                n: _copied(m, tensors) if m is not None else m for n, m in value.items()
            }
        elif key in ("_parameters", "_buffers"):
            value = {name: tensors.get(id(each), each) for name, each in value.items()}
        elif inspect.ismethod(value) and value.__self__ is module:
            value = value.__func__.__get__(copy)
        vars(copy)[key] = tensors.get(id(value), value)
    return copy


def _attributes(module: nn.Module) -> dict[str, Any]:
    return {
        f"{prefix}.{key}".lstrip("."): value
        for prefix, each in module.named_modules()
        for key, value in (vars(each) | each._parameters | each._buffers).items()
    }


@dataclass(frozen=True)
class Subject:
    """With a `module`, `function` takes it first, or is None to call the module itself."""

    function: Callable[..., Any] | None
    module: nn.Module | None
    signature: inspect.Signature
    given: dict[str, Any]
    arguments: tuple[Argument, ...]

    @classmethod
    def of(cls, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Subject:
        function, module = target, None
        if isinstance(target, type) and issubclass(target, nn.Module):
            raise TraceError(f"`{target.__name__}` is a class; trace an instance of it")
        if isinstance(target, nn.Module):
            function, module = None, target
        elif inspect.ismethod(target) and isinstance(target.__self__, nn.Module):
            function, module = target.__func__, target.__self__
        elif not callable(target):
            kind = type(target).__name__
            raise TraceError(f"expected a function or an `nn.Module`, not `{kind}`")
        signature = _signature(
            target.forward if function is None else target, len(args)
        )
        try:
            given = dict(signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise TraceError(f"the examples do not fit the function: {error}") from None
        arguments = _arguments(signature, given, module)
        if not any(isinstance(each.example, Tensor) for each in arguments):
            raise TraceError("the examples must include a tensor")
        return cls(function, module, signature, given, arguments)

    @property
    def name(self) -> str:
        function: Any = getattr(self.function, "func", self.function)
        name = getattr(function, "__name__", type(function).__name__)
        if self.module is not None and (function is None or name == "forward"):
            name = function_name(self.module) or type(self.module).__name__
        for acronym in re.findall(r"(?:[PR]?Re|Si|[GSC]?E|G)LU", name):
            name = name.replace(acronym, acronym.capitalize())
        name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", name)
        return legal_name(
            "traced" if name == "<lambda>" else name.lower(), {"name", "reference"}
        )

    @property
    def functions(self) -> list[Any]:
        """Those that are known to run, outermost first."""
        modules = self.module.modules() if self.module is not None else ()
        every = [self.function, *(type(module).forward for module in modules)]
        return [inspect.unwrap(getattr(f, "func", f)) for f in every if f is not None]

    @property
    def place(self) -> Place | None:
        code = getattr(self.functions[0], "__code__", None)
        return (code.co_filename, code.co_firstlineno) if code else None

    def bound(self, values: Mapping[str, Any]) -> inspect.BoundArguments:
        """The call, with these values for the entry's arguments."""
        own = [a for a in self.arguments if a.name in values]
        given = rebuilt(
            self.given, {a.path: values[a.name] for a in own if a.role == "input"}
        )
        given |= {a.path[0]: values[a.name] for a in own if a.role == "default"}
        return inspect.BoundArguments(self.signature, given)

    def run(self, values: Mapping[str, Any]) -> Any:
        paired = [each.name for each in self.arguments if each.is_complex]
        call = self.bound(
            {**values, **{n: torch.view_as_complex(values[n]) for n in paired}}
        )
        if self.module is None:
            assert self.function
            return self.function(*call.args, **call.kwargs)
        state = [each for each in self.arguments if each.role == "state"]
        module = _copied(self.module, {id(a.example): values[a.name] for a in state})
        before = _attributes(module)
        method = module if self.function is None else self.function.__get__(module)
        found = method(*call.args, **call.kwargs)
        for key, value in _attributes(module).items():
            old = before.get(key)
            if value is not old and (isinstance(value, Tensor) or value != old):
                raise TraceError(
                    f"the module sets its attribute `{key}`, which an op cannot; "
                    "write into a buffer with `copy_`",
                    self.place,
                )
        return found


def _signature(function: Any, count: int) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        # Torch's builtins do not tell.
        kinds = inspect.Parameter
        names = ["input", "other", *(f"arg{place}" for place in range(2, count))]
        listed = [kinds(name, kinds.POSITIONAL_ONLY) for name in names[:count]]
        return inspect.Signature([*listed, kinds("keywords", kinds.VAR_KEYWORD)])


def _arguments(
    signature: inspect.Signature, given: Mapping[str, Any], module: nn.Module | None
) -> tuple[Argument, ...]:
    """Tensors at any depth. Numbers, strings and None only where a parameter is just that."""
    found, taken = list[Argument](), set[str]()
    default: Any
    for path, value in leaves(dict(given)):
        parameter = signature.parameters[path[0]]
        is_starred = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        is_whole = len(path) == 1 + is_starred
        if isinstance(value, Tensor) or (is_whole and is_scalar(value)):
            words = path[1:] if parameter.kind == parameter.VAR_KEYWORD else path
            name = legal_name("_".join(map(str, words)), taken)
            default = parameter.default if len(path) == 1 else parameter.empty
            if is_complex := isinstance(value, Tensor) and value.is_complex():
                value = torch.view_as_real(value.resolve_conj())
            found.append(
                Argument(
                    name,
                    "input",
                    path,
                    value,
                    default,
                    is_complex,
                    _says_float(parameter),
                )
            )
    state = list(state_of(module)) if module is not None else []
    if any(nn.parameter.is_lazy(tensor) for _, tensor in state):
        raise TraceError("a lazy module has no parameters yet; call it once first")
    last_words = [path[-1] for path, _ in state]
    for path, tensor in state:
        words = path[-1:] if last_words.count(path[-1]) == 1 else path
        found.append(
            Argument(legal_name("_".join(words), taken), "state", path, tensor)
        )
    for key, parameter in signature.parameters.items():
        default = parameter.default
        if key not in given and type(default) in (int, float):
            if parameter.kind != parameter.POSITIONAL_ONLY and abs(default) < 2**63:
                name = legal_name(key, taken)
                found.append(
                    Argument(
                        name,
                        "default",
                        (key,),
                        default,
                        default,
                        False,
                        _says_float(parameter),
                    )
                )
    return tuple(found)


def _says_float(parameter: inspect.Parameter) -> bool:
    return parameter.annotation is float or parameter.annotation == "float"


def is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, int | float | str)
