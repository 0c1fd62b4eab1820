"""Random nodes, and the seed for every draw that has no executor's seed."""

from minigraph.graph.seeds import set_random_seed
from minigraph.ops.random import bernoulli, categorical, gumbel, normal, randint, uniform

__all__ = ["bernoulli", "categorical", "gumbel", "normal", "randint", "set_random_seed", "uniform"]
