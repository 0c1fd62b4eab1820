"""The views of what an executor makes of a graph: the optimized nodes, and the kernels that run them."""

from minigraph.compiler.plan import Nested, Plan, Stage
from minigraph.compiler.profile import Profile
from minigraph.graph.function import every_node
from minigraph.graph.node import Node, users_node
from minigraph.graph.traversal import operands, topological_order
from minigraph.viz.page.kernel_flow import Flow, cost_text, is_slot
from minigraph.viz.page.views import Timed, View
from minigraph.viz.pictures.drawing import picture_of
from minigraph.viz.pictures.labels import kind_of, op_name
from minigraph.viz.pictures.outline import Home, Outline, Scope
from minigraph.viz.text import count_text, cut_short, printable, shape_text, time_text


def kernel_views(profile: Profile, graph: View, optimizers: set[Scope], suffix: str) -> list[View]:
    """Also notes in `graph`, the view of the nodes as written, where each of them runs."""
    plan = profile._plan
    if plan is None:
        _time_each_op(profile, graph, suffix)
        return []
    flow = Flow(profile, plan, optimizers)
    kernels = _kernels(profile, flow, suffix)
    places: dict[Stage, Outline] = {}
    optimized = _optimized(plan, _outline(plan, flow, optimizers, places), len(graph.picture.items), suffix)
    for stage, box in flow.boxes.items():
        optimized.seconds[optimized.id(places[stage], stage.nodes[0])] = flow.rows[stage].seconds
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


def _time_each_op(profile: Profile, graph: View, suffix: str) -> None:
    graph.note += f" On NumPy{suffix} each op runs by itself: {_totals(profile)}."
    parts = []
    for row in profile.rows:
        for item in graph.picture.standing_for(row.nodes[0]):
            graph.details[item.id]["facts"].append([f"time{suffix}", cost_text(row)])
        parts += [Timed(item.id, row.name, row.seconds) for item in graph.picture.standing_for(row.nodes[0])[:1]]
    graph.rank(f"Slowest first{suffix}", parts)
    if not suffix:  # a frame has room for the time of only one group
        graph.seconds = {part.id: part.seconds for part in parts}


def _optimized(plan: Plan, outline: Outline, written: int, suffix: str) -> View:
    counts = ", ".join(f"{len(list(every_node(each, operands)))} after “{name}”" for name, each in plan.graphs.items())
    note = f"The graph after the compiler's passes, framed by kernel. Nodes: {written} as written, {counts}."
    view = View(f"Optimized{suffix}", picture_of(outline, {}), note)
    view.describe_nodes({}, {})
    return view


def _outline(plan: Plan, flow: Flow, optimizers: set[Scope], places: dict[Stage, Outline]) -> Outline:
    """A plan's nodes, with a scope for each kernel. `places` is filled with the outline that each stage is in."""
    stored = dict.fromkeys(node for stage in plan.stages for node in stage.nodes)
    results = [tensor.buffer.node for tensor in plan.results]
    homes: dict[Node, Home] = {}
    outline = Outline(topological_order([*stored, *results], operands), dict(enumerate(results)), {}, homes, optimizers)
    for stage in plan.stages:
        home = flow.homes[stage]
        if isinstance(stage, Nested):
            outline.bodies[stage.op] = [_outline(body.plan, flow, optimizers, places) for body in stage.bodies]
            homes[stage.op] = home
            continue
        places[stage] = outline
        # Views, numbers and cheap ops are redone by each kernel that needs them. They are drawn in the first.
        inlined = topological_order((x for node in stage.nodes for x in node.value_inputs), operands, stored)
        for node in [*stage.nodes, *inlined]:
            if kind_of(node) not in ("input", "variable") or is_slot(node):
                homes.setdefault(node, Home((*home.scope, flow.boxes[stage].title), home.backward))
            elif kind_of(node) == "variable":
                homes.setdefault(node, home)
    return outline


def _kernels(profile: Profile, flow: Flow, suffix: str) -> View:
    view = View(f"Kernels{suffix}", flow.picture, f"What runs: {_totals(profile)}.")
    for id, node in flow.leaves.items():
        view.details[id]["facts"] += [["name", printable(node.full_name)], ["shape", shape_text(node.shape)]]
    parts, total = [], profile.seconds
    for stage, box in flow.boxes.items():
        row, details = flow.rows[stage], view.details[box.id]
        if flow.inside[stage]:
            details["facts"].append(["inside", " › ".join(flow.inside[stage])])
        if row.routine:
            details["facts"].append(["routine", row.routine])
        details["facts"].append(["time", f"{time_text(row.seconds, total)} of the step"])
        details["facts"].append(["memory", f"{row.bytes / 1e3:,.1f} kB read and written"])
        details["code"] = row.source
        details["words"] = list(dict.fromkeys(x for node in row.nodes for x in (node.full_name, op_name(node))))
        parts.append(Timed(box.id, f"{box.title}: {cut_short(row._label(), 60)}", row.seconds))
        view.steps.append({"phase": "run", "node": box.id})
    view.seconds = {part.id: part.seconds for part in parts}
    view.rank("Slowest first", parts)
    return view


def _totals(profile: Profile) -> str:
    parts = count_text(len(profile.rows), "part")
    return f"{parts} in {profile.seconds * 1e6:,.1f} µs, with {profile.peak_bytes / 1e3:,.1f} kB at the peak"
