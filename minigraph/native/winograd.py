"""3 × 3 convolution with 2.25 or 4 times fewer multiplications, by Winograd's method as Lavin and Gray apply it.

A convolution multiplies polynomials, and so only multiplies their values at a few points. Call those values the
spectrum of a tile. Summing over the channels is then one matrix product for each point. The three arrays of a
convolution play equal parts: any two give the third, which is how both gradients come about.
"""

import os

from minigraph.compiler.plan import Call, Routine
from minigraph.graph.errors import check_choice
from minigraph.graph.node import Node
from minigraph.graph.shapes import Shape, Sizes
from minigraph.graph.sizes import ceil_divide, computed
from minigraph.native import structs
from minigraph.native.launch import BYTES_PER_THREAD, MAX_TASKS, Launch, Machine, between, launch_of

IMAGES, RESULTS, FILTERS, TURNED_FILTERS = range(4)  # as in winograd.c
MIN_CHANNELS = 24  # at least a vector
TRANSFORM_COST = 32  # multiply-adds that take as long as making one number of a spectrum, and reading it again
BAND_BYTES = 2**17


class Transform(Routine):
    """Between planes, which are (N, C, H, W), and the spectra of their tiles, which are (points, tiles, C)."""

    # Never merged: the backward pass would then keep the forward pass's spectra, which are larger than the images.
    setting_names = None

    def __init__(self, x: Node, role: int, tile: int, planes: Sizes, padding: Sizes = (0, 0)) -> None:
        super().__init__(x)
        self.role, self.tile, self.planes, self.padding = role, tile, planes, padding

    @property
    def counts(self) -> list[int]:
        """Of the tiles, down and across."""
        lost = 0 if self.role == RESULTS else 2
        return [ceil_divide(size + 2 * extra - lost, self.tile) for size, extra in zip(self.planes[2:], self.padding)]

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        (images, channels), (down, across) = self.planes[:2], self.counts
        return self.planes if len(input_shapes[0]) == 3 else ((self.tile + 2) ** 2, images * down * across, channels)


def tile_for(channels: int, results: Sizes) -> int:
    """The results along a side of the tile that is fastest, or 0 if the plain method is."""
    if check_choice("MINIGRAPH_WINOGRAD", os.environ.get("MINIGRAPH_WINOGRAD") or "1", ["0", "1"]) == "0":
        return 0
    return int(computed(_fastest_tile, channels, *results))


def _fastest_tile(channels: int, images: int, filters: int, height: int, width: int) -> int:
    costs = {0: 9 * channels * filters * images * height * width}
    for tile in (2, 4) if min(channels, filters) >= MIN_CHANNELS else ():
        tiles = images * ceil_divide(height, tile) * ceil_divide(width, tile)
        spectra = channels * filters + tiles * (channels + filters) // 2
        costs[tile] = (tile + 2) ** 2 * (tiles * channels * filters + TRANSFORM_COST * spectra)
    return min(costs, key=costs.__getitem__)


def _spectra(x: Node, role: int, tile: int, padding: Sizes = (0, 0)) -> Node:
    return Transform(x, role, tile, x.known_shape, padding)


def value(x: Node, w: Node, padding: Sizes, tile: int, shape: Sizes) -> Node:
    return Transform(_spectra(x, IMAGES, tile, padding) @ _spectra(w, FILTERS, tile).mT, RESULTS, tile, shape)


def by_images(output_grad: Node, w: Node, padding: Sizes, tile: int, shape: Sizes) -> Node:
    """A convolution with the filters turned around."""
    spectra = _spectra(output_grad, IMAGES, tile, tuple(2 - extra for extra in padding))
    return Transform(spectra @ _spectra(w, TURNED_FILTERS, tile), RESULTS, tile, shape)


def by_filters(x: Node, output_grad: Node, padding: Sizes, tile: int, shape: Sizes) -> Node:
    return Transform(_spectra(output_grad, RESULTS, tile).mT @ _spectra(x, IMAGES, tile, padding), FILTERS, tile, shape)


def launches(call: Call, machine: Machine) -> list[Launch]:
    op = call.op
    assert isinstance(op, Transform)
    (images, channels, height, width), (down, across) = op.planes, op.counts
    row_bytes = 4 * (channels + 32) * width
    rows_per_band = between(1, BAND_BYTES // (op.tile * row_bytes), down)
    bands = images * ceil_divide(down, rows_per_band)
    per_task = ceil_divide(bands, between(1, 8 * images * channels * height * width // BYTES_PER_THREAD, MAX_TASKS))
    struct = structs.Tiles(
        tile=op.tile,
        role=op.role,
        images=images,
        channels=channels,
        height=height,
        width=width,
        pad_top=op.padding[0],
        pad_left=op.padding[1],
        down=down,
        across=across,
        rows_per_band=rows_per_band,
        bands_per_task=per_task,
    )
    name = "winograd.mg_from_spectra" if op.ndim == 4 else "winograd.mg_to_spectra"
    return [launch_of(name, call, struct, ceil_divide(bands, per_task), (rows_per_band * op.tile + 3) * row_bytes)]
