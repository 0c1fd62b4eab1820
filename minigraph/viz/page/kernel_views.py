"""The views of what an executor makes of a graph: the optimized nodes, and the kernels that run them."""

from minigraph.compiler.plan import Buffer, Plan
from minigraph.compiler.profile import Profile, ProfileRow
from minigraph.graph.node import Node, users_node
from minigraph.graph.traversal import operands, topological_order
from minigraph.graph.variable import Variable
from minigraph.viz.page.views import View
from minigraph.viz.pictures.picture import Arrow, Box, Frame, Picture, kind_of, picture_of
from minigraph.viz.text import count_text, printable, shape_text

_KINDS = {"kernel": "kernel", "library": "library call", "python": "Python call"}


def kernel_views(profile: Profile, graph: View, suffix: str) -> list[View]:
    """Also notes in `graph`, the view of the nodes as written, where each of them runs."""
    plan = profile._plan
    if plan is None:
        graph.note += f" On NumPy{suffix} each op runs by itself: {_totals(profile)}."
        for row in profile.rows:
            if row.nodes[0] in graph.picture.boxes:
                graph.details[graph.id(row.nodes[0])]["facts"].append([f"time{suffix}", _cost(row)])
        return []
    titles = [f"{_KINDS[row.kind]} {number}" for number, row in enumerate(profile.rows, 1)]
    kernels = _kernels(profile, plan, titles, suffix)
    optimized = _optimized(plan, titles, len(graph.picture.boxes), suffix)
    for number, (row, stage) in enumerate(zip(profile.rows, plan.stages)):
        for node in row.nodes:
            if node in graph.picture.boxes:
                graph.link(graph.id(node), f"runs in{suffix}", kernels, f"k{number}", titles[number])
                kernels.link(f"k{number}", "does work for", graph, graph.id(node), node.full_name)
        for node in stage.nodes:
            optimized.link(optimized.id(node), "runs in", kernels, f"k{number}", titles[number])
    for node, box in optimized.picture.boxes.items():
        if (written := users_node(node)) in graph.picture.boxes:
            optimized.link(box.id, "stands for", graph, graph.id(written), written.full_name)
    return [optimized, kernels]


def _optimized(plan: Plan, titles: list[str], written: int, suffix: str) -> View:
    nodes = topological_order((node for stage in plan.stages for node in stage.nodes), operands)
    frames: dict[Node, tuple[str, ...]] = {}
    stored = {node for stage in plan.stages for node in stage.nodes}
    for title, stage in zip(titles, plan.stages):
        # Views, numbers and cheap ops are redone by each kernel that needs them. They are drawn in the first.
        inlined = topological_order((x for node in stage.nodes for x in node.value_inputs), operands, stored)
        for node in [*stage.nodes, *inlined]:
            if kind_of(node) not in ("input", "variable") or _is_slot(node):
                frames.setdefault(node, (title,))
    counts = ", ".join(f"{len(topological_order(each, operands))} after “{name}”" for name, each in plan.graphs.items())
    note = f"The graph after the compiler's passes, framed by kernel. Nodes: {written} as written, {counts}."
    view = View(f"Optimized{suffix}", picture_of(nodes, {}, frames), note)
    for node in nodes:
        view.describe(node, None)
    view.steps = [{"phase": "run", "node": view.id(x)} for stage in plan.stages for x in stage.nodes]
    return view


def _kernels(profile: Profile, plan: Plan, titles: list[str], suffix: str) -> View:
    root, arrows = Frame("root", ""), []
    makers: dict[Buffer, list[str]] = {}
    leaves: dict[str, Node] = {}
    for number, (row, stage) in enumerate(zip(profile.rows, plan.stages)):
        backward = not stage.commits and all(node.forward_node is not None for node in row.nodes)
        for buffer in dict.fromkeys(tensor.buffer for tensor in stage.reads):
            # Arrows from every weight to its update would hide the rest.
            if buffer.kind == "variable" and stage.commits:
                continue
            if buffer not in makers and buffer.kind in ("feed", "variable") and not _is_slot(buffer.node):
                id, node = f"b{len(leaves)}", buffer.node
                root.members.append(Box(id, printable(node.full_name), [shape_text(node.shape)], kind_of(node)))
                makers[buffer], leaves[id] = [id], node
            arrows += [Arrow(maker, f"k{number}", "forward") for maker in makers.get(buffer, [])]
        names = list(dict.fromkeys(printable(node.name) for node in row.nodes))
        if stage.commits:
            written = sorted((x.buffer.node for x in stage.writes if x.buffer.kind == "variable"), key=_is_slot)
            names = [f"updates {printable(written[0].name)}" + ", …" * (len(written) > 1)]
        lines = [", ".join(names[:2]) + ", …" * (len(names) > 2), _cost(row)]
        root.members.append(Box(f"k{number}", titles[number], lines, "update" if stage.commits else "op", backward))
        for tensor in stage.writes:
            makers.setdefault(tensor.buffer, []).append(f"k{number}")
    view = View(f"Kernels{suffix}", Picture(root, list(dict.fromkeys(arrows))), f"What runs: {_totals(profile)}.")
    for id, node in leaves.items():
        view.details[id]["facts"] += [["name", printable(node.full_name)], ["shape", shape_text(node.shape)]]
    for number, row in enumerate(profile.rows):
        share = f"{row.seconds * 1e6:.1f} µs, {row.seconds / (profile.seconds or 1):.0%} of the step"
        view.details[f"k{number}"]["facts"] += [
            ["time", share],
            ["memory", f"{row.bytes / 1e3:,.1f} kB read and written"],
        ]
        view.details[f"k{number}"]["code"] = row.source
        view.steps.append({"phase": "run", "node": f"k{number}"})
    return view


def _is_slot(node: Node) -> bool:
    return isinstance(node, Variable) and node._only_for_training


def _cost(row: ProfileRow) -> str:
    return f"{row.seconds * 1e6:.1f} µs, {row.bytes / 1e3:,.1f} kB"


def _totals(profile: Profile) -> str:
    parts = count_text(len(profile.rows), "part")
    return f"{parts} in {profile.seconds * 1e6:,.1f} µs, with {profile.peak_bytes / 1e3:,.1f} kB at the peak"
