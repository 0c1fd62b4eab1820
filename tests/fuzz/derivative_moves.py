"""Derivatives in the middle of a graph, so that loops, `vmap` and further derivatives pass through them."""

import torch

import minigraph as mg
from minigraph.ops.elementwise import Identity
from tests.fuzz.bodies import drawing_body
from tests.fuzz.moves import floats, move
from tests.fuzz.terms import require

MAX_JACOBIAN_SIDE = 24


def slopes_of(output, inputs, seed=None):
    """PyTorch's gradients, which are zero where it sees no connection."""
    if not all(x.requires_grad for x in [output, *inputs]):  # the inputs always do where values are compared
        return [torch.zeros_like(x) for x in inputs]
    return torch.autograd.grad(output, inputs, seed, create_graph=True, materialize_grads=True)


def _apart(x):
    """A copy, so that a derivative by it leaves out the other uses of x."""
    return x.clone() if x.requires_grad else x.detach().requires_grad_()


def _function_of(g, r, x):
    with drawing_body(g) as body:
        parameter = body.parameter(x)
        if r.random() < 0.5:
            g.apply(lambda x, y: x * y, None, parameter, g.partner(parameter))
        body.make_moves(r)
        body.results = [floats(g, g.terms[-1])]
    return body


@move(2)
def gradient(g, r):
    x, by_variable = floats(g, g.pick()), r.random() < 0.4
    if by_variable:  # in a vmap, that is one gradient for each sample by an outer variable
        x = g.leaf([size if len(set(size)) == 1 else g.fixed(1) for size in x.sizes], variable=True)
        require(x.is_float)
        g.terms.remove(x)  # the body must reach it by its parameter only
    body = _function_of(g, r, x)

    def ours(x, *captured):
        x = x if by_variable else Identity(x)
        return mg.gradients(mg.square(body.ours(x, *captured)[0]).sum(), [x], unconnected="zero")

    def theirs(x, *captured):
        x = _apart(x)
        return slopes_of(body.theirs(x, *captured)[0].square().sum(), [x])

    g.apply_all(ours, theirs, x, *body.captured)


@move(3)
def jvp(g, r):
    x = floats(g, g.pick())
    tangent, body = floats(g, g.shaped(x.sizes)), _function_of(g, r, x)

    def ours(x, tangent, *captured):
        x = Identity(x)
        return mg.jvp(body.ours(x, *captured)[0], [x], [tangent], unconnected="zero")

    def theirs(x, tangent, *captured):  # a gradient is linear in its seed, so its own gradient is J·t
        x = _apart(x)
        (y,) = body.theirs(x, *captured)
        seed = torch.ones_like(y, requires_grad=True)
        return slopes_of(slopes_of(y, [x], seed)[0], [seed], tangent)[0]

    g.apply(ours, theirs, x, tangent, *body.captured)


@move(2)
def jacobian(g, r):
    def is_small(term):
        return all(twin.numel() <= MAX_JACOBIAN_SIDE for twin in term.twins)

    x = floats(g, g.pick(range(3)))
    require(is_small(x))
    body = _function_of(g, r, x)
    require(is_small(body.results[0]))

    def ours(x, *captured):
        x = Identity(x)
        return mg.jacobian(body.ours(x, *captured)[0], x, unconnected="zero")

    def theirs(x, *captured):
        x = _apart(x)
        (y,) = body.theirs(x, *captured)
        rows = [slopes_of(element, [x])[0] for element in y.flatten()]
        return (torch.stack(rows) if rows else torch.zeros(0)).reshape(y.shape + x.shape)

    g.apply(ours, theirs, x, *body.captured)


class _DoubledSlope(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, slope):
        return 2 * slope


@move(2)
def custom_gradient(g, r):
    """The rule gives twice the true gradient, so it shows if the chain rule is used in its place."""
    x = floats(g, g.pick())
    body = _function_of(g, r, x)

    def doubled(*nodes):
        value = body.ours(*nodes)[0] * 1.5  # a node that no gradient reads, so second derivatives double only once

        def backward(slope):
            return [mg.gradients(value, [x], 2 * slope, "zero")[0] if x.dtype.kind == "f" else None for x in nodes]

        return value, backward

    g.apply(
        mg.custom_gradient(doubled),
        lambda *tensors: _DoubledSlope.apply(body.theirs(*tensors)[0] * 1.5),
        x,
        *body.captured,
    )
