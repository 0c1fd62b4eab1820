"""The checkpoint's file: saves that fail halfway, and files that are not checkpoints."""

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from safetensors import safe_open
from safetensors.numpy import save

import minigraph as mg

OURS = {"format": "minigraph", "format_version": "1"}


@pytest.fixture
def saved(tmp_path):
    """A variable of zeros and its executor, which has saved it as ones."""
    w = mg.init.ones(10_000, "w")
    executor = mg.Executor([w], backend="numpy")
    executor.save(tmp_path, "model")
    w.assign(np.zeros(10_000))
    return w, executor


def save_with_room_for_half(folder, on_overflow):
    """A limit on file size stops the write in its middle: with an error, as a full disk does, or with a kill."""
    code = f"""
import resource, signal, sys, minigraph as mg, safetensors.numpy
executor = mg.Executor([mg.init.constant(10_000, 2, "w")], backend="numpy")
signal.signal(signal.SIGXFSZ, signal.{on_overflow})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
executor.save(sys.argv[1], "model")
"""
    root = Path(__file__).parents[2]
    return subprocess.run([sys.executable, "-B", "-c", code, folder], cwd=root, capture_output=True, text=True)


def test_a_save_that_is_killed_halfway_leaves_the_first(saved, tmp_path):
    assert save_with_room_for_half(tmp_path, "SIG_DFL").returncode == -signal.SIGXFSZ
    assert [path.stat().st_size for path in tmp_path.glob(".*.partial")] == [20_000]
    w, executor = saved
    executor.load(tmp_path, "model")
    assert (w.value == 1).all()


def test_a_save_without_room_leaves_the_first_and_no_litter(saved, tmp_path):
    assert "CheckpointIOError: cannot save" in save_with_room_for_half(tmp_path, "SIG_IGN").stderr
    assert os.listdir(tmp_path) == ["model"]
    w, executor = saved
    executor.load(tmp_path, "model")
    assert (w.value == 1).all()


def test_a_save_makes_its_folder_and_writes_one_plain_file(saved, tmp_path):
    saved[1].save(str(tmp_path / "runs/1"), "last")
    assert os.listdir(tmp_path / "runs/1") == ["last"]
    with safe_open(tmp_path / "runs/1/last", "numpy") as file:
        assert (file.metadata(), file.keys()) == (OURS, ["w"])


def test_a_save_keeps_links_and_permissions(saved, tmp_path):
    (tmp_path / "model").chmod(0o600)
    (tmp_path / "latest").symlink_to("model")
    saved[1].save(tmp_path, "latest")
    assert (tmp_path / "latest").is_symlink()
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600
    with safe_open(tmp_path / "model", "numpy") as file:
        assert not file.get_tensor("w").any()


def test_paths_that_cannot_be_used(saved, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for folder, name in [(tmp_path, ""), (tmp_path, "pipe"), (tmp_path / "model", "inside")]:
        with pytest.raises(mg.CheckpointError, match="cannot save"):
            saved[1].save(folder, name)
    with pytest.raises(mg.CheckpointError, match="directory"):
        saved[1].load(tmp_path, "")
    with pytest.raises(FileNotFoundError, match="absent") as caught:
        saved[1].load(tmp_path, "absent")
    assert isinstance(caught.value, mg.CheckpointError)


ONES = {"w": np.ones(10_000, np.float32)}
BAD_FILES = {
    "empty": (b"", "truncated"),
    "cut in the header": (save(ONES, OURS)[:20], "truncated"),
    "cut in the data": (save(ONES, OURS)[:-1], "truncated"),
    "pickle": (pickle.dumps(ONES), "not a safetensors file"),
    "foreign": (save(ONES), "not a minigraph checkpoint"),
    "newer": (save(ONES, OURS | {"format_version": "2"}), "a newer minigraph"),
    "no version": (save(ONES, {"format": "minigraph"}), "damaged"),
    "bfloat16": (safetensors.torch.save({"w": torch.ones(10_000).bfloat16()}, OURS), "bfloat16"),
}


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("kind", BAD_FILES)
def test_bad_files_are_refused(saved, tmp_path, kind, strict):
    content, cause = BAD_FILES[kind]
    (tmp_path / "bad").write_bytes(content)
    w, executor = saved
    with pytest.raises(mg.CheckpointError) as caught:
        executor.load(tmp_path, "bad", strict=strict)
    assert cause in str(caught.value).replace(str(tmp_path), "")
    assert not w.value.any()
