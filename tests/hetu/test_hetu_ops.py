"""Each of Hetu's `*_op` spellings against PyTorch, on inputs of undeclared rank, and Hetu's Executor arguments."""

import inspect
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import minigraph as ht


class Fixed:
    """An input that must get no gradient."""

    def __init__(self, values):
        self.values = np.asarray(values, np.float64)


def draw_inputs():
    """The generator stays in here, so that no test can move it for another."""
    random = np.random.default_rng(0)
    shapes = [(3, 4), (3, 4), (2, 3, 4), (2, 5, 3), (2, 2, 5, 4), (3, 2, 3, 2), (3,)]
    bounded = random.uniform(0.5, 2, (3, 4)), random.uniform(0.1, 0.9, (3, 4)), Fixed(random.dirichlet(np.ones(4), 3))
    return *(random.normal(size=shape) for shape in shapes), *bounded


A, B, CUBE, OTHER_CUBE, IMAGES, FILTERS, BIAS, POSITIVE, PROBABILITY, SOFT = draw_inputs()
LABELS, IGNORING = Fixed([2, 0, 3]), Fixed([2, -1, 3])

# Each row: the op, its inputs, its other arguments, and the reference.
ELEMENTWISE = [
    (ht.add_op, [A, B], (), torch.add),
    (ht.minus_op, [A, B], (), torch.sub),
    (ht.mul_op, [A, B], (), torch.mul),
    (ht.div_op, [A, POSITIVE], (), torch.div),
    (ht.addbyconst_op, [A], (0.1,), lambda a: a + 0.1),
    (ht.mul_byconst_op, [A], (-0.3,), lambda a: a * -0.3),
    (ht.minus_byconst_op, [A], (2,), lambda a: 2 - a),
    (lambda a: ht.minus_byconst_op(2, a), [A], (), lambda a: 2 - a),
    (lambda a: ht.div_const_op(3, a), [POSITIVE], (), lambda a: 3 / a),
    (ht.power_op, [POSITIVE], (1.5,), lambda a: a**1.5),
    (lambda a, b: ht.sum_op([a, b, a]), [A, B], (), lambda a, b: 2 * a + b),
    (lambda a: ht.sum_op([a]), [A], (), lambda a: a),
    (ht.where_op, [Fixed(0.5 * (B > 0)), A, B], (), lambda c, a, b: torch.where(c != 0, a, b)),
    (ht.opposite_op, [A], (), torch.neg),
    (ht.abs_op, [A], (), torch.abs),
    (ht.exp_op, [A], (), torch.exp),
    (ht.log_op, [POSITIVE], (), torch.log),
    (ht.sqrt_op, [POSITIVE], (), torch.sqrt),
    (ht.rsqrt_op, [POSITIVE], (), torch.rsqrt),
    (ht.sigmoid_op, [A], (), torch.sigmoid),
    (ht.tanh_op, [A], (), torch.tanh),
    (ht.relu_op, [A], (), torch.relu),
    (ht.gelu_op, [A], (), F.gelu),
    (ht.leaky_relu_op, [A], (0.2,), lambda a: F.leaky_relu(a, 0.2)),
    (ht.softmax_op, [CUBE], (), lambda a: a.softmax(-1)),
    (ht.log_softmax_op, [CUBE], (), lambda a: a.log_softmax(-1)),
    (ht.oneslike_op, [Fixed(A)], (), torch.ones_like),
    (ht.zeroslike_op, [Fixed(A)], (), torch.zeros_like),
    (ht.stop_gradient_op, [Fixed(A)], (), lambda a: a),
]
SHAPES = [
    (ht.reduce_sum_op, [CUBE], (1,), lambda a: a.sum(1)),
    (ht.reduce_sum_op, [CUBE], ([0, -1], True), lambda a: a.sum((0, 2), keepdim=True)),
    (ht.reduce_sum_op, [CUBE], ([2, 0], [True, False]), lambda a: a.sum((0, 2)).reshape(3, 1)),
    (ht.reduce_sum_op, [CUBE], (None,), lambda a: a.sum().reshape(1)),
    (ht.reduce_mean_op, [A], ([0, 1],), lambda a: a.mean().reshape(1)),
    (ht.reduce_mean_op, [A[0]], ([0],), lambda a: a.mean().reshape(1)),
    (ht.reduce_mul_op, [A], ([1],), lambda a: a.prod(1)),
    (ht.reducesumaxiszero_op, [CUBE], (), lambda a: a.sum(0)),
    (ht.array_reshape_op, [CUBE], ([-1, 6],), lambda a: a.reshape(4, 6)),
    (ht.transpose_op, [CUBE], (), lambda a: a.permute(2, 1, 0)),
    (ht.transpose_op, [CUBE], ([1, 2, 0],), lambda a: a.permute(1, 2, 0)),
    (ht.slice_op, [CUBE], ([0, 1, 1], [-1, -1, 2]), lambda a: a[:, 1:, 1:3]),
    (ht.concat_op, [A, B], (1,), lambda a, b: torch.cat([a, b], 1)),
    (lambda a, b: ht.concatenate_op([a, b, a]), [A, B], (), lambda a, b: torch.cat([a, b, a])),
    (ht.pad_op, [A], ([[1, 0], [0, 2]], "CONSTANT", 7), lambda a: F.pad(a, (0, 2, 1, 0), value=7)),
    (ht.pad_op, [IMAGES], ([[1, 2], [2, 0]], "REFLECT"), lambda a: F.pad(a, (2, 0, 1, 2), "reflect")),
    (ht.broadcastto_op, [A[0], Fixed(CUBE)], (), lambda a, b: a.expand_as(b)),
    (ht.broadcast_shape_op, [A[:, :1]], ([2, -1, 5],), lambda a: a.expand(2, 3, 5)),
    (ht.broadcast_shape_op, [A], ([3, 3, 4, 2], [1, 3]), lambda a: a[:, None, :, None].expand(3, 3, 4, 2)),
    (ht.broadcast_shape_op, [A[0, :1]], ([3, 2], [0, 1]), lambda a: a.expand(3, 2)),
]
NETWORK = [
    (ht.matmul_op, [A, B.T], (), torch.mm),
    (ht.matmul_op, [A, B], (True,), lambda a, b: a.T @ b),
    (ht.batch_matmul_op, [CUBE, OTHER_CUBE], (True, True), lambda a, b: a.mT @ b.mT),
    (ht.linear_op, [A, B, BIAS], (False, True), F.linear),
    (ht.embedding_lookup_op, [A, Fixed([[2, 0], [2, 2]])], (), lambda table, ids: table[ids.long()]),
    (ht.one_hot_op, [LABELS], (5,), lambda ids: F.one_hot(ids.long(), 5)),
    (ht.conv2d_op, [IMAGES, FILTERS], (1, 2), lambda x, w: F.conv2d(x, w, stride=2, padding=1)),
    (ht.conv2d_add_bias_op, [IMAGES, FILTERS, BIAS], ([0, 1],), lambda *x: F.conv2d(*x, padding=(0, 1))),
    (ht.max_pool2d_op, [IMAGES], (3, 2, 1, 2), lambda x: F.max_pool2d(x, (3, 2), 2, 1)),
    (ht.avg_pool2d_op, [IMAGES], (3, 2, 1, 2), lambda x: F.avg_pool2d(x, (3, 2), 2, 1)),
    (ht.layer_normalization_op, [CUBE, A[0], B[0]], (), lambda x, *p: F.layer_norm(x, (4,), *p, eps=0.01)),
]
LOSSES = [
    (
        ht.binarycrossentropy_op,
        [PROBABILITY, SOFT],
        (),
        lambda p, t: F.binary_cross_entropy(p, t, reduction="none"),
    ),
    (
        ht.binarycrossentropy_gradient_op,
        [PROBABILITY, SOFT, A],
        (),
        lambda p, t, g: g * ((1 - t) / (1 - p) - t / p),
    ),
    (
        ht.binarycrossentropywithlogits_op,
        [A, SOFT],
        (),
        lambda x, t: F.binary_cross_entropy_with_logits(x, t, reduction="none"),
    ),
    (ht.softmaxcrossentropy_op, [A, SOFT], (), lambda z, t: F.cross_entropy(z, t, reduction="none")),
    (
        ht.softmaxcrossentropy_sparse_op,
        [A, IGNORING],
        (),
        lambda z, y: F.cross_entropy(z, y.long(), ignore_index=-1, reduction="none"),
    ),
    (ht.crossentropy_op, [PROBABILITY, SOFT], (), lambda p, t: -(t * p.log()).sum(-1)),
    (
        ht.crossentropy_sparse_op,
        [PROBABILITY, LABELS],
        (3,),
        lambda p, y: F.nll_loss(p.log(), y.long(), ignore_index=3, reduction="none"),
    ),
    (ht.nll_loss_op, [A, LABELS], (4,), lambda z, y: F.nll_loss(z, y.long()).reshape(1)),
]
WHOLE, MASK = Fixed([[0, 7, 12], [25, 99, 4]]), Fixed([[1, 0, 2, 1], [0, 1, 0.5, 0], [1, 1, 0, 0]])
COLUMNS, ORDER, SQUARES = Fixed([[3, 0], [1, 2], [2, 1]]), Fixed([2, 0, 1]), IMAGES[:, :, :4]


def binary_step(a):
    """Its slope is that of an integral of the one that Hetu gives it."""
    near, far = a.abs().clamp(max=0.4), a.abs().clamp(0.4, 1) - 0.4
    integral = a.sign() * (2 * near - 2 * near**2 + 0.4 * far)
    return (a > 0) + (integral - integral.detach())


def assigned(a, key, values):
    copy = a.clone()
    copy[key] = values
    return copy


FUNCTIONS = [
    (ht.sin_op, [A], (), torch.sin),
    (ht.cos_op, [A], (), torch.cos),
    (ht.floor_op, [A], (), torch.floor),
    (ht.sign_op, [A], (), torch.sign),
    (ht.pow_op, [A], (3,), lambda a: a**3),
    (ht.const_pow_op, [A], (0.3,), lambda a: 0.3**a),
    (ht.div_handle_zero_op, [A, Fixed(np.zeros((3, 4)))], (), lambda a, b: a),
    (ht.div_handle_zero_op, [A, POSITIVE], (), torch.div),
    (ht.log_op, [A], (0.2,), lambda a: torch.log(a + (a.clamp(min=0.2) - a).detach())),
    (ht.binary_step_op, [A], (), binary_step),
    (ht.bool_op, [A], (), lambda a: a > 0),
    *[
        (lambda a, b, cond=cond: ht.bool_op(a, b, cond=cond), [MASK, Fixed(MASK.values[[1, 1, 0]])], (), compare)
        for cond, compare in enumerate([torch.eq, torch.lt, torch.gt, torch.le, torch.ge])
    ],
    (ht.bool_op, [MASK], (None, 1, 3), lambda a: a <= 1),
    (ht.bool_op, [ORDER, Fixed([[0], [1], [2]])], (None, 1), torch.lt),
    (ht.clamp_op, [A], (None, None, -0.5, 0.25), lambda a: a.clamp(-0.5, 0.25)),
    (ht.clamp_op, [A, B - 1, B + 0.5], (), torch.clamp),
    (lambda a, b: ht.clamp_op(a, max_mat=b, min=-2), [A, B], (), lambda a, b: a.clamp(min=-2).minimum(b)),
    (ht.mask_op, [A, MASK], (), lambda a, m: a * (m != 0)),
    (ht.masked_fill_op, [A, MASK], (-9,), lambda a, m: a.masked_fill(m == 1, -9)),
    (ht.where_const_op, [MASK, A], (0.1,), lambda m, a: torch.where(m != 0, a, 0.1)),
    (ht.max_op, [A, B], (), torch.maximum),
    (ht.min_op, [A, B], (), torch.minimum),
    (ht.full_like_op, [A], (0.1,), lambda a: torch.full_like(a, 0.1)),
    (ht.full_op, [], ([2, 3], 1.5), lambda: torch.full((2, 3), 1.5)),
    (ht.arange_op, [], (1, 3.2, 0.5), lambda: torch.arange(1, 3.2, 0.5)),
    (ht.mod_hash_op, [WHOLE], (5,), lambda ids: ids % 5),
    (ht.div_hash_op, [WHOLE], (5,), lambda ids: ids // 5),
    (ht.compo_hash_op, [WHOLE], (3, 4), lambda ids: torch.stack([ids % 4, ids // 4 % 4, ids // 16 % 4], -1)),
    (ht.mod_hash_op, [Fixed([-7, -5, -1, 7])], (5,), lambda ids: torch.fmod(ids, 5)),
    (ht.div_hash_op, [Fixed([-7, -5, -1, 7])], (5,), lambda ids: torch.div(ids, 5, rounding_mode="trunc")),
    (ht.compo_hash_op, [Fixed([26, 100, -38])], (2, 5), lambda ids: torch.tensor([[1, 0], [0, 0], [-3, -2]])),
    (ht.mod_hash_negative_op, [Fixed([-1, -8, 0, 6])], (5,), lambda ids: torch.tensor([0, 2, -1, -7])),
]
SUMS = [
    (ht.addmm_op, [BIAS, A, B.T], (0.3, -2), lambda c, a, b: torch.addmm(c, a, b, alpha=0.3, beta=-2)),
    (ht.baddbmm_op, [IMAGES[0], OTHER_CUBE, CUBE], (2, 0.1), lambda *x: torch.baddbmm(*x, alpha=2, beta=0.1)),
    (ht.matrix_dot_op, [A, B], (), torch.mul),
    (ht.matrix_dot_op, [A, BIAS], (), lambda a, b: a * b[:, None]),
    (ht.reduce_min_op, [CUBE], ([0, 2], [True, False]), lambda a: a.amin((0, 2))[None]),
    (ht.reduce_norm1_op, [CUBE], ([0, 2],), lambda a: a.abs().sum((0, 2))),
    (ht.reduce_norm2_op, [CUBE], ([0, 1, 2],), lambda a: a.norm().reshape(1)),
    (ht.norm_op, [CUBE], (1,), lambda a: a.norm(dim=1, keepdim=True)),
    (ht.norm_op, [CUBE], (-1, 3, False), lambda a: a.norm(3, -1)),
    (ht.max_op, [CUBE], (), lambda a: a.amax(0)),
    (ht.min_op, [CUBE], (None, 1, True), lambda a: a.amin(1, keepdim=True)),
    (ht.argmax_op, [CUBE], (2,), lambda a: a.argmax(2)),
    (ht.argmax_op, [A[0]], (), lambda a: a.argmax().reshape(1)),
    (ht.argsort_op, [CUBE], (), lambda a: a.argsort(1)),
    (ht.argsort_op, [A], (0, True), lambda a: a.argsort(0, descending=True)),
    (ht.topk_idx_op, [A], (2,), lambda a: a.topk(2).indices),
    (lambda a: ht.topk_val_op(a, ht.topk_idx_op(a, topk=3)), [A], (), lambda a: a.topk(3).values),
    (ht.cumsum_with_bias_op, [A], (), lambda a: a.cumsum(0) - 1),
    (ht.cumsum_with_bias_op, [A], (0.5, 1), lambda a: a.cumsum(1) + 0.5),
    (ht.conv2d_reducesum_op, [IMAGES], (), lambda x: x.sum((0, 2, 3))),
    (ht.conv2d_broadcastto_op, [BIAS[:2], Fixed(IMAGES)], (), lambda b, x: b[:, None, None].expand_as(x)),
    (ht.instance_normalization2d_op, [IMAGES], (), lambda x: F.instance_norm(x, eps=0.01)),
    (
        ht.interpolate_op,
        [IMAGES],
        ([3, 7], None, "bicubic", True),
        lambda x: F.interpolate(x, (3, 7), None, "bicubic", True),
    ),
    (ht.interpolate_op, [IMAGES], (None, 1.5), lambda x: F.interpolate(x, (7, 6), mode="bicubic")),
]
INDICES = [
    (ht.reshape_to_op, [A, Fixed(np.zeros((2, 6)))], (), lambda a, b: a.reshape(2, 6)),
    (ht.split_op, [CUBE], ([2, 1], [0, 1], [2, 2]), lambda a: a[:, 1:, :2]),
    (ht.tile_op, [A], ([2, 1, 2],), lambda a: a.tile(2, 1, 2)),
    (ht.repeat_op, [CUBE], ([2, 3],), lambda a: a.repeat(1, 2, 3)),
    (ht.repeat_op, [A[0]], (2,), lambda a: a.repeat(2)),
    (ht.roll_op, [CUBE], (5,), lambda a: a.roll(5)),
    (ht.roll_op, [CUBE], ([1, -1], [1, 2]), lambda a: a.roll((1, -1), (1, 2))),
    (lambda a, i: ht.gather_op(a, 1, i), [A, COLUMNS], (), lambda a, i: a.gather(1, i.long())),
    (lambda a, i: ht.gather_op(a, -1, i), [A, Fixed([[3, 3, 0]])], (), lambda a, i: a.gather(-1, i.long())),
    (ht.scatter_op, [A, COLUMNS, B[:, :2]], (), lambda a, i, b: a.scatter(1, i.long(), b)),
    (ht.scatter1d_op, [BIAS, ORDER], (), lambda a, i: torch.zeros_like(a).scatter(0, i.long(), a)),
    (ht.indexing_op, [A, Fixed([2, 2, 0])], (), lambda a, i: a[i.long()]),
    (ht.slice_by_matrix_op, [CUBE, Fixed([1, 0, 1]), ORDER], (), lambda a, i, j: a[i.long(), j.long()]),
    (ht.slice_assign_op, [A], ([1, 1], [-1, 2], 7), lambda a: assigned(a, np.s_[1:, 1:3], 7)),
    (
        ht.slice_assign_matrix_op,
        [A, B],
        ([0, 2], [2, -1], [1, 0], [-1, 2]),
        lambda a, b: assigned(a, np.s_[:2, 2:], b[1:, :2]),
    ),
    *[(ht.tril_lookup_op, [SQUARES], (k,), lambda a, k=k: a[(..., *torch.tril_indices(4, 4, k))]) for k in (0, -1, 2)],
]
TABLES = {"elementwise": ELEMENTWISE, "shapes": SHAPES, "network": NETWORK, "losses": LOSSES}
TABLES |= {"functions": FUNCTIONS, "sums": SUMS, "indices": INDICES}


def torch_results(reference, inputs):
    """The value, a random upstream gradient, and the gradient by each input."""
    tensors = [torch.tensor(x.values) if isinstance(x, Fixed) else torch.tensor(x, requires_grad=True) for x in inputs]
    value = reference(*tensors)
    upstream = np.random.default_rng(1).normal(size=value.shape)
    if value.requires_grad:
        value.backward(torch.tensor(upstream))
    return value.detach().numpy(), upstream, [np.zeros(x.shape) if x.grad is None else x.grad.numpy() for x in tensors]


@pytest.mark.parametrize("table", TABLES)
def test_values_and_gradients_match_torch(executor, table):
    feeds, checks = {}, []
    for row, (op, inputs, options, reference) in enumerate(TABLES[table]):
        nodes = [ht.Variable("x", dtype=np.float64) for _ in inputs]
        feeds |= {node: x.values if isinstance(x, Fixed) else x for node, x in zip(nodes, inputs)}
        output = op(*nodes, *options).astype(np.float64)
        value, upstream, gradients = torch_results(reference, inputs)
        ours = [output, *ht.gradients(output, nodes, upstream)]
        checks += [(f"row {row}, {op.__name__}", *pair) for pair in zip(ours, [value, *gradients])]
    results = executor([node for _, node, _ in checks]).run(feed_dict=feeds, convert_to_numpy_ret_vals=True)
    for (label, _, expected), result in zip(checks, results):
        assert result.shape == expected.shape, label
        np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-12, err_msg=label)


def test_every_op_is_tested_and_takes_a_ctx():
    source = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    assert [name for name in ht.hetu.__all__ if f"ht.{name}" not in source] == []
    for name in set(ht.hetu.__all__) - {"softmax_func", "placeholder_op"}:
        assert "ctx" in inspect.signature(getattr(ht, name)).parameters


@pytest.mark.parametrize("table", ["functions", "sums", "indices"])
def test_declared_sizes_give_the_same_values_and_shapes_that_are_known_early(table):
    for op, inputs, options, reference in TABLES[table]:
        arrays = [x.values if isinstance(x, Fixed) else x for x in inputs]
        nodes = [ht.placeholder("x", (None, *x.shape[1:]), np.float64) for x in arrays]
        output, expected = op(*nodes, *options), torch_results(reference, inputs)[0]
        assert output.ndim == expected.ndim, op.__name__
        np.testing.assert_allclose(ht.evaluate(output, dict(zip(nodes, arrays))), expected, rtol=1e-9, atol=1e-12)


def test_all_lists_each_public_name():
    internal = {"compiler", "graph", "native", "ops", "runtime", "transforms", "graph_files", "array_api"}
    internal |= {"cpu_links", "gpu_ops"}  # once an op file has imported them
    assert {name for name in dir(ht) if not name.startswith("_")} - internal == {*ht.__all__, *ht._NOT_STARRED}


def test_ctx_is_recorded_but_the_executor_decides():
    x = ht.placeholder_op(name="x")
    y = ht.sum_op([x], ctx=ht.gpu(3))
    assert (y.raw_ctx, x.raw_ctx) == (ht.gpu(3), None)
    assert ht.Executor([y], backend="numpy").run(feed_dict={x: [2]})[0].tolist() == [2]


def test_batch_normalization_op_takes_hetus_four_axis_parameters(executor, random):
    x = ht.Variable("x", dtype=np.float64)
    values = [random.normal(size=(1, 2, 1, 1)) for _ in range(2)]
    scale, bias = (ht.Variable("p", value, dtype=np.float64) for value in values)
    y = ht.batch_normalization_op(x, scale, bias, momentum=0.3, eps=0.01)
    mean, variance = torch.zeros(2).double(), torch.ones(2).double()

    def reference(x, scale, bias, training=True):
        return F.batch_norm(x, mean, variance, scale.flatten(), bias.flatten(), training, 0.3, 0.01)

    value, upstream, gradients = torch_results(reference, [IMAGES, *values])
    run = executor([y, *ht.gradients(y, [x, scale, bias], upstream)]).run
    for result, expected in zip(run(feed_dict={x: IMAGES}, inference=False), [value, *gradients]):
        np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-9)
    inferred = reference(*map(torch.tensor, [IMAGES, *values]), training=False)
    np.testing.assert_allclose(np.asarray(run(feed_dict={x: IMAGES})[0]), inferred, rtol=1e-9)


def test_dropout_op_takes_the_keep_probability(executor):
    x = ht.Variable("x")
    y = ht.dropout_op(x, 0.8)
    results = executor([y, *ht.gradients(y, [x])], seed=0).run(feed_dict={x: np.ones(2000)}, inference=False)
    value, gradient = map(np.asarray, results)
    assert set(value.tolist()) == {0, 1.25}
    assert (value > 0).mean() == pytest.approx(0.8, abs=0.03)
    np.testing.assert_array_equal(gradient, value)


def test_cross_entropies_of_probabilities_stay_finite(executor):
    z, p, t, y, wide = [*map(ht.Variable, "zpty"), ht.Variable("wide", dtype=np.float64)]
    cases = [  # the loss, the input, and their expected values
        (ht.crossentropy_op(ht.softmax_op(z), t), z, [200], [[1, -1]]),
        (ht.crossentropy_sparse_op(ht.softmax_op(z), y), z, [200], [[1, -1]]),
        (ht.crossentropy_op(p, t), p, [np.log(2)], [[0, -2]]),
        (ht.crossentropy_sparse_op(p, y), p, [np.log(2)], [[0, -2]]),
        (ht.crossentropy_sparse_op(p, y, ignored_index=1), p, [0], [[0, 0]]),
        (ht.binarycrossentropy_op(ht.sigmoid_op(z), wide), z, [[np.log(2), 200]], [[0.5, -1]]),
    ]
    nodes = [node for loss, x, _, _ in cases for node in (loss, *ht.gradients(loss, [x]))]
    results = executor(nodes).run(feed_dict={z: [[0, -200]], p: [[0, 0.5]], t: [[0, 1]], y: [1], wide: [[0, 1]]})
    for result, expected in zip(results, [each for case in cases for each in case[2:]]):
        np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-6)


def test_second_derivatives_pass_through_hetus_own_shape_rules():
    x = ht.Variable("x")
    y = ht.slice_op(ht.pad_op(ht.batch_matmul_op(x, x, trans_B=True), [[1, 1]]), [0, 1, 0], [-1, 2, 4])
    y = ht.broadcast_shape_op(ht.reduce_mean_op(y, [0, 2], [False, True]), [2, 3])
    loss = ht.reduce_sum_op(ht.crossentropy_op(ht.exp_op(y) + 1, np.full((2, 3), 0.5)), 0)
    (gradient,) = ht.gradients(loss, [x])
    (curvature,) = ht.gradients(gradient, [x])

    tensor = torch.tensor(CUBE, requires_grad=True)
    rows = F.pad(tensor @ tensor.mT, (1, 1))[:, 1:3, :4].mean((0, 2))
    (first,) = torch.autograd.grad(-1.5 * F.softplus(rows).sum(), tensor, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), tensor)
    np.testing.assert_allclose(ht.evaluate(curvature, {x: CUBE}), second, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: ht.slice_op(x, [0, 2], [-1, 3]), ht.ShapeError, "does not fit"),
        (lambda x: ht.slice_op(x, [0], [1]), ht.ShapeError, "must have 1 axes"),
        (lambda x: ht.slice_op(x, [0, 0], [1]), ht.OptionError, "same length"),
        (lambda x: ht.reduce_sum_op(x, [0, 1], [True]), ht.OptionError, "a flag for each"),
        (lambda x: ht.broadcast_shape_op(x, [3, 5]), ht.ShapeError, "cannot broadcast"),
        (lambda x: ht.broadcast_shape_op(x, [4]), ht.ShapeError, "cannot broadcast"),
        (lambda x: ht.broadcast_shape_op(x, [3, 4], [0]), ht.ShapeError, "new axes"),
        (lambda x: ht.pad_op(x, [[1, 1]] * 3), ht.ShapeError, "does not fit 2 axes"),
        (lambda x: ht.matmul_op(x[0], x, trans_A=True), ht.ShapeError, "only a matrix"),
        (lambda x: ht.nll_loss_op(x, [0, 0, 0], 2), ht.ShapeError, "same shape"),
        (lambda x: ht.dropout_op(x, 1.5), ht.OptionError, "keep_prob"),
        (lambda x: ht.sum_op([]), ht.OptionError, "at least one"),
        (lambda x: ht.log_op(x, -1), ht.OptionError, "eps"),
        (lambda x: ht.bool_op(x, x, 1), ht.OptionError, "got both"),
        (lambda x: ht.bool_op(x, val=1, cond=5), ht.OptionError, "cond must be"),
        (lambda x: ht.clamp_op(x, x, min=0), ht.OptionError, "min_mat or min"),
        (lambda x: ht.split_op(x, [1], [2], [2]), ht.OptionError, "no part 2 among 2"),
        (lambda x: ht.split_op(x, [1], [0, 1], [2]), ht.OptionError, "one index and one count"),
        (lambda x: ht.reshape_to_op(x, x[0]), ht.ShapeError, "cannot arrange 12 elements"),
        (lambda x: ht.gather_op(x, 1, np.zeros((4, 1))), ht.ShapeError, "longer than the input"),
        (lambda x: ht.gather_op(x, 1, [[4]]), ht.LabelError, "index 4"),
        (lambda x: ht.slice_assign_op(x, [0, 3], [1, 2], 0), ht.ShapeError, "does not fit"),
        (lambda x: ht.tril_lookup_op(x), ht.ShapeError, "of one size"),
        (lambda x: ht.tril_lookup_gradient_op(x), ht.ShapeError, "no triangle"),
        (lambda x: ht.instance_normalization2d_op(x), ht.ShapeError, "4 axes"),
        (lambda x: ht.interpolate_op(x), ht.OptionError, "scale_factor"),
        (lambda x: ht.mod_hash_op(x, 3), ht.LabelError, "not a whole number"),
        (lambda x: ht.csrmm_op(x, np.ones((4, 1))), ht.FeedError, "SciPy sparse matrix"),
        (lambda x: ht.csrmm_op(x + 1, x), ht.DtypeError, "is dense"),
        (lambda x: ht.layout_transform_op(x, x, x, 2, 2), ht.OptionError, "must be lists"),
        (lambda x: ht.layout_transform_op(x, [[0, 1, 2]], [[0, 0, 0]], 2, 2), ht.LabelError, "expert 2"),
        (lambda x: ht.slice_gradient_op(x, [0, 0]), ht.OptionError, "pass it as size"),
        (lambda x: ht.concatenate_gradient_op(x, x, 0), ht.OptionError, "pass offset"),
        (lambda x: ht.dropout_gradient_op(x, 0.5, x), ht.OptionError, "Dropout itself"),
        (lambda x: ht.repeat_gradient_op(np.ones((2, 4)), x), ht.ShapeError, "no repetition"),
    ],
)
def test_bad_arguments_are_refused(build, error, message):
    x = ht.Variable("x")
    with pytest.raises(error, match=message):
        ht.evaluate(build(x), {x: A})


def test_the_executor_takes_hetus_arguments():
    x = ht.Variable("x")
    y = ht.relu_op(x)
    with ht.context(ht.cpu(0)):
        executor = ht.Executor([y], backend="numpy", comm_mode=None, cstable_policy="LRU", bsp=-1, cache_bound=100)
    assert (executor.rank, executor.ctx, executor.get_batch_num()) == (None, ht.cpu(0), None)
    assert executor.topo_order == [x, y]
    for refused in ({"comm_mode": "PS"}, {"comm_mode": "Hybrid"}, {"pipeline": "gpipe"}):
        with pytest.raises(ht.OptionError, match="no parameter-server or pipeline"):
            ht.Executor([y], **refused)


def test_arrays_are_copies_that_can_be_fed(executor, backend):
    ctx = ht.gpu(0) if backend == "gpu" else ht.cpu(0)
    source = np.arange(3, dtype=np.float32)
    first, second = ht.array(source, ctx), ht.ndarray.empty((3,), ctx=ctx)
    source[:] = 9
    second[:] = [5, 6, 7]
    a, b = ht.Variable("a"), ht.Variable("b")
    (total,) = executor([ht.reduce_sum_op(a * b, 0)]).run(feed_dict={a: first, b: second})
    assert (float(total), total.shape, first.ctx, first.asnumpy().tolist()) == (20, (1,), ctx, [0, 1, 2])
    assert ht.array([1.0], ctx, dtype=np.int32).dtype == ht.array([1], ctx, data_type=np.int32).dtype == np.int32
