"""Running the compiled backend under AddressSanitizer and UBSan.

Temporaries share one arena, and scratch memory only grows, so the sanitizer alone would miss overruns in both.
Here each stage is a call of its own, before which all that it has no right to touch is poisoned.
"""

import ctypes
import os
import subprocess
import sys

import numpy as np

from minigraph.compiler import memory
from minigraph.graph import variable
from minigraph.native import library, program, results

FLAGS = "-fsanitize=address,undefined -fno-sanitize-recover=all"
_LIMIT_SCRATCH = """
#include <sanitizer/asan_interface.h>
void limit_scratch(int64 bytes) {
    for (int i = 0; i < MAX_THREADS && workers[i].scratch; i++) {
        ASAN_POISON_MEMORY_REGION(workers[i].scratch, scratch_bytes);
        ASAN_UNPOISON_MEMORY_REGION(workers[i].scratch, bytes);
    }
}
"""


def restart_with_sanitizers():
    """AddressSanitizer must be the first library in the process. Returns only if it is."""
    if hasattr(ctypes.CDLL(None), "__asan_init"):
        return
    compiler = os.environ.get("CC", "cc")
    paths = [
        subprocess.check_output([compiler, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    if not all(map(os.path.isabs, paths)):
        sys.exit(f"{compiler} has no libasan.so or libstdc++.so: install gcc and g++")
    changes = {"LD_PRELOAD": " ".join(paths), "ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=32"}
    os.execve(sys.executable, sys.orig_argv, os.environ | changes)


def watch_memory():
    """Call before the first executor is made. It lasts until the process ends."""
    del os.environ["LD_PRELOAD"]  # the C compiler need not run under it
    os.environ["MINIGRAPH_CFLAGS"] = f"{os.environ.get('MINIGRAPH_CFLAGS', '')} {FLAGS}"
    source_file, padded = library.source_file, memory._padded
    library.source_file = lambda name: source_file(name) + _LIMIT_SCRATCH * (name == "pool.c")
    memory._padded = lambda buffer: padded(buffer) + memory.ALIGNMENT
    variable.aligned_empty = np.empty  # with no slack at its ends
    results.RECYCLED_FROM = sys.maxsize
    program.NativeProgram._split_into_segments = lambda self: _WatchedSteps(self)


class _WatchedSteps:
    def __init__(self, native):
        self.native = native
        self.segments = {stage: program._Segment(native, [stage]) for stage in native.plan.stages}

    def __iter__(self):
        arena, process = self.native.backend.arena, ctypes.CDLL(None)

        def mark(action, start, length):
            function = getattr(process, f"__asan_{action}_memory_region")
            function(ctypes.c_void_p(arena.ctypes.data + int(start)), ctypes.c_size_t(int(length)))

        arena[:] = 255  # NaN, for a stage that reads what none has written
        try:
            for stage, segment in self.segments.items():
                mark("poison", 0, arena.size)
                for tensor in stage.reads + stage.writes:
                    if tensor.buffer.kind == "temporary":
                        mark("unpoison", tensor.buffer.place, tensor.buffer.nbytes)
                scratch = max((launch.scratch_bytes for launch in self.native.launches[stage]), default=0)
                self.native.library.c.limit_scratch(ctypes.c_int64(int(scratch)))
                yield segment
        finally:
            mark("unpoison", 0, arena.size)
