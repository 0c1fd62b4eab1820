"""To and from ONNX. The `onnx` package itself is an extra, and is imported only when a file is written or read."""

from minigraph.onnx.files import export
from minigraph.onnx.reading import load

__all__ = ["export", "load"]
