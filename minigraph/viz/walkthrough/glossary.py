"""What the signs in a walkthrough mean."""

import re
from collections.abc import Iterable

from minigraph.ops.losses.base import Loss
from minigraph.ops.losses.classes import SparseSoftmaxCrossEntropy
from minigraph.viz.walkthrough import notation as n
from minigraph.viz.walkthrough.notation import Formula

_A, _B, _U = map(n.symbol, "abu")
_ONE, _EXP = n.number(1), n.exponential(_U)

# How a sign is found in a formula's text, how it is shown, and its meaning.
_SIGNS = [
    ("∂", n.derivative(_A, _B), "how fast a changes with b; for an array b, one number for each element"),
    ("\u0307|[ḟẋẏżẇḃ]", n.dotted(_U), "the tangent of u: how fast it changes with the input of this pass"),
    ("⟨", n.words("⟨3×4⟩"), "an array of that shape, whose numbers stand below a step's formulas"),
    (r"\] ·|· \[|⟩ ·|· ⟨", n.times(_A, _B), "the product element by element"),
    ("@", n.infix(_A, "@", n.PRODUCT, _B), "the matrix product"),
    ("ᵀ", n.transposed(_A), "a with rows and columns swapped"),
    (r"\bln\(", n.call("ln", [_U]), "the natural logarithm, which is log in Python"),
    (r"σ\(", n.equation(n.call("σ", [_U]), n.over(_ONE, n.plus(_ONE, n.exponential(n.negated(_U))))), "the sigmoid"),
    (r"softplus\(", n.equation(n.call("softplus", [_U]), n.call("ln", [n.plus(_ONE, _EXP)])), "a soft relu"),
    (r"\brelu\(", n.call("relu", [_U]), "u where it is positive, and 0 elsewhere"),
    (r"softmax\(", n.equation(n.call("softmax", [_U]), n.over(_EXP, n.summed(_EXP))), "by row"),
    (r"logsumexp\(", n.equation(n.call("logsumexp", [_U]), n.call("ln", [n.summed(_EXP)])), "by row"),
    (r"\bouter\(", n.call("outer", [_A, _B]), "the matrix of each element of a times each of b"),
    (r"onehot\(", n.call("onehot", [_U]), "a row for each label, with 1 at that label and 0 elsewhere"),
    (r"\bwhere\(", n.call("where", [n.symbol("c"), _A, _B]), "a where c holds, and b elsewhere"),
    (r"\bbroadcast\(", n.call("broadcast", [_U, n.words("shape")]), "u, repeated to fill the shape"),
    (r"\bnormal_cdf\(", n.call("normal_cdf", [_U]), "the chance that a standard normal number is below u"),
    (r"_gradient\(", n.call("op_gradient", [n.symbol("g"), n.words("…")]), "that op's rule, for an incoming g"),
    (r"_tangent\(", n.call("op_tangent", [n.words("…")]), "that op's rule for tangents"),
]  # fmt: skip

_LABELS = "y the labels"
_LEGENDS = {
    "SparseSoftmaxCrossEntropy": f"z is the prediction, and {_LABELS}",
    "SoftmaxCrossEntropy": "z is the prediction, and t the target",
    "CrossEntropy": "log_prob is the prediction, and t the target",
    "KlDiv": "log_prob is the prediction, and t the target",
    "Nll": f"log_prob is the prediction, and {_LABELS}; without weights, each is 1",
    "BinaryCrossEntropy": "p is the prediction, and t the target",
    "BinaryCrossEntropyWithLogits": "x is the prediction, and t the target; without a pos_weight, it is 1",
    "Dice": "p is the prediction, and t the target",
    "Hinge": "x is the prediction, and y the target",
    "Center": f"x is the prediction, and {_LABELS}",
    "Ctc": "log_prob is the prediction, and t counts its time steps",
    "SigmoidFocal": "p is the sigmoid of the prediction",
    "BinaryFocal": "x is the prediction, t the target, pₜ the probability that x gives to t, and αₜ the weight of t",
    "SoftmaxFocal": f"p is the softmax of the prediction, and {_LABELS}",
    "Cosine": "a and b are the first two inputs",
    "Triplet": "the anchor is the prediction",
    "InfoNce": "the queries are the prediction, and i counts them",
}


def signs_in(formulas: Iterable[Formula]) -> list[tuple[Formula, str]]:
    text = "\n".join(formula.text for formula in formulas)
    return [(sign, meaning) for pattern, sign, meaning in _SIGNS if re.search(pattern, text)]


def loss_term(loss: Loss) -> str:
    """A class's `formula`, with the options that it leaves out."""
    if type(loss) is not SparseSoftmaxCrossEntropy:
        return loss.formula
    is_weighted = "weight" in loss.roles
    own, each = ("weight[y]·", "weight·(logsumexp(z) − z)") if is_weighted else ("", "logsumexp(z) − z")
    term = f"{own}({loss.formula})" if own or loss.smoothing else loss.formula
    return f"(1 − smoothing)·{term} + smoothing·mean({each})" if loss.smoothing else term


def loss_legend(loss: Loss) -> str:
    """The letters in the formula of a built-in loss."""
    author = next(kind for kind in type(loss).__mro__ if vars(kind).keys() & {"formula", "term"})
    legend = _LEGENDS.get(author.__name__) if "formula" in vars(author) else None
    return f" In the formula, {legend}." if legend else ""
