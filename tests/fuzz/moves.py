"""The moves that a random graph is made of. Each adds a term or a few, spelled in minigraph and in PyTorch."""

import torch
import torch.nn.functional as F

import minigraph as mg
from tests.fuzz.terms import require

MOVES = {}
WEIGHTED = []  # each move's name, as often as it should come up


def move(weight):
    def register(function):
        MOVES[function.__name__] = function
        WEIGHTED.extend([function.__name__] * weight)
        return function

    return register


def floats(g, x):
    """x, as a float if it is none."""
    return x if x.is_float else g.apply(lambda x: x.astype("float32"), torch.clone, x)


def _axis(r, x):
    return r.randrange(-x.rank, x.rank)


def _with(sizes, axis, size):
    sizes = list(sizes)
    sizes[axis] = size
    return sizes


UNARY = [
    *((getattr(mg, name), getattr(torch, name)) for name in ("tanh", "sigmoid", "relu", "abs", "square", "sign")),
    *((getattr(mg, name), getattr(torch, name)) for name in ("exp", "log", "sqrt", "erf", "log1p", "expm1")),
    (mg.softplus, lambda x: torch.logaddexp(x, torch.zeros_like(x))),
    (mg.stop_gradient, torch.detach),
    (mg.ones_like, torch.ones_like),
    (mg.zeros_like, torch.zeros_like),
    (lambda x: mg.sin(mg.tanh(x) * 4), lambda x: torch.sin(torch.tanh(x) * 4)),
    (lambda x: mg.rsqrt(x * x + 1), lambda x: torch.rsqrt(x * x + 1)),
    (lambda x: mg.log(mg.sigmoid(x)), F.logsigmoid),
    *((f, None) for f in (lambda x: -x, lambda x: x + 0, lambda x: 1 * x, lambda x: x * 0, lambda x: 2 - x)),
    *((f, None) for f in (lambda x: x * -0.5, lambda x: x / 4, lambda x: x**2.0, lambda x: x**3.0, lambda x: x**-1.0)),
]
BINARY = [
    *((f, None) for f in [lambda x, y: x + y, lambda x, y: x * y, lambda x, y: x - y] * 2),
    (lambda x, y: x / y, None),
    (lambda x, y: x / (y * y + 1), None),
    (mg.maximum, torch.maximum),
    (mg.minimum, torch.minimum),
    (lambda x, y: mg.where(x > y, x, -y), lambda x, y: torch.where(x > y, x, -y)),
    (lambda x, y: mg.where(y <= 0, 1.0, x), lambda x, y: torch.where(y <= 0, 1.0, x)),
]


@move(5)
def unary(g, r):
    g.apply(*r.choice(UNARY), g.pick())


@move(9)
def binary(g, r):
    x = g.pick()
    g.apply(*r.choice(BINARY), *r.sample([x, g.partner(x)], 2))


@move(2)
def discrete(g, r):
    """What has no twin in float64: casts, comparisons and integer results."""
    require(g.kind == "mixed")
    x, dtype = g.pick(), r.choice(["float16", "float32", "float64", "int32", "int64", "bool"])
    choice = r.randrange(4)
    if choice == 0:
        g.apply(
            r.choice([mg.equal, lambda x, y: x < y, lambda x, y: x // y, lambda x, y: x % y]),
            torch.add,
            x,
            g.partner(x),
        )
    elif choice == 1 and x.rank:
        axis = _axis(r, x)
        g.apply(lambda x: mg.argmax(x, axis), lambda x: x.argmax(axis), x)
    elif dtype.startswith("int") and x.is_float:  # no integer stands for NaN
        g.apply(lambda x: mg.where(mg.abs(x) < 1000, x, 0).astype(dtype), torch.clone, x)
    else:
        g.apply(lambda x: x.astype(dtype), torch.clone, x)


@move(7)
def reduce(g, r):
    x = g.pick(range(1, 6))
    axes, keep = tuple(r.sample(range(x.rank), r.choice([1, r.randint(1, x.rank)]))), r.random() < 0.6

    def product(x, axes, keepdim):
        for axis in sorted(axes, reverse=True):
            x = x.prod(axis, keepdim)
        return x

    ours, theirs = r.choice(
        [(mg.sum, torch.sum)] * 3
        + [(mg.mean, torch.mean), (mg.max, torch.amax), (mg.min, torch.amin), (mg.logsumexp, torch.logsumexp)]
        + [(mg.prod, product)]
    )
    if ours is mg.prod:  # whether a long product overflows depends on its order
        require(all(twin.numel() <= 16 * max(1, twin.sum(axes).numel()) for twin in x.twins))
    y = g.apply(lambda x: ours(x, axes, keepdims=keep), lambda x: theirs(x, axes, keepdim=keep), x)
    if keep and r.random() < 0.5:
        g.apply(*r.choice(BINARY), x, y)


@move(2)
def along_axis(g, r):
    x = g.pick(range(1, 6))
    axis, name = _axis(r, x), r.choice(["softmax", "log_softmax", "cumsum"])
    g.apply(lambda x: getattr(mg, name)(x, axis), lambda x: getattr(torch, name)(x, axis), x)


@move(3)
def transpose(g, r):
    x = g.pick(range(2, 6))
    order = r.sample(range(x.rank), x.rank)
    g.apply(lambda x: mg.transpose(x, order), lambda x: x.permute(order), x)


@move(4)
def index(g, r):
    x = g.pick(range(1, 6))

    def part(size):
        if min(size) > 0 and r.random() < 0.15:
            return r.randrange(-min(size), min(size))
        step = r.choice([1, 1, 1, 2, 3, -1, -1, -2])
        ends = [r.choice([None, None, 1, min(size) // 2]), r.choice([None, None, -1])]
        return slice(*ends[:: 1 if step > 0 else -1], step) if r.random() < 0.7 else slice(None)

    key = tuple(map(part, x.sizes))

    def theirs(x):
        for axis, item in reversed(list(enumerate(key))):
            chosen = range(x.shape[axis])[item]
            is_one = isinstance(item, int)
            x = x.select(axis, chosen) if is_one else x.index_select(axis, torch.tensor(chosen, dtype=torch.int64))
        return x

    g.apply(lambda x: x[key], theirs, x)


@move(3)
def reshape(g, r):
    x = g.pick()
    if r.random() < 0.3:
        axis = r.randint(0, x.rank)
        g.apply(lambda x: mg.expand_dims(x, axis), lambda x: x.unsqueeze(axis), x)
        return
    counts, shape = [twin.numel() for twin in x.twins], [-1]
    for size in r.sample([1, 2, 3, 4, 5, 16, 17, *(size[0] for size in x.sizes)], r.randint(0, 4)):
        if size and all(count % size == 0 for count in counts):
            counts = [count // size for count in counts]
            shape.insert(r.randint(0, len(shape)), size)
    g.apply(lambda x: x.reshape(shape), None, x)


@move(2)
def broadcast(g, r):
    x = g.pick()
    wider = [g.size(False)[0] if size == g.fixed(1) else None for size in x.sizes]
    front = [r.choice([1, 2, 3, 17])] * r.randint(0, 1)

    def shape(size_of):
        return front + [size_of(axis) if size is None else size for axis, size in enumerate(wider)]

    g.apply(lambda x: mg.broadcast_to(x, shape(lambda axis: mg.size(x, axis))), lambda x: x.expand(shape(x.size)), x)


@move(2)
def join(g, r):
    x = g.pick(range(1, 6))
    axis, choice = _axis(r, x), r.randrange(4)
    if choice == 0:
        widths, fill = [(r.randint(0, 2), r.randint(0, 1)) for _ in x.sizes], r.choice([0, 0, 1])
        flat = [width for pair in reversed(widths) for width in pair]
        g.apply(lambda x: mg.pad(x, widths, constant_values=fill), lambda x: F.pad(x, flat, value=fill), x)
    elif choice == 1:
        g.apply(lambda *xs: mg.stack(xs, axis), lambda *xs: torch.stack(xs, axis), x, g.shaped(x.sizes))
    else:
        others = [g.shaped(_with(x.sizes, axis, r.choice([x.sizes[axis], g.size()]))) for _ in range(choice - 1)]
        g.apply(lambda *xs: mg.concatenate(xs, axis), lambda *xs: torch.cat(xs, axis), x, *others)


@move(2)
def take(g, r):
    x = g.pick(range(1, 5))
    axis = r.randrange(x.rank)
    if r.random() < 0.5:
        at = g.indices([g.size() for _ in range(r.choice([0, 1, 1]))], x.sizes[axis], negative=True)
        g.apply(lambda x, at: mg.take(x, at, axis), lambda x, at: x[(slice(None),) * axis + (at,)], x, at)
    else:
        at = g.indices(_with(x.sizes, axis, g.fixed(r.choice([1, 1, 3]))), x.sizes[axis])
        g.apply(lambda x, at: mg.take_along_axis(x, at, axis), lambda x, at: x.gather(axis, at), x, at)


@move(1)
def embed(g, r):
    table, sparse = g.leaf([g.size(False), g.size(False)], variable=True), r.random() < 0.7
    ids = g.indices([g.size()], table.sizes[0])
    g.apply(lambda table, ids: mg.embedding(table, ids, sparse), lambda table, ids: table[ids], table, ids)


@move(4)
def matmul(g, r):
    x = g.pick(range(1, 6))
    batch = g.broadcastable(x.sizes[:-2]) if r.random() < 0.6 else []
    on_left, transposed = r.random() < 0.6, r.random() < 0.4
    depth = x.sizes[-1 if on_left or x.rank == 1 else -2]
    sizes = [depth, r.choice([g.size(), g.size(), *x.sizes[-2:]])][:: 1 if on_left != transposed else -1]
    y = g.shaped([*batch, *sizes])
    if transposed:
        order = [*range(len(batch)), len(batch) + 1, len(batch)]
        y = g.apply(lambda y: mg.transpose(y, order), lambda y: y.permute(order), y)
    g.apply(lambda a, b: a @ b, None, *((x, y) if on_left else (y, x)))


@move(3)
def assign(g, r):
    """Sets a variable, preferably one that the graph reads, to a term or to a view of some variable."""
    variables = [term for term in g.terms if isinstance(term.node, mg.Variable) and term.node not in g.updates]
    target = r.choice(variables) if variables else g.leaf([g.size(False)] * r.randint(0, 2), variable=True)
    value = g.shaped(target.sizes)
    if value.rank and r.random() < 0.4:
        is_square = value.rank == 2 and value.sizes[0] == value.sizes[1]
        value = g.apply(*((lambda x: x.T, None) if is_square else (lambda x: x[::-1], lambda x: x.flip(0))), value)
    if r.random() < 0.6:
        value = g.apply(*r.choice(BINARY), value, g.shaped(g.broadcastable(target.sizes)))
    require(value.sizes == target.sizes and (target.is_float or not value.is_float))
    g.updates[target.node] = mg.assign(target.node, value.node)
    g.used.add(value)
