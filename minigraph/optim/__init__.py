"""Optimizers. Each builds a graph that ends in assignments, so every backend runs it, fused."""

from minigraph.optim.base import Optimizer, clip_by_global_norm
from minigraph.optim.rules import (
    AdaGradOptimizer,
    AdamOptimizer,
    AdamWOptimizer,
    AMSGradOptimizer,
    LambOptimizer,
    MomentumOptimizer,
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
    "SGDOptimizer",
    "clip_by_global_norm",
]
