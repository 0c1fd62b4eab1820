"""Random models on uneven ranks. Each must train as in one process, or be refused, or warn that it does not.

mpiexec -n 3 python -m tests.runtime.parallel.fuzz --graphs 500
"""

import argparse
import random
import sys
import warnings
from collections import Counter

import numpy as np
from mpi4py import MPI
from numpy.testing import assert_allclose

import minigraph as mg

WORLD = MPI.COMM_WORLD
WIDTH = 4


class Doubled(mg.Op):
    """Nothing is known of such an op, so a graph with one is not run on the joined batch."""

    def infer_shape(self, input_shapes):
        return input_shapes[0]

    def compute(self, input_vals, output_val, stream_handle=None):
        output_val[:] = 2 * input_vals[0]

    def gradient(self, output_grad):
        return [2 * output_grad]


class Model:
    """`rows` have shape (batch, WIDTH), and `vectors` (WIDTH,). Each move makes one more from those."""

    def __init__(self, seed, opaque):
        self.r, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.x, self.y = mg.placeholder("x", (None, WIDTH), "float64"), mg.placeholder("y", (None,), "int32")
        self.k = mg.placeholder("k", (WIDTH,), "float64")  # replicated
        self.rows = [(Doubled("Doubled", [self.x]) if opaque else self.x) @ self.weight(WIDTH, WIDTH)]
        self.rows[0] = self.rows[0].reshape(-1, WIDTH)
        self.vectors, self.terms = [self.weight(WIDTH), self.k], []
        moves = SAMPLE_BY_SAMPLE * 2 + OVER_THE_BATCH if not opaque or seed % 3 == 0 else SAMPLE_BY_SAMPLE
        self.moves = self.r.choices(moves, k=self.r.randint(1, 5))
        for move in self.moves:
            result = move(self, self.row(), self.r.choice(self.vectors))
            {2: self.rows, 1: self.vectors, 0: self.terms}[result.ndim].append(mg.tanh(result))
        self.ends = self.r.choices(ENDS, k=2)
        self.terms += [end(self, h, self.vectors[-1]) for end, h in zip(self.ends, [self.rows[-1], self.row()])]
        self.loss = sum(self.terms) + 0.1 * self.terms[0] * self.terms[-1]
        optimizer = self.r.choice([mg.optim.SGDOptimizer, mg.optim.MomentumOptimizer])(0.05, l2reg=0.1)
        self.nodes = [self.loss, self.rows[-1], optimizer.minimize(self.loss)]

    def weight(self, *shape):
        return mg.Variable("w", self.numbers.normal(size=shape) / 2, dtype="float64")

    def row(self):
        return self.r.choice(self.rows[-2:])


def recurrent(m, h, v):
    u = m.weight(WIDTH, WIDTH)
    return mg.scan(lambda c, x: (mg.dropout(mg.tanh(c @ u + x[:, None] * v), 0.2), None), h, h.T)[0]


def growing_carry(m, h, v):
    first = mg.broadcast_to(v, (mg.size(m.x, 0), WIDTH))
    return mg.scan(lambda c, _: (mg.sin(c + h), c), first, None, 2)[1].sum(0)


def time_major(m, h, v):
    steps = mg.stack([h, 2 * h, h * v])
    return mg.tanh(steps.reshape(-1, WIDTH) @ m.weight(WIDTH, WIDTH)).reshape(3, -1, WIDTH).mean(0)


def images(m, h, v):
    planes = mg.conv2d(h.reshape(-1, 1, 2, 2), m.weight(WIDTH, 1, 3, 3), padding=2)
    return (mg.max_pool2d(planes, 2) + mg.avg_pool2d(planes, 2)).mean((2, 3))


def per_sample_gradients(m, h, v):
    u = m.weight(WIDTH, WIDTH)
    return mg.vmap(lambda x: mg.gradients(mg.sin(x @ u).sum(), [u])[0])(h).sum(1)


def until_small(m, h, v):
    return mg.while_loop(lambda s: mg.square(s).mean() > 0.05, lambda s: 0.6 * s * mg.cos(v), h)


def sums_in_a_loop(m, h, v):
    return mg.scan(lambda c, _: (mg.tanh(c - c.mean(0) + v), mg.losses.mse(c, h)), h, None, 2)[1].sum()


SAMPLE_BY_SAMPLE = [
    lambda m, h, v: h @ m.weight(WIDTH, WIDTH) + v,
    lambda m, h, v: h * m.row() - v,
    lambda m, h, v: (m.weight(WIDTH, WIDTH) @ h.T).T,
    lambda m, h, v: mg.dropout(h, 0.3),
    lambda m, h, v: mg.batch_norm(h, m.weight(WIDTH), v),
    lambda m, h, v: mg.layer_norm(h, v, m.weight(WIDTH)),
    lambda m, h, v: mg.softmax(h) + mg.cumsum(h, 1) + h.max(1, keepdims=True),
    lambda m, h, v: mg.concatenate([h[:, 2:], h[:, 1::-1]], 1) + h[:, [0, 0, 3, 1]],
    lambda m, h, v: h * mg.take_along_axis(h, m.y[:, None], 1) + mg.take(v, m.y)[:, None],
    lambda m, h, v: h + mg.embedding(m.weight(5, WIDTH), m.y, sparse=m.r.random() < 0.7),
    lambda m, h, v: h + mg.embedding(m.weight(5, WIDTH), np.array([1, 3, 1]), sparse=True).sum(0),
    lambda m, h, v: mg.attention(h[:, None, :, None], h[:, None, :, None], v[:, None], causal=True)[:, 0, :, 0],
    lambda m, h, v: mg.recompute(lambda x: mg.sin(x * v))(h),
    lambda m, h, v: mg.cond(v[0] > 0, lambda: h * v, lambda: mg.cos(h)),
    lambda m, h, v: mg.jvp(mg.sin(h), [h], [h * v]),
    lambda m, h, v: h.mean(0) + v,
    lambda m, h, v: mg.var(h, 0) + h.sum(0) / mg.size(h, 0),
    lambda m, h, v: mg.losses.center(h, m.y, m.weight(WIDTH, WIDTH)),
    lambda m, h, v: mg.losses.center(m.weight(3, WIDTH) * v, [0, 2, 0], m.weight(3, WIDTH)),
    recurrent,
    growing_carry,
    time_major,
    images,
    per_sample_gradients,
]
OVER_THE_BATCH = [
    lambda m, h, v: h - h.max(0) + h.min() + mg.prod(1 + h / 8, 0),
    lambda m, h, v: mg.softmax(h, 0) + mg.logsumexp(h, 0),
    lambda m, h, v: mg.cumsum(h, 0),
    lambda m, h, v: h[::-1] * h[0],
    lambda m, h, v: mg.concatenate([h[1:], h[:1]]),
    lambda m, h, v: mg.softmax(h @ m.row().T) @ h,
    lambda m, h, v: h @ (h.T @ h),
    lambda m, h, v: mg.square(h[:, None] - h[None]).mean(1),
    lambda m, h, v: mg.take(h, mg.argmax(h, 0), 0).sum(0),
    lambda m, h, v: mg.concatenate([h, h * v]).reshape(2, -1, WIDTH).sum(0),
    lambda m, h, v: mg.scan(lambda c, x: (c * v + x, c), v, h)[0],
    lambda m, h, v: mg.gradients(mg.losses.mse(mg.batch_norm(h, v, v), h * h), [h])[0],
    lambda m, h, v: mg.gradients(mg.sin(h * v).mean(), [v])[0],
    lambda m, h, v: mg.cond(h.mean() > 0, lambda: (h * v).sum(0), lambda: v),
    until_small,
    sums_in_a_loop,
]
ENDS = [
    lambda m, h, v: mg.losses.sparse_softmax_cross_entropy(h * v, m.y, weight=m.k * m.k, ignore_index=2),
    lambda m, h, v: mg.losses.mse(h + v, m.x, reduction="sum") / mg.size(m.x, 0),
    lambda m, h, v: mg.losses.huber(h * v, m.x, mask=m.x > 0, divisor=mg.size(m.x, 1)),
    lambda m, h, v: mg.losses.l1(h + v, m.x, divisor=(m.k * m.k).sum()),
    lambda m, h, v: mg.square(h - v).sum() / (1 + (m.x > 0).sum()),
    lambda m, h, v: mg.square(h - v).mean(),
    lambda m, h, v: mg.losses.mse(v, m.k, reduction="sum") + h.sum(1).mean(),
]


def outcome_of(seed, backend):
    """Raises AssertionError if the ranks silently differ from one process."""
    opaque = seed % 4 == 0
    alone, ours = Model(seed, opaque), Model(seed, opaque)
    reference = mg.Executor({"default": alone.nodes, "fed": [alone.y, alone.k]}, backend="numpy", seed=1)
    strategy = mg.dist.DataParallel(replicated=[ours.k])
    executor = mg.Executor({"default": ours.nodes, "fed": [ours.y, ours.k]}, seed=1, dist_strategy=strategy, **backend)
    numbers = np.random.default_rng(seed)
    for batch in numbers.integers(2, 9, 3):
        cuts = [0, *sorted(numbers.integers(0, batch + 1, WORLD.size - 1)), batch]
        own = slice(cuts[WORLD.rank], cuts[WORLD.rank + 1])
        x, y, k = numbers.normal(size=(batch, WIDTH)), numbers.integers(WIDTH, size=batch), numbers.normal(size=WIDTH)
        loss, rows, _ = reference.run(feed_dict={"x": x, "y": y, "k": k})
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            try:
                got = executor.run(feed_dict={"x": x[own], "y": y[own], "k": k})
            except (mg.OptionError, mg.GradientError, mg.ShapeError):
                if opaque:
                    return "refused"
                raise
        if any(WORLD.allgather(any(opaque or "taken for the size" in str(each.message) for each in said))):
            return "warned"
        state, problems = executor.state_dict(), []
        try:
            assert_allclose(float(got[0]), loss, 1e-9, 1e-11)
            assert_allclose(np.asarray(got[1]), rows if got[1].shape == rows.shape else rows[own], 1e-8, 1e-10)
            for key, value in reference.state_dict().items():
                assert_allclose(state[key] * 1.0, value * 1.0, 1e-8, 1e-10, err_msg=key)
        except AssertionError as error:
            problems.append(f"shards {cuts}: {error}")
        for problem in WORLD.allreduce(problems):
            lines = [move.__code__.co_firstlineno for move in ours.moves + ours.ends]
            raise AssertionError(f"seed {seed}, the moves at lines {lines}, {problem}")
    return "exact"


def hunt(seeds, backend):
    return Counter(outcome_of(seed, backend) for seed in seeds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--graphs", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--backend", choices=["numpy", "compiled"], default="numpy")
    options, counts = parser.parse_args(), Counter(wrong=0)
    for seed in range(options.first, options.first + options.graphs):
        try:
            counts += hunt([seed], {"backend": options.backend})
        except (AssertionError, mg.MinigraphError) as error:
            counts["wrong"] += 1
            if WORLD.rank == 0:
                print(f"seed {seed}: {error!r:.700}", flush=True)
    if WORLD.rank == 0:
        print(dict(counts))
    sys.exit(counts["wrong"] > 0)
