"""How tests/fixtures/graph_version1.safetensors was made. That file stands for users' files: never make it again.

Besides the results, its outputs hold each input's feed as "feed <name>", and each result as "expected <name>".
"""

import sys

import numpy as np
import scipy.sparse

import minigraph as mg
from minigraph.graph_files.writing import Writer
from tests.graph_files import graphs
from tests.graph_files.files import ops_in
from tests.op_table import ROWS
from tests.op_table.losses import WITH_OPTIONS


def candidates():
    for name in graphs.EXAMPLES:
        x, outputs = graphs.build(name)
        yield name, outputs, {x: graphs.X}
    x, a = mg.placeholder("x", (None, 3)), mg.sparse_placeholder("sparse", (None, 3))
    outputs = [a @ graphs.weight(3, 2), a.T + 1, mg.print_value(x[0, 0], "first")]
    yield "others", outputs, {x: graphs.X, a: scipy.sparse.csr_array(graphs.X * (graphs.X > 0))}
    x = mg.placeholder("of any rank")
    yield "of any rank", [mg.moveaxis(x, 0, -1)], {x: graphs.X}
    for with_gradients in (False, True):
        for row in [*ROWS, *WITH_OPTIONS]:
            with mg.scope("gradient" if with_gradients else "value"):
                built = row.build(batch=2, shapes="batch")
            slopes = mg.gradients(built.output, built.wrt, built.output) if built.wrt and with_gradients else []
            yield row.name + " and its gradient" * with_gradients, [built.output, *slopes], built.feeds


def main(path):
    results, feeds, covered = {}, {}, set()
    for name, outputs, fed in candidates():
        ops = ops_in({"nodes": Writer(outputs).nodes})
        if name in graphs.EXAMPLES or not ops <= covered:
            results |= {f"{name} {i}": x for i, x in enumerate(outputs)}
            feeds, covered = feeds | fed, covered | ops
    steps = mg.Executor({"default": list(results.values()), "fed": list(feeds)}, backend="numpy", seed=0)
    expected = dict(zip(results, steps.run(feed_dict=feeds)))
    arrays = {f"expected {name}": np.asarray(value) for name, value in expected.items()}
    arrays |= {f"feed {x.full_name}": v.toarray() if scipy.sparse.issparse(v) else v for x, v in feeds.items()}
    mg.save_graph(path, results | {name: mg.constant(array, array.dtype) for name, array in arrays.items()})


if __name__ == "__main__":
    main(sys.argv[1])
