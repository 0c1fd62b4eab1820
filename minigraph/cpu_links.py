"""The one loss among Hetu's `cpu_links`, for its op files. Our links run on either device."""

from minigraph.gpu_links import softmax_cross_entropy as softmax_crossentropy

__all__ = ["softmax_crossentropy"]
