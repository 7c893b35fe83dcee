"""An op's signature in ATen's C++ types."""

from __future__ import annotations

from dataclasses import dataclass

from codegen.call.names import SCALAR_TYPES
from codegen.emit.cpp_text import Identifiers, number_literal, string_literal
from codegen.spec.model import OPTIONS, Argument, Signature, TorchName

# The parameter's type, the same for an optional, and what reads it from an IValue.
_TYPES = {
    "Tensor": ("const at::Tensor&", "const std::optional<at::Tensor>&", "at::Tensor"),
    "int": ("int64_t", "std::optional<int64_t>", "int64_t"),
    "SymInt": ("c10::SymInt", "std::optional<c10::SymInt>", "int64_t"),
    "float": ("double", "std::optional<double>", "double"),
    "bool": ("bool", "std::optional<bool>", "bool"),
    "Scalar": ("const at::Scalar&", "const std::optional<at::Scalar>&", "at::Scalar"),
    "str": ("std::string_view", "std::optional<std::string_view>", "std::string"),
    "int[]": ("at::IntArrayRef", "at::OptionalIntArrayRef", "std::vector<int64_t>"),
    "float[]": (
        "at::ArrayRef<double>",
        "std::optional<at::ArrayRef<double>>",
        "std::vector<double>",
    ),
    "bool[]": (
        "const c10::List<bool>&",
        "const std::optional<c10::List<bool>>&",
        "c10::List<bool>",
    ),
    **{
        name: (f"at::{name}", f"std::optional<at::{name}>", f"at::{name}")
        for name in ("ScalarType", *OPTIONS)
    },
}
_CONSTANTS = {
    "float32": "at::kFloat",
    "int64": "at::kLong",
    "strided": "at::kStrided",
    "contiguous_format": "at::MemoryFormat::Contiguous",
}


# What templates/host/ names, and a parameter must not hide.
_OWN_NAMES = (
    "arguments by_hand call device handle held host kernel keys program wrappers"
)


@dataclass(frozen=True)
class Parameter:
    """A hand-written kernel takes `concrete_type`; a stack gives it a `held_type`."""

    name: str
    place: int
    argument: Argument
    default: str | None

    @property
    def is_tensor(self) -> bool:
        return self.argument.type == "Tensor"

    @property
    def type(self) -> str:
        return _type(self.argument, self.argument.type)

    @property
    def concrete_type(self) -> str:
        return _type(self.argument, self.argument.type.replace("SymInt", "int"))

    @property
    def concrete(self) -> str:
        is_symbolic = self.argument.type == "SymInt"
        return f"host::concrete({self.name})" if is_symbolic else self.name

    @property
    def held_type(self) -> str:
        held = _flags(self.argument) or _TYPES[self.argument.type][2]
        return f"std::optional<{held}>" if self.argument.optional else held

    @property
    def held(self) -> str:
        is_list = self.argument.type in ("int[]", "float[]") and self.argument.optional
        return f"host::optional_list({self.name})" if is_list else self.name

    @property
    def given(self) -> str:
        return f"host::given({self.name})" if self.is_tensor else "nullptr"

    @property
    def plain(self) -> str:
        """A scalar as the op's program takes it."""
        return f"host::plain({self.name})"

    @property
    def unboxed(self) -> str:
        """The same, from a stack."""
        type = SCALAR_TYPES[self.argument.type]
        type = f"program::{type}" if type.istitle() and type != "Dtype" else type
        read = "maybe" if self.argument.optional else "as"
        return f"host::Boxed(arguments[{self.place}]).{read}<{type}>()"


def _flags(argument: Argument) -> str | None:
    is_sized = argument.type == "bool[]" and argument.list_size
    return f"std::array<bool, {argument.list_size}>" if is_sized else None


def _type(argument: Argument, kind: str) -> str:
    if argument.listed:
        return "at::TensorList"
    if flags := _flags(argument):
        return f"std::optional<{flags}>" if argument.optional else flags
    if argument.written and not argument.optional:
        return "at::Tensor&"
    return _TYPES[kind][argument.optional]


def _default(argument: Argument) -> str | None:
    value = argument.default
    if not argument.has_default:
        return None
    if value is None:
        return "std::nullopt"
    if isinstance(value, tuple):
        return "{" + ", ".join(map(number_literal, value)) + "}"
    if isinstance(value, TorchName):
        return _CONSTANTS[value]
    return string_literal(value) if isinstance(value, str) else number_literal(value)


def parameters(signature: Signature) -> list[Parameter]:
    """C++ allows defaults only at the end, so those before a required argument go."""
    identifiers = Identifiers(_OWN_NAMES.split())
    arguments = signature.arguments
    required = [place for place, a in enumerate(arguments) if not a.has_default]
    return [
        Parameter(
            identifiers.new(argument.name.value),
            place,
            argument,
            _default(argument) if place > max(required, default=-1) else None,
        )
        for place, argument in enumerate(arguments)
    ]


def result_type(signature: Signature) -> str:
    count = len(signature.results)
    type = "std::vector<at::Tensor>" if signature.has_lists else "at::Tensor"
    if count < 2:
        return type if count else "void"
    return f"std::tuple<{', '.join([type] * count)}>"
