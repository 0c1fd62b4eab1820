"""The MiniLM example runs as a user would run it, on a tiny model with the same inputs and output."""

import json
import re

import numpy as np
import pytest

import minigraph as mg
from tests.test_examples import EXAMPLES, output_of, run


def write_tiny_model(folder, random):
    words = dict.fromkeys(["[UNK]", *(EXAMPLES / "opticks.txt").read_text(encoding="utf-8").split()[:100]])
    model = {"type": "WordLevel", "vocab": {word: i for i, word in enumerate(words)}, "unk_token": "[UNK]"}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    (folder / "onnx").mkdir(parents=True)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    names = ["input_ids", "attention_mask", "token_type_ids"]
    ids, mask, types = (mg.placeholder(name, (None, None), "int64") for name in names)
    table = mg.Variable("table", random.normal(0, 0.01, (len(words), 8)))
    hidden = mg.tanh(mg.take(table, ids + types, 0)) * mask.astype("float32")[:, :, None]
    mg.onnx.export({"last_hidden_state": hidden}, folder / "onnx" / "model.onnx")
    return table.value


def test_the_short_form_learns_and_exports(tmp_path, random, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CFLAGS", "-O0")
    table = write_tiny_model(tmp_path / "tiny", random)
    output = output_of("minilm", tmp_path, "--short", "tiny")
    first, last = map(float, re.search(r"the loss went from (\S+) to (\S+)", output).groups())
    assert last < 0.9 * first
    moved = np.abs(mg.onnx.load(tmp_path / "out" / "minilm.onnx").variables["table"].value - table).max()
    assert 1e-4 < moved < 1e-2


@pytest.mark.slow
def test_a_folder_without_a_model_is_refused(tmp_path):
    done = run("minilm", tmp_path, "nowhere")
    assert done.returncode == 2 and "cannot find" in done.stderr and "model.onnx" in done.stderr
