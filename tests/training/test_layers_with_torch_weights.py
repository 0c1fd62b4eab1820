"""Layers that load the state of PyTorch's, and then give its values and gradients."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import minigraph as mg
from minigraph import layers
from minigraph.graph.trees import leaves


def check(executor, ours, theirs, runs, call_ours=None, call_theirs=None):
    """Each run has a shape for each input. Sizes that differ between the runs are declared None."""
    torch.manual_seed(0)
    for parameter in theirs.parameters():
        nn.init.normal_(parameter, std=0.5)
    ours.load_dict(theirs.state_dict())
    theirs.double()
    declared = [[sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes)] for shapes in zip(*runs)]
    inputs = [mg.placeholder(f"x{i}", shape) for i, shape in enumerate(declared)]
    outputs = list(leaves((call_ours or ours)(*inputs)))
    gradients = mg.gradients(sum(mg.sin(y).sum() for y in outputs), [*inputs, *ours.variables().values()])
    running = executor([*outputs, *gradients])
    for shapes in runs:
        given = [torch.randn(shape).double().requires_grad_() for shape in shapes]
        expected = list(leaves((call_theirs or theirs)(*given)))
        sources = [*given, *map(theirs.get_parameter, ours.variables())]
        expected += torch.autograd.grad(sum(y.sin().sum() for y in expected), sources)
        results = running.run(feed_dict=dict(zip(inputs, given)), convert_to_numpy_ret_vals=True)
        for row, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            assert result.shape == wanted.shape and result.dtype == np.float32, row
            scale = max(1, float(wanted.detach().abs().max()))  # float32 against float64
            np.testing.assert_allclose(result, wanted.detach(), rtol=0, atol=1e-5 * scale, err_msg=str(row))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.filterwarnings("ignore:Using padding='same' with even")
@pytest.mark.parametrize(
    ("name", "sizes", "options", "shape"),
    [
        ("Conv1d", (4, 6, 3), {"stride": 2, "padding": 1, "groups": 2}, (4, 7)),
        slow("Conv1d", (2, 3, 2), {"padding": "same", "bias": False}, (2, 5)),
        ("Conv2d", (4, 4, (2, 3)), {"padding": "same", "dilation": (1, 2), "groups": 4}, (4, 5, 4)),
        slow("Conv2d", (2, 3, 2), {"padding": "valid", "dilation": 2}, (2, 5, 4)),
        ("ConvTranspose2d", (4, 6, 3), {"stride": 2, "padding": 1, "output_padding": (1, 0), "groups": 2}, (4, 3, 2)),
        slow("ConvTranspose2d", (2, 3, 2), {"dilation": 2, "bias": False}, (2, 3, 2)),
        ("GroupNorm", (2, 6), {"eps": 0.1}, (6, 3)),
        ("RMSNorm", (5,), {"eps": 0.1}, (3, 5)),
    ],
)
def test_convolutions_and_norms(executor, name, sizes, options, shape):
    ours, theirs = (getattr(package, name)(*sizes, **options) for package in (layers, nn))
    check(executor, ours, theirs, [[(2, *shape)], [(3, *shape)]])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LSTM", {}),
        ("GRU", {"batch_first": True}),
        slow("LSTM", {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        slow("GRU", {"num_layers": 3, "bias": False}),
    ],
)
def test_recurrent_layers_take_any_length(executor, name, options):
    ours, theirs = (getattr(package, name)(3, 4, **options) for package in (layers, nn))
    check(executor, ours, theirs, [[(5, 2, 3)], [(3, 4, 3)]])


@pytest.mark.parametrize("name", ["LSTM", slow("GRU")])
def test_a_first_state_and_padding_in_both_directions(executor, name):
    ours, theirs = (getattr(package, name)(2, 3, num_layers=2, bidirectional=True) for package in (layers, nn))
    lengths = np.array([2, 4, 1])
    spoiled = np.where(np.arange(4)[:, None, None] < lengths[:, None], 0, np.nan).astype(np.float32)

    def call_ours(x, *state):
        return ours(x + spoiled, state if name == "LSTM" else state[0], lengths)

    def call_theirs(x, *state):
        y, last = theirs(pack_padded_sequence(x, lengths, enforce_sorted=False), state if name == "LSTM" else state[0])
        return pad_packed_sequence(y)[0], last

    check(executor, ours, theirs, [[(4, 3, 2), *[(4, 3, 3)] * (2 if name == "LSTM" else 1)]], call_ours, call_theirs)


def test_dropout_acts_between_layers_and_only_in_training(random):
    x, dropping, plain = random.normal(size=(3, 2, 2)), layers.GRU(2, 8, 2, dropout=0.5), layers.GRU(2, 8, 2)
    running = mg.Executor([dropping(x)[1], plain(x)[1]], backend="numpy")
    plain.load_dict(dropping.state_dict())
    assert np.array_equal(*running.run(convert_to_numpy_ret_vals=True))
    a, b = running.run(convert_to_numpy_ret_vals=True, inference=False)
    assert np.array_equal(a[0], b[0]) and not np.allclose(a[1], b[1])


def test_no_steps_leave_the_first_state():
    outputs, h = mg.evaluate(list(layers.GRU(2, 3)(np.ones((0, 2, 2)), np.ones((1, 2, 3)))))
    assert outputs.shape == (0, 2, 3) and (h == 1).all()


def test_causal_self_attention(executor):
    ours, theirs = layers.MultiHeadAttention(6, 2), nn.MultiheadAttention(6, 2, batch_first=True)

    def call_theirs(x):
        return theirs(x, x, x, attn_mask=torch.ones(x.shape[1], x.shape[1]).triu(1) > 0)[0]

    check(executor, ours, theirs, [[(2, 3, 6)], [(3, 5, 6)]], lambda x: ours(x, causal=True), call_theirs)


@pytest.mark.parametrize("bias", [True, slow(False)])
def test_attention_to_padded_keys_with_as_many_samples_as_heads(executor, bias):
    ours, theirs = layers.MultiHeadAttention(6, 2, bias), nn.MultiheadAttention(6, 2, bias=bias, batch_first=True)
    is_real = np.array([[True, True, False, False], [True, True, True, False]])
    check(
        executor,
        *(ours, theirs, [[(2, 3, 6), (2, 4, 6), (2, 4, 6)]]),
        lambda q, k, v: ours(q, k, v, mask=is_real[:, None]),
        lambda q, k, v: theirs(q, k, v, key_padding_mask=torch.tensor(~is_real))[0],
    )


STEPS = np.ones((4, 1, 2))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: layers.Conv2d(4, 6, 3, groups=4), "4 groups do not divide 6 channels"),
        (lambda: layers.Conv1d(1, 1, 3, padding="full"), "padding must be one of"),
        (lambda: layers.Conv1d(1, 1, 1, 2, "same")(STEPS), "needs a stride of 1"),
        (lambda: layers.ConvTranspose2d(1, 1, 3, padding="same"), "padding must be an integer"),
        (lambda: layers.GroupNorm(4, 6), "4 groups do not divide 6 channels"),
        (lambda: layers.MultiHeadAttention(6, 4), "4 heads do not divide a width of 6"),
        (lambda: layers.MultiHeadAttention(2, 1)(STEPS, STEPS[0]), r"key of 'attention' must be \(batch, time, 2\)"),
        (lambda: layers.MultiHeadAttention(2, 1)(STEPS, mask=mg.placeholder("mask")), "give the placeholder a shape"),
        (lambda: layers.LSTM(2, 3, dropout=0.1), "num_layers of at least 2"),
        (lambda: layers.LSTM(3, 3)(STEPS), r"must be \(time, batch, 3\), but is \(4, 1, 2\)"),
        (lambda: layers.LSTM(2, 3)(STEPS, np.ones((1, 1, 3))), r"must be a pair \(h, c\)"),
        (lambda: layers.GRU(2, 3)(STEPS, np.ones((2, 1, 3))), r"must be \(1, batch, 3\)"),
        (lambda: layers.GRU(2, 3)(STEPS, lengths=[[1]]), r"lengths must be \(batch,\)"),
        (lambda: mg.evaluate(layers.GRU(2, 3)(STEPS, lengths=[5])[1]), r"length 5 .* range \[0, 5\)"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(mg.MinigraphError, match=message):
        mistake()
