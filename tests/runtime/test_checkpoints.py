"""Checkpoints: resuming, keys, and what is refused."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import minigraph as mg
from minigraph import init, layers
from tests.runtime.checkpoint_model import Model

ROOT = Path(__file__).parents[2]


def on_numpy(nodes, **options):
    return mg.Executor(nodes, backend="numpy", **options)


def bits(state):
    return {key: (array.dtype, array.shape, array.tobytes()) for key, array in state.items()}


def in_new_process(code, backend, folder):
    """`code` gets `executor`, as the fixture of that name, and `folder`."""
    options = "ctx=mg.gpu(0)" if backend == "gpu" else f"backend={backend!r}"
    start = f"import sys, minigraph as mg\nfolder = sys.argv[1]\nexecutor = lambda nodes: mg.Executor(nodes, {options})"
    done = subprocess.run([sys.executable, "-c", f"{start}\n{code}", folder], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_resuming_in_a_new_process_gives_the_same_bits(executor, backend, tmp_path):
    model = Model()
    running = executor(model.groups, seed=3)
    model.train(running, 3)
    running.save(tmp_path, "early")
    losses = model.train(running, 9)  # into a third epoch
    resume = """
from tests.runtime.checkpoint_model import Model
model = Model()
running = executor(model.groups)
running.load(folder, "early")
print(model.train(running, 9))
running.save(folder, "late")
"""
    assert in_new_process(resume, backend, tmp_path).strip() == str(losses)
    assert bits(load_file(tmp_path / "late")) == bits(running.state_dict())


def test_resuming_keeps_the_optimizers_state(executor, backend, tmp_path):
    w, g = init.zeros((), "w"), mg.placeholder("g", ())
    running = executor([mg.optim.AdamOptimizer(0.1).minimize(w * g)])
    running.run(feed_dict={g: 2})
    running.save(tmp_path, "adam")
    resume = """
w, g = mg.init.zeros((), "w"), mg.placeholder("g", ())
running = executor([mg.optim.AdamOptimizer(0.1).minimize(w * g)])
running.load(folder, "adam")
running.run(feed_dict={g: -1})
print(float(w.value))
"""
    assert float(in_new_process(resume, backend, tmp_path)) == pytest.approx(-0.1266337033, rel=1e-5)


def test_the_version_1_file_loads_on_every_backend_for_good(executor):
    """The NumPy backend wrote it, and then went on to these losses. Never save it again."""
    model = Model()
    running = executor(model.groups)
    model.train(running, 1)  # so that the load must also reach a program that has already run
    assert running.load(ROOT / "tests/fixtures", "version1.safetensors") == ([], [])
    assert bits(running.state_dict()) == bits(load_file(ROOT / "tests/fixtures/version1.safetensors"))
    assert model.train(running, 5) == pytest.approx([1.205761, 1.442636, 0.8167067, 0.8715656, 1.082076], rel=1e-4)


def test_an_executor_that_does_not_train_ignores_training_state(executor, tmp_path):
    trained, fresh = Model(), Model()
    running = executor(trained.groups, seed=0)
    trained.train(running, 3)
    running.save(tmp_path, "model")
    serving = on_numpy({"test": [fresh.logits]})
    serving.load(tmp_path, "model")
    serving.load_dict(running.state_dict())
    np.testing.assert_allclose(serving.run("test")[0], np.asarray(running.run("test")[0]), rtol=1e-5, atol=1e-6)
    assert not any(key.startswith("#train") or key == "centers" for key in serving.state_dict())
    with pytest.raises(mg.CheckpointError, match="'#train/lamb/steps' is missing"):
        running.load_dict(serving.state_dict())


def test_an_accumulator_is_training_state_but_a_weight_is_not():
    w, extra, total = init.ones((), "w"), init.ones((), "extra"), init.zeros((), "total", trainable=False)
    state = on_numpy([mg.assign(total, total + w), mg.optim.SGDOptimizer().minimize(w * extra)]).state_dict()
    with pytest.raises(mg.CheckpointError, match="'extra' has no place") as caught:
        on_numpy([w]).load_dict(state)
    assert "total" not in str(caught.value)


def test_keys_follow_creation_within_the_executor_and_keep_any_name_apart(tmp_path):
    names = ["w", "w", "w#1of2", "#train/sgd/steps", "__metadata__", "%5F_metadata__", "", "é\n\ud800"]
    init.zeros((), "w")  # no executor has this one
    variables = [mg.Variable(name, value) for value, name in enumerate(names)]
    on_numpy(variables[::-1]).save(tmp_path, "names")
    saved = {key: float(value) for key, value in load_file(tmp_path / "names").items()}
    keys = ["w#1of2", "w#2of2", "w%231of2", "%23train/sgd/steps", "%5F_metadata__", "%255F_metadata__", "", "é\n%D800"]
    assert saved == {key: value for value, key in enumerate(keys)}
    fresh = [mg.Variable(name, -1) for name in names]
    on_numpy(fresh).load(tmp_path, "names")
    assert [float(variable.value) for variable in fresh] == list(range(len(names)))


def test_statistics_are_keyed_by_their_scale_and_not_by_the_order_of_calls():
    x, a, b = mg.Variable("x"), layers.BatchNorm(1), layers.BatchNorm(1)
    running = on_numpy([b(x), a(2 * x), mg.batch_norm(3 * x, a.scale_var + 1, 0 * a.bias_var)])
    running.run(feed_dict={x: [[10], [10]]}, inference=False)
    means = {key: value.item() for key, value in running.state_dict().items() if key.endswith("mean")}
    assert means == {
        "batchnorm_scale#1of2#batch_norm/mean": 2,
        "batchnorm_scale#2of2#batch_norm/mean": 1,
        "#batch_norm/mean": 3,
    }


def test_every_dtype_survives_and_a_state_is_a_copy(tmp_path):
    dtypes = ["float16", "float32", "float64", "int32", "int64", "bool"]
    variables = [init.ones(shape, name, dtype=name) for name in dtypes for shape in [(), (0, 2), (2,)]]
    running = on_numpy(variables)
    running.save(tmp_path, "ones")
    state = running.state_dict()
    running.load_dict({key: np.zeros(array.shape) for key, array in state.items()})
    assert not any(variable.value.any() for variable in variables)
    running.load(tmp_path, "ones")
    assert all(array.all() for array in state.values())
    assert bits(running.state_dict()) == bits(state)


def test_a_refusal_lists_every_cause_and_changes_nothing():
    trained, fresh = Model(), Model()
    source, target = on_numpy(trained.groups), on_numpy(fresh.groups)
    trained.train(source, 2)
    before, state = bits(target.state_dict()), source.state_dict()
    bad = state | {"head_weight": np.zeros((2, 4)), "stray": 1, "head_bias": "abc", "#train/lamb/steps": 0.5}
    del bad["embedding"]
    with pytest.raises(mg.CheckpointError) as caught:
        target.load_dict(bad)
    causes = ["(2, 3), but got (2, 4)", "'stray' has no place", "'head_bias' does not", "0.5", "'embedding' is missing"]
    assert [cause for cause in causes if cause not in str(caught.value)] == []
    assert "checkpoint_model.py:" in str(caught.value)
    with pytest.raises(mg.CheckpointError, match=r"(?s)rate must be.*position must be"):
        target.load_dict(state | {"#train/data#train/position": -1, "#train/momentum/schedule/rate": np.nan})
    with pytest.raises(mg.CheckpointError, match="must be a dictionary"):
        target.load_dict([1, 2])
    assert bits(target.state_dict()) == before


def test_a_file_of_another_precision_is_refused(tmp_path):
    on_numpy([init.ones(2, "w", dtype="float64")]).save(tmp_path, "wide")
    with pytest.raises(mg.CheckpointError, match="expected float32, but got float64"):
        on_numpy([init.zeros(2, "w")]).load(tmp_path, "wide")


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(("saved", "built"), [(3, 2), (2, 3), (1, 2), (2, 1)])
def test_a_differing_count_of_one_name_is_an_error(strict, saved, built):
    source, target = (on_numpy([init.ones(2, name) for name in "b" + "w" * count]) for count in (saved, built))
    with pytest.raises(mg.CheckpointError, match=f"named 'w' is {built} here, but was {saved}"):
        target.load_dict(source.state_dict(), strict=strict)


def test_loading_part_of_a_model():
    def trainer(value, classes, extra):
        body, head = init.constant(2, value, "body"), init.constant(classes, value, "head")
        loss = body.sum() + head.sum() + init.zeros((), extra)
        return on_numpy([mg.optim.AdamOptimizer().minimize(loss)])

    source, target = trainer(1, 3, "old"), trainer(5, 4, "new")
    source.run()
    with pytest.warns(RuntimeWarning, match="not loaded: 'head' does not fit"):
        report = target.load_dict(source.state_dict(), strict=False)
    state = target.state_dict()
    np.testing.assert_array_equal(state["body"], source.state_dict()["body"])
    assert state["head"].tolist() == [5] * 4
    assert state["#train/adam/steps"] == 0  # half an optimizer would be worse than none
    assert [key for key in report.missing if "#" not in key] == ["head", "new"]
    assert [key for key in report.unused if "#" not in key] == ["head", "old"]
    with pytest.raises(mg.CheckpointError, match="no entry fits"):
        target.load_dict({"other": 1}, strict=False)


class Halving:
    """A user's scheduler."""

    rate = 1.0

    def get(self):
        return self.rate


class SavedHalving(Halving):
    def state_dict(self):
        return {"rate": self.rate}

    def load_dict(self, state):
        self.rate = state["rate"]


def test_a_users_scheduler_is_saved_if_it_can_be():
    w, schedule = init.ones((), "w"), SavedHalving()
    running = on_numpy([mg.optim.SGDOptimizer(schedule).minimize(w)])
    state, schedule.rate = running.state_dict(), 0.5
    running.load_dict(state)
    assert schedule.rate == 1
    with pytest.warns(RuntimeWarning, match="position of a Halving is not saved"):
        on_numpy([mg.optim.SGDOptimizer(Halving()).minimize(w)]).state_dict()


def test_state_outside_the_groups_is_not_lost_in_silence():
    w = init.ones((), "w")
    running = on_numpy([w])
    running.run(eval_node_list=[mg.optim.MomentumOptimizer().minimize(w)])
    with pytest.warns(RuntimeWarning, match="velocity.* is not saved"):
        running.state_dict()
