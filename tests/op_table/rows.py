"""What a row is, and short ways to write one."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import minigraph as mg
from minigraph import losses
from tests import references as ref

N = "N"
BATCH = 5  # like the widths below, no multiple of any vector


class Input(NamedTuple):
    shape: tuple
    draw: Callable = lambda random, shape: random.normal(size=shape)
    dtype: str | None = None  # None for the dtype under test
    differentiable: bool = True


def between(low, high, *shape):
    return Input(shape, lambda random, sizes: random.uniform(low, high, sizes))


def whole(low, high, *shape, dtype="int32"):
    return Input(shape, lambda random, sizes: random.integers(low, high, sizes), dtype, False)


def flags(*shape):
    return whole(0, 2, *shape, dtype="bool")


def weights(*shape):
    """A real mask, of which a third is 0."""
    return Input(shape, lambda random, sizes: random.choice([0, 0.5, 2], sizes), None, False)


def distribution(*shape):
    return Input(shape, lambda random, sizes: ref.softmax(random.normal(size=sizes)))


class Built(NamedTuple):
    output: mg.Node
    inputs: list  # placeholders, in the row's order
    wrt: list  # those that the output has a gradient by
    feeds: dict


@dataclass
class Row:
    name: str
    op: Callable
    reference: Callable
    inputs: list
    dtypes: tuple  # besides float32, those that every backend is tried in
    differentiable: bool
    takes_empty: bool
    needs_shapes: bool  # cannot be built on placeholders of unknown size
    training: bool  # the reference describes training mode

    def build(self, dtype="float32", batch=BATCH, shapes="known"):
        """`shapes` is what the placeholders declare: "known", "batch" (N is None), "rank" (all None) or "none"."""
        random = np.random.default_rng(zlib.crc32(self.name.encode()))
        feeds = {}
        with mg.scope(self.name):
            for number, spec in enumerate(self.inputs):
                sizes = tuple(batch if size == N else size for size in spec.shape)
                declared = {
                    "known": sizes,
                    "batch": tuple(None if size == N else size for size in spec.shape),
                    "rank": (None,) * len(sizes),
                    "none": None,
                }["known" if self.needs_shapes and N not in spec.shape else shapes]
                node = mg.placeholder(f"x{number}", declared, spec.dtype or dtype)
                value = np.asarray(spec.draw(random, sizes))
                stretch = 4 if spec.dtype is None and node.dtype.kind == "i" else 1
                feeds[node] = np.asarray(value * stretch).astype(node.dtype)
            output = self.op(*feeds)
        wrt = [node for node, spec in zip(feeds, self.inputs) if spec.differentiable]
        return Built(output, list(feeds), wrt if self.differentiable and output.dtype.kind == "f" else [], feeds)


def row(name, op, reference, *inputs, dtypes=(), differentiable=True, empty=True, needs_shapes=False, training=False):
    inputs = [each if isinstance(each, Input) else Input(each) for each in inputs]
    return Row(name, op, reference or op, inputs, dtypes, differentiable, empty, needs_shapes, training)


def same(name, *inputs, dtypes=(), empty=True, **options):
    """A function with NumPy's name and arguments."""
    label = name + "".join(f" {key}={value}" for key, value in options.items())
    ours, theirs = (lambda *x, m=module: getattr(m, name)(*x, **options) for module in (mg, np))
    return row(label, ours, theirs, *inputs, dtypes=dtypes, empty=empty)


def like(module, name, *inputs, keywords=(), note="", dtypes=(), empty=True, **options):
    """A function that tests/references.py also has. The last inputs are passed by `keywords`."""

    def calling(owner):
        first = len(inputs) - len(keywords)
        return lambda *x: getattr(owner, name)(*x[:first], **dict(zip(keywords, x[first:])), **options)

    label = " ".join([name, *keywords, *(f"{key}={value}" for key, value in options.items()), note]).strip()
    return row(label, calling(module), calling(ref), *inputs, dtypes=dtypes, empty=empty)


def op(name, *inputs, **options):
    return like(mg, name, *inputs, **options)


def loss(name, *inputs, **options):
    return like(losses, name, *inputs, **options)


FLOATS = ("float64", "float16")
ALL = (*FLOATS, "int32", "int64")
X, CUBE, IMAGES = (N, 19), (N, 3, 7), (N, 2, 7, 6)
POSITIVE, PROBABILITY, LABELS = between(0.5, 2, *X), between(0.05, 0.95, *X), whole(0, 19, N)
