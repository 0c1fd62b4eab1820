"""The corners of linear algebra and of sparse products."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg


def test_a_matrix_that_cannot_be_factored_refuses_the_step(executor):
    a, w = mg.placeholder("a", (None, 2, 2)), mg.Variable("w", 1.0)
    good, bad = np.eye(2), np.ones((2, 2))
    for factor, message in [(mg.linalg.cholesky, "is not positive definite"), (mg.linalg.inv, "is singular")]:
        steps = executor([mg.optim.SGDOptimizer(0.5).minimize(factor(w * a).sum())])
        with pytest.raises(np.linalg.LinAlgError, match=rf"test_matrices.py.*at position \(1,\) {message}") as caught:
            steps.run(feed_dict={a: [good, bad]})
        assert isinstance(caught.value, mg.NumericsError) and w.value == 1
        steps.run(feed_dict={a: [good]})
        assert w.value != 1
        w.assign(1)


def test_gradients_by_a_symmetric_matrix_are_pytorchs(random):
    import torch

    root, weights = random.normal(size=(2, 4, 4))
    a, twin = mg.Variable("a", root @ root.T, dtype="float64"), torch.tensor(root @ root.T, requires_grad=True)
    for function in (lambda xp, x: xp.linalg.cholesky(x), lambda xp, x: xp.linalg.eigh(x).eigenvectors ** 2):
        (expected,) = torch.autograd.grad(function(torch, twin), twin, torch.tensor(weights))
        assert_allclose(mg.evaluate(mg.gradients(function(mg, a), [a], weights)[0]), (expected + expected.T) / 2, 1e-9)


def test_equal_eigenvalues_give_no_nan():
    a = mg.Variable("a", np.eye(3))
    values, vectors = mg.linalg.eigh(a)
    for total in (mg.square(values).sum(), mg.square(vectors * values).sum()):
        assert_array_equal(mg.evaluate(mg.gradients(total, [a])[0]), 2 * np.eye(3))


def test_the_other_half_of_a_triangle_is_never_read():
    a = mg.Variable("a", [[2, np.nan], [1, 4]])
    solved = mg.linalg.solve_triangular(a, [2, 9], lower=True)
    value, slope = mg.evaluate([solved, mg.gradients(solved[1], [a])[0]])
    assert (value.tolist(), slope.tolist()) == ([1, 2], [[0.125, 0], [-0.25, -0.5]])


def test_a_sparse_placeholder_takes_any_format_and_size(executor, random):
    a, x = mg.sparse_placeholder("a", (None, None)), mg.placeholder("x", (None, 19))
    product = mg.sparse_matmul(a, x)
    steps = executor([product, mg.gradients(mg.square(product), [x])[0] / 2, a.T @ product[:, 0], a + 1])
    twice = scipy.sparse.coo_array(([1, 2, 3], ([0, 0, 1], [2, 2, 0])), (2, 3))
    others = [scipy.sparse.random(40, 30, 0.3, form, random_state=0) for form in ("csr", "csc", "lil")]
    for matrix in [*others, twice, scipy.sparse.csr_matrix((4, 5))]:
        dense, array = matrix.toarray(), random.uniform(size=(matrix.shape[1], 19))
        back = dense.T @ dense @ array
        for got, expected in zip(
            steps.run(feed_dict={"a": matrix, x: array}), [dense @ array, back, back[:, 0], dense + 1]
        ):
            assert_allclose(np.asarray(got), expected, 1e-5)


def test_a_huge_sparse_matrix_is_never_made_dense(executor):
    size = 10**6
    x = mg.Variable("x", np.arange(size))
    product = mg.sparse_matmul(scipy.sparse.coo_array(([2.0], ([3], [size - 1])), (size, size)), x)
    value, slope = executor([product.sum(), mg.gradients(product, [x])[0].sum()]).run()
    assert (float(value), float(slope)) == (2 * (size - 1), 2)


def test_bad_sparse_input():
    a, matrix = mg.sparse_placeholder("a", (2, None)), scipy.sparse.eye(2)
    product = mg.sparse_matmul(a, np.ones(2))
    for feeds, message in [
        ({a: np.eye(2, dtype="float32")}, "cannot feed 'a'.*expected a SciPy sparse matrix"),
        ({a: scipy.sparse.eye(3)}, r"cannot feed 'a'.*\(3, 3\) and \(2, None\)"),
        ({a: scipy.sparse.eye(2, 3)}, "inner sizes"),
        ({}, r"no value was fed for 'a' \([^)]*\)$"),
    ]:
        with pytest.raises(mg.MinigraphError, match=message):
            mg.evaluate(product, feeds)
    with pytest.raises(mg.DtypeError, match="use sparse_matmul"):
        mg.add(matrix, product)
    assert "mg_" in mg.kernel_source(product, feed_dict={a: matrix})


def test_a_huge_sparse_matrix_stays_sparse_on_either_side_and_has_no_gradient():
    count = 300_000
    a, x = mg.sparse_placeholder("a"), mg.placeholder("x", (None,))
    matrix = scipy.sparse.csr_array(([2.0, 3.0], ([0, 0], [1, 2])), (count, count))
    nodes = {"left": mg.matmul(a, x), "right": x @ a, "fixed": x[None] @ matrix, "rows": a.sum(1), "columns": a.sum(0)}
    found = mg.evaluate(nodes, {a: matrix, x: np.arange(1, count + 1)})
    expected = {"left": [13, 0, 0], "right": [0, 2, 3], "fixed": [0, 2, 3], "rows": [5, 0, 0], "columns": [0, 2, 3]}
    assert {name: value.ravel()[:3].tolist() for name, value in found.items()} == expected
    with pytest.raises(mg.GradientError, match=r"'a'.* is sparse"):
        mg.gradients((a @ x).sum() + a.sum(), [a])
