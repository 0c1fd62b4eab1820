"""Writing a file completely or not at all."""

import os
import shutil
from contextlib import suppress


def write_whole(path: str, content: bytes, mode: int = 0o666) -> None:
    """`path` holds the old file or the new one at every moment, whatever stops the process or the machine."""
    folder = os.path.dirname(path)
    partial = os.path.join(folder, f".minigraph-{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            with suppress(OSError):  # there may be no old file, and some file systems have no modes
                shutil.copymode(path, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.remove(partial)
    _sync(folder)


def _sync(folder: str) -> None:
    """Make the new name outlast a power cut, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
