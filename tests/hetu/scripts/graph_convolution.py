"""Two graph convolutions find three communities. A node's own features are too noisy for that."""

import hetu as ht
import numpy as np
from hetu.ndarray import sparse_array
from parts import dense, steps

NODES, KNOWN = 150, 60
ctx = ht.gpu(0)
rng = np.random.default_rng(0)
communities = np.arange(NODES) % 3
linked = rng.random((NODES, NODES)) < np.where(communities == communities[:, None], 0.15, 0.004)
rows, columns = np.nonzero(linked | linked.T | np.eye(NODES, dtype=bool))
degrees = np.bincount(rows)
neighbours = sparse_array(1 / np.sqrt(degrees[rows] * degrees[columns]), (rows, columns), (NODES, NODES), ctx=ctx)
features = ht.array(np.eye(3, 6)[communities] + rng.normal(0, 1, (NODES, 6)), ctx=ctx)

x, y_, is_known = (ht.Variable(name=name) for name in ("x", "y_", "is_known"))
adjacency = ht.Variable("adjacency", trainable=False, value=None)
hidden = ht.relu_op(ht.csrmm_op(adjacency, dense(x, 6, 8)))
y = ht.csrmm_op(adjacency, dense(hidden, 8, 3))
loss = ht.reduce_mean_op(ht.softmaxcrossentropy_op(y, y_) * is_known, [0])
executor = ht.Executor([loss, y, ht.optim.AdamOptimizer(0.05).minimize(loss)], ctx=ctx, seed=0)

feeds = {x: features, adjacency: neighbours, y_: np.eye(3)[communities], is_known: np.arange(NODES) < KNOWN}
for _ in range(steps(40)):
    loss_val, scores, _ = executor.run(feed_dict=feeds)
    print("loss %f" % loss_val.asnumpy())
print("accuracy %f" % np.mean((scores.asnumpy().argmax(1) == communities)[KNOWN:]))
