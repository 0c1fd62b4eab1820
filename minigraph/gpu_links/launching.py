"""One call of a link: check everything, wait for the caller's stream, and run a program that is made only once."""

import numbers
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, cast

import numpy as np

from minigraph.gpu.array import DeviceArray, empty
from minigraph.gpu.device import Gpu
from minigraph.gpu.program import GpuBackend, GpuProgram
from minigraph.gpu_links.arrays import Borrowed, borrow, gpu_of, handle_of, wait_for
from minigraph.gpu_links.graphs import Link, graph_of
from minigraph.graph.array import NDArray
from minigraph.graph.device import Device
from minigraph.graph.dtypes import Array, Dtype, working_dtype
from minigraph.graph.errors import OptionError, check_number
from minigraph.graph.leaves import Placeholder
from minigraph.graph.node import Node
from minigraph.graph.origin import Location, Origin, building
from minigraph.graph.shapes import Sizes
from minigraph.graph.traversal import topological_order
from minigraph.runtime.executor import evaluate
from minigraph.runtime.step import Options, PreparedStep

ALIGNMENT = 16  # bytes, so that kernels can move 128 bits at once
MAY_BE_NUMBERS = {"upstream": -np.inf, "num_positives": 0}  # each with its least value


def launch(loss: Callable[..., Node], stream: Any, settings: dict[str, Any], **given: Any) -> None:
    """`given` are the loss's inputs in their order, `upstream` for a gradient, and `out`."""
    handle = handle_of(stream)
    if all(isinstance(x, NDArray) or _is_number(name, x) for name, x in given.items()):
        return _launch_on_cpu(loss, settings, given)
    arrays, scalars = _read(given)
    inputs: list[Any] = [(arrays | scalars)[name] for name in given]
    link = Link(loss, tuple(settings.items()), tuple((name, x.dtype) for name, x in zip(given, inputs)))
    _checked_graph(link, tuple(x.shape for x in inputs))
    out = arrays["out"]
    for name, array in arrays.items():
        if name != "out" and array.overlaps(out):
            raise OptionError(f"out shares memory with {name}: give it an array of its own")
    if not out.nbytes:
        return

    with gpu_of(arrays) as gpu:  # which also keeps other threads from binding the program to their sizes
        for each in {handle, *(array.stream for array in arrays.values())}:
            if each is not None:  # our own stream always waits for the default one
                wait_for(each)
        step = _step(link, tuple(len(x.shape) for x in inputs), gpu.number)
        names = [node.name for node in step.placeholders]
        program = cast(GpuProgram, step.bind([(arrays | scalars)[name].shape for name in names]))
        aligned = {name: _aligned(gpu, array, is_read=name != "out") for name, array in arrays.items()}
        program.run([(aligned | scalars)[name] for name in names], into=[aligned["out"]])
        if aligned["out"].gpudata != out.address:
            gpu.cuda.memcpy_dtod_async(out.address, aligned["out"].gpudata, out.nbytes, gpu.stream)
        gpu.stream.synchronize()  # so that the caller's later work sees the result, on whichever stream


def _launch_on_cpu(loss: Callable[..., Node], settings: dict[str, Any], given: dict[str, Any]) -> None:
    """For arrays on `cpu()`. Some of Hetu's op files call a link on either device."""
    prediction, out = next(iter(given.values())), given["out"]
    arrays = {name: _as_fed(name, x, prediction.dtype) if _is_number(name, x) else x for name, x in given.items()}
    link = Link(loss, tuple(settings.items()), tuple((name, x.dtype) for name, x in arrays.items()))
    result = _checked_graph(link, tuple(x.shape for x in arrays.values()))
    for name in (name for name, x in arrays.items() if name != "out" and np.may_share_memory(x, out)):
        raise OptionError(f"out shares memory with {name}: give it an array of its own")
    if not out.flags.writeable:
        raise OptionError("out is read-only")
    out[...] = evaluate(result, {x: arrays[x.name] for x in topological_order([result]) if isinstance(x, Placeholder)})


def _is_number(name: str, value: Any) -> bool:
    return name in MAY_BE_NUMBERS and isinstance(value, numbers.Real)


def _as_fed(name: str, number: float, of_prediction: Dtype) -> Array:
    return np.array(check_number(name, number, MAY_BE_NUMBERS[name]), working_dtype(of_prediction))


def _read(given: dict[str, Any]) -> tuple[dict[str, Borrowed], dict[str, Array]]:
    """The device arrays, and the plain numbers. Those are fed, so that a new value needs no new kernel."""
    arrays: dict[str, Borrowed] = {}
    scalars: dict[str, Array] = {}
    for name, value in given.items():
        if _is_number(name, value):
            scalars[name] = _as_fed(name, value, next(iter(arrays.values())).dtype)
        else:
            arrays[name] = borrow(name, value, is_written=name == "out")
    return arrays, scalars


@lru_cache(maxsize=1024)
def _checked_graph(link: Link, shapes: tuple[Sizes, ...]) -> Node:
    return graph_of(link, shapes)


@lru_cache(maxsize=128)
def _step(link: Link, ranks: tuple[int, ...], gpu_number: int) -> PreparedStep:
    code = link.loss.__code__
    with building(Origin(location=Location(code.co_filename, code.co_firstlineno))):  # it outlives its first caller
        result = graph_of(link, [(None,) * rank for rank in ranks])
    return PreparedStep([result], "default", True, Options(_backend(gpu_number)), [])


@cache
def _backend(gpu_number: int) -> GpuBackend:
    """With an arena that no executor uses, since a user's op may call a link in the middle of a step."""
    return GpuBackend(Device("gpu", gpu_number))


def _aligned(gpu: Gpu, array: Borrowed, is_read: bool) -> DeviceArray:
    """The array itself, or a stand-in for one that starts off the alignment, as a slice may."""
    if array.address % ALIGNMENT == 0 or not array.nbytes:
        return DeviceArray(gpu, array.shape, array.dtype, array.address, array)
    copy = empty(gpu, array.shape, array.dtype)
    if is_read:
        gpu.cuda.memcpy_dtod_async(copy.gpudata, array.address, array.nbytes, gpu.stream)
    return copy
