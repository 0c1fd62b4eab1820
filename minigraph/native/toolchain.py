"""Building C with the system's compiler, and loading the result."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from minigraph.compiler.cache import cached
from minigraph.graph.errors import DeviceError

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


class Compiler(NamedTuple):
    command: tuple[str, ...]
    identity: str  # its predefined macros, which tell its version and the processor's features


def find_compiler() -> Compiler:
    """Raises DeviceError if there is none that works."""
    return _probe(os.environ.get("CC") or "cc", os.environ.get("MINIGRAPH_CFLAGS", ""))


@cache
def _probe(name: str, extra: str) -> Compiler:
    def attempt(flags: list[str]) -> Compiler:
        command = (
            *([name] if os.path.isfile(name) else shlex.split(name)),
            *REQUIRED,
            *flags,
            *shlex.split(extra),
        )
        return Compiler(command, "".join(sorted(_run([*command, "-Werror", "-dM", "-E", "-xc", "-"], "").splitlines())))

    def accepts(flag: str) -> bool:
        try:
            return bool(attempt([flag]))
        except DeviceError:
            return False

    try:
        return attempt(WANTED)
    except DeviceError:
        return attempt([flag for flag in WANTED if accepts(flag)])


def _run(command: list[str], source: str) -> str:
    try:
        done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise DeviceError(
            f"cannot run the C compiler {command[0]!r} ({error.strerror}): install gcc or clang, or set CC"
        ) from None
    if done.returncode != 0:
        raise DeviceError(f"the C compiler {command[0]!r} failed with status {done.returncode}:\n{done.stderr[:3000]}")
    return done.stdout


@cache
def load_library(source: str, compiler: Compiler) -> ctypes.PyDLL:
    """Its functions are called with the GIL held."""
    with tempfile.TemporaryDirectory(prefix="minigraph-") as folder:
        path = Path(folder, "kernels.so")

        def build() -> bytes:
            strict = "-Werror=implicit-function-declaration"
            _run([*compiler.command, strict, "-shared", "-o", str(path), "-xc", "-", "-lm", "-pthread"], source)
            if not path.exists():
                raise DeviceError(f"the C compiler {compiler.command[0]!r} wrote no library")
            return path.read_bytes()

        # Loading a private copy means that nothing done to the cache can reach running code.
        path.write_bytes(cached(repr(compiler) + source, build))
        try:
            return ctypes.PyDLL(str(path))
        except OSError as error:
            raise DeviceError(f"cannot load compiled code: {error}. Is TMPDIR mounted noexec?") from None
