"""LSTM and GRU, each a `scan` over time. The variables have the paths, layouts and order of gates of PyTorch's."""

from typing import Any

from minigraph import init
from minigraph.graph.errors import OptionError, ShapeError, check_integer, check_number
from minigraph.graph.leaves import as_node, check_name
from minigraph.graph.node import Node
from minigraph.layers.module import Module
from minigraph.ops.activations import sigmoid
from minigraph.ops.control.scan import scan
from minigraph.ops.creation import arange, zeros
from minigraph.ops.dropout import dropout
from minigraph.ops.gather import CheckedRows
from minigraph.ops.joining import concatenate, split, stack
from minigraph.ops.logic import where
from minigraph.ops.size import size
from minigraph.ops.transcendental import tanh
from minigraph.ops.views import swapaxes

State = tuple[Node, ...]  # h, and for an LSTM also c


class _Recurrent(Module):
    """A stack of layers, each with one loop over time for each direction."""

    _gate_count: int
    _state_count: int

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        name: str | None = None,
    ) -> None:
        self.name = type(self).__name__.lower() if name is None else check_name(name)
        self._inputs = check_integer("input_size", input_size, 1)
        self._hidden = check_integer("hidden_size", hidden_size, 1)
        self._layers = check_integer("num_layers", num_layers, 1)
        self._has_bias, self._batch_first, self._dropout = bias, batch_first, check_number("dropout", dropout, 0, 1)
        if dropout and num_layers == 1:
            raise OptionError("dropout acts between layers, so it needs num_layers of at least 2")
        self._directions = ["", "_reverse"] if bidirectional else [""]

        rows, bound = self._gate_count * hidden_size, hidden_size**-0.5
        for layer in range(num_layers):
            width = input_size if layer == 0 else len(self._directions) * hidden_size
            shapes: dict[str, tuple[int, ...]] = {"weight_ih": (rows, width), "weight_hh": (rows, hidden_size)}
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}
            for direction in self._directions:
                for role, shape in shapes.items():
                    path = f"{role}_l{layer}{direction}"
                    setattr(self, path, init.random_uniform(shape, -bound, bound, f"{self.name}_{path}"))

    def _next_state(self, state: State, from_input: Node, from_state: Node) -> State:
        raise NotImplementedError

    def _run(self, x: Node, first: State | None, lengths: Any) -> tuple[Node, State]:
        if x.shape is not None and (len(x.shape) != 3 or x.shape[2] not in (None, self._inputs)):
            layout = "batch, time" if self._batch_first else "time, batch"
            raise ShapeError(f"the input of {self.name!r} must be ({layout}, {self._inputs}), but is {x.shape}")
        x = swapaxes(x, 0, 1) if self._batch_first else x
        is_real = None if lengths is None else _real_steps(x, as_node(lengths))
        x = x if is_real is None else where(is_real, x, 0)  # or a NaN in the padding would reach the weights' gradient
        lasts: list[State] = []  # by layer, and within a layer by direction
        for layer in range(self._layers):
            x = dropout(x, self._dropout) if layer and self._dropout else x
            outputs = []
            for direction in self._directions:
                start = None if first is None else tuple(part[len(lasts)] for part in first)
                last, output = self._loop(f"l{layer}{direction}", x, start, is_real, reverse=bool(direction))
                lasts.append(last)
                outputs.append(output)
            x = concatenate(outputs, 2) if len(outputs) > 1 else outputs[0]
        return swapaxes(x, 0, 1) if self._batch_first else x, tuple(stack(parts) for parts in zip(*lasts))

    def _loop(
        self, which: str, x: Node, start: State | None, is_real: Node | None, reverse: bool
    ) -> tuple[State, Node]:
        def step(state: State, row: tuple[Node, Node | None]) -> tuple[State, Node]:
            from_input, counts = row
            new = self._next_state(state, from_input, self._projected(state[0], f"hh_{which}"))
            if counts is None:
                return new, new[0]
            return tuple(where(counts, a, b) for a, b in zip(new, state)), where(counts, new[0], 0)

        from_inputs = self._projected(x, f"ih_{which}")  # for all steps at once, as one product
        if start is None:
            start = (zeros((size(x, 1), self._hidden), from_inputs.dtype),) * self._state_count
        start = tuple(part.astype(from_inputs.dtype) for part in start)
        return scan(step, start, (from_inputs, is_real), reverse=reverse)

    def _projected(self, x: Node, which: str) -> Node:
        y: Node = x @ getattr(self, f"weight_{which}").T
        return y + getattr(self, f"bias_{which}") if self._has_bias else y

    def _as_state(self, value: Any) -> Node:
        node, loops = as_node(value), self._layers * len(self._directions)
        shape = node.shape
        if shape is not None and (
            len(shape) != 3 or shape[0] not in (None, loops) or shape[2] not in (None, self._hidden)
        ):
            raise ShapeError(f"the state of {self.name!r} must be ({loops}, batch, {self._hidden}), but is {shape}")
        return node


class LSTM(_Recurrent):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997)."""

    _gate_count, _state_count = 4, 2

    def forward(self, x: Any, state: Any = None, lengths: Any = None) -> tuple[Node, State]:
        """Returns the last layer's h for every step, and the final (h, c). See `GRU` for the shapes."""
        if state is not None and (not isinstance(state, (tuple, list)) or len(state) != 2):
            raise OptionError(f"the state of {self.name!r} must be a pair (h, c), but got {state!r:.80}")
        return self._run(as_node(x), None if state is None else tuple(map(self._as_state, state)), lengths)

    def _next_state(self, state: State, from_input: Node, from_state: Node) -> State:
        write, keep, news, show = split(from_input + from_state, 4, axis=-1)
        memory = sigmoid(keep) * state[1] + sigmoid(write) * tanh(news)
        return sigmoid(show) * tanh(memory), memory


class GRU(_Recurrent):
    """Gated recurrent unit (Cho et al., 2014). As in PyTorch, the reset gate acts after the product with h."""

    _gate_count, _state_count = 3, 1

    def forward(self, x: Any, state: Any = None, lengths: Any = None) -> tuple[Node, Node]:
        """Returns the last layer's h for every step, and the final h, as (layers · directions, batch, hidden_size).

        x is (time, batch, input_size). Beyond a sample's entry in `lengths`, its state rests and its outputs are 0.
        """
        outputs, (h,) = self._run(as_node(x), None if state is None else (self._as_state(state),), lengths)
        return outputs, h

    def _next_state(self, state: State, from_input: Node, from_state: Node) -> State:
        (x_reset, x_keep, x_news), (h_reset, h_keep, h_news) = split(from_input, 3, -1), split(from_state, 3, -1)
        news = tanh(x_news + sigmoid(x_reset + h_reset) * h_news)
        return (news + sigmoid(x_keep + h_keep) * (state[0] - news),)


def _real_steps(x: Node, lengths: Node) -> Node:
    """(time, batch, 1), and false in the padding."""
    if lengths.shape is not None and len(lengths.shape) != 1:
        raise ShapeError(f"lengths must be (batch,), but is {lengths.shape}")
    checked = CheckedRows(lengths, zeros((size(x, 0) + 1,)), "length")  # from 0 to all of the steps
    return (arange(size(x, 0))[:, None] < checked)[..., None]
