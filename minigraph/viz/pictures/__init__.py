"""A graph as boxes and arrows, folded to fit, and written as DOT, Mermaid or an image. Start with `picture.py`."""
