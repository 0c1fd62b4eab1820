"""A graph under construction, together with the same computation in PyTorch for each of its runs."""

import math
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

import minigraph as mg
from tests.fuzz.sizes import any_size, changing

MAX_ELEMENTS = 40_000
DTYPES = ["float32"] * 6 + ["float64", "float64", "float16", "int32", "int64", "bool"]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0]


class Unfit(Exception):
    """The chosen op does not apply to the chosen operands."""


def require(condition):
    if not condition:
        raise Unfit


class Term:
    """A node and its float64 twin in each run. Outside exact graphs, the twins only tell the shapes."""

    def __init__(self, node, twins):
        self.node, self.twins = node, twins
        self.sizes = list(zip(*(twin.shape for twin in twins)))  # for each axis, its size in each run
        self.rank = len(self.sizes)
        self.bounds = None  # for indices: their limit in each run, and whether they may be negative

    @property
    def is_float(self):
        return self.node.dtype.kind == "f"


class Step(NamedTuple):
    """How some terms were made, so that a body can make them again. Both functions return a list."""

    ours: Callable
    theirs: Callable
    operands: tuple[Term, ...]
    results: list[Term]


class Graph:
    """`kind` is "exact" (finite float64, so PyTorch is a reference), "float32" or "mixed"."""

    def __init__(self, kind, runs, has_specials, random, inner_moves):
        self.kind, self.runs, self.has_specials, self.random = kind, runs, has_specials, random
        self.terms, self.leaves, self.used = [], [], set()
        self.feeds = [{} for _ in range(runs)]
        self.outputs, self.updates = [], {}
        self.is_finite = True
        self.axes = []  # the sizes drawn so far
        self.inner_moves, self.steps, self.depth = inner_moves, [], 0  # for bodies
        self.positions = ()  # where PyTorch is in each of the loops that it is running

    def fixed(self, size):
        return (size,) * self.runs

    def size(self, may_vary=True):
        """The size of a new axis in each run."""
        varies = may_vary and self.random.random() < 0.4
        self.axes.append(changing(self.random, self.runs, self.axes) if varies else self.fixed(any_size(self.random)))
        return self.axes[-1]

    def _numbers(self, shape, dtype):
        numbers = np.random.default_rng(self.random.getrandbits(32))
        array = np.array(numbers.normal(size=shape))
        if self.random.random() < 0.25 or np.dtype(dtype).kind != "f":
            array = np.array(np.round(2 * array))  # with ties and zeros
        if self.has_specials and np.dtype(dtype).kind == "f" and array.size and self.random.random() < 0.4:
            array.flat[numbers.integers(array.size, size=2)] = self.random.choice(SPECIAL)
        return array.astype(dtype)

    def leaf(self, sizes, variable=False, dtype=None):
        """A new placeholder, variable or constant."""
        shapes = [tuple(size[run] for size in sizes) for run in range(self.runs)]
        require(max(map(math.prod, shapes)) <= MAX_ELEMENTS)
        dtype = dtype or {"exact": "float64", "float32": "float32"}.get(self.kind) or self.random.choice(DTYPES)
        role = "variable" if variable else self.random.choices(["feed", "variable", "constant"], [5, 4, 1])[0]
        if role == "feed" or len(set(shapes)) > 1:
            term = self.fed([self._numbers(shape, dtype) for shape in shapes])
        else:
            array = self._numbers(shapes[0], dtype)
            if role == "variable":
                node = mg.Variable("v", array, dtype=dtype, trainable=array.dtype.kind == "f")
            else:
                node = mg.constant(array, dtype)
            term = Term(node, [torch.tensor(array.astype("float64")) for _ in shapes])
        if role != "constant" and term.is_float:
            for twin in term.twins:
                twin.requires_grad_(self.kind == "exact")
            self.leaves.append(term)
        self.terms.append(term)
        return term

    def fed(self, arrays, twin_dtype="float64"):
        sizes = zip(*(array.shape for array in arrays))
        shape = tuple(size[0] if len(set(size)) == 1 and self.random.random() < 0.9 else None for size in sizes)
        node = mg.placeholder("x", shape if self.random.random() < 0.93 else None, arrays[0].dtype)
        for feeds, array in zip(self.feeds, arrays):
            feeds[node] = array
        return Term(node, [torch.tensor(array.astype(twin_dtype)) for array in arrays])

    def indices(self, sizes, limits, negative=False):
        require(min(limits) > 0)
        numbers, dtype = np.random.default_rng(self.random.getrandbits(32)), self.random.choice(["int32", "int64"])
        arrays = [
            np.array(numbers.integers(-limit * negative, limit, [size[run] for size in sizes]), dtype)
            for run, limit in enumerate(limits)
        ]
        term = self.fed(arrays, "int64")
        term.bounds = limits, negative
        return term

    def pick(self, ranks=range(6)):
        """An operand: mostly a recent term, so that graphs are deep, and otherwise any, so that nodes are shared."""
        fitting = [term for term in self.terms if term.rank in ranks]
        if not fitting or self.random.random() < 0.05:
            return self.leaf(
                [self.size() for _ in range(self.random.choice([r for r in (0, 1, 2, 2, 2, 3, 3, 4) if r in ranks]))]
            )
        return fitting[-1] if self.random.random() < 0.6 else self.random.choice(fitting)

    def shaped(self, sizes):
        fitting = [term for term in self.terms if term.sizes == list(sizes)]
        return self.random.choice(fitting) if fitting and self.random.random() < 0.6 else self.leaf(sizes)

    def broadcastable(self, sizes):
        """Sizes that broadcast with these."""
        one, random = self.fixed(1), self.random
        sizes = [self.size() if size == one and random.random() < 0.3 else size for size in sizes]
        sizes = [one if random.random() < 0.25 else size for size in sizes]
        return sizes[random.randint(0, len(sizes)) :] if random.random() < 0.3 else sizes

    def partner(self, term):
        def fits(other):
            pairs = zip(reversed(term.sizes), reversed(other.sizes))
            return all(a == b or self.fixed(1) in (a, b) for a, b in pairs) and _joint(term, other) <= MAX_ELEMENTS

        if self.random.random() < 0.6:
            return self.random.choice([other for other in self.terms if fits(other)] or [term])
        return self.leaf(self.broadcastable(term.sizes))

    def apply(self, ours, theirs, *operands):
        """Add a term. Without `theirs`, both frameworks spell it alike."""
        return self.apply_all(lambda *xs: [ours(*xs)], lambda *xs: [(theirs or ours)(*xs)], *operands)[0]

    def apply_all(self, ours, theirs, *operands):
        """Add several terms. What PyTorch refuses is left out; what only minigraph refuses is a finding."""
        try:
            by_run = [self.by_pytorch(theirs, [x.twins[run] for x in operands]) for run in range(self.runs)]
        except (RuntimeError, IndexError):
            raise Unfit from None
        require(all(twin.numel() <= MAX_ELEMENTS and twin.dim() <= 5 for twins in by_run for twin in twins))
        nodes = ours(*(x.node for x in operands))
        terms = [Term(node, list(twins)) for node, twins in zip(nodes, zip(*by_run), strict=True)]
        self.used.update(operands)
        self.terms += terms
        self.steps.append(Step(ours, theirs, operands, terms))
        return terms

    def by_pytorch(self, function, tensors):
        results = [x.double() for x in function(*tensors)]
        self.is_finite = self.is_finite and self.kind == "exact" and all(x.isfinite().all() for x in results)
        return results

    @contextmanager
    def values_ignored(self):
        """For computations on made-up values, which only tell shapes."""
        is_finite, self.is_finite = self.is_finite, False
        try:
            yield
        finally:
            self.is_finite = is_finite


def _joint(a, b):
    return max(math.prod(np.broadcast_shapes(x.shape, y.shape)) for x, y in zip(a.twins, b.twins))
