"""What a backend is, and which one an executor gets."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from minigraph.compiler.profile import Profile
from minigraph.graph.device import Device, is_gpu_ctx
from minigraph.graph.dtypes import Array, Dtype
from minigraph.graph.errors import DeviceError, OptionError, check_choice
from minigraph.graph.node import Node
from minigraph.graph.origin import warn
from minigraph.native.program import NativeBackend
from minigraph.native.toolchain import CompilerError
from minigraph.runtime.numpy_backend import NumpyBackend, NumpyProgram


class Program(Protocol):
    def bind(self, values: list[Any]) -> None:
        """Get ready for other sizes. `values` are those of the SizeTrace that the program was made under."""

    def run(self, feeds: list[Any]) -> list[Any]:
        """Compute each output that has a value, and then apply the updates."""

    def profile(self, feeds: list[Any]) -> Profile:
        """Run once, and time each part."""


class Backend(Protocol):
    name: str
    finished: Array  # one number, which counts the runs that have succeeded, and goes up together with their writes

    def own_form(self, node: Node) -> Node | None:
        """The op if it runs as it is, or what runs faster here than its formula, or else None."""

    def convert(self, value: Any, dtype: Dtype) -> Any:
        """A feed as an array that programs can read."""

    def program(self, feeds: Sequence[Node], outputs: Sequence[Node]) -> Program:
        """Prepare a graph in which every shape is known, and all else is spelled out."""


class CompiledWhilePossible(NativeBackend):
    """A compiler that worked at first may fail later, as when the disk fills. New programs then use NumPy."""

    def program(self, feeds: Sequence[Node], outputs: Sequence[Node]) -> Any:
        if self.name == "compiled":
            try:
                return super().program(feeds, outputs)
            except CompilerError as error:
                _warn_of_numpy(error)
                self.name = "numpy"
        return NumpyProgram(self.finished, feeds, outputs)


_warned: set[str] = set()


def _warn_of_numpy(error: DeviceError) -> None:
    cause = str(error).partition("\n")[0]  # the compiler's own words differ from one attempt to the next
    if cause not in _warned:
        _warned.add(cause)
        warn(f"running on NumPy, which is slower, because {error}")


def choose_backend(ctx: Device, name: str, allow_tf32: bool = False) -> Backend:
    check_choice("backend", name, ["auto", "compiled", "numpy"])
    if not isinstance(allow_tf32, (bool, np.bool_)):
        raise OptionError(f"allow_tf32 must be True or False, but got {allow_tf32!r:.60}")
    if is_gpu_ctx(ctx):
        if name == "numpy":
            raise OptionError(f"backend='numpy' runs on the CPU, but ctx is {ctx}")
        from minigraph.gpu.program import GpuBackend  # here, so that only its users wait for it

        return GpuBackend(ctx, allow_tf32)
    if name == "numpy":
        return NumpyBackend()
    if name == "compiled":
        return NativeBackend()
    try:
        return CompiledWhilePossible()
    except DeviceError as error:
        _warn_of_numpy(error)
        return NumpyBackend()
