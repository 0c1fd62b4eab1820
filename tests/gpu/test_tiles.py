"""Attention and convolutions in tiles, against PyTorch, and the memory that this saves."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import minigraph as mg
from minigraph.compiler.plan import Nested
from minigraph.gpu import tiles
from tests.gpu.helpers import on_gpu, on_numpy, placeholders_for
from tests.gpu.plans import plan_for

MIB = 2**20


@pytest.fixture(params=[600, 12_000], ids=["rows", "items"])
def small_tiles(request, monkeypatch):
    """A tile is then some rows of one head or image, or several whole ones."""
    monkeypatch.setattr(tiles, "TILE_BYTES", request.param)


def value_and_gradients(ours, inputs):
    y = ours(*inputs)
    return [y, *mg.gradients(mg.sin(y).sum(), inputs)]


def compare(ours, theirs, shapes, random):
    feeds = placeholders_for(**{f"x{i}": random.normal(size=shape) for i, shape in enumerate(shapes)})
    nodes = value_and_gradients(ours, list(feeds))
    assert any(isinstance(stage, Nested) for stage in plan_for(nodes).stages)
    tensors = [torch.tensor(x, requires_grad=True) for x in feeds.values()]
    y = theirs(*tensors)
    for got, right in zip(
        on_gpu(nodes, feeds), [y.detach(), *torch.autograd.grad(y.sin().sum(), tensors)], strict=True
    ):
        np.testing.assert_allclose(got, right.numpy(), 1e-10, 1e-11)


@pytest.mark.gpu
@pytest.mark.parametrize("mask_shape", [None, (5, 1, 1, 19), (17, 19)])
def test_attention(mask_shape, small_tiles, random):
    """Without a mask it is causal. The heads share their keys and values."""
    shown = None if mask_shape is None else random.random(mask_shape) < 0.7

    def theirs(q, k, v):
        mask = None if shown is None else torch.tensor(shown)
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=shown is None)

    shapes = [(5, 3, 17, 4), (5, 1, 19, 4), (5, 1, 19, 6)]
    compare(lambda q, k, v: mg.attention(q, k, v, shown, shown is None), theirs, shapes, random)


@pytest.mark.gpu
def test_a_tile_hides_the_nans_that_the_formula_hides(small_tiles, random):
    q, k, v = random.normal(size=(3, 5, 3, 17, 4))
    shown = np.ones((17, 17), bool)
    shown[16], shown[:, 3] = False, False
    q[..., 16, :], k[..., 3, :], v[..., 3, :] = np.nan, np.inf, np.nan
    feeds = placeholders_for(q=q, k=k, v=v)
    nodes = value_and_gradients(lambda *x: mg.attention(*x, shown), list(feeds))
    for got, right in zip(on_gpu(nodes, feeds), on_numpy(nodes, feeds)):
        np.testing.assert_allclose(got, right, 1e-10, 1e-11, equal_nan=False)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "images", "filters", "options"),
    [
        ("conv2d", (11, 2, 7, 5), (3, 2, 3, 3), {"padding": 1}),
        ("conv2d", (23, 2, 11, 8), (3, 2, 3, 2), {"stride": (2, 3), "padding": (2, 0)}),
        ("conv2d", (13, 4, 11, 7), (6, 2, 3, 2), {"stride": 2, "dilation": 2, "groups": 2, "padding": 1}),
        ("conv1d", (13, 3, 41), (2, 3, 5), {"stride": 2}),
        ("conv3d", (9, 2, 5, 4, 4), (3, 2, 2, 2, 3), {"padding": (1, 0, 1)}),
        ("conv_transpose2d", (13, 3, 5, 4), (3, 2, 3, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
    ],
)
def test_convolutions(name, images, filters, options, small_tiles, random):
    ours, theirs = (lambda x, w, module=module: getattr(module, name)(x, w, **options) for module in (mg, F))
    compare(ours, theirs, [images, filters], random)


def attending(length):
    inputs = [mg.placeholder(name, (8, 12, length, 64)) for name in "qkv"]
    return value_and_gradients(lambda *x: mg.attention(*x, causal=True), inputs)


def convolving(images):
    inputs = [mg.placeholder("x", (images, 64, 56, 56)), mg.placeholder("w", (64, 64, 3, 3))]
    return value_and_gradients(lambda x, w: mg.conv2d(x, w, padding=1), inputs)


@pytest.mark.parametrize(
    ("build", "size"), [(attending, 1024), (attending, 10_240), (convolving, 64), (convolving, 640)]
)
def test_memory_is_a_few_tiles_and_a_few_results(build, size):
    nodes = build(size)
    assert plan_for(nodes).arena_bytes <= 4 * tiles.TILE_BYTES + 5 * 4 * np.prod(nodes[0].shape)
