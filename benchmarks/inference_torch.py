"""The inference rows in PyTorch, eager or compiled."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.problems import MINILM_BLOCKS, MINILM_HEADS, Problem
from benchmarks.with_torch import Tensors, linear
from benchmarks.workloads import Arrays, Workload


def gpt2(p: Tensors, token: Tensor, cache: Tensor, sizes: tuple[int, ...]) -> Tensors:
    """The cache already has room for this token's keys and values, so it is not copied."""
    time, blocks, width, heads, _ = sizes

    def norm(name: str, h: Tensor) -> Tensor:
        return F.layer_norm(h, (width,), p[f"{name}.w"], p[f"{name}.b"])

    h = F.embedding(token, p["symbols"]) + p["positions"][time]
    for i in range(blocks):
        qkv = linear(p, f"{i}.qkv", norm(f"{i}.norm0", h)).view(3, 1, heads, 1, -1)
        cache[i, :, :, :, time:] = qkv[1:]
        seen = F.scaled_dot_product_attention(qkv[0], cache[i, 0], cache[i, 1])
        h = h + linear(p, f"{i}.mix", seen.reshape(1, width))
        h = h + linear(p, f"{i}.down", F.gelu(linear(p, f"{i}.up", norm(f"{i}.norm1", h)), approximate="tanh"))
    return {"logits": F.linear(norm("norm", h), p["symbols"]), "cache": cache}


def minilm(p: Tensors, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensors:
    batch, time = input_ids.shape

    def dense(name: str, h: Tensor) -> Tensor:
        return F.linear(h, p[f"{name}.weight"].T, p[f"{name}.bias"])

    def norm(name: str, h: Tensor) -> Tensor:
        return F.layer_norm(h, h.shape[-1:], p[f"{name}.LayerNorm.weight"], p[f"{name}.LayerNorm.bias"], 1e-12)

    h = F.embedding(input_ids, p["embeddings.word_embeddings.weight"])
    h = h + F.embedding(token_type_ids, p["embeddings.token_type_embeddings.weight"])
    h = norm("embeddings", h + p["embeddings.position_embeddings.weight"][:time])
    mask = attention_mask[:, None, None] > 0
    for block in (f"encoder.layer.{i}" for i in range(MINILM_BLOCKS)):
        qkv = (dense(f"{block}.attention.self.{part}", h) for part in ("query", "key", "value"))
        q, k, v = (part.view(batch, time, MINILM_HEADS, -1).transpose(1, 2) for part in qkv)
        seen = F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).reshape(h.shape)
        h = norm(f"{block}.attention.output", h + dense(f"{block}.attention.output.dense", seen))
        wide = F.gelu(dense(f"{block}.intermediate.dense", h))
        h = norm(f"{block}.output", h + dense(f"{block}.output.dense", wide))
    return {"last_hidden_state": h}


def weights_in(file: str) -> Tensors:
    """In an ONNX file a matrix has only a number for a name, but the product that reads it has the layer's path."""
    import onnx

    graph = onnx.load(file).graph
    paths = {
        node.input[1]: node.name.strip("/").replace("/", ".").replace("MatMul", "weight")
        for node in graph.node
        if node.op_type == "MatMul"
    }
    return {paths.get(x.name, x.name): torch.tensor(onnx.numpy_helper.to_array(x)) for x in graph.initializer}


class Step:
    def __init__(self, engine: str, device: str, workload: Workload, problem: Problem) -> None:
        torch.compiler.reset()  # or a second size would be compiled for any size
        feeds = {name: torch.tensor(array) for name, array in problem.feeds.items()}
        if workload.kind == "minilm":
            model, p = minilm, weights_in(problem.file)
        else:
            model, p = partial(gpt2, sizes=workload.sizes), {name: torch.tensor(x) for name, x in problem.state.items()}
            feeds["cache"] = F.pad(feeds["cache"], (0, 0, 0, 1))
        if engine == "torch-compile":
            model = torch.compile(model, fullgraph=True)
        self.run = torch.inference_mode()(lambda: model(p, **feeds))

    def outputs(self) -> Arrays:
        return {name: tensor.numpy().copy() for name, tensor in self.run().items()}
