"""RNN, GRU and LSTM: a scan for each direction."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from minigraph.graph.node import Node
from minigraph.onnx.reading import ops
from minigraph.onnx.reading.known import positions, shape_of
from minigraph.onnx.reading.table import choose, reads

ACTIVATIONS = {"Sigmoid": ops.sigmoid, "Tanh": ops.tanh, "Relu": ops.relu}
REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class Cell(NamedTuple):
    """One direction. Each method takes the input's share of the gates and the state, and returns the next state."""

    r: Node
    bias: Node
    peepholes: Node | None
    activations: Sequence[Callable[[Node], Node]]
    linear_before_reset: int

    def rnn(self, x: Node, h: Node) -> list[Node]:
        return [self.activations[0](x + h @ self.r.T + self.bias)]

    def gru(self, x: Node, h: Node) -> list[Node]:
        (f, g), gates, news = self.activations, slice(2 * shape_of(h)[1]), slice(2 * shape_of(h)[1], None)
        keep, reset = ops.split(f(x[:, gates] + h @ self.r[gates].T + self.bias[gates]), 2, -1)
        if self.linear_before_reset:
            recalled = reset * (h @ self.r[news].T + self.bias[news])
        else:
            recalled = (reset * h) @ self.r[news].T + self.bias[news]
        return [(1 - keep) * g(x[:, news] + recalled) + keep * h]

    def lstm(self, x: Node, h: Node, memory: Node) -> list[Node]:
        f, g, last = self.activations
        write, show, forget, news = ops.split(x + h @ self.r.T + self.bias, 4, -1)
        if self.peepholes is not None:
            for_write, for_show, for_forget = ops.split(self.peepholes, 3)
            write, forget = write + for_write * memory, forget + for_forget * memory
        memory = f(forget) * memory + f(write) * g(news)
        show = show if self.peepholes is None else show + for_show * memory
        return [f(show) * last(memory), memory]


def _recurrent(op_type: str, advance: Callable[..., list[Node]], usual: list[str]) -> None:
    @reads(op_type)
    def translate(
        x: Node,
        w: Node,
        r: Node,
        b: Node | None = None,
        lengths: Node | None = None,
        h: Node | None = None,
        memory: Node | None = None,
        peepholes: Node | None = None,
        *,
        direction: str,
        activations: Any = None,
        hidden_size: int | None = None,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> list[Node]:
        def time_first(each: Any) -> Any:
            return ops.swapaxes(each, 0, 1) if layout and each is not None else each

        x, firsts = time_first(x), [time_first(each) for each in ((h, memory) if op_type == "LSTM" else (h,))]
        blank = ops.zeros((shape_of(x)[1], hidden_size or shape_of(r)[2]), x.dtype)
        functions = [choose("activations", name, ACTIVATIONS) for name in activations or usual * 2]
        runs = []
        for i, is_reversed in enumerate(choose("direction", direction, REVERSED)):
            for_x, for_h = [ops.constant(0, x.dtype)] * 2 if b is None else ops.split(b[i], 2)
            own = functions[i * len(usual) :][: len(usual)]
            bias = ops.broadcast_to(for_h, shape_of(r)[1:2])
            cell = Cell(r[i], bias, None if peepholes is None else peepholes[i], own, linear_before_reset)
            state = [blank if first is None else first[i] for first in firsts]
            runs.append(_run(partial(advance, cell), state, x @ w[i].T + for_x, lengths, is_reversed))
        ys, *lasts = zip(*runs)
        y = ops.stack(ys, 1)
        return [ops.moveaxis(y, 2, 0) if layout else y, *(time_first(ops.stack(each)) for each in lasts)]


def _run(advance: Any, state: list[Node], xs: Node, lengths: Node | None, is_reversed: bool) -> list[Node]:
    """The outputs, and the last state. Past its length a sequence keeps its state, and gives zeros."""

    def step(old: list[Node], row: tuple[Node, Node | None]) -> tuple[list[Node], Node]:
        x, is_there = row
        new = advance(x, *old)
        if is_there is None:
            return new, new[0]
        return [ops.where(is_there, *pair) for pair in zip(new, old)], ops.where(is_there, new[0], 0)

    mask = None if lengths is None else positions(shape_of(xs)[0], 0, 3) < lengths[:, None]
    lasts, ys = ops.scan(step, state, (xs, mask), reverse=is_reversed)
    return [ys, *lasts]


_recurrent("RNN", Cell.rnn, ["Tanh"])
_recurrent("GRU", Cell.gru, ["Sigmoid", "Tanh"])
_recurrent("LSTM", Cell.lstm, ["Sigmoid", "Tanh", "Tanh"])
