"""Files that are changed at random, with checksums that fit. For a longer hunt:

python -m tests.graph_files.mutations <first seed> <count> [numpy | compiled | sanitized]
"""

import contextlib
import copy
import io
import random
import sys
import tempfile
import time
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import minigraph as mg
from minigraph.graph_files.table import TABLE
from minigraph.graph_files.writing import Writer
from tests.fuzz import sanitize
from tests.graph_files import graphs
from tests.graph_files.files import forge, places
from tests.op_table import ROWS

ODD = [None, True, -1, 0, 1, 2, 64, 2**31, 10**12, 2**70, -0.5, 1e308, "nan", "", "array", "int64", "bool", [], {}]


@cache
def sound(name):
    """A graph as plain data, its arrays, and its feeds by name."""
    if name in graphs.EXAMPLES:
        x, outputs = graphs.build(name)
        feeds = {x: graphs.X}
    else:
        built = next(row for row in ROWS if row.name == name).build(shapes="batch")
        slopes = mg.gradients(built.output, built.wrt, built.output) if built.wrt else []
        outputs, feeds = [built.output, *slopes], built.feeds
    writer = Writer(outputs)
    graph = {"nodes": writer.nodes, "outputs": {str(i): number for i, number in enumerate(writer.outputs)}}
    return graph, writer.arrays(), {x.full_name: value for x, value in feeds.items()}


def mutated(seed):
    r = random.Random(seed)
    graph, arrays, feeds = sound(r.choice(r.choice([list(graphs.EXAMPLES), [row.name for row in ROWS]])))
    graph, arrays = copy.deepcopy(graph), dict(arrays)
    every = [(holder, key) for holder, key in places(graph) if key != "name" and not isinstance(holder[key], dict)]
    holder, key = r.choice(every)
    how, old = r.random(), holder[key]
    if how < 0.1 and arrays:
        key = r.choice(list(arrays))
        arrays[key] = r.choice([arrays[key][None], arrays[key].ravel()[1:], arrays[key].astype("int64")])
    elif how < 0.2:
        del holder[key]
    elif how < 0.45:
        holder[key] = r.choice(ODD)
    elif key == "op":
        alike = (TABLE[old].inputs, TABLE[old].settings.keys())
        holder[key] = r.choice([name for name, row in TABLE.items() if (row.inputs, row.settings.keys()) == alike])
    elif type(old) is int:
        holder[key] = r.choice([old + 1, old - 1, r.randrange(abs(old) + 2)])
    elif isinstance(old, list):
        holder[key] = r.choice([old[::-1], old + old[-1:], old[1:]])
    else:
        holder[key] = copy.deepcopy(r.choice([other[k] for other, k in every if type(other[k]) is type(old)]))
    return graph, arrays, feeds


def outcome(seed, folder, backend=None):
    """Loading must give a model or a CheckpointError. With a backend, the model is run too, and may fail there."""
    graph, arrays, feeds = mutated(seed)
    try:
        model = mg.load_graph(forge(folder / "mutated", graph, arrays))
    except mg.CheckpointError:
        return "refused"
    if backend is None:
        return "loaded"
    try:
        fed = {x: feeds[name] for name, x in model.inputs.items() if name in feeds}
        mg.Executor(list(model.outputs.values()), backend=backend, seed=0).run(feed_dict=fed, inference=False)
    except Exception as error:
        return "refused when run" if isinstance(error, mg.MinigraphError) else f"{type(error).__name__} when run"
    return "ran"


def main(first, count, backend=None):
    if backend == "sanitized":
        sanitize.restart_with_sanitizers()
        sanitize.watch_memory()
        backend = "compiled"
    warnings.simplefilter("ignore")
    outcomes, slowest = Counter(), (0, 0)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        for seed in range(int(first), int(first) + int(count)):
            print(f"\rseed {seed}", end="", file=sys.stderr, flush=True)  # a changed loop may never end
            start = time.perf_counter()
            outcomes[outcome(seed, Path(folder), backend)] += 1
            slowest = max(slowest, (time.perf_counter() - start, seed))
    print(f"\n{dict(outcomes)}; the slowest took {slowest[0]:.2f} s, with seed {slowest[1]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
