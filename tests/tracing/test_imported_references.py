"""`reference: module:function`, as the generated tests see it."""

import originals_to_trace as originals
import pytest
import torch
from torch import randn

import codegen
from codegen.emit.tests_hints import samples_module
from codegen.pipeline import plan_file
from codegen.spec import read_text


def entry(reference, parameters="Tensor x, Tensor weight, float eps"):
    return (
        f"- func: f({parameters}) -> Tensor\n  compute: x\n  reference: {reference}\n"
    )


def reference_of(text):
    names = {}
    exec(samples_module(plan_file(read_text(text))), names)
    (hints,) = names["HINTS"].values()
    return hints.reference


@pytest.mark.parametrize(
    "reference",
    [
        "originals_to_trace:rms_norm",
        "originals_to_trace:rms_norm  # by position",
        "originals_to_trace:rms_norm(x, eps=eps, weight=weight)",
        "[originals_to_trace:rms_norm][0](x[None:None], weight, eps)",
        "(lambda a:a)(x) * weight / torch.sqrt(x.square().mean(-1, True) + eps)",
    ],
)
def test_a_reference_can_name_a_function(reference):
    x, weight = randn(3, 4), randn(4)
    found = reference_of(entry(f'"{reference}"' if reference[0] == "[" else reference))
    torch.testing.assert_close(
        found(x, weight, 0.5), originals.rms_norm(x, weight, 0.5)
    )


def test_keyword_only_arguments_are_passed_by_name():
    x, reference = randn(3, 4), reference_of(entry("torch:sum", "Tensor x, *, int dim"))
    assert torch.equal(reference(x, 1), x.sum(dim=1))


def test_a_mistake_after_an_imported_name_keeps_its_place():
    (mistake,) = read_text(entry("some.module:function(x, wieght)")).mistakes
    assert "did you mean `weight`" in mistake.message
    assert mistake.location.column == len("  reference: some.module:function(x, ") + 1


def test_a_traced_modules_reference_is_that_module_with_the_ops_tensors():
    reference = reference_of(codegen.trace(originals.Gate(), randn(4, 6), randn(4, 6)))
    other, x, gate = originals.Gate(), randn(2, 6), randn(2, 6)
    torch.nn.init.normal_(other.norm.weight)
    found = reference(x, gate, *other.parameters(), *other.buffers())
    assert torch.equal(found, other(x, gate))
