"""Train an MLP on digits in mixed precision: float32 weights, with products in float16 or bfloat16."""

import numpy as np
from common import argument_parser, batches, device, load_digits
from tqdm import tqdm

import minigraph as mg

parser = argument_parser(__doc__)
parser.add_argument("--dtype", choices=["float16", "bfloat16", "float32"], default="float16")
options = parser.parse_args()
batch_size, steps = (16, 20) if options.short else (100, 1200)
(images, labels), (test_images, test_labels) = load_digits(options.short)


def dense(x, width):
    """The weights stay in float32, where a small update is not rounded away. Each step makes narrow copies."""
    w, b = mg.init.he_normal((x.shape[1], width)), mg.init.zeros((width,))
    return x @ w.astype(x.dtype) + b.astype(x.dtype)


def with_loss_scaling(loss, weights):
    """The gradients, the scale, and its update. Scaled up, small gradients do not vanish in float16."""
    scale = mg.Variable("scale", 2.0**24, trainable=False)
    gradients = [gradient / scale for gradient in mg.gradients(loss * scale, weights)]
    is_finite = mg.all(mg.stack([mg.all(mg.isfinite(gradient)) for gradient in gradients]))
    # A step that overflows is dropped, and halves the scale. Otherwise the scale creeps up.
    update = mg.assign(scale, mg.where(is_finite, scale * 1.001, scale / 2))
    return [mg.where(is_finite, gradient, 0) for gradient in gradients], scale, update


x = mg.placeholder("x", (None, 784), options.dtype)
y = mg.placeholder("y", (None,), "int32")
logits = dense(mg.relu(dense(x, 256)), 10)
loss = mg.losses.sparse_softmax_cross_entropy(logits.astype("float32"), y)

weights = mg.variables(loss)
if options.dtype == "float16":
    gradients, scale, rescale = with_loss_scaling(loss, weights)
    updates = [rescale]
else:  # bfloat16 has the range of float32
    gradients, updates = mg.gradients(loss, weights), []
updates.append(mg.optim.SGDOptimizer(0.3).apply_gradients(zip(gradients, weights)))

executor = mg.Executor({"train": [loss, *updates], "test": [logits]}, ctx=device(options), seed=0)
losses = []
for batch in tqdm(batches(len(images), batch_size, steps), f"MLP in {options.dtype}", steps, unit="step"):
    losses.append(float(executor.run("train", feed_dict={x: images[batch].reshape(-1, 784), y: labels[batch]})[0]))
print(f"the loss went from {losses[0]:.4g} to {losses[-1]:.4g}")
if options.dtype == "float16":
    print(f"the loss scale settled at 2^{np.log2(scale.value):.1f}")

(scores,) = executor.run("test", feed_dict={x: test_images.reshape(-1, 784)})
print(f"accuracy on {len(test_labels)} held-out digits: {np.mean(scores.asnumpy().argmax(1) == test_labels):.1%}")
