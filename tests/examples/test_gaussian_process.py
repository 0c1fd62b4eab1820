"""The Gaussian process example, against the textbook's formulas in NumPy and SciPy."""

import runpy
import sys

import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

from tests.test_examples import EXAMPLES


def kernel(a, b, length, height):
    return height**2 * np.exp(-(np.subtract.outer(a, b) ** 2) / (2 * length**2))


@pytest.mark.parametrize("arguments", [["--short"], pytest.param([], marks=pytest.mark.slow)], ids=["short", "full"])
def test_it_finds_the_likeliest_hyperparameters_and_their_posterior(arguments, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", ["gaussian_process.py", "--out", str(tmp_path), *arguments])
    found = runpy.run_path(str(EXAMPLES / "gaussian_process.py"))
    x, y, grid = found["inputs"], found["outputs"], found["grid"]

    def covariance(length, height, noise):
        return kernel(x, x, length, height) + noise**2 * np.eye(len(x))

    def loss(logarithms):
        return -multivariate_normal(cov=covariance(*np.exp(logarithms))).logpdf(y)

    best = minimize(loss, np.zeros(3), method="Nelder-Mead", tol=1e-6)  # it uses no gradient
    fitted = np.array(found["logarithms"].value)
    assert found["result"].fun == pytest.approx(best.fun, abs=1e-6)
    assert_allclose(fitted, best.x, atol=1e-3)

    length, height, noise = np.exp(fitted)
    cross = kernel(x, grid, length, height)
    weights = np.linalg.solve(covariance(length, height, noise), cross)
    deviation = np.sqrt(height**2 - (cross * weights).sum(0))
    assert_allclose(found["center"], y @ weights, atol=1e-10)
    assert_allclose(found["deviation"], deviation, atol=1e-10)
    assert 0.5 < ((found["curves"] - y @ weights) / deviation).std() < 1.5
    assert imread(tmp_path / "gaussian_process.png")[..., :3].std() > 0.02  # not blank
