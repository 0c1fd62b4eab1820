"""Compiled code on disk, found by a hash of everything that went into it."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from minigraph.graph.errors import OptionError
from minigraph.graph.origin import warn
from minigraph.graph.whole_file import write_whole

DEFAULT_LIMIT_MB = 512


def cached(recipe: str, build: Callable[[], bytes]) -> bytes:
    """The bytes that `build` gives for this recipe. An entry ends with its checksum, so damage is noticed."""
    folder = _usable(cache_folder())
    if folder is None:
        return build()
    path = folder / f"{hashlib.sha256(recipe.encode()).hexdigest()}.kernel"
    with suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(entry[:-32]).digest() == entry[-32:]:
            with suppress(OSError):
                path.touch()  # the least recently used entries go first
            return entry[:-32]
    content = build()
    try:
        write_whole(str(path), content + hashlib.sha256(content).digest(), 0o600)
        _trim(folder)
    except OSError as error:
        _warn_once(folder, error.strerror)
    return content


def cache_folder() -> Path:
    if os.environ.get("MINIGRAPH_CACHE"):
        return Path(os.environ["MINIGRAPH_CACHE"])
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "minigraph"


def _usable(folder: Path) -> Path | None:
    """The folder holds code that we load, so nobody else may be able to write to it."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o022:
            return folder
        _warn_once(folder, "other users could change it")
    except OSError as error:
        _warn_once(folder, error.strerror)
    return None


@cache
def _warn_once(folder: Path, reason: str | None) -> None:
    warn(f"compiled code is not cached in {folder}: {reason}. Set MINIGRAPH_CACHE to a private, writable folder")


def _trim(folder: Path) -> None:
    setting = os.environ.get("MINIGRAPH_CACHE_MB", str(DEFAULT_LIMIT_MB))
    if not setting.isdecimal():
        raise OptionError(f"MINIGRAPH_CACHE_MB must be a whole number, but is {setting!r}")
    entries = []
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):  # another process is trimming too
            if entry.name.endswith((".kernel", ".partial")):
                entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    room = int(setting) * 2**20
    for _, size, name in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            Path(name).unlink(missing_ok=True)
