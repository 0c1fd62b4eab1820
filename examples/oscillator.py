"""A physics-informed network: learn u(t) from u'' + 2·d·u' + w²·u = 0, u(0) = 1 and u'(0) = 0, with no data."""

import numpy as np
from common import argument_parser, device, fit, save
from matplotlib.figure import Figure

import minigraph as mg
from minigraph.layers import Linear, Sequence

DAMPING, FREQUENCY = 2.0, 15.0  # d and w

options = argument_parser(__doc__).parse_args()
points, steps = (16, 10) if options.short else (128, 10_000)

t = mg.placeholder("t", (None, 1))
network = Sequence(
    Linear(1, 32, initializer=mg.init.GenNormal(stddev=3.0), activation=mg.sin),
    Linear(32, 32, activation=mg.tanh),
    Linear(32, 1),
)
u = 1 + mg.tanh(FREQUENCY * t) ** 2 * network(2 * t - 1)  # meets both initial conditions, whatever the weights

# Each u depends only on its own t, so the gradient of their sum holds every derivative.
(velocity,) = mg.gradients(u, [t])
(acceleration,) = mg.gradients(velocity, [t])
residual = (acceleration + 2 * DAMPING * velocity) / FREQUENCY**2 + u
loss = mg.mean(residual**2)
schedule = mg.lr.CosineScheduler(3e-3, steps)
train = mg.optim.AdamOptimizer(schedule).minimize(loss)  # differentiates a third time

executor = mg.Executor({"train": [loss, train], "solve": [u]}, ctx=device(options), seed=0)
losses = fit(executor, [{t: np.linspace(0, 1, points)[:, None]}] * steps, steps, "Oscillator", schedule)

times = np.linspace(0, 1, 500)
learned = executor.run("solve", feed_dict={t: times[:, None]})[0].asnumpy()[:, 0]
w = np.sqrt(FREQUENCY**2 - DAMPING**2)
exact = np.exp(-DAMPING * times) * (np.cos(w * times) + DAMPING / w * np.sin(w * times))
print(f"largest distance from the exact solution: {np.abs(learned - exact).max():.2g}")

figure = Figure(figsize=(11, 4), layout="constrained")
left, right = figure.subplots(1, 2)
left.plot(times, exact, color="lightgray", linewidth=5, label="exact")
left.plot(times, learned, label="learned")
left.set(xlabel="t", ylabel="u", title="A damped oscillator")
left.legend()
right.semilogy(losses, linewidth=0.8)
right.set(xlabel="step", title="Mean squared residual of the equation")
save(figure, options, "oscillator.png")
