"""Module: finding, freezing, printing and loading variables, and what a call does to names and pictures."""

import copy
import functools
import operator
import pickle

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import minigraph as mg
from minigraph import init, layers
from minigraph.viz.pictures.drawing import picture_of
from minigraph.viz.pictures.outline import outline_of
from minigraph.viz.pictures.picture import Frame


class Net(layers.Module):
    def __init__(self):  # without super().__init__()
        self.table = layers.Embedding(5, 3)
        self.blocks = [layers.Linear(3, 3), layers.Linear(3, 3, bias=False)]
        self.extra = {"gains": (init.ones(3, "gain"), 7, None), 2: layers.BatchNorm(3)}
        self.head = layers.Linear(3, 5, self.table.weight, bias=False, weight_transpose=True)

    def forward(self, ids):
        h = self.blocks[1](self.blocks[0](self.table(ids)))
        return self.head(self.extra[2](h) * self.extra["gains"][0])


class Holder(layers.Module):
    def __init__(self, **parts):
        super().__init__()
        vars(self).update(parts)


WEIGHTS = ["table.weight", "blocks.0.weight", "blocks.0.bias", "blocks.1.weight", "extra.gains.0"]
WEIGHTS += ["extra.2.weight", "extra.2.bias"]
STATISTICS = ["extra.2.running_mean", "extra.2.running_var"]
IDS = [0, 3, 1, 4]


def train_op(model):
    return mg.optim.SGDOptimizer(0.1).minimize(mg.losses.sparse_softmax_cross_entropy(model(IDS), IDS[::-1]))


def changed(before, model):
    return [path for path, value in model.state_dict().items() if not np.array_equal(value, before[path])]


def test_variables_go_by_path_and_a_tied_one_is_listed_once():
    model = Net()
    model.blocks[0].owner = model  # a circle
    assert list(model.variables()) == WEIGHTS + STATISTICS
    assert list(model.variables(trainable=True)) == WEIGHTS and list(model.variables(trainable=False)) == STATISTICS
    assert set(model.variables().values()) == set(mg.variables(model(IDS)))
    assert model.variables()["blocks.1.weight"] is model.blocks[1].weight


def test_containers_activations_and_loaded_models_are_searched():
    slope = init.ones((), "slope")
    model = layers.Sequence(mg.relu, layers.Linear(2, 2, bias=False, activation=Holder(slope=slope)))
    assert list(model.variables()) == ["layers.1.weight", "layers.1.activation.slope"]
    assert Holder(base=mg.Model({}, {}, {"w": slope})).variables() == {"base.variables.w": slope}


def test_hetus_names_are_the_same_variables():
    linear, norm, table, other = layers.Linear(2, 2), layers.LayerNorm(2), layers.Embedding(2, 2), init.ones((2, 2))
    assert norm.scale_var is norm.weight and norm.bias_var is norm.bias and table.embedding_table is table.weight
    linear.weight_var = other
    assert linear.variables()["weight"] is other and mg.evaluate(linear([1.0, 2.0])).tolist() == [3, 3]


def test_mistakes_are_named():
    a, b = init.ones(1), init.ones(1)
    with pytest.raises(NotImplementedError, match="Holder must define forward"):
        Holder()(1)
    with pytest.raises(mg.OptionError, match="'parts' is a set"):
        Holder(parts={layers.Linear(1, 1)}).variables()
    with pytest.raises(mg.OptionError, match=r"two variables of Holder have the path 'x\.1'"):
        Holder(x={1: a, "1": b}).variables()


def test_freezing_stops_a_train_op_that_was_made_before(executor):
    model = Net()
    running = executor([train_op(model)], seed=0)
    assert model.table.freeze() is model.table
    model.blocks[0].freeze()
    before = model.state_dict()
    running.run()
    assert changed(before, model) == WEIGHTS[3:] + STATISTICS
    assert list(model.freeze().variables(True)) == [] and list(model.unfreeze().variables(True)) == WEIGHTS
    running.run()
    assert {"table.weight", "blocks.0.weight"} < set(changed(before, model))


def test_it_prints_as_a_table_and_draws_no_value():
    model = layers.Sequence(layers.Embedding(1000, 4).freeze(), layers.Relu(), layers.Linear(4, 2))
    assert str(model).splitlines() == [
        "Sequence: 4,010 numbers, of which 10 are trainable",
        "  path             shape      dtype    count  trainable",
        "  layers.0.weight  (1000, 4)  float32  4,000  no",
        "  layers.2.weight  (4, 2)     float32      8  yes",
        "  layers.2.bias    (2,)       float32      2  yes",
    ]
    assert all(x._host is None for x in model.variables().values())
    assert repr(layers.Relu()) == "Relu: no variables"


def test_a_state_carries_a_trained_model_to_one_that_was_never_called(executor):
    model, other = Net(), Net()
    executor([train_op(model)], seed=0).run()
    state = model.state_dict()
    assert other.load_dict(state) == ([], [])
    state["table.weight"][:] = 0  # neither model shares its memory
    ours, theirs = executor([model(IDS), other(IDS)]).run(convert_to_numpy_ret_vals=True)
    assert ours.any() and np.array_equal(ours, theirs)


@pytest.mark.parametrize("copy_of", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"])
def test_a_copy_has_the_same_state_and_then_goes_its_own_way(copy_of):
    model = Net()
    mg.Executor([train_op(model)], backend="numpy", seed=0).run()
    before, twin = model.state_dict(), copy_of(model)
    assert twin.head.weight is twin.table.weight and changed(before, twin) == []
    assert np.array_equal(mg.evaluate(twin(IDS)), mg.evaluate(model(IDS)))
    mg.Executor([train_op(twin)], backend="numpy").run()
    assert changed(before, model) == [] and {"table.weight", *STATISTICS} < set(changed(before, twin))


def test_new_layers_pickle_before_their_first_call():
    x = np.arange(8, dtype=np.float32).reshape(2, 2, 2)
    made = [layers.Conv1d(2, 2, 1, activation="gelu"), layers.MultiHeadAttention(2, 1), layers.GroupNorm(1, 2)]
    model = layers.Sequence(*made, layers.BatchNorm(2), layers.RMSNorm(2), layers.GRU(2, 2), operator.itemgetter(0))
    twin = pickle.loads(pickle.dumps(model))
    assert np.array_equal(mg.evaluate(twin(x)), mg.evaluate(model(x)))


def test_a_batch_norm_moves_its_own_statistics_whatever_the_dtype():
    norm = layers.BatchNorm(1)
    mg.Executor([norm(np.array([[1.0], [3.0]]))], backend="numpy").run(inference=False)
    assert norm.state_dict()["running_mean"] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: state.pop("blocks.0.bias"), r"'blocks\.0\.bias' is missing"),
        (lambda state: state.update(spare=1), "'spare' has no place in this Net"),
        (lambda state: state.update({"table.weight": np.ones((3, 5))}), r"\(5, 3\), but got \(3, 5\).*its transpose"),
        (lambda state: state.update({"extra.2.bias": ["a"] * 3}), "expected real numbers"),
        (lambda state: state.update({"head.weight": np.ones((5, 3))}), "are one variable, but their entries differ"),
        (lambda state: state.update({3: 1}), "from names to arrays"),
    ],
)
def test_a_load_that_fails_changes_nothing(spoil, message):
    model = Net()
    before = model.state_dict()
    state = {path: value + 1 for path, value in before.items()}
    spoil(state)
    with pytest.raises(mg.CheckpointError, match=message):
        model.load_dict(state)
    assert changed(before, model) == []


def test_a_loose_load_reports_what_it_left_out():
    model = Net()
    before = model.state_dict()
    with pytest.warns(RuntimeWarning, match=r"not loaded: 'blocks\.1\.weight'"):
        report = model.load_dict({"blocks.0.bias": [1, 2, 3], "blocks.1.weight": [1], "spare": 0}, strict=False)
    assert changed(before, model) == ["blocks.0.bias"] and report.unused == ["blocks.1.weight", "spare"]
    assert set(report.missing) == set(before) - {"blocks.0.bias"}
    with pytest.raises(mg.CheckpointError, match="no entry fits this Net"):
        model.load_dict({"spare": 0}, strict=False)


@pytest.mark.parametrize("paths", [["table.weight"], ["head.weight"], ["head.weight", "table.weight"]])
def test_a_tied_variable_loads_under_any_of_its_paths(paths):
    model = Net()
    state = model.state_dict()
    del state["table.weight"]
    assert model.load_dict(state | dict.fromkeys(paths, np.full((5, 3), 2))) == ([], [])
    assert (model.head.weight.value == 2).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_file_from_pytorch_loads(tmp_path, dtype):
    torch.manual_seed(0)
    theirs = torch.nn.ModuleDict({"linear": torch.nn.Linear(3, 2), "norm": torch.nn.BatchNorm1d(2)})
    reference, x = torch.nn.Sequential(*theirs.values()), torch.randn(4, 3)
    reference(x)  # moves the statistics
    safetensors.torch.save_file(theirs.to(dtype).state_dict(), tmp_path / "file")
    expected = reference.float().eval()(x).detach()
    for state in (tmp_path / "file", safetensors.torch.load_file(tmp_path / "file")):
        ours = Holder(linear=layers.Linear(3, 2, weight_transpose=True), norm=layers.BatchNorm(2))
        assert ours.load_dict(state) == ([], ["norm.num_batches_tracked"])
        np.testing.assert_allclose(mg.evaluate(ours.norm(ours.linear(x.numpy()))), expected, rtol=1e-5, atol=1e-6)


def test_a_bad_file_is_named(tmp_path):
    (tmp_path / "cut").write_bytes(safetensors.numpy.save(Net().state_dict())[:-4])
    for state, message in {
        tmp_path / "cut": "truncated",
        tmp_path / "none": "No such file",
        3: "a file's path",
    }.items():
        with pytest.raises(mg.CheckpointError, match=message):
            Net().load_dict(state)


def test_a_call_is_a_scope_that_is_named_by_the_path():
    model = Holder(net=Net())
    model.forward = model.net
    with mg.scope("outer"):
        result = model(IDS)
    scopes = {node.scope for node in mg.Executor([result], backend="numpy").topo_order}
    assert result.scope == ("outer", "Holder", "net", "head") and ("outer", "Holder", "net", "blocks.1") in scopes
    assert layers.Linear(1, 1, name="named")([1.0]).scope == ("named",)
    with pytest.raises(mg.ShapeError, match=r"Sequence/layers\.0/"):
        layers.Sequence(layers.Linear(2, 2))([1.0])
    assert mg.constant(1).scope == ()


def test_a_picture_has_a_frame_for_each_call_with_its_variables():
    y = layers.Linear(2, 2)(layers.Linear(2, 2)(mg.placeholder("x", (2,))))
    frames = [x for x in picture_of(outline_of([y]), {}).root.members if isinstance(x, Frame)]
    assert [frame.title for frame in frames] == ["linear", "linear"]
    assert all({"linear_weight", "linear_bias"} < {box.title for box in frame.members} for frame in frames)


def test_a_call_changes_no_key_no_fingerprint_and_no_seed():
    def state_with(chain):
        made_late = lambda x: mg.dropout(layers.Linear(2, 2)(x), 0.5)  # noqa: E731
        with mg.scope("body"):
            y = chain(made_late, lambda x: mg.batch_norm(x, init.ones(2), init.zeros(2)), made_late)(np.eye(2))
        return mg.Executor([mg.optim.SGDOptimizer().minimize(y.sum())], backend="numpy", seed=0).state_dict()

    plain = state_with(lambda *steps: lambda x: functools.reduce(lambda y, step: step(y), steps, x))
    called = state_with(layers.Sequence)
    assert "body/linear_weight#2of2" in called and list(called) == list(plain) and called.places == plain.places
    assert all(np.array_equal(called[key], plain[key]) for key in plain)
