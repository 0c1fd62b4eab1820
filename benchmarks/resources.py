"""Measure minigraph's memory and latency on Linux, and print a Markdown table."""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from tempfile import TemporaryDirectory

import minigraph as mg
from benchmarks import machine, probes
from benchmarks.harness import check_agreement
from benchmarks.markdown import duration, mib, print_header, print_row
from benchmarks.worker import BenchmarkError, fresh
from benchmarks.workloads import MAIN, Workload, matching, tiny

Rows = Iterator[tuple[str, str, str]]  # what was measured, the result, and the aim


def workload_of(kind: str, quick: bool) -> Workload:
    return next(row for row in (tiny(MAIN) if quick else MAIN) if row.kind == kind)


def aim(text: str, is_met: bool) -> str:
    return text if is_met else f"{text}, missed"


def logits(quick: bool) -> Rows:
    tokens, width, classes = sizes = (64, 16, 1000) if quick else (4096, 256, 32000)
    extra, seconds = fresh(probes.wide_logits, "minigraph", *sizes)
    _, whole_seconds = fresh(probes.wide_logits, "minigraph", *sizes, True)
    torch_extra, torch_seconds = fresh(probes.wide_logits, "torch", *sizes)
    quarter = 4 * tokens * classes / 4
    yield (
        f"Product and softmax loss, {tokens} × {width} × {classes}: memory beyond inputs and gradients",
        f"{mib(extra)}; PyTorch {mib(torch_extra)}",
        aim(f"under {mib(quarter)}, a quarter of the logits", extra < quarter),
    )
    yield (
        "Its time, against the same step with the logits kept whole",
        f"{seconds / whole_seconds:.2f} times ({duration(seconds)}); PyTorch {duration(torch_seconds)}",
        aim("at most 1.1 times", seconds <= 1.1 * whole_seconds),
    )


def peaks(models: list[Workload]) -> Rows:
    for row in models:
        ours, theirs = (fresh(probes.model_peak, engine, row) for engine in ("minigraph", "torch"))
        yield (
            f"Peak memory: {row.label}",
            f"{mib(ours)}; PyTorch {mib(theirs)}",
            aim("at most PyTorch's", ours <= theirs),
        )


def attention(quick: bool) -> Rows:
    heads, width, peaks = 8, 64, []
    for length in (16, 32) if quick else (2048, 4096):
        found = {x: fresh(probes.attention_peak, x, (1, heads, length, width)) for x in ("minigraph", "torch")}
        title = f"Memory of causal attention's gradient, {length:,} tokens, {heads} heads of width {width}"
        check_agreement(title, {engine: results for engine, (results, _) in found.items()})
        ours, theirs = (peak for _, peak in found.values())
        peaks.append(ours)
        yield title, f"{mib(ours)}; PyTorch {mib(theirs)}", aim("at most PyTorch's", ours <= theirs)
    yield "Its growth for twice the tokens", f"{peaks[1] / max(peaks[0], 1):.2f} times", "about 2 times"


def leaks(quick: bool) -> Rows:
    steps = 1000 if quick else 100_000
    for kind in ("binary_mlp", "sparse_softmax"):  # one has state, the other a large result
        row = workload_of(kind, quick)
        yield f"Growth over {steps:,} steps: {row.title}, {row.size}", mib(fresh(probes.growth_over, row, steps)), "0"


def imports(quick: bool) -> Rows:
    def seconds(module: str, bytecode: str) -> float:
        code = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
        settings = {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        return float(subprocess.check_output([sys.executable, "-c", code], env=os.environ | settings))

    # An installed package has its bytecode, but a clone may not. So the first pair writes it, and is not counted.
    with TemporaryDirectory() as folder:
        pairs = [(seconds("minigraph", folder), seconds("numpy", folder)) for _ in range(2 if quick else 10)]
    ours, numpy = map(statistics.median, zip(*pairs[1:]))
    result = f"{duration(ours)}, {ours / numpy:.2f} times NumPy's"
    yield "`import minigraph`", result, aim("at most 2 times", ours <= 2 * numpy)


def first_step(models: list[Workload]) -> Rows:
    for row in models:
        with TemporaryDirectory() as cache:
            cold, warm = (fresh(probes.first_step_seconds, row, cache) for _ in range(2))
        most_cold, most_warm = (1.5, 0.2) if row.kind == "mlp" else (5, 0.5)
        yield (
            f"Building and the first step, with an empty and a warm cache: {row.label}",
            f"{duration(cold)} and {duration(warm)}",
            f"{aim(f'under {most_cold} s', cold < most_cold)}; {aim(f'under {most_warm} s', warm < most_warm)}",
        )


def batches(quick: bool) -> Rows:
    row = workload_of("mlp", quick)
    largest = min(100, row.sizes[0])
    with TemporaryDirectory() as cache:
        count = fresh(probes.compiles_for_batches, row, largest, cache)
    yield f"Compiles for the MLP's batch sizes 1 to {largest}", str(count), aim("at most 3", count <= 3)


def scaling(quick: bool) -> Rows:
    counts, times = (10, 100) if quick else (1000, 10_000), []
    for count in counts:
        with TemporaryDirectory() as cache:
            times.append(fresh(probes.stage_seconds, count, cache))
    for stage, small, large in zip(["Building", "Differentiating", "Compiling"], *times):
        result = f"{duration(small)} and {duration(large)}, {large / small:.1f} times"
        yield f"{stage} {counts[0]:,} and {counts[1]:,} nodes", result, "about 10 times"


def contention(quick: bool) -> Rows:
    arguments = workload_of("mlp", quick), 0.1 if quick else 2
    alone = fresh(probes.step_seconds, *arguments)
    # It stops by itself if this process dies.
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as rival:
        try:
            shared = fresh(probes.step_seconds, *arguments)
        finally:
            rival.kill()
    fair = max(machine.cores(), 2) / max(machine.cores() - 1, 1)
    result = f"{shared / alone:.2f} times slower ({duration(shared)})"
    yield "The MLP's step beside a busy process", result, f"about {fair:.2f} times, for one core lost"


def embedding(quick: bool) -> Rows:
    counts, steps = ((100, 10_000), 10) if quick else ((10_000, 10_000_000), 2000)
    small, large = (fresh(probes.embedding_seconds, rows, 16, 256, steps) for rows in counts)
    yield (
        f"Adam on 256 rows of width 16, in sparse tables of {counts[0]:,} and {counts[1]:,}",
        f"{duration(small)} and {duration(large)}, {large / small:.2f} times",
        aim("at most 2 times", large <= 2 * small),
    )


SECTIONS = {
    section.__name__: section
    for section in (logits, peaks, attention, leaks, imports, first_step, batches, scaling, contention, embedding)
}
FOR_EACH_MODEL = (peaks, first_step)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.resources", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="default: all of these parts")
    parser.add_argument(
        "--rows",
        nargs="+",
        metavar="SUBSTRING",
        default=[""],
        help="the models for peaks and first_step (default: all)",
    )
    parser.add_argument("--quick", action="store_true", help="tiny sizes: a check, not a measurement")
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("memory is read from /proc, so this needs Linux")
    models = [row for row in MAIN if row.optimizer or row.is_inference]
    for word in options.rows:
        if not matching(word, models):
            parser.error(f"no row contains {word!r}. The rows are:\n  " + "\n  ".join(row.label for row in models))
    models = list(dict.fromkeys(row for word in options.rows for row in matching(word, models)))
    models = tiny(models) if options.quick else models
    print(f"{machine.describe()}, minigraph {mg.__version__}. Memory is the process's resident size.")
    print_header("Measurement", "Result", "Aim")
    try:
        for section in map(SECTIONS.get, options.only):
            for row in section(models if section in FOR_EACH_MODEL else options.quick):
                print_row(*row)
    except BenchmarkError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
