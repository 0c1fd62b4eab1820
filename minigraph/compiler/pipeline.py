"""From a graph whose shapes are known and whose composites are spelled out to a plan, as a straight list of passes."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from minigraph.compiler.blocks import split_into_blocks
from minigraph.compiler.fusion import schedule
from minigraph.compiler.hoisting import move_out_of_loops, sums_as_carries
from minigraph.compiler.layouts import add_copies, resolve_views
from minigraph.compiler.memory import share_arena
from minigraph.compiler.plan import Plan, Target
from minigraph.compiler.simplify import merge_equal, simplify
from minigraph.compiler.stages import build_stages
from minigraph.graph.function import FunctionOp, every_node
from minigraph.graph.limits import check_countable
from minigraph.graph.node import Node
from minigraph.graph.traversal import operands, topological_order
from minigraph.transforms.expansion import expand, prune

OPTIONAL = ("simplify", "hoist", "blocks", "merge", "fuse", "reuse_memory")  # a plan is still right without these


def make_plan(feeds: Sequence[Node], outputs: Sequence[Node], target: Target, without: Collection[str] = ()) -> Plan:
    """`outputs` are the results that the caller wants, and the updates."""
    check_countable(every_node(outputs, operands))
    graphs = {"expand": list(outputs)}

    def run(name: str, rewrite: Callable[[Sequence[Node]], list[Node]], nodes: Sequence[Node]) -> list[Node]:
        if name not in without:
            nodes = graphs[name] = rewrite(nodes)
        return list(nodes)

    def plan_body(parameters: Sequence[Node], results: Sequence[Node]) -> Plan:
        """The whole graph, and then the body of each loop or branch in it."""
        results = run("blocks", partial(split_into_blocks, block_bytes=target.block_bytes), results)
        results = run("views", resolve_views, results)
        results = run("merge", merge_equal, results)
        own, results = dict(graphs), add_copies(results, target)
        plan = build_stages(parameters, results, schedule(results, fuse="fuse" not in without), plan_body)
        share_arena(plan, target.side_by_side(plan.stages), reuse="reuse_memory" not in without)
        plan.graphs = own
        return plan

    outputs = run("simplify", simplify, outputs)
    if any(isinstance(node, FunctionOp) for node in topological_order(outputs, operands)):
        outputs = sums_as_carries(prune(run("hoist", partial(move_out_of_loops, target=target), prune(outputs))))
        outputs = run("simplify", simplify, expand(outputs, target.own_form))
    return plan_body(feeds, outputs)
