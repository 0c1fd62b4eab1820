"""Each model takes 6×6 images as rows of 36 numbers, and one-hot labels of 3 classes. It returns loss and scores."""

import numpy as np

import minigraph as ht
import minigraph.layers as htl
from minigraph import init


def dense(x, shape):
    weight = init.xavier_normal(shape=shape, name="weight")
    bias = init.zeros(shape=shape[-1:], name="bias")
    x = ht.matmul_op(x, weight)
    return x + ht.broadcastto_op(bias, x)


def logistic_regression(x, y_):
    y = ht.softmax_op(dense(x, [36, 3]))
    return ht.reduce_mean_op(ht.crossentropy_op(y, y_), [0]), y


def cnn(x, y_):
    x = ht.array_reshape_op(x, [-1, 1, 6, 6])
    x = ht.conv2d_op(x, init.he_normal([4, 1, 3, 3], name="weight"), padding=1, stride=1)
    x = ht.batch_normalization_op(x, init.ones((1, 4, 1, 1)), init.zeros((1, 4, 1, 1)))
    x = ht.max_pool2d_op(ht.relu_op(x), kernel_H=2, kernel_W=2, padding=0, stride=2)
    y = dense(ht.dropout_op(ht.array_reshape_op(x, [-1, 36]), 0.9), [36, 3])
    return ht.reduce_mean_op(ht.softmaxcrossentropy_op(y, y_, use_cudnn=False), [0]), y


def lstm(x, y_, width=6):
    weight = init.random_normal((12 + width, 4 * width), stddev=0.3, name="weight")
    zero = ht.Variable(name="zero", value=np.zeros((1,)), trainable=False)
    hidden = cell = ht.broadcastto_op(zero, ht.slice_op(x, [0, 0], [-1, width]))
    for time in range(3):
        rows = ht.slice_op(x, (0, 12 * time), (-1, 12))
        gates = ht.matmul_op(ht.concat_op(rows, hidden, axis=1), weight)
        forget, admit, emit, news = (ht.slice_op(gates, (0, i * width), (-1, width)) for i in range(4))
        cell = ht.mul_op(cell, ht.sigmoid_op(forget + 1)) + ht.sigmoid_op(admit) * ht.tanh_op(news)
        hidden = ht.tanh_op(cell) * ht.sigmoid_op(emit)
    y = dense(hidden, [width, 3])
    return ht.reduce_mean_op(ht.softmaxcrossentropy_op(y, y_), [0]), y


def attention(x, y_):
    x = htl.Sequence(htl.Reshape([-1, 3, 12]), htl.Linear(12, 8))(x)
    query, key, value = (htl.Linear(8, 8)(x) for _ in range(3))
    weights = ht.softmax_op(ht.batch_matmul_op(query, key, trans_B=True) * 8**-0.5)
    x = htl.LayerNorm(8)(ht.sum_op([x, ht.batch_matmul_op(weights, value)]))
    y = htl.Linear(8, 3)(ht.reduce_mean_op(x, axes=1))
    return htl.SoftmaxCrossEntropyLoss(sparse=False)(y, y_), y
