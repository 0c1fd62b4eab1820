"""Each token goes to two of four linear experts. No one linear map gives its class, so the gate must learn too."""

import hetu as ht
import numpy as np
from hetu.gpu_ops.Split import split_op
from parts import dense, steps

TOKENS, WIDTH, EXPERTS, TOP, CAPACITY = 64, 2, 4, 2, 48
x, y_ = ht.Variable(name="x"), ht.Variable(name="y_")
shares = ht.softmax_op(dense(x, WIDTH, EXPERTS))
best = ht.topk_idx_op(shares, topk=TOP)
indices = [split_op(best, axes=[1], indices=[i], splits=[TOP]) for i in range(TOP)]
gates = [ht.array_reshape_op(ht.topk_val_op(shares, index), [-1]) for index in indices]

locations, taken = [], ht.full_op([1, EXPERTS], 0)
for index in indices:  # second choices queue behind all first ones
    chosen = ht.array_reshape_op(ht.one_hot_op(index, EXPERTS), [-1, EXPERTS])
    locations.append(ht.reduce_sum_op((ht.cumsum_with_bias_op(chosen, bias=-1, dim=0) + taken) * chosen, axes=1))
    taken += ht.reduce_sum_op(chosen, axes=0, keepdims=True)

queues = ht.layout_transform_op(x, indices, locations, CAPACITY, EXPERTS)
answers = ht.concatenate_op([dense(split_op(queues, [0], [i], [EXPERTS]), WIDTH, 2) for i in range(EXPERTS)], axis=0)
y = ht.reverse_layout_transform_op(answers, indices, locations, gates, CAPACITY, EXPERTS)
imbalance = ht.reduce_sum_op(ht.reduce_mean_op(shares, 0, True) * taken, [0, 1]) * (1 / TOKENS)
loss = ht.nll_loss_op(ht.log_op(ht.softmax_op(y)), y_, 2) + 0.01 * imbalance
train_op = ht.optim.AdamOptimizer(0.05).minimize(loss)
executor = ht.Executor({"train": [loss, train_op], "validate": [y]}, ctx=ht.gpu(0), seed=0)

rng = np.random.default_rng(0)
for _ in range(steps(150)):
    points = rng.normal(size=(TOKENS, WIDTH))
    loss_val, _ = executor.run("train", feed_dict={x: points, y_: points.prod(1) > 0})
    print("loss %f" % loss_val.asnumpy())

points = rng.normal(size=(TOKENS, WIDTH))
(scores,) = executor.run("validate", feed_dict={x: points})
print("accuracy %f" % np.mean(scores.asnumpy().argmax(1) == (points.prod(1) > 0)))
