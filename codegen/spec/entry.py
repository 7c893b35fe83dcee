"""From the YAML node of one op to its `Entry`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from codegen.errors import Text, nearest, suggestion
from codegen.spec import keys
from codegen.spec.build_options import read_flags, read_include_dirs
from codegen.spec.expressions import code_only, read_formula, read_reference
from codegen.spec.model import Axis, BuildOptions, Check, Declaration, Entry, Signature
from codegen.spec.nodes import (
    List,
    Map,
    Node,
    Scalar,
    as_items,
    as_scalar,
    is_null,
    unexpected,
)
from codegen.spec.registration import (
    Calling,
    Overload,
    read_autogen,
    read_calling,
    read_dispatch,
    read_sources,
)
from codegen.spec.report import Report
from codegen.spec.samples import read_samples
from codegen.spec.signature import parse_signature
from codegen.spec.source import (
    LOOKALIKE,
    Refusal,
    lookalike_advice,
    quote,
    split_at_commas,
    strip,
)
from codegen.spec.tensors import (
    arguments_by_name,
    axes_by_name,
    class_of,
    kind_of,
    read_axes,
    read_tensors,
)
from runtime.dtypes import DTYPES

_ABSENT = Scalar(Text(""))


class Reading(NamedTuple):
    """`entry` may lack whatever had a mistake. `overloads` starts with the op's own."""

    entry: Entry
    overloads: tuple[Overload, ...]


class _Fields:
    """The keys of an entry. Taking one makes it the key of the mistakes that follow."""

    def __init__(self, node: Map, report: Report) -> None:
        self._report = report
        self.pairs = {key.value: (key, value) for key, value in report.pairs(node, "")}

    def take(self, key: str) -> Node:
        self._report.key = key
        return self.pairs[key][1] if key in self.pairs else _ABSENT

    def has(self, key: str) -> bool:
        return key in self.pairs

    def is_filled(self, key: str) -> bool:
        node = self.pairs[key][1] if key in self.pairs else _ABSENT
        return bool(node.pairs if isinstance(node, Map) else as_items(node))

    def lacks(self, key: str) -> bool:
        """False if an unknown key, which is reported already, was meant for `key`."""
        return not self.has(key) and key not in map(_meant_key, self.pairs)


def read_entry(node: Node, directory: Path, report: Report) -> Reading | None:
    """None when not even the signature can be read. Mistakes go to `report`."""
    if not isinstance(node, Map):
        refusal = unexpected(node, "an op that starts with `func: `")
        report.add(refusal.text, refusal.message)
        return None
    signature = _signature(node, report)
    report.key = None
    fields = _Fields(node, report)
    _check_keys(fields, node.text, report)

    doc = ""
    with report.attempt():
        doc = _prose(fields.take("doc"), "the docstring")
    mistakes_before = len(report.mistakes)
    tensors = read_tensors(fields.take("tensors"), signature, report)
    tensors_are_complete = len(report.mistakes) == mistakes_before
    checks = _checks(fields.take("checks"), report)
    compute = reference = None
    calling: Calling = "both"
    if fields.has("compute"):
        with report.attempt():
            compute = read_formula(fields.take("compute"))
    if fields.has("reference"):
        with report.attempt():
            arguments = arguments_by_name(signature) if signature else None
            reference = read_reference(fields.take("reference"), arguments)
    if fields.has("calling"):
        with report.attempt():
            calling = read_calling(fields.take("calling"))
    dispatch = read_dispatch(fields.take("dispatch"), report)
    sources = read_sources(fields.take("sources"), directory, report)
    include_dirs = read_include_dirs(fields.take("include_dirs"), directory, report)
    flags = read_flags(fields.take("flags"), report)
    if signature is None:
        return None

    mistakes_before = len(report.mistakes)
    axes = read_axes(fields.take("axes"), signature, tensors, report)
    tensors_are_complete &= len(report.mistakes) == mistakes_before
    backward = _backward(fields.take("backward"), signature, tensors, axes, report)
    samples = read_samples(
        fields.take("samples"), signature, tensors, axes, tensors_are_complete, report
    )
    variants = read_autogen(fields.take("autogen"), signature, report)
    if dispatch and sources and fields.lacks("compute") and tensors_are_complete:
        _check_results_are_declared(signature, tensors, report)
    entry = Entry(
        signature=signature,
        doc=doc,
        tensors=tensors,
        axes=axes,
        checks=checks,
        compute=compute,
        backward={
            names[0]: text for names, text in backward.items() if len(names) == 1
        },
        reference=reference,
        samples=samples,
        out_variant=variants["out"].overload if "out" in variants else None,
        inplace_variant="in-place" in variants,
        calling=calling,
        dispatch=dispatch,
        sources=sources,
        build=BuildOptions(include_dirs, flags["cxx"], flags["nvcc"]),
        joint_backward={
            names: text for names, text in backward.items() if len(names) > 1
        },
    )
    name = signature.text.slice(0, signature.text.value.index("("))
    own = Overload(signature.name, signature.overload, name)
    return Reading(entry, (own, *variants.values()))


def _signature(node: Map, report: Report) -> Signature | None:
    report.key = "func"
    value = next((value for key, value in node.pairs if key.text.value == "func"), None)
    if value:
        with report.attempt():
            return parse_signature(strip(as_scalar(value, "a signature").text), report)
    return None


def _meant_key(key: str) -> str | None:
    if key in keys.KEYS or key in keys.IGNORED_KEYS or key in keys.REFUSED_KEYS:
        return key
    word = LOOKALIKE.sub("", key).lower()
    return keys.OTHER_SPELLINGS.get(word) or nearest(word, keys.KEYS)


def _keys_under_empty_keys(fields: _Fields) -> dict[str, str]:
    """Each unknown key that follows an empty key, to that key."""
    found, above = {}, None
    for name, (_, value) in fields.pairs.items():
        if name in keys.KEYS:
            above = name if is_null(value) else None
        elif above:
            found[name] = above
    return found


def _check_keys(fields: _Fields, start: Text, report: Report) -> None:
    under_empty_key = _keys_under_empty_keys(fields)
    for name, (key, value) in fields.pairs.items():
        if name in keys.REFUSED_KEYS:
            report.add(key, f"`{name}` {keys.REFUSED_KEYS[name]}")
        elif name == "tags":
            _check_tags(value, report)
        elif found := LOOKALIKE.search(name):
            report.add(key.slice(*found.span()), lookalike_advice(found[0]))
        elif (meant := _meant_key(name)) != name:
            advice = (
                f"did you mean `{meant}`?"
                if meant
                else f"the keys are {', '.join(keys.KEYS)}"
            )
            if name in under_empty_key:
                advice = (
                    f"if it belongs under `{under_empty_key[name]}`, indent it further"
                )
            report.add(key, f"unknown key {quote(name)}; {advice}")

    if fields.lacks("func"):
        report.add(start, "this entry has no `func`; only an op's first key has a dash")
        return
    for name in ("include_dirs", "flags"):
        if fields.is_filled(name) and fields.lacks("sources"):
            message = f"`{name}` needs `sources`; generated kernels do not take it"
            report.add(fields.pairs[name][0], message)
    if fields.is_filled("dispatch"):
        if not fields.is_filled("sources") and (
            fields.has("sources") or fields.lacks("sources")
        ):
            report.add(
                fields.pairs["dispatch"][0],
                "`dispatch` needs `sources`, the files that define its functions; if they "
                "are torch's own kernels, delete `dispatch` and write `compute`",
            )
    elif fields.has("dispatch") or fields.lacks("dispatch"):
        if fields.lacks("compute"):
            report.add(
                start,
                "the op needs `compute`, its formula, or `dispatch`, a hand-written kernel",
            )
        if fields.is_filled("sources"):
            report.add(
                fields.pairs["sources"][0],
                "`sources` needs `dispatch`, which names the functions to call",
            )


def _check_tags(node: Node, report: Report) -> None:
    for item in as_items(node):
        for tag in split_at_commas(item.text):
            if tag.value in keys.REFUSED_TAGS:
                report.add(
                    tag,
                    f"tags are not passed on to torch, which needs `{tag.value}` to "
                    "compile such an op correctly; delete the tag if it does not apply",
                )


def _prose(node: Node, expected: str) -> str:
    if is_null(node) or (isinstance(node, Scalar) and not node.text.value.strip()):
        return ""
    scalar = as_scalar(node, expected)
    # A comment on purpose is `# words`; `#12` and `# of` belong to the sentence.
    if scalar.comment and re.match(r"#(?:[^\s#]| of )", scalar.comment.value):
        raise Refusal(
            scalar.comment,
            "YAML takes ` #` for a comment and drops the rest of the line; put the whole "
            "text in quotes, or move the comment to a line of its own",
        )
    return scalar.text.value.strip()


def _checks(node: Node, report: Report) -> tuple[Check, ...]:
    checks = []
    for item in as_items(node):
        for condition, message in (
            item.pairs if isinstance(item, Map) else [_split(item)]
        ):
            with report.attempt():
                text = strip(read_formula(condition, "a condition"))
                if text.value.startswith("-") and not isinstance(node, List):
                    raise Refusal(
                        text.slice(0, 1), "a list item needs a space after `-`"
                    )
                checks.append(Check(text, _prose(message, "a message") or None))
    return tuple(checks)


def _split(check: Node) -> tuple[Node, Node]:
    """Parts a `condition: message` that is one string, as when it stands in quotes."""
    if isinstance(check, Scalar):
        text = check.text
        if (colon := code_only(text.value).find(":")) >= 0:
            message = text.slice(colon + 1, len(text.value))
            return Scalar(text.slice(0, colon)), Scalar(message, "'", check.comment)
    return check, _ABSENT


def _backward(
    node: Node,
    signature: Signature,
    tensors: Mapping[str, Declaration],
    axes: tuple[Axis, ...],
    report: Report,
) -> dict[tuple[str, ...], Text]:
    """By the arguments that each line names."""
    pairs = report.pairs(node, "lines such as `x: grad * 2`")
    formulas, seen = {}, set()
    for key, value in pairs:
        # Only a call of another op can give several gradients.
        is_call = re.match(r"\s*(return\s+)?\w+\(", value.text.value)
        own = (is_call and split_at_commas(key)) or [key]
        for name in own:
            with report.attempt():
                _check_has_gradient(name, signature, tensors)
                if name.value in seen:
                    raise Refusal(name, f"`{name.value}` is repeated")
                seen.add(name.value)
        with report.attempt():
            formulas[tuple(name.value for name in own)] = read_formula(value)
    if pairs:
        gradients = {"grad"}
        if len(signature.results) > 1:
            gradients.update(f"grad_{result.value}" for result in signature.results)
        names = [argument.name for argument in signature.arguments]
        names += [
            *signature.results,
            *(a.name for a in axes_by_name(tensors, axes).values()),
        ]
        for name in names:
            if name.value in gradients:
                message = "is the incoming gradient in `backward`; choose another name"
                report.add(name, f"`{name.value}` {message}")
    return formulas


def _check_has_gradient(
    name: Text, signature: Signature, tensors: Mapping[str, Declaration]
) -> None:
    arguments = arguments_by_name(signature)
    if name.value not in arguments:
        advice = suggestion(name.value, arguments)
        if "," in name.value:
            advice = "; give each argument a line of its own"
        raise Refusal(name, f"the op has no argument {quote(name.value)}{advice}")
    argument, dtype_class = arguments[name.value], class_of(name.value, tensors)
    if argument.type != "Tensor":
        reason = f"it has the type `{argument.type}`"
    elif argument.written:
        reason = "the op writes it"
    elif not signature.results:
        reason = "the op has no result"
    elif kind_of(dtype_class) == "int" or (
        dtype_class in DTYPES and not DTYPES[dtype_class].differentiable
    ):
        reason = f"its class is `{dtype_class}`"
    else:
        return
    raise Refusal(name, f"`{name.value}` has no gradient: {reason}")


def _check_results_are_declared(
    signature: Signature, tensors: Mapping[str, Declaration], report: Report
) -> None:
    report.key = "tensors"
    for result in signature.results:
        declaration = tensors.get(result.value)
        if declaration is None or declaration.pattern is None:
            report.add(
                declaration.text if declaration else result,
                "without `compute`, every result needs a class and a pattern under "
                f"`tensors`, as in `{result.value}: float[...]`",
            )
