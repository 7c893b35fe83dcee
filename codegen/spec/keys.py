"""The keys of an entry: the one definition behind the reader and the JSON Schema."""

from __future__ import annotations

from typing import Any, NamedTuple

from codegen.spec.pattern import CLASSES

Json = dict[str, Any]

CALLING = ("both", "boxed", "unboxed")
DEVICES = ("CPU", "CUDA")
SOURCE_SUFFIXES = (".cpp", ".cu")
COMPILERS = ("cxx", "nvcc")


class Key(NamedTuple):
    description: str
    schema: Json


def _list_of(item: Json) -> Json:
    return {"anyOf": [{"type": "array", "items": item}, item, {"type": "null"}]}


def _mapping_to(value: Json) -> Json:
    return {"type": ["object", "null"], "additionalProperties": value}


_STRING: Json = {"type": "string"}
# An editor's YAML parser takes the formula `0` for a number.
_TEXT: Json = {"type": ["string", "number", "boolean"]}
_DEVICE = f"({'|'.join(DEVICES)})"
# A schema cannot see the signature, so it guesses at the names of `ScalarType` arguments.
_CLASS = rf"({'|'.join(CLASSES)}|\w*type\w*)"

KEYS: dict[str, Key] = {
    "func": Key(
        "The signature, as in `ns::name(Tensor x, float eps=1e-05) -> Tensor`.", _STRING
    ),
    "doc": Key("The docstring.", {"type": ["string", "number", "boolean", "null"]}),
    "tensors": Key(
        "Argument or result name to `class[pattern]`, as in `x: float[..., D]`.",
        _mapping_to(
            {
                "type": "string",
                "pattern": rf"^\s*{_CLASS}(\s*\|\s*{_CLASS})*\s*(\[[\s\S]*\]\s*)?$",
                "examples": ["float[..., D]", *CLASSES],
            }
        ),
    ),
    "axes": Key(
        "Axes that no argument has, each with its size, as in `W: size`.",
        _mapping_to(_TEXT),
    ),
    "checks": Key(
        "Conditions on sizes and scalars: `condition` or `condition: message`.",
        _list_of({"anyOf": [_TEXT, _mapping_to(_TEXT)]}),
    ),
    "compute": Key("The formula: one expression, or statements below a `|`.", _TEXT),
    "backward": Key(
        "Argument name to a gradient formula over `grad`, the arguments and the results, "
        "or to a call of another op.",
        _mapping_to(_TEXT),
    ),
    "reference": Key(
        "For the generated tests: a Python expression over the arguments, `torch` and `F`, "
        "or `module:function`.",
        _TEXT,
    ),
    "samples": Key(
        "Test values: a list for a scalar or an axis; `uniform(a, b)`, `normal(m, s)` "
        "or `integers(a, b)` for a tensor.",
        _mapping_to({"type": ["array", "string", "number", "boolean"]}),
    ),
    "autogen": Key("Variants to generate: `name.out` and `name_`.", _list_of(_STRING)),
    "calling": Key(
        "The calling conventions that the kernel is registered with.",
        {"enum": list(CALLING), "default": CALLING[0]},
    ),
    "dispatch": Key(
        "`CPU` or `CUDA` to a hand-written C++ function from `sources`.",
        {
            "type": ["object", "null"],
            "properties": dict.fromkeys(DEVICES, _STRING),
            "patternProperties": {f"^{_DEVICE} *, *{_DEVICE}$": _STRING},
            "additionalProperties": False,
        },
    ),
    "sources": Key(
        "The .cpp and .cu files that define the `dispatch` functions, relative to this file.",
        _list_of(_STRING),
    ),
    "include_dirs": Key(
        "Folders in which `sources` find their headers, relative to this file.",
        _list_of(_STRING),
    ),
    "flags": Key(
        "Compiler flags for `sources`: a list, or one each under `cxx` and `nvcc`.",
        {
            "anyOf": [
                _list_of(_TEXT),
                {
                    "type": "object",
                    "properties": dict.fromkeys(COMPILERS, _list_of(_TEXT)),
                    "additionalProperties": False,
                },
            ]
        },
    ),
}

# Keys of native_functions.yaml that change nothing in what an op computes.
IGNORED_KEYS = (
    "variants",
    "tags",
    "device_check",
    "device_guard",
    "python_module",
    "category_override",
    "cpp_no_default_args",
    "manual_cpp_binding",
    "use_const_ref_for_mutable_tensors",
)
# Tags that torch acts on: dropping one in silence would let it optimise wrongly.
REFUSED_TAGS = ("nondeterministic_seeded", "inplace_view", "cudagraph_unsafe")

_STRUCTURED = (
    "belongs to torch's structured kernels; delete it, since shapes come from "
    "`tensors` and the `out=` variant from `autogen`"
)
REFUSED_KEYS = {
    "structured": _STRUCTURED,
    "structured_inherits": _STRUCTURED,
    "precomputed": _STRUCTURED,
    "structured_delegate": (
        "hands the work to another of torch's ops; write the formula under `compute`, "
        "and get the `out=` variant from `autogen`"
    ),
    "ufunc_inner_loop": "names a loop inside torch; write the formula under `compute`",
    "manual_kernel_registration": (
        "is not supported, since every op is registered for you; name a hand-written "
        "kernel under `dispatch`"
    ),
}

# What other tools call our keys.
OTHER_SPELLINGS = {
    "name": "func",
    "schema": "func",
    "signature": "func",
    "description": "doc",
    "shapes": "tensors",
    "formula": "compute",
    "forward": "compute",
    "grad": "backward",
    "gradient": "backward",
    "include": "include_dirs",
    "includes": "include_dirs",
    "extra_include_paths": "include_dirs",
    "cflags": "flags",
    "extra_cflags": "flags",
    "extra_cuda_cflags": "flags",
    "extra_compile_args": "flags",
}
