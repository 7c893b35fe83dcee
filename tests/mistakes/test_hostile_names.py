"""Names that other languages have taken work, and text stays text."""

import inspect
import keyword
import re
import subprocess
from pathlib import Path

import pytest
import torch
from mistake_support import mistakes, op, plans
from torch.testing import assert_close

import codegen
import runtime
from codegen.emit.cpp_text import identifier, namespace_name
from codegen.emit.formatting import format_files
from codegen.emit.package import package_files
from runtime.build import compile_cuda_report, find_nvcc
from runtime.build.toolchain import host_compiler
from runtime.build.torch_config import header_flags

ROOT = Path(__file__).parents[2]
DEFAULT = 'a"b\\ */ %s {{ x }} ??/ \n'


@pytest.fixture(scope="module")
def ops():
    return codegen.load(Path(__file__).with_name("hostile.yaml"))


def csrc(ops):
    return Path(ops.__file__).parent / "csrc"


def assert_delete_is_right(ops):
    x, w = torch.randn(3, 5, requires_grad=True), torch.randn(5)
    squares = (x * x).sum(1)
    expected = (x * w + squares[:, None]) * 2
    for function in (ops.delete, ops.reference.delete, torch.ops.new.delete):
        assert_close(function(x, w), (expected + 1, squares))
    assert_close(ops.delete(x, w, EOF="\0é%n")[0], expected + 1)
    found = ops.delete(threadIdx=x, errno=w, linux=2.0, EOF="\0", torch=True)[0]
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (found, expected)))


def test_taken_words_name_ops_arguments_results_axes_and_locals(ops):
    assert_delete_is_right(ops)


def test_they_do_so_in_cuda_kernels_too(ops):
    with runtime.emulate() as report:
        assert_delete_is_right(ops)
    assert report.launches


def test_ops_that_differ_by_case_or_an_underscore_keep_their_own_kernels(ops):
    x = torch.tensor([[1.0, 2.0]], dtype=torch.float64)
    assert ops.Delete(x, torch.tensor([1])).tolist() == [2]
    assert_close(ops.delete_(x, x), torch.nn.functional.silu(x) + x + 1e300 * 0.5**996)
    assert ops.id(Tensor=x).tolist() == [[-1, -2]]


def test_docs_defaults_and_messages_arrive_unchanged(ops):
    doc = inspect.getdoc(ops.delete)
    assert "Quotes \" ' \"\"\" ''' */ /* %s %n {{ x }} {% raw %} ??/\n" in doc
    assert "naïve 漢字 \\N{x} \\u12 and a last backslash \\\n" in doc
    assert ops.Delete.__doc__.startswith('Ends in a quote"\n')
    assert inspect.signature(ops.delete).parameters["EOF"].default == DEFAULT
    message = re.escape('"quoted" */ %s %n {} {{ x }} \\ ??/ naïve ')
    with pytest.raises(RuntimeError, match=message + "clang-format off: expected"):
        ops.delete(torch.ones(1, 1), linux=-1.0)


@pytest.mark.full
@pytest.mark.skipif(find_nvcc() is None, reason="needs nvcc")
@pytest.mark.parametrize("name", ["delete", "Delete", "delete_"])
def test_nvcc_takes_them_without_a_warning(ops, name):
    report = compile_cuda_report(csrc(ops) / f"{name}.cu")
    assert "Compiling entry function" in report and "warning" not in report.lower()


def compiler(*arguments, source):
    command = [*host_compiler().command, "-std=c++20", *header_flags(), *arguments]
    done = subprocess.run(
        [*command, "-x", "c++", "-"], input=source, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[:3000]
    return done.stdout


def test_the_cpp_header_compiles(ops):
    source = """#include "ops.h"
        at::Tensor use(at::Tensor x) {
          return std_::id(signal_::delete__(std::get<0>(new_::delete_(x)), x));
        }"""
    compiler("-fsyntax-only", f"-I{csrc(ops)}", source=source)


def test_no_macro_of_the_headers_can_become_an_identifier(ops):
    source = '#include "ops.h"\n#include "opmill/binding.h"\n'
    folders = [f"-I{csrc(ops)}", f"-I{ROOT / 'runtime/include'}"]
    defined = compiler("-E", "-dM", *folders, source=source)
    macros = dict(re.findall(r"^#define ([A-Za-z]\w*) ?(.*)", defined, re.MULTILINE))
    macros = {name for name, text in macros.items() if text != name}
    assert {"errno", "EOF"} <= macros
    assert sorted(macros.intersection(map(identifier, macros))) == []


@pytest.mark.full
def test_no_name_that_the_headers_declare_breaks_a_namespace(ops):
    header, folder = '#include "ops.h"\n', f"-I{csrc(ops)}"
    words = set(re.findall(r"\b[A-Za-z]\w*", compiler("-E", folder, source=header)))
    assert {"fma", "tm", "printf", "y0"} <= words
    spaces = (f"namespace {namespace_name(word)} {{}}\n" for word in sorted(words))
    compiler("-fsyntax-only", folder, source=header + "".join(spaces))
    assert [namespace_name(word) for word in ("fma", "acme")] == ["fma_", "acme"]


@pytest.mark.parametrize("name", ["lambda", "None", "__x", "_seed", "é"])
def test_a_name_that_cannot_work_is_refused_by_name(name):
    (mistake,) = mistakes(f"- func: f(Tensor x, int {name}) -> Tensor\n  compute: x\n")
    assert f"`{name}` cannot name an argument" in mistake.message


@pytest.mark.parametrize("keys", ['doc: "a\\0"', 'checks: [n > 0: "a\\0"]', "doc: a\0"])
def test_a_nul_in_prose_is_refused(keys):
    (mistake,) = mistakes(op("x", keys))
    assert "U+0000" in mistake.message


def words_of_generated_code():
    files = (ROOT / "ops.yaml", ROOT / "examples/user_ops.yaml")
    texts = package_files(plans("".join(file.read_text() for file in files)), None)
    # Formatting gives every string the double quotes that the next line looks for.
    texts = format_files(texts)
    code = re.sub(r'(?s:""".*?""")|//.*|#.*|".*?"', "", "".join(texts.values()))
    words = set(re.findall(r"(?<![\w.])[A-Za-z]\w*", code))
    words = {w for w in words if not re.search(r"_\d+_?$|^op_|^prepare_", w)}
    refused = {*keyword.kwlist, "inf", "nan", "pi", "Ellipsis", "result"}
    return sorted(words - refused - {"x0", "D0"})


def entries_that_use(words):
    """Each word as a scalar, a tensor, a local of an element and a local of a row."""
    pattern = "  tensors: {x0: 'float[..., D0]'}\n"
    for start in range(0, len(words), 50):
        part = words[start : start + 50]
        for kind in ("float", "Tensor"):
            arguments = ", ".join(f"{kind} {word}" for word in part)
            yield (
                f"- func: words::{kind}{start}(Tensor x0, {arguments}) -> Tensor\n"
                f"{pattern}  compute: softmax(x0 * detach({'+'.join(part)}), D0)\n"
            )
    # All of them would pass the limit on a formula's length.
    for start in range(0, len(words), 400):
        part = words[start : start + 400]
        for name, first in (("element", "x0"), ("row", "mean(x0, D0)")):
            steps = zip(part, [first, *part], strict=False)
            lines = "".join(f"    {word} = {last} + 0.01\n" for word, last in steps)
            yield (
                f"- func: words::{name}{start}(Tensor x0) -> Tensor\n{pattern}"
                f"  compute: |\n{lines}    return softmax(x0 * {part[-1]}, D0)\n"
            )


@pytest.mark.full
def test_every_word_of_generated_code_can_be_a_users_name():
    ops = codegen.loads("".join(entries_that_use(words_of_generated_code())))
    for name in ops._OPS:
        function, x = getattr(ops, name), torch.rand(2, 5) / 10
        count = len(inspect.signature(function).parameters) - 1
        rest = [torch.rand(2) if "Tensor" in name else 0.1 for _ in range(count)]
        expected = getattr(ops.reference, name)(x, *rest)
        assert_close(function(x, *rest), expected)
        with runtime.emulate():
            assert_close(function(x, *rest), expected)
