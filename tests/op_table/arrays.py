"""The rest of the Array API, updates, sorting, linear algebra and sparse products, against NumPy and SciPy."""

import numpy as np
import scipy.linalg
import scipy.sparse

import minigraph as mg
from tests.op_table.rows import (
    ALL,
    CUBE,
    FLOATS,
    IMAGES,
    POSITIVE,
    Input,
    N,
    X,
    between,
    flags,
    row,
    same,
    whole,
)

WHOLE, INTEGERS = whole(-40, 40, *X), ("int32", "int64")
UNIT, SQUARES = between(-0.9, 0.9, *X), (N, 4, 4)
SPARSE = scipy.sparse.random(6, 19, 0.3, "csr", random_state=0)


def both(name, function, *inputs, **options):
    """A function of a namespace, which is minigraph or NumPy, and the inputs."""
    return row(name, lambda *x: function(mg, *x), lambda *x: function(np, *x), *inputs, **options)


def operator(name):
    return lambda xp, *x: getattr(xp, name)(*x)


def renamed(name, theirs, *inputs, **options):
    return row(name, lambda *x: getattr(mg, name)(*x), theirs, *inputs, **options)


def at(how, key, name, *inputs, **options):
    """`key` gets the inputs after x and the values."""

    def by_numpy(x, values, *indices):
        x = x.copy()
        {"set": np.ndarray.__setitem__, "add": np.add.at, "max": np.maximum.at, "min": np.minimum.at}[how](
            x, key(*indices), values
        )
        return x

    return row(f"at[{name}].{how}", lambda x, v, *i: getattr(x.at[key(*i)], how)(v), by_numpy, *inputs, **options)


def by_segment(x, ids):
    return np.array([x[ids == i].sum(0) for i in range(4)])


def positive(xp, x):
    return x @ xp.swapaxes(x, -1, -2) / 8 + np.eye(4)


def apart(xp, x):
    """Symmetric, with eigenvalues that keep their distance."""
    return (x + xp.swapaxes(x, -1, -2)) / 8 + np.diag([1, 3, 5, 7])


def eigenpairs(xp, x):
    values, vectors = xp.linalg.eigh(apart(xp, x))
    return xp.square(vectors) + values[:, None] / 8  # a vector's sign is free


def triangular(a, b, **options):
    return np.reshape([scipy.linalg.solve_triangular(x + 6 * np.eye(4), b, **options) for x in a], (len(a), *b.shape))


ROWS = [
    *(same(name, X, (19,)) for name in ["hypot", "copysign", "logaddexp"]),
    *(both(f"{name} by name", operator(name), X, POSITIVE) for name in ["add", "subtract", "multiply", "divide"]),
    *(both(f"{name} by name", operator(name), POSITIVE, X) for name in ["remainder", "power"]),
    *(both(f"{name} by name", operator(name), X) for name in ["negative", "positive"]),
    *(same(name, POSITIVE) for name in ["reciprocal", "log2", "log10"]),
    same("tan", UNIT),
    *(renamed(f"a{name}", getattr(np, f"arc{name}"), UNIT) for name in ["sin", "cos", "tanh"]),
    *(renamed(f"a{name}", getattr(np, f"arc{name}"), X) for name in ["tan", "sinh"]),
    renamed("acosh", np.arccosh, between(1.2, 9, *X)),
    renamed("atan2", np.arctan2, X, (19,)),
    *(
        renamed(name, getattr(np, name), between(-4, 4, *X), differentiable=False, dtypes=ALL)
        for name in ["floor", "ceil", "trunc", "round"]
    ),
    *(
        renamed(name, getattr(np, name), X, differentiable=False)
        for name in ["imag", "signbit", "isfinite", "isinf", "isnan"]
    ),
    both("round to tenths", lambda xp, x: xp.round(x, 1), X, differentiable=False),
    both("floor_divide by name", operator("floor_divide"), X, POSITIVE, differentiable=False),
    same("nextafter", X, Input((19,), differentiable=False)),
    *(both(f"{name} by name", operator(name), X, (19,)) for name in ["less", "less_equal", "greater", "greater_equal"]),
    *(same(f"logical_{name}", flags(*X), flags(19)) for name in ["and", "or", "xor"]),
    same("logical_not", flags(*X)),
    *(same(f"bitwise_{name}", WHOLE, whole(-9, 9, 19, dtype="int64")) for name in ["and", "or", "xor"]),
    renamed("bitwise_invert", np.invert, WHOLE),
    *(
        renamed(f"bitwise_{side}_shift", getattr(np, f"{side}_shift"), WHOLE, whole(-2, 70, 19))
        for side in ["left", "right"]
    ),
    row("astype as a function", lambda x: mg.astype(x, "float64"), lambda x: x, X),
    # Creation
    row("arange", lambda x: x * mg.arange(mg.size(x, 0))[:, None], lambda x: x * np.arange(len(x))[:, None], X),
    row(
        "arange in steps",
        lambda x: x.sum() + mg.arange(mg.size(x, 0), -2, -1.5),
        lambda x: x.sum() + np.arange(len(x), -2, -1.5),
        X,
    ),
    both("linspace", lambda xp, a, b: xp.linspace(a, b, 7), (), ()),
    both("eye", lambda xp, x: x * xp.eye(xp.size(x, 0), 19, k=2), X),
    both("zeros and ones", lambda xp, x: x * xp.ones((xp.size(x, 0), 1)) + xp.zeros(19), X),
    both("full", lambda xp, x: xp.full((2, 3), x) * xp.asarray(x) + xp.from_dlpack(np.ones(3)), ()),
    both("full_like", lambda xp, x, y: xp.full_like(x, y) * x, X, ()),
    both("meshgrid", lambda xp, x, y: xp.stack(xp.meshgrid(x, y)), (N,), (3,)),
    both("broadcast_arrays", lambda xp, x, y: xp.stack(xp.broadcast_arrays(x, y)), (N, 1), (3,)),
    same("tril", CUBE, k=1, dtypes=ALL),
    same("triu", X, k=-1),
    # Shapes
    same("flip", CUBE),
    same("flip", CUBE, axis=(0, -1)),
    same("roll", CUBE, shift=(2, -9), axis=(0, -1), dtypes=INTEGERS),
    same("roll", X, shift=3),
    same("repeat", CUBE, repeats=2, axis=1),
    same("repeat", CUBE, repeats=[2, 0, 1], axis=-2),
    both("tile", lambda xp, x: xp.tile(x, (2, 3)), CUBE),
    same("squeeze", (N, 1, 3, 1), axis=(1, -1)),
    same("moveaxis", IMAGES, source=(0, -1), destination=(2, 0)),
    same("swapaxes", CUBE, axis1=0, axis2=-1),
    renamed("matrix_transpose", lambda x: x.swapaxes(-1, -2), CUBE),
    row("unstack", lambda x: mg.unstack(x, 1)[2], lambda x: x[:, 2], (3, 4), needs_shapes=True),
    both("slice by sizes", lambda xp, x, table: x * table[1 : xp.size(x, 0) + 1, ..., -xp.size(x, 1) :], X, (64, 21)),
    same("diagonal", CUBE, offset=1, axis1=0, axis2=2),
    same("trace", CUBE, offset=-1, axis1=1, axis2=2),
    row("diag of a vector", lambda x: mg.diag(x, -1), lambda x: np.diag(x, -1), (4,), needs_shapes=True),
    # Statistics and products
    same("argmin", CUBE, axis=1, dtypes=ALL),
    same("std", CUBE, axis=(1, 2), ddof=1, dtypes=FLOATS),
    *(same(name, whole(0, 2, *CUBE), axis=1) for name in ["all", "any", "count_nonzero"]),
    row(
        "cumulative_sum",
        lambda x: mg.cumulative_sum(x, 0, include_initial=True),
        lambda x: np.pad(x.cumsum(0), [(1, 0), (0, 0)]),
        X,
    ),
    row("cumulative_prod", lambda x: mg.cumulative_prod(x, -1), lambda x: x.cumprod(-1), CUBE, dtypes=INTEGERS),
    same("diff", X, n=2, prepend=1),
    same("tensordot", CUBE, (7, 2, 3), axes=((1, 2), (2, 0))),
    renamed("vecdot", lambda x, y: (x * y).sum(-1), CUBE, (7,)),
    same("outer", (N,), (3,)),
    row("dot", lambda x, y: mg.dot(x, y), np.dot, (2, 3), (4, 3, 2), needs_shapes=True),
    # Sorting
    same("sort", X, dtypes=ALL),
    row("argsort", lambda x: mg.argsort(x, 0, descending=True), lambda x: np.argsort(-x, 0, "stable"), whole(0, 3, *X)),
    row("top_k", lambda x: mg.top_k(x, 3, 1)[0], lambda x: -np.sort(-x, 1)[:, :3], (N, 11, 2)),
    *(
        both(
            f"searchsorted {side}",
            lambda xp, x, y, side=side: xp.searchsorted(xp.sort(x), y, side),
            whole(-9, 9, 11),
            WHOLE,
        )
        for side in ["left", "right"]
    ),
    # Updates
    at("set", lambda i: (slice(None), i), ":, i", CUBE, (N, 4, 1), whole(-3, 3, 4), dtypes=ALL),
    at("set", lambda: (..., slice(1, None, 2)), "..., 1::2", CUBE, ()),
    at("add", lambda i, j: (i, j), "i, j", (4, 3), (N,), whole(0, 4, N), whole(0, 3, N), dtypes=ALL),
    at("max", lambda i: i, "i", (4, 19), X, whole(0, 4, N), dtypes=ALL),
    at("min", lambda i: (1, i), "1, i", (4, 3), (N,), whole(0, 3, N), dtypes=INTEGERS),
    row(
        "segment_sum",
        lambda x, ids: mg.segment_sum(x, ids, 4),
        by_segment,
        CUBE,
        whole(0, 4, N),
        dtypes=("float64", "int64"),
    ),
    row(
        "sparse_matmul",
        lambda x: mg.sparse_matmul(SPARSE, x),
        lambda x: SPARSE.toarray() @ x,
        (19, N),
        dtypes=("float64",),
    ),
    # Linear algebra
    both("cholesky", lambda xp, x: xp.linalg.cholesky(positive(xp, x)), SQUARES),
    both("solve", lambda xp, a, b: xp.linalg.solve(a + 6 * np.eye(4), b[None]), SQUARES, (4, 2)),
    both("solve with one matrix", lambda xp, a, b: xp.linalg.solve(a + 6 * np.eye(4), b), (4, 4), (N, 4, 2)),
    row(
        "solve_triangular",
        lambda a, b: mg.linalg.solve_triangular(a + 6 * np.eye(4), b, "T", True),
        lambda a, b: triangular(a, b, trans="T", lower=True),
        SQUARES,
        (4,),
    ),
    both("inv", lambda xp, a: xp.linalg.inv(a + 6 * np.eye(4)), SQUARES),
    both("slogdet", lambda xp, a: xp.multiply(*xp.linalg.slogdet(a + np.diag([6, -6, 6, 6]))), SQUARES),
    both("eigh", eigenpairs, SQUARES),
    both("norm", lambda xp, x: xp.linalg.norm(x), X, dtypes=FLOATS),
    *(
        both(f"norm {order} over {axis}", lambda xp, x, o=order, a=axis: xp.linalg.norm(x, o, a), CUBE, empty=False)
        for order, axis in [(3, 1), (np.inf, -1), (1, (2, 1)), (2, (1, 2))]
    ),
]
