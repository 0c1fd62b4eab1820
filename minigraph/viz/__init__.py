"""Pictures of a graph, and a walkthrough of backpropagation."""

from minigraph.viz.files import export, to_graphviz

__all__ = ["export", "to_graphviz"]
