"""A picture in Graphviz's language."""

import html
from typing import Any

from minigraph.viz.pictures.folding import folded_box, heading, visible_arrows
from minigraph.viz.pictures.picture import Arrow, Box, Frame, Picture

FONT = "Helvetica"
INK, FAINT, BACKWARD, BODY = "#1f2937", "#566172", "#b4480b", "#0f766e"
HIGHLIGHT = "#fff3bf"
# Kinds differ in outline as well as in colour, so that a grey print keeps them apart.
BOXES = {
    "input": {"shape": "box", "style": "filled", "fillcolor": "#dbeafe", "color": "#1d4ed8"},
    "variable": {"shape": "cylinder", "style": "filled", "fillcolor": "#dcfce7", "color": "#15803d"},
    "constant": {"shape": "plaintext", "style": "solid"},
    "op": {"shape": "box", "style": "rounded,filled", "fillcolor": "#ffffff", "color": INK},
    "update": {"shape": "octagon", "style": "filled", "fillcolor": "#ede9fe", "color": "#6d28d9"},
    "folded": {"shape": "box3d", "style": "filled", "fillcolor": "#e5e7eb", "color": INK},
    "body": {"shape": "box", "style": "rounded,filled", "fillcolor": "#ccfbf1", "color": BODY, "peripheries": "2"},
    "port": {"shape": "box", "style": "filled", "fillcolor": "#ccfbf1", "color": BODY},
}
ARROWS = {
    "forward": {"weight": "8"},
    "backward": {"color": BACKWARD, "style": "dashed", "penwidth": "1.3", "weight": "4"},
    "saved": {"color": "#a3abb8", "arrowhead": "empty"},
    "shape": {"color": "#c3c9d3", "style": "dotted", "arrowhead": "odot"},
    "against": {"color": BACKWARD, "style": "dashed", "weight": "8", "dir": "back"},  # a gradient on its way back
    "carry": {"color": BODY, "penwidth": "2", "dir": "back"},
}


def digraph_of(picture: Picture) -> Any:
    import graphviz

    graph = graphviz.Digraph("minigraph")
    graph.attr("graph", fontname=FONT, fontsize="12", labeljust="l", nodesep="0.25", ranksep="0.3", pad="0.15")
    graph.attr("graph", newrank="true")  # rank across clusters, so that every arrow points down
    graph.attr("node", fontname=FONT, fontsize="12", fontcolor=INK, margin="0.1,0.04", width="0.3", height="0.25")
    graph.attr("edge", color=INK, arrowsize="0.7")
    open_frames = [picture.root]
    for item, parent in picture.root.walk(skip_folded=True):
        while open_frames[-1] is not parent:
            open_frames.pop()
            graph.body.append("\t}\n")
        if isinstance(item, Frame) and not item.folded:
            open_frames.append(item)
            graph.body.append(f"\tsubgraph cluster_{item.id} {{\n")
            graph.attr("graph", label=f"<{_text(heading(item))}>", **frame_style(item))
        else:
            box = folded_box(item) if isinstance(item, Frame) else item
            graph.node(box.id, _label(box), **box_style(box))
    graph.body += ["\t}\n"] * (len(open_frames) - 1)
    if picture.caption:  # after the frames, which would inherit it
        rows = "".join(f'<TR><TD ALIGN="LEFT">{_text(line)}</TD></TR>' for line in picture.caption)
        graph.attr("graph", label=f'<<TABLE BORDER="0" CELLSPACING="0">{rows}</TABLE>>', labelloc="b")
    for arrow in visible_arrows(picture):
        graph.edge(*ends_of(arrow), **arrow_style(arrow))
    return graph


def ends_of(arrow: Arrow) -> tuple[str, str]:
    """A carry is laid out from its end, so that it cannot turn its body upside down."""
    return (arrow.target, arrow.source) if arrow.kind == "carry" else (arrow.source, arrow.target)


def arrow_style(arrow: Arrow) -> dict[str, str]:
    return ARROWS[arrow.kind] | ({"penwidth": "3"} if arrow.highlighted else {})


def _text(text: str) -> str:
    """Graphviz reads both HTML entities and backslash escapes in a label, and refuses an empty one."""
    return html.escape(text, quote=False).replace("\\", "\\\\") or " "


def _label(box: Box) -> str:
    title = _text(box.title) if box.kind == "constant" else f"<B>{_text(box.title)}</B>"
    lines = [f'<FONT POINT-SIZE="10" COLOR="{FAINT}">{_text(line)}</FONT>' for line in box.lines]
    rows = "".join(f"<TR><TD>{line}</TD></TR>" for line in [title, *lines])
    return f'<<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="1">{rows}</TABLE>>'


def box_style(box: Box) -> dict[str, str]:
    style = BOXES[box.kind]
    if box.backward and box.kind != "constant":
        style = style | {"style": style["style"] + ",dashed", "fillcolor": "#ffedd5", "color": BACKWARD}
    if box.highlighted:
        style = style | {"style": style["style"].replace("solid", "filled"), "fillcolor": HIGHLIGHT, "penwidth": "3"}
    return style


def frame_style(frame: Frame) -> dict[str, str]:
    if frame.backward:
        return {"style": "rounded,filled,dashed", "fillcolor": "#fffaf3", "color": "#e0a273", "fontcolor": BACKWARD}
    if frame.kind == "body":
        return {"style": "rounded,filled", "fillcolor": "#f3fdfa", "color": BODY, "fontcolor": BODY}
    return {"style": "rounded,filled", "fillcolor": "#f6f8fb", "color": "#b6bfcc", "fontcolor": FAINT}
