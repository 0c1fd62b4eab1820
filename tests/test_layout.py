"""What the architecture page says of the source."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(x.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): x
    for x in ROOT.glob("minigraph/**/*.py")
}


def imports_of(path):
    """Also those inside functions, but not those that only a type checker sees."""
    statements = [
        x for x in ast.parse(path.read_text()).body if "TYPE_CHECKING" not in ast.unparse(x).partition("\n")[0]
    ]
    for node in (node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.ImportFrom)):
        for name in node.names:
            yield f"{node.module}.{name.name}" if f"{node.module}.{name.name}" in MODULES else node.module


def test_no_files_import_each_other_in_a_circle():
    graph = {name: set(imports_of(path)) & MODULES.keys() for name, path in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES) > 100


def test_the_reading_path_is_under_800_lines():
    section = (ROOT / "docs/architecture.md").read_text().partition("## A reading order")[2].partition("\n## ")[0]
    files = re.findall(r"^\d\. \[.*?\]\(\.\./(.*?)\)", section, re.MULTILINE)
    assert len(files) == 5 and sum(len((ROOT / name).read_text().splitlines()) for name in files) < 800
