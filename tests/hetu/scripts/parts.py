"""What the scripts share. They are written for Hetu, and never name minigraph."""

import argparse

import hetu as ht
from hetu import init


def steps(default):
    parser = argparse.ArgumentParser()
    parser.add_argument("-s", "--steps", type=int, default=default)
    return parser.parse_args().steps


def dense(x, inputs, outputs):
    y = ht.matmul_op(x, init.xavier_uniform(shape=(inputs, outputs), name="weight"))
    return y + ht.broadcastto_op(init.zeros(shape=(outputs,), name="bias"), y)


def normalized(x, width):
    return ht.layer_normalization_op(x, init.ones((width,)), init.zeros((width,)), eps=1e-8)
