"""Random graphs, run on every backend and compared. `python -m tests.fuzz --help` tells how to hunt."""
