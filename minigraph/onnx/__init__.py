"""Export to ONNX. The `onnx` package itself is an extra, and is imported only when a file is written."""

from minigraph.onnx.files import export

__all__ = ["export"]
