"""Telling weights from the constants of formulas, where an exporter stores both as initializers.

Fine-tuning must not move the √2 of a GELU, or the ε of a layer norm.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

# What minigraph calls a constant: "constant", or its value. It may have a scope, and a number among namesakes.
OUR_CONSTANT = re.compile(r"(.*/)?(constant|nan|-?inf|-?\d+(\.\d+)?(e[+-]\d+)?)(_\d+)?")
# What torch.onnx calls a value that is no attribute of the module. A weight that it has transposed has such a name too.
TORCH_TEMPORARY = re.compile(r"val_\d+|(scalar_tensor|convert_element_type)(_default)?(_\d+)?")


def formula_constants(model: Any) -> set[str]:
    tensors = list(_initializers(model.graph))
    if model.producer_name == "minigraph":
        return {x.name for x in tensors if OUR_CONSTANT.fullmatch(x.name)}
    if model.producer_name == "pytorch":
        numbers = (x for x in tensors if len(x.dims) < 2 and math.prod(x.dims) == 1)
        return {x.name for x in numbers if TORCH_TEMPORARY.fullmatch(x.name)}
    return set()


def _initializers(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _initializers(attribute.g)
