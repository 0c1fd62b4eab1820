"""The step that compares a walk's gradients with finite differences."""

from collections.abc import Sequence

import numpy as np

from minigraph.graph.leaves import constant
from minigraph.graph.node import Node
from minigraph.transforms.gradients import gradients
from minigraph.transforms.rule_check import faulty_rules
from minigraph.viz.pictures.labels import op_name
from minigraph.viz.subject import Probe
from minigraph.viz.walkthrough import notation as n
from minigraph.viz.walkthrough.differences import EACH_NODE, Comparison, compare, compare_together
from minigraph.viz.walkthrough.notation import Formula
from minigraph.viz.walkthrough.steps import Told
from minigraph.viz.walkthrough.walk import Walk

HOW = "Each value was nudged up and down in float64, and the change in the output was measured."
WHY_NOT = (
    "The two differ outside a function's domain, where the graph overflows or loses its "
    "digits, at a kink such as relu(0) or a branch's border, and behind stop_gradient."
)


def check_step(walk: Walk, found: Sequence[Node]) -> Told:
    """The differences are taken of the user's own graph, so they also check how its loops were written out."""
    step, values = Told("check", "Compare with finite differences", walk.output), walk.values
    task = walk.given_output, walk.given_wrt, [values[x] for x in found], values.feeds
    faults = faulty_rules(walk.nodes, values, walk.wrt)  # a seed of 1 would hide a forgotten output_grad
    if not faults and len(found) > EACH_NODE and (joint := compare_together(*task)).agrees:
        _tell(step, walk, n.words("all gradients"), joint)
        step.notes.append(f"All {len(found)} values were nudged at once in float64, along one random direction.")
        return step
    is_misshapen = any(values[x].shape != values[each].shape for x, each in zip(walk.wrt, found))
    comparisons = [] if faults and is_misshapen else compare(*task)
    all_agree = all(each.agrees for each in comparisons)
    of_executor = task[2] if all_agree else Probe(gradients(*task[:2], unconnected="zero"), True)(values.feeds)
    for node, gradient, stable, comparison in zip(walk.wrt, task[2], of_executor, comparisons):
        if not (faults and comparison.agrees):  # it would only agree by luck
            _tell(step, walk, walk.slope(node), comparison)
        if not comparison.agrees and not np.array_equal(stable, gradient, equal_nan=True):
            step.lines.append(("an executor", n.equation(walk.slope(node), n.value_of(stable, values.digits))))
    step.lines += [("WRONG RULE", n.phrase("of ", walk.name(x.node), f", which is {op_name(x.node)}")) for x in faults]
    step.notes += [*(fault.message for fault in faults), HOW]
    if any(each.projected for each in comparisons):
        step.notes.append("A large array is nudged along one random direction, which tests all of its elements.")
    step.notes += [WHY_NOT] * (not all_agree and not faults)
    return step


def _tell(step: Told, walk: Walk, slope: Formula, found: Comparison) -> None:
    """Two arrays are shown one below the other, since they would not fit on a line."""
    left, digits = n.times(slope, n.words("direction")) if found.projected else slope, walk.values.digits + 2
    if found.symbolic.ndim < 2 and n.is_inline(found.symbolic):
        symbolic, numeric = (n.value_of(x, digits) for x in (found.symbolic, found.numeric))
        line = n.phrase(n.equation(left, symbolic), ", and by differences ", numeric)
    else:
        with np.errstate(all="ignore"):
            gap = np.abs(found.symbolic - found.numeric).max(initial=0)
        line = n.phrase(left, ": the largest gap from the differences is ", n.number(float(gap), 2))
        for name, array in [(left, found.symbolic), (n.phrase(left, " by differences"), found.numeric)]:
            step.arrays[name] = node = constant(array, array.dtype)
            walk.values[node] = array
    step.lines.append(("agrees" if found.agrees else "DIFFERS", line))
