"""From DOT to an image. Graphviz runs in a process of its own, so that a slow layout can be stopped."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys

from minigraph.graph.errors import DeviceError

TIME_LIMIT = 30.0  # seconds
_WITH_PYGRAPHVIZ = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot"))
"""


def render(source: str, format: str) -> bytes:
    """`format` is one of Graphviz's, such as "svg"."""
    environment = os.environ | {"SOURCE_DATE_EPOCH": "0"}  # a PDF would otherwise hold the time of day
    try:
        done = subprocess.run(
            _command(format), input=source.encode(), capture_output=True, timeout=TIME_LIMIT, env=environment
        )
    except subprocess.TimeoutExpired:
        raise DeviceError(
            f"Graphviz did not finish the layout in {TIME_LIMIT:g} s: pass a smaller depth, or export to .html or .dot"
        ) from None
    if done.returncode != 0 or not done.stdout:
        raise DeviceError(f"Graphviz could not draw the graph: {done.stderr.decode(errors='replace')[-500:]}")
    if format == "pdf":  # older versions of Cairo ignore that variable. Spaces keep every offset as it is.
        return re.sub(rb"/CreationDate \(D:[^)]*\)", lambda match: b" " * len(match[0]), done.stdout)
    return done.stdout


def _command(format: str) -> list[str]:
    if dot := shutil.which("dot"):
        return [dot, f"-T{format}"]
    if importlib.util.find_spec("pygraphviz"):
        return [sys.executable, "-c", _WITH_PYGRAPHVIZ, format]
    raise DeviceError(
        'this format needs Graphviz: install your system\'s package, or run pip install ".[pictures]" in a '
        "clone of minigraph. The formats .html, .dot and .mmd need nothing"
    )
