"""minigraph timed beside PyTorch and JAX: `python -m benchmarks` and `python -m benchmarks.resources`."""
