"""Layers with loops and masks, exported with a free batch and length."""

import minigraph as mg
from tests.onnx.helpers import check


def test_attention_on_an_lstm_with_padding(tmp_path, random):
    x, lengths = mg.placeholder("x", (None, None, 4)), mg.placeholder("lengths", (None,), "int32")
    outputs, (_, c) = mg.layers.LSTM(4, 3, batch_first=True, bidirectional=True)(x, lengths=lengths)
    y = mg.layers.MultiHeadAttention(6, 2)(outputs, causal=True)
    check([y, c], tmp_path / "model.onnx", random, {x: (2, 5, 4), lengths: [5, 2]}, {x: (3, 2, 4), lengths: [1, 0, 2]})
