"""Train an MLP on handwritten digits with softmax and center loss, and draw its graph and its loss."""

import numpy as np
from common import argument_parser, batches, device, load_digits, save
from matplotlib.figure import Figure
from tqdm import tqdm

import minigraph as mg

options = argument_parser(__doc__).parse_args()
batch_size, steps = (16, 10) if options.short else (100, 1200)
(images, labels), (test_images, test_labels) = load_digits(options.short)


def dense(x, width, name):
    with mg.scope(name):
        return x @ mg.init.he_normal((x.shape[1], width), name="w") + mg.init.zeros((width,), name="b")


# Define: these lines build a graph, and compute nothing.
x = mg.placeholder("x", (None, 784))
y = mg.placeholder("y", (None,), "int32")
hidden = mg.dropout(mg.relu(dense(x, 256, "hidden")), 0.2)
features = mg.relu(dense(hidden, 64, "features"))
logits = dense(features, 10, "classifier")

# Softmax loss keeps the classes apart. Center loss pulls each class together.
centers = mg.init.zeros((10, 64), name="centers")
loss = mg.losses.sparse_softmax_cross_entropy(logits, y) + mg.losses.center(features, y, centers, scale=0.05)
train = mg.optim.AdamOptimizer(1e-3).minimize(loss)

# Run: the first step compiles forward, backward and update together.
executor = mg.Executor({"train": [loss, train], "test": [logits]}, ctx=device(options), seed=0)
losses = []
for batch in tqdm(batches(len(images), batch_size, steps), f"MLP ({executor.backend})", steps, unit="step"):
    value, _ = executor.run("train", feed_dict={x: images[batch].reshape(-1, 784), y: labels[batch]})
    losses.append(float(value))
print(f"MLP: the loss went from {losses[0]:.4g} to {losses[-1]:.4g}")

(scores,) = executor.run("test", feed_dict={x: test_images.reshape(-1, 784)})
accuracy = np.mean(scores.asnumpy().argmax(1) == test_labels)
print(f"accuracy on {len(test_labels)} held-out digits: {accuracy:.1%}")

figure = Figure(figsize=(6, 4), layout="constrained")
figure.subplots().semilogy(losses, linewidth=0.8)
figure.axes[0].set(xlabel="step", ylabel="softmax + center loss", title=f"Held-out accuracy {accuracy:.1%}")
save(figure, options, "digits_loss.png")
mg.viz.export(executor, options.out / "digits_graph.svg")
print(f"wrote {options.out / 'digits_graph.svg'}")
