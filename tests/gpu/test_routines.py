"""Sorts, scatters and scans."""

import numpy as np
import pytest

import minigraph as mg
from tests.gpu.helpers import GPU, assert_close, on_gpu, placeholders_for

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_scatters_add_each_repeat_once(dtype):
    """Whole numbers, whose sums are exact. The counts lie around the lengths of the sort's runs and the groups."""
    random, nodes, feeds, expected = np.random.default_rng(0), [], {}, []
    around_groups = [(32, 1), (33, 1), (1024, 1), (1025, 1), (2200, 2), (2200, 70)]
    for count, rows in [(1, 4), (255, 1), (256, 3), (257, 300), (513, 2), (1500, 7), (1500, 5000), *around_groups]:
        ids, values = random.integers(0, rows, count), random.integers(1, 999, (count, 3)).astype(dtype)
        own = placeholders_for(table=np.zeros((rows, 3), dtype), ids=ids, values=values)
        table, id_node, value_node = own
        nodes += mg.gradients(mg.embedding(table, id_node), [table], value_node)
        feeds |= own
        expected.append(np.zeros((rows, 3), dtype))
        np.add.at(expected[-1], ids, values)
    for got, wanted in zip(on_gpu(nodes, feeds), expected):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("optimizer", [mg.optim.SGDOptimizer, mg.optim.AdamOptimizer])
def test_sparse_updates_with_many_repeats(executor, optimizer, dtype):
    random = np.random.default_rng(0)
    start, batches = random.normal(size=(40, 5)).astype(dtype), random.integers(0, 6, (3, 700)) ** 2

    def trained(make):
        table, ids = mg.Variable("table", start, dtype=dtype), mg.placeholder("ids", (None,), "int32")
        loss = mg.square(mg.embedding(table, ids, sparse=True).astype("float64")).mean()
        steps = make([optimizer(0.25).minimize(loss)])
        for batch in batches:
            steps.run(feed_dict={ids: batch})
        return table.value

    got, untouched = trained(executor), np.setdiff1d(range(40), batches)
    assert_close(got, trained(lambda nodes: mg.Executor(nodes, backend="numpy")), dtype)
    np.testing.assert_array_equal(got[untouched], start[untouched])
    assert (got[0] != start[0]).any()


def test_scans_of_long_and_of_many_lines():
    random, nodes, feeds, expected = np.random.default_rng(0), [], {}, []
    for shape, axis in [((5000,), 0), ((3, 257), 1), ((2, 600, 3), 1), ((700, 9), 1), ((9, 700), 0)]:
        for dtype in ["float32", "float64", "int32"]:
            array = random.integers(-9, 10, shape).astype(dtype)
            own = placeholders_for(x=array)
            nodes.append(mg.cumsum(*own, axis))
            feeds |= own
            expected.append(array.cumsum(axis))
    for got, wanted in zip(on_gpu(nodes, feeds), expected):
        np.testing.assert_array_equal(got, wanted)


def test_a_product_reads_feeds_that_move():
    """cuBLAS is given plain addresses, which a graph must not replay once they have changed."""
    a, b = mg.placeholder("a", (3, 4)), mg.placeholder("b", (4, 2))
    product = mg.Executor([a @ b], GPU)
    right = np.arange(8.0).reshape(4, 2)
    lefts = [mg.Executor([a + 1], GPU).run(feed_dict={a: np.full((3, 4), n)})[0] for n in range(3)]
    held = []
    for n in [0, 0, 0, 0, 1, 2, 1, 1, 1, 0]:
        (result,) = product.run(feed_dict={a: lefts[n], b: right})
        np.testing.assert_array_equal(result, np.full((3, 4), n + 1) @ right)
        if n == 2:
            held.append(result)
    np.testing.assert_array_equal(held[0], np.full((3, 4), 3) @ right)
