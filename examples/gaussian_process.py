"""Regression with a Gaussian process. SciPy fits its hyperparameters, with gradients through a Cholesky factor."""

import numpy as np
from common import argument_parser, device, save
from matplotlib.figure import Figure
from scipy.optimize import minimize
from tqdm import tqdm

import minigraph as mg

options = argument_parser(__doc__).parse_args()
count, generator = 20 if options.short else 80, np.random.default_rng(0)


def truth(x):
    return np.sin(2 * x) + x / 3


inputs = generator.uniform(1, 5, count) * generator.choice([-1, 1], count)  # with a gap in the middle
outputs = truth(inputs) + generator.normal(0, 0.2, count)
grid = np.linspace(-7, 7, 300)

# A kernel matrix is badly conditioned, so all is float64. Fitting logarithms keeps the three positive.
x, y, new_x = (mg.placeholder(name, (None,), "float64") for name in ("x", "y", "new_x"))
logarithms = mg.Variable("logarithms", np.zeros(3), dtype="float64")
length, height, noise = mg.unstack(mg.exp(logarithms))


def kernel(a, b):
    return height**2 * mg.exp(-(((a[:, None] - b) / length) ** 2) / 2)


factor = mg.linalg.cholesky(kernel(x, x) + noise**2 * mg.eye(mg.size(x), dtype="float64"))
whitened = mg.linalg.solve_triangular(factor, y, lower=True)
loss = mg.sum(whitened**2 / 2 + mg.log(mg.linalg.diagonal(factor)) + np.log(2 * np.pi) / 2)  # −log p(y | x)

objective = mg.optim.as_function(loss, [logarithms], {x: inputs, y: outputs}, ctx=device(options))
first, _ = objective(objective.x0)
with tqdm(desc="L-BFGS", unit="step") as bar:
    # The bounds keep a trial step from making the matrix singular.
    result = minimize(objective, objective.x0, jac=True, bounds=[(-5, 5)] * 3, callback=lambda _: bar.update())
    bar.total = bar.n
if not result.success:
    raise SystemExit(f"the fit failed: {result.message}")
objective.assign(result.x)
print(f"Gaussian process: the loss went from {first:.4g} to {result.fun:.4g}")
print("length {:.3f}, height {:.3f} and noise {:.3f}, where the true noise is 0.2".format(*np.exp(result.x)))

# The posterior of the function at new points, and three functions drawn from it.
cross = mg.linalg.solve_triangular(factor, kernel(x, new_x), lower=True)
mean, covariance = whitened @ cross, kernel(new_x, new_x) - cross.T @ cross
jitter = 1e-8 * height**2 * mg.eye(mg.size(new_x), dtype="float64")  # neighbours are so alike that it is singular
draws = mean + mg.random.normal((3, mg.size(new_x)), dtype="float64") @ mg.linalg.cholesky(covariance + jitter).T
executor = mg.Executor([mean, mg.sqrt(mg.linalg.diagonal(covariance)), draws], ctx=device(options), seed=0)
center, deviation, curves = executor.run(feed_dict={x: inputs, y: outputs, new_x: grid}, convert_to_numpy_ret_vals=True)
print(f"the truth is within two deviations at {np.mean(abs(center - truth(grid)) < 2 * deviation):.0%} of the grid")

figure = Figure(figsize=(11, 4.5), layout="constrained")
axes = figure.subplots()
axes.fill_between(grid, center - 2 * deviation, center + 2 * deviation, alpha=0.2, label="two deviations")
axes.plot(grid, curves.T, color="tab:orange", linewidth=0.7, label=["draws", None, None])
axes.plot(grid, center, label="mean")
axes.plot(grid, truth(grid), "k--", linewidth=1, label="truth")
axes.plot(inputs, outputs, "k.", label="data")
axes.set(xlabel="x", ylabel="y", title="The posterior of a Gaussian process")
axes.legend(ncols=5)
save(figure, options, "gaussian_process.png")
