"""Train a character-level LSTM on pieces of a text, and let it write. Both loops over time are one `mg.scan`."""

import textwrap
from pathlib import Path

import numpy as np
from common import argument_parser, device, fit, save
from matplotlib.figure import Figure

import minigraph as mg
from minigraph.layers import Linear

OPTICKS = Path(__file__).resolve().parent / "opticks.txt"
TEMPERATURE = 0.6  # below 1, the model writes what it is surer of

parser = argument_parser(__doc__)
parser.add_argument("text", nargs="?", type=Path, default=OPTICKS, help="a UTF-8 file (default: from Newton's Opticks)")
options = parser.parse_args()
batch_size, shortest, longest, width = (8, 8, 16, 16) if options.short else (32, 32, 96, 192)

try:
    text = options.text.read_text(encoding="utf-8")
except (OSError, UnicodeDecodeError) as error:
    parser.error(f"cannot read the text: {error}")
if len(text) < 1000:
    parser.error(f"the text needs at least 1,000 characters, but has {len(text)}")
text = text[:2000] if options.short else text

symbols = sorted(set(text))
numbers = {symbol: number for number, symbol in enumerate(symbols)}
ids = np.array([numbers[symbol] for symbol in text], np.int32)
train_ids, test_ids = np.split(ids, [len(ids) - min(len(ids) // 10, 20_000)])  # the end is held out
steps = 20 if options.short else int(np.clip(len(train_ids) // 100, 20, 1500))  # a short text is soon memorized

# A symbol's row is its share of the four gates: the same as a one-hot vector times a matrix.
from_symbol = mg.init.random_normal((len(symbols), 4 * width), stddev=0.5, name="from_symbol")
from_state = Linear(width, 4 * width, name="from_state")
readout = Linear(width, len(symbols), name="readout")


def lstm(state, symbol):
    """One step in time for a whole batch. It returns the next state and an output, as `scan` expects."""
    h, memory = state
    write, forget, show, news = mg.split(mg.embedding(from_symbol, symbol) + from_state(h), 4, axis=-1)
    memory = mg.sigmoid(forget) * memory + mg.sigmoid(write) * mg.tanh(news)
    h = mg.sigmoid(show) * mg.tanh(memory)
    return (h, memory), h


def blank_state(batch):
    zeros = mg.broadcast_to(0.0, (batch, width))
    return zeros, zeros


def write_symbol(carry, noise):
    """Adding Gumbel noise and taking the largest samples from the softmax. The choice is the next step's input."""
    state, h = lstm(*carry)
    symbol = mg.argmax(readout(h) / TEMPERATURE + noise, axis=-1).astype("int32")
    return (state, symbol), symbol


def pieces():
    """Each batch has a length of its own. The graph holds one step, so it serves them all."""
    for length in generator.integers(shortest, longest + 1, steps):
        places = generator.integers(len(train_ids) - length, size=batch_size) + np.arange(length)[:, None]
        yield {x: train_ids[places], y: train_ids[places + 1]}


x, y = mg.placeholder("x", (None, None), "int32"), mg.placeholder("y", (None, None), "int32")  # (time, batch)
_, outputs = mg.scan(lstm, blank_state(mg.size(x, 1)), x)
loss = mg.losses.sparse_softmax_cross_entropy(readout(mg.dropout(outputs, 0.2)), y)
schedule = mg.lr.CosineScheduler(1e-2, steps)
train = mg.optim.AdamWOptimizer(schedule, weight_decay=0.1).minimize(loss)

noise = mg.placeholder("noise", (None, 1, len(symbols)))  # it has a row for each symbol to be written
_, written = mg.scan(write_symbol, (blank_state(1), train_ids[:1]), noise)

executor = mg.Executor({"train": [loss, train], "test": [loss], "write": [written]}, ctx=device(options), seed=0)
generator = np.random.default_rng(0)
losses = fit(executor, pieces(), steps, "LSTM", schedule)

# The held-out text is read in one go, although it is far longer than any piece in training.
bits = float(executor.run("test", feed_dict={x: test_ids[:-1, None], y: test_ids[1:, None]})[0]) / np.log(2)
# To compare with: a model that knows only how often each symbol follows each other one.
counts = np.full((len(symbols), len(symbols)), 0.1)  # so that no pair is impossible
np.add.at(counts, (train_ids[:-1], train_ids[1:]), 1)
pair_bits = -np.log2((counts / counts.sum(1, keepdims=True))[test_ids[:-1], test_ids[1:]]).mean()
print(f"bits per character on {len(test_ids)} held-out characters: {bits:.2f}; by pairs alone: {pair_bits:.2f}")

(chosen,) = executor.run("write", feed_dict={noise: generator.gumbel(size=(500, 1, len(symbols)))})
sample = text[0] + "".join(symbols[number] for number in chosen.asnumpy()[:, 0])
print(sample)

figure = Figure(figsize=(11, 4), layout="constrained")
left, right = figure.subplots(1, 2)
left.plot(np.array(losses) / np.log(2), linewidth=0.8, label="training")
left.axhline(bits, color="C1", label="held out, at the end")
left.axhline(pair_bits, color="gray", linestyle=":", label="pairs alone")
left.set(xlabel="step", ylabel="bits per character")
left.legend()
shown = textwrap.fill(" ".join(sample.split()), 64)
right.text(0.02, 0.5, shown, family="monospace", fontsize=9, va="center", linespacing=2, parse_math=False)
right.set(title="What it writes", xticks=[], yticks=[])
save(figure, options, "char_lstm.png")
