"""What a newcomer gets wrong in formulas, checks, sizes and gradients."""

import pytest
from mistake_support import HEAD, assert_one, marks, mistakes, op, plans

import codegen

# The formula, with `;` for a new line; the text under the marker; words of the message.
FORMULAS = [
    ("x * wieght", "wieght", "did you mean `weight`?"),
    ("x * true", "true", "did you mean `True`?"),
    ("x * K", "K", "axes are named under `tensors`"),
    ("exp * x", "exp", "is a function"),
    ("Exp(x)", "Exp", "did you mean `exp`?"),
    ("_trigamma(x)", "_trigamma", "unknown function"),
    ("max(x, 0)", "max", "`maximum(a, b)`"),
    ("torch.exp(x)", "torch.exp", "as `exp(x)`"),
    ("x.sum(D)", "x.sum", "by their name alone"),
    ("x.argsort(0)", "x.argsort", "sort(x, axis)"),
    ("cumsum(x, (N, D))", "(N, D)", "one axis"),
    ("cumsum(x, N, D)", "D", "one axis"),
    ("cumsum(x)", "cumsum(x)", "`dim` is missing"),
    ("cumsum(weight, N)", "N", "it has [D]"),
    ("x.shape[0]", "x.shape", "an axis's name for its size"),
    ("x.T", "x.T", "no transpose"),
    ("math.pi * x", "math.pi", "`pi`"),
    ("sum(x, d)", "d", "did you mean `D`?"),
    ("sum(x, K)", "K", "the op's axes are N, D"),
    ("sum(x, -1)", "-1", "name the axis"),
    ("sum(x, D, D)", "D", "named twice"),
    ("sum(weight, N)", "N", "it has [D]"),
    ("sum(x, D, keepdim=True)", "keepdim=True", "not needed"),
    ("sum(x, axis=D)", "axis=D", "it takes input, dim"),
    ("sum(x, D, True)", "True", "not needed"),
    ("var(x, D, True)", "True", "as `keepdim=True`"),
    ("where((i >= 0) & i < n, x, 0)", "(i >= 0) & i < n", "in parentheses"),
    ("where(i >= n & (i < 9), x, 0)", "i >= n & (i < 9)", "in parentheses"),
    ("where(x > 0 & m, x, 0)", "x > 0 & m", "in parentheses"),
    ("norm(x, D, p=weight)", "weight", "only use sizes and scalars"),
    ("norm(x, D, p=nan)", "nan", "cannot be NaN"),
    ("where(i >= 0 & i < n, x, 0)", "i >= 0 & i < n", "in parentheses"),
    ("where(i < 0 | i >= n, x, 0)", "i < 0 | i >= n", "in parentheses"),
    ("where((i) == (n) ^ (i) > 1, x, 0)", "(i) == (n) ^ (i) > 1", "in parentheses"),
    ("x if n > 0 & n < 4 else -x", "n > 0 & n < 4", "in parentheses"),
    ("clamp(x)", "clamp(x)", "needs a value for `min` or `max`"),
    ("arange(10)", "10", "`arange(D)`"),
    ("exp()", "exp()", "`input` is missing"),
    ("exp(x, 2)", "2", "too many arguments"),
    ("gelu(x, approximate='tan')", "'tan'", "'none' or 'tanh'"),
    ("where(x, 1, 0)", "x", "must be a bool"),
    ("cast(x, flot32)", "flot32", "did you mean `float32`?"),
    ("cast(x, torch.int32)", "torch.int32", "did you mean `int32`?"),
    ("gather(x, D, weight)", "weight", "class `index`"),
    ("unbind(x, D)", "D", "needs a fixed size"),
    ("x[:, 0]", ":, 0", "`gather` or `unbind`"),
    ("x[m] * 2", "x[m]", "only be a result"),
    ("x @ weight", "x @ weight", "torch.matmul"),
    ("x ^ 2", "x ^ 2", "a power is `**`"),
    ("x > 0 & x < 1", "x > 0 & x < 1", "in parentheses"),
    ("(x > 0) & x < 1", "(x > 0) & x", "need parentheses"),
    ("x > 0 and x < 1", "x > 0", "`where(condition, a, b)`"),
    ("x * b", "b", "`default(b, value)`"),
    ("x if b == None else x * b", "b == None", "`x is None`"),
    ("mode * x", "mode", "only be compared"),
    ("i // 0", "i // 0", "division by zero"),
    ("x * 1j", "1j", "a real number"),
    ("x * 2 ** 10 ** 10", "2 ** 10 ** 10", "64-bit"),
    ("x * (1 << 63)", "1 << 63", "64-bit"),
    ("4000000000 * 4000000000 * x", "4000000000 * 4000000000", "64-bit"),
    ("x * 10000000000000000000", "10000000000000000000", "write a float"),
    ("2x", "2", "needs its `*`"),
    ("x * 1.0f", "0", "no suffix"),
    ("m && m", "&", "`&` and `|`"),
    ("m ? x : 0", "?", "`where("),
    ("(x + 1", "(", "never closed"),
    ("# nothing", "# nothing", "empty"),
    ("x, x", "x, x", "`func` declares 1"),
    ("result = x * 2", "result = x * 2", "add a `return`"),
    ("if flag:;    return x", "if flag:", "add a `return`"),
    ("if flag:;    y = x;return y", "y", "not assigned on every path"),
    ("y = z;z = x;return y", "z", "unknown name"),
    ("if False:;    x = nope;return x", "nope", "unknown name"),
    ("return x;y = 1", "y = 1", "never reached"),
    ("exp(x);return x", "exp(x)", "not used"),
    ("while n:;    x = x + n;x", "while n:", "a known length"),
    ("def f(x):;    return x", "def f(x):", "body alone"),
    ("assert n > 0;x", "assert n > 0", "`checks`"),
    ("x[...] = 1;x", "x", "`Tensor(a!) x`"),
    ("D = 3;x", "D", "is an axis"),
    ("p, q = x;p + q", "p, q", "2 names cannot take 1"),
    ("é = x;é * ü", "ü", "unknown name"),
]


@pytest.mark.parametrize(("formula", "place", "words"), FORMULAS)
def test_a_mistake_in_a_formula_is_marked_and_explained(formula, place, words):
    assert_one(op(formula.replace(";", "\n")), place, words)


@pytest.mark.parametrize(
    ("keys", "place", "words"),
    [
        ("backward: {x: grad_output}", "grad_output", "incoming gradient is `grad`"),
        ("backward: {x: grad_result}", "grad_result", "incoming gradient is `grad`"),
        ("backward: {x: y * grad}", "y", "unknown name"),
        ("backward: {weight: grad * x}", "grad * x", "sum over the others"),
        ("checks: [x > 0]", "x > 0", "sizes and scalars"),
        ("checks: [n = 1]", "n = 1", "`==`"),
        ("checks: [len(x) > 0]", "x", "an axis's name"),
        ("checks: [flag and not flag]", "flag and not flag", "can never hold"),
    ],
)
def test_a_mistake_in_a_check_or_gradient_is_marked(keys, place, words):
    assert_one(op("y = x * weight\nreturn y", keys), place, words)


@pytest.mark.parametrize(
    ("size", "words"),
    [
        ("n / 2", "divide with `//`"),
        ("x", "made of sizes"),
        ("(1, 2) if n else 3", "made of sizes"),
        ("K", "unknown name"),
        ("-1", "cannot have the size -1"),
        ("2 ** 64", "64-bit"),
    ],
)
def test_a_mistake_in_a_size_is_marked(size, words):
    head = f"- func: f(Tensor x, int n) -> Tensor\n  tensors:\n    x: float[M={size}]\n"
    assert_one(op("x", head=head), size, words)


def test_a_mistake_reads_as_place_message_line_and_marker():
    with pytest.raises(codegen.SpecError) as caught:
        codegen.loads("- func: f(Tensor weight) -> Tensor\n  compute: 2 * wieght\n")
    assert str(caught.value) == (
        "<string>:2:16: in f, compute: unknown name `wieght`; did you mean `weight`?\n"
        "    compute: 2 * wieght\n"
        "                 ^^^^^^"
    )


def test_every_mistake_of_an_op_is_found_and_none_that_follows_from_another():
    compute = """
        y = wieght * bais
        z = sum(y, D) + y
        if falg:
            w = x ^ 2
        else:
            w = x * b
        return z + w + sum(weight, N) + argsort(xx)
        """
    keys = """
        checks: [epz > 0, x > 0]
        backward:
          x: result * gard
          weight: x
        """
    assert marks(op(compute, keys)) == [
        *("wieght", "bais", "falg", "x ^ 2", "N", "argsort", "xx"),
        *("epz", "x > 0", "gard", "x"),
    ]


def test_a_syntax_error_hides_no_other_formulas_mistake():
    keys = "checks: [epz > 0]\nbackward: {x: gard}"
    assert marks(op("(x", keys)) == ["(", "epz", "gard"]


def test_a_mistake_on_several_paths_is_told_once():
    assert marks(op("y = wieght\nif flag:\n    return x\nreturn y + xx")) == [
        "wieght",
        "xx",
    ]


def test_a_broken_check_does_not_blame_the_optional_that_it_guards():
    assert marks(op("x * b", "checks: [b is not None and nn > 0]")) == ["nn"]


def test_a_mistake_in_another_key_hides_none_in_the_formula():
    assert marks(op("x ^ 2", "dco: text\ncalling: boxd")) == ["x ^ 2", "dco", "boxd"]


def test_unreadable_tensors_leave_misspellings_and_no_complaint_about_axes():
    head = HEAD.replace("float[N, D]", "flaot[N, K]")
    assert marks(op("sum(x, K) * wieght", head=head)) == ["flaot", "wieght"]


def test_the_mistakes_of_all_ops_come_in_file_order():
    text = "".join(op("xx", head=HEAD.replace("f(", f"{name}(")) for name in "abc")
    assert [mistake.op for mistake in mistakes(text)] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("constant", "value"),
    [
        ("2 ** 62", 2**62),
        ("(-1) ** (10 ** 18 + 1)", -1),
        ("-9223372036854775808", -(2**63)),
        ("0xFFFFFFFFFFFFFFFF", -1),
    ],
)
def test_an_integer_constant_that_fits_is_exact(constant, value):
    (plan,) = plans(op(f"i ^ ({constant})"))
    assert plan.op.paths[0].results[0].value.args[1].value == value
