"""Building C with the system's compiler, and loading the result."""

import ctypes
import os
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from minigraph.compiler.cache import cached
from minigraph.graph.errors import DeviceError, MinigraphError

# Not -ffast-math, which breaks NaN and infinity. Integers wrap, as they do in NumPy.
REQUIRED = [
    "-std=gnu11",
    "-O2",
    "-fPIC",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=off",
    "-fwrapv",
]
# Compilers and processors differ, so each of these is used only if it is accepted. The "-fno" ones keep gcc from
# moving work into the branches of `a ? b : c`, after which it can no longer vectorize the loop.
WANTED = [
    "-march=native",
    "-mprefer-vector-width=512",
    "-fopenmp-simd",
    "-ftree-vectorize",
    "-fno-thread-jumps",
    "-fno-tree-pre",
    "-fno-tree-sink",
    "-fvect-cost-model=dynamic",
]


class CompilerError(DeviceError):
    """The C compiler is missing, or could not build what it was given."""


class Compiler(NamedTuple):
    command: tuple[str, ...]
    identity: str  # its predefined macros, which tell its version and the processor's features


def find_compiler() -> Compiler:
    """Raises CompilerError if there is none that works."""
    return _probe(os.environ.get("CC") or "cc", os.environ.get("MINIGRAPH_CFLAGS", ""))


@cache
def _probe(name: str, extra: str) -> Compiler:
    def attempt(flags: list[str]) -> Compiler:
        command = (
            *([name] if os.path.isfile(name) else _words("CC", name)),
            *REQUIRED,
            *flags,
            *_words("MINIGRAPH_CFLAGS", extra),
        )
        return Compiler(command, "".join(sorted(_run([*command, "-Werror", "-dM", "-E", "-xc", "-"], "").splitlines())))

    def accepts(flag: str) -> bool:
        try:
            return bool(attempt([flag]))
        except CompilerError:
            return False

    try:
        return attempt(WANTED)
    except CompilerError:
        return attempt([flag for flag in WANTED if accepts(flag)])


def _words(variable: str, setting: str) -> list[str]:
    try:
        return shlex.split(setting)
    except ValueError as error:
        raise CompilerError(f"cannot split {variable}={setting!r} into words: {error}") from None


def _run(command: list[str], source: str) -> str:
    try:
        done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise CompilerError(
            f"cannot run the C compiler {command[0]!r} ({error.strerror}): install gcc or clang, or set CC"
        ) from None
    if done.returncode != 0:
        raise CompilerError(f"the C compiler {command[0]!r} failed with status {done.returncode}:\n{done.stderr:.3000}")
    return done.stdout


@contextmanager
def _temporary_library() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="minigraph-") as folder:
            yield Path(folder, "kernels.so")
    except OSError as error:
        raise CompilerError(f"cannot write or load compiled code: {error}. Is TMPDIR full, or noexec?") from None


def build(source: str, compiler: Compiler) -> bytes:
    with _temporary_library() as path:
        strict = "-Werror=implicit-function-declaration"
        _run([*compiler.command, strict, "-shared", "-o", str(path), "-xc", "-", "-lm", "-pthread"], source)
        if not path.exists():
            raise CompilerError(f"the C compiler {compiler.command[0]!r} wrote no library")
        return path.read_bytes()


@cache
def load_library(source: str, compiler: Compiler) -> ctypes.PyDLL:
    """Its functions are called with the GIL held."""
    content = cached(repr(compiler) + source, lambda: build(source, compiler))
    with _temporary_library() as path:
        path.write_bytes(content)  # a private copy, so that nothing done to the cache can reach running code
        return ctypes.PyDLL(str(path))


def load_libraries(recipes: Collection[tuple[str, Compiler]], threads: int) -> dict[tuple[str, Compiler], ctypes.PyDLL]:
    """Builds several at once. A helper leaves any error to this thread, which meets it again at the end."""
    waiting = iter(recipes)

    def help_out() -> None:
        with suppress(MinigraphError, Warning):
            for recipe in waiting:
                load_library(*recipe)

    helpers = [threading.Thread(target=help_out, daemon=True) for _ in range(min(threads, len(recipes)) - 1)]
    for helper in helpers:
        helper.start()
    for recipe in waiting:
        load_library(*recipe)
    for helper in helpers:
        helper.join()
    return {recipe: load_library(*recipe) for recipe in recipes}
