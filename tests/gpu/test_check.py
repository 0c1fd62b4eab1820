"""`make gpu-check` brings or skips all that the GPU tests import."""

import ast
import re
import subprocess
import sys

import pytest

from tests.emulator import PROJECT
from tests.gpu import check
from tests.gpu.missing import OPTIONAL

TESTS = {
    "test_at_the_top.py": "import onnx\ndef test(): pass",
    "test_behind_advice.py": """
def test():
    try:
        import tokenizers
    except ImportError:
        raise ImportError("install the extra") from None
""",
    "test_not_optional.py": "def test(): import a_misspelt_name",
    "test_wrong.py": "def test(): assert 1 == 2",
}


def test_only_an_optional_package_that_is_missing_gives_a_skip(tmp_path):
    for name, text in TESTS.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "conftest.py").write_text("import sys\nsys.modules.update(onnx=None, tokenizers=None)")
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-p", "tests.gpu.missing", tmp_path]
    output = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=100).stdout
    assert "2 failed, 2 skipped" in output and "for want of: onnx (1), tokenizers (1)" in output


def test_every_package_is_the_hosts_or_brought_or_optional():
    recipe = re.search(r"^gpu-wheels:.*?\n\n", (PROJECT / "Makefile").read_text(), re.DOTALL | re.MULTILINE)[0]
    brought = {*recipe.replace("-", "_").split(), "pycuda", "cuda"}  # the last two by build_wheels
    files = [path for folder in ("minigraph", "tests", "examples") for path in PROJECT.glob(f"{folder}/**/*.py")]
    imported = {
        name.partition(".")[0]
        for path in files
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, (ast.Import, ast.ImportFrom))
        for name in ([alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module or ""])
    }
    siblings = {x.stem for folder in ("examples", "tests/hetu/scripts") for x in PROJECT.glob(f"{folder}/*.py")}
    ours = {"minigraph", "hetu", "tests", "benchmarks", "docs", "examples", *siblings}
    others = imported - ours - sys.stdlib_module_names - {"google"}  # which is protobuf
    assert others - brought - OPTIONAL - set(check.FROM_THE_HOST) == set()


def test_a_host_without_pytorch_is_told_at_once(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(SystemExit, match="lacks torch"):
        check.install(tmp_path, tmp_path)
