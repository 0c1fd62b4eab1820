"""Products on tensor cores: float16 and bfloat16 always, and TF32 on request."""

import numpy as np
import pytest
from ml_dtypes import finfo
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg
from minigraph.gpu import program
from minigraph.gpu.codegen import CudaCode
from minigraph.gpu.lowering import TARGET
from minigraph.ops.matmul import AddProduct
from tests.emulator import is_emulated
from tests.gpu.helpers import GPU, on_gpu
from tests.gpu.plans import plan_for

narrow = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])

# How it is written, the shapes, and the same for NumPy's einsum.
FORMS = {
    "matrices": (mg.matmul, (5, 24), (24, 7), "ik,kj->ij"),
    "transposed": (lambda a, b: a.T @ b.T, (24, 5), (7, 24), "ki,jk->ij"),
    "batch": (mg.matmul, (3, 5, 24), (3, 24, 7), "nik,nkj->nij"),
    "tall": (mg.matmul, (3, 5, 24), (24, 7), "nik,kj->nij"),
    "vector": (mg.matmul, (5, 24), (24,), "ik,k->i"),
    "einsum": (lambda a, b: mg.einsum("nik,njk->nji", a, b), (3, 5, 24), (3, 7, 24), "nik,njk->nji"),
    "vmap": (lambda a, b: mg.vmap(mg.matmul)(a, b), (3, 5, 24), (3, 24, 7), "nik,nkj->nij"),
}


def product_and_gradients(form, dtype):
    function, *shapes, _ = FORMS[form]
    a, b = (mg.placeholder(name, shape, dtype) for name, shape in zip("ab", shapes))
    product = function(a, b)
    slope = mg.placeholder("slope", product.shape, dtype)
    return [a, b, slope], [product, *mg.gradients(product, [a, b], slope)]


@narrow
@pytest.mark.parametrize("form", FORMS)
def test_no_widened_copy_is_made(form, dtype):
    plan = plan_for(product_and_gradients(form, dtype)[1])
    assert CudaCode(plan).products
    assert {buffer.dtype.name for buffer in plan.buffers} == {dtype}


@pytest.mark.gpu
@narrow
@pytest.mark.parametrize("form", FORMS)
def test_each_element_is_rounded_once(form, dtype, random):
    """Sums of these integers are exact in float32, but not in 16 bits."""
    inputs, nodes = product_and_gradients(form, dtype)
    a, b, slope = arrays = [random.integers(-40, 40, x.shape).astype(float) for x in inputs]
    of_a, of_b, of_result = FORMS[form][-1].replace("->", ",").split(",")
    exact = [
        np.einsum(f"{of_a},{of_b}->{of_result}", a, b),
        np.einsum(f"{of_result},{of_b}->{of_a}", slope, b),
        np.einsum(f"{of_a},{of_result}->{of_b}", a, slope),
    ]
    for node, got, expected in zip(nodes, on_gpu(nodes, dict(zip(inputs, arrays))), exact):
        assert_array_equal(got.astype(float), expected.astype(node.dtype).astype(float))


@pytest.mark.gpu
def test_a_sum_may_pass_beyond_float16_on_its_way():
    a, b = mg.placeholder("a", (1, 4096), "float16"), mg.placeholder("b", (4096, 2), "float16")
    there_and_back = np.repeat([[64.0, -64.0]], 2048, axis=1)
    assert_array_equal(on_gpu([a @ b], {a: there_and_back, b: np.ones((4096, 2))})[0], [[0, 0]])


@pytest.mark.gpu
@narrow
def test_a_product_of_nothing_is_zero(dtype):
    a, b = mg.placeholder("a", (2, 0), dtype), mg.placeholder("b", (0, 3), dtype)
    assert_array_equal(on_gpu([a @ b], {a: np.ones((2, 0)), b: np.ones((0, 3))})[0].astype(float), np.zeros((2, 3)))


def test_a_product_that_is_wanted_in_float32_stays_so():
    a, b = mg.placeholder("a", (4, 4), "float16"), mg.placeholder("b", (4, 4))
    wide = a.astype("float32")
    for node in [wide @ wide, (wide @ b).astype("float16"), (wide @ wide).astype("bfloat16")]:
        assert [stage.op.dtype for stage in CudaCode(plan_for([node])).products] == ["float32"]


@pytest.mark.gpu
@narrow
def test_blocks_of_rows_add_up_a_narrow_gradient(dtype, random, monkeypatch):
    plans, make_plan = [], program.make_plan
    monkeypatch.setattr(program, "TARGET", TARGET._replace(block_bytes=1))
    monkeypatch.setattr(program, "make_plan", lambda *given: plans.append(make_plan(*given)) or plans[-1])
    x, w = mg.placeholder("x", (400, 4), dtype), mg.placeholder("w", (4, 16), dtype)
    rows, weights = (random.integers(0, 3, node.shape).astype(float) for node in (x, w))
    (got,) = on_gpu(mg.gradients(mg.square(x @ w).sum(), [w]), {x: rows, w: weights})
    assert any(isinstance(node, AddProduct) for stage in plans[0].every_stage() for node in stage.nodes)
    blocks = 4  # each rounds the sum by half a unit
    assert_allclose(got.astype(float), 2 * rows.T @ rows @ weights, blocks * float(finfo(x.dtype).eps) / 2)


@pytest.mark.gpu
def test_tf32_is_used_only_on_request_and_only_for_float32():
    factor, size = 1 + 2.0**-12, 256  # TF32 keeps ten bits after the point

    def corner(dtype, **options):
        a, b = mg.placeholder("a", (size, size), dtype), mg.placeholder("b", (size, size), dtype)
        executor, feeds = mg.Executor([a @ b], GPU, **options), {a: np.full(a.shape, factor), b: np.eye(size)}
        (value,) = {executor.run(feed_dict=feeds)[0].asnumpy()[0, 0] for _ in range(3)}  # also as a graph
        return value

    has_tf32 = is_emulated() or program.open_gpu(0).device.compute_capability() >= (8, 0)
    assert corner("float32", allow_tf32=True) == (1 if has_tf32 else factor)
    assert corner("float32") == corner("float64", allow_tf32=True) == factor


def test_the_cpu_has_no_tf32():
    a = mg.constant(np.float32([[1 + 2.0**-12]]))
    assert mg.Executor([a @ np.eye(1)], backend="numpy", allow_tf32=True).run()[0] == 1 + 2.0**-12


@pytest.mark.parametrize("value", ["no", "tf32", 1, None])
def test_allow_tf32_takes_only_a_bool(value):
    with pytest.raises(mg.OptionError, match=f"allow_tf32 must be True or False, but got {value!r}"):
        mg.Executor([mg.constant(1.0)], allow_tf32=value)
