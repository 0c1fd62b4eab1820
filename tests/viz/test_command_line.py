import math
import os
import subprocess
import sys

import numpy as np
import pytest

from minigraph.__main__ import main
from minigraph.viz.walkthrough.expression import MAX_DEPTH, MAX_LENGTH


def test_the_command_from_a_shell_even_in_an_ascii_terminal(tmp_path):
    command = [sys.executable, "-m", "minigraph", "explain", "log(1 + exp(w*x + b))", "x=2", "w=-1", "b=0.5"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, "")
    assert f"{2 / (1 + math.exp(1.5)):.6f}" in done.stdout
    assert main([*command[3:], "-o", str(tmp_path / "walk.html")]) == 0
    assert "0.3649" in (tmp_path / "walk.html").read_text(encoding="utf-8")


def test_arrays_a_leading_minus_and_chosen_targets(capsys):
    assert main(["explain", "-sum(x@w)", "x=[[1,2],[3,4]]", "w=[.5, +1]", "--wrt", "w"]) == 0
    text = capsys.readouterr().out
    assert "∂f/∂w = [-4, -6], and by differences [-4, -6]" in text
    assert "∂f/∂x" not in text


def test_forward_mode_as_a_table_and_an_input_that_is_not_used(capsys):
    assert main(["explain", "x*2", "x=1", "y=2", "--mode", "forward", "--table", "--digits", "2"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].split()[-2:] == ["2", "0"]


def test_one_step_of_a_walk_with_an_update(tmp_path):
    options = ["--wrt", "w", "--learning-rate", "0.05", "-o", str(tmp_path / "walk.md"), "--step", "11"]
    assert main(["explain", "L = (wx − 1)²", "x=2", "w=3", *options]) == 0
    assert "new w = 3 − 0.05 · 20 = 2" in (tmp_path / "walk.md").read_text("utf-8")


def test_info(capsys):
    assert main(["info"]) == 0
    assert f"NumPy {np.__version__}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["x +", "x=1"], "at the end: expected a number"),
        (["1/2x", "x=1"], "write 1/(2x) or (1/2)x"),
        (["x + z", "x=1"], "as in z=2"),
        (["x.real", "x=1"], "at '.'"),
        (["print(x)", "x=1"], "the functions are abs, acos"),
        (["maximum(x)", "x=1"], "expected ','"),
        (["x + 1e999", "x=1"], "too large"),
        (["x", "x=1", "x=2"], "more than one value"),
        (["x", "x=[1,[2]]"], "expected a value"),
        (["x", "x=nan"], "expected a value"),
        (["x", "x"], "expected a value"),
        (["x", "x=1", "--step", "2"], "add -o"),
        (["x", "x=1", "--wrt", "q"], "--wrt takes some of x"),
        (["x + y", "x=[1,2]", "y=[1,2,3]"], "(3,)"),
        (["x", "x=1", "-o", "no-such-folder/walk.md"], "no-such-folder"),
        (["(" * (MAX_DEPTH + 1) + "x" + ")" * (MAX_DEPTH + 1), "x=1"], f"may nest {MAX_DEPTH} deep"),
        (["x" + "+x" * (MAX_LENGTH // 2), "x=1"], f"may have {MAX_LENGTH} characters"),
    ],
    ids=range(17),
)
def test_bad_input_gets_one_clear_line(capsys, arguments, message):
    assert main(["explain", *arguments]) == 2
    assert message in capsys.readouterr().err
