"""The views of what an executor makes of a graph: the optimized nodes, and the kernels that run them."""

from minigraph.compiler.plan import Nested, Plan, Stage
from minigraph.compiler.profile import Profile
from minigraph.graph.function import every_node
from minigraph.graph.node import Node, users_node
from minigraph.graph.traversal import operands, topological_order
from minigraph.viz.page.kernel_flow import Flow, cost_text, is_slot
from minigraph.viz.page.views import View
from minigraph.viz.pictures.drawing import picture_of
from minigraph.viz.pictures.labels import kind_of
from minigraph.viz.pictures.outline import Outline
from minigraph.viz.pictures.picture import Box
from minigraph.viz.text import count_text, printable, shape_text


def kernel_views(profile: Profile, graph: View, suffix: str) -> list[View]:
    """Also notes in `graph`, the view of the nodes as written, where each of them runs."""
    plan = profile._plan
    if plan is None:
        graph.note += f" On NumPy{suffix} each op runs by itself: {_totals(profile)}."
        for row in profile.rows:
            for item in graph.picture.standing_for(row.nodes[0]):
                graph.details[item.id]["facts"].append([f"time{suffix}", cost_text(row)])
        return []
    flow = Flow(profile, plan)
    kernels = _kernels(profile, flow, suffix)
    places: dict[Stage, Outline] = {}
    optimized = _optimized(plan, _outline(plan, flow.boxes, places), len(graph.picture.items), suffix)
    for stage, box in flow.boxes.items():
        for node in flow.rows[stage].nodes:
            for item in graph.picture.standing_for(node):
                graph.link(item.id, f"runs in{suffix}", kernels, box.id, box.title)
            for item in graph.picture.standing_for(node)[:1]:
                kernels.link(box.id, "does work for", graph, item.id, node.full_name)
        for node in stage.nodes:
            optimized.steps.append({"phase": "run", "node": optimized.id(places[stage], node)})
            optimized.link(optimized.id(places[stage], node), "runs in", kernels, box.id, box.title)
    for (_, node), item in optimized.picture.items.items():
        for written in graph.picture.standing_for(users_node(node))[:1]:
            optimized.link(item.id, "stands for", graph, written.id, users_node(node).full_name)
    return [optimized, kernels]


def _optimized(plan: Plan, outline: Outline, written: int, suffix: str) -> View:
    counts = ", ".join(f"{len(list(every_node(each, operands)))} after “{name}”" for name, each in plan.graphs.items())
    note = f"The graph after the compiler's passes, framed by kernel. Nodes: {written} as written, {counts}."
    view = View(f"Optimized{suffix}", picture_of(outline, {}), note)
    view.describe_nodes({}, {})
    return view


def _outline(plan: Plan, kernels: dict[Stage, Box], places: dict[Stage, Outline]) -> Outline:
    """A plan's nodes, with a scope for each kernel. `places` is filled with the outline that each stage is in."""
    stored = dict.fromkeys(node for stage in plan.stages for node in stage.nodes)
    results = [tensor.buffer.node for tensor in plan.results]
    scopes: dict[Node, tuple[str, ...]] = {}
    outline = Outline(topological_order([*stored, *results], operands), dict(enumerate(results)), {}, scopes)
    for stage in plan.stages:
        if isinstance(stage, Nested):
            outline.bodies[stage.op] = [_outline(body.plan, kernels, places) for body in stage.bodies]
            continue
        places[stage] = outline
        # Views, numbers and cheap ops are redone by each kernel that needs them. They are drawn in the first.
        inlined = topological_order((x for node in stage.nodes for x in node.value_inputs), operands, stored)
        for node in [*stage.nodes, *inlined]:
            if kind_of(node) not in ("input", "variable") or is_slot(node):
                scopes.setdefault(node, (kernels[stage].title,))
    return outline


def _kernels(profile: Profile, flow: Flow, suffix: str) -> View:
    view = View(f"Kernels{suffix}", flow.picture, f"What runs: {_totals(profile)}.")
    for id, node in flow.leaves.items():
        view.details[id]["facts"] += [["name", printable(node.full_name)], ["shape", shape_text(node.shape)]]
    for stage, box in flow.boxes.items():
        row, details = flow.rows[stage], view.details[box.id]
        if flow.inside[stage]:
            details["facts"].append(["inside", " › ".join(flow.inside[stage])])
        share = f"{row.seconds * 1e6:.1f} µs, {row.seconds / (profile.seconds or 1):.0%} of the step"
        details["facts"] += [["time", share], ["memory", f"{row.bytes / 1e3:,.1f} kB read and written"]]
        details["code"] = row.source
        view.steps.append({"phase": "run", "node": box.id})
    return view


def _totals(profile: Profile) -> str:
    parts = count_text(len(profile.rows), "part")
    return f"{parts} in {profile.seconds * 1e6:,.1f} µs, with {profile.peak_bytes / 1e3:,.1f} kB at the peak"
