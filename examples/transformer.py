"""Train a character-level transformer on the lines of a text. Short lines are padded, and the loss ignores that."""

import textwrap
from pathlib import Path

import numpy as np
from common import argument_parser, batches, device, fit, save
from matplotlib.figure import Figure

import minigraph as mg
from minigraph.layers import Embedding, LayerNorm, Linear

ROOT = Path(__file__).resolve().parent.parent
PADDING, NEWLINE = 0, 1  # the first two symbols; a newline begins and ends every line

parser = argument_parser(__doc__)
parser.add_argument("text", nargs="*", type=Path, help="UTF-8 files (default: this project's README and docs)")
options = parser.parse_args()
batch_size, length, width, blocks = (8, 16, 16, 1) if options.short else (16, 64, 96, 2)
heads = 4

try:
    paths = options.text or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    text = "\n".join(path.read_text(encoding="utf-8") for path in paths)
except (OSError, UnicodeDecodeError) as error:
    parser.error(f"cannot read the text: {error}")
lines = list(dict.fromkeys(piece for line in text.splitlines() for piece in textwrap.wrap(line, length - 1)))
if len(lines) < 10:
    parser.error(f"the text needs at least 10 different lines, but has {len(lines)}")
lines = lines[:40] if options.short else lines

symbols = ["", "\n", *sorted(set("".join(lines)))]
numbers = {symbol: number for number, symbol in enumerate(symbols)}
rows = np.full((len(lines), length + 1), PADDING, np.int32)
for row, line in zip(rows, lines):
    row[: len(line) + 2] = [numbers[symbol] for symbol in f"\n{line}\n"]
train_rows, test_rows = np.delete(rows, np.s_[::10], axis=0), rows[::10][:1000]
steps = 20 if options.short else min(25 * len(train_rows) // batch_size, 4000)  # more passes would only memorize


def self_attention(h):
    def by_head(name):  # (batch, time, width) to (batch, heads, time, width of a head)
        return mg.transpose(Linear(width, width, name=name)(h).reshape(-1, length, heads, width // heads), (0, 2, 1, 3))

    # Padding comes last, so the causal mask already hides it from every real symbol.
    seen = mg.attention(by_head("query"), by_head("key"), by_head("value"), causal=True)
    return Linear(width, width, name="mix")(mg.transpose(seen, (0, 2, 1, 3)).reshape(-1, length, width))


def feed_forward(h):
    return Linear(4 * width, width, name="down")(Linear(width, 4 * width, activation=mg.gelu, name="up")(h))


x, y = mg.placeholder("x", (None, length), "int32"), mg.placeholder("y", (None, length), "int32")
h = Embedding(len(symbols), width)(x) + mg.init.random_normal((length, width), stddev=0.1, name="positions")
for block in range(blocks):
    with mg.scope(f"block{block}"):
        h = h + mg.dropout(self_attention(LayerNorm(width)(h)), 0.2)
        h = h + mg.dropout(feed_forward(LayerNorm(width)(h)), 0.2)
logits = Linear(width, len(symbols), name="out")(LayerNorm(width)(h))
loss = mg.losses.sparse_softmax_cross_entropy(logits, y, ignore_index=PADDING)
schedule = mg.lr.WarmupScheduler(mg.lr.CosineScheduler(3e-3, steps), steps // 20)
train = mg.optim.AdamWOptimizer(schedule, weight_decay=0.1).minimize(loss)

executor = mg.Executor({"train": [loss, train], "test": [loss], "write": [logits]}, ctx=device(options), seed=0)
feeds = ({x: train_rows[i, :-1], y: train_rows[i, 1:]} for i in batches(len(train_rows), batch_size, steps))
losses = fit(executor, feeds, steps, "Transformer", schedule)

bits = float(executor.run("test", feed_dict={x: test_rows[:, :-1], y: test_rows[:, 1:]})[0]) / np.log(2)
# To compare with: a model that knows only how often each symbol occurs.
counts = 1 + np.bincount(train_rows[:, 1:].ravel(), minlength=len(symbols))
targets = test_rows[:, 1:][test_rows[:, 1:] != PADDING]
plain_bits = -np.log2(counts[targets] / counts[NEWLINE:].sum()).mean()
print(f"bits per character on {len(test_rows)} held-out lines: {bits:.2f}; by frequencies alone: {plain_bits:.2f}")

# Write five lines, a symbol at a time. Adding Gumbel noise and taking the largest samples from the softmax.
generator, written = np.random.default_rng(0), np.full((5, length), NEWLINE, np.int32)
for place in range(1, length):
    scores = executor.run("write", feed_dict={x: written})[0].asnumpy()[:, place - 1, NEWLINE:]
    written[:, place] = NEWLINE + np.argmax(scores / 0.7 + generator.gumbel(size=scores.shape), axis=1)
sample = "\n".join("".join(symbols[number] for number in row[1:]).partition("\n")[0] for row in written)
print(sample)

figure = Figure(figsize=(11, 4), layout="constrained")
left, right = figure.subplots(1, 2)
left.plot(np.array(losses) / np.log(2), linewidth=0.8, label="training")
left.axhline(bits, color="C1", label="held out, at the end")
left.axhline(plain_bits, color="gray", linestyle=":", label="frequencies alone")
left.set(xlabel="step", ylabel="bits per character")
left.legend()
right.text(0.02, 0.5, sample, family="monospace", fontsize=9, va="center", linespacing=2, parse_math=False)
right.set(title="What it writes", xticks=[], yticks=[])
save(figure, options, "transformer.png")
