"""Every Python block of the README and the manual runs, and every link within the project leads somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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


@each_of([pytest.param(page, marks=[pytest.mark.gpu] if needs_gpu(page) else []) for page in PAGES if code_of(page)])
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
