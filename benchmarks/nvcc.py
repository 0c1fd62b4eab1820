"""Compiling kernels with NVIDIA's own compiler, which needs no GPU, and reading what it made of them."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from minigraph.compiler.cache import cached
from minigraph.gpu.codegen import module_for
from minigraph.gpu.launch import Launch
from minigraph.gpu.toolchain import OPTIONS


class Compiled(NamedTuple):
    registers: int
    local_bytes: int  # spilled registers, and arrays that did not get registers
    loads: list[str]  # the PTX instructions, such as ld.global.v4.f32
    stores: list[str]


NO_NVCC = "nvcc was not found. Install the CUDA toolkit and put it on PATH (no GPU is needed)"


def find_nvcc() -> str | None:
    """NVIDIA's, even under the tests' emulator."""
    return shutil.which(os.environ.get("EMULATOR_REAL_NVCC", "nvcc"))


def compile_with(nvcc: str, launches: list[Launch], architecture: str) -> dict[str, Compiled]:
    """What became of each launch's function. All go into one module, and the findings are cached."""
    source, names = module_for(launches)
    command = [nvcc, "--cubin", *OPTIONS, "-arch", architecture, "-Xptxas", "-v", "--keep", "module.cu"]
    version = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=True).stdout
    recipe = repr((version, command, source, Path(__file__).read_text()))
    found = json.loads(cached(recipe, lambda: json.dumps(_compile(command, source)).encode()))
    return {x.function: Compiled(*found[names.get(x.function, x.function)]) for x in launches}


def _compile(command: list[str], source: str) -> dict[str, Compiled]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "module.cu").write_text(source)
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[:5000]
        ptx = Path(folder, "module.ptx").read_text()
    bodies = {body.split("(")[0]: body for body in ptx.split(".entry ")[1:]}
    pattern = (
        r"Function properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) registers"
    )
    return {
        name: Compiled(
            int(registers),
            max(int(stack), int(spilled)),
            re.findall(r"\bld\.(?!param|shared|const)[\w.:]+", bodies[name]),
            re.findall(r"\bst\.(?!param|shared)[\w.:]+", bodies[name]),
        )
        for part in result.stderr.split("Compiling entry function")[1:]
        for name, stack, spilled, registers in re.findall(pattern, part, re.DOTALL)[:1]
    }
