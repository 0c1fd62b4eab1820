"""A walk as a picture of its forward graph: bare for the page, or with its numbers for a figure."""

import re
import textwrap

from minigraph.graph.node import Node, Op
from minigraph.graph.results import Result
from minigraph.viz.pictures.drawing import picture_of
from minigraph.viz.pictures.folding import drop_shape_arrows, fold_to_fit
from minigraph.viz.pictures.labels import op_name, result_role
from minigraph.viz.pictures.picture import Box, Frame, Picture
from minigraph.viz.text import brief_text, printable, shape_text
from minigraph.viz.walkthrough import notation as n
from minigraph.viz.walkthrough.formulas import spell
from minigraph.viz.walkthrough.steps import Told
from minigraph.viz.walkthrough.story import Story
from minigraph.viz.walkthrough.walk import Walk

ROOM, LONGEST = 60, 200  # boxes in a figure, and in a frame that Graphviz lays out at once
WIDTH = 64  # characters of a caption's line


def bare_picture(walk: Walk) -> Picture:
    """Each box says how its value is made."""
    picture = picture_of(walk.outline, {}, with_results=True)
    for node in walk.symbols:
        box = picture.items[walk.outline, node]
        box.title, box.lines = _caption(node, walk), []
    return picture


def figure_of(story: Story, number: int | None) -> Picture:
    """What is known after one step, with that step's formulas. Without a number, all of it."""
    walk, picture = story.walk, bare_picture(story.walk)
    steps = story.steps[:number]
    known = {x for step in steps if step.phase == "forward" for x in walk.results(step.node)}
    derivatives = {(x, step.by): (each, step.is_partial) for step in steps for x, each in step.derivatives.items()}
    for node in walk.symbols:
        picture.items[walk.outline, node].lines.append(_number(walk, node) if node in known else "?")
    for (node, by), (derivative, is_partial) in derivatives.items():
        label = "grad" if by is None else f"∂/∂{walk.first_element(by)} ="
        picture.items[walk.outline, node].lines.append(f"{label} {_number(walk, derivative)}{' + ?' * is_partial}")
    drop_shape_arrows(picture)
    fold_to_fit(picture, ROOM, LONGEST)
    if number is None:
        title, lines = story.title, [formula.text for formula in story.statement]
    else:
        _mark(picture, walk, steps[-1])
        title = f"{number}. {steps[-1].title}"
        lines = [x.text for label, x in steps[-1].lines if label not in ("forward", "where", "incoming")]
    picture.caption = [*textwrap.wrap(title, WIDTH), *(part for line in lines for part in _wrapped(line))]
    return picture


def _wrapped(formula: str) -> list[str]:
    """Broken only before a sign that parts its sides or terms."""
    lines: list[str] = []
    for part in re.split(r" (?=[=+−] )", formula):
        if lines and len(lines[-1]) + len(part) < WIDTH:
            lines[-1] += f" {part}"
        else:
            lines.append(part)
    return lines


def _mark(picture: Picture, walk: Walk, step: Told) -> None:
    node, target = (
        picture.items[walk.outline, x] for x in (step.node, step.node if step.target is None else step.target)
    )
    for item in (x for x in (node, target) if isinstance(x, Box)):
        item.highlighted = True
    for frame in (x for x, _ in picture.root.walk() if isinstance(x, Frame)):
        frame.folded &= not any(x is node or x is target for x, _ in frame.walk())
    for index, arrow in enumerate(picture.arrows):
        if arrow.target == node.id and (step.target is None or arrow.source == target.id):
            picture.arrows[index] = arrow._replace(
                highlighted=True, kind=arrow.kind if step.target is None else "against"
            )


def _number(walk: Walk, node: Node) -> str:
    value = walk.values[node]
    return f"{shape_text(value.shape)}  " * (value.size > 4) + brief_text(value, walk.values.digits)


def _caption(node: Node, walk: Walk) -> str:
    name = walk.name(node).text
    if not isinstance(node, Op):
        return printable(node.name) if name in (node.full_name, n.symbol(printable(node.name)).text) else name
    if isinstance(node, Result):
        return f"{name} = {result_role(node) if node.op in walk.outline.bodies else f'result {node.index}'}"
    formula = spell(node, [_short_name(x, walk) for x in node.value_inputs], walk.values).text
    return f"{name} = {formula if len(formula) <= 22 else op_name(node)}"


def _short_name(node: Node, walk: Walk) -> n.Formula:
    """Without the scope, which the frames show."""
    is_full = node in walk.symbols and walk.name(node).text == node.full_name
    return n.symbol(node.name) if is_full else walk.name(node)
