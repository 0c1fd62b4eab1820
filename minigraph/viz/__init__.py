"""Pictures of a graph, and a walkthrough of backpropagation."""

from minigraph.graph.operators import answers
from minigraph.viz.explanation import Explanation, explain
from minigraph.viz.files import export, to_graphviz
from minigraph.viz.page import show_node

__all__ = ["Explanation", "explain", "export", "to_graphviz"]

answers(show_in_notebook=show_node)
