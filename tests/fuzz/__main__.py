"""Hunt for wrong answers in random graphs.

    python -m tests.fuzz --graphs 1000
    python -m tests.fuzz --batch 1        # slower, but finds missing guards
    python -m tests.fuzz --sanitize       # AddressSanitizer and UBSan; needs gcc
    tests/emulator/run python -m tests.fuzz --backend gpu

Every other batch runs with all compiler passes, and the rest take turns in leaving passes out.
Graphs in a batch share a plan, so one graph's guard can hide that another lacks one.
"""

import argparse
import gc
import itertools
import os
import sys
import tempfile
import time
from collections import Counter

from minigraph.compiler.pipeline import OPTIONAL
from tests.fuzz import sanitize

DRAWN_AT_ONCE = 500


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.fuzz", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--graphs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--backend", choices=["compiled", "gpu", "numpy"], default="compiled")
    parser.add_argument("--batch", type=int, default=5, help="graphs in one executor")
    parser.add_argument("--moves", type=int, default=8, help="the most moves in a graph; each adds a few nodes")
    parser.add_argument("--only", nargs="+", default=(), metavar="MOVE", help="aim at some moves, such as matmul")
    parser.add_argument("--runs", type=int, default=4, help="runs of each graph, with changing shapes")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no batch after this long")
    parser.add_argument("--as-shipped", action="store_true", help="all passes, and blocks only for huge products")
    parser.add_argument("--sanitize", action="store_true")
    parser.add_argument("--shrink", action="store_true", help="print each fault's smallest graph")
    options = parser.parse_args()
    if options.sanitize:
        sanitize.restart_with_sanitizers()
        sanitize.watch_memory()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("MINIGRAPH_CACHE", folder)  # these kernels would push useful ones out
        return hunt(options)


def hunt(options):
    import torch  # late, since a restart would import it twice

    from tests.fuzz.compare import Setting, faults_of, smallest
    from tests.fuzz.recipes import draw, listing

    torch.set_num_threads(1)
    gc.freeze()  # or every full collection would walk through all of PyTorch
    recipes = (
        x
        for part in itertools.count()
        for x in draw(DRAWN_AT_ONCE, f"{options.seed} {part}", options.moves, options.only)
    )
    turns = itertools.cycle(each for without in [*zip(OPTIONAL), OPTIONAL] for each in ((), without))
    counts, start = Counter(faults=0), time.monotonic()
    while counts["graphs"] < options.graphs and time.monotonic() - start < options.seconds:
        setting = Setting(
            options.backend, () if options.as_shipped else next(turns), options.runs, not options.as_shipped
        )
        batch = list(itertools.islice(recipes, min(options.batch, options.graphs - counts["graphs"])))
        for recipe, report in faults_of(batch, setting, counts).items():
            counts["faults"] += 1
            print(f"FAULT {recipe}, {setting}\n{report}", flush=True)
            if options.shrink:
                small = smallest(recipe, setting)
                print(small, faults_of([small], setting).get(small), listing(small, setting.runs), sep="\n")
        print(f"{time.monotonic() - start:.0f} s:", ", ".join(f"{n} {name}" for name, n in counts.items()), flush=True)
    return 1 if counts["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
