"""The processes of one job, and how they keep in step.

Every transfer begins with a meeting, at which each rank says what it is about to do. A rank that has failed or
is exiting says so at the next meeting instead. So every rank raises the error, and none is left waiting.
"""

import atexit
import os
import pickle
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from minigraph.graph.dtypes import Array
from minigraph.graph.errors import DeviceError, MinigraphError, OptionError
from minigraph.graph.leaves import Placeholder
from minigraph.graph.node import Node

PIECE_BYTES = 2**30  # before MPI 4, a message holds fewer than 2³¹ items


@dataclass(frozen=True)
class DataParallel:
    """Each process that mpiexec starts trains on its own shard.

    With `cuda_aware`, MPI is handed GPU memory. Otherwise GPU arrays are staged through the host.
    `replicated` lists the placeholders and loaders that are no shards: every rank has the same, whole array.
    `aggregate` is Hetu's, where it comes first. Only its "allreduce" is offered.
    """

    cuda_aware: bool = False
    replicated: Collection[Node] = ()
    aggregate: str | None = None

    def __post_init__(self) -> None:
        aggregate = self.aggregate
        if isinstance(self.cuda_aware, str):
            aggregate = self.cuda_aware
            object.__setattr__(self, "cuda_aware", False)
        if aggregate is not None and str(aggregate).lower() != "allreduce":
            raise OptionError(
                f"aggregate must be 'allreduce', but got {aggregate!r}: minigraph has no parameter server"
            )
        object.__setattr__(self, "aggregate", "allreduce")
        nodes = (self.replicated,) if isinstance(self.replicated, (Node, str)) else tuple(self.replicated)
        for node in nodes:
            if not isinstance(node, Placeholder):
                raise OptionError(f"replicated must list placeholders or data loaders' nodes, but got {node!r:.60}")
        object.__setattr__(self, "replicated", nodes)


class Ranks:
    def __init__(self, mpi: Any) -> None:
        self.mpi, self.comm = mpi, mpi.COMM_WORLD.Dup()  # our messages never mix with the user's
        self.rank: int = self.comm.rank
        self.size: int = self.comm.size
        self.all_know: BaseException | None = None  # the last error that every rank has raised
        on_this_host = self.comm.Split_type(mpi.COMM_TYPE_SHARED)
        self.local_rank: int = on_this_host.rank
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        self.sharing_cores = sum(not cores.isdisjoint(theirs) for theirs in on_this_host.allgather(cores))
        if self.size > 1:
            self._process, self._report = os.getpid(), sys.excepthook
            sys.excepthook = self._end_the_job
            atexit.register(self._leave)

    def meet(self, purpose: str, news: Any = None) -> list[Any]:
        """Returns each rank's news."""
        purposes, everyones = zip(*self.comm.allgather((purpose, news)))
        error: BaseException | None = None
        if "failed" in purposes:
            rank = purposes.index("failed")
            error = _rebuilt(rank, *everyones[rank])
        elif len(set(purposes)) > 1:
            doing = ", ".join(f"rank {rank} wants to {what}" for rank, what in enumerate(purposes))
            error = DeviceError(f"the ranks are out of step: {doing}. All must take the same training steps")
        if error is not None:
            self.all_know = error
            raise error
        return list(everyones)

    def from_first_rank(self, purpose: str, make: Callable[[], Any]) -> Any:
        """What `make` returns on rank 0, or the error that it raises."""
        with self.sharing_errors():
            content = bytearray(pickle.dumps(make())) if self.rank == 0 else bytearray()
            length = self.meet(purpose, len(content))[0]
        content = content or bytearray(length)
        self.broadcast(np.frombuffer(content, np.uint8))
        return pickle.loads(content)

    def broadcast(self, array: Array, root: int = 0) -> None:
        """Overwrite a C-order array on the host with that of one rank."""
        for piece in pieces_of(array):
            self.comm.Bcast(piece.view(np.uint8), root)

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """The block must end with a meeting, at which the others learn of a failure here."""
        try:
            yield
        except Exception as error:
            if error is not self.all_know:
                self.comm.allgather(("failed", (_pickled(type(error)), f"{error}")))
            raise

    def _end_the_job(self, *error: Any) -> None:
        self._report(*error)
        if os.getpid() == self._process:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
            time.sleep(0.5)  # lets the launcher pass the message on
            self.mpi.COMM_WORLD.Abort(1)

    def _leave(self) -> None:
        if os.getpid() == self._process and not self.mpi.Is_finalized():
            while any(purpose != "exit" for purpose, _ in self.comm.allgather(("exit", None))):
                pass


def pieces_of(array: Array) -> list[Array]:
    flat, length = array.reshape(-1), PIECE_BYTES // array.itemsize
    return [flat[start : start + length] for start in range(0, flat.size, length)]


def _pickled(kind: type) -> bytes:
    try:
        return pickle.dumps(kind)
    except (pickle.PicklingError, AttributeError):  # a class that was defined inside a function
        return pickle.dumps(MinigraphError)


def _rebuilt(rank: int, kind: bytes, message: str) -> BaseException:
    """Another rank's error, of the same class if that can be made from a message."""
    text = f"on rank {rank}: {message}"
    with suppress(Exception):
        return pickle.loads(kind)(text)  # type: ignore[no-any-return]
    return MinigraphError(text)


@cache
def _connect() -> Ranks:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise DeviceError(f'MPI cannot be loaded ({error}): run `pip install ".[mpi]" mpich` in a clone') from None
    return Ranks(MPI)


def join(strategy: Any) -> Ranks | None:
    """The job's ranks, or None if this process is alone."""
    if strategy is None:
        return None
    if not isinstance(strategy, DataParallel):
        raise OptionError(f"dist_strategy must be dist.DataParallel(), but got {strategy!r:.60}")
    ranks = _connect()
    launched = int(os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("PMI_SIZE") or ranks.size)
    if launched != ranks.size:
        raise DeviceError(
            f"{launched} processes were started, but MPI sees {ranks.size}: mpiexec and mpi4py use different MPIs"
        )
    return ranks if ranks.size > 1 else None
