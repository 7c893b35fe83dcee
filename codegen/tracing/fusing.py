"""`fuse`: stand-ins that trace and build when a call fits no entry that they have."""

from __future__ import annotations

import functools
import hashlib
import inspect
import operator
import re
import threading
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn

from codegen.loading import loads
from codegen.tracing.errors import TraceError
from codegen.tracing.structure import Surroundings, structure_of
from codegen.tracing.subject import Argument, Subject, leaves, rebuilt
from codegen.tracing.tracer import IS_TRACING, TracedEntry, trace_subject

_BUILDING = threading.RLock()
Path = tuple[Any, ...]


@dataclass(frozen=True)
class _Variant:
    """Each of `readers` takes one of the op's arguments from a call's `(args, kwargs)`."""

    entry: TracedEntry
    op: Callable[..., Any]
    readers: Sequence[Callable[[Any], Any]]

    def __call__(self, call: Any) -> Any:
        results = self.op(*[read(call) for read in self.readers])
        if self.entry.result_paths == [()]:
            return results
        listed = [results] if isinstance(results, Tensor) else results or ()
        return rebuilt(self.entry.returned, dict(zip(self.entry.result_paths, listed)))


class Fused:
    """Stands for a function. As an attribute of a class, it is a method."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.unfused = function
        self._surroundings = Surroundings(function)
        self._variants: dict[object, list[_Variant]] = {}

    def __get__(self, owner: Any, _: Any = None) -> Any:
        return self if owner is None else types.MethodType(self, owner)

    def __reduce__(self) -> Any:
        """By name where it decorates a definition, as pickle would the function."""
        found: Any = inspect.getmodule(self.unfused)
        name = getattr(self, "__qualname__", "")
        for word in name.split("."):
            found = getattr(found, word, None)
        return name if found is self else (Fused, (self.unfused,))

    @property
    def entries(self) -> list[str]:
        """The text of each entry that has been built."""
        every = (each.entry.text for own in self._variants.values() for each in own)
        return list(dict.fromkeys(every))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._run)(args, kwargs)
        return self._run(args, kwargs)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if IS_TRACING.get():
            return self.unfused(*args, **kwargs)
        key = structure_of(args, kwargs), self._surroundings.now()
        variants, refusals = self._variants.get(key, []), {}
        for variant in variants:
            try:
                result = variant((args, kwargs))
            except (RuntimeError, IndexError) as error:
                refusals[variant.entry.text] = error
                continue
            if refusals:
                # The next call is likely to be like this one.
                self._variants[key] = [
                    variant,
                    *(v for v in variants if v is not variant),
                ]
            return result
        with _BUILDING:
            variant = self._new_variant(args, kwargs, refusals)
            self._variants[key] = [variant, *self._variants.get(key, [])]
        return variant((args, kwargs))

    def _new_variant(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        refusals: Mapping[str, Exception],
    ) -> _Variant:
        is_method = bool(args) and isinstance(args[0], nn.Module)
        target = types.MethodType(self.unfused, args[0]) if is_method else self.unfused
        subject = Subject.of(target, args[is_method:], kwargs)
        try:
            entry = trace_subject(subject, with_reference=False)
        except TraceError as error:
            # Torch refuses this call too, and callers expect a `RuntimeError` for that.
            if refusals and isinstance(error.__cause__, RuntimeError | IndexError):
                raise next(iter(refusals.values())) from error
            raise
        if entry.text in refusals:
            # The entry fits the call, so the mistake is the caller's.
            raise refusals[entry.text]
        # Binding each leaf's path in its place shows where a parameter's value stands.
        call = (args, kwargs)
        own, keywords = rebuilt(call, {path: _At(path) for path, _ in leaves(call)})
        bound = subject.signature.bind(*own[is_method:], **keywords)
        places = dict(leaves(dict(bound.arguments)))
        readers = [
            _reader(a, places) for a in subject.arguments if a.name in entry.arguments
        ]
        return _Variant(entry, getattr(_built(entry.text), subject.name), readers)


@dataclass(frozen=True)
class _At:
    path: Path


def _reader(argument: Argument, places: Mapping[Path, _At]) -> Callable[[Any], Any]:
    path, default = argument.path, argument.default
    if argument.role == "default":
        return lambda call: default
    if argument.role == "state":
        return lambda call: functools.reduce(getattr, path, call[0][0])
    path = places[path].path
    if argument.is_complex:
        return lambda call: torch.view_as_real(
            functools.reduce(operator.getitem, path, call).resolve_conj()
        )
    return lambda call: functools.reduce(operator.getitem, path, call)


@functools.cache
def _built(text: str) -> types.ModuleType:
    """In a namespace of its own, since ops of one name take each other's place."""
    namespace = f"fused_{hashlib.sha256(text.encode()).hexdigest()[:12]}"
    return loads(re.sub(r'^- func: "?', rf"\g<0>{namespace}::", text))


@functools.cache
def _fused_class(cls: Any) -> type[nn.Module]:
    def pickled(self: nn.Module, _: Any) -> Any:
        return fused, (_sharing_state(cls, self),)

    members = {"forward": Fused(cls.forward), "unfused": cls, "__reduce_ex__": pickled}
    return type(cls.__name__, (cls,), members | {"__module__": cls.__module__})


def _sharing_state(cls: type[nn.Module], module: nn.Module) -> nn.Module:
    twin = object.__new__(cls)
    object.__setattr__(twin, "__dict__", vars(module))
    return twin


def fused(target: Any) -> Any:
    if isinstance(target, nn.Module):
        if "forward" in vars(target):
            raise TraceError("this module's `forward` was replaced; fuse that function")
        if isinstance(type(target).forward, Fused):
            return target
        return _sharing_state(_fused_class(cast(Hashable, type(target))), target)
    if isinstance(target, type) and issubclass(target, nn.Module):
        # A subclass would break the class's own `super(Name, self)`.
        target.forward = fused(target.forward)  # type: ignore[method-assign]
        return target
    if inspect.ismethod(target) and isinstance(target.__self__, nn.Module):
        return types.MethodType(fused(target.__func__), target.__self__)
    if not callable(target):
        kind = type(target).__name__
        raise TraceError(f"expected a function or an `nn.Module`, not `{kind}`")
    return target if isinstance(target, Fused) else Fused(target)
