"""Load the sentence encoder MiniLM from its ONNX file, fine-tune it to find how a passage goes on, and export it."""

from pathlib import Path

import numpy as np
from common import argument_parser, batches, device, fit
from tokenizers import Tokenizer

import minigraph as mg

REPOSITORY, FILES = "Xenova/all-MiniLM-L6-v2", ["onnx/model.onnx", "tokenizer.json"]
WORDS = 12  # in each half of a passage

parser = argument_parser(__doc__)
parser.add_argument("folder", nargs="?", type=Path, help=f"holds {' and '.join(FILES)} (default: get {REPOSITORY})")
options = parser.parse_args()
batch_size, steps, trained, tested = (8, 20, 8, 16) if options.short else (32, 40, None, 200)

if options.folder is None:
    from huggingface_hub import hf_hub_download

    model_path, tokenizer_path = (hf_hub_download(REPOSITORY, name) for name in FILES)
else:
    model_path, tokenizer_path = paths = [options.folder / name for name in FILES]
    if missing := [str(path) for path in paths if not path.is_file()]:
        parser.error(f"cannot find {' or '.join(missing)}")

model = mg.onnx.load(model_path)
print(model)
tokenizer = Tokenizer.from_file(str(tokenizer_path))
tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1 on

# Passages of Newton's Opticks. The last ones are held out, and the others overlap.
words = (Path(__file__).resolve().parent / "opticks.txt").read_text(encoding="utf-8").split()
border = len(words) - tested * 2 * WORDS
train_starts, test_starts = np.arange(0, border - 2 * WORDS, 5)[:trained], np.arange(border, len(words), 2 * WORDS)


def feeds(starts):
    """One batch of text: the passages' first halves, and then their second halves."""
    encoded = [tokenizer.encode(" ".join(words[at : at + WORDS])) for at in [*starts, *(starts + WORDS)]]
    lengths = np.array([np.sum(each.attention_mask) for each in encoded])
    is_token = np.arange(lengths.max()) < lengths[:, None]  # the model's sizes are free, so we pad only to the longest
    ids = np.zeros(is_token.shape, np.int64)
    ids[is_token] = np.concatenate([each.ids[:length] for each, length in zip(encoded, lengths)])
    return {"input_ids": ids, "attention_mask": is_token.astype(np.int64), "token_type_ids": np.zeros_like(ids)}


# What was loaded is an ordinary graph, so we build on it. A text's vector is the mean of its tokens' vectors.
mask = model.inputs["attention_mask"].astype("float32")[:, :, None]
vectors = mg.sum(model.outputs["last_hidden_state"] * mask, axis=1) / mg.sum(mask, axis=1)
firsts, seconds = mg.split(vectors / mg.linalg.norm(vectors, axis=1, keepdims=True), 2)
loss = mg.losses.info_nce(firsts, seconds, temperature=0.05)
train = mg.optim.AdamOptimizer(5e-5).minimize(loss)
executor = mg.Executor({"train": [loss, train], "test": [firsts @ seconds.T]}, ctx=device(options))


def found():
    """The share of held-out first halves that have their own second half among the ten nearest."""
    (cosines,) = executor.run("test", feed_dict=feeds(test_starts), convert_to_numpy_ret_vals=True)
    return np.mean((cosines > cosines.diagonal()[:, None]).sum(axis=1) < 10)


before = found()
fit(executor, (feeds(train_starts[batch]) for batch in batches(len(train_starts), batch_size, steps)), steps, "MiniLM")
print(f"second halves among the 10 nearest of {tested} held out: {before:.1%} before, {found():.1%} after")

options.out.mkdir(parents=True, exist_ok=True)
mg.onnx.export(model.outputs, options.out / "minilm.onnx")
print(f"wrote {options.out / 'minilm.onnx'}")
