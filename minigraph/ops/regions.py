"""Reading a box out of an array, and assembling an array from boxes. Each is the other's gradient.

These only appear in expansions, so every shape here is known.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from minigraph.graph.dtypes import Array
from minigraph.graph.node import Node, PureOp
from minigraph.graph.shapes import Shape, Sizes, replaced
from minigraph.ops.broadcast import all_batched
from minigraph.ops.views import Layout, View


class Region(NamedTuple):
    """Along each axis: the first index, the step between indices, and how many there are."""

    starts: Sizes
    steps: Sizes
    sizes: Sizes

    @classmethod
    def along(cls, sizes: Sizes, axis: int, start: int, count: int) -> "Region":
        """All of a shape, but for a stretch of one axis."""
        return cls(replaced((0,) * len(sizes), axis, start), (1,) * len(sizes), replaced(sizes, axis, count))

    def in_batch(self, count: int) -> "Region":
        return Region((0, *self.starts), (1, *self.steps), (count, *self.sizes))

    def slices(self) -> tuple[Any, ...]:
        ends = [start + step * size for start, step, size in zip(*self)]
        return (*(slice(a, b if b >= 0 else None, c) for a, b, c in zip(self.starts, ends, self.steps)), ...)

    def within(self, whole: Layout) -> Layout:
        offset = whole.offset + sum(start * stride for start, stride in zip(self.starts, whole.strides))
        return Layout(tuple(step * stride for step, stride in zip(self.steps, whole.strides)), offset)


class Slice(View):
    setting_names = ("region",)
    moves = "some"

    def __init__(self, x: Node, region: Region) -> None:
        super().__init__(x)
        self.region = region

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return self.region.sizes

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        if output_val.size:
            output_val[...] = input_vals[0][self.region.slices()]

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [Assemble(self.inputs[0].known_shape, [output_grad], [self.region], fill=0)]

    def layout_from(self, source: Layout) -> Layout:
        return self.region.within(source)

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        return Slice(inputs[0], self.region.in_batch(inputs[0].known_shape[0]))


class Assemble(PureOp):
    """Writes each input into its region, over a background of `fill` (None if the regions cover all).

    With `adds`, regions may overlap, and each input is added to what is there.
    """

    setting_names = ("regions", "fill", "adds")
    moves = "every input"

    def __init__(
        self,
        sizes: Sizes,
        pieces: Sequence[Node],
        regions: Sequence[Region],
        fill: float | None = None,
        adds: bool = False,
    ) -> None:
        super().__init__(*pieces)
        self.sizes, self.regions, self.fill, self.adds = sizes, tuple(regions), fill, adds

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        return self.sizes

    def compute(self, input_vals: list[Array], output_val: Array, stream_handle: Any = None) -> None:
        if self.fill is not None:
            output_val[...] = self.fill
        for piece, region in zip(input_vals, self.regions):
            if piece.size:
                box = output_val[region.slices()]
                box[...] = box + piece if self.adds else piece

    def gradient(self, output_grad: Node) -> list[Node | None]:
        return [Slice(output_grad, region) for region in self.regions]

    def forward_rule(self, tangents: list[Node | None]) -> Node:
        moving = [(tangent, region) for tangent, region in zip(tangents, self.regions) if tangent is not None]
        covers = self.fill is None and len(moving) == len(tangents)
        return Assemble(self.sizes, [x for x, _ in moving], [x for _, x in moving], None if covers else 0, self.adds)

    def batch_rule(self, inputs: list[Node], batched: list[bool]) -> Node:
        pieces = all_batched(inputs, batched)
        count = pieces[0].known_shape[0]
        return Assemble((count, *self.sizes), pieces, [x.in_batch(count) for x in self.regions], self.fill, self.adds)
