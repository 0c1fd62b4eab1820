"""The public functions that translations are written in. `minigraph` itself would import the layers beside this one."""

# ruff: noqa: F401
# mypy: implicit-reexport

from minigraph import linalg
from minigraph.graph.leaves import constant
from minigraph.graph.origin import scope
from minigraph.graph.variable import variables
from minigraph.ops.activations import elu, gelu, leaky_relu, relu, sigmoid, silu, softplus
from minigraph.ops.arithmetic import (
    abs,
    add,
    clip,
    floor_divide,
    maximum,
    minimum,
    multiply,
    negative,
    reciprocal,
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
from minigraph.ops.control.branches import cond
from minigraph.ops.control.scan import scan
from minigraph.ops.control.while_loop import while_loop
from minigraph.ops.convolutions import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d
from minigraph.ops.creation import arange, asarray, eye, full, full_like, ones, tril, triu, zeros
from minigraph.ops.einsum import einsum
from minigraph.ops.elementwise import astype
from minigraph.ops.gather import take, take_along_axis
from minigraph.ops.joining import concatenate, pad, split, stack
from minigraph.ops.logic import equal, greater, greater_equal, isinf, isnan, less, less_equal, not_equal, where
from minigraph.ops.moments import var
from minigraph.ops.normalization import group_norm, layer_norm, rms_norm
from minigraph.ops.rearranging import flip, repeat, tile
from minigraph.ops.reductions import argmax, argmin, max, mean, min, prod, sum
from minigraph.ops.rounding import ceil, copysign, floor, round
from minigraph.ops.size import size
from minigraph.ops.softmax import log_softmax, logsumexp, softmax
from minigraph.ops.sorting import argsort, top_k
from minigraph.ops.statistics import all, any, cumulative_prod, cumulative_sum
from minigraph.ops.transcendental import erf, exp, expm1, log, log1p, power, rsqrt, sqrt, tanh
from minigraph.ops.trigonometry import acos, acosh, asin, asinh, atan, atanh, cos, cosh, sin, sinh, tan
from minigraph.ops.views import expand_dims, matrix_transpose, moveaxis, squeeze, swapaxes, transpose
from minigraph.ops.windows import avg_pool2d, max_pool2d
from minigraph.runtime.executor import evaluate
