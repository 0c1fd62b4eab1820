"""A variational autoencoder (Kingma and Welling, 2014) that learns to draw digits. Its noise is part of the graph."""

import numpy as np
from common import argument_parser, batches, device, fit, load_digits, save
from matplotlib.figure import Figure

import minigraph as mg
from minigraph.layers import Linear, Sequence

options = argument_parser(__doc__).parse_args()
batch_size, steps, width, codes = (16, 20, 16, 2) if options.short else (100, 3000, 256, 12)
(images, _), (held_out, _) = load_digits(options.short)
images, held_out = images.reshape(-1, 784), held_out.reshape(-1, 784)

encoder = Sequence(Linear(784, width, activation=mg.relu), Linear(width, 2 * codes))
decoder = Sequence(Linear(codes, width, activation=mg.relu), Linear(width, 784))

x = mg.placeholder("x", (None, 784))
count = mg.size(x, 0)
mean, log_variance = mg.split(encoder(x), 2, axis=1)
# The noise is new at each run. Scaling and shifting it lets the gradient reach the encoder.
code = mean + mg.exp(log_variance / 2) * mg.random.normal((count, codes))
logits = decoder(code)

# Both are in nats for each image. The second is the KL divergence of its code from the prior, a standard normal.
reconstruction = mg.losses.binary_cross_entropy_with_logits(logits, x, divisor=count)
divergence = mg.mean(mg.sum(mean**2 + mg.expm1(log_variance) - log_variance, axis=1)) / 2
loss = reconstruction + divergence  # the negative evidence lower bound
schedule = mg.lr.CosineScheduler(2e-3, steps)
train = mg.optim.AdamOptimizer(schedule).minimize(loss)

drawn = mg.sigmoid(decoder(mg.random.normal((36, codes))))
groups = {"train": [loss, train], "test": [loss, divergence, mg.sigmoid(logits)], "draw": [drawn]}
executor = mg.Executor(groups, ctx=device(options), seed=0)
fit(executor, ({x: images[batch]} for batch in batches(len(images), batch_size, steps)), steps, "VAE", schedule)

nats, in_code, rebuilt = executor.run("test", feed_dict={x: held_out}, convert_to_numpy_ret_vals=True)
ink = (images.sum(0) + 1) / (len(images) + 2)  # a model with no code knows only how often each pixel is inked
baseline = -(held_out @ np.log(ink) + (1 - held_out) @ np.log1p(-ink)).mean()
print(f"nats for each held-out digit: {nats:.1f}, of which {in_code:.1f} for its code; with no code: {baseline:.1f}")

samples = executor.run("draw")[0].asnumpy()
rows = {"Held out": held_out[:12], "Rebuilt": rebuilt[:12], "Drawn from the prior": samples}
figure = Figure(figsize=(9, 4.8), layout="constrained")
for axes, (title, digits) in zip(figure.subplots(3, height_ratios=[1, 1, 3]), rows.items()):
    axes.imshow(np.vstack([np.hstack(row) for row in digits.reshape(-1, 12, 28, 28)]), cmap="gray_r", vmin=0, vmax=1)
    axes.set(title=title, xticks=[], yticks=[])
save(figure, options, "vae.png")
