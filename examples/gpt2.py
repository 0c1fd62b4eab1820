"""GPT-2 as a Module: load its weights, write with a key-value cache, and fine-tune LoRA adapters on a text."""

import json
from pathlib import Path

import ml_dtypes  # noqa: F401 (lets safetensors read bfloat16)
import numpy as np
from common import argument_parser, device, fit
from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tqdm import trange

import minigraph as mg
from minigraph.layers import Embedding, LayerNorm, Linear, Module

OPTICKS = Path(__file__).resolve().parent / "opticks.txt"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]
TEMPERATURE = 0.7  # below 1, the model writes what it is surer of


class Attention(Module):
    """The attributes of these classes have the names that the weights have in the file."""

    def __init__(self, width, heads):
        self.heads, self.width = heads, width
        self.c_attn, self.c_proj = Linear(width, 3 * width), Linear(width, width)

    def forward(self, x, past):
        """`past` has the earlier tokens' keys and values: (2, batch, heads, time, width of a head)."""
        batch, time = mg.size(x, 0), mg.size(x, 1)
        qkv = self.c_attn(x).reshape(batch, time, 3, self.heads, self.width // self.heads)
        qkv = mg.transpose(qkv, (2, 0, 3, 1, 4))
        present = qkv[1:] if past is None else mg.concatenate([past, qkv[1:]], axis=3)
        places = mg.arange(mg.size(present, 3))
        own_places = mg.size(present, 3) - time + mg.arange(time)
        seen = mg.attention(qkv[0], present[0], present[1], mask=places <= own_places[:, None])
        return self.c_proj(mg.swapaxes(seen, 1, 2).reshape(batch, time, self.width)), present


class Mlp(Module):
    def __init__(self, width, inner):
        self.c_fc, self.c_proj = Linear(width, inner), Linear(inner, width)

    def forward(self, x):
        return self.c_proj(mg.gelu(self.c_fc(x), approximate=True))


class Block(Module):
    def __init__(self, config):
        width, eps = config["n_embd"], config["layer_norm_epsilon"]
        self.ln_1, self.attn = LayerNorm(width, eps=eps), Attention(width, config["n_head"])
        self.ln_2, self.mlp = LayerNorm(width, eps=eps), Mlp(width, config.get("n_inner") or 4 * width)

    def forward(self, x, past):
        seen, present = self.attn(self.ln_1(x), past)
        x = x + seen
        return x + self.mlp(self.ln_2(x)), present


class GPT2(Module):
    def __init__(self, config):
        self.config, width, words = config, config["n_embd"], config["vocab_size"]
        self.wte, self.wpe = Embedding(words, width), Embedding(config["n_positions"], width)
        self.h = [Block(config) for _ in range(config["n_layer"])]
        self.ln_f = LayerNorm(width, eps=config["layer_norm_epsilon"])
        self.lm_head = Linear(width, words, self.wte.weight, bias=False, weight_transpose=True)  # tied

    def forward(self, ids, cache=None):
        """The logits for (batch, time) tokens that follow those in the cache, and a cache that has them too."""
        start = 0 if cache is None else mg.size(cache, 4)
        x, presents = self.wte(ids) + self.wpe(start + mg.arange(mg.size(ids, 1))), []
        for number, block in enumerate(self.h):
            x, present = block(x, None if cache is None else cache[number])
            presents.append(present)
        return self.lm_head(self.ln_f(x)), mg.stack(presents)

    def cache_shape(self, time):
        heads = self.config["n_head"]
        return len(self.h), 2, 1, heads, time, self.config["n_embd"] // heads


class Lora(Module):
    """A frozen layer plus a product of two thin matrices (Hu et al., 2021). It begins as the layer alone."""

    def __init__(self, base, rank=8):
        inputs, outputs = base.weight.shape
        self.base = base
        self.down, self.up = Linear(inputs, rank, bias=False), Linear(rank, outputs, mg.init.zeros, bias=False)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


def load(folder):
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    supported = {"model_type": "gpt2", "activation_function": "gelu_new", "scale_attn_weights": True}
    for key, value in (supported | {"scale_attn_by_inverse_layer_idx": False}).items():
        if config.get(key, value) != value:
            raise ValueError(f"its {key} is {config[key]!r}, and not {value!r}")
    model, weights = GPT2(config), load_file(folder / "model.safetensors")
    masks = (".attn.bias", ".attn.masked_bias")  # some files hold the causal mask, which we compute
    model.load_dict({key.removeprefix("transformer."): x for key, x in weights.items() if not key.endswith(masks)})
    return model


def write(executor, model, tokens, count):
    """The first step reads the prompt. Each later one reads one token. The cache's length is no part of the plan."""
    new, cache, written = tokens, np.zeros(model.cache_shape(0), np.float32), []
    for _ in trange(count, desc="Writing", unit="token"):
        chosen, cache = executor.run("write", feed_dict={"ids": [new], "cache": cache})
        new = chosen.asnumpy().tolist()
        written += new
    return tokens + written


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--text", type=Path, default=OPTICKS, help="a UTF-8 file (default: from Newton's Opticks)")
    parser.add_argument("--prompt", default="The colours of the rainbow are")
    parser.add_argument("--adapters", type=Path, help="load these adapters, and do not train")
    options = parser.parse_args()
    batch_size, length, steps, count = (2, 16, 10, 8) if options.short else (4, 64, 100, 50)

    try:
        text = options.text.read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read the text: {error}")
    try:
        folder = Path(options.model)
        folder = folder if folder.is_dir() else Path(snapshot_download(options.model, allow_patterns=FILES))
        tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
        tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1 on
        model = load(folder).freeze()
    except (OSError, ValueError, SafetensorError) as error:
        parser.error(f"cannot read the model {options.model}: {error}")
    for block in model.h:
        block.attn.c_attn = Lora(block.attn.c_attn)
    print(str(model).splitlines()[0])  # the rest is a table of the variables

    tokens, prompt = np.array(tokenizer.encode(text).ids), tokenizer.encode(options.prompt).ids
    if len(tokens) < 10 * length or not prompt:
        parser.error(f"the text needs at least {10 * length} tokens, and the prompt one")
    if max(len(prompt) + count, length) > model.config["n_positions"]:
        parser.error(f"the model has only {model.config['n_positions']} positions: shorten the prompt, or use --short")
    pieces = tokens[: len(tokens) // length * length].reshape(-1, length)
    held_out, pieces = np.split(pieces, [min(len(pieces) // 10, 16)])

    ids, cache = mg.placeholder("ids", (None, None), "int32"), mg.placeholder("cache", model.cache_shape(None))
    loss = mg.losses.sparse_softmax_cross_entropy(model(ids[:, :-1])[0], ids[:, 1:])
    schedule = mg.lr.CosineScheduler(3e-3, steps)
    train = mg.optim.AdamOptimizer(schedule).minimize(loss)  # only the adapters are not frozen
    logits, longer_cache = model(ids, cache)
    chosen = mg.random.categorical(logits[:, -1] / TEMPERATURE)
    groups = {"train": [loss, train], "test": [loss], "write": [chosen, longer_cache]}
    executor, adapters = mg.Executor(groups, ctx=device(options), seed=0), model.variables(trainable=True)

    def report(title):
        perplexity = np.exp(float(executor.run("test", feed_dict={ids: held_out})[0]))
        sample = tokenizer.decode(write(executor, model, prompt, count))
        print(f"{title}, the perplexity of held-out text is {perplexity:.2f}. It writes:\n{sample}")

    if options.adapters:
        try:
            executor.load(options.adapters.parent, options.adapters.name, variables=adapters)
        except mg.CheckpointError as error:
            parser.error(str(error))
    else:
        report("Before training")
        batches = np.random.default_rng(0).integers(len(pieces), size=(steps, batch_size))
        fit(executor, ({ids: pieces[batch]} for batch in batches), steps, "LoRA", schedule)
        executor.save(options.out, "gpt2_lora.safetensors", variables=adapters)
        print(f"wrote {options.out / 'gpt2_lora.safetensors'}")
    report("With adapters")


if __name__ == "__main__":
    main()
