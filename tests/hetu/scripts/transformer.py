"""An encoder and a decoder learn to reverse a row of tokens."""

import hetu as ht
import numpy as np
from hetu import init
from parts import dense, normalized, steps

BATCH, LENGTH, WIDTH, HEADS, WORDS = 32, 4, 16, 2, 7  # word 0 starts the decoder


def attend(x, memory, is_causal=False):
    def by_head(rows):
        split = ht.array_reshape_op(dense(rows, WIDTH, WIDTH), [BATCH, LENGTH, HEADS, -1])
        return ht.transpose_op(split, [0, 2, 1, 3])

    scores = ht.batch_matmul_op(by_head(x), by_head(memory), trans_B=True) * (1 / np.sqrt(WIDTH / HEADS))
    if is_causal:
        earlier = ht.Variable("earlier", value=np.tri(LENGTH), trainable=False)
        scores = ht.where_const_op(ht.broadcast_shape_op(earlier, [BATCH, HEADS, LENGTH, LENGTH]), scores, -1e9)
    seen = ht.batch_matmul_op(ht.dropout_op(ht.softmax_op(scores), 0.95, recompute=True), by_head(memory))
    return normalized(x + ht.array_reshape_op(ht.transpose_op(seen, [0, 2, 1, 3]), [-1, WIDTH]), WIDTH)


def embedded(ids):
    places = init.random_normal((LENGTH, WIDTH), name="places")
    words = ht.embedding_lookup_op(table, ids)
    return ht.array_reshape_op(words + ht.broadcastto_op(places, words), [-1, WIDTH])


source, so_far, target = (ht.Variable(name=name) for name in ("source", "so_far", "target"))
table = init.random_normal((WORDS, WIDTH), stddev=0.5, name="table")
memory = embedded(source)
memory = attend(memory, memory)
x = embedded(so_far)
x = attend(attend(x, x, is_causal=True), memory)
x = normalized(x + dense(ht.relu_op(dense(x, WIDTH, 32)), 32, WIDTH), WIDTH)
logits = ht.array_reshape_op(ht.matmul_op(x, table, trans_B=True), [BATCH, LENGTH, WORDS])
smoothed = 0.98 * ht.one_hot_op(target, WORDS) + 0.02 / WORDS
loss = ht.reduce_mean_op(ht.softmaxcrossentropy_op(logits, smoothed), axes=[0, 1])
train_op = ht.optim.AdamOptimizer(0.01).minimize(loss)
executor = ht.Executor({"train": [loss, train_op], "decode": [ht.argmax_op(logits, 2)]}, ctx=ht.gpu(1), seed=0)

rng = np.random.default_rng(0)
for _ in range(steps(120)):
    rows = rng.integers(1, WORDS, (BATCH, LENGTH))
    shifted = np.pad(rows[:, :0:-1], [(0, 0), (1, 0)])
    loss_val, _ = executor.run("train", feed_dict={source: rows, so_far: shifted, target: rows[:, ::-1]})
    print("loss %f" % loss_val.asnumpy())

rows, written = rng.integers(1, WORDS, (BATCH, LENGTH)), np.zeros((BATCH, LENGTH + 1))
for place in range(LENGTH):  # one word at a time, so that a decoder that had learnt to look ahead would fail
    (words,) = executor.run("decode", feed_dict={source: rows, so_far: written[:, :-1]})
    written[:, place + 1] = words.asnumpy()[:, place]
print("accuracy %f" % np.mean(written[:, 1:] == rows[:, ::-1]))
