"""minigraph: a small define-and-run autodiff framework that compiles whole training steps."""

# ruff: noqa: F401 (this file only gathers the public names)

from minigraph import gpu, init, losses, optim, random, viz
from minigraph.autodiff import gradients
from minigraph.calculus import hessian, hvp, jacobian, jvp
from minigraph.gradient_check import check_gradients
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
from minigraph.graph.node import Node, Op
from minigraph.graph.origin import scope
from minigraph.graph.variable import Variable
from minigraph.native.library import get_num_threads, set_num_threads
from minigraph.ops import indexing as _indexing  # registers node[key]
from minigraph.ops.activations import gelu, leaky_relu, relu, sigmoid, softplus
from minigraph.ops.arithmetic import abs, clip, maximum, minimum, sign, square
from minigraph.ops.attention import attention
from minigraph.ops.broadcast import broadcast_to, ones_like, zeros_like
from minigraph.ops.dropout import dropout
from minigraph.ops.einsum import einsum
from minigraph.ops.elementwise import Elementwise, stop_gradient
from minigraph.ops.gather import embedding, one_hot, take, take_along_axis
from minigraph.ops.joining import concatenate, pad, split, stack
from minigraph.ops.logic import equal, not_equal, where
from minigraph.ops.matmul import matmul
from minigraph.ops.normalization import batch_norm, layer_norm
from minigraph.ops.reductions import argmax, cumsum, max, mean, min, prod, sum, var
from minigraph.ops.size import size
from minigraph.ops.softmax import log_softmax, logsumexp, softmax
from minigraph.ops.state import assign
from minigraph.ops.transcendental import cos, erf, exp, expm1, log, log1p, rsqrt, sin, sqrt, tanh
from minigraph.ops.views import expand_dims, reshape, transpose
from minigraph.ops.windows import avg_pool2d, conv2d, max_pool2d
from minigraph.runtime.executor import Executor, evaluate

__version__ = "0.1.0"
