"""Ways to make one graph from another: derivatives, batches, expansions and stable forms."""
