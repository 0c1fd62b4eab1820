"""Training in several processes, over MPI."""

from minigraph.runtime.parallel.ranks import DataParallel

__all__ = ["DataParallel"]
