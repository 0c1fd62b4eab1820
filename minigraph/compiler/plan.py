"""A plan: the stages of one run, in order, over buffers whose places are fixed in advance."""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NoReturn

import numpy as np

from minigraph.graph.dtypes import Array, Dtype
from minigraph.graph.interpreter import compute
from minigraph.graph.limits import byte_count
from minigraph.graph.node import Node, Op
from minigraph.graph.shapes import Sizes


class Target(NamedTuple):
    """What a backend can do, as far as the passes need to know."""

    matmul_batch_axes: int  # how many separate batch strides its matrix product takes
    has_routine: Callable[[Node], bool] = lambda node: False  # for a composite that it runs whole


@dataclass(eq=False)
class Buffer:
    """Memory that holds one node's value in C order."""

    kind: Literal["feed", "variable", "constant", "result", "temporary"]
    node: Node
    place: int = 0  # for a temporary: its first byte in the arena

    @property
    def dtype(self) -> Dtype:
        return self.node.dtype

    @property
    def nbytes(self) -> int:
        return byte_count(self.node)


class Tensor(NamedTuple):
    """Some of a buffer's elements. Strides and offset count elements."""

    buffer: Buffer
    sizes: Sizes
    strides: Sizes
    offset: int = 0

    @property
    def nbytes(self) -> int:
        return int(math.prod(self.sizes)) * self.buffer.dtype.itemsize

    def view(self, memory: Array, start: int) -> Array:
        """These elements as an array, given host memory and the byte in it at which the first one lies."""
        dtype = self.buffer.dtype
        strides = [int(stride) * dtype.itemsize for stride in self.strides]
        return np.ndarray(self.sizes, dtype, memory, start, strides)


@dataclass(eq=False)
class Stage:
    """One kernel or library call."""

    nodes: list[Node]  # what it computes
    reads: list[Tensor]
    writes: list[Tensor]

    @property
    def commits(self) -> bool:
        """Whether it changes state, and so must not run once a check has failed."""
        return any(tensor.buffer.kind == "variable" for tensor in self.writes)


@dataclass(eq=False)
class Call(Stage):
    """One op that is not generated: a matrix product, a scatter, a scan, or a user's `compute`."""

    @property
    def op(self) -> Op:
        assert isinstance(self.nodes[0], Op)
        return self.nodes[0]


class PlannedCheck(NamedTuple):
    """What the runtime needs to explain a raised flag. The inputs stay intact until the run ends."""

    op: Op
    inputs: list[Tensor]


@dataclass
class Plan:
    stages: list[Stage]  # every check and user's op comes before the first stage that commits
    buffers: list[Buffer]
    results: list[Tensor]
    checks: list[PlannedCheck]
    arena_bytes: int = 0
    graphs: dict[str, list[Node]] = field(default_factory=dict)  # the outputs after each pass

    def segments(self, in_python: Container[Stage]) -> list[tuple[list[Stage], Call | None]]:
        """The stretches of stages that run without Python, each with the Python op that follows it."""
        segments: list[tuple[list[Stage], Call | None]] = []
        stages: list[Stage] = []
        for stage in self.stages:
            if isinstance(stage, Call) and stage in in_python:
                segments.append((stages, stage))
                stages = []
            else:
                stages.append(stage)
        return [*segments, (stages, None)]

    def explain_failure(self, fetch: Callable[[Tensor], Array]) -> NoReturn:
        """Repeat the checks in NumPy, in order, so that the first one that failed raises its error."""
        for op, inputs in self.checks:
            compute(op, [fetch(tensor) for tensor in inputs])
        raise AssertionError("a kernel refused values that NumPy accepts")
