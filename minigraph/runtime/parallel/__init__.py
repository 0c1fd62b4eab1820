"""Exact data parallelism: N ranks, each with a shard, follow one process with the joined batch."""
