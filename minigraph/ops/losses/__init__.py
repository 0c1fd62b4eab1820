"""The losses. Each is one node, with its value and a hand-derived, stable slope side by side."""
