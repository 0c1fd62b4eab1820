"""Every row of the op table in forward mode, under vmap, in a loop, and at sizes that it was not planned for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigraph as mg
from minigraph.runtime.programs import Programs
from tests.op_table import BATCH, ROWS, N
from tests.ops.test_ops import on_numpy, reference


def each_of(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.name)


@each_of([row for row in ROWS if row.build().wrt])
@pytest.mark.parametrize("shapes", ["known", "none"])
def test_forward_mode_matches_finite_differences(row, shapes, random):
    built, step = row.build("float64", shapes=shapes), 1e-6
    tangents = {x: random.normal(size=built.feeds[x].shape) for x in built.wrt}
    (got,) = on_numpy(row, [mg.jvp(built.output, built.wrt, tangents.values())], built.feeds)
    moved = ({x: built.feeds[x] + side * step * t for x, t in tangents.items()} for side in (1, -1))
    above, below = (reference(row, built.feeds | change) for change in moved)
    assert_allclose(got, (above - below) / (2 * step), rtol=1e-6, atol=1e-7)


def in_a_scan(fn, in_axes):
    def call(*args):
        def step(carry, rows):
            return None, fn(*(x if own is None else own for x, own in zip(args, rows)))

        return mg.scan(step, None, [None if axis is None else x for x, axis in zip(args, in_axes)])[1]

    return call


# Dropout draws anew for each sample, and batch norm needs a scale that is the same for all.
@each_of([row for row in ROWS if not row.training])
@pytest.mark.parametrize("transform", [mg.vmap, pytest.param(in_a_scan, marks=pytest.mark.slow)])
def test_each_sample_gets_its_own_value_and_gradient(row, transform):
    built = row.build("float64")
    first = list(built.feeds.values())
    second = [np.flip(x) for x in first]  # other values, from the same ranges
    for mapped in {*(frozenset([i]) for i in range(len(first))), frozenset(range(len(first)))}:
        samples = [first, [b if i in mapped else a for i, (a, b) in enumerate(zip(first, second))]]
        arrays = [np.stack(pair) if i in mapped else pair[0] for i, pair in enumerate(zip(*samples))]
        inputs = [mg.constant(x, x.dtype) for x in arrays]
        output = transform(row.op, tuple(0 if i in mapped else None for i in range(len(first))))(*inputs)
        wrt = [i for i, x in enumerate(built.inputs) if x in built.wrt]
        nodes = [output, *(mg.gradients(mg.sin(output), [inputs[i] for i in wrt]) if wrt else [])]
        alone = mg.gradients(mg.sin(built.output), built.wrt) if wrt else []
        by_sample = [mg.evaluate(alone, dict(zip(built.inputs, sample))) for sample in samples]
        expected = [np.stack([reference(row, dict(enumerate(sample))) for sample in samples])]
        expected += [np.stack(pair) if i in mapped else sum(pair) for i, pair in zip(wrt, zip(*by_sample))]
        for got, wanted in zip(mg.evaluate(nodes), expected):
            assert_allclose(got, wanted, rtol=1e-9, atol=1e-12, err_msg=f"mapping {set(mapped)}")


VARYING = [row for row in ROWS if any(N in spec.shape for spec in row.inputs) and not row.training]


@pytest.mark.parametrize("rows", [VARYING[i::4] for i in range(4)], ids=lambda rows: rows[0].name)
def test_one_plan_serves_other_batch_sizes(executor, backend, rows, monkeypatch):
    if backend == "gpu":
        rows = rows[::3]
    plans, new = [], Programs._new
    built = [row.build("float64", BATCH, "batch") for row in rows]
    nodes = [x for each in built for x in [each.output, *(mg.gradients(each.output, each.wrt) if each.wrt else [])]]
    runner = executor({"default": nodes, "fed": [x for each in built for x in each.inputs]})
    for batch in (43, 53, 47):  # no fixed size is one of these, and all are in one size class of the GPU's
        feeds = {
            x: a
            for row, each in zip(rows, built)
            for x, a in zip(each.inputs, row.build("float64", batch).feeds.values())
        }
        with monkeypatch.context() as patch:
            patch.setattr(Programs, "_new", lambda *args: plans.append(args) or new(*args))
            results = runner.run(feed_dict=feeds)
        for node, got, expected in zip(nodes, results, mg.evaluate(nodes, feeds)):
            assert_allclose(np.asarray(got), expected, rtol=1e-9, atol=1e-12, err_msg=node.full_name)
    assert len(plans) == 1
