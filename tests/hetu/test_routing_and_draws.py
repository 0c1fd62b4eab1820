"""Hetu's ops for experts, sparse matrices and random draws."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
import torch

import minigraph as ht

EXPERTS, CAPACITY = 3, 2
# Two choices for each of five tokens. A place of 2 is past the capacity, and the expert −1 is none.
CHOSEN = np.array([[0, 1, 0, 0, 2], [1, 2, -1, 2, 1]])
PLACES = np.array([[0, 0, 1, 2, 0], [1, 1, 0, 2, 2]])


def routing_matrices():
    """For each choice, (the experts' rows, tokens), with a 1 where a token goes."""
    matrices = torch.zeros(2, EXPERTS * CAPACITY, 5, dtype=torch.float64)
    for (choice, token), expert in np.ndenumerate(CHOSEN):
        if expert >= 0 and PLACES[choice, token] < CAPACITY:
            matrices[choice, expert * CAPACITY + PLACES[choice, token], token] = 1
    return matrices


def test_tokens_go_to_their_experts_and_come_back(executor, random):
    values = [random.normal(size=shape) for shape in [(5, 4), (6, 4), (2, 5), (6, 4), (5, 4)]]
    tokens, answers, gates, by_sent, by_back = nodes = [ht.Variable("x", dtype=np.float64) for _ in values]
    ids = [ht.Variable("id") for _ in range(4)]
    feeds = dict(zip(nodes + ids, [*values, *CHOSEN[:, :, None], *PLACES]))
    lists, each_gate, sizes = (ids[:2], ids[2:]), [gates[0], gates[1]], (CAPACITY, EXPERTS)
    sent = ht.layout_transform_op(tokens, *lists, *sizes)
    back = ht.reverse_layout_transform_op(answers, *lists, each_gate, *sizes)

    x, a, g = (torch.tensor(each, requires_grad=True) for each in values[:3])
    routes = routing_matrices()
    true_sent, true_back = routes.sum(0) @ x, (g[:, :, None] * (routes.mT @ a)).sum(0)
    torch.autograd.backward([true_sent, true_back], [torch.tensor(each) for each in values[3:]])
    checks = [
        (sent, true_sent),
        (back, true_back),
        *zip(ht.gradients([sent, back], [tokens, answers, gates], [by_sent, by_back]), [x.grad, a.grad, g.grad]),
        (ht.reverse_layout_transform_no_gate_op(answers, *lists, *sizes), routes.sum(0).T @ a),
        (ht.sum_op([ht.layout_transform_gradient_op(by_sent, *pair, CAPACITY) for pair in zip(*lists)]), x.grad),
        (ht.reverse_layout_transform_gradient_data_op(by_back, *lists, each_gate, *sizes), a.grad),
        (ht.reverse_layout_transform_gradient_gate_op(by_back, answers, ids[1], ids[3], CAPACITY), g.grad[1]),
        (ht.reverse_layout_transform_no_gate_gradient_op(tokens, *lists, *sizes), true_sent),
    ]
    for result, (_, expected) in zip(executor([node for node, _ in checks]).run(feed_dict=feeds), checks):
        assert result.shape == expected.shape
        np.testing.assert_allclose(result.asnumpy(), expected.detach(), rtol=1e-12, atol=1e-14)


def test_sparse_products_take_a_plain_variable_that_is_fed_or_holds_a_matrix(executor, random):
    held = ht.sparse_array([1, 2, 3, 4], ([0, 2, 2, 2], [1, 0, 3, 3]), (3, 4), ctx=ht.cpu(0))
    np.testing.assert_array_equal(held.toarray(), [[0, 1, 0, 0], [0, 0, 0, 0], [2, 0, 0, 7]])
    a, x = ht.Variable("a", trainable=False, value=None), ht.Variable("x")
    product = ht.csrmm_op(a, x)
    nodes = [product, ht.csrmm_op(a, x[:3].T, True, True), ht.csrmv_op(a, x[:3, 0], trans=True)]
    nodes += [*ht.gradients(product, [x]), ht.csrmm_op(ht.Variable("held", held), x)]
    run, dense = executor(nodes).run, random.normal(size=(4, 2)).astype(np.float32)
    for fed in [held, scipy.sparse.random(3, 4, 0.5, "coo", random_state=1)]:
        full = fed.toarray()
        wanted = [full @ dense, full.T @ dense[:3], full.T @ dense[:3, 0], full.T @ np.ones((3, 2)), held @ dense]
        for result, expected in zip(run(feed_dict={a: fed, x: dense}), wanted):
            np.testing.assert_allclose(result.asnumpy(), expected, rtol=1e-5)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda nodes: pickle.loads(pickle.dumps(nodes))])
def test_graphs_with_sparse_inputs_and_late_formulas_can_be_copied(copied):
    a, x = ht.Variable("a"), ht.Variable("x")
    a, x, y = copied([a, x, ht.tril_lookup_op(ht.csrmm_op(a, x))])
    assert ht.evaluate(y, {a: 2 * scipy.sparse.eye(2), x: [[1, 2], [3, 4]]}).tolist() == [2, 6, 8]


def test_a_late_formula_follows_new_sizes(executor):
    x, index = ht.Variable("x"), ht.Variable("index")
    run = executor([ht.tril_lookup_op(x), ht.gather_op(x, 0, index)]).run
    for side in (2, 3, 4, 3):
        values = np.arange(side * side).reshape(side, side)
        triangle, gathered = run(feed_dict={x: values, index: np.ones((side, side - 1))})
        np.testing.assert_array_equal(triangle.asnumpy(), values[np.tril_indices(side)])
        np.testing.assert_array_equal(gathered.asnumpy(), np.tile(values[1, :-1], (side, 1)))


def test_sparse_array_refuses_an_entry_outside():
    with pytest.raises(ht.ShapeError, match=r"a row and a column within \(2, 2\)"):
        ht.ndarray.sparse_array([1], ([0], [2]), (2, 2), ht.cpu(0))


def test_samples_follow_their_distributions_and_are_new_in_each_run(executor):
    shape = [40, 100]
    cases = [
        (ht.rand_op(shape), scipy.stats.uniform()),
        (ht.uniform_sample_op(shape, -2, 3), scipy.stats.uniform(-2, 5)),
        (ht.normal_sample_op(shape, 1, 0.5), scipy.stats.norm(1, 0.5)),
        (ht.truncated_normal_sample_op(shape, 1, 3), scipy.stats.truncnorm(-2, 2, 1, 3)),
        (ht.gumbel_sample_op(shape), scipy.stats.gumbel_r()),
    ]
    run = executor([*(node for node, _ in cases), ht.randint_sample_op(shape, -1, 3)], seed=0).run
    first, second = (run(convert_to_numpy_ret_vals=True) for _ in range(2))
    for (_, law), values, again in zip(cases, first, second):
        assert (values.shape, values.dtype) == ((40, 100), np.float32) and (values != again).mean() > 0.99
        assert scipy.stats.kstest(values.ravel(), law.cdf).pvalue > 1e-3
        assert law.support()[0] <= values.min() and values.max() <= law.support()[1]
    numbers, counts = np.unique(first[-1], return_counts=True)
    assert (numbers.tolist(), numbers.dtype) == ([-1, 0, 1, 2], np.int32)
    assert scipy.stats.chisquare(counts).pvalue > 1e-3


def test_the_truncated_normal_inverts_its_distribution_function():
    z = ht.truncated_normal_sample_op([2000], 0, 1)
    (uniform,) = [node for node in ht.Executor([z]).topo_order if node.name == "uniform"]
    values, chances = ht.evaluate([z, uniform])
    np.testing.assert_allclose(values, scipy.stats.truncnorm(-2, 2).ppf(chances), atol=1e-5)
