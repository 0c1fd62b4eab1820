"""Hetu's `gpu_ops`, for its op files: `Op` is in `gpu_ops.Node`, and the `*_op` functions are those of `hetu/`."""

# ruff: noqa: F403

import sys

from minigraph import hetu
from minigraph.gpu_ops import Node
from minigraph.graph.hetu_calls import left_out
from minigraph.graph.variable import Variable
from minigraph.hetu import *
from minigraph.hetu.absent import ADVICE
from minigraph.runtime.executor import Executor
from minigraph.transforms.gradients import gradients

__all__ = ["Executor", "Node", "Variable", "gradients"]
__all__ += hetu.__all__
__getattr__ = left_out(__name__, ADVICE)

# Hetu has a file for each op, and they import from each other. Here each of those names stands for this whole package.
_FILES = """
    Abs AddConst AddElewise Addmm Arange Argmax Argsort AvgPool Baddbmm BatchMatrixMult BatchNorm BinaryCrossEntropy
    BinaryCrossEntropyWithLogits Bool Broadcast BroadcastShape Clamp CompressedEmbedding Concat Concatenate ConstPow
    Conv2d Conv2dAddBias Conv2dBroadcast Conv2dReduceSum CrossEntropy CrossEntropySparse CuSparse Cumsum Division
    Dropout EmbeddingLookUp Exp Floor Full Gather Gelu Indexing InstanceNorm2d Interpolate LayerNorm LayoutTransform
    LeakyRelu Linear LogElewise LogSoftmax Mask MaskedFill MatrixDot MatrixMult Max MaxPool Min MinusByConst
    MinusElewise MultiplyConst MultiplyElewise NllLoss Norm OneHot OnesLike Opposite OptEmbedBinaryStep Pad Pow Power
    Rand ReduceMean ReduceMin ReduceMul ReduceNorm1 ReduceNorm2 ReduceSum ReduceSumAxisZero Relu Repeat Reshape
    ReshapeTo ReverseLayoutTransform ReverseLayoutTransformNoGate Roll Sample Scatter Scatter1D Sigmoid Sign Sin Slice
    SliceAssign SliceByMatrix Softmax SoftmaxCrossEntropy SoftmaxCrossEntropySparse Split Sqrt StopGradient Sum Tanh
    Tile TopKIdx TopKVal Transpose TrilLookup Variable Where ZerosLike executor
"""
for _file in _FILES.split():
    sys.modules[f"{__name__}.{_file}"] = sys.modules[__name__]
    globals().setdefault(_file, sys.modules[__name__])
