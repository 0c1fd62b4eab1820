"""The text around a kernel's loops: a function with plain parameters, and the entry point that unpacks them."""

import re
from typing import NamedTuple

from minigraph.compiler.c_text import KernelWriter, stored_type
from minigraph.compiler.names import header
from minigraph.gpu.launch import BLOCK, Launch, Pointer


class Function(NamedTuple):
    text: str
    title: str
    pointers: list[Pointer]
    sizes: list[int]


def function_of(writer: KernelWriter, has_sequel: bool = False, may_overlap: bool = False) -> Function:
    """With a sequel, it returns whether the thread is to go on with that."""
    kernel, body = writer.kernel, "\n".join(writer.lines)
    words, written = set(re.findall(r"\w+", body)), {x.buffer for x in kernel.writes}
    buffers = [buffer for buffer, _ in kernel.arrays]
    pointers: dict[str, Pointer] = {}
    for (buffer, offset), name in kernel.arrays.items():
        # With this promise, the compiler may start the next loads before a store.
        alone = "" if may_overlap or buffers.count(buffer) > 1 else "__restrict__ "
        if name in words:
            pointers[f"{'const ' * (buffer not in written)}{stored_type(buffer.dtype)} *{alone}{name}"] = buffer, offset
    if "status" in words:
        pointers["mg_status *status"] = "status", 0
    if "workspace" in words:
        pointers["char *workspace"] = "workspace", 0
    title, comment = header(kernel)
    name = f"@{title}@{'_end' * may_overlap}"
    parameters = _listed([*pointers, *(f"int64 {size}" for size in writer.sizes)])
    text = f"{comment}MG_INLINE {'bool' if has_sequel else 'void'} {name}({parameters}) {{\n{body}\n}}\n"
    return Function(text, name, list(pointers.values()), list(writer.sizes.values()))


def launch_of(functions: list[Function], blocks: int, threads: int, is_heavy: bool = False) -> Launch:
    """Of one function, or of one and its sequel."""
    pointers, sizes = [x for f in functions for x in f.pointers], [x for f in functions for x in f.sizes]
    pointers_before, sizes_before, calls = 0, 2 * len(pointers), []
    for function in functions:
        calls.append(_call(function, "a", pointers_before, sizes_before))
        pointers_before += 2 * len(function.pointers)
        sizes_before += len(function.sizes)
    body = f"if ({calls[0]})\n        {calls[1]};" if len(calls) > 1 else f"{calls[0]};"
    entry = _entry(functions[0], "MG_HEAVY_KERNEL" if is_heavy else "MG_KERNEL", threads, sizes_before, body)
    return Launch("\n".join([*(x.text for x in functions), entry]), pointers, sizes, blocks, threads, 0, True)


def launch_of_members(members: list[tuple[Function, int]]) -> Launch:
    """Of functions with the same text, each with its number of blocks."""
    launches, blocks = [], 0
    for function, own in members:
        launches.append(Launch("", function.pointers, [*function.sizes[:-1], blocks], own))
        blocks = blocks + own
    call = _call(function, "own", 0, 2 * len(function.pointers))
    entry = _entry(function, "MG_KERNEL", BLOCK, 2, f"auto &own = mg_member<{launches[0].words}>(a);\n    {call};")
    return Launch(f"{function.text}\n{entry}", [], [], blocks, is_generated=True, members=launches)


def _call(function: Function, source: str, first_pointer: int, first_size: int) -> str:
    pointers = [f"{source}.pointer({first_pointer + 2 * i})" for i in range(len(function.pointers))]
    sizes = [f"{source}.at[{first_size + i}]" for i in range(len(function.sizes))]
    return f"{function.title}({_listed(pointers + sizes)})"


def _entry(function: Function, macro: str, threads: int, words: int, body: str) -> str:
    return f"{macro}(@{function.title.split('@')[1]}@_kernel, {threads}, {words}) {{\n    {body}\n}}\n"


def _listed(items: list[str]) -> str:
    if len(", ".join(items)) < 60:
        return ", ".join(items)
    lines = [""]
    for item in items:
        if len(lines[-1]) + len(item) > 106:
            lines.append("")
        lines[-1] += f"{item}, "
    return "".join(f"\n        {line.rstrip()}" for line in lines).rstrip(",")
