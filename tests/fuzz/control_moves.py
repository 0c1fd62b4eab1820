"""Loops, branches and `vmap`. In PyTorch they are plain Python."""

import torch

import minigraph as mg
from tests.fuzz.bodies import drawing_body
from tests.fuzz.moves import floats, move
from tests.fuzz.sizes import changing


def _length(g, r):
    if r.random() < 0.5:
        return g.fixed(r.choice([0, 1, 2, 2, 3, 3, 4]))
    return changing(r, g.runs, g.axes, most=5)


def _sequence(g, r):
    """A term with a short axis, and that axis."""
    x = g.pick(range(1, 5))
    short = [axis for axis, size in enumerate(x.sizes) if max(size) <= 7]
    if short and r.random() < 0.7:
        return x, r.choice(short)
    return g.leaf([_length(g, r), *x.sizes[1:]]), 0


def _replacement(g, r, like, last):
    """A term that may stand for `like`, as the next carry does. It may be a parameter or an outer term as it is."""
    x = g.shaped(like.sizes)
    if r.random() < 0.7:
        last = floats(g, last)
        if last.sizes != like.sizes:
            last = g.apply(lambda x: x.sum() / 8, None, last)
        x = g.apply(lambda x, y: mg.tanh(x * 0.5 + y), lambda x, y: torch.tanh(x * 0.5 + y), floats(g, x), last)
    dtype = like.node.dtype
    return x if x.node.dtype == dtype else g.apply(lambda x: x.astype(dtype), torch.clone, x)


def _more_sequences(g, r, body, length):
    """Let some of what the body captured differ from step to step, such as labels or filters."""
    sequences = []
    for term in list(body.captured):
        if isinstance(term.node, mg.Variable) or term.rank > 4 or r.random() < 0.6:
            continue
        sizes = [length, *term.sizes]
        sequences.append(g.indices(sizes, *term.bounds) if term.bounds else g.leaf(sizes, dtype=term.node.dtype))
        body.captured.remove(term)
        body.parameters.append(term)
    return sequences


def _stacked(g, rows, step_on_zeros):
    """Each of the steps' results, stacked. With no steps, a trial step tells the shapes."""
    if rows:
        return [torch.stack(column) for column in zip(*rows)]
    with g.values_ignored():
        return [torch.zeros(0, *y.shape) for y in step_on_zeros()]


def _zero_rows(sequences):
    return [x.new_zeros(x.shape[1:]) for x in sequences]


def _is_positive(x):
    return x.sum() > 0.1  # a sum of whole numbers is never near this


def _drop_some(g, r, results):
    """A result that nothing uses is pruned from the body."""
    g.used.update(term for term in results[:-1] if r.random() < 0.3)


@move(4)
def scan(g, r):
    x, axis = _sequence(g, r)
    if axis:
        order = [axis, *(other for other in range(x.rank) if other != axis)]
        x = g.apply(lambda x: mg.transpose(x, order), lambda x: x.permute(order), x)
    firsts = [floats(g, g.shaped(x.sizes[1:]) if r.random() < 0.6 else g.pick()) for _ in range(r.choice([0, 1, 1, 2]))]
    with drawing_body(g) as body:
        carries = [body.parameter(first) for first in firsts]
        row = body.parameter(x, 0)
        if carries and carries[0].sizes == row.sizes:
            g.apply(lambda a, b: a * b + a, None, carries[0], row)
        body.make_moves(r)
        last = g.terms[-1]
        ys = [last, g.pick()][: r.randint(0 if carries else 1, 2)]
        body.results = [_replacement(g, r, carry, last) for carry in carries] + ys
    sequences = [x, *_more_sequences(g, r, body, x.sizes[0])]
    count, end, reverse = len(firsts), len(firsts) + len(sequences), r.random() < 0.3

    def ours(*nodes):
        def step(carry, rows):
            results = body.ours(*carry, *rows, *nodes[end:])
            return results[:count], results[count:]

        carry, ys = mg.scan(step, list(nodes[:count]), list(nodes[count:end]), reverse=reverse)
        return [*carry, *ys]

    def theirs(*tensors):
        carry, xs, shared, ys = tensors[:count], tensors[count:end], tensors[end:], {}
        for i in range(len(xs[0]))[:: -1 if reverse else 1]:
            results = body.theirs(*carry, *(x[i] for x in xs), *shared, position=i)
            carry, ys[i] = results[:count], results[count:]
        rows = [ys[i] for i in sorted(ys)]
        return [*carry, *_stacked(g, rows, lambda: body.theirs(*carry, *_zero_rows(xs), *shared)[count:])]

    _drop_some(g, r, g.apply_all(ours, theirs, *firsts, *sequences, *body.captured))


@move(2)
def while_loop(g, r):
    firsts = [floats(g, g.pick()) for _ in range(r.randint(1, 2))]
    is_long = g.depth == 0 and r.random() < 0.15  # longer than the room that its gradient has at first
    limit, judge = g.indices([], g.fixed(24 if is_long else 4)), floats(g, g.pick())
    with drawing_body(g) as body:
        state = [body.parameter(first) for first in firsts]
        body.make_moves(r)
        last = g.terms[-1]
        body.results = [_replacement(g, r, each, last) for each in state]
    count, extra = len(firsts), r.randint(0, 1)  # with a step that values decide, the samples of a vmap stop apart

    def ours(limit, judge, *nodes):
        steps = limit + _is_positive(judge).astype(limit.dtype) if extra else limit
        return mg.while_loop(
            lambda state: state[0] < steps,
            lambda state: [state[0] + 1, *body.ours(*state[1:], *nodes[count:])],
            [0, *nodes[:count]],
        )[1:]

    def theirs(limit, judge, *tensors):
        state = tensors[:count]
        for i in range(int(limit) + extra * int(_is_positive(judge))):
            state = body.theirs(*state, *tensors[count:], position=i + 1)
        return state

    _drop_some(g, r, g.apply_all(ours, theirs, limit, judge, *firsts, *body.captured))


@move(3)
def cond(g, r):
    judge = floats(g, g.pick()) if r.random() < 0.6 else g.indices([], g.fixed(2))
    with drawing_body(g) as yes:
        yes.make_moves(r)
        yes.results = [floats(g, x) for x in [g.pick(), g.pick()][: r.randint(1, 2)]]
    with drawing_body(g) as no:
        no.make_moves(r)
        last = g.pick()
        no.results = [_replacement(g, r, like, last) for like in yes.results]
    count = len(yes.captured)

    def ours(judge, *nodes):
        return mg.cond(_is_positive(judge), lambda: yes.ours(*nodes[:count]), lambda: no.ours(*nodes[count:]))

    def theirs(judge, *tensors):
        return yes.theirs(*tensors[:count]) if _is_positive(judge) else no.theirs(*tensors[count:])

    _drop_some(g, r, g.apply_all(ours, theirs, judge, *yes.captured, *no.captured))


@move(4)
def vmap(g, r):
    x, axis = _sequence(g, r)
    with drawing_body(g) as body:
        body.parameter(x, axis)
        body.make_moves(r)
        if r.random() < 0.3:
            body.make_moves(r, ["gradient"])
        body.results = [g.terms[-1], g.pick()][: r.randint(1, 2)]
    others = _more_sequences(g, r, body, x.sizes[axis])
    count, out_axis = len(others), r.choice([0, 0, -1])

    def ours(x, *nodes):
        mapped = mg.vmap(lambda *samples: body.ours(*samples, *nodes[count:]), (axis, *[0] * count), out_axis)
        return mapped(x, *nodes[:count])

    def theirs(x, *tensors):
        xs, shared = [x.movedim(axis, 0), *tensors[:count]], tensors[count:]
        rows = [body.theirs(*(x[i] for x in xs), *shared, position=i) for i in range(len(xs[0]))]
        return [y.movedim(0, out_axis) for y in _stacked(g, rows, lambda: body.theirs(*_zero_rows(xs), *shared))]

    _drop_some(g, r, g.apply_all(ours, theirs, x, *others, *body.captured))


@move(2)
def recompute(g, r):
    x = g.pick()
    with drawing_body(g) as body:
        body.parameter(x)
        body.make_moves(r)
        body.results = [g.terms[-1], g.pick()][: r.randint(1, 2)]
    _drop_some(g, r, g.apply_all(mg.recompute(body.ours), body.theirs, x, *body.captured))
