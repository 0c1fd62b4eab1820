"""The losses. Each is one node, with its shape rule, its value and its slope side by side."""
