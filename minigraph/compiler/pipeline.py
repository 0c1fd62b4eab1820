"""From a graph whose shapes are known to a plan, as a straight list of passes."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from minigraph.compiler.blocks import split_into_blocks
from minigraph.compiler.fusion import schedule
from minigraph.compiler.layouts import add_copies, resolve_views
from minigraph.compiler.memory import share_arena
from minigraph.compiler.plan import Plan, Target
from minigraph.compiler.simplify import expand, merge_equal, simplify
from minigraph.compiler.stages import build_stages
from minigraph.graph.node import Node

OPTIONAL = ("simplify", "blocks", "merge", "fuse", "reuse_memory")  # a plan is still right without these


def make_plan(outputs: Sequence[Node], target: Target, without: Collection[str] = ()) -> Plan:
    """`outputs` are the results that the caller wants, and the updates."""
    rewrites: dict[str, Callable[[Sequence[Node]], list[Node]]] = {
        "expand": partial(expand, target=target),
        "simplify": simplify,
        "blocks": split_into_blocks,
        "views": resolve_views,
        "merge": merge_equal,
    }
    graphs = {}
    for name, run in rewrites.items():
        if name not in without:
            outputs = graphs[name] = run(outputs)
    outputs = add_copies(outputs, target)
    plan = build_stages(outputs, schedule(outputs, fuse="fuse" not in without))
    share_arena(plan, reuse="reuse_memory" not in without)
    plan.graphs = graphs
    return plan
