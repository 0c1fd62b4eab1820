"""A picture in TikZ. Graphviz says where things go, and LaTeX draws them, with no library beyond TikZ itself."""

import json
from collections import defaultdict
from typing import Any

from minigraph.graph.errors import OptionError
from minigraph.viz.pictures import dot
from minigraph.viz.pictures.folding import folded_box, heading, visible_arrows
from minigraph.viz.pictures.picture import Arrow, Box, Frame, Picture
from minigraph.viz.pictures.render import render
from minigraph.viz.tex import spelled, tex_text

LARGEST = 16_000  # points; TeX has no longer length
Placed = dict[str, Any]  # what Graphviz says of a node, a cluster or an edge

_FONT = r"\sffamily\fontsize{10.95}{13}\selectfont"  # a little smaller than the one that Graphviz made room for
_SMALL = r"\sffamily\fontsize{9}{11}\selectfont"
_SHAPES = {"cylinder": "double", "box3d": "double", "octagon": "rounded corners=9pt, thick", "plaintext": "draw=none"}
_LINES = {"dashed": "dashed", "dotted": "dotted", "rounded": "rounded corners=5pt"}


def tikz_of(picture: Picture) -> str:
    """A tikzpicture, for \\input in a document that has \\usepackage{tikz}."""
    source = spelled(dot.digraph_of(picture).source)  # so that each box has room for its text as it will be set
    layout = json.loads(render(source, "json0"))
    if max(_numbers(layout["bb"])) > LARGEST:
        raise OptionError(f"the picture is longer than TeX's limit of {LARGEST:,} points: pass a smaller depth")
    placed = {each["name"]: each for each in layout.get("objects", [])}
    frames, boxes = [], []
    for item, _ in picture.root.walk(skip_folded=True):
        if isinstance(item, Frame) and not item.folded:
            frames.append(_frame(item, placed[f"cluster_{item.id}"]))
        else:
            boxes.append(_box(folded_box(item) if isinstance(item, Frame) else item, placed[item.id]))
    edges = defaultdict(list)
    for edge in layout.get("edges", []):
        edges[layout["objects"][edge["tail"]]["name"], layout["objects"][edge["head"]]["name"]].append(edge)
    arrows = [_arrow(arrow, edges[dot.ends_of(arrow)].pop(0)) for arrow in visible_arrows(picture)]
    if picture.caption:
        text = r"\\".join(f"{{{tex_text(line)}}}" for line in picture.caption)
        boxes.append(rf"\node[align=left] at ({layout['lp']}) {{{text}}};")
    start = rf"\begin{{tikzpicture}}[x=1pt, y=1pt, >=stealth, font={_FONT}]"
    return "\n  ".join([start, *frames, *arrows, *boxes]) + "\n\\end{tikzpicture}\n"


def _frame(frame: Frame, placed: Placed) -> str:
    left, bottom, right, top = _numbers(placed["bb"])
    style = dot.frame_style(frame)
    label = rf"node[below right, text={_colour(style['fontcolor'])}] {{{tex_text(heading(frame))}}}"
    return rf"\path[{_options(style)}] ({right:g},{bottom:g}) rectangle ({left:g},{top:g}) {label};"


def _box(box: Box, placed: Placed) -> str:
    width, height = (72 * float(placed[size]) for size in ("width", "height"))  # from inches
    size = f"minimum width={width:.1f}pt, minimum height={height:.1f}pt, inner sep=0pt, align=center"
    # The braces keep a "[" or "*" at the start of a row from being read as an option of the line break before it.
    rows = [f"{{{tex_text(box.title)}}}" if box.kind == "constant" else rf"{{\bfseries {tex_text(box.title)}}}"]
    rows += [rf"{{{_SMALL}\color{{black!70}}{tex_text(line)}}}" for line in box.lines]
    text = r"\\".join(rows)
    return rf"\node[{_options(dot.box_style(box))}, {size}] ({box.id}) at ({placed['pos']}) {{{text}}};"


def _arrow(arrow: Arrow, placed: Placed) -> str:
    """Graphviz gives Bézier curves, after the tip of the head: "e,x,y" at its end or "s,x,y" at its start."""
    tip, first, *points = placed["pos"].split()
    curves = [f".. controls ({a}) and ({b}) .. ({c})" for a, b, c in zip(points[::3], points[1::3], points[2::3])]
    path = " ".join([f"({first})", *curves])
    head, path = ("->", f"{path} -- ({tip[2:]})") if tip[0] == "e" else ("<-", f"({tip[2:]}) -- {path}")
    return rf"\path[{head}, {_options(dot.arrow_style(arrow))}] {path};"


def _options(style: dict[str, str]) -> str:
    """Graphviz's attributes in TikZ's words, so that both draw alike."""
    options = [
        f"draw={_colour(style.get('color', dot.INK))}",
        f"line width={0.7 * float(style.get('penwidth', 1)):g}pt",
    ]
    if "fillcolor" in style:
        options.append(f"fill={_colour(style['fillcolor'])}")
    options += [_LINES[word] for word in style.get("style", "").split(",") if word in _LINES]
    options += filter(None, [_SHAPES.get(style.get("shape", "")), "double" * ("peripheries" in style)])
    return ", ".join(options)


def _colour(code: str) -> str:
    red, green, blue = bytes.fromhex(code[1:])
    return f"{{rgb,255:red,{red};green,{green};blue,{blue}}}"


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]
