"""The inference rows in minigraph."""

import numpy as np

import minigraph as mg
from benchmarks.problems import Problem
from benchmarks.with_minigraph import Nodes, linear
from benchmarks.workloads import Arrays, Workload


def gpt2(p: Nodes, token: mg.Node, cache: mg.Node, sizes: tuple[int, ...]) -> Nodes:
    """The next token's logits, and the cache with this token's keys and values at its end."""
    _, blocks, width, heads, _ = sizes

    def norm(name: str, h: mg.Node) -> mg.Node:
        with mg.scope(name):
            return mg.layer_norm(h, p[f"{name}.w"], p[f"{name}.b"])

    h, longer = mg.embedding(p["symbols"], token) + mg.embedding(p["positions"], mg.size(cache, 4)), []
    for i in range(blocks):
        qkv = linear(p, f"{i}.qkv", norm(f"{i}.norm0", h)).reshape(3, 1, heads, 1, width // heads)
        with mg.scope(f"{i}.attention"):
            longer.append(mg.concatenate([cache[i], qkv[1:]], axis=3))
            seen = mg.attention(qkv[0], longer[i][0], longer[i][1])
        h = h + linear(p, f"{i}.mix", seen.reshape(1, width))
        h = h + linear(p, f"{i}.down", mg.gelu(linear(p, f"{i}.up", norm(f"{i}.norm1", h)), approximate=True))
    return {"logits": norm("norm", h) @ p["symbols"].T, "cache": mg.stack(longer)}


class Step:
    def __init__(self, engine: str, device: str, workload: Workload, problem: Problem) -> None:
        if workload.kind == "minilm":
            outputs = mg.onnx.load(problem.file).outputs
        else:
            shape = problem.feeds["cache"].shape
            cache = mg.placeholder("cache", (*shape[:4], None, shape[5]))  # it grows with each token
            p = {name: mg.Variable(name, value=array) for name, array in problem.state.items()}
            outputs = gpt2(p, mg.placeholder("token", (1,), "int32"), cache, workload.sizes)
        self.names, self.feed_dict = list(outputs), problem.feeds
        self.executor = mg.Executor(list(outputs.values()), backend="compiled")

    def run(self) -> list[np.ndarray]:
        return self.executor.run(feed_dict=self.feed_dict)

    def outputs(self) -> Arrays:
        return dict(zip(self.names, map(np.array, self.run())))
