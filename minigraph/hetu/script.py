"""Running a script in which `import hetu` means minigraph."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from minigraph.graph.device import Device, cpu
from minigraph.graph.errors import DeviceError, add_place
from minigraph.graph.hetu_calls import left_out, refusal
from minigraph.hetu.absent import ADVICE

SAME_NAME = ("_base", "cpu_links", "data", "gpu_links", "gpu_ops", "layers", "ndarray", "random")
OTHER_NAME = {  # Hetu's modules, each with ours
    "context": "graph.device",
    "dataloader": "data",
    "distributed_strategies": "dist",
    "initializers": "init",
    "lr_scheduler": "lr",
    "optimizer": "optim",
}


class HetusModules:
    """Python asks it for each module that is not loaded yet. Without it, `hetu.x` would be a second copy of ours."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        parent, _, last = name.rpartition(".")
        if parent == "hetu" and (message := refusal(last, ADVICE)):
            raise ImportError(message, name=name)
        if name.startswith("hetu."):
            offered = ", ".join(sorted({*SAME_NAME, *OTHER_NAME}))
            raise ImportError(f"minigraph has no counterpart of {name}. Import from hetu itself, or from its {offered}")


def stand_in_for_hetu(gpus_are_cpu: bool) -> None:
    """For the rest of this process."""
    top: Any = import_module("minigraph")
    sys.modules["hetu"] = top
    for theirs, ours in ({name: name for name in SAME_NAME} | OTHER_NAME).items():
        sys.modules[f"hetu.{theirs}"] = import_module(f"minigraph.{ours}")
    for name in [name for name in sys.modules if name.startswith("minigraph.gpu_ops.")]:
        sys.modules[name.replace("minigraph", "hetu", 1)] = sys.modules[name]
    vars(sys.modules["hetu.context"])["__getattr__"] = left_out("hetu.context", ADVICE)
    sys.meta_path.insert(0, HetusModules())
    top.__all__ = sorted({*top.__all__, *top.hetu.__all__, "sparse_array"})  # for `from hetu import *`
    if gpus_are_cpu:
        top.gpu = top.ndarray.gpu = _cpu_for_gpu


def _cpu_for_gpu(dev_id: int = 0) -> Device:
    return cpu()


def run(path: str, arguments: Sequence[str], gpus_are_cpu: bool) -> None:
    """As `python path arguments` would."""
    stand_in_for_hetu(gpus_are_cpu)
    sys.argv = [path, *arguments]
    if sys.path[0] in ("", os.getcwd()):  # which `python -m` has put there
        del sys.path[0]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    # Not runpy, which gives `__file__` and `sys.argv[0]` one value. Python makes only the first absolute.
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = os.path.abspath(path)
    try:
        exec(compile(Path(path).read_bytes(), main.__file__, "exec", dont_inherit=True), vars(main))
    except DeviceError as error:
        if not gpus_are_cpu:
            add_place(error, f"To make gpu(i) mean the CPU: python -m minigraph hetu --cpu {path}")
        raise
