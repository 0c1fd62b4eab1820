"""Writes each lesson's notebook from its Markdown page: python -m docs.lessons.make_notebooks"""

import re
from pathlib import Path

import jupytext
import nbformat

HERE = Path(__file__).resolve().parent
PAGES = sorted(page for page in HERE.glob("*.md") if page.name != "README.md")
KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}


def notebook_of(page):
    """Without outputs, and with numbered cells, so that it changes only when the page does."""
    text = page.read_text("utf-8")
    for other in PAGES:  # from a notebook, the next lesson is a notebook too
        text = re.sub(rf"\]\({re.escape(other.name)}\b", f"]({other.stem}.ipynb", text)
    notebook = jupytext.reads(text, "md")
    notebook.metadata = nbformat.from_dict({"kernelspec": KERNEL, "language_info": {"name": "python"}})
    for number, cell in enumerate(notebook.cells):
        cell.id, cell.metadata = f"cell-{number}", {}
    return notebook


def files():
    return {page.with_suffix(".ipynb"): nbformat.writes(notebook_of(page)) + "\n" for page in PAGES}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, "utf-8")
