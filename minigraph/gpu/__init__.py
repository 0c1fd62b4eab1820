"""The CUDA backend. The package is callable, so that `mg.gpu(0)` names a device whatever has been imported."""

import sys
from types import ModuleType

from minigraph.graph.device import Device
from minigraph.graph.errors import check_integer


class _CallablePackage(ModuleType):
    def __call__(self, dev_id: int = 0) -> Device:
        return Device("gpu", check_integer("a device number", dev_id, 0))


sys.modules[__name__].__class__ = _CallablePackage
