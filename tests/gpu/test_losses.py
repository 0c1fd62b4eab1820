"""Each loss's three kernels: value, gradient, and both at once."""

import numpy as np
import pytest

import minigraph as mg
from tests.gpu.helpers import GPU, assert_close, on_gpu, on_numpy
from tests.gpu.loss_cases import CASES
from tests.gpu.plans import kernels_reading, plan_for

every_loss = pytest.mark.parametrize("name", CASES)


@pytest.mark.gpu
@every_loss
def test_value_gradient_and_both(name):
    case, size = CASES[name], (66, 256)  # several blocks, with packs
    loss, inputs = case.build(*size)
    (gradient,) = mg.gradients(loss, inputs[:1])
    arrays = case.arrays(*size)
    feeds = dict(zip(inputs, arrays))
    expected = {loss: case.reference(arrays), gradient: on_numpy([gradient], feeds)[0]}
    for nodes in [[loss], [gradient], [loss, gradient]]:
        used = {x: feeds[x] for x in mg.Executor(nodes, backend="numpy").topo_order if x in feeds}
        for node, got in zip(nodes, on_gpu(nodes, used)):
            assert_close(got, expected[node])


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "size"), [("float16", (66, 256)), ("float64", (66, 256)), ("float32", (3, 20_001))])
def test_other_dtypes_and_wide_rows(dtype, size):
    nodes, expected, feeds = [], [], {}
    for name, case in CASES.items():
        with mg.scope(name):
            loss, inputs = case.build(*size, dtype)
        arrays = case.arrays(*size, dtype)
        feeds |= dict(zip(inputs, arrays))
        (gradient,) = mg.gradients(loss * 1024, inputs[:1])  # lifts float16 above its subnormal numbers
        nodes += [loss, gradient]
        expected += [case.reference(arrays), *on_numpy([gradient], dict(zip(inputs, arrays)))]
    for node, got, wanted in zip(nodes, on_gpu(nodes, feeds), expected):
        assert_close(got, wanted, node.dtype.name, node.full_name)


@every_loss
@pytest.mark.parametrize("size", [(32, 10), (4096, 1000), (64, 256_000)], ids=str)
def test_value_and_gradient_read_the_prediction_in_one_kernel(name, size):
    loss, inputs = CASES[name].build(*size)
    plan = plan_for([loss, *mg.gradients(loss, inputs[:1])])
    (kernel,) = kernels_reading(plan, "prediction")
    assert plan.results[1].buffer in [x.buffer for x in kernel.writes]
    assert plan.arena_bytes < plan.results[1].nbytes / 2 + 2048  # nothing as large as the prediction is stored


@pytest.mark.gpu
def test_centers_move_as_on_the_cpu():
    random = np.random.default_rng(0)
    start, features = random.normal(size=(9, 12)), random.normal(size=(600, 12))
    labels = random.choice([0, 3, 3, 3, 8], 600)
    x, y, centers = mg.placeholder("x", (None, 12)), mg.placeholder("y", (None,), "int32"), mg.Variable("c", start)
    mg.Executor([mg.losses.center(x, y, centers)], GPU).run(feed_dict={x: features, y: labels}, inference=False)
    pulls = [(features[labels == j] - start[j]).sum(0) / (1 + (labels == j).sum()) for j in range(9)]
    assert_close(centers.value, start + 0.5 * np.array(pulls))
