"""The translation of the CTC loss: its own recursion, but the time, the batch and the labels' length may be free."""

import math

from minigraph.graph.dtypes import INT64
from minigraph.graph.node import Node
from minigraph.onnx.nodes import Length, arange, asserted, lengths, translates
from minigraph.ops.activations import logaddexp
from minigraph.ops.arithmetic import maximum
from minigraph.ops.broadcast import broadcast_to
from minigraph.ops.control.scan import scan
from minigraph.ops.elementwise import astype, widen
from minigraph.ops.gather import take_along_axis
from minigraph.ops.joining import pad
from minigraph.ops.logic import equal, not_equal, where
from minigraph.ops.losses.base import Prepared, _masked
from minigraph.ops.losses.ctc import NEVER, Ctc, IsNoBlank
from minigraph.ops.rounding import floor

Paths = tuple[Node, Node, Node]  # those in a blank, those in a label, and what was taken out of both


def _checked(x: Node, limit: Length, excused: Node) -> Node:
    is_right = asserted(excused | ((x >= 0) & (x < limit) & equal(x, floor(x))))
    return where(is_right & ~excused, x, 0).astype(INT64)


@translates(Ctc)
def _ctc(op: Ctc, *inputs: Node) -> Node:
    given = dict(zip(op.roles, inputs))
    log_prob, mask = widen(given["prediction"]), given.get("mask")
    (time, _, classes), longest = lengths(log_prob), lengths(given["labels"])[1]
    skipped = equal(1 if mask is None else mask, 0)
    steps = _checked(given["input_lengths"], time + 1, skipped)
    counts = _checked(given["label_lengths"], longest + 1, skipped)
    is_padding = arange(0, longest) >= counts[:, None]
    labels = _checked(given["labels"], classes, is_padding)
    labels = where(IsNoBlank(labels, op.blank, is_padding), labels, 0)

    total = _log_probability(log_prob, pad(labels, ((0, 0), (1, 0)), constant_values=op.blank), steps, counts[:, None])
    terms = where(equal(total, NEVER), 0 if op.zero_infinity else math.inf, 0 - total)
    terms = _masked(terms / maximum(counts, 1).astype(op.dtype) if op.per_label else terms, mask)
    divisor = given["divisor"].astype(op.dtype).reshape(()) if "divisor" in given else None
    return terms if op.reduction == "none" else op._divided(terms.sum(), Prepared({}, mask, divisor=divisor), terms)


def _log_probability(log_prob: Node, labels: Node, steps: Node, last: Node) -> Node:
    """Column i is for the paths that have spelled i labels. Column 0 of the labels is the blank."""
    spelled, differs = arange(0, lengths(labels)[1]), not_equal(labels[:, 1:], labels[:, :-1])

    def step(paths: Paths, row: tuple[Node, Node]) -> tuple[Paths, None]:
        (in_blank, in_label, taken_out), (picks, time) = paths, row
        fetched, is_read = take_along_axis(picks, labels, 1), time < steps[:, None]
        blank = where(is_read, fetched[:, :1], 0)
        label = where(is_read & (spelled > 0) & (spelled <= last), fetched, NEVER)
        either = logaddexp(in_blank, in_label)
        moving_on = where(differs, either[:, :-1], in_blank[:, :-1])
        arriving = logaddexp(in_label, pad(moving_on, ((0, 0), (1, 0)), constant_values=NEVER))
        largest = either.max(1, keepdims=True)
        shift = where(equal(largest, NEVER), 0, largest)
        return (either - shift + blank, arriving - shift + label, taken_out + shift), None

    zeros = broadcast_to(astype(0, log_prob.dtype), lengths(labels))
    start = where(equal(spelled, 0), zeros, NEVER), zeros + NEVER, zeros.astype("float64")
    (in_blank, in_label, taken_out), _ = scan(step, start, (log_prob, arange(0, lengths(log_prob)[0])))
    return take_along_axis(logaddexp(in_blank, in_label) + taken_out, last, 1)[:, 0].astype(log_prob.dtype)
