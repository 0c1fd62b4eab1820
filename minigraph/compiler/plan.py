"""A plan: the stages of one run, in order, over buffers whose places are fixed in advance."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NoReturn

import numpy as np

from minigraph.graph.dtypes import Array, Dtype
from minigraph.graph.interpreter import compute
from minigraph.graph.limits import byte_count, check_fits
from minigraph.graph.node import Node, Op, PureOp
from minigraph.graph.shapes import Sizes
from minigraph.graph.sizes import is_multiple


class Target(NamedTuple):
    """What a backend can do, as far as the passes need to know."""

    matmul_batch_axes: int  # how many separate batch strides its matrix product takes
    own_form: Callable[[Node], Node | None] = lambda node: None  # as `expand` takes it
    form_in_loops: Callable[[Node], Node | None] = lambda node: None  # of a product whose right factor never changes
    block_bytes: int = 48 * 2**20  # of a huge product's blocks of rows; smaller ones would read the weights too often
    side_by_side: Callable[[list[Stage]], Sequence[Sequence[Stage]]] = lambda stages: []  # that it may run at once


class Routine(PureOp):
    """An op that one backend puts in the place of others, and that only it can run."""

    def can_read(self, sizes: Sizes, strides: Sizes) -> bool:
        """Whether it takes an input with these strides, though they are not those of C order."""
        return False


@dataclass(eq=False)
class Buffer:
    """Memory that holds one node's value in C order."""

    kind: Literal["feed", "variable", "constant", "result", "temporary"]
    node: Node
    place: int = 0  # for a temporary: its first byte in the arena
    # For a parameter or result of a body: each buffer that it may lie in, and a number of elements whose multiples
    # make up its offset there.
    within: list[tuple[Buffer, int]] = field(default_factory=list)

    def starts_on(self, elements: int) -> bool:
        """Whether it is as aligned as that many elements, given that buffers which lie in no other are."""
        return all(is_multiple(offset, elements) and outer.starts_on(elements) for outer, offset in self.within)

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
        return math.prod(self.sizes) * self.buffer.dtype.itemsize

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


class Window(NamedTuple):
    """Where a body finds a parameter or leaves a result: in `outer`, `stride` bytes further on in each step."""

    inner: Buffer
    outer: Tensor
    stride: int = 0


class Relay(NamedTuple):
    """A carry. Each step reads what the one before wrote, so they write to `last` and `spare` in turn."""

    now: Buffer
    next: Buffer
    first: Tensor
    last: Tensor
    spare: Tensor


@dataclass(eq=False)
class Body:
    """A plan that runs `length` times; or while its first carry holds; or once, if or unless `predicate` does."""

    plan: Plan
    runs: Literal["counted", "while", "if", "unless"]
    windows: list[Window]
    relays: list[Relay] = field(default_factory=list)
    length: int = 1
    reverse: bool = False
    predicate: Tensor | None = None


@dataclass(eq=False)
class Nested(Call):
    """A loop or a branch. Its bodies' temporaries lie in `arena`, which is a temporary of the plan around it."""

    bodies: list[Body]
    arena: Buffer


class PlannedCheck(NamedTuple):
    """What the runtime needs to explain a raised flag. The inputs stay intact until the run ends."""

    op: Op
    inputs: list[Tensor]


@dataclass
class Plan:
    stages: list[Stage]  # every check and user's op comes before the first stage that commits
    buffers: list[Buffer]
    feeds: list[Buffer]
    results: list[Tensor]
    checks: list[PlannedCheck]
    arena_bytes: int = 0
    graphs: dict[str, list[Node]] = field(default_factory=dict)  # the outputs after each pass

    def every_plan(self) -> Iterator[Plan]:
        yield self
        for stage in self.stages:
            for body in stage.bodies if isinstance(stage, Nested) else ():
                yield from body.plan.every_plan()

    def every_stage(self) -> Iterator[Stage]:
        """The kernels and calls, with those of its bodies in the place of each loop or branch."""
        for stage in self.stages:
            if isinstance(stage, Nested):
                yield from (inner for body in stage.bodies for inner in body.plan.every_stage())
            else:
                yield stage

    def check_fits(self, capacity: float | None = None, place: str = "this machine") -> None:
        nodes = (buffer.node for plan in self.every_plan() for buffer in plan.buffers)
        check_fits(nodes, int(self.arena_bytes), capacity, place)

    def segments(self, in_python: Container[Stage]) -> list[tuple[list[Stage], Call | None]]:
        """The stretches of stages that run without Python, each with the call that follows it."""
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
