"""Loops and branches on a GPU. The body is launched for each step, as native/launcher.c does on the CPU."""

import itertools
from collections.abc import Callable, Container, Iterator
from typing import Any

from minigraph.compiler.plan import Body, Nested, Stage, Tensor
from minigraph.gpu.places import Places
from minigraph.ops.control.loop import Loop


def is_counted(stage: Stage, in_python: Container[Stage]) -> bool:
    """Whether all of its launches follow from the sizes, so that they can be part of a CUDA graph."""
    if not isinstance(stage, Nested):
        return stage not in in_python
    body = stage.bodies[0]
    return body.runs == "counted" and all(is_counted(inner, in_python) for inner in body.plan.stages)


def launch_count(stage: Stage) -> int:
    if not isinstance(stage, Nested):
        return 1
    return sum(body.length * sum(map(launch_count, body.plan.stages)) for body in stage.bodies)


def run_body(stage: Nested, body: Body, places: Places, run_step: Callable[[], None], stream: Any) -> None:
    bound, length = places.bound, int(body.length)
    for relay in body.relays:
        bound[relay.now] = places.address(relay.first)
    for done in _steps(body, places):
        position = length - 1 - done if body.reverse else done
        for window in body.windows:
            bound[window.inner] = places.address(window.outer) + position * int(window.stride)
        for relay in body.relays:
            bound[relay.next] = places.address(relay.last if (length - done) % 2 else relay.spare)
        try:
            run_step()
        except Exception as error:
            if isinstance(stage.op, Loop):
                stage.op.name_step(error, position)
            raise
        for relay in body.relays:
            bound[relay.now] = bound[relay.next]
    for relay in body.relays:
        last, nbytes = places.address(relay.last), int(relay.now.nbytes)
        if bound[relay.now] != last and nbytes:
            places.gpu.cuda.memcpy_dtod_async(last, bound[relay.now], nbytes, stream)


def _steps(body: Body, places: Places) -> Iterator[int]:
    """Reading a predicate waits for the device."""
    if body.runs == "while":
        goes_on = Tensor(body.relays[0].now, (), ())
        return itertools.takewhile(lambda done: bool(places.on_device(goes_on)), itertools.count())
    if body.predicate is not None:
        return iter(range(bool(places.on_device(body.predicate)) == (body.runs == "if")))
    return iter(range(body.length))
