"""Reading ONNX. Importing a file of translations registers them."""

from minigraph.onnx.reading import (  # noqa: F401
    control,
    elementwise,
    indexing,
    layers,
    recurrent,
    reductions,
    resize,
    shapes,
    windows,
)
from minigraph.onnx.reading.loading import load

__all__ = ["load"]
