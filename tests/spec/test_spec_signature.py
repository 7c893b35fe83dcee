import pytest
import torch
from spec_support import assert_refused, entry_of, op

from codegen import limits
from codegen.spec import read_text
from codegen.spec.signature import format_signature


def signature_of(func):
    return entry_of(f"- func: |\n    {func}\n  compute: x\n").signature


TORCH_SCHEMAS = [
    "a::f() -> Tensor",
    "a::f.Scalar(Tensor self, Scalar other, *, Scalar alpha=1) -> Tensor",
    "a::f(Tensor self, Tensor? weight=None, int reduction=Mean) -> Tensor out",
    "a::f(Tensor(a!) x, Tensor(b!)? y, bool training) -> ()",
    "a::f(Tensor x, int[1] dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
    "a::f(Tensor x, int[]? dim=None, int[1]? other=None) -> (Tensor, Tensor)",
    "a::f(int[2] a=1, int[] b=[], int[] c=[0, -1], int[1] d=[]) -> Tensor",
    "a::f(float a=1e-05, float b=-.5, float c=1e+20, float? d=None) -> Tensor",
    "a::f(Scalar a=1, Scalar b=1.0, Scalar c=True, Scalar? d=None) -> Tensor",
    "a::f(SymInt a, SymInt? b=None, int c=-9223372036854775808) -> Tensor",
    r"""a::f(str a='none', str b="a, b) -> \"c\" \\ \n", str? c=None) -> Tensor""",
    "a::f(int a=0, *, int b) -> (Tensor)",
]


@pytest.mark.parametrize("schema", TORCH_SCHEMAS)
def test_printed_schema_means_what_torch_reads_in_the_original(schema):
    printed = format_signature(signature_of(schema))
    assert str(torch._C.parse_schema(printed)) == str(torch._C.parse_schema(schema))
    assert format_signature(signature_of(printed)) == printed


def test_aten_schemas_are_read_as_torch_reads_them_or_refused():
    schemas = [str(s) for s in torch._C._jit_get_all_schemas() if "aten::" in s.name]
    accepted = 0
    for schema in sorted(schemas)[::5]:
        schema = schema.replace("aten::", "mine::")
        file = read_text(f"- func: |\n    {schema}\n  compute: x\n")
        assert len(file.entries) == (not file.mistakes)
        for entry in file.entries:
            accepted += 1
            ours = torch._C.parse_schema(format_signature(entry.signature))
            assert _described(ours) == _described(torch._C.parse_schema(schema))
    assert accepted > 100


def _described(schema):
    return [
        (a.name, str(a.type), a.default_value, a.kwarg_only, a.is_write, a.N)
        for a in (*schema.arguments, *schema.returns)
    ]


@pytest.mark.parametrize(
    "given, printed",
    [
        ("f(SymInt[] size)->Tensor", "custom::f(int[] size) -> Tensor"),
        ("f(float p=2,) -> Tensor", "custom::f(float p=2.0) -> Tensor"),
        (
            "f(Tensor! a, Tensor(q!) b, Tensor!? c) -> ()",
            "custom::f(Tensor(a!) a, Tensor(b!) b, Tensor(c!)? c) -> ()",
        ),
    ],
)
def test_other_spellings_print_in_one_form(given, printed):
    assert format_signature(signature_of(given)) == printed


def test_the_most_written_arguments_get_aliases_that_torch_accepts():
    arguments = ", ".join(f"Tensor! x{i}" for i in range(limits.ARGUMENTS))
    schema = format_signature(signature_of(f"f({arguments}) -> ()"))
    parsed = torch._C.parse_schema(schema).arguments
    assert len({min(a.alias_info.before_set) for a in parsed}) == limits.ARGUMENTS


def test_unnamed_results_are_numbered_only_when_there_are_several():
    def names(func):
        return [result.value for result in signature_of(func).results]

    assert names("f() -> Tensor") == ["result"]
    assert names("f() -> (Tensor, Tensor)") == ["result0", "result1"]


@pytest.mark.parametrize(
    "name", "new threadIdx I errno self input on no y grad match print int".split()
)
def test_words_of_cpp_cuda_and_yaml_are_ordinary_names(name):
    entry = entry_of(op(f"tensors:\n  {name}: bool", f"f(Tensor {name}) -> Tensor"))
    assert entry.signature.arguments[0].name.value == name
    assert list(entry.tensors) == [name]


@pytest.mark.parametrize(
    "func, place, words",
    [
        ("f(Tensor[] xs) -> Tensor", "Tensor", "a result is a `Tensor[]`"),
        ("f(Tensor?[] xs) -> Tensor", "Tensor?[]", "not supported"),
        ("f(str[] xs) -> Tensor", "str[]", "the lists are"),
        ("f(tensor x) -> Tensor", "tensor", "did you mean `Tensor`"),
        ("f(double x) -> Tensor", "double", "write `float`"),
        ("f(x, y) -> Tensor", "x", "type and then its name"),
        ("f(Tensor(a) x) -> Tensor", "Tensor(a)", "view"),
        ("f(Tensor(a!) x) -> Tensor(a!)", "Tensor(a!)", "never aliases"),
        ("f(Tensor(a!) x, Tensor(a!) y) -> ()", "(a!)", "letter of its own"),
        ("f(int! x) -> ()", "int!", "only a `Tensor`"),
        ("f(Tensor x) -> int", "int", "0-d tensor"),
        ("f(Tensor x) -> Tensor[]", "Tensor[]", "one `Tensor`"),
        ("f(Tensor x) -> None", "None", "`-> ()`"),
        ("f(Tensor x) -> Tensor, Tensor", ",", "parentheses"),
        ("f(Tensor x) -> (Tensor a, Tensor)", "Tensor", "every result"),
        ("f(Tensor x) -> Tensor x", "x", "so is an argument"),
        ("f(Tensor result) -> Tensor", "Tensor", "so is an argument"),
        ("f(Tensor x)", "", "expected `->`"),
        ("f(Tensor x) \u2192 Tensor", "\u2192", "`->`"),
        ("f(Tensor x, int x) -> Tensor", "x", "two arguments"),
        ("f(int a=1, int b) -> Tensor", "b", "no default"),
        ("f(Tensor x=None) -> Tensor", "None", "`Tensor?`"),
        ("f(int a=1.5) -> Tensor", "1.5", "an integer"),
        ("f(int a=010) -> Tensor", "010", "leading zero"),
        ("f(int a=9223372036854775808) -> Tensor", "9223372036854775808", "64 bits"),
        ("f(float a=1e999) -> Tensor", "1e999", "range"),
        ("f(float a=1e-320) -> Tensor", "1e-320", "range"),
        ("f(float a=-inf) -> Tensor", "-inf", "`float?`"),
        ("f(bool a=true) -> Tensor", "true", "`True`"),
        ("f(int[]? a=[0]) -> Tensor", "[0]", "only None"),
        ("f(str a=mean) -> Tensor", "mean", "in quotes"),
        ("f(str a='\u00e9') -> Tensor", "\u00e9", "ASCII"),
        ("f(str a=\u201cb\u201d) -> Tensor", "\u201c", "smart quote"),
        ("f(float lambda) -> Tensor", "lambda", "Python keyword"),
        ("in(Tensor x) -> Tensor", "in", "Python keyword"),
        ("f(Tensor \u03b1) -> Tensor", "\u03b1", "ASCII"),
        ("e\u0308(Tensor x) -> Tensor", "\u0308", "COMBINING DIAERESIS"),
        ("_f(Tensor x) -> Tensor", "_f", "underscore"),
        ("f(Tensor x) -> (Tensor pi)", "pi", "constant"),
        ("f(Tensor Ellipsis) -> Tensor", "Ellipsis", "torch's schemas"),
        ("aten::f(Tensor x) -> Tensor", "aten", "belongs to torch"),
        ("name(Tensor x) -> Tensor", "name", "`torch.ops`"),
        ("f.default(Tensor x) -> Tensor", "default", "`torch.ops`"),
    ],
)
def test_a_bad_signature_is_explained_where_it_goes_wrong(func, place, words):
    assert_refused(op(func=func), place, words)
