"""A module, or the dict of its variables, is taken wherever variables are."""

import numpy as np
import pytest

import minigraph as mg


@pytest.mark.parametrize("given", [lambda layer: layer, lambda layer: layer.variables()])
def test_minimize_moves_only_the_module_that_it_is_given(given):
    body, head = mg.layers.Linear(2, 2), mg.layers.Linear(2, 1)
    loss = head(body(np.ones((1, 2)))).sum()
    executor = mg.Executor([mg.optim.SGDOptimizer(1).minimize(loss, given(head))], backend="numpy")
    executor.run()
    assert (head.bias.value.tolist(), body.bias.value.tolist()) == ([-1], [0, 0])
    assert mg.evaluate(mg.gradients(loss, head.variables()))[1] == 1


def test_the_usual_slips_are_named(tmp_path):
    layer = mg.layers.Linear(2, 2)
    with pytest.raises(mg.OptionError, match="learning rate first"):
        mg.optim.AdamOptimizer(layer.variables())
    with pytest.raises(mg.OptionError, match="no dropout"):
        mg.layers.MultiHeadAttention(4, 2, 0.1)
    mg.Executor([layer(np.ones((1, 2)))], backend="numpy").save(tmp_path, "all")
    with pytest.raises(mg.CheckpointError, match=r"Executor\.load"):
        layer.load_dict(tmp_path / "all", strict=False)
