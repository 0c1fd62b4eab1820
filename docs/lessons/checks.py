"""The checks of exercises.md. Each tries an answer on cases that get harder, and names the slip where it knows it."""

import traceback
from typing import NamedTuple

import numpy as np

import minigraph as mg


class Verdict(NamedTuple):
    is_right: bool
    message: str

    def __bool__(self):
        return self.is_right

    def __repr__(self):
        return f"{'Right' if self.is_right else 'Not yet'}. {self.message}"


class NotYet(Exception):
    """What is wrong with an answer."""


def check(number, answer):
    """A verdict, to leave as the last line of a cell. A wrong answer raises nothing, so the notebook runs on."""
    if number not in CHECKS:
        raise ValueError(f"the exercises are numbered 1 to {len(CHECKS)}, but got {number!r}")
    try:
        with np.errstate(all="ignore"):
            return Verdict(True, CHECKS[number](answer))
    except (NotYet, mg.GradientError) as error:
        return Verdict(False, str(error))
    except Exception as error:
        own = [x for x in traceback.extract_tb(error.__traceback__) if x.name == getattr(answer, "__name__", None)]
        where = f" in `{own[-1].line}`" if own else ""
        return Verdict(False, f"Your code{where} raised {''.join(traceback.format_exception_only(error)).strip()}")


def given(answer):
    if answer is None or answer is ...:
        raise NotYet("There is no answer: put your own in place of `...`. A function must `return` it.")
    return answer


def pair(answer):
    if not isinstance(given(answer), (tuple, list)) or len(answer) != 2:
        raise NotYet(f"Two things are asked for, but you gave {answer!r}.")
    return answer


def node(answer):
    if not isinstance(given(answer), mg.Node):
        raise NotYet(f"A node is asked for, but you gave a {type(answer).__name__}. Build it, and do not evaluate it.")
    return answer


def expect(what, answer, right, hint, slips=()):
    """`slips` pairs wrong answers with what leads to them. `hint` is for any other."""
    answer, right = np.asarray(given(answer), float), np.asarray(right, float)

    def equals(other):
        return answer.shape == np.shape(other) and np.allclose(answer, other, rtol=1e-5, atol=1e-9, equal_nan=True)

    if not equals(right):
        found = f"you have {answer.round(6).tolist()}"
        if answer.shape != right.shape:
            found = f"you have shape {answer.shape}, but it must be {right.shape}"
        raise NotYet(f"For {what}, {found}. {next((why for wrong, why in slips if equals(wrong)), hint)}")


def by_hand(answer):
    by_u, by_x = pair(answer)
    slips = [
        (8, "u·u uses u twice, and each use contributes."),
        (10, "That is the contribution of u·u alone. 3·u adds one too."),
        (40, "That is the value of f, not its slope."),
    ]
    expect("∂f/∂u", by_u, 13, "Find u first. Then add one contribution for each of its three uses.", slips)
    slips = [(26, "x·x uses x twice."), (4, "That is ∂u/∂x. The chain rule multiplies it by ∂f/∂u.")]
    expect("∂f/∂x", by_x, 52, "Multiply ∂f/∂u by ∂u/∂x.", slips)
    return "Three contributions reach u, and two reach x."


def sweep(backward):
    def by_x(tape):
        found = given(backward(tape))
        if not isinstance(found, dict) or "x" not in found:
            raise NotYet(f"Return a dict with a gradient for every name, 'x' too, but you gave {found!r}.")
        return found["x"]

    expect("f = 3x", by_x([("f", [("x", 3)])]), 3, "Start with a gradient of 1 for the tape's last name.")
    slips = [(0, "Go through the tape backwards."), (3, "Multiply each slope by the gradient that has arrived.")]
    expect("u = 3x, f = 5u", by_x([("u", [("x", 3)]), ("f", [("u", 5)])]), 15, "Multiply along each edge.", slips)
    hint = "x is used twice: add each contribution to the gradient so far, and do not overwrite it."
    expect("f = x·x at x = 3", by_x([("f", [("x", 3), ("x", 3)])]), 6, hint)
    tape = [("u", [("x", 3), ("x", 3)]), ("v", [("u", 9), ("u", 9)]), ("y", [("v", 1), ("u", 1)])]
    expect("the graph of lesson 1", by_x(tape), 114, "A name passes its gradient on once, after all its users.")
    return "That is the whole of reverse mode. The rest is knowing each op's slopes."


def broadcast(unbroadcast):
    gradient = np.arange(1.0, 19).reshape(2, 3, 3)
    for shape, axes, hint in [
        ((2, 3, 3), (), "Nothing was stretched, so nothing is summed."),
        ((3, 3), (0,), "Broadcasting puts new axes in front. Sum over those."),
        ((3,), (0, 1), "There may be several new axes."),
        ((), (0, 1, 2), "A number was used for every element."),
        ((2, 1, 3), (1,), "An axis of size 1 is stretched too. Sum over it, with keepdims=True."),
        ((3, 1), (0, 2), "Drop the new axes first, so that the others line up with the shape."),
    ]:
        slips = [(gradient.mean(axes).reshape(shape), "Uses add up: take the sum, not the mean.")]
        what = f"a gradient of shape {gradient.shape} and an input of shape {shape}"
        expect(what, unbroadcast(gradient.copy(), shape), gradient.sum(axes).reshape(shape), hint, slips)
    return "The sweep does this after each broadcast, so no elementwise rule has to."


def product(matmul_gradients):
    def counting(first, *shape):
        return first + np.arange(np.prod(shape)).reshape(shape)

    no_transpose = "A transpose is missing. Square matrices hide that: try shapes (4, 2) and (2, 3) on paper."
    for rows, inner, columns in [(2, 2, 2), (4, 2, 3)]:  # square first, where a slip gives numbers and not an error
        x, w, g = counting(1, rows, inner), counting(-2, inner, columns), counting(5, rows, columns)
        by_x, by_w = pair(matmul_gradients(g, x, w))
        slips = [(x.T @ g, "That is the gradient by w. Return the one by x first.")]
        slips += [(g @ w, no_transpose)] if rows == columns else []
        expect("the gradient by x", by_x, g @ w.T, "x[i, j] is used in z[i, k] for every k, with slope w[j, k].", slips)
        slips = [(x @ g, no_transpose)] if rows == columns else []
        expect("the gradient by w", by_w, x.T @ g, "w[j, k] is used in z[i, k] for every i, with slope x[i, j].", slips)
    return "So the backward pass of a product is two products."


def stable(logsumexp):
    for z, hint in [
        ([1, 2, 3], "It is the logarithm of the sum of the exponentials. If you subtract a number, add it back."),
        ([1000, 1000, 0], "e¹⁰⁰⁰ overflows. Subtract the largest element before the exponential, and add it back."),
        ([-1000, -1001], "Every exponential is rounded to 0. Shift so that the largest is exactly 1."),
        ([5000, -5000, -5000], "Shift by the largest element. No other is safe."),
    ]:
        expect(f"z = {z}", logsumexp(np.array(z, float)), np.logaddexp.reduce(np.array(z, float)), hint)
    return "Every softmax loss does this."


def curvature(hessian_times):
    x = mg.placeholder("x", (2,), "float64")
    f = x[0] ** 3 * x[1] + x[1] ** 2
    for (a, b), v in [((1, 2), np.array([1.0, -3])), ((3, -1), np.array([2.0, 5]))]:
        gradient, hessian = np.array([3 * a * a * b, a**3 + 2 * b]), np.array([[6 * a * b, 3 * a * a], [3 * a * a, 2]])
        slips = [
            (gradient * v, "That is the gradient times v. Sum it, and differentiate once more."),
            (gradient @ v, "That is the slope along v. Differentiate it once more."),
            (hessian.sum(0) * v, "Multiply by v before the second sweep, not after it."),
            (hessian.sum(0), "v is missing: the second sweep starts from the sum of gradient · v."),
        ]
        found = mg.evaluate(node(hessian_times(f, x, v)), {x: [a, b]})
        what = f"f = x₀³·x₁ + x₁² at {[a, b]}, and v = {v.tolist()}"
        expect(what, found, hessian @ v, "Hv is the gradient of the sum of gradient · v.", slips)
    return "Two sweeps, however many elements x has."


def rule(hypot):
    x, y = mg.Variable("x", [[3.0], [-5.0], [0.5]]), mg.Variable("y", [4.0, -12.0])
    expect("the value", mg.evaluate(hypot(x, y)), np.hypot(x.value, y.value), "Leave `numpy` as it was.")
    mg.check_gradients(hypot(x, y), [x, y])
    return "The second derivatives are right too, since your rule is made of ops that have rules."


def slope(loss):
    prediction, target = mg.Variable("prediction", [0.5, -2.0, 3.0]), mg.constant([1.0, 0.0, 2.0])
    op = loss(prediction, target)
    expect("the loss", mg.evaluate(op), np.log(np.cosh([-0.5, -2, 1])).mean(), "Leave `term` as it was.")
    node(op.slope(prediction, target))  # without one, the chain rule would answer for the student
    mg.check_gradients(op, [prediction])
    far = mg.evaluate(op.slope(mg.constant([200.0, -200.0]), mg.constant([0.0, 0.0])))
    expect("errors of ±200", far, [1, -1], "The slope is right on paper, but its parts overflow. Which function is it?")
    return "The chain rule would divide ∞ by ∞ at an error of 200. Your slope gives 1."


def dual(answer):
    times, sine = pair(answer)
    for a, b in [((2.0, 7.0), (5.0, 3.0)), ((-1.5, 0.5), (4.0, -2.0))]:
        value, tangent = pair(times(a, b))
        expect(f"the value of times({a}, {b})", value, a[0] * b[0], "The value comes first, and is the plain product.")
        slips = [(a[1] * b[1], "The tangent of a product is not the product of the tangents.")]
        hint = "Each factor contributes its own tangent times the other's value."
        expect(f"the tangent of times({a}, {b})", tangent, a[1] * b[0] + a[0] * b[1], hint, slips)
        value, tangent = pair(sine(a))
        expect(f"the value of sine({a})", value, np.sin(a[0]), "The value comes first, and is the plain sine.")
        slips = [(np.cos(a[0]), "That is the slope alone. Multiply it by the tangent that arrives.")]
        expect(f"the tangent of sine({a})", tangent, np.cos(a[0]) * a[1], "The slope is taken at the value.", slips)
    return "Nothing is kept for later: that is why forward mode needs no tape."


def horner(polynomial):
    coefficients, x = mg.placeholder("coefficients", (None,)), mg.placeholder("x", ())
    try:
        result = node(polynomial(coefficients, x))
    except TypeError as error:
        needs_length = any(words in str(error) for words in ("iterated", "len()", "as an integer", "NoneType"))
        if not needs_length or any(frame.name == "scan" for frame in traceback.extract_tb(error.__traceback__)):
            raise
        raise NotYet(f"{error}. The length is not known yet, so a Python loop cannot do it: use mg.scan.") from None
    for numbers in ([2, -1, 5], [1, 0, 4, -2, 7]):
        feeds, what = {coefficients: numbers, x: 3}, f"{numbers} at x = 3"
        slips = [(np.polyval(numbers[::-1], 3), "The first coefficient is that of the highest power.")]
        hint = "Start from 0. Each step multiplies the carry by x, and then adds. Return only the last carry."
        expect(what, mg.evaluate(result, feeds), np.polyval(numbers, 3), hint, slips)
        (by_x,) = mg.evaluate(mg.gradients(result, [x]), feeds)
        expect(f"the slope of {what}", by_x, np.polyval(np.polyder(numbers), 3), "Nothing may stop the gradient by x.")
    return "Its gradient by x is the polynomial's derivative, which you never wrote."


def through_time(by_weight):
    def states(w, xs):
        found = [0.0]
        for x in xs:
            found.append(np.tanh(w * found[-1] + x))
        return np.array(found)

    for w, xs, hint in [
        (0.8, [0.5], "h₀ is 0, so w changes nothing. A step's contribution has hₜ₋₁ as a factor, not hₜ."),
        (0.8, [0.5, -0.2], "Step t contributes ∂f/∂hₜ · (1 − hₜ²) · hₜ₋₁."),
        (0.8, [0.5, -0.2, 0.3], "Each step hands back ∂f/∂hₜ₋₁ = ∂f/∂hₜ · (1 − hₜ²) · w."),
        (-1.3, [0.1, 0.4, -0.6, 0.2, 0.9], "Go through all the steps, from the last to the first."),
    ]:
        h, right = states(w, xs), (states(w + 1e-6, xs)[-1] - states(w - 1e-6, xs)[-1]) / 2e-6
        slips = [((1 - h[-1] ** 2) * h[-2], "That is the last step's contribution alone. Every step uses w: add them.")]
        expect(f"w = {w} and xs = {xs}", by_weight(w, h.tolist()), right, hint, slips)
    return "That is the loop which `gradients` builds for a scan."


CHECKS = dict(
    enumerate([by_hand, sweep, broadcast, product, stable, curvature, rule, slope, dual, horner, through_time], 1)
)
