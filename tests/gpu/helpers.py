"""What the GPU tests share."""

import numpy as np
import pytest

import minigraph as mg
from tests.emulator import is_emulated

GPU = mg.gpu(0)
H100_SHARED = 227 * 1024  # the most shared memory for one block, which the emulator has too
A100_SHARED = 163 * 1024
TOLERANCE = {"float64": 1e-11, "float32": 2e-5, "float16": 4e-3}  # as a share of each element

emulator_only = pytest.mark.skipif(not is_emulated(), reason="needs the emulator's counters or settings")


def on_numpy(nodes, feeds):
    return mg.Executor(nodes, backend="numpy").run(feed_dict=feeds)


def on_gpu(nodes, feeds):
    """The results, which must have the same bits launch by launch and as a graph in the other thread order."""
    executor = mg.Executor(nodes, GPU)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EMULATOR_REVERSE", "0")
        first = executor.run(feed_dict=feeds, convert_to_numpy_ret_vals=True)
        for _ in range(1 if is_emulated() else 5):  # a real race may take a few runs to show
            patch.setenv("EMULATOR_REVERSE", "1")
            again = executor.run(feed_dict=feeds, convert_to_numpy_ret_vals=True)
            for node, a, b in zip(nodes, first, again):
                assert a.tobytes() == b.tobytes(), f"{node.full_name} has other bits in another run"
    return first


def assert_close(got, expected, dtype="float32", what=""):
    """Element by element. One that cancels, as p − y does, may also be off by the last bits of a middling element."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape, what
    last_bits = 8 * float(np.finfo(np.promote_types(dtype, "float32")).eps)  # float16 is computed in float32
    middling = float(np.quantile(np.abs(expected.astype(float)), 0.5, method="lower")) if expected.size else 0
    absolute = last_bits * middling + float(np.finfo(dtype).smallest_subnormal)
    np.testing.assert_allclose(got.astype(float), expected, TOLERANCE[dtype], absolute, False, what)


def placeholders_for(**arrays):
    """A feed_dict."""
    return {mg.placeholder(name, x.shape, x.dtype): x for name, x in arrays.items()}
