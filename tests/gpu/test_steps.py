"""Whole steps: training, replay, state, and ops of the user's own."""

import os
import signal

import numpy as np
import pytest

import minigraph as mg
from minigraph.gpu import device, program
from tests.emulator import counters
from tests.gpu.helpers import GPU, assert_close, emulator_only

pytestmark = pytest.mark.gpu


class Mlp:
    def __init__(self, between=lambda hidden: hidden):
        random = np.random.default_rng(0)
        self.x, self.y = mg.placeholder("x", (None, 12)), mg.placeholder("y", (None,), "int32")
        shapes = [(12, 16), (16,), (16, 5)]
        self.variables = w, b, v = [mg.Variable("w", random.normal(size=shape) / 4) for shape in shapes]
        self.loss = mg.losses.sparse_softmax_cross_entropy(between(mg.relu(self.x @ w + b)) @ v, self.y)
        self.nodes = [self.loss, mg.optim.AdamOptimizer(0.03).minimize(self.loss)]
        self.images = random.normal(size=(40, 12)).astype("float32")
        self.labels = self.images[:, :5].argmax(1).astype("int32")

    def step(self, executor, rows=40):
        return float(executor.run(feed_dict={self.x: self.images[:rows], self.y: self.labels[:rows]})[0])


def losses_on_numpy(sizes, *arguments):
    model = Mlp(*arguments)
    executor = mg.Executor(model.nodes, backend="numpy")
    return [model.step(executor, rows) for rows in sizes]


def test_an_mlp_trains_to_the_losses_of_the_cpu(executor):
    sizes = [7, 7, 7, 40, 40, 7, 1] + [40] * 25  # the arena and the inbox grow after a graph has been captured
    model = Mlp()
    steps = executor(model.nodes)
    losses = [model.step(steps, rows) for rows in sizes]
    np.testing.assert_allclose(losses, losses_on_numpy(sizes), rtol=1e-4)
    assert losses[-1] < losses[3] / 4


def test_variables_are_shared_with_a_cpu_executor():
    model = Mlp()
    executors = {"g": mg.Executor(model.nodes, GPU), "c": mg.Executor(model.nodes), "h": mg.Executor(model.nodes, GPU)}
    turns = "gggcgchhgccg"
    losses = [model.step(executors[turn]) for turn in turns]
    np.testing.assert_allclose(losses, losses_on_numpy([40] * len(turns)), rtol=1e-4)
    model.variables[2].assign(np.zeros((16, 5)))
    assert model.step(executors["g"]) == pytest.approx(np.log(5))


@pytest.mark.parametrize("good_steps", [0, 3], ids=["launch by launch", "in a graph"])
def test_a_bad_label_changes_no_state(executor, good_steps):
    model = Mlp()
    steps = executor(model.nodes)
    losses = [model.step(steps) for _ in range(good_steps)]
    variables = [node for node in steps.topo_order if isinstance(node, mg.Variable)]
    before = [variable.value for variable in variables]
    feeds = {model.x: model.images, model.y: np.where(np.arange(40) == 33, 5, model.labels)}
    with pytest.raises(mg.LabelError) as on_cpu:
        mg.Executor(model.nodes, backend="numpy").run(feed_dict=feeds)
    with pytest.raises(mg.LabelError) as on_gpu:
        steps.run(feed_dict=feeds)
    assert str(on_gpu.value) == str(on_cpu.value)
    for variable, value in zip(variables, before):
        np.testing.assert_array_equal(variable.value, value)
    losses += [model.step(steps) for _ in range(2)]
    np.testing.assert_allclose(losses, losses_on_numpy([40] * len(losses)), rtol=1e-4)


def test_a_bad_label_moves_no_center_and_no_row(executor):
    ids = mg.placeholder("ids", (None,), "int32")
    table, centers = mg.Variable("table", np.ones((9, 4))), mg.Variable("centers", np.zeros((3, 4)))
    loss = mg.losses.center(mg.embedding(table, ids, sparse=True), ids, centers)
    with pytest.raises(mg.LabelError, match="position"):
        executor([mg.optim.AdamOptimizer(0.1).minimize(loss)]).run(feed_dict={ids: [0, 1, 7]})
    assert (table.value == 1).all()
    assert (centers.value == 0).all()


@pytest.mark.usefixtures("ctrl_c_raises")
def test_ctrl_c_between_launches_leaves_no_half_step(monkeypatch):
    model, launch = Mlp(), program.GpuProgram._launch
    steps = mg.Executor(model.nodes, GPU)

    def interrupted_launch(self, step, stream):
        launch(self, step, stream)
        if step.commits:
            os.kill(os.getpid(), signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(program.GpuProgram, "_launch", interrupted_launch)
        model.step(steps)
    np.testing.assert_allclose([model.step(steps), model.step(steps)], losses_on_numpy([40] * 3)[1:], rtol=1e-4)


def test_the_default_stream_may_be_used_during_a_capture(monkeypatch):
    """As PyTorch would use it, from a thread that loads data."""
    model, launch = Mlp(), program.GpuProgram._launch
    steps, other = mg.Executor(model.nodes, GPU), mg.Executor([mg.constant(1.0) + 1], GPU).run()[0]

    def launch_beside_other_work(self, step, stream):
        self.gpu.cuda.memset_d8_async(other.gpudata, 0, 4)
        launch(self, step, stream)

    monkeypatch.setattr(program.GpuProgram, "_launch", launch_beside_other_work)
    np.testing.assert_allclose([model.step(steps) for _ in range(3)], losses_on_numpy([40] * 3), rtol=1e-4)


@emulator_only
def test_a_steady_step_is_one_graph_and_allocates_nothing():
    model = Mlp()
    steps = mg.Executor(model.nodes, GPU)
    for _ in range(3):
        model.step(steps)
    before = counters()
    for _ in range(10):
        model.step(steps)
    used = counters() - before
    assert used.graph_launches == 10
    assert used.kernel_launches == used.cublas_calls == used.graphs_instantiated == used.modules_loaded == 0
    assert used.allocations == used.frees == used.host_allocations == 0
    assert used.bytes_to_host == 10 * (8 + 4)  # the flag and the loss: no variable comes back
    assert used.bytes_to_device <= 10 * (model.images.nbytes + model.labels.nbytes + 1100)  # and addresses


@emulator_only
def test_results_larger_than_the_spare_limit_are_reused_too(monkeypatch):
    monkeypatch.setattr(device, "SPARE_BYTES", 1000)
    x = mg.placeholder("x", (4096,))
    steps, feeds = mg.Executor([x.sum(), x + 1, x.max()], GPU), {x: np.ones(4096)}
    for _ in range(3):
        steps.run(feed_dict=feeds)
    before = counters()
    for _ in range(3):
        steps.run(feed_dict=feeds)
    assert (counters() - before).allocations == 0


def test_results_belong_to_the_caller():
    x = mg.placeholder("x", (3,))
    steps = mg.Executor([x * 2], GPU)
    held = [steps.run(feed_dict={x: [n, 0, 1]})[0] for n in range(5)]
    del steps
    assert [result.asnumpy().tolist() for result in held] == [[2 * n, 0, 2] for n in range(5)]


def test_a_profile_times_each_part_and_changes_nothing():
    model = Mlp()
    steps = mg.Executor(model.nodes, GPU)
    rows = steps.profile(feed_dict={model.x: model.images, model.y: model.labels}).rows
    assert {row.kind for row in rows} == {"kernel", "library"}
    assert all(row.seconds > 0 for row in rows)
    np.testing.assert_allclose([model.step(steps), model.step(steps)], losses_on_numpy([40, 40]), rtol=1e-4)


class Cube(mg.Op):
    def __init__(self, x, watch=lambda op, inputs, output, stream: None):
        super().__init__(Cube, [x])
        self.watch = watch

    def infer_shape(self, input_shapes):
        return input_shapes[0]

    def compute(self, input_vals, output_val, stream_handle=None):
        self.watch(self, input_vals, output_val, stream_handle)
        output_val[:] = input_vals[0].asnumpy() ** 3

    def gradient(self, output_grad):
        return [3 * self.inputs[0] ** 2 * output_grad]


class GpuCube(Cube):
    supports_gpu = True


@pytest.mark.parametrize("kind", [Cube, GpuCube])
def test_a_users_op_in_mid_step(kind):
    seen = []

    def watch(op, inputs, output, stream):
        on_device = [hasattr(x, "__cuda_array_interface__") for x in (inputs[0], output)]
        seen.append([op.on_gpu, not op.on_cpu, stream is not None, *on_device])
        assert not output.asnumpy().any()

    model = Mlp(lambda hidden: kind(hidden, watch))
    steps = mg.Executor(model.nodes, GPU)
    np.testing.assert_allclose([model.step(steps) for _ in range(4)], losses_on_numpy([40] * 4, Cube), rtol=1e-4)
    assert seen == [[kind is GpuCube] * 5] * 4


def test_a_users_op_may_read_a_variable_that_the_step_then_changes():
    w = mg.Variable("w", [2.0])
    seen = []
    steps = mg.Executor([mg.assign(w, Cube(w, lambda *_: seen.append(w.value[0])))], GPU)
    steps.run()
    assert w.value[0] == 8
    steps.run()
    assert (seen, w.value[0]) == ([2, 8], 512)


@pytest.mark.parametrize("kind", [Cube, GpuCube])
def test_an_error_in_a_users_op_changes_no_state(kind):
    failures = [False, False, True, False]

    def watch(*_):
        if failures.pop(0):
            raise KeyError("the user's own")

    w = mg.Variable("w", [0.9])
    steps = mg.Executor([mg.assign(w, kind(w, watch))], GPU)
    steps.run()
    steps.run()
    with pytest.raises(KeyError, match="the user's own"):
        steps.run()
    steps.run()
    assert_close(w.value, [0.9**27])
