"""Names for the places where a graph can run."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from minigraph.graph.errors import DeviceError, check_integer


@dataclass(frozen=True)
class Device:
    kind: str  # "cpu" or "gpu"
    device_id: int

    def __repr__(self) -> str:
        return f"{self.kind}({self.device_id})"


_current: ContextVar[Device | None] = ContextVar("device", default=None)


def cpu(dev_id: int = 0) -> Device:
    return Device("cpu", check_integer("a device number", dev_id, 0))


def gpu(dev_id: int = 0) -> Device:
    return Device("gpu", check_integer("a device number", dev_id, 0))


def is_gpu_ctx(ctx: Device | None) -> bool:
    return isinstance(ctx, Device) and ctx.kind == "gpu"


def check_device(ctx: object) -> Device:
    if not isinstance(ctx, Device):
        raise DeviceError(f"ctx must be one cpu() or gpu(i), but got {ctx!r}")
    return ctx


def current_device() -> Device | None:
    return _current.get()


@contextmanager
def context(ctx: Device) -> Iterator[Device]:
    """Record `ctx` on the nodes made inside the block, and make it the default of executors made there."""
    token = _current.set(check_device(ctx))
    try:
        yield ctx
    finally:
        _current.reset(token)
