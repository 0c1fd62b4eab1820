"""The report that needs no card, and the check that rests on it."""

import math

import pytest

import minigraph as mg
from benchmarks import gpu_report
from benchmarks.gpu_counts import count, least_bytes
from benchmarks.with_minigraph import step_of
from benchmarks.workloads import MAIN, tiny
from minigraph.gpu import launch
from tests.emulator import counters
from tests.gpu.helpers import emulator_only
from tests.gpu.plans import plan_for
from tests.gpu.real_nvcc import real_nvcc


def idle_in(row):
    return sorted({grid for grid in gpu_report.counts_of(row)[0].large if grid.leaves_most_idle})


@pytest.mark.parametrize("row", gpu_report.ROWS, ids=lambda row: row.label)
def test_no_large_kernel_leaves_most_of_the_card_idle(row):
    assert idle_in(row) == []


@pytest.mark.parametrize("kind", ["bce", "dense_softmax"])
def test_a_narrow_grid_would_be_noticed(kind, monkeypatch):
    row = next(row for row in MAIN if row.kind == kind)
    monkeypatch.setattr(launch, "MAX_BLOCKS", 65)
    assert [grid.blocks for grid in idle_in(row)] == [65]


@pytest.mark.parametrize(("classes", "reads"), [(1000, 1), (256_000, 3)])
def test_a_row_counts_each_time_that_it_is_read(classes, reads):
    x = mg.placeholder("x", (200, classes))
    plan = plan_for([mg.softmax(x)])
    assert least_bytes(plan) == 2 * 4 * math.prod(x.shape)
    assert count(plan).bytes == (reads + 1) * 4 * math.prod(x.shape)


def test_only_the_variant_that_the_sizes_use_is_counted():
    x = mg.placeholder("x", (None, None))
    assert count(plan_for([mg.softmax(x)], {x: (1000, 100)})).launches == 1


@pytest.mark.gpu
@emulator_only
@pytest.mark.parametrize("row", [row for row in tiny(MAIN) if row.kind in ("center", "lstm")], ids=lambda row: row.kind)
def test_the_counts_are_those_that_the_driver_sees(row):
    step, counts = step_of(row, "gpu"), gpu_report.counts_of(row)[0]
    before = counters()
    step.run()
    used = counters() - before
    assert (counts.launches, counts.products) == (used.kernel_launches, used.cublas_calls)


def test_the_command(capsys):
    real_nvcc()
    gpu_report.main(["--only", "BCE on probabilities, 4096"])
    titles, _, cells = (line.strip("| ").split(" | ") for line in capsys.readouterr().out.strip().splitlines())
    row = dict(zip(titles, cells, strict=True))
    assert (row["Launches"], row["MiB moved"], row["Over the least"], row["Spilled bytes"]) == (
        "1",
        "48.00",
        "1.00",
        "0",
    )
    assert int(row["Fewest blocks"]) >= 132 and 0 < int(row["Registers"]) < 256
