"""`vmap`: a scan with no carry, whose steps all run at once, as batched ops."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from minigraph.graph.dtypes import INT32
from minigraph.graph.errors import OptionError, check_integer
from minigraph.graph.function import Trace
from minigraph.graph.leaves import as_node
from minigraph.graph.node import Node, describe
from minigraph.graph.results import Bundle
from minigraph.graph.trees import leaves, leaves_by_path, outline, with_leaves
from minigraph.ops.arithmetic import maximum
from minigraph.ops.control.bodies import as_result, drawing_anew, ops_with_saved_state, state_in
from minigraph.ops.control.loop import Output, Positions
from minigraph.ops.control.scan import Scan
from minigraph.ops.one_element import with_one_element_kept
from minigraph.ops.size import size
from minigraph.ops.views import moveaxis
from minigraph.transforms.batching import Batch


class Vmap(Scan):
    what_must_agree = "the mapped axes must have the same size"
    batches_body = True

    def expand(self, *inputs: Node) -> Node | None:
        if self.length == 0:
            return super().expand(*inputs)
        if ops_with_saved_state(self.body.results):  # each sample's gradient op must follow its own forward op
            return Bundle(Scan([], self.sequences, self.shared, self.outputs).results)
        results = with_one_element_kept(self.body.results)
        batch = Batch(results, self.sequences, self.shared, self.length)
        return Bundle([batch.total(x) if is_summed else batch.of(x) for x, is_summed in zip(results, self.summed)])

    def moved_state(self, *values: Node) -> list[Node]:
        """Each sample moves the state from where it stood, and the mean of the moves is taken."""
        count, moves = maximum(size(self.inputs[0]), 1), super().moved_state(*values)
        return [
            old + (1 if variable._is_random_counter else (move / count).astype(old.dtype))
            for variable, old, move in zip(self.state_variables, values, moves)
        ]


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`fn` for each sample along an axis of its arguments, as batched ops.

    `in_axes` is an axis, or None for what all samples share, or a tuple with one of these for each argument.
    Keyword arguments are shared. `out_axes` says in the same way where the samples go in the results.
    """

    @wraps(fn, updated=())
    def call(*args: Any, **options: Any) -> Any:
        given, axes = dict(leaves_by_path(args, "argument")), _for_each_leaf(in_axes, args, "in_axes")
        mapped = {name: _moved(as_node(x), axis, 0) for (name, x), axis in zip(given.items(), axes) if axis is not None}
        if not mapped:
            raise OptionError(f"vmap needs an argument to map over, but in_axes is {in_axes!r} for {outline(args)}")
        positions = Positions(next(iter(mapped.values())))
        with Trace("vmap") as trace:
            position = trace.parameter("position", (), INT32)
            samples = {name: trace.parameter(name, x.shape and x.shape[1:], x.dtype) for name, x in mapped.items()}
            tree = fn(*with_leaves(args, (given | samples).values()), **options)
            results = [
                (as_result(x, trace), axis) for x, axis in zip(leaves(tree), _for_each_leaf(out_axes, tree, "out_axes"))
            ]
            for node, axis in results:
                if axis is None and node._traced_in is trace:
                    raise OptionError(f"in {trace}, out_axes is None for {describe(node)}, which differs by sample")
            ys = [node for node, axis in results if axis is not None]
            state, (moved,) = state_in(trace, ys)
            inside = drawing_anew(trace, [*ys, *(new - old for new, old in zip(moved, state.values()))], position)
            body, captured = trace.function([position, *samples.values(), *state.values()], inside)
        own = iter(body.parameters)
        sequences, shared = (
            {next(own): x for x in each} for each in ([positions, *mapped.values()], [*state, *captured])
        )
        op = Vmap([], sequences, shared, [Output(node, index >= len(ys)) for index, node in enumerate(body.results)])
        op.hold_state(list(state), len(sequences), len(ys))
        stacked = iter(op.results)
        return with_leaves(tree, (x if axis is None else _moved(next(stacked), 0, axis) for x, axis in results))

    return call


def _moved(x: Node, source: int, destination: int) -> Node:
    return x if source == destination else moveaxis(x, source, destination)


def _for_each_leaf(axes: Any, tree: Any, name: str) -> list[int | None]:
    """`axes` has the form of the top of `tree`. Each of its items stands for all the leaves beneath it."""
    if not isinstance(axes, (tuple, list, Mapping)):
        return [None if axes is None else check_integer(name, axes)] * len(leaves(tree))
    if isinstance(axes, Mapping) and isinstance(tree, Mapping) and axes.keys() == tree.keys():
        return [axis for key in tree for axis in _for_each_leaf(axes[key], tree[key], name)]
    if not isinstance(axes, Mapping) and isinstance(tree, (tuple, list)) and len(axes) == len(tree):
        return [axis for pair in zip(axes, tree) for axis in _for_each_leaf(*pair, name)]
    raise OptionError(f"{name} is {axes!r}, which does not fit {outline(tree)}")
