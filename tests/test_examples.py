"""Each example runs as a user would run it."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from tests.emulator import is_emulated

EXAMPLES = Path(__file__).parent.parent / "examples"
# For each script: how many models it trains, its picture, and a result that it prints.
SCRIPTS = {
    "digits": (1, "digits_loss.png", r"held-out digits: ([\d.]+)%"),
    "lenet": (1, "lenet.png", r"held-out digits: ([\d.]+)%"),
    "center_loss": (2, "center_loss.png", r"With center loss: spread within classes \d"),
    "detector": (2, "detector.png", r"Cross entropy: average precision \d"),
    "reconstruction": (2, "reconstruction.png", r"Masked BCE: squared error in the holes of held-out digits \d"),
    "transformer": (1, "transformer.png", r"held-out lines: \d"),
    "char_lstm": (1, "char_lstm.png", r"held-out characters: \d.*by pairs alone: \d"),
    "oscillator": (1, "oscillator.png", r"exact solution: \d"),
}


def run(script, folder, *arguments):
    command = [sys.executable, EXAMPLES / f"{script}.py", *arguments]
    environment = os.environ | {"PYTHONUTF8": "1"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8", timeout=600)


def output_of(script, folder, *arguments):
    done = run(script, folder, *arguments)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "Warning" not in done.stderr and "100%" in done.stderr
    return done.stdout


def check_short_form(script, folder, device):
    models, picture, result = SCRIPTS[script]
    output = output_of(script, folder, "--short", "--device", device)
    curves = re.findall(r"the loss went from (\S+) to (\S+)", output)
    assert len(curves) == models
    assert all(float(last) < float(first) for first, last in curves)
    assert re.search(result, output)
    assert imread(folder / "out" / picture)[..., :3].std() > 0.02  # not blank


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_short_form_learns_and_draws(script, tmp_path):
    check_short_form(script, tmp_path, "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("script", SCRIPTS)
def test_the_short_form_on_a_gpu(backend, script, tmp_path):
    if is_emulated() and script not in ("digits", "detector", "char_lstm"):
        pytest.skip("the emulator is slow, so it runs only three examples")
    check_short_form(script, tmp_path, backend)


def test_the_demo_reads_digits(tmp_path):
    accuracy = re.search(r"on 1000 held-out digits: ([\d.]+)%", output_of("digits", tmp_path))
    assert float(accuracy[1]) >= 92
    assert "classifier" in (tmp_path / "out" / "digits_graph.svg").read_text(encoding="utf-8")


def test_the_oscillator_finds_the_exact_solution(tmp_path):
    assert float(re.search(r"exact solution: (\S+)", output_of("oscillator", tmp_path))[1]) < 0.005


def test_the_transformer_takes_any_text(tmp_path):
    (tmp_path / "prices.txt").write_text("".join(f"café ${n}^$\n" for n in range(20)), encoding="utf-8")
    assert "on 2 held-out lines" in output_of("transformer", tmp_path, "--short", "prices.txt")


def test_the_lstm_learns_to_write_any_text(tmp_path):
    # Pairs cannot tell what follows a space here, so both loops must carry their state.
    (tmp_path / "prices.txt").write_text("café $1^$ thé $2^$ " * 300, encoding="utf-8")
    output = output_of("char_lstm", tmp_path, "prices.txt")
    bits, pair_bits = map(float, re.search(r"characters: (\S+); by pairs alone: (\S+)", output).groups())
    assert bits < pair_bits / 4 and "café $1^$ thé $2^$ " * 3 in output


@pytest.mark.parametrize("script", ["transformer", "char_lstm"])
@pytest.mark.parametrize(("content", "message"), [(b"one line", "needs at least"), (b"\xff\xfe", "cannot read")])
def test_a_useless_text_is_refused(tmp_path, script, content, message):
    (tmp_path / "text").write_bytes(content)
    done = run(script, tmp_path, "text")
    assert done.returncode == 2 and message in done.stderr


def test_average_precision_counts_each_digit_once():
    scenes = runpy.run_path(str(EXAMPLES / "scenes.py"))
    three, seven = boxes = np.array([[0, 0, 14], [20, 20, 28]])
    scene = scenes["Scene"](None, boxes, np.array([3, 7]))
    # Right, a repeat, the wrong digit, right: precisions of 1/1 and 2/4.
    found = [(0.9, 3, three), (0.8, 3, three), (0.7, 1, seven), (0.6, 7, seven)]
    assert scenes["average_precision"]([scene], [found]) == 0.75
