"""The seed for every draw that has no executor's seed."""

from minigraph.graph.seeds import set_random_seed

__all__ = ["set_random_seed"]
