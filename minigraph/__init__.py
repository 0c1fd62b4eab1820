"""minigraph: a small define-and-run autodiff framework that compiles whole training steps."""

# ruff: noqa: F405 (the `*_op` names come from minigraph.hetu)

import typing as _typing
from importlib import import_module as _import_module

from minigraph import data, dist, init, layers, losses, lr, ndarray, optim, random, summary
from minigraph.data import Dataloader, dataloader_op
from minigraph.graph.array import NDArray
from minigraph.graph.device import context, cpu, is_gpu_ctx
from minigraph.graph.errors import (
    CheckpointError,
    DeviceError,
    DtypeError,
    FeedError,
    GradientError,
    LabelError,
    MinigraphError,
    NumericsError,
    OptionError,
    ShapeError,
)
from minigraph.graph.leaves import constant, placeholder
from minigraph.graph.node import Node, Op, PureOp
from minigraph.graph.operators import answers as _answers
from minigraph.graph.origin import scope
from minigraph.graph.results import MultiOp
from minigraph.graph.variable import Variable
from minigraph.hetu import *  # noqa: F403
from minigraph.native.library import get_num_threads, set_num_threads
from minigraph.ndarray import array, empty, gpu  # the package of that name is loaded by now, so this one stays
from minigraph.ops import indexing as _indexing  # noqa: F401 (it registers node[key])
from minigraph.ops.activations import gelu, leaky_relu, relu, sigmoid, softplus
from minigraph.ops.arithmetic import abs, clip, maximum, minimum, sign, square
from minigraph.ops.attention import attention
from minigraph.ops.broadcast import broadcast_to, ones_like, zeros_like
from minigraph.ops.composite import Composite
from minigraph.ops.control.branches import cond, recompute
from minigraph.ops.control.custom import custom_gradient
from minigraph.ops.control.scan import scan
from minigraph.ops.control.vmap import vmap
from minigraph.ops.control.while_loop import while_loop
from minigraph.ops.dropout import dropout
from minigraph.ops.einsum import einsum
from minigraph.ops.elementwise import Elementwise, stop_gradient
from minigraph.ops.gather import embedding, one_hot, take, take_along_axis
from minigraph.ops.joining import concatenate, pad, split, stack
from minigraph.ops.logic import equal, not_equal, where
from minigraph.ops.matmul import matmul
from minigraph.ops.moments import var
from minigraph.ops.normalization import batch_norm, layer_norm
from minigraph.ops.reductions import argmax, cumsum, max, mean, min, prod, sum
from minigraph.ops.size import size
from minigraph.ops.softmax import log_softmax, logsumexp, softmax
from minigraph.ops.state import assign
from minigraph.ops.transcendental import cos, cosh, erf, exp, expm1, log, log1p, rsqrt, sin, sinh, sqrt, tanh
from minigraph.ops.views import expand_dims, reshape, transpose
from minigraph.ops.windows import avg_pool2d, conv2d, max_pool2d
from minigraph.runtime.executor import Executor, evaluate
from minigraph.runtime.source import kernel_source
from minigraph.transforms.calculus import hessian, hvp, jacobian
from minigraph.transforms.gradient_check import check_gradients
from minigraph.transforms.gradients import gradients, jvp

if _typing.TYPE_CHECKING:
    from minigraph import onnx, viz
    from minigraph.viz import explain
else:

    def __getattr__(name):
        """Pictures and export are a third of the code, so they load when they are first used."""
        if name in ("onnx", "viz"):
            return _import_module(f"minigraph.{name}")
        if name == "explain":
            return _import_module("minigraph.viz").explain
        raise AttributeError(f"module 'minigraph' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})


_answers(html=lambda node: _import_module("minigraph.viz.page.html_file").show_node(node))

__version__ = "0.1.0"

# fmt: off
__all__ = [  # noqa: RUF022
    "CheckpointError", "Dataloader", "DeviceError", "DtypeError", "Elementwise", "Executor", "FeedError",
    "GradientError", "LabelError", "MinigraphError", "NDArray", "Node", "NumericsError", "Op", "OptionError",
    "ShapeError", "Variable", "abs", "argmax", "array", "assign", "attention", "avg_pool2d", "batch_norm",
    "broadcast_to", "check_gradients", "clip", "concatenate", "constant", "context", "conv2d", "cos", "cpu", "cumsum",
    "data", "dataloader_op", "dist", "dropout", "einsum", "embedding", "empty", "equal", "erf", "evaluate", "exp",
    "expand_dims", "explain", "expm1", "gelu", "get_num_threads", "gpu", "gradients", "hessian", "hvp", "init",
    "is_gpu_ctx", "jacobian", "jvp", "layer_norm", "layers", "leaky_relu", "log", "log1p", "log_softmax", "logsumexp",
    "losses", "lr", "matmul", "max", "max_pool2d", "maximum", "mean", "min", "minimum", "ndarray", "not_equal",
    "one_hot", "ones_like", "onnx", "optim", "pad", "placeholder", "prod", "random", "relu", "reshape", "rsqrt",
    "scope", "set_num_threads", "sigmoid", "sign", "sin", "size", "softmax", "softplus", "split", "sqrt", "square",
    "stack", "stop_gradient", "sum", "summary", "take", "take_along_axis", "tanh", "transpose", "var", "viz", "where",
    "zeros_like", "cosh", "sinh",
    # Loops, transforms, and your own ops
    "Composite", "MultiOp", "PureOp", "cond", "custom_gradient", "kernel_source", "recompute", "scan", "vmap",
    "while_loop",
    # Hetu's spellings
    "abs_op", "add_op", "addbyconst_op", "array_reshape_op", "avg_pool2d_op", "batch_matmul_op",
    "batch_normalization_op", "binarycrossentropy_gradient_op", "binarycrossentropy_op",
    "binarycrossentropywithlogits_op", "broadcast_shape_op", "broadcastto_op", "concat_op", "concatenate_op",
    "conv2d_add_bias_op", "conv2d_op", "crossentropy_op", "crossentropy_sparse_op", "div_const_op", "div_op",
    "dropout_op", "embedding_lookup_op", "exp_op", "gelu_op", "layer_normalization_op", "leaky_relu_op", "linear_op",
    "log_op", "log_softmax_op", "matmul_op", "max_pool2d_op", "minus_byconst_op", "minus_op", "mul_byconst_op",
    "mul_op", "nll_loss_op", "one_hot_op", "oneslike_op", "opposite_op", "pad_op", "placeholder_op", "power_op",
    "reduce_mean_op", "reduce_mul_op", "reduce_sum_op", "reducesumaxiszero_op", "relu_op", "rsqrt_op", "sigmoid_op",
    "slice_op", "softmax_op", "softmaxcrossentropy_op", "softmaxcrossentropy_sparse_op", "sqrt_op", "stop_gradient_op",
    "sum_op", "tanh_op", "transpose_op", "where_op", "zeroslike_op",
]
# fmt: on
