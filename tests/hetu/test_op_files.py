"""Op files in Hetu's manner, on the CPU and through the links."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import minigraph as ht
from minigraph import gpu_links
from minigraph.gpu_ops.Node import Op
from tests.hetu import op_file
from tests.hetu.test_hetu_ops import IGNORING, LABELS, PROBABILITY, SOFT, A, torch_results

EACH = {"reduction": "none"}
LOSSES = [
    (op_file.BinaryOp, PROBABILITY, SOFT, lambda p, t: F.binary_cross_entropy(p, t, **EACH)),
    (op_file.BinaryWithLogitsOp, A, SOFT, lambda z, t: F.binary_cross_entropy_with_logits(z, t, **EACH)),
    (op_file.SoftmaxOp, A, SOFT, lambda z, t: F.cross_entropy(z, t, **EACH)),
    (op_file.SparseSoftmaxOp, A, IGNORING, lambda z, y: F.cross_entropy(z, y.long(), ignore_index=-1, **EACH)),
    (op_file.CrossEntropyOp, PROBABILITY, SOFT, lambda p, t: -(t * p.log()).sum(1)),
    (
        op_file.SparseCrossEntropyOp,
        PROBABILITY,
        IGNORING,
        lambda p, y: F.nll_loss(p.log(), y.long(), None, None, -1, **EACH),
    ),
    (op_file.NllOp, A, LABELS, lambda z, y: F.nll_loss(z, y.long()).reshape(1)),
]


@pytest.mark.parametrize(("op", "prediction", "labels", "reference"), LOSSES, ids=[x[0].__name__ for x in LOSSES])
def test_an_op_file_matches_torch(executor, backend, op, prediction, labels, reference):
    value, upstream, (gradient, _) = torch_results(reference, [prediction, labels])
    y, y_ = ht.Variable("y"), ht.Variable("y_")
    loss = op(y, y_)
    results = executor([loss, *ht.gradients(loss, [y], upstream)]).run(feed_dict={y: prediction, y_: labels.values})
    for result, expected in zip(results, [value, gradient]):
        assert result.shape == expected.shape
        np.testing.assert_allclose(result.asnumpy(), expected, rtol=1e-5, atol=1e-6)
    assert (loss.on_gpu, loss.on_cpu) == (backend == "gpu", backend != "gpu")


class Positive(Op):
    def __init__(self, x):
        super().__init__(Positive, [x], None)
        self.dtype = np.int32

    def infer_shape(self, input_shapes):
        return input_shapes[0]

    def compute(self, input_vals, output_val, stream_handle=None):
        output_val[:] = input_vals[0].asnumpy() > 0


def test_an_op_keeps_the_dtype_that_its_constructor_sets(executor):
    x = ht.Variable("x")
    op = Positive(x)
    (result,) = executor([op]).run(feed_dict={x: [-1, 2]}, convert_to_numpy_ret_vals=True)
    assert (result.tolist(), result.dtype, op.desc, op.const_attr) == ([0, 1], np.int32, "positive(x)", None)


def test_an_op_without_any_branch_still_raises():
    class Unfinished(Positive):
        def compute(self, input_vals, output_val, stream_handle=None):
            raise NotImplementedError("later")

    with pytest.raises(NotImplementedError, match="later"):
        ht.evaluate(Unfinished(ht.constant([1.0])))


def test_our_own_links_run_on_the_cpu_too():
    x, target, out = ht.array([[1, 2], [3, 5]]), ht.array([[0, 0], [3, 3]]), ht.empty((2, 2))
    gpu_links.masked_mse_gradient(x, target, ht.array([[1, 0], [1, 1]]), 3, out)
    assert out.tolist() == [[2, 0], [0, 4]]
    gpu_links.center_loss(x, ht.array([0, 1]), target, total := ht.empty((1,)))
    assert total.tolist() == [(1 + 4 + 4) / 4]
    gpu_links.sigmoid_focal_loss(ht.array([[[[0.0]]]]), ht.array([[[[1]]]]), 1, total, num_classes=1)
    np.testing.assert_allclose(total, 0.25 * 0.5**2 * np.log(2), rtol=1e-6)


def test_a_link_on_the_cpu_checks_its_arrays():
    p = ht.array([0.5, 0.5])
    with pytest.raises(ht.OptionError, match="out shares memory with prediction"):
        gpu_links.binary_cross_entropy(p, ht.array([0, 1]), p)
    with pytest.raises(ht.ShapeError, match="out and the loss"):
        gpu_links.binary_cross_entropy(p, p, ht.empty((3,)))
    with pytest.raises(ht.DeviceError, match="must be an array on a GPU"):
        gpu_links.binary_cross_entropy(p, p, np.zeros(2, np.float32))


def test_softmax_func_takes_an_array():
    np.testing.assert_allclose(ht.softmax_func(1000 + A), torch.tensor(A).softmax(-1), rtol=1e-9)
