"""A graph and its weights in one safetensors file. docs/saving-graphs.md states the format."""

from minigraph.graph_files.files import load_graph, save_graph

__all__ = ["load_graph", "save_graph"]
