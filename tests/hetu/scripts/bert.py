"""An encoder learns to fill in a masked word, and to tell whether two sentences have one topic."""

import hetu as ht
import hetu.layers as htl
import numpy as np
from hetu.initializers import GenTruncatedNormal
from parts import steps

BATCH, LENGTH, WIDTH, TOPICS = 32, 8, 16, 3
START, MASKED, WORDS = TOPICS, TOPICS + 1, TOPICS + 2  # a sentence repeats its topic's word
rng = np.random.default_rng(0)


def batch():
    """A start mark, two sentences of three words, and one word of padding, which is noise."""
    topics = rng.integers(0, TOPICS, (BATCH, 2))
    words = np.column_stack([np.full(BATCH, START), topics.repeat(3, 1), rng.integers(0, WORDS, BATCH)])
    hidden, labels = (np.arange(BATCH), rng.integers(1, 7, BATCH)), np.full((BATCH, LENGTH), -1)
    labels[hidden], words[hidden] = words[hidden], MASKED
    return {ids: words, word_labels: labels, pair_labels: topics[:, 0] == topics[:, 1], count: np.array([BATCH])}


ids, word_labels, pair_labels, count = (ht.Variable(name, trainable=False) for name in ("ids", "words", "pair", "n"))
segments = ht.Variable("segments", np.tile(np.arange(LENGTH) // 4, (BATCH, 1)), None, False, np.int64, ids.ctx)
shown = ht.Variable("shown", np.arange(LENGTH).reshape(1, 1, 1, -1) < 7, trainable=False)
table = htl.Embedding(WORDS, WIDTH, GenTruncatedNormal(stddev=0.5))
x = table(ids) + htl.Embedding(2, WIDTH, GenTruncatedNormal(stddev=0.5))(segments)
x = htl.LayerNorm(WIDTH, True, True, "first_norm")(ht.array_reshape_op(x, [-1, WIDTH]))
projected = [htl.Linear(WIDTH, WIDTH, weight_transpose=True)(x) for _ in range(3)]
seen = htl.MultiHeadAttention(WIDTH, 2, LENGTH, 0.05)(*projected, (shown + (-1.0)) * 10000.0)
x = htl.LayerNorm(WIDTH)(x + htl.Linear(WIDTH, WIDTH)(seen))
widened = htl.Linear(WIDTH, 32, activation=ht.gelu_op)(x)
x = htl.LayerNorm(WIDTH)(x + ht.dropout_op(htl.Linear(32, WIDTH)(widened), 0.95, True, False))

word_scores = ht.array_reshape_op(ht.matmul_op(x, table.embedding_table, trans_B=True), [BATCH, LENGTH, WORDS])
first = ht.slice_op(ht.array_reshape_op(x, [BATCH, LENGTH, WIDTH]), (0, 0, 0), (BATCH, 1, WIDTH))
pooled = htl.Linear(WIDTH, WIDTH, activation=ht.tanh_op)(ht.array_reshape_op(first, [BATCH, WIDTH]))
pair_scores = htl.Linear(WIDTH, 2)(pooled)
word_losses = ht.crossentropy_sparse_op(ht.softmax_op(word_scores), word_labels, ignored_index=-1)
loss = ht.div_op(ht.reduce_sum_op(word_losses, [0, 1]), count)
loss += ht.reduce_mean_op(ht.softmaxcrossentropy_sparse_op(pair_scores, pair_labels), [0])
train_op = ht.optim.AdamOptimizer(learning_rate=0.01, l2reg=1e-5).minimize(loss)
groups = {"train": [loss, train_op], "validate": [word_scores, pair_scores]}
executor = ht.Executor(groups, ctx=ht.gpu(0), seed=0, dynamic_memory=True)

for _ in range(steps(160)):
    print("loss %.6f" % executor.run("train", feed_dict=batch())[0].asnumpy())

feeds = batch()
words, pairs = (x.argmax(-1) for x in executor.run("validate", feed_dict=feeds, convert_to_numpy_ret_vals=True))
is_masked = feeds[word_labels] >= 0
print("accuracy %f" % min(np.mean((words == feeds[word_labels])[is_masked]), np.mean(pairs == feeds[pair_labels])))
