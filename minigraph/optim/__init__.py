"""Optimizers. Each builds a graph that ends in assignments, so every backend runs it, fused."""

from minigraph.optim.base import Optimizer, clip_by_global_norm
from minigraph.optim.flat import as_function
from minigraph.optim.rules import (
    AdaGradOptimizer,
    AdamOptimizer,
    AdamWOptimizer,
    AMSGradOptimizer,
    LambOptimizer,
    MomentumOptimizer,
    RMSpropOptimizer,
    SGDOptimizer,
)

__all__ = [
    "AMSGradOptimizer",
    "AdaGradOptimizer",
    "AdamOptimizer",
    "AdamWOptimizer",
    "LambOptimizer",
    "MomentumOptimizer",
    "Optimizer",
    "RMSpropOptimizer",
    "SGDOptimizer",
    "as_function",
    "clip_by_global_norm",
]
