"""minigraph: a small define-and-run autodiff framework that compiles whole training steps."""

# ruff: noqa: F401 (some names are not in __all__)

import typing as _typing
from importlib import import_module as _import_module

import numpy as _numpy

from minigraph import data, dist, init, layers, linalg, losses, lr, ndarray, optim, random, summary
from minigraph.data import Dataloader, dataloader_op
from minigraph.graph.array import NDArray
from minigraph.graph.device import context, cpu, is_gpu_ctx
from minigraph.graph.dtypes import as_dtype as _as_dtype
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
from minigraph.graph.hetu_calls import left_out as _left_out
from minigraph.graph.leaves import constant, placeholder
from minigraph.graph.model import Model
from minigraph.graph.node import Node, Op, PureOp
from minigraph.graph.operators import answers as _answers
from minigraph.graph.origin import scope
from minigraph.graph.results import MultiOp
from minigraph.graph.variable import Variable, variables
from minigraph.native.library import get_num_threads, set_num_threads
from minigraph.ndarray import array, empty, gpu  # the package of that name is loaded by now, so this one stays
from minigraph.ops import indexing as _indexing  # it registers node[key]
from minigraph.ops.activations import elu, gelu, leaky_relu, logaddexp, relu, sigmoid, silu, softplus
from minigraph.ops.arithmetic import (
    abs,
    add,
    clip,
    conj,
    divide,
    floor_divide,
    imag,
    maximum,
    minimum,
    multiply,
    negative,
    positive,
    real,
    reciprocal,
    remainder,
    sign,
    square,
    subtract,
)
from minigraph.ops.attention import attention
from minigraph.ops.bits import (
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
)
from minigraph.ops.broadcast import broadcast_to, ones_like, zeros_like
from minigraph.ops.composite import Composite
from minigraph.ops.control.branches import cond, recompute
from minigraph.ops.control.custom import custom_gradient
from minigraph.ops.control.scan import scan
from minigraph.ops.control.vmap import vmap
from minigraph.ops.control.while_loop import while_loop
from minigraph.ops.convolutions import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d
from minigraph.ops.creation import (
    arange,
    asarray,
    broadcast_arrays,
    eye,
    from_dlpack,
    full,
    full_like,
    linspace,
    meshgrid,
    ones,
    tril,
    triu,
    zeros,
)
from minigraph.ops.dropout import dropout
from minigraph.ops.dtypes import can_cast, finfo, iinfo, isdtype, result_type
from minigraph.ops.einsum import dot, einsum, outer, tensordot, vecdot
from minigraph.ops.elementwise import Elementwise, astype, stop_gradient
from minigraph.ops.gather import embedding, one_hot, take, take_along_axis
from minigraph.ops.joining import concatenate, pad, split, stack, unstack
from minigraph.ops.logic import (
    equal,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    not_equal,
    where,
)
from minigraph.ops.markers import print_value
from minigraph.ops.matmul import matmul
from minigraph.ops.moments import std, var
from minigraph.ops.normalization import batch_norm, group_norm, layer_norm, rms_norm
from minigraph.ops.rearranging import diag, diagonal, flip, repeat, roll, tile, trace
from minigraph.ops.reductions import argmax, argmin, cumsum, max, mean, min, prod, sum
from minigraph.ops.resampling import adaptive_avg_pool1d, adaptive_avg_pool2d, interpolate
from minigraph.ops.rounding import ceil, copysign, floor, nextafter, round, signbit, trunc
from minigraph.ops.size import size
from minigraph.ops.softmax import log_softmax, logsumexp, softmax
from minigraph.ops.sorting import argsort, searchsorted, sort, top_k
from minigraph.ops.sparse import sparse_matmul, sparse_placeholder
from minigraph.ops.state import assign
from minigraph.ops.statistics import all, any, count_nonzero, cumulative_prod, cumulative_sum, diff
from minigraph.ops.transcendental import erf, exp, expm1, log, log1p, log2, log10, power, rsqrt, sqrt, tanh
from minigraph.ops.trigonometry import acos, acosh, asin, asinh, atan, atan2, atanh, cos, cosh, hypot, sin, sinh, tan
from minigraph.ops.updates import segment_sum
from minigraph.ops.views import expand_dims, matrix_transpose, moveaxis, reshape, squeeze, swapaxes, transpose
from minigraph.ops.windows import avg_pool2d, max_pool2d
from minigraph.runtime.executor import Executor, evaluate
from minigraph.transforms.calculus import hessian, hvp, jacobian
from minigraph.transforms.gradient_check import check_gradients
from minigraph.transforms.gradients import gradients, jvp

concat, permute_dims, pow, empty_like = concatenate, transpose, power, zeros_like  # the Array API's names

# Public too, but left out of `import *`, since they would hide Python's own or are slow to load.
_NOT_STARRED = ("all", "any", "pow", "round", "gpu_links", "hetu", "load_graph", "save_graph")
_LAZY = {"explain": "viz", "kernel_source": "runtime.source", "load_graph": "graph_files", "save_graph": "graph_files"}
# Hetu's names for some of our modules. These and its ops are found when asked for, but not offered by `dir`.
_HETUS_MODULES = {
    "dataloader": data,
    "distributed_strategies": dist,
    "initializers": init,
    "lr_scheduler": lr,
    "optimizer": optim,
}

if _typing.TYPE_CHECKING:
    from minigraph import gpu_links, hetu, onnx, viz  # noqa: I001
    from minigraph.hetu import (
        abs_op, add_op, addbyconst_op, array_reshape_op, avg_pool2d_op, batch_matmul_op, batch_normalization_op,
        binarycrossentropy_gradient_op, binarycrossentropy_op, binarycrossentropywithlogits_op, broadcast_shape_op,
        broadcastto_op, concat_op, concatenate_op, conv2d_add_bias_op, conv2d_op, crossentropy_op,
        crossentropy_sparse_op, div_const_op, div_op, dropout_op, embedding_lookup_op, exp_op, gelu_op,
        layer_normalization_op, leaky_relu_op, linear_op, log_op, log_softmax_op, matmul_op, max_pool2d_op,
        minus_byconst_op, minus_op, mul_byconst_op, mul_op, nll_loss_op, one_hot_op, oneslike_op, opposite_op, pad_op,
        placeholder_op, power_op, reduce_mean_op, reduce_mul_op, reduce_sum_op, reducesumaxiszero_op, relu_op, rsqrt_op,
        sigmoid_op, slice_op, softmax_op, softmaxcrossentropy_op, softmaxcrossentropy_sparse_op, sqrt_op,
        stop_gradient_op, sum_op, tanh_op, transpose_op, where_op, zeroslike_op,
    )  # fmt: skip
    from minigraph.runtime.source import kernel_source
    from minigraph.viz import explain
else:

    def __getattr__(name):
        """Pictures, files and Hetu's spellings are a third of the code, so they load when they are first used."""
        if name in ("array_api", "gpu_links", "gpu_ops", "hetu", "onnx", "viz"):
            return _import_module(f"minigraph.{name}")
        if name in _LAZY:
            return getattr(_import_module(f"minigraph.{_LAZY[name]}"), name)
        if name in ("bfloat16", "float16", "float32", "float64", "int32", "int64"):
            return _as_dtype(name)
        if name in _HETUS_MODULES:
            return _HETUS_MODULES[name]
        if name == "sparse_array":
            return ndarray.sparse_array
        if name[:1] == "_" or name in dir(_numpy):
            lacks = "" if name[0] == "_" else f": NumPy's {name} has no counterpart here"
            raise AttributeError(f"module 'minigraph' has no attribute {name!r}{lacks}")
        hetu = _import_module("minigraph.hetu")
        refuse = _left_out(__name__, _import_module("minigraph.hetu.absent").ADVICE)
        return getattr(hetu, name) if name in hetu.__all__ else refuse(name)

    def __dir__():
        return sorted({*globals(), *__all__, *_NOT_STARRED, *_LAZY})


_answers(html=lambda node: _import_module("minigraph.viz.page.html_file").show_node(node))

_answers(array_namespace=lambda node, api_version=None: _import_module("minigraph.array_api")._namespace(api_version))

__version__ = "0.1.0"

# fmt: off
__all__ = [  # noqa: RUF022
    "CheckpointError", "Dataloader", "DeviceError", "DtypeError", "Elementwise", "Executor", "FeedError",
    "GradientError", "LabelError", "MinigraphError", "Model", "NDArray", "Node", "NumericsError", "Op", "OptionError",
    "ShapeError", "Variable", "abs", "acos", "acosh", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "add", "arange",
    "argmax", "argmin", "argsort", "array", "asarray", "asin", "asinh", "assign", "astype", "atan", "atan2", "atanh",
    "attention", "avg_pool2d", "batch_norm", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "broadcast_arrays", "broadcast_to", "can_cast", "ceil", "check_gradients",
    "clip", "concat", "concatenate", "conj", "constant", "context", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
    "conv_transpose2d", "copysign", "cos", "cosh", "count_nonzero", "cpu", "cumsum", "cumulative_prod",
    "cumulative_sum", "data", "dataloader_op", "diag", "diagonal", "diff", "dist", "divide", "dot", "dropout", "einsum",
    "elu", "embedding", "empty", "empty_like", "equal", "erf", "evaluate", "exp", "expand_dims", "explain", "expm1",
    "eye", "finfo", "flip", "floor", "floor_divide", "from_dlpack", "full", "full_like", "gelu", "get_num_threads",
    "gpu", "gradients", "greater", "greater_equal", "group_norm", "hessian", "hvp", "hypot", "iinfo", "imag", "init",
    "interpolate", "is_gpu_ctx", "isdtype", "isfinite", "isinf", "isnan", "jacobian", "jvp", "layer_norm", "layers",
    "leaky_relu", "less", "less_equal", "linalg", "linspace", "log", "log10", "log1p", "log2", "log_softmax",
    "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor", "logsumexp", "losses", "lr", "matmul",
    "matrix_transpose", "max", "max_pool2d", "maximum", "mean", "meshgrid", "min", "minimum", "moveaxis", "multiply",
    "ndarray", "negative", "nextafter", "not_equal", "one_hot", "ones", "ones_like", "onnx", "optim", "outer", "pad",
    "permute_dims", "placeholder", "positive", "power", "print_value", "prod", "random", "real", "reciprocal", "relu",
    "remainder", "repeat", "reshape", "result_type", "rms_norm", "roll", "rsqrt", "scope", "searchsorted",
    "segment_sum", "set_num_threads", "sigmoid", "sign", "signbit", "silu", "sin", "sinh", "size", "softmax",
    "softplus", "sort", "sparse_matmul", "sparse_placeholder", "split", "sqrt", "square", "squeeze", "stack", "std",
    "stop_gradient", "subtract", "sum", "summary", "swapaxes", "take", "take_along_axis", "tan", "tanh", "tensordot",
    "tile", "top_k", "trace", "transpose", "tril", "triu", "trunc", "unstack", "var", "variables", "vecdot", "viz",
    "where", "zeros", "zeros_like",
    # Loops, transforms, and your own ops
    "Composite", "MultiOp", "PureOp", "cond", "custom_gradient", "kernel_source", "recompute", "scan", "vmap",
    "while_loop",
    # Hetu's most common spellings. All are in `hetu.__all__`.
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
