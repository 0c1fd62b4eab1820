"""Optimizers. Each builds a graph that ends in assignments, so every backend runs it, fused."""

from typing import TYPE_CHECKING

from minigraph.graph.hetu_calls import left_out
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

if not TYPE_CHECKING:  # or any name would pass the type checker
    __getattr__ = left_out(__name__, {"OptimizerOp": "get a train op from minimize or apply_gradients, and keep it"})
