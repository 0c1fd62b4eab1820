"""Which backends work on this machine, and why the others do not."""

import platform
from collections.abc import Callable

import numpy as np

from minigraph.compiler.cache import cache_folder
from minigraph.gpu.device import driver
from minigraph.graph.device import Device
from minigraph.graph.errors import MinigraphError
from minigraph.graph.leaves import placeholder
from minigraph.native.library import get_num_threads
from minigraph.native.toolchain import find_compiler
from minigraph.runtime.executor import Executor


def report() -> str:
    lines = [f"Python {platform.python_version()}, NumPy {np.__version__}, cache in {cache_folder()}"]
    backends: dict[str, Callable[[], str]] = {"numpy": _numpy, "compiled": _compiled, "gpu": _gpu}
    for name, attempt in backends.items():
        try:
            lines.append(f"{name:9} works: {attempt()}")
        except MinigraphError as error:
            lines.append(f"{name:9} does not work: {error}")
    return "\n".join(lines)


def _try_a_step(backend: str, ctx: Device | None = None) -> None:
    """One product and one kernel, so that the compiler and BLAS are really used."""
    x = placeholder("x", (2, 2))
    (total,) = Executor([(x @ x).sum()], ctx, backend=backend).run(feed_dict={x: [[1, 2], [3, 4]]})
    if float(total) != 54:
        raise MinigraphError(f"a test step gave {float(total)} in place of 54")


def _numpy() -> str:
    _try_a_step("numpy")
    return "each op's compute"


def _compiled() -> str:
    _try_a_step("compiled")
    return f"{find_compiler().command[0]}, {get_num_threads()} threads"


def _gpu() -> str:
    _try_a_step("auto", Device("gpu", 0))
    devices = driver().Device
    return ", ".join(f"gpu({number}) is {devices(number).name()}" for number in range(devices.count()))
