"""Every Python block of the README and the manual runs, and every link within the project leads somewhere.

The lessons run as notebooks, in test_lessons.py.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from docs.kernels import regenerate
from tests.gpu.real_nvcc import real_nvcc

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def code_of(page):
    """The page's Python blocks as one script, in which each line keeps its number."""
    text, script = page.read_text("utf-8"), ""
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def run(page, folder, launcher=()):
    script = folder / "page.py"
    script.write_text(code_of(page), "utf-8")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    command = [*launcher, sys.executable, script]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "RuntimeWarning" not in done.stderr


def needs_gpu(page):
    return re.search(r"^[^#\n]*ctx=\w+\.gpu\(", code_of(page), re.MULTILINE)


SCRIPTS = [page for page in PAGES if code_of(page) and page.parent.name != "lessons"]


@each_of([pytest.param(page, marks=[pytest.mark.gpu] if needs_gpu(page) else []) for page in SCRIPTS])
def test_the_code_runs(page, tmp_path):
    run(page, tmp_path)


@each_of([page for page in PAGES if "DataParallel(" in code_of(page)])
def test_data_parallel_code_runs_on_two_ranks(page, tmp_path):
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    run(page, tmp_path, [mpiexec, "-n", "2"])


def prose_of(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_of([*PAGES, *sorted(ROOT.glob("tests/**/*.md")), *sorted(ROOT.glob("minigraph/**/*.md"))])
def test_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", prose) + re.findall(r'(?:src|href)="([^"]+)"', prose):
        if not re.match(r"\w+:", link):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target)):
                broken.append(link)
    assert not broken


KERNELS = ROOT / "docs/kernels"


def test_each_loss_has_its_current_kernels_and_a_place_in_the_index():
    files = regenerate.files()
    on_disk = {path.name: path.read_text() for path in KERNELS.glob("*.cu*")}
    stale = sorted(name for name in files | on_disk if files.get(name) != on_disk.get(name))
    assert not stale, "run python -m docs.kernels.regenerate"
    assert [name for name in files if f"]({name})" not in prose_of(KERNELS / "README.md")] == []


def test_a_kernels_file_compiles_as_it_stands(tmp_path):
    command = [real_nvcc(), "-std=c++17", "-w", "--ptx", "-o", tmp_path / "out.ptx", KERNELS / "sigmoid_focal.cu"]
    subprocess.run(command, check=True)
    assert ".entry sigmoid_focal" in (tmp_path / "out.ptx").read_text()


def test_the_lesson_quotes_its_kernel_in_order_and_leaves_no_line_out():
    lesson = (ROOT / "docs/lessons/7-a-cuda-kernel.md").read_text("utf-8")
    blocks = [text for language, text in BLOCK.findall(lesson) if language == "cuda"]
    quoted = [line.strip() for text in blocks for line in text.splitlines() if line.strip() not in ("", "...")]
    source = [line.strip() for line in (KERNELS / "sparse_softmax_cross_entropy.cu").read_text().splitlines()]
    rest = iter(source)
    assert next((line for line in quoted if line not in rest), None) is None  # `in` moves on to the line it finds
    main = source[source.index("MG_INLINE bool sparse_softmax_cross_entropy_2(") :]
    main = main[: main.index("return threadIdx.x == 0;")]
    assert [line for line in main if line and line not in quoted] == []
