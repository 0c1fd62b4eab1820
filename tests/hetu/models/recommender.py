"""A wide and deep click model on 2 numeric fields and 2 categorical ones, whose ids share a range of 12."""

import minigraph as ht
from minigraph import init


def wide_and_deep(numbers, ids, y_):
    wide = init.zeros([12, 1], name="embedding", ctx=ht.cpu(0))
    deep = init.random_normal([12, 4], stddev=0.1, name="embedding", ctx=ht.cpu(0))
    vectors = ht.array_reshape_op(ht.embedding_lookup_op(deep, ids, ctx=ht.cpu(0)), (-1, 8))
    hidden = ht.relu_op(ht.matmul_op(ht.concat_op(vectors, numbers, axis=1), init.he_normal([10, 8], name="W")))
    score = ht.matmul_op(hidden, init.lecun_uniform([8, 1], name="W"))
    y = ht.sigmoid_op(score + ht.reduce_sum_op(ht.embedding_lookup_op(wide, ids), axes=1))
    loss = ht.reduce_mean_op(ht.binarycrossentropy_op(y, y_), [0])
    return loss, y, ht.optim.AdamOptimizer(learning_rate=0.05).minimize(loss)
