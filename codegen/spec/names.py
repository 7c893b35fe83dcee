"""The few names that an ops file cannot use. Clashes in C++ are renamed, not refused."""

from __future__ import annotations

import keyword
import re
from collections.abc import Sequence

from codegen import limits
from codegen.errors import Text
from codegen.spec.source import Refusal, quote

DEFAULT_NAMESPACE = "custom"
_SCHEMA_KEYWORDS = ("Ellipsis", "NoneType")
_GENERATED = re.compile(r"_(|seed|place|widen|wanted|OPS|saved_\d+|out\d+)")
_CONSTANTS = ("inf", "nan", "pi")
_ATTRIBUTES = {
    "a namespace": ("import_module", "load_library", "loaded_libraries"),
    "an op": ("name",),
    "an overload": ("default", "op", "op_overloads", "overloads"),
}
_TORCH_NAMESPACES = frozenset("""
    aten prim prims c10d c10d_functional cuda debug_mode_ops debugprims export fsdp
    higher_order inductor inductor_prims mkl mkldnn mkldnn_prepacked onednn onnx profiler
    quantization quantized quantized_decomposed rngprims sparse static_runtime symm_mem
    """.split())


def check_name(name: Text, role: str) -> None:
    """`role` reads as in "cannot name an argument"."""
    value = name.value
    if len(value) > limits.NAME_CHARACTERS:
        reason = f"it passes the limit of {limits.NAME_CHARACTERS} characters"
    elif not value.isascii():
        reason = "names are ASCII letters, digits and underscores"
    elif not value.isidentifier():
        reason = "names start with a letter"
    elif value.startswith("__" if role == "an argument" else "_"):
        reason = "names that start with an underscore are kept for generated code"
    elif keyword.iskeyword(value):
        reason = "it is a Python keyword; choose another name"
    elif value in _SCHEMA_KEYWORDS:
        reason = "it is a keyword of torch's schemas; choose another name"
    elif value in _ATTRIBUTES.get(role, ()):
        reason = "`torch.ops` has an attribute of that name, which would hide it"
    elif value in _CONSTANTS and role != "an argument":
        reason = "it is a constant in formulas; choose another name"
    else:
        return
    raise Refusal(name, f"{quote(value)} cannot name {role}: {reason}")


def check_is_free(argument: Text, op: str, results: Sequence[Text]) -> None:
    """Of the names that start with an underscore, generated code uses these beside it."""
    taken = [f"_{role}_{op}" for role in ("op", "out", "inplace", "compute")]
    taken += [f"_grad_{result.value}" for result in results]
    if argument.value in taken or _GENERATED.fullmatch(argument.value):
        reason = "generated code uses that name; choose another"
        raise Refusal(
            argument, f"{quote(argument.value)} cannot name an argument: {reason}"
        )


def check_namespace(name: Text) -> None:
    check_name(name, "a namespace")
    if name.value in _TORCH_NAMESPACES:
        raise Refusal(
            name,
            f"the namespace `{name.value}` belongs to torch; use one of your own, "
            f"or leave it out for `{DEFAULT_NAMESPACE}`",
        )


def python_name(name: str, overload: str) -> str:
    """The name of an op's function in the generated module."""
    return f"{name}_{overload}" if overload else name
