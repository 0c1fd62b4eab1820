"""TensorBoard logs, read back by TensorBoard's own reader."""

import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import minigraph as mg


def read(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {tag: [(x.step, x.value) for x in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_tags_are_logged_by_group_and_step(executor, tmp_path):
    x, w = mg.placeholder("x", (2,)), mg.Variable("w", [1.0, 1.0])
    loss = mg.losses.mse(w, x, tag="losses/mse")
    each = mg.losses.l1(w, x, reduction="none", tag="l1")
    train = mg.optim.SGDOptimizer(0.5).minimize(loss)
    run = executor({"train": [train], "test": [each, 2 * mg.summary.scalar("top", w.max())]}, log_path=tmp_path).run
    assert [run("train", feed_dict={x: [3, 3]}) for _ in range(2)] == [[None], [None]]
    with pytest.raises(mg.FeedError):
        run("train")
    _, doubled = run("test", feed_dict={x: [3, 4]})
    assert float(doubled) == 5
    assert read(tmp_path / "train") == {"losses/mse": [(0, 4), (1, 1)]}
    assert read(tmp_path / "test") == {"l1": [(0, 1)], "top": [(0, 2.5)]}


def test_tags_cost_nothing_without_a_log_path():
    def kernels(tagged):
        w = mg.Variable("w", [1.0, 2.0])
        loss = mg.losses.mse(w, [0, 0], tag="loss" if tagged else None)
        step = mg.optim.SGDOptimizer().minimize(mg.summary.scalar("again", loss) if tagged else loss)
        return [row.source for row in mg.Executor([step], backend="compiled").profile().rows]

    assert kernels(tagged=True) == kernels(tagged=False)


@pytest.mark.parametrize("ending", ["raise RuntimeError", "import os; os._exit(1)"])
def test_logs_survive_a_crash(tmp_path, ending):
    script = "import sys, minigraph as mg\n"
    script += "mg.Executor([mg.summary.scalar('t', 7.0)], backend='numpy', log_path=sys.argv[1]).run()\n" + ending
    assert subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True).returncode == 1
    assert read(tmp_path / "default") == {"t": [(0, 7)]}


def test_a_group_name_is_never_a_path(tmp_path):
    mg.Executor({"../up": [mg.summary.scalar("t", 1.0)]}, backend="numpy", log_path=tmp_path / "log").run("../up")
    assert [path.name for path in tmp_path.iterdir()] == ["log"]
    (folder,) = (tmp_path / "log").iterdir()
    assert read(folder) == {"t": [(0, 1)]}


def test_bad_summaries_are_refused(tmp_path):
    with pytest.raises(mg.ShapeError, match="one number"):
        mg.summary.scalar("t", [1.0, 2.0])
    with pytest.raises(mg.OptionError, match="same tag"):
        mg.Executor([mg.summary.scalar("t", 1.0), mg.summary.scalar("t", 2.0)], log_path=tmp_path).run()
    (tmp_path / "file").touch()
    for path in (tmp_path / "file", True, "", bytes(tmp_path)):
        with pytest.raises(mg.OptionError, match="log_path"):
            mg.Executor([mg.constant(1.0)], log_path=path)
