"""Emits the Python files of a generated package."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from codegen.emit import python_text
from codegen.emit.python_description import description_module
from codegen.emit.python_reference import gradients_module, reference_module
from codegen.emit.python_text import Imports
from codegen.emit.render import render
from codegen.emit.schemas import out_names
from codegen.formula.op import Op
from codegen.plan.model import Plan
from codegen.spec.signature import format_signature


class _Function(NamedTuple):
    """`handle` is the module's variable for the overload that the function calls."""

    name: str
    parameters: str
    returns: str
    doc: str
    handle: str
    arguments: str
    out_handle: str | None = None
    outs: str = ""


def python_files(plans: Sequence[Plan], sources: Sequence[str]) -> dict[str, str]:
    """`sources` are the hand-written files, absolute or relative to the package."""
    return {
        "__init__.py": _package_module([plan.op for plan in plans], sources),
        "_gradients.py": gradients_module(plans),
        "_ops.py": description_module(plans),
        "reference.py": reference_module(plans),
    }


def inplace_name(op: Op) -> str:
    """The Python function of the in-place variant."""
    signature = op.entry.signature
    overload = f"_{signature.overload}" if signature.overload else ""
    return f"{signature.name}_{overload}"


def _package_module(ops: Sequence[Op], sources: Sequence[str]) -> str:
    inplace = (inplace_name(op) for op in ops if op.entry.inplace_variant)
    imports = Imports({*python_text.users_names(ops), *inplace})
    functions = [function for op in ops for function in _functions(op, imports)]
    names = [function.name for function in functions]
    return render(
        "python/__init__.py.j2",
        functions=functions,
        exported=sorted({*names, "reference"}),
        hides_reference="reference" in names,
        sources=ascii(list(sources)),
        imports=imports.statements(
            ("runtime.ops.package", "PackageFormat2", "_Package"),
            ("._gradients", "GRADIENTS", "_GRADIENTS"),
            ("._ops", "OPS", "_OPS"),
            (".reference", "_FORMULAS", "_FORMULAS"),
            *([] if "reference" in names else [(".", "reference", "reference")]),
        ),
    )


def _functions(op: Op, imports: Imports) -> list[_Function]:
    entry, returns = op.entry, python_text.returned(op, imports)
    passed = (
        f"{n}={n}" if a.keyword_only else n for n, a in op.public_arguments.items()
    )
    out = [f"out: {returns} | None = None"] if entry.out_variant else []
    function = _Function(
        op.name,
        python_text.parameters(op, imports, out),
        returns,
        python_text.docstring(_doc(op)),
        f"_op_{op.name}",
        ", ".join(passed),
    )
    found = [function]
    if entry.out_variant:
        names = out_names(op)
        outs = [f"{name}=out[{place}]" for place, name in enumerate(names)]
        found[0] = function._replace(
            out_handle=f"_out_{op.name}",
            outs=", ".join(outs) if len(names) > 1 else "out=out",
        )
    if entry.inplace_variant:
        first = next(iter(op.arguments))
        doc = f"`{op.name}` in place: writes the result to `{first}`, and returns it."
        found.append(
            function._replace(
                name=inplace_name(op),
                parameters=python_text.parameters(op, imports),
                doc=python_text.docstring(doc),
                handle=f"_inplace_{op.name}",
            )
        )
    return found


def _doc(op: Op) -> str:
    entry = op.public
    paragraphs = [entry.doc.strip(), format_signature(entry.signature)]
    tensors = (f"    {n}: {d.text.value.strip()}" for n, d in entry.tensors.items())
    if entry.tensors:
        paragraphs.append("\n".join(["Tensors:", *tensors]))
    if sizes := [f"    {a.name.value}: {a.size.value}" for a in entry.axes if a.size]:
        paragraphs.append("\n".join(["Axes:", *sizes]))
    if entry.compute:
        lines = entry.compute.value.strip().splitlines()
        paragraphs.append("\n".join(["Formula:", *(f"    {line}" for line in lines)]))
    return "\n\n".join(filter(None, paragraphs))
