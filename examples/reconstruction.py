"""Fill holes in digits. No complete image is ever seen: the missing pixels are NaN, and a mask leaves them out."""

import numpy as np
from common import argument_parser, batches, device, fit, load_digits, save
from matplotlib.figure import Figure

import minigraph as mg
from minigraph.layers import Linear, Sequence

options = argument_parser(__doc__).parse_args()
batch_size, steps, width = (16, 10, 16) if options.short else (100, 2000, 256)
generator = np.random.default_rng(0)


def with_holes(images, side=10):
    """Each flat image with a square of NaN somewhere."""
    corners = generator.integers(2, 27 - side, size=(2, len(images), 1))
    rows, columns = (np.arange(28) >= corners) & (np.arange(28) < corners + side)
    return np.where((rows[:, :, None] & columns[:, None, :]).reshape(-1, 784), np.nan, images)


(images, _), (truth, _) = load_digits(options.short)
images, truth = with_holes(images.reshape(-1, 784)), truth.reshape(-1, 784)
damaged = with_holes(truth)


def learn_to_fill(title, loss_function):
    x, target = mg.placeholder("x", (None, 784)), mg.placeholder("target", (None, 784))
    network = Sequence(
        Linear(784, width, activation=mg.relu),
        Linear(width, width, activation=mg.relu),
        Linear(width, 784, activation=mg.sigmoid),
    )
    # A comparison with NaN is false. The network sees paper as -1, ink as 1 and a hole as 0.
    pixels = network(mg.where(x >= 0, 2 * x - 1, 0))
    loss = loss_function(pixels, target, mask=target >= 0)  # a masked NaN reaches neither loss nor gradient
    schedule = mg.lr.CosineScheduler(1e-3, steps)
    train = mg.optim.AdamOptimizer(schedule).minimize(loss)

    executor = mg.Executor({"train": [loss, train], "fill": [pixels]}, ctx=device(options), seed=0)
    # The input gets a second hole, whose contents the target knows. That is what teaches filling.
    feeds = ({x: with_holes(images[batch]), target: images[batch]} for batch in batches(len(images), batch_size, steps))
    fit(executor, feeds, steps, title, schedule)
    return executor.run("fill", feed_dict={x: damaged})[0].asnumpy()


guesses = {
    "Mean image": np.nanmean(images, axis=0),
    "Masked MSE": learn_to_fill("Masked MSE", mg.losses.mse),
    "Masked BCE": learn_to_fill("Masked BCE", mg.losses.binary_cross_entropy),
}
holes = np.isnan(damaged)
for title, guess in guesses.items():
    print(f"{title}: squared error in the holes of held-out digits {np.mean((guess - truth)[holes] ** 2):.4f}")

rows = {"Given": damaged} | {title: np.where(holes, guess, damaged) for title, guess in guesses.items()}
rows["Truth"] = truth
figure = Figure(figsize=(11, 5), layout="constrained")
for axes, (title, row) in zip(figure.subplots(len(rows)), rows.items()):
    axes.imshow(np.hstack(row[:12].reshape(-1, 28, 28)), cmap="gray_r", vmin=0, vmax=1)
    axes.set(ylabel=title, xticks=[], yticks=[], facecolor="lightsalmon")  # NaN lets the background through
save(figure, options, "reconstruction.png")
