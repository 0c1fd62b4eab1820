"""Each explicit gradient op against PyTorch's gradient of the forward op."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import minigraph as ht
from tests.hetu import test_hetu_ops as inputs
from tests.hetu.test_hetu_ops import BIAS, CUBE, FILTERS, IMAGES, PROBABILITY, A, B, binary_step, torch_results

SOFT, COLUMNS, ORDER, IGNORING = (x.values for x in (inputs.SOFT, inputs.COLUMNS, inputs.ORDER, inputs.IGNORING))
T = torch.tensor


def with_offset(node, offset):
    node.offset = offset
    return node


def layer_norm(part, x, scale, bias, g):
    forward = ht.layer_normalization_op(x, scale, bias)
    return part(ht.layer_normalization_gradient_op(g, x, scale, forward, 0.01), x)


def torch_layer_norm(x, scale, bias):
    return F.layer_norm(x, (4,), scale, bias, 0.01)


# Each row: the input, the forward op in PyTorch, and the gradient from the input x, the result y and its gradient g.
# fmt: off
OF_ELEMENTS = [
    (A, torch.abs, lambda x, y, g: ht.abs_gradient_op(x, g)),
    (A, torch.relu, lambda x, y, g: ht.relu_gradient_op(x, g)),
    (A, F.gelu, lambda x, y, g: ht.gelu_gradient_op(x, g)),
    (A, lambda x: F.leaky_relu(x, 0.2), lambda x, y, g: ht.leaky_relu_gradient_op(x, g, 0.2)),
    (A, lambda x: x**3, lambda x, y, g: ht.pow_gradient_op(x, g, 3)),
    (A, lambda x: 0.3**x, lambda x, y, g: ht.const_pow_gradient_op(y, g, 0.3)),
    (A, lambda x: x / x.detach().clamp(min=0.2), lambda x, y, g: ht.log_grad_op(g, x, 0.2)),
    (A, torch.tanh, lambda x, y, g: ht.tanh_gradient_op(y, g)),
    (A, binary_step, lambda x, y, g: g * ht.binary_step_gradient_op(x)),
    (A, lambda x: x.softmax(-1), lambda x, y, g: ht.softmax_gradient_op(y, g)),
    (A, lambda x: x.log_softmax(-1), lambda x, y, g: ht.log_softmax_gradient_op(y, g)),
    (A, lambda x: x.norm(3, 1), lambda x, y, g: ht.norm_gradient_op(x, y, g, 1, 3)),
    (A, lambda x: x.norm(2, 0, keepdim=True), lambda x, y, g: ht.norm_gradient_op(x, y, g, 0, 2)),
    (BIAS, lambda x: torch.addmm(x, T(A), T(B.T), beta=2), lambda x, y, g: ht.addmm_gradient_op(x, g, 2)),
    (A, lambda x: F.binary_cross_entropy_with_logits(x, T(SOFT), reduction="none"),
     lambda x, y, g: ht.binarycrossentropywithlogits_gradient_op(x, SOFT, g)),
    (A, lambda x: F.cross_entropy(x, T(SOFT), reduction="none"),
     lambda x, y, g: ht.softmaxcrossentropy_gradient_op(x, SOFT, g)),
    (A, lambda x: F.cross_entropy(x, T(IGNORING).long(), ignore_index=-1, reduction="none"),
     lambda x, y, g: ht.softmaxcrossentropy_sparse_gradient_op(x, IGNORING, g, -1)),
    (PROBABILITY, lambda x: -(T(SOFT) * x.log()).sum(1), lambda x, y, g: ht.crossentropy_gradient_op(g, x, SOFT)),
    (PROBABILITY, lambda x: F.nll_loss(x.log(), T(IGNORING).long(), ignore_index=-1, reduction="none"),
     lambda x, y, g: ht.crossentropy_sparse_gradient_op(g, x, IGNORING, -1)),
    (A, lambda x: F.nll_loss(x, T(ORDER).long()).reshape(1), lambda x, y, g: ht.nll_loss_grad_op(g, ORDER, 4)),
]
OF_PLACES = [
    (A, lambda x: x.reshape(2, 6), lambda x, y, g: ht.array_reshape_gradient_op(x, g)),
    (A, lambda x: x.reshape(2, 6), lambda x, y, g: ht.array_reshape_gradient_op(ht.array_reshape_op(x, [2, 6]), g)),
    (A, lambda x: x.reshape(2, 6), lambda x, y, g: ht.array_reshape_gradient_op(ht.array_reshape_op(x, [3, 4]), g)),
    (A, lambda x: torch.cat([x, T(B[:, :1])], 1), lambda x, y, g: ht.concat_gradient_op(g, x, 1, 0)),
    (A, lambda x: torch.cat([T(B[:1]), x]), lambda x, y, g: ht.concat_gradient_op(g, x, 0, 1)),
    (A, lambda x: F.pad(x, (2, 1)), lambda x, y, g: ht.concatenate_gradient_op(g, x, 1, offset=2)),
    (A, lambda x: F.pad(x, (3, 1)), lambda x, y, g: with_offset(ht.concatenate_gradient_op(g, x, -1), 3)),
    (CUBE, lambda x: F.pad(x, (0, 2, 1, 0)), lambda x, y, g: ht.pad_gradient_op(g, [[1, 0], [0, 2]])),
    (CUBE, lambda x: F.pad(x, (2, 1), "reflect"), lambda x, y, g: ht.pad_gradient_op(g, [[2, 1]], "REFLECT")),
    (A, lambda x: x[1:, 1:3], lambda x, y, g: ht.slice_gradient_op(g, [1, 1], [3, 4])),
    (CUBE, lambda x: x[1:, :, :2], lambda x, y, g: ht.split_gradient_op(g, [0, 2], [1, 0], [2, 2])),
    (A, lambda x: x.repeat(2, 1, 3), lambda x, y, g: ht.repeat_gradient_op(x, g)),
    (A, lambda x: x.gather(1, T(COLUMNS).long()), lambda x, y, g: ht.gather_gradient_op(x, g, 1, COLUMNS)),
    (CUBE, lambda x: x[[1, 1], [2, 0]], lambda x, y, g: ht.slice_by_matrix_gradient_op(x, g, [1, 1], [2, 0])),
    (A, lambda x: x[[2, 2, 0]], lambda x, y, g: ht.indexing_grad_op(g, [2, 2, 0])),
    (A, lambda x: x[[2, 2]], lambda x, y, g: ht.embedding_lookup_gradient_op(g, [2, 2], (3, 4))),
    (BIAS, lambda x: x[[1, 2, 0]], lambda x, y, g: ht.scatter1d_grad_op(g, ORDER)),
    *[(IMAGES[:, :, :4], lambda x, k=k: x[(..., *torch.tril_indices(4, 4, k))],
       lambda x, y, g, k=k: ht.tril_lookup_gradient_op(g, k)) for k in (0, -2, 1)],
]
OF_NETWORKS = [
    (IMAGES, lambda x: F.conv2d(x, T(FILTERS), None, 2, 1),
     lambda x, y, g: ht.conv2d_gradient_of_data_op(FILTERS, g, x, 1, 2)),
    (FILTERS, lambda w: F.conv2d(T(IMAGES), w, None, 2, 1),
     lambda w, y, g: ht.conv2d_gradient_of_filter_op(IMAGES, g, w, 1, 2)),
    (IMAGES, lambda x: F.max_pool2d(x, (3, 2), 2, 1), lambda x, y, g: ht.max_pool2d_gradient_op(y, g, x, 3, 2, 1, 2)),
    (IMAGES, lambda x: F.avg_pool2d(x, (3, 2), 2, 1), lambda x, y, g: ht.avg_pool2d_gradient_op(y, g, x, 3, 2, 1, 2)),
    (IMAGES, lambda x: F.interpolate(x, (3, 6), mode="bicubic"), lambda x, y, g: ht.interpolate_grad_op(g, x)),
    (IMAGES, lambda x: F.instance_norm(x, eps=0.01),
     lambda x, y, g: ht.instance_normalization2d_gradient_op(g, x, ht.instance_normalization2d_op(x))),
    (A, lambda x: torch_layer_norm(x, T(B[0]), T(B[1])),
     lambda x, y, g: layer_norm(ht.layer_normalization_gradient_of_data_op, x, B[0], B[1], g)),
    (B[0], lambda x: torch_layer_norm(T(A), x, T(B[1])),
     lambda x, y, g: layer_norm(ht.layer_normalization_gradient_of_scale_op, A, x, B[1], g)),
    (B[1], lambda x: torch_layer_norm(T(A), T(B[0]), x),
     lambda x, y, g: layer_norm(ht.layer_normalization_gradient_of_bias_op, A, B[0], x, g)),
]
# fmt: on
TABLES = {"elements": OF_ELEMENTS, "places": OF_PLACES, "networks": OF_NETWORKS}


@pytest.mark.parametrize("table", TABLES)
def test_gradient_ops_match_torch(executor, table):
    feeds, nodes, wanted = {}, [], []
    for x, forward, backward in TABLES[table]:
        y, g, (expected,) = torch_results(forward, [x])
        given = [ht.Variable(name, dtype=np.float64) for name in "xyg"]
        nodes += [backward(*given), *given]  # an executor refuses a feed that it has no use for
        feeds |= dict(zip(given, [x, y, g]))
        wanted.append(expected)
    results = executor({"tested": nodes[::4], "all": nodes}).run("tested", feed_dict=feeds)
    for row, (result, expected) in enumerate(zip(results, wanted)):
        assert result.shape == expected.shape, row
        np.testing.assert_allclose(result.asnumpy(), expected, rtol=1e-9, atol=1e-12, err_msg=f"row {row}")


def test_batch_norm_and_its_gradient_ops_on_a_scale_that_is_fed(executor):
    x, scale, bias, g = (ht.Variable(name, dtype=np.float64) for name in ["x", "scale", "bias", "g"])
    y = ht.batch_normalization_op(x, scale, bias, momentum=0.3)
    shared = ht.batch_normalization_gradient_op(g, x, scale, y, 1e-5)
    parts = [
        ht.batch_normalization_gradient_of_data_op(shared, x),
        ht.batch_normalization_gradient_of_scale_op(shared, scale),
        ht.batch_normalization_gradient_of_bias_op(shared, bias),
    ]
    running, values = (torch.zeros(2).double(), torch.ones(2).double()), [IMAGES, A[0, :2], A[1, :2]]
    value, upstream, gradients = torch_results(lambda x, *p: F.batch_norm(x, *running, *p, True, 0.3), values)
    run, feeds = executor([y, *parts]).run, dict(zip([x, scale, bias, g], [*values, upstream]))
    for result, expected in zip(run(feed_dict=feeds, inference=False), [value, *gradients]):
        np.testing.assert_allclose(result.asnumpy(), expected, rtol=1e-9)
    inferred = F.batch_norm(T(IMAGES), *running, *map(T, values[1:]))
    np.testing.assert_allclose(ht.evaluate(y, {x: IMAGES, scale: values[1], bias: values[2]}), inferred, rtol=1e-9)
    with pytest.raises(ht.ShapeError, match="room for 8192 channels: declare the scale's shape"):
        ht.evaluate(y, {x: np.ones((2, 8193)), scale: np.ones(8193), bias: np.ones(8193)})


def test_dropouts_gradient_op_sees_the_same_mask():
    x, g = ht.Variable("x"), ht.Variable("g")
    y = ht.dropout_op(x, 0.5)
    run = ht.Executor([y, ht.dropout_gradient_op(g, 0.5, y)], backend="numpy").run
    value, gradient = run(feed_dict={x: np.ones(200), g: np.arange(200)}, inference=False)
    assert set(value.tolist()) == {0, 2}
    np.testing.assert_array_equal(gradient, value * np.arange(200))
