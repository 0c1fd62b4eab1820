"""The one loss among Hetu's `cpu_links`, for its op files. Our links run on either device."""

from typing import TYPE_CHECKING

from minigraph.gpu_links import softmax_cross_entropy as softmax_crossentropy
from minigraph.graph.hetu_calls import left_out

__all__ = ["softmax_crossentropy"]

if not TYPE_CHECKING:  # or any name would pass the type checker
    __getattr__ = left_out(__name__, {}, "minigraph has only the links of losses, so use the op, or NumPy")
