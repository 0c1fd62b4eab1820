"""Pictures of a graph, and a walkthrough of backpropagation."""

from minigraph.graph.operators import Operators
from minigraph.viz.explanation import Explanation, explain
from minigraph.viz.files import export, to_graphviz
from minigraph.viz.page import show_node

__all__ = ["Explanation", "explain", "export", "to_graphviz"]

Operators._show = staticmethod(show_node)
