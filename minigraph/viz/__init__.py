"""Pictures of a graph, and a walkthrough of backpropagation."""

from minigraph.viz.explanation import Explanation, explain
from minigraph.viz.files import export, to_graphviz

__all__ = ["Explanation", "explain", "export", "to_graphviz"]
