"""Squeeze digits into two features, with and without center loss, and plot them side by side."""

import numpy as np
from common import argument_parser, batches, device, fit, load_digits, save
from matplotlib.figure import Figure

import minigraph as mg
from minigraph.layers import Conv2d, DropOut, Linear, MaxPool2d, Reshape, Sequence

options = argument_parser(__doc__).parse_args()
batch_size, steps = (16, 6) if options.short else (100, 2000)
(images, labels), (test_images, test_labels) = load_digits(options.short)


def learn_features(title, scale):
    """Returns the held-out digits' features, their logits, and the centers."""
    encoder = Sequence(
        Conv2d(1, 8, 5, activation=mg.relu),
        MaxPool2d(2, 2),
        Conv2d(8, 16, 5, activation=mg.relu),
        MaxPool2d(2, 2),
        Reshape((-1, 256)),
        DropOut(0.2),
        Linear(256, 128, activation=mg.relu),
        Linear(128, 2),
    )
    x, y = mg.placeholder("x", (None, 1, 28, 28)), mg.placeholder("y", (None,), "int32")
    features = encoder(x)
    logits = Linear(2, 10)(features)
    # The centers get no gradient: each step moves them towards their classes. At scale 0 they only follow.
    centers = mg.init.zeros((10, 2), name="centers")
    loss = mg.losses.sparse_softmax_cross_entropy(logits, y) + mg.losses.center(features, y, centers, scale=scale)
    schedule = mg.lr.CosineScheduler(5e-3, steps)
    train = mg.optim.AdamOptimizer(schedule).minimize(loss)

    executor = mg.Executor({"train": [loss, train], "test": [features, logits]}, ctx=device(options), seed=0)
    feeds = ({x: images[batch], y: labels[batch]} for batch in batches(len(images), batch_size, steps))
    fit(executor, feeds, steps, title, schedule)
    return *executor.run("test", feed_dict={x: test_images}, convert_to_numpy_ret_vals=True), centers.value


def spread(vectors):
    """The root of the mean squared length."""
    return np.sqrt(np.mean(np.sum(vectors**2, axis=1)))


figure = Figure(figsize=(11, 5.5), layout="constrained")
for axes, (title, scale) in zip(figure.subplots(1, 2), [("Softmax alone", 0.0), ("With center loss", 0.3)]):
    points, scores, centers = learn_features(title, scale)
    # Merely shrinking all features would lower the first figure, but not the second.
    within = spread(points - centers[test_labels])
    share = within / spread(points - points.mean(0))
    accuracy = np.mean(scores.argmax(1) == test_labels)
    print(f"{title}: spread within classes {within:.3g}, {share:.0%} of the whole spread; accuracy {accuracy:.1%}")

    axes.scatter(*points.T, c=test_labels, cmap="tab10", vmin=-0.5, vmax=9.5, s=8)
    axes.update_datalim(centers)
    for digit, center in enumerate(centers):
        axes.text(*center, digit, ha="center", va="center", bbox={"boxstyle": "circle", "color": "white", "alpha": 0.8})
    axes.set(title=f"{title}: spread within classes {share:.0%} of the whole")
figure.suptitle("Features of held-out digits, with each class's center")
save(figure, options, "center_loss.png")
