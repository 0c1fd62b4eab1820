"""Telling a user what is wrong with a rule, and how to mend it. Each usual slip shows in a small experiment."""

from fractions import Fraction

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.node import describe
from minigraph.ops.control.custom import CustomGradient
from minigraph.ops.elementwise import StopGradient
from minigraph.transforms.rule_trial import Trial, stretched_axes
from minigraph.transforms.rules import users_method, written_at
from minigraph.transforms.slopes import Index


def element(index: Index, of: str) -> str:
    return f"element {list(index)} of {of}" if index else of


def wrong_shape(trial: Trial, index: int, found: tuple[int, ...]) -> str:
    shape = trial.point[index].shape
    if axes := stretched_axes(shape, found):
        keep = ", keepdims=True" if len(found) == len(shape) else ""
        fit = "" if keep or len(found) - len(axes) == len(shape) else f".reshape({shape})"
        advice = (
            "A sum over the broadcast is missing: each copy of the input has a gradient, so add them up with "
            f"`.sum(axis={axes[0] if len(axes) == 1 else axes}{keep}){fit}`."
        )
    elif stretched_axes(found, shape) is not None:
        advice = "Each element needs a gradient of its own: stretch it, as with `* mg.ones_like(x)`."
    else:
        advice = "Is a transpose or a reshape missing, or are the gradients in another order than the inputs?"
    return f"{_heading(trial)} For {_input(trial, index)}, of shape {shape}, it gives shape {found}. {advice}"


def wrong_number(trial: Trial, index: int, at: Index) -> str:
    """The numbers are for the simplest `output_grad` that shows the fault, so that they can be checked by hand."""
    for number in (1, 2, None):
        upstream = trial.upstream(number)
        claimed, slopes = float(trial.gradient(index, upstream)[at]), trial.slopes(index, upstream)
        if slopes.refute(claimed, at):
            break
    true, given = slopes.at(at).central, "a random output_grad" if number is None else f"output_grad = {number}"
    return (
        f"{_heading(trial)} For {element(at, _input(trial, index))}, which is {trial.point[index][at]:.6g}, and "
        f"{given}, the rule gives {claimed + 0:.6g}, but finite differences give {true + 0:.6g}. "
        + _advice(trial, index, claimed, true)
    )


def _heading(trial: Trial) -> str:
    op, method = trial.written, users_method(trial.written)
    if isinstance(op, StopGradient):
        return f"{describe(op)} hides a slope."
    where = f": see {type(op).__name__}.{method} at {written_at(op, method)}" if method else ""
    return f"The gradient rule of {describe(op)} is wrong{where}."


def _input(trial: Trial, index: int) -> str:
    return f"input {index} ({trial.written.inputs[index].name!r})"


def _advice(trial: Trial, index: int, claimed: float, true: float) -> str:
    if isinstance(trial.op, StopGradient):
        return "stop_gradient passes no gradient on purpose, but finite differences see through it. Check without it."
    if trial.rules[index] is None:
        advice = _on_none(trial)
    elif not np.isfinite(claimed):
        advice = "The rule divides by 0, overflows or leaves its domain here: cancel on paper, or use `mg.where`."
    else:
        advice = (
            _on_upstream(trial, index)
            or _on_order(trial, index)
            or _on_factor(trial, index, claimed / true if true else 0)
            or _on_broadcast(trial, index)
            or _on_formula(trial, index)
        )
    if isinstance(trial.op, CustomGradient):
        advice += " If it is meant to differ, as a straight-through gradient is, finite differences cannot check it."
    return advice


def _on_none(trial: Trial) -> str:
    if any(trial.rules):
        return "It returns None for this input, which means a gradient of 0. Return a node in its place."
    advice = "It returns None, which means a gradient of 0. Is a `return` missing? It must end in `return [...]`."
    if trial.written.forward_node is not None:
        advice += f" Until then, {trial.written.forward_node.name!r} has only a first derivative."
    return advice


def _on_upstream(trial: Trial, index: int) -> str | None:
    """A rule is linear in `output_grad`."""
    upstream = trial.upstream()
    zero, once, twice, negated = (trial.gradient(index, factor * upstream) for factor in (0, 1, 2, -1))
    if once.any() and _same(once, twice) and _same(once, zero):
        return (
            "It forgets `output_grad`. The chain rule multiplies the op's own slope by the gradient that arrives: "
            "write `output_grad * slope`. The slip stays hidden while that gradient is 1, as it is at the output."
        )
    if np.nan_to_num(zero).any():
        return (
            "A part of it is not multiplied by `output_grad`: are parentheses missing, as in `output_grad * (a + b)`?"
        )
    if not _same(2 * once, twice) or not _same(-once, negated):
        return "It is not proportional to `output_grad`, which must be a factor exactly once, and in no other function."
    return None


def _on_order(trial: Trial, index: int) -> str | None:
    upstream = trial.upstream()

    def fits(place: int, source: int) -> bool:
        gradient = trial.gradient(source, upstream, place=place)
        return gradient.shape == trial.point[source].shape and trial.slopes(source, upstream).agree_with(gradient)

    for other, rule in enumerate(trial.rules):
        # Both ways, since x + y has the same gradient twice.
        if rule and other != index and fits(other, index) and fits(index, other):
            return f"The gradient for input {other} would fit here: return them in the order of the inputs."
    return None


def _on_factor(trial: Trial, index: int, factor: float) -> str | None:
    """Any one wrong number is off by some factor. It is a constant if it also holds for other inputs."""
    # A probability stays one, and a positive number positive.
    elsewhere = [np.asarray(x * 0.93 + 0.03) if i in trial.moving else x for i, x in enumerate(trial.point)]
    upstream, size = trial.upstream(), trial.point[index].size
    gradient = trial.gradient(index, upstream, elsewhere)
    if not factor or not trial.slopes(index, upstream, elsewhere).agree_with(gradient / factor):
        return None
    if np.isclose(factor, -1):
        return "It has the wrong sign: negate it."
    if users_method(trial.written) == "slope" and np.isclose(factor * size, 1):
        hint = " The slope is that of one term: the loss itself divides by the number of terms."
    elif trial.at_rest.size > size and np.isclose(factor * trial.at_rest.size, size):
        hint = " Each copy of a broadcast input has a gradient: take their sum, not their mean."
    else:
        hint = ""
    times, mend = _fraction(factor), _fraction(1 / factor)
    return f"It is off by a constant factor, {times} times the true gradient: multiply it by {mend}.{hint}"


def _on_broadcast(trial: Trial, index: int) -> str | None:
    """A rule that takes one copy of a stretched input for all of them ignores most of `output_grad`."""
    axes = stretched_axes(trial.point[index].shape, trial.results[0].known_shape)
    if not axes or len(trial.results) > 1:
        return None
    for position in (0, -1):
        one = np.zeros(trial.at_rest.shape)
        one[position] = 1
        gradient = trial.gradient(index, one)
        if not gradient.any() and not trial.slopes(index, one).agree_with(gradient):
            return (
                "A sum over the broadcast is missing: the rule reads only a part of `output_grad`. Each copy of the "
                f"input has a gradient, so add them up over {f'axis {axes[0]}' if len(axes) == 1 else f'axes {axes}'}."
            )
    return None


def _on_formula(trial: Trial, index: int) -> str:
    upstream = trial.upstream()
    if not trial.at_rest.any() and trial.slopes(index, upstream).agree_with(np.zeros(trial.point[index].shape)):
        return "The op's own result is 0 and stays 0, so the fault may be there: does `compute` fill `output_val[:]`?"
    if _same(trial.gradient(index, upstream).ravel(), upstream):
        return "It passes `output_grad` on unchanged: multiply it by the op's slope, or undo what the op has moved."
    return "Derive it again from what the op computes, with the chain rule for each inner function."


def _same(a: Array, b: Array) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-5, atol=0, equal_nan=True)


def _fraction(number: float) -> str:
    near = Fraction(number).limit_denominator(20)
    return str(near) if np.isclose(float(near), number, rtol=1e-6, atol=0) else f"{number:.6g}"
