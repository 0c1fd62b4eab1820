"""The kernels as NVIDIA's compiler sees them. These tests need nvcc, but neither a GPU nor the emulator."""

import re
from functools import cache

import pytest

import minigraph as mg
from minigraph.gpu.codegen import CudaCode
from minigraph.gpu.launch import Launch
from minigraph.gpu.timing import PAUSE
from minigraph.ops.linalg import Lapack
from tests.gpu.helpers import A100_SHARED, H100_SHARED
from tests.gpu.loss_cases import CASES
from tests.gpu.plans import code_for, kernels_reading, plan_for
from tests.gpu.real_nvcc import compile_launches
from tests.op_table import ROWS

SHARED_LIMITS = {"sm_80": A100_SHARED, "sm_90": H100_SHARED}
each_architecture = pytest.mark.parametrize("architecture", [pytest.param("sm_80", marks=pytest.mark.slow), "sm_90"])

BY_ROWS = ["dense softmax", "sparse softmax", "smoothed softmax", "softmax focal"]
LOSS_SIZES = [
    *((name, 32, 10, "float32") for name in CASES),
    *((name, 4096, 1024, dtype) for name in CASES for dtype in ["float32", "float16", "float64"]),
    *((name, 1024, width, "float32") for name in BY_ROWS for width in [1001, 32_000, 50_257, 256_000]),
    *(("softmax down columns", classes, 4096, "float32") for classes in [21, 250, 500]),
    *((name, 1024, 256_000, "float32") for name in ["nll", "kl_div"]),
    *((name, 1024, 32_000, "float16") for name in BY_ROWS[:2]),
    *((name, 1024, 16_001, "float64") for name in BY_ROWS[:2]),
]


@cache
def code_of(row_number, dtype):
    row = ROWS[row_number]
    built = row.build(dtype, shapes="batch")
    wrt = built.wrt if dtype.startswith("float") else []
    nodes = [built.output, *(mg.gradients(built.output, wrt, built.output) if wrt else [])]
    return CudaCode(plan_for(nodes, {x: value.shape for x, value in built.feeds.items()}, row.training))


def training_step(optimizer):
    """What the op table lacks: dense and sparse updates."""
    ids = mg.placeholder("ids", (8,), "int32")
    table, w, centers = (mg.init.ones((8, 8), name=name) for name in ("table", "w", "centers"))
    loss = mg.losses.center(mg.dropout(mg.embedding(table, ids, sparse=True), 0.5) @ w, ids, centers)
    return CudaCode(plan_for([optimizer(0.1).minimize(loss)], training=True))


def routines_in(dtype):
    x = mg.placeholder("x", (8,), dtype)
    scatter = mg.gradients(x[[1, 1]] * x[:2], [x]) if dtype == "float64" else []
    return CudaCode(plan_for([mg.cumsum(x), *scatter]))


def op_table(every_dtype):
    dtypes = [
        ("float32", *row.dtypes) if every_dtype or number % 8 == 0 else ["float32"] for number, row in enumerate(ROWS)
    ]
    codes = {(row.name, x): code_of(number, x) for number, row in enumerate(ROWS) for x in dtypes[number]}
    optimizers = [name for name in dir(mg.optim) if name.endswith("Optimizer") and name != "Optimizer"]
    return codes | {name: training_step(getattr(mg.optim, name)) for name in optimizers}


def test_no_built_in_op_goes_through_the_host_but_for_lapack():
    on_host = {type(stage.op) for code in op_table(True).values() for stage in code.in_python}
    assert on_host == set(Lapack.__subclasses__())


def test_a_users_op_does_go_through_the_host():
    class Own(mg.Op):
        def infer_shape(self, input_shapes):
            return input_shapes[0]

    assert len(CudaCode(plan_for([Own(Own, [mg.placeholder("x", (3,))])])).in_python) == 1


def test_the_op_table_and_the_routines_compile(request):
    """Every routine that is launched must also be found in the module."""
    launches = [launch for code in op_table(request.config.getoption("slow")).values() for launch in code.every]
    launches += [x for dtype in ("float64", "int64") for x in routines_in(dtype).every]
    launches.append(Launch(PAUSE.replace("pause_briefly", "@pause@_kernel"), [], [], 1, is_generated=True))
    compiled = compile_launches(launches, "sm_80")  # the older one
    assert {"mg_sort_runs", "mg_scatter_sum_float64", "mg_scatter_set_4", "mg_cumsum_int64"} <= compiled.keys()
    assert all(kernel.registers > 0 for kernel in compiled.values())


def has_128_bits(instructions):
    return any(re.search(r"global.*\.(v4\.[fbu]32|v2\.[fbu]64)$", text) for text in instructions)


@each_architecture
def test_loss_kernels_spill_nothing_and_move_128_bits(architecture):
    launches, aligned = {}, {}
    for key in LOSS_SIZES:
        name, rows, width, dtype = key
        loss, inputs = CASES[name].build(rows, width, dtype)
        (gradient,) = mg.gradients(loss, inputs[:1])
        alone = [[loss], [gradient]] if (width, dtype) == (1024, "float32") else []
        plans = [plan_for(nodes) for nodes in [[loss, gradient], *alone]]
        codes = [CudaCode(plan, SHARED_LIMITS[architecture]) for plan in plans]
        launches[key] = [launch for code in codes for launch in code.every]
        if width % 8 == 0 and name != "softmax down columns":  # there, a warp loads neighbouring elements
            aligned[key] = codes[0].launches[kernels_reading(plans[0], "prediction")[0]][0]

    compiled = compile_launches([launch for each in launches.values() for launch in each], architecture)
    assert {key: n for key, each in launches.items() for x in each if (n := compiled[x.function].local_bytes)} == {}
    kernels = {key: compiled[launch.function] for key, launch in aligned.items()}
    # NLL loads one element of each row.
    assert [key for key, kernel in kernels.items() if not has_128_bits(kernel.loads) and key[0] != "nll"] == []
    assert [key for key, kernel in kernels.items() if not has_128_bits(kernel.stores)] == []


def test_loss_kernels_for_sizes_that_vary_spill_nothing():
    launches = {}
    for name, width in [*((x, 1001) for x in CASES), *((x, width) for x in BY_ROWS for width in [None, 32_000])]:
        loss, inputs = CASES[name].build(None, width)
        shapes = {x: tuple(n or 777 for n in x.shape) for x in inputs}
        launches[name, width] = code_for([loss, *mg.gradients(loss, inputs[:1])], shapes).every
    compiled = compile_launches([launch for each in launches.values() for launch in each], "sm_90")
    assert {key: n for key, each in launches.items() for x in each if (n := compiled[x.function].local_bytes)} == {}
    narrow = {
        key[0] for key, each in launches.items() if not any(has_128_bits(compiled[x.function].stores) for x in each)
    }
    assert narrow == {"softmax down columns"}  # there, a warp stores neighbouring elements
