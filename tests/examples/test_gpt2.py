"""The GPT-2 example, on a tiny model with random weights.

To compare its logits with PyTorch's on real weights: python -m tests.examples.test_gpt2 distilbert/distilgpt2
"""

import json
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

import minigraph as mg
from minigraph.runtime.programs import Programs
from tests.test_examples import EXAMPLES

WORDS = ["?", "red", "green", "blue", "violet"]
CONFIG = {"n_embd": 8, "n_head": 2, "n_layer": 2, "n_positions": 32, "vocab_size": 5, "layer_norm_epsilon": 1e-5}


def example(name=None):
    with mock.patch.object(sys, "path", [str(EXAMPLES), *sys.path]):
        return runpy.run_path(str(EXAMPLES / "gpt2.py"), run_name=name)


def reference_logits(folder, ids):
    """In float64, with PyTorch's functions and no code of the example's."""
    config = json.loads((folder / "config.json").read_text())
    w = {key.removeprefix("transformer."): x.double() for key, x in load_file(folder / "model.safetensors").items()}

    def norm(x, name):
        return F.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"], config["layer_norm_epsilon"])

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][torch.tensor(ids)] + w["wpe.weight"][: ids.shape[1]]
    for h in (f"h.{number}" for number in range(config["n_layer"])):
        parts = linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn").chunk(3, -1)
        q, k, v = (part.unflatten(-1, (config["n_head"], -1)).transpose(1, 2) for part in parts)
        seen = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(seen.transpose(1, 2).flatten(2), f"{h}.attn.c_proj")
        x = x + linear(F.gelu(linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc"), approximate="tanh"), f"{h}.mlp.c_proj")
    return (norm(x, "ln_f") @ w["wte.weight"].T).numpy()


def logits_in_pieces(model, ids, cuts, executor=mg.Executor):
    """Each piece of the tokens is one step, which gets the cache of the one before."""
    running = executor(
        model(mg.placeholder("ids", (1, None), "int32"), mg.placeholder("cache", model.cache_shape(None)))
    )
    cache, found = np.zeros(model.cache_shape(0)), []
    for piece in np.split(ids, cuts, axis=1):
        logits, cache = running.run(feed_dict={"ids": piece, "cache": cache})
        found.append(logits.asnumpy())
    return np.concatenate(found, axis=1)


@pytest.fixture
def folder(tmp_path):
    """As the hub has it, but in bfloat16."""
    torch.manual_seed(0)
    layers = {"ln_1": (8,), "ln_2": (8,), "attn.c_attn": (8, 24), "attn.c_proj": (8, 8)}
    layers |= {"mlp.c_fc": (8, 32), "mlp.c_proj": (32, 8)}
    layers = {f"h.{number}.{name}": shape for number in range(2) for name, shape in layers.items()} | {"ln_f": (8,)}
    shapes = {"wte.weight": (5, 8), "wpe.weight": (32, 8), "h.0.attn.bias": (1, 1, 32, 32)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    weights = {f"transformer.{key}": (torch.randn(shape) / 2).bfloat16() for key, shape in shapes.items()}
    save_file(weights, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    words = {"type": "WordLevel", "vocab": {word: number for number, word in enumerate(WORDS)}, "unk_token": "?"}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": words}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "text").write_text("red green blue violet " * 100)
    return tmp_path


@pytest.fixture(autouse=True)
def unoptimized(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CFLAGS", "-O0")  # the C optimizer would take most of the time


def test_the_logits_are_pytorchs(folder, random):
    ids = random.integers(5, size=(2, 9))
    logits = mg.evaluate(example()["load"](folder)(mg.constant(ids))[0])
    np.testing.assert_allclose(logits, reference_logits(folder, ids), rtol=0, atol=1e-5)


def test_the_cache_gives_the_same_logits_with_one_plan_after_the_prompt(executor, backend, folder, random):
    ids = random.integers(5, size=(1, 32))  # on a CPU, rows of fewer than 16 would have a plan of their own
    with mock.patch.object(Programs, "_new", autospec=True, side_effect=Programs._new) as plan:
        logits = logits_in_pieces(example()["load"](folder), ids, range(16, 32), executor)
    np.testing.assert_allclose(logits, reference_logits(folder, ids), rtol=0, atol=1e-5)
    if backend != "gpu":  # where the layout of threads follows the sizes
        assert plan.call_count == 2


ARGUMENTS = ["--short", "--model", ".", "--text", "text", "--prompt", "red green"]


@pytest.fixture
def run_example(folder, monkeypatch, capsys):
    """In this process, since starting two more would take longer than the example does."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gpt2.py", *ARGUMENTS, *arguments])
        example("__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(folder)
    return run


def test_adapters_learn_are_saved_alone_and_load(run_example, folder):
    trained = run_example()
    before, after = map(float, re.findall(r"held-out text is (\S+)\. It writes:\nred ?green", trained))
    assert after < before
    saved = load_file(folder / "out" / "gpt2_lora.safetensors")
    assert sorted(saved) == [f"h.{i}.attn.c_attn.{part}.weight" for i in range(2) for part in ("down", "up")]
    loaded = run_example("--adapters", "out/gpt2_lora.safetensors")
    assert f"held-out text is {after:.2f}" in loaded and "LoRA" not in loaded


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", "cut short", "cannot read the model"),
        ("config.json", json.dumps({"model_type": "bert"}), "its model_type is 'bert'"),
        ("config.json", json.dumps(CONFIG | {"n_layer": 3}), "'h.2.ln_1.weight' is missing"),
        ("text", "red", "needs at least 160 tokens"),
    ],
)
def test_useless_files_are_refused(run_example, folder, capsys, name, content, message):
    (folder / name).write_text(content)
    with pytest.raises(SystemExit, match="2"):
        run_example()
    assert message in capsys.readouterr().err


if __name__ == "__main__":
    gpt2 = example()
    real = Path(gpt2["snapshot_download"](sys.argv[1], allow_patterns=gpt2["FILES"]))
    model = gpt2["load"](real)
    tokens = np.random.default_rng(0).integers(model.config["vocab_size"], size=(1, 64))
    expected = reference_logits(real, tokens)
    for way, cuts in {"at once": [], "with the cache": range(8, 64)}.items():
        error = np.abs(logits_in_pieces(model, tokens, cuts) - expected).max()
        print(f"{way}: the largest difference is {error:.1e}, in logits of up to {np.abs(expected).max():.0f}")
