"""Time minigraph beside PyTorch, JAX and onnxruntime, in float32 on all cores, and print Markdown tables."""

import argparse
import os
import sys
import time

from benchmarks import features, isa, limits, machine, workloads
from benchmarks.harness import Schedule, measure
from benchmarks.markdown import duration, print_header, print_row
from benchmarks.problems import make_problem
from benchmarks.with_minigraph import profile_text
from benchmarks.worker import ENGINES, BenchmarkError, Worker, fresh, workers_named
from benchmarks.workloads import Workload

CPU_ONLY = {"jax", "onnxruntime"}
CPU_NOTE = """
Times are medians, of value and gradient for a loss and of a whole step for a model. The ratio is the fastest peer's
time over minigraph's. The share is a limit's time over minigraph's. For a loss the limit is a copy of the bytes that it
must move, and for decoding one read of the weights and the cache. For other models it is the multiply-adds of their
products and convolutions at the machine's peak rate. Those are the direct algorithm's, without the masked half of
causal attention, so an algorithm that needs fewer can pass 100%."""
GPU_NOTE = """
An engine's column is the median time of a step, with feeds on the device, until its loss is on the host. The ratio is
the fastest peer's time over minigraph's. "Kernels" is the best time on the device alone. The main kernel is
minigraph's longest, and its rate is compared with a device-to-device copy that moves as many bytes."""
FEATURES_NOTE = """
Times are medians, and memory is the growth of the process's resident size. The two sides of a comparison must agree
first. A model that runs at several lengths must also agree with the NumPy backend."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="SUBSTRING",
        help=f"rows whose work or size contains one of these. 'features' picks {', '.join(features.SECTIONS)}",
    )
    parser.add_argument("--engines", nargs="+", choices=ENGINES, help="default: all that the device has")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--other-sizes", action="store_true", help="odd widths, few classes and many rows")
    parser.add_argument("--isa", choices=["native", "avx2"], default="native", help="the instruction set to hold to")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine gets (default: 5)")
    parser.add_argument("--quick", action="store_true", help="tiny sizes and one short turn: a check, not a timing")
    parser.add_argument(
        "--profile", nargs="?", const=40, type=int, metavar="LINES", help="print minigraph's profiles, and no table"
    )
    options = parser.parse_args()
    on_gpu = options.device == "gpu"
    if options.rounds < 1 or (options.profile is not None and options.profile < 1):
        parser.error("--rounds and --profile must be at least 1")
    if on_gpu and (CPU_ONLY & set(options.engines or []) or options.isa != "native"):
        parser.error("JAX, onnxruntime and --isa are for the CPU only")
    possible = [name for name in ENGINES if not (on_gpu and name in CPU_ONLY)]
    options.engines = [name for name in possible if name in (options.engines or possible)]

    rows = workloads.OTHER if options.other_sizes else workloads.MAIN
    if on_gpu and not options.other_sizes:  # the larger models take PyTorch minutes to compile, so they must be named
        rows = (rows if options.only else workloads.LOSSES_AND_SMALL_MODELS) + workloads.LARGE
    rows = [row for row in rows if set(row.engines) & set(options.engines) and not (on_gpu and row.is_inference)]
    labels = {row: f"{row.title} {row.size}" for row in rows}
    if not (on_gpu or options.other_sizes or options.profile):
        labels |= {name: f"features: {name}" for name in features.possible_with(options.engines)}
    for word in options.only or []:
        if not any(_matches(word, label) for label in labels.values()):
            parser.error(f"no row contains {word!r}. The rows are:\n  " + "\n  ".join(labels.values()))
    chosen = [row for row, label in labels.items() if any(_matches(word, label) for word in options.only or [""])]
    rows = [row for row in rows if row in chosen]
    options.features = [name for name in features.SECTIONS if name in chosen]
    options.rows = workloads.tiny(rows) if options.quick else rows
    options.engines = [name for name in options.engines if any(name in row.engines for row in rows)]
    return options


def _matches(word: str, label: str) -> bool:
    return word.lower() in label.lower()


def ratio_of(seconds: dict[str, float]) -> float | None:
    peers = [value for name, value in seconds.items() if name != "minigraph"]
    return min(peers) / seconds["minigraph"] if peers and "minigraph" in seconds else None


def cpu_cells(workload: Workload, seconds: dict[str, float]) -> list[str]:
    """The target, and the share of the machine's limit."""
    ratio, target = ratio_of(seconds), workload.target
    verdict = "" if target is None else f"{target}" if ratio is None or ratio >= target else f"{target}, missed"
    if "minigraph" not in seconds:
        return [verdict, ""]
    problem = make_problem(workload)
    if problem.flops:
        peak = limits.peak_flops()
        limit, name = problem.flops / peak, f"{peak / 1e9:.0f} GFLOP/s"
    else:
        limit = (limits.read_seconds if workload.is_inference else limits.copy_seconds)(problem.bytes)
        name = f"{problem.bytes / limit / 1e9:.0f} GB/s"
    return [verdict, f"{limit / seconds['minigraph']:.0%} of {name}"]


def gpu_cells(workers: list[Worker]) -> list[str]:
    """Each engine's time on the device, then minigraph's main kernel."""
    times = {worker.name: worker.ask("device_times").answer() for worker in workers}
    cells = [duration(each["kernels"]) for each in times.values()]
    ours = times.get("minigraph")
    if ours is None or ours["main"] == 0:
        return [*cells, "", "", ""]
    rate = ours["main_bytes"] / ours["main"] / 1e9
    return [*cells, duration(ours["main"]), f"{rate:.0f}", f"{ours['copy'] / ours['main']:.0%}"]


def schedule_of(options: argparse.Namespace) -> Schedule:
    if options.quick:
        return Schedule(1, 0.01, 0)
    return Schedule(options.rounds, 0.05, 0) if options.device == "gpu" else Schedule(options.rounds, 0.3, 0.25)


def warning(options: argparse.Namespace) -> str:
    """What to add to the title of a row that has just been timed."""
    time.sleep(schedule_of(options).pause)
    disturbed = options.device == "cpu" and not options.quick and machine.is_busy()
    return " (not valid: the machine was busy)" if disturbed else ""


def print_table(workers: list[Worker], options: argparse.Namespace) -> None:
    on_gpu = options.device == "gpu"
    for worker in workers:
        worker.ask("start", worker.name, options.device)
    versions = dict.fromkeys(worker.answer() for worker in workers)
    print(f"{machine.describe()}, {', '.join(versions)}.")
    print(GPU_NOTE if on_gpu else CPU_NOTE)
    if any(len(set(row.engines) & set(options.engines)) == 1 for row in options.rows):
        print("Where a row has only one engine, no result is checked.")

    gpu_titles = [*(f"Kernels, {name}" for name in options.engines), "Main kernel", "GB/s", "Share of a copy"]
    print_header("Work", "Size", *options.engines, "Ratio", *(gpu_titles if on_gpu else ["Target", "Share of limit"]))
    for workload in options.rows:
        seconds = measure([x for x in workers if x.name in workload.engines], workload, schedule_of(options))
        title = workload.title + warning(options)
        ratio = ratio_of(seconds)
        cells = [duration(seconds[name]) if name in seconds else "" for name in options.engines]
        cells.append("" if ratio is None else f"{ratio:.2f}")
        cells += gpu_cells(workers) if on_gpu else cpu_cells(workload, seconds)
        print_row(title, workload.size, *cells)


def print_features(options: argparse.Namespace) -> None:
    print(FEATURES_NOTE)
    print_header("Measurement", "Result", "Ratio", "Target")
    for name in options.features:
        for row in features.SECTIONS[name](schedule_of(options), options.quick):
            print_row(row.title + warning(options), row.result, f"{row.ratio:.2f}", row.verdict)


def print_profiles(options: argparse.Namespace) -> None:
    for workload in options.rows:  # in new processes, since this one has loaded its BLAS before any setting
        print(f"\n{workload.label}\n{fresh(profile_text, workload, options.device, options.profile)}", flush=True)


def main() -> None:
    options = parse_arguments()
    for name in ("MINIGRAPH_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = str(machine.cores())  # the workers inherit these; JAX always takes every core
    try:
        if options.isa == "avx2":
            isa.hold_to_avx2()
            print(isa.note(list(ENGINES) if options.features else options.engines))
        if options.profile:
            print_profiles(options)
        elif options.rows:
            with workers_named(options.engines) as workers:
                print_table(workers, options)
        else:
            print(f"{machine.describe()}.")
        if options.features:
            print_features(options)
    except BenchmarkError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
