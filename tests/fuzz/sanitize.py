"""Running the compiled backend under AddressSanitizer and UBSan.

Temporaries and scratch memory share one arena, so the sanitizer alone would miss overruns in it. Here the launcher
calls Python before each stage, also in loops, to poison all of the arena that the stage has no right to touch.
"""

import ctypes
import os
import subprocess
import sys
from functools import partial

import numpy as np

from minigraph.compiler import memory
from minigraph.compiler.plan import Nested
from minigraph.graph import variable
from minigraph.native import program, results, structs
from minigraph.native.launch import FLAG_BYTES

FLAGS = "-fsanitize=address,undefined -fno-sanitize-recover=all"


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
    options = f"detect_leaks=0:quarantine_size_mb=32:{os.environ.get('ASAN_OPTIONS', '')}"
    changes = {"LD_PRELOAD": " ".join(paths), "ASAN_OPTIONS": options}
    os.execve(sys.executable, sys.orig_argv, os.environ | changes)


def watch_memory():
    """Call before the first executor is made. It lasts until the process ends."""
    del os.environ["LD_PRELOAD"]  # the C compiler need not run under it
    os.environ["MINIGRAPH_CFLAGS"] = f"{os.environ.get('MINIGRAPH_CFLAGS', '')} {FLAGS}"
    padded = memory._padded
    memory._padded = lambda buffer: padded(buffer) + memory.ALIGNMENT
    variable.aligned_empty = np.empty  # with no slack at its ends
    results.RECYCLED_FROM = sys.maxsize
    program.NativeProgram = _WatchedProgram


def _mark(action, start, length):
    function = getattr(ctypes.CDLL(None), f"__asan_{action}_memory_region")
    function(ctypes.c_void_p(int(start)), ctypes.c_size_t(int(length)))


class _WatchedProgram(program.NativeProgram):
    around = ()  # the loops and branches whose bodies are being laid out

    def run(self, feeds):
        self.backend.arena[:] = 255  # NaN, for a stage that reads what none has written
        try:
            return super().run(feeds)
        finally:
            self._allow_all()

    def _launches(self, stage):
        around, self.around = self.around, (*self.around, stage)
        launches = super()._launches(stage)
        self.around = around
        if isinstance(stage, Nested) or stage in self.code.in_python:
            return launches
        # Between stages, the launcher itself reads predicates and copies carries.
        return [self._calling(partial(self._allow_only, stage, around)), *launches, self._calling(self._allow_all)]

    def _calling(self, function):
        self.python_calls.append(function)
        return structs.Launch(python_call=len(self.python_calls) - 1)

    def _call_python(self, arrays, number):
        call = self.python_calls[number]
        return call() if callable(call) else super()._call_python(arrays, number)

    def _allow_all(self):
        _mark("unpoison", self.backend.arena.ctypes.data, self.backend.arena.size)

    def _spans(self, stage):
        """The first address and the length of each buffer that it uses."""
        pointers = [(self._pointer(x.buffer), int(x.buffer.nbytes)) for x in stage.reads + stage.writes]
        return [(int(self.table.numbers[slot]) + int(offset), length) for (slot, offset), length in pointers if length]

    def _allow_only(self, stage, around):
        slots, launches = self.table.numbers, self.code.launches[stage]
        _mark("poison", self.backend.arena.ctypes.data, self.backend.arena.size)
        for start, length in self._spans(stage):
            # A body's addresses move from step to step, and must stay within what its loop was given.
            is_in_arena = 0 <= start - self.backend.arena.ctypes.data < self.backend.arena.size
            for loop in around if is_in_arena else ():
                assert any(0 <= start - at <= room - length for at, room in self._spans(loop)), "a body strays"
            _mark("unpoison", start, length)
        for launch in launches:
            _mark("unpoison", slots[self.scratch_slot], launch.scratch_bytes)
        workspace = max((int(launch.workspace_bytes) for launch in launches), default=0)
        _mark("unpoison", slots[self.workspace_slot], FLAG_BYTES + workspace)
