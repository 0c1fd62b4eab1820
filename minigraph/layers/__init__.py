"""Objects that own their variables and are called on nodes. Calling one twice shares its variables."""

from typing import TYPE_CHECKING

from minigraph.graph.hetu_calls import left_out
from minigraph.layers.attention import MultiHeadAttention
from minigraph.layers.containers import ConcatenateLayers, Sequence, SumLayers
from minigraph.layers.convolution import Conv1d, Conv2d, ConvTranspose2d
from minigraph.layers.linear import Embedding, Linear
from minigraph.layers.losses import BCELoss, BCEWithLogitsLoss, MAELoss, MSELoss, SoftmaxCrossEntropyLoss
from minigraph.layers.module import Module
from minigraph.layers.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from minigraph.layers.recurrent import GRU, LSTM
from minigraph.layers.weightless import AvgPool2d, Concatenate, DropOut, Identity, MaxPool2d, Mish, Relu, Reshape, Slice

# fmt: off
__all__ = [
    "GRU", "LSTM", "AvgPool2d", "BCELoss", "BCEWithLogitsLoss", "BatchNorm", "Concatenate", "ConcatenateLayers",
    "Conv1d", "Conv2d", "ConvTranspose2d", "DropOut", "Embedding", "GroupNorm", "Identity", "LayerNorm", "Linear",
    "MAELoss", "MSELoss", "MaxPool2d", "Mish", "Module", "MultiHeadAttention", "RMSNorm", "Relu", "Reshape",
    "Sequence", "Slice", "SoftmaxCrossEntropyLoss", "SumLayers",
]
# fmt: on

if not TYPE_CHECKING:  # or any name would pass the type checker
    __getattr__ = left_out(
        __name__,
        {
            "TopKGate BalanceAssignmentGate HashGate KTop1Gate SAMGate Expert MoELayer HashLayer KTop1Layer SAMLayer": (
                "on one device, route with topk_idx_op, layout_transform_op and reverse_layout_transform_op"
            ),
            "BatchSplitOnlyLayer ReserveSplitLayer": "models are not split, so call the layer that it would wrap",
            "HashEmbedding CompositionalEmbedding": "call an Embedding on mod_hash_op or compo_hash_op of the ids",
            "TensorTrainEmbedding DeepHashEmbedding RobeEmbedding DPQEmbedding MGQEmbedding AdaptiveEmbedding "
            "MDEmbedding AutoDimEmbedding AutoDimRetrainEmbedding OptEmbedding OptEmbeddingAfterRowPruning "
            "SparseEmbedding DeepLightEmbedding PEPEmbedding PEPRetrainEmbedding AutoSrhEmbedding "
            "AutoSrhRetrainEmbedding QuantizedEmbedding ALPTEmbedding": "tables are not compressed, so use Embedding",
        },
    )
