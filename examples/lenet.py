"""Train LeNet on handwritten digits, with layers and a data loader, and show the digits that it gets wrong."""

import numpy as np
from common import argument_parser, device, fit, load_digits, save
from matplotlib.figure import Figure

import minigraph as mg
from minigraph.layers import Conv2d, DropOut, Linear, MaxPool2d, Reshape, Sequence

options = argument_parser(__doc__).parse_args()
batch_size, epochs = (16, 3) if options.short else (50, 15)
(images, labels), (test_images, test_labels) = load_digits(options.short)

lenet = Sequence(
    Conv2d(1, 6, 5, padding=2, activation=mg.relu),
    MaxPool2d(2, 2),
    Conv2d(6, 16, 5, activation=mg.relu),
    MaxPool2d(2, 2),
    Reshape((-1, 400)),
    Linear(400, 120, activation=mg.relu),
    DropOut(0.25),
    Linear(120, 84, activation=mg.relu),
    Linear(84, 10),
)

# Each loader feeds the group of its name. Those of one group are shuffled alike.
x = mg.dataloader_op(
    [mg.Dataloader(images, batch_size, "train", shuffle=True), mg.Dataloader(test_images, len(test_images), "test")]
)
y = mg.dataloader_op([mg.Dataloader(labels, batch_size, "train", shuffle=True, dtype="int32")])
logits = lenet(x)
loss = mg.losses.sparse_softmax_cross_entropy(logits, y)
steps = epochs * (len(images) // batch_size)
schedule = mg.lr.CosineScheduler(3e-3, steps)
train = mg.optim.AdamOptimizer(schedule).minimize(loss)

# "test" has no train op, so dropout is off there.
executor = mg.Executor({"train": [loss, train], "test": [logits]}, ctx=device(options), seed=0)
losses = fit(executor, [{}] * steps, steps, "LeNet", schedule)

guesses = executor.run("test")[0].asnumpy().argmax(1)
accuracy = np.mean(guesses == test_labels)
print(f"accuracy on {len(test_labels)} held-out digits: {accuracy:.1%}")

figure = Figure(figsize=(11, 4), layout="constrained")
left, right = figure.subfigures(1, 2)
left.subplots().semilogy(losses, linewidth=0.8)
left.axes[0].set(xlabel="step", ylabel="loss", title=f"Held-out accuracy {accuracy:.1%}")
right.suptitle("Mistakes: label → guess")
for place, wrong in enumerate(np.flatnonzero(guesses != test_labels)[:18], 1):
    axes = right.add_subplot(3, 6, place, title=f"{test_labels[wrong]} → {guesses[wrong]}", xticks=[], yticks=[])
    axes.imshow(test_images[wrong, 0], cmap="gray_r")
save(figure, options, "lenet.png")
