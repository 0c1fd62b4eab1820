"""Ops that hold a subgraph: loops, branches, vmap, and functions with a gradient of their own making."""
