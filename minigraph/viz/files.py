"""`to_graphviz` and `export`."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from minigraph.graph.errors import OptionError, check_integer
from minigraph.viz.page.html_file import graph_page
from minigraph.viz.pictures.dot import digraph_of
from minigraph.viz.pictures.drawing import picture_of
from minigraph.viz.pictures.folding import cut_into_parts, drop_shape_arrows, fold_to_depth, fold_to_fit
from minigraph.viz.pictures.mermaid import mermaid_of
from minigraph.viz.pictures.picture import Picture
from minigraph.viz.pictures.render import render
from minigraph.viz.pictures.tikz import tikz_of
from minigraph.viz.subject import Feeds, Subject

ROOM = 60  # boxes in a picture that is laid out, unless a depth asks for more
LONGEST = 200  # members of a frame that Graphviz lays out at once


def to_graphviz(nodes_or_executor: Any, feed_dict: Feeds | None = None, depth: int | None = None) -> Any:
    """The graph as a `graphviz.Digraph`, with values if it is fed. `depth` opens scopes and loops that far."""
    return digraph_of(_picture(Subject(nodes_or_executor, feed_dict), _checked(depth), must_fit=False))


def export(
    nodes_or_executor: Any, path: "str | os.PathLike[str]", feed_dict: Feeds | None = None, depth: int | None = None
) -> None:
    """Write the graph to a .dot, .svg, .png, .pdf, .tikz, .mmd or .html file. No variable changes.

    Without a `depth`, each op with a body is one box. DOT folds nothing else, and the other formats as much as they
    need to stay readable.
    """
    suffix = suffix_of(path, [".dot", ".svg", ".png", ".pdf", ".tikz", ".mmd", ".html"])
    subject, depth = Subject(nodes_or_executor, feed_dict), _checked(depth)
    if suffix == ".html":
        content = graph_page("minigraph", subject, depth).encode()
    else:
        content = picture_file(_picture(subject, depth, must_fit=suffix != ".dot"), suffix)
    Path(path).write_bytes(content)  # only now, so that a failure leaves an older file as it was


def picture_file(picture: Picture, suffix: str) -> bytes:
    """The content of a .dot, .svg, .png, .pdf, .tikz or .mmd file."""
    if suffix == ".mmd":
        return mermaid_of(picture).encode()
    if suffix == ".tikz":
        return tikz_of(picture).encode()
    graph = digraph_of(picture)
    if suffix == ".png":
        graph.attr(dpi="144", size="56,56")  # in inches: at most about 8,000 pixels a side
    source: str = graph.source
    return source.encode() if suffix == ".dot" else render(source, suffix[1:])


def suffix_of(path: Any, known: Collection[str]) -> str:
    suffix = Path(path).suffix.lower() if isinstance(path, (str, os.PathLike)) else None
    if suffix is None or suffix not in known:
        raise OptionError(f"the path must end in one of {', '.join(known)}, but got {path!r:.200}")
    return suffix


def _checked(depth: int | None) -> int | None:
    return None if depth is None else check_integer("depth", depth, 0)


def _picture(subject: Subject, depth: int | None, must_fit: bool) -> Picture:
    picture = picture_of(subject.outline, subject.values())
    if must_fit:
        drop_shape_arrows(picture)
    if depth is not None:
        fold_to_depth(picture, depth)
        if must_fit:
            cut_into_parts(picture, LONGEST)
    elif must_fit:
        fold_to_fit(picture, ROOM, LONGEST)
    return picture
