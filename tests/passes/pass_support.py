"""Small ops, and their graphs before and after one pass."""

import textwrap

from codegen.ir.graph import find
from codegen.passes.draft import roots_of
from codegen.passes.order import drafts
from codegen.passes.verify import draft_problems
from codegen.pipeline import plan_file
from codegen.spec import read_text

ARGUMENTS = {"x": "float[N, D]"}


def plan(formula, scalars="", **tensors):
    tensors = ARGUMENTS | tensors
    signature = ", ".join(f"Tensor {name}" for name in tensors if name != "result")
    text = f"- func: f({signature}{scalars}) -> Tensor\n  tensors:\n"
    text += "".join(f"    {name}: {type}\n" for name, type in tensors.items())
    text += f"  compute: |\n{textwrap.indent(formula, '    ')}\n"
    (planned,) = plan_file(read_text(text))
    return planned


def around(name, formula, scalars="", **tensors):
    """The drafts before and after the pass `name`."""
    op = plan(formula, scalars, **tensors).op
    steps = dict(drafts(op, op.paths[0]))
    assert not [text for draft in steps.values() for text in draft_problems(draft)]
    return list(steps.values())[list(steps).index(name) - 1], steps[name]


def forward(kind, draft):
    """Those in the result, and not only in a saved statistic."""
    return find(kind, roots_of(s for s in draft.forward if s.target == "result"))


def backward(kind, draft):
    return find(kind, roots_of(draft.backward))
