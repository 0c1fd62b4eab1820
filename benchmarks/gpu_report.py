"""Count what each row would ask of an H100, and print a Markdown table. It needs nvcc but no GPU, and times nothing."""

import argparse
import sys

from benchmarks import workloads
from benchmarks.gpu_counts import Counts, count, least_bytes
from benchmarks.gpu_plans import plan_for
from benchmarks.markdown import print_header, print_row
from benchmarks.nvcc import NO_NVCC, compile_with, find_nvcc
from benchmarks.problems import make_problem
from benchmarks.with_minigraph import graph_of
from benchmarks.workloads import Workload
from minigraph.gpu.teams import PROCESSORS

ROWS = [row for row in workloads.MAIN + workloads.LARGE + workloads.OTHER if not row.is_inference]  # as on a GPU
TITLES = [
    *("Work", "Size", "Launches", "cuBLAS calls", "MiB moved", "Over the least"),
    *("Large kernels", f"Under {PROCESSORS} blocks", "Fewest blocks", "Registers", "Spilled bytes"),
]


def counts_of(row: Workload) -> tuple[Counts, int]:
    """With the least bytes that the row must move."""
    problem = make_problem(row, only_shapes=True)
    plan = plan_for(graph_of(row, problem)[0], training=True)
    return count(plan), problem.bytes or least_bytes(plan)


def cells_of(row: Workload, nvcc: str) -> list[str]:
    counts, least = counts_of(row)
    kernels = compile_with(nvcc, counts.used, "sm_90").values()
    blocks = [grid.blocks for grid in counts.large]
    return [
        *(row.title, row.size, f"{counts.launches}", f"{counts.products}"),
        *(f"{counts.bytes / 2**20:.2f}", f"{counts.bytes / least:.2f}"),
        *(f"{len(blocks)}", f"{sum(n < PROCESSORS for n in blocks)}", f"{min(blocks, default='')}"),
        *(f"{max(x.registers for x in kernels)}", f"{max(x.local_bytes for x in kernels)}"),
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_report", description=__doc__)
    parser.add_argument("--only", default="", metavar="SUBSTRING", help="the rows whose work or size contains this")
    words = parser.parse_args(arguments).only
    rows = workloads.matching(words, ROWS)
    if not rows:
        parser.error(f"no row contains {words!r}. The rows are:\n  " + "\n  ".join(row.label for row in ROWS))
    nvcc = find_nvcc() or sys.exit(f"error: {NO_NVCC}")
    print_header(*TITLES)
    for row in rows:
        print_row(*cells_of(row, nvcc))


if __name__ == "__main__":
    main()
