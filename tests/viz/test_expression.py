"""Formulas as people write them: what is accepted, what is refused, and why."""

import contextlib
import re
from math import asin, cos, e, exp, log, pi, sin, sqrt, tan, tanh

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigraph as mg
from minigraph.viz.walkthrough.expression import MAX_DEPTH, MAX_LENGTH, parse, parse_value

NAMES = {name: mg.placeholder(name, (), "float64") for name in "xy"}
FUZZ = settings(max_examples=300, deadline=None, derandomize=True, database=None)
x, y = 0.7, 1.9


def value_of(text, **values):
    values = values or {"x": x, "y": y}
    nodes = {name: mg.placeholder(name, np.shape(value), "float64") for name, value in values.items()}
    return mg.evaluate(parse(text, nodes), {nodes[name]: value for name, value in values.items()})


SPELLINGS = [
    (x * x, "y = x*x", "x²", "f(x) = x^2", "f(x, y) := x·x", "z = f(x) = x×x.", "𝑥²", "x^{2}", "xx", "pow(x, 2)"),
    (2 * x, "2x", "2 x", "2(x)", "2⋅x", "x ÷ ½", "2\N{INVISIBLE TIMES}𝑥", "2\N{NO-BREAK SPACE}x"),
    (y - x, "y − x", "y – x", "−x + y", "|x − y|", "||x| − |y||", "‖x − y‖"),
    (log(x), "ln(x)", "Ln x", "LOG(x)", "lnx", "ln|−x|", "log_e(x)"),
    (log(x, 2), "log₂(x)", "log₂x", "log_2 x", "log2(x)", "log_{2}(x)"),
    (log(x, 3), "log₃(x)"),
    (2 * pi * x, "2*pi*x", "2πx", "2 Pi x", "2pix", "x(2π)"),
    (exp(-x), "e^-x", "e⁻ˣ", "e**(−x)", "e^{-x}", "1/e^x", "Exp[-x]"),
    (x * exp(x * x), "xe^x²", "x e^(x^2)", "e^(x²)x"),
    (2 * e - x, "2e-x", "2e − x"),
    (x * x * y, "x²y", "x^2 y", "yx²", "x(xy)", "(x)(x)(y)", "|x||y|x"),
    (sin(x) ** 2, "sin²(x)", "Sin^2(x)", "sin²x", "sin^2 x", "sin(x)²", "sin^{2}x", "sin x sin x"),
    (sin(2 * x) * cos(y), "sin 2x cos y", "sin2x·cos y", "sin(2x)cos(y)"),
    (sin(x * x) + 1, "sin x² + 1"),
    (asin(x), "arcsin(x)", "sin⁻¹(x)", "sin^-1 x"),
    (1 / tan(x), "cot x", "cos x / sin x", "csc(x)/sec(x)"),
    (x * tanh(y), "xtanh(y)", "x tanh y"),
    (1 / (1 + exp(-x)), "σ(x)", "1/(1 + e⁻ˣ)", "[1 + e^(−x)]⁻¹"),
    (sqrt(x) * y, "√(x)y", "y√x", "√x·y", "√x√y√y", "√(x)²y/√x"),
    (sqrt(x * x + y * y), "√(x² + y²)"),
    (x / 2, "½x", "(1/2)x", "1/2*x", "5×10⁻¹x", "5e-1x"),
    (y, "max(x, y)", "Max(0, y)", "y sgn(x)"),
]


@pytest.mark.parametrize("spellings", SPELLINGS, ids=range(len(SPELLINGS)))
def test_formulas_as_a_textbook_prints_them(spellings):
    expected, *texts = spellings
    assert {text: float(value_of(text)) for text in texts} == pytest.approx(dict.fromkeys(texts, expected), rel=1e-14)


@pytest.mark.parametrize("names", [("x1", "x2"), ("x₁", "x₂"), ("x_1", "x_2")], ids=range(3))
def test_subscripts_match_however_they_are_written(names):
    for text in ["f(x₁, x₂) = ln(x₁) + x₁x₂ − sin(x₂)", "ln x1 + x1·x2 - sin x2", "ln(x_1) + x_{1}x_{2} - sin(x_2)"]:
        assert value_of(text, **dict(zip(names, [2, 5]))) == pytest.approx(log(2) + 10 - sin(5))


def test_a_name_with_a_value_wins():
    assert value_of("e^x + pi", e=2, x=3, pi=4) == 12
    assert value_of("xy + x y", x=2, y=3, xy=10) == 16
    assert value_of("x1 - x_1", x1=5, x_1=3) == 2
    assert value_of("σ(x) + max(x) + max + x^T", σ=2, x=3, max=10, T=2) == 28


def test_the_left_side_names_the_result_and_e_to_the_x_is_exp():
    assert [parse(text, NAMES).name for text in ("L = x*y", "e^x", "y = x*y", "z = x")] == ["L", "exp", "multiply", "x"]


def test_products_of_arrays():
    arrays = {"w": [1, 2], "v": [3, 4], "A": [[1, 2], [3, 4]]}
    assert [value_of(text, **arrays) for text in ("wᵀv", "w^T v", "sum(2w⊙v)/2", "‖v‖ + 6")] == [11] * 4
    assert value_of("Aᵀw", **arrays).tolist() == [7, 10]
    for text, message in [("Aw", "write A@w or A*w"), ("w·v", "write w@v or w*v"), ("||v||", "for the norm")]:
        with pytest.raises(mg.OptionError, match=re.escape(message)):
            value_of(text, **arrays)


AMBIGUOUS = {
    "1/2x": ("1/(2x)", "(1/2)x"),
    "y + x/2π": ("y + x/(2π)", "y + (x/2)π"),
    "1/2(x+1) - y": ("1/(2(x+1)) - y", "(1/2)(x+1) - y"),
    "1/2xy": ("1/(2xy)", "(1/2)xy"),
    "e^2x": ("e^(2x)", "(e^2)x"),
    "x^2y": ("x^(2y)", "(x^2)y"),
    "√2x": ("√(2x)", "(√2)x"),
    "sin x/y": ("sin(x/y)", "(sin x)/y"),
    "ln y (1+x)": ("ln(y (1+x))", "(ln y) (1+x)"),
    "log2x": ("log 2 x", "log2 x"),
}


@pytest.mark.parametrize("text", AMBIGUOUS, ids=range(len(AMBIGUOUS)))
def test_an_ambiguous_formula_is_refused_with_two_readings_that_work(text):
    with pytest.raises(mg.OptionError) as caught:
        parse(text, NAMES)
    readings = str(caught.value).partition("write ")[2].split(" or ")
    assert sorted(readings) == sorted(AMBIGUOUS[text])
    assert value_of(readings[0]) != pytest.approx(value_of(readings[1]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x2", "as in x2=2, or write x^2 or x*2"),
        ("ex", "or write e^x or e*x"),
        ("X + 1", "not the same as x"),
        ("x² + xz", "at 'xz' (character 6): give this name a value"),
        ("2 3", "expected an operator"),
        ("1½", "at '½'"),
        ("x[0]", "cannot pick an element"),
        ("|x", "expected '|'"),
        ("(x]", "expected ')'"),
        ("x + y = 1", "to the left of '='"),
        ("y =", "at the end"),
        ("sin - x", "the function's argument"),
        ("sin^y(x)", "a whole number"),
        ("ln⁻¹(x)", "the inverse function, or 1/ln"),
        ("sine(x)", "the functions are"),
        ("__import__('os')", "the functions are"),
    ],
    ids=range(16),
)
def test_what_is_refused_says_why(text, message):
    with pytest.raises(mg.OptionError, match=re.escape(message)):
        parse(text, NAMES)


def test_values_as_they_are_pasted():
    found = [parse_value(text) for text in ("x=−2", "x₁ = [–1, +.5]", "θ=π/2", "a=1e−3", "b=[[10⁻², 1/4], [½, √4]]")]
    assert {name: value.tolist() for name, value in found} == {
        "x": -2,
        "x₁": [-1, 0.5],
        "θ": pi / 2,
        "a": 0.001,
        "b": [[0.01, 0.25], [0.5, 2]],
    }
    for text in ("x=1/0", "x=y", "x=[1 2]", "x=1,5", "x²=4", "x=", "x=y=2"):
        with pytest.raises(mg.OptionError, match="expected a value"):
            parse_value(text)


def test_the_limits_themselves_are_allowed():
    deep, long = "sin(" * MAX_DEPTH + "x" + ")" * MAX_DEPTH, " x" + "+x" * (MAX_LENGTH // 2 - 1)
    assert mg.evaluate([parse(deep, NAMES), parse(long, NAMES)], {"x": 0}) == [0, 0]


PIECES = [
    *"xyz+-*/^@(),. 019e_[]{}|‖='\\\0²⁻ᵀ₁½√π·−",
    "**",
    "exp",
    "sin",
    "log",
    "max",
    "sum",
    "mse",
    "1e999",
    "__import__",
]


@FUZZ
@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_parses_or_is_refused(text):
    with contextlib.suppress(mg.MinigraphError):
        assert isinstance(parse(text, NAMES), mg.Node)
    with contextlib.suppress(mg.OptionError):
        assert np.isfinite(parse_value(f"x={text}")[1]).all()


EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "y"]),
    lambda inner: (
        st.tuples(inner, st.sampled_from([" + ", "-", "*", " / ", "**"]), inner).map("".join)
        | st.tuples(st.sampled_from(["({})", "-{}", "+{}", "tanh({})", "(2.5e-1*x*{})"]), inner).map(
            lambda pair: pair[0].format(pair[1])
        )
    ),
    max_leaves=8,
)


@FUZZ
@given(EXPRESSIONS)
def test_precedence_is_pythons(text):
    values = {"x": np.float64(1.25), "y": np.float64(0.5)}
    with np.errstate(all="ignore"):
        expected = eval(text, {"tanh": np.tanh, **values})
    found = mg.evaluate(parse(text, NAMES), {NAMES[name]: value for name, value in values.items()})
    np.testing.assert_allclose(found, expected, rtol=1e-9)
