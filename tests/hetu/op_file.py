"""An op file in Hetu's manner for each of its losses. In Hetu, `minigraph.gpu_ops.` is `.`, and `minigraph.` is `..`"""

import numpy as np
from minigraph.gpu_ops.Softmax import softmax_func

from minigraph._base import DNNL_LIB
from minigraph.cpu_links import softmax_crossentropy
from minigraph.gpu_links import (
    CuDNN_softmax_cross_entropy,
    CuDNN_softmax_cross_entropy_gradient,
    binary_cross_entropy,
    binary_cross_entropy_gradient,
    binary_cross_entropy_with_logits,
    binary_cross_entropy_with_logits_gradient,
    cross_entropy,
    cross_entropy_gradient,
    cross_entropy_sparse,
    cross_entropy_sparse_gradient,
    nll_loss_grad_link,
    nll_loss_link,
    softmax_cross_entropy_sparse,
    softmax_cross_entropy_sparse_gradient,
)
from minigraph.gpu_ops.Node import Op


class LossOp(Op):
    """A subclass has `forward(y, y_, out, stream)`, and `backward(y, y_, grad, out, stream)`."""

    def __init__(self, y, y_, ctx=None):
        super().__init__(type(self), [y, y_], ctx)

    def compute(self, input_vals, output_val, stream_handle=None):
        self.forward(*input_vals, output_val, stream_handle)

    def gradient(self, output_grad):
        return [LossGradientOp(self, output_grad, ctx=self.raw_ctx), None]

    def infer_shape(self, input_shapes):
        return input_shapes[0][:-1]


class LossGradientOp(Op):
    def __init__(self, loss, grad, ctx=None):
        super().__init__(LossGradientOp, [*loss.inputs, grad], ctx)
        self.const_attr = type(loss).backward

    def compute(self, input_vals, output_val, stream_handle=None):
        self.const_attr(self, *input_vals, output_val, stream_handle)

    def infer_shape(self, input_shapes):
        return input_shapes[0]


class BinaryOp(LossOp):
    """NumPy on the CPU, and links on a GPU."""

    def infer_shape(self, input_shapes):
        return input_shapes[0]

    def forward(self, y, y_, out, stream):
        if self.on_cpu:
            out[:] = -y_.asnumpy() * np.log(y.asnumpy()) - (1 - y_.asnumpy()) * np.log1p(-y.asnumpy())
        else:
            binary_cross_entropy(y, y_, out, stream)

    def backward(self, y, y_, grad, out, stream):
        if self.on_cpu:
            out[:] = grad.asnumpy() * (y.asnumpy() - y_.asnumpy()) / (y.asnumpy() * (1 - y.asnumpy()))
        else:
            binary_cross_entropy_gradient(y, y_, grad, out, stream)


class BinaryWithLogitsOp(BinaryOp):
    """Links on either device."""

    def forward(self, y, y_, out, stream):
        binary_cross_entropy_with_logits(y, y_, out, stream)

    def backward(self, y, y_, grad, out, stream):
        binary_cross_entropy_with_logits_gradient(y, y_, grad, out, stream)


class SoftmaxOp(LossOp):
    def forward(self, y, y_, out, stream):
        (CuDNN_softmax_cross_entropy if self.on_gpu else softmax_crossentropy)(y, y_, out, stream)

    def backward(self, y, y_, grad, out, stream):
        if self.on_gpu:
            CuDNN_softmax_cross_entropy_gradient(grad, y, y_, out, stream)
        elif not DNNL_LIB["DnnlSoftmaxCrossEntropy_Gradient"]:
            out[:] = (softmax_func(y.asnumpy()) - y_.asnumpy()) * grad.asnumpy()[:, None]


class SparseSoftmaxOp(LossOp):
    def forward(self, y, y_, out, stream):
        softmax_cross_entropy_sparse(y, y_, -1, out, stream)

    def backward(self, y, y_, grad, out, stream):
        softmax_cross_entropy_sparse_gradient(y, y_, grad, -1, out, stream)


class CrossEntropyOp(LossOp):
    def forward(self, y, y_, out, stream):
        cross_entropy(y, y_, out, stream)

    def backward(self, y, y_, grad, out, stream):
        cross_entropy_gradient(grad, y, y_, out, stream)


class SparseCrossEntropyOp(LossOp):
    def forward(self, y, y_, out, stream):
        cross_entropy_sparse(y, y_, -1, out, stream)

    def backward(self, y, y_, grad, out, stream):
        cross_entropy_sparse_gradient(grad, y, y_, -1, out, stream)


class NllOp(LossOp):
    """No branch for the CPU."""

    def infer_shape(self, input_shapes):
        return (1,)

    def forward(self, y, y_, out, stream):
        if self.on_cpu:
            raise NotImplementedError
        nll_loss_link(y, y_, out, stream)

    def backward(self, y, y_, grad, out, stream):
        if self.on_cpu:
            raise NotImplementedError
        nll_loss_grad_link(grad, y_, out, stream)
