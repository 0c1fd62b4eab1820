"""Saving and loading some variables."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import minigraph as mg
from minigraph import layers


class Built:
    """Two layers whose variables have the same names, of which the first is frozen."""

    def __init__(self, seed, executor=mg.Executor):
        self.model = layers.Sequence(layers.Linear(2, 2).freeze(), layers.Linear(2, 2))
        loss = mg.square(self.model(np.eye(2, dtype="f")) - 1).mean()
        self.executor = executor([mg.optim.AdamOptimizer(0.1).minimize(loss)], seed=seed)
        self.executor.run()
        self.head = self.model.variables(trainable=True)

    def shared_with(self, other):
        theirs = other.model.state_dict()
        return [path for path, value in self.model.state_dict().items() if np.array_equal(value, theirs[path])]


@pytest.fixture
def built():
    return lambda seed: Built(seed, lambda nodes, seed: mg.Executor(nodes, seed=seed, backend="numpy"))


HEAD = ["layers.1.weight", "layers.1.bias"]
AFTER_LOADING = ["layers.0.bias", *HEAD]  # the frozen bias is 0 everywhere


def test_a_dict_is_saved_by_its_paths_and_without_training_state(executor, tmp_path):
    first, second = Built(0, executor), Built(1, executor)
    first.executor.save(tmp_path, "head", variables=first.head)
    assert sorted(load_file(tmp_path / "head")) == sorted(HEAD)
    assert second.executor.load(tmp_path, "head", variables=second.head) == ([], [])
    assert second.shared_with(first) == AFTER_LOADING


def test_a_list_is_saved_by_the_executors_keys(built, tmp_path):
    first, second = built(0), built(1)
    first.executor.save(tmp_path, "head", variables=list(first.head.values()))
    assert sorted(load_file(tmp_path / "head")) == ["linear_bias#2of2", "linear_weight#2of2"]
    second.executor.load(tmp_path, "head", variables=list(second.head.values()))
    assert second.shared_with(first) == AFTER_LOADING


def test_a_module_loads_what_was_saved_of_one(built, tmp_path):
    first, alone = built(0), layers.Linear(2, 2)
    first.executor.save(tmp_path, "head", variables=first.model.layers[1])
    alone.load_dict(tmp_path / "head")
    assert np.array_equal(alone.weight.value, first.head[HEAD[0]].value)


def test_a_plain_load_of_a_part_must_be_loose(built, tmp_path):
    first, second = built(0), built(1)
    first.executor.save(tmp_path, "head", variables=first.head)
    with pytest.raises(mg.CheckpointError, match="holds only some variables"):
        second.executor.load(tmp_path, "head")
    assert HEAD[0] not in second.shared_with(first)
    assert second.executor.load(tmp_path, "head", strict=False).unused == []
    assert second.shared_with(first) == AFTER_LOADING


def test_a_part_is_taken_from_a_whole_checkpoint(built, tmp_path):
    first, second = built(0), built(1)
    first.executor.save(tmp_path, "whole")
    second.executor.load(tmp_path, "whole", strict=False, variables=second.head)
    assert second.shared_with(first) == AFTER_LOADING


def test_a_load_is_strict_about_the_variables_that_it_names(built, tmp_path):
    first, second = built(0), built(1)
    first.executor.save(tmp_path, "head", variables=first.head)
    with pytest.raises(mg.CheckpointError, match=r"'layers\.0\.weight' is missing"):
        second.executor.load(tmp_path, "head", variables=second.model)
    assert HEAD[0] not in second.shared_with(first)


@pytest.mark.parametrize(
    ("variables", "message"),
    [([], "is empty"), (["weight"], "list or dict of variables"), ([mg.init.ones(1)], "none of its groups uses")],
)
def test_mistakes_write_no_file(built, tmp_path, variables, message):
    with pytest.raises(mg.MinigraphError, match=message):
        built(0).executor.save(tmp_path, "head", variables=variables)
    assert not list(tmp_path.iterdir())
