"""The layers of the convolutional networks, as a plan that every engine follows."""

from typing import NamedTuple


class Conv(NamedTuple):
    """A convolution without a bias, padded by half its side, and then batch norm."""

    name: str
    inputs: int
    outputs: int
    side: int
    stride: int = 1
    groups: int = 1
    activation: str | None = None  # "relu" or "relu6"


class Block(NamedTuple):
    layers: tuple[Conv, ...]
    shortcut: tuple[Conv, ...] | None = None  # what the input goes through to be added: () is the identity
    activation: str | None = None  # of that sum


def resnet(stride: int, depth: int, *widths: int) -> list[Block]:
    """The form for small images, with a 3 × 3 stem and no pooling. Each width is a stage of `depth` blocks."""
    inputs, blocks = widths[0], [Block((Conv("stem", 3, widths[0], 3, activation="relu"),))]
    for stage, width in enumerate(widths):
        for i in range(depth):
            name, step = f"block{stage}{i}", stride if stage > 0 and i == 0 else 1
            first = Conv(f"{name}.first", inputs, width, 3, step, activation="relu")
            same = step == 1 and inputs == width
            shortcut = () if same else (Conv(f"{name}.shortcut", inputs, width, 1, step),)
            blocks.append(Block((first, Conv(f"{name}.second", width, width, 3)), shortcut, "relu"))
            inputs = width
    return blocks


def mobilenet(side: int, depth: int, stem: int, *widths: int) -> list[Block]:
    """A separable block as in version 1, then stages of version 2's inverted residual blocks, then a wide layer."""
    inputs = stem // 2
    start = (
        Conv("stem", 3, stem, 3, 2, activation="relu6"),
        Conv("stem.depthwise", stem, stem, side, groups=stem, activation="relu6"),
        Conv("stem.project", stem, inputs, 1),
    )
    blocks = [Block(start)]
    for stage, width in enumerate(widths):
        for i in range(depth):
            name, wide = f"block{stage}{i}", 6 * inputs
            layers = (
                Conv(f"{name}.expand", inputs, wide, 1, activation="relu6"),
                Conv(f"{name}.depthwise", wide, wide, side, 2 if i == 0 else 1, wide, "relu6"),
                Conv(f"{name}.project", wide, width, 1),
            )
            blocks.append(Block(layers, None if i == 0 else ()))
            inputs = width
    return [*blocks, Block((Conv("head", inputs, 4 * inputs, 1, activation="relu6"),))]
