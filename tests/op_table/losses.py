"""Further losses, against PyTorch."""

ROWS = []
