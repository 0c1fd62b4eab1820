"""Connectionist temporal classification (Graves et al., 2006), for labels that are not aligned with the steps.

A path picks a class at each step. It spells what is left when its repeats are merged and its blanks dropped.
"""

import math
from typing import Any

from minigraph.graph.errors import LabelError, ShapeError, check_integer
from minigraph.graph.node import Node, describe
from minigraph.graph.shapes import Shape, check_rank, same_shape
from minigraph.ops.activations import logaddexp
from minigraph.ops.arithmetic import maximum
from minigraph.ops.broadcast import broadcast_to
from minigraph.ops.checks import Check, checked_indices
from minigraph.ops.control.scan import scan
from minigraph.ops.creation import arange
from minigraph.ops.elementwise import astype, stop_gradient
from minigraph.ops.gather import Gather, as_indices
from minigraph.ops.joining import pad
from minigraph.ops.logic import equal, not_equal, where
from minigraph.ops.losses.base import Loss, Prepared
from minigraph.ops.size import count_along, size
from minigraph.ops.views import expand_dims

NEVER = -math.inf  # the logarithm of a probability of 0


class IsNoBlank(Check):
    """Unless z excuses it, the label x is not the blank y."""

    numpy = staticmethod(lambda x, y, z: z | (x != y))
    kernel = "z | (x != y)"

    def refusal(self, at: tuple[int, ...], label: int, blank: int, excused: bool) -> Exception:
        return LabelError(f"{describe(self)}: label {label} at position {at} is the blank, which no path can spell")


class Ctc(Loss):
    """The gradient by log_prob[t, n, c] is minus the share of the paths' probability that picks class c at step t.

    The chain rule finds that by one scan back through `term`, which is the backward half of forward-backward.
    """

    formula = "−log Σ exp(Σₜ log_prob[t, path[t]]) over the paths that spell the labels"
    index_inputs = ("labels", "input_lengths", "label_lengths")
    constant_inputs = ("mask", *index_inputs)
    setting_names = ("reduction", "divisor", "blank", "zero_infinity", "per_label")

    def __init__(self, log_prob: Any, blank: int, zero_infinity: bool, **inputs: Any) -> None:
        inputs |= {role: as_indices(inputs[role]) for role in self.index_inputs}
        super().__init__(log_prob, **inputs)
        self.blank, self.zero_infinity = check_integer("blank", blank, 0), bool(zero_infinity)
        self.per_label = self.reduction == "mean"  # kept apart, as ranks make their mean from a copy that sums

    def term_shape(self, log_prob: Shape, labels: Shape, input_lengths: Shape, label_lengths: Shape) -> Shape:
        check_rank(log_prob, 3, "log_prob, (time, batch, classes),")
        check_rank(labels, 2, "the labels, (batch, longest),")
        if log_prob[2] is not None and self.blank >= log_prob[2]:
            raise ShapeError(f"blank={self.blank} is not among the {log_prob[2]} classes")
        batch = same_shape(labels[:1], log_prob[1:2], "the batches of the labels and of log_prob")
        batch = same_shape(input_lengths, batch, "input_lengths and the batch")
        return same_shape(label_lengths, batch, "label_lengths and the batch")

    def prepare(self, mask: Node | None = None, **inputs: Any) -> Prepared:
        """A masked sample gets no steps and no labels, and so nothing of it is read."""
        (time, _, classes), longest = inputs["prediction"].known_shape, inputs["labels"].known_shape[1]
        skipped = None if mask is None else equal(mask, 0)
        steps = checked_indices(inputs["input_lengths"], 0, time + 1, "input length", skipped)
        counts = checked_indices(inputs["label_lengths"], 0, longest + 1, "label length", skipped)
        is_padding = count_along(longest, 1, 2) >= counts[:, None]
        labels = checked_indices(inputs["labels"], 0, classes, "label", is_padding)
        labels = where(IsNoBlank(labels, self.blank, is_padding), labels, 0)
        return Prepared({"prediction": inputs["prediction"], "labels": labels, "steps": steps, "counts": counts}, mask)

    def term(self, log_prob: Node, labels: Node, steps: Node, counts: Node) -> Node:
        # Column i is for the paths that have spelled i labels. Column 0 has no label, so it fetches the blank.
        labels = pad(labels, ((0, 0), (1, 0)), constant_values=self.blank)
        spelled, last = count_along(labels.known_shape[1], 1, 2), counts[:, None]
        fetched = Gather(log_prob, labels[None], 2)
        # Past its end, a sample is certain to pick the blank, which changes nothing.
        is_read = count_along(log_prob.known_shape[0], 0, 3) < steps[:, None]
        of_blank = where(is_read, fetched[:, :, :1], 0)
        of_label = where(is_read & (spelled > 0) & (spelled <= last), fetched, NEVER)

        start = broadcast_to(where(equal(spelled, 0), astype(0, self.dtype), NEVER), labels.shape)
        total = _log_probability(start, of_blank, of_label, equal(labels[:, 1:], labels[:, :-1]), last)
        loss = where(equal(total, NEVER), 0 if self.zero_infinity else math.inf, 0 - total)
        return loss / maximum(counts, 1).astype(self.dtype) if self.per_label else loss

    def picked(self) -> list[Node | None]:
        """What no path can pick, so that the slope of a log(0) before this loss is not multiplied by its 0."""
        given = dict(zip(self.roles, self.inputs))
        is_read = expand_dims(arange(size(given["prediction"], 0)), 1) < given["input_lengths"]
        if "mask" in given:
            is_read = is_read & not_equal(given["mask"], 0)
        return [expand_dims(is_read, 2) & not_equal(given["prediction"], NEVER), *[None] * (len(given) - 1)]


def _log_probability(start: Node, of_blank: Node, of_label: Node, repeats: Node, last: Node) -> Node:
    """Of all paths that end in column `last`. The scan carries that of those in a blank, and of those in a label."""

    def step(paths: tuple[Node, Node], picks: tuple[Node, Node]) -> tuple[tuple[Node, Node], Node]:
        (in_blank, in_label), (blank, label) = paths, picks
        either = logaddexp(in_blank, in_label)
        moving_on = where(repeats, in_blank[:, :-1], either[:, :-1])  # equal labels need a blank between them
        arriving = logaddexp(in_label, pad(moving_on, ((0, 0), (1, 0)), constant_values=NEVER))
        # Taking out the largest keeps the numbers small, and so their differences precise, however long the input.
        largest = stop_gradient(either.max(1, keepdims=True))
        shift = where(equal(largest, NEVER), 0, largest)
        return (either - shift + blank, arriving - shift + label), shift

    nowhere = broadcast_to(astype(NEVER, start.dtype), start.shape)
    paths, shifts = scan(step, (start, nowhere), (of_blank, of_label))
    return (Gather(logaddexp(*paths), last, 1) + shifts.sum(0)).reshape(-1)  # type: ignore[no-any-return]


def ctc(
    log_prob: Any,
    labels: Any,
    input_lengths: Any,
    label_lengths: Any,
    blank: int = 0,
    *,
    zero_infinity: bool = False,
    mask: Any = None,
    reduction: str = "mean",
    divisor: Any = "weight",
    tag: str | None = None,
) -> Node:
    """−log of the probability of all paths through log_prob, (time, batch, classes), that spell the labels.

    The labels are (batch, longest). Nothing past a sample's two lengths is read. As in PyTorch, the mean first divides
    each term by its number of labels. If no path exists, the term is inf, or 0 with `zero_infinity`; its gradient is 0.
    """
    inputs = {"labels": labels, "input_lengths": input_lengths, "label_lengths": label_lengths}
    return Ctc(log_prob, blank, zero_infinity, mask=mask, reduction=reduction, divisor=divisor, tag=tag, **inputs)
