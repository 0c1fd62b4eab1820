"""Hetu's arguments beside ours, and the names that we leave out."""

import copy
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import minigraph as ht
from minigraph.hetu.absent import ADVICE
from tests.emulator import PROJECT

GPU = ht.gpu(1)


def test_both_orders_of_arguments_reach_ctx():
    x = ht.Variable("x")
    nodes = [
        *(ht.log_op(x, GPU), ht.log_op(x, 0.1, GPU), ht.log_op(input=x, eps=0.1, ctx=GPU), ht.log_op(node=x, ctx=GPU)),
        *(ht.dropout_op(x, 0.5, GPU), ht.dropout_op(x, 0.5, False, True, GPU), ht.dropout_op(x, 0.5, True, ctx=GPU)),
        *(
            ht.sum_op([x], GPU),
            ht.sum_op([x], GPU, True),
            ht.sum_op([x], True, GPU),
            ht.sum_op([x], sparse=True, ctx=GPU),
        ),
        *(ht.mul_byconst_op(x, 2, GPU), ht.mul_byconst_op(x, 2, None, GPU), ht.abs_op(node_A=x, ctx=GPU)),
    ]
    assert [node.raw_ctx for node in nodes] == [GPU] * len(nodes)
    with pytest.raises(TypeError, match="both input and node"):
        ht.log_op(input=x, node=x)


def test_log_op_has_a_floor(executor):
    x = ht.Variable("x")
    y = ht.log_op(x)
    value, gradient = executor([y, *ht.gradients(y, [x])]).run(feed_dict={x: [0, -1e9, 2, np.inf, np.nan]})
    np.testing.assert_allclose(value.asnumpy(), np.log([1e-7, 1e-7, 2, np.inf, np.nan]), rtol=1e-6)
    np.testing.assert_allclose(gradient.asnumpy()[:4], [1e7, 1e7, 0.5, 0], rtol=1e-6)
    assert ht.evaluate(ht.log_op(-np.inf, 1.0)) == 0


def test_a_constant_is_updated_by_training_steps_only(executor):
    w = ht.Variable("w", [0.0])
    y = ht.mul_byconst_op(w + 1, 5, lambda steps: 10.0**steps)
    run = executor({"train": [ht.optim.SGDOptimizer(1).minimize(y)], "test": [y]}).run
    values = []
    for _ in range(3):
        run("train")
        values += [float(run("test")[0]) for _ in range(2)]
    assert w.value.tolist() == [-115] and values == [-40, -40, -1400, -1400, -114000, -114000]


@pytest.mark.parametrize("layer", [ht.layers.BatchNorm, ht.layers.LayerNorm])
def test_norm_layers_can_keep_their_scale_or_bias_fixed(layer):
    def made(*args, **options):
        norm = layer(3, *args, **options)
        return norm.name, norm.scale_var.trainable, norm.bias_var.trainable

    assert made("ours") == ("ours", True, True)
    assert made(False, True, "theirs") == made(scale=False, name="theirs") == ("theirs", False, True)
    assert made(True, False)[1:] == (True, False)
    x = np.float32([[1, 2, 6], [0, 4, 5]])
    (y,) = ht.Executor([layer(3, False, False)(x)], backend="numpy").run(inference=False)
    axis = 0 if layer is ht.layers.BatchNorm else 1
    np.testing.assert_allclose(y, (x - x.mean(axis, keepdims=True)) / x.std(axis, keepdims=True), rtol=1e-4)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_hetus_arguments_has_no_weights(random, causal):
    layer = ht.layers.MultiHeadAttention(6, 2, 4, causal_mask=causal)
    rows, mask = random.normal(size=(3, 2 * 4, 6)), random.normal(size=(2, 1, 1, 4))
    by_head = torch.tensor(rows).reshape(3, 2, 4, 2, 3).transpose(2, 3)
    added = torch.tensor(mask + np.where(np.tri(4) + (not causal), 0, -np.inf))
    expected = F.scaled_dot_product_attention(*by_head, added).transpose(1, 2).reshape(8, 6)
    np.testing.assert_allclose(ht.evaluate(copy.deepcopy(layer)(*rows, mask)), expected, rtol=1e-9)
    assert layer.variables() == {}


def test_attention_tells_hetus_arguments_from_ours():
    make = ht.layers.MultiHeadAttention
    assert all(x.variables() for x in [make(4, 2), make(4, 2, False), make(4, 2, 1, "a"), copy.deepcopy(make(4, 2, 0))])
    assert not any(x.variables() for x in [make(4, 2, 1, 0.1), make(hidden_size=4, num_heads=2, sequence_length=1)])


def test_a_loader_begins_at_its_offset():
    def batches(*args, **options):
        x = ht.dataloader_op([ht.Dataloader(np.arange(6), 2, "default", None, None, False, True, *args, **options)])
        executor = ht.Executor([x], backend="numpy")
        return [executor.run()[0][0] for _ in range(executor.batch_num + 1)], x.dtype

    assert batches(offset=2) == ([4, 0, 2, 4], np.float32)
    assert batches(1, np.int32) == ([2, 4, 0, 2], np.int32)
    assert batches(np.int32) == batches(3, dtype=np.int32) == ([0, 2, 4, 0], np.int32)


def test_data_parallel_takes_hetus_aggregate():
    make = ht.dist.DataParallel
    assert make("allreduce") == make(aggregate="AllReduce") == make() != make(True)
    for aggregate in ["ps", "hybrid", "gpu"]:
        with pytest.raises(ht.OptionError, match=f"must be 'allreduce', but got '{aggregate}'"):
            make(aggregate)


def test_gradients_can_say_where_each_node_came_from():
    a, b = ht.placeholder("a", (2,)), ht.placeholder("b", (2,))
    product = ht.mul_op(a, b)
    (by_a, by_b), backward, forward = ht.gradients(output_node=product, node_list=[a, b], return_all=True)
    (seed,) = forward[None]
    assert backward == {seed: (product, -1), by_a: (product, 0), by_b: (product, 1)}
    assert forward[product] == [by_a, by_b] and len(ht.gradients(product, [a], None, True)) == 3


def test_several_outputs_add_their_gradients():
    w, v = ht.Variable("w", [1.0, 2.0]), ht.Variable("v", [0.0])
    outputs = [w * w, 3 * v + w[:1]]
    assert [x.tolist() for x in ht.evaluate(ht.gradients(outputs, [w, v], [[1, 10], None]))] == [[3, 40], [3]]
    ht.Executor([ht.optim.SGDOptimizer(1).minimize(outputs)], backend="numpy").run()
    assert (w.value.tolist(), v.value.tolist()) == ([-2, -2], [-3])
    with pytest.raises(ht.OptionError, match="a seed for each of the 2 outputs"):
        ht.gradients(outputs, [w], [None])


def test_the_executor_takes_hetus_keywords(tmp_path):
    x, w = ht.Variable("x"), ht.Variable("w", [2.0])
    options = {"timing": "cpu", "backend": "numpy", "prefetch": False, "logger": None, "config": None}
    executor = ht.Executor(eval_node_dict=[[x * w], [[w]]], **options)
    assert [result.tolist() for result in executor.run("default", [], {x: [3]})] == [[6], [2]]
    assert (executor.config.rank, executor.config.nrank) == (0, 1)
    executor.logOut(tmp_path / "times{}.txt", log_level="type")
    assert "multiply" in (tmp_path / "times0.txt").read_text()
    with pytest.raises(ht.OptionError, match="no run of 'default' was timed"):
        executor.logOut(tmp_path / "again.txt")
    executor.save(file_path=tmp_path, file_name="saved")
    executor.load_dict(state_dict={"w": [5]})
    executor.load(file_path=tmp_path, file_name="saved")
    assert w.value.tolist() == [2]
    with pytest.raises(ht.OptionError, match="log_path"):
        ht.Executor([w], logger="wandb")
    with pytest.raises(TypeError, match="unexpected keyword argument 'sed'"):
        ht.Executor([w], sed=1)


def test_a_loss_of_one_element_can_be_formatted(executor):
    run = executor([ht.constant([2.5]), ht.constant([1.0, 2.0])]).run
    loss, pair = run(convert_to_numpy_ret_vals=True)
    total = 0
    for _ in range(2):
        total += run()[0].asnumpy()
    assert "%.1f %.1f %d" % (loss, total / 4, total) == "2.5 1.2 5"  # noqa: UP031
    assert (loss.shape, repr(loss), type(loss.sum())) == ((1,), "array([2.5], dtype=float32)", np.float32)
    assert type(pair) is type(loss * pair) is np.ndarray


def test_force32_narrows_an_array():
    assert ht.array([1], ht.cpu(0), np.float64).dtype == np.float64
    assert [ht.array([1], None, np.float64, True).dtype, ht.empty((1,), None, np.int64, force32=True).dtype] == [
        "f4",
        "i4",
    ]


def test_the_manual_counts_the_ops_and_names_each():
    """Of Hetu's 204, each is offered or refused. Those that only its inner modules have are not among them."""
    inner = {name for name in ht.hetu.__all__ if name.startswith("layer_normalization_gradient")}
    inner |= {f"{x}crossentropy{y}_gradient_op" for x in ("", "softmax") for y in ("", "_sparse")}
    inner |= {"binarycrossentropy_gradient_op", "embedding_lookup_gradient_op", "indexing_grad_op", "softmax_func"}
    inner |= {"instance_normalization2d_gradient_op"}
    offered = set(ht.hetu.__all__) - inner
    absent = {name for names in ADVICE for name in names.split() if name.endswith("_op")}
    page = (PROJECT / "docs/hetu.md").read_text()
    assert len(offered | absent) == 204 and not offered & absent and f"{len(offered)} of the 204" in page
    named = {word.removesuffix("_op") for word in re.findall(r"\w+", page)}
    assert {name.removesuffix("_op") for name in ht.hetu.__all__} - named == set()


@pytest.mark.parametrize(
    ("module", "name", "advice"),
    [
        (ht, "alltoall_op", "leave the call out"),
        (ht, "pipeline_send_op", "DataParallel"),
        (ht.gpu_ops, "quantize_op", "round"),
        (ht.layers, "MoELayer", "layout_transform_op"),
        (ht.layers, "RobeEmbedding", "use Embedding"),
        (ht.init, "general_xavier_normal", "random_normal"),
        (ht, "stream", "handed its stream"),
        (ht.gpu_ops, "PlaceholderOp", "Variable"),
        (ht.optim, "OptimizerOp", "minimize"),
        (ht.data, "mnist", "yourself"),
        (ht.dist, "MegatronLM", "DataParallel"),
        (ht.ndarray, "rgpu", "mpiexec"),
        (ht.random, "get_seed", "set_random_seed"),
    ],
)
def test_a_name_that_is_left_out_says_what_to_use(module, name, advice):
    with pytest.raises(AttributeError, match=f"{name} is Hetu's, and minigraph does not offer it: .*{advice}"):
        getattr(module, name)
    with pytest.raises(AttributeError, match="has no attribute 'nothing_op'"):
        _ = module.nothing_op
    with pytest.raises(ImportError, match=f"{name} is Hetu's, and minigraph does not offer it: .*{advice}"):
        exec(f"from {module.__name__} import {name}")
    with pytest.raises(ImportError, match="cannot import name 'nothing_op'"):
        exec(f"from {module.__name__} import nothing_op")
    assert not hasattr(module, name)


@pytest.mark.parametrize("links", ["gpu_links", "cpu_links"])
def test_a_link_that_is_left_out_says_what_to_use(links):
    with pytest.raises(AttributeError, match="'matrix_multiply': minigraph has only the links of losses"):
        exec(f"import minigraph.{links} as links; links.matrix_multiply")
    with pytest.raises(ImportError, match="'matrix_multiply': minigraph has only the links of losses"):
        exec(f"from minigraph.{links} import matrix_multiply")


def test_mish_and_nulls():
    x = np.array([-200, -1, 0, 2, 200], np.float32)
    np.testing.assert_allclose(ht.evaluate(ht.layers.Mish()(x)), F.mish(torch.tensor(x)), atol=1e-6)
    assert ht.init.nulls((2,)).value.tolist() == ht.init.GenEmpty()((2,)).value.tolist() == [0, 0]


def test_a_variable_has_hetus_attributes():
    w = ht.init.ones((2,), name="w")
    assert w.initializer.shape == (2,) and (w * w).desc == "multiply(w, w)"
    w.tensor_value, w.initializer = ht.array([3, 4]), None
    assert w.initializer is None and w.tensor_value.asnumpy().tolist() == ht.evaluate(w).tolist() == [3, 4]
    with pytest.raises(ValueError, match="read-only"):
        w.tensor_value[:] = 0
    with pytest.raises(ht.OptionError, match="with assign"):
        w.initializer = ht.init.zeros((2,)).initializer


def test_an_optimizer_lists_its_variables_and_refuses_an_empty_list():
    a, frozen, b = ht.init.ones(()), ht.init.ones((), trainable=False), ht.init.ones(())
    optimizer = ht.optim.SGDOptimizer(0.1)
    assert optimizer.get_var_list(a * frozen) == [a] and ht.optim.Optimizer.get_var_list([a * frozen, b]) == [a, b]
    with pytest.raises(ht.GradientError, match="pass None to train them all"):
        optimizer.minimize(a * b, var_list=[])


def test_the_spellings_stay_out_of_the_way():
    script = (
        "import sys, minigraph as mg; assert 'minigraph.hetu' not in sys.modules; "
        "from minigraph import cos_op, initializers; from minigraph.gpu_ops.Node import Op; "
        "assert mg.sparse_array and mg.gpu_links and 'pycuda' not in sys.modules; "
        "assert not {'cos_op', 'sparse_array', 'initializers'} & {*dir(mg), *mg.__all__}"
    )
    subprocess.run([sys.executable, "-c", script], cwd=PROJECT, check=True)
