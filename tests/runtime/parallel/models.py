"""The models and the data that job.py trains."""

import numpy as np

import minigraph as mg

BATCH = 12


def weights(name, *shape, dtype="float64"):
    return mg.init.random_normal(shape, stddev=0.4, name=name, dtype=dtype)


def inputs(dtype="float64", **shapes):
    return [mg.placeholder(name, (None, *shape), dtype) for name, shape in shapes.items()]


def batch(step):
    random = np.random.default_rng(step)
    labels = random.integers(4, size=BATCH)
    mask = random.random((BATCH, 4)) < 0.7
    mask[:3] &= step % 2 == 0  # in odd steps, the first shard is wholly masked
    return {
        "x": random.normal(size=(BATCH, 5)),
        "y": labels,
        "ignored": np.where(random.random(BATCH) < 0.3, -100, labels),
        "t": np.where(mask, random.random((BATCH, 4)), np.nan),
        "mask": mask,
        "image": random.normal(size=(BATCH, 2, 4, 4)),
        "anchors": random.integers(-1, 3, size=(BATCH, 1, 4, 4)),
        "ids": random.integers(9, size=(BATCH, 3)),
    }


def all_losses(dtype="float64"):
    x, y, ignored, t, mask = inputs(dtype, x=[5], y=[], ignored=[], t=[4], mask=[4])
    z = mg.tanh(x @ weights("w", 5, 4, dtype=dtype)) + weights("b", 4, dtype=dtype)
    centers, rows = weights("centers", 4, 4, dtype=dtype), mask[:, 0] * mask.min(1)
    losses = mg.losses
    parts = [
        losses.mse(z, t, mask=mask),
        losses.huber(z, t, mask=mask, reduction="sum"),
        losses.l1(z, t, mask=mask, divisor=7),
        losses.binary_cross_entropy(mg.sigmoid(z), t, mask=mask, divisor="all"),
        losses.binary_focal(z, t, mask=mask, divisor=mask.sum()),
        losses.sparse_softmax_cross_entropy(z, ignored, weight=[1, 2, 3, 4], label_smoothing=0.1),
        losses.nll(mg.log_softmax(z), ignored, divisor="count"),
        losses.softmax_cross_entropy(z, t, mask=rows),
        losses.kl_div(mg.log_softmax(z), t, mask=rows),
        losses.softmax_focal(z, y),
        losses.center(z, y, centers) + losses.center(2 * z, y, centers),
    ]
    loss = mg.sqrt(1 + sum(parts)) + losses.mse(weights("unfed", 3, dtype=dtype), np.ones(3), reduction="sum")
    return [loss, *parts], mg.optim.AdamOptimizer(0.05, l2reg=0.01).minimize(loss)


def detector():
    image, anchors = inputs(image=[2, 4, 4], anchors=[1, 4, 4])
    h = mg.conv2d(image, weights("w", 3, 2, 3, 3), padding=1)
    h = mg.dropout(mg.tanh(mg.batch_norm(h, weights("scale", 3), weights("bias", 3))), 0.3)
    logits = mg.conv2d(h, weights("v", 2, 3, 1, 1))
    counted = mg.losses.sigmoid_focal(logits, anchors, None, num_classes=2)
    loss = counted + mg.losses.sigmoid_focal(logits, anchors, (anchors > 1).sum(), num_classes=2, gamma=1)
    variables = [x for x in mg.Executor([loss], backend="numpy", seed=1).topo_order if getattr(x, "trainable", False)]
    clipped = mg.optim.clip_by_global_norm(mg.gradients(loss, variables), 0.1)
    return [loss], mg.optim.MomentumOptimizer(0.1).apply_gradients(zip(clipped, variables))


def recommender():
    ids, y = inputs(ids=[3], y=[])
    table = weights("table", 9, 4)
    logits = mg.embedding(table, ids, sparse=True).sum(1) + mg.embedding(table, y, sparse=True)
    loss = mg.losses.sparse_softmax_cross_entropy(logits, y)
    return [loss], mg.optim.AdamOptimizer(0.1).minimize(loss)


def chain_rule_in_two_parts():
    x, y = inputs(x=[5], y=[])
    w = weights("w", 5, 4)
    logits = x @ w
    by_logits = mg.losses.sparse_softmax_cross_entropy(logits, y, is_grad=True)
    (by_w,) = mg.gradients(logits, [w], insert_grad=by_logits)
    return [by_w[0, 0]], mg.optim.SGDOptimizer(0.5).apply_gradients([(by_w, w)])


def recurrent():
    """A loop over time, with all that crosses ranks inside it."""
    ids, y = inputs(ids=[3], y=[])
    table, w, scale, bias = weights("table", 9, 4), weights("w", 4, 4), weights("scale", 4), weights("bias", 4)

    def step(h, column):
        h = mg.dropout(mg.tanh(mg.batch_norm(h @ w + mg.embedding(table, column, sparse=True), scale, bias)), 0.3)
        return h, mg.losses.sparse_softmax_cross_entropy(h, y)

    h, losses = mg.scan(step, mg.broadcast_to(bias, (mg.size(y, 0), 4)), ids.T)
    last = mg.cond(losses[0] > 0, lambda: mg.losses.mse(h, 0 * h), lambda: mg.losses.l1(h, 0 * h))
    return [losses.sum(), last], mg.optim.AdamOptimizer(0.05).minimize(losses.sum() + last)


def by_sample():
    """Loops over the samples, of which one takes a number of steps that differs between the ranks."""
    x, y = inputs(x=[5], y=[])
    w, v = weights("w", 5, 4), weights("v", 4, 4)

    def logits(row, label):
        h = mg.dropout(mg.tanh(row @ w), 0.3)
        return mg.while_loop(lambda s: s[1] < 7 * label, lambda s: (s[0] + 0.1 * mg.sin(s[0] @ v), s[1] + 1), (h, 0))[0]

    loss = mg.losses.sparse_softmax_cross_entropy(mg.recompute(mg.tanh)(mg.vmap(logits)(x, y)), y)
    return [loss], mg.optim.AdamOptimizer(0.05).minimize(loss)


def sampling():
    """Draws belong to a sample's place in the whole batch. So do its rank, and its share of a segment."""
    x, y = inputs(x=[5], y=[])
    w, v = weights("w", 5, 4), weights("v", 4, 4)
    z = x @ w + mg.random.normal((mg.size(x, 0), 4), dtype="float64") + mg.random.categorical(x)[:, None]
    z = z * mg.random.bernoulli(mg.sigmoid(z)) + mg.random.uniform((4,), dtype="float64")
    kernel = z @ z.T + mg.eye(mg.size(x, 0), dtype="float64")
    narrow = mg.sort(x.astype(mg.bfloat16), 0)[0].astype("float64")
    parts = [
        mg.square(mg.segment_sum(z, y.astype("int32"), 4)).mean(),
        mg.top_k(z.sum(1), 3)[0].sum() + (z.sum(1) * mg.arange(mg.size(x, 0))).mean(),
        mg.linalg.slogdet(kernel)[1],
        mg.losses.info_nce(z, z @ v) + (narrow @ w).sum(),
    ]
    return parts, mg.optim.RMSpropOptimizer(0.01).minimize(sum(parts))
