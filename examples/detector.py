"""Find digits in larger images with a dense detector, trained once with focal loss and once with cross entropy."""

import numpy as np
from common import argument_parser, batches, device, fit, load_digits, save
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from scenes import GRID, SIDES, SIZE, anchor_labels, average_precision, detect, make_scene

import minigraph as mg
from minigraph.layers import BatchNorm, Conv2d, MaxPool2d, Sequence

options = argument_parser(__doc__).parse_args()
count, batch_size, steps, width = (2, 2, 6, 4) if options.short else (8000, 16, 1500, 32)
train_digits, test_digits = load_digits(options.short)
generator = np.random.default_rng(0)
scenes = [make_scene(*train_digits, generator) for _ in range(count)]
test_scenes = [make_scene(*test_digits, generator) for _ in range(min(count, 500))]
images, labels = np.stack([scene.image for scene in scenes]), np.stack([anchor_labels(scene) for scene in scenes])
print(f"{np.mean(labels > 0) / 10:.2%} of the detector's outputs should say yes")


def stage(inputs, outputs, size):
    return Sequence(Conv2d(inputs, outputs, size, padding=size // 2, bias=False), BatchNorm(outputs), mg.relu)


def learn_to_detect(title, loss_options):
    """Returns the detections in each held-out scene."""
    x = mg.placeholder("x", (None, 1, SIZE, SIZE))
    y = mg.placeholder("y", (None, len(SIDES), GRID, GRID), "int32")
    network = Sequence(
        stage(1, width // 2, 5),
        MaxPool2d(2, 2),
        stage(width // 2, width, 3),
        MaxPool2d(2, 2),
        stage(width, width, 3),
        stage(width, 2 * width, 3),
        Conv2d(2 * width, len(SIDES) * 10, 3, padding=1),  # on every cell, a logit for each anchor and digit
    )
    logits = network(x) - np.log(99)  # every output starts near 1%, or the background would swamp the first steps
    loss = mg.losses.sigmoid_focal(logits, y, None, num_classes=10, **loss_options)
    schedule = mg.lr.CosineScheduler(3e-3, steps)
    train = mg.optim.AdamOptimizer(schedule).minimize(loss)

    executor = mg.Executor({"train": [loss, train], "test": [mg.sigmoid(logits)]}, ctx=device(options), seed=0)
    feeds = ({x: images[batch], y: labels[batch]} for batch in batches(count, batch_size, steps))
    fit(executor, feeds, steps, title, schedule)
    (scores,) = executor.run("test", feed_dict={x: np.stack([scene.image for scene in test_scenes])})
    return [detect(each) for each in scores.asnumpy()]


LOSSES = {
    "Focal loss": {"gamma": 2.0, "alpha": 0.25},
    "Cross entropy": {"gamma": 0.0, "alpha": 0.5, "scale": 2.0},  # with these, focal loss is plain cross entropy
}
figure = Figure(figsize=(11, 4.4), layout="constrained")
for row, (title, loss_options) in zip(figure.subfigures(2), LOSSES.items()):
    detections = learn_to_detect(title, loss_options)
    result = f"{title}: average precision {average_precision(test_scenes, detections):.1%}"
    print(f"{result} on {len(test_scenes)} scenes of held-out digits")

    row.suptitle(result)
    for axes, scene, found in zip(row.subplots(1, 6, subplot_kw={"xticks": [], "yticks": []}), test_scenes, detections):
        axes.imshow(scene.image[0], cmap="gray_r", extent=(0, SIZE, SIZE, 0))
        for score, digit, (left, top, side) in found:
            if score > 0.3:
                axes.add_patch(Rectangle((left, top), side, side, fill=False, color="C3"))
                axes.text(max(left, 0) + 0.5, max(top - 1, 3), f"{digit}: {score:.0%}", color="C3", fontsize=8)
save(figure, options, "detector.png")
