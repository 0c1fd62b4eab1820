"""The lessons run as notebooks in a real kernel, and the exercises approve right answers only."""

import os
import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

import minigraph as mg
from docs.lessons import make_notebooks
from docs.lessons.checks import CHECKS, check
from tests.test_docs import BLOCK

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a notebook, and gives its code cells. All share one kernel, which takes seconds to start, but no name."""
    paths = os.pathsep.join([str(ROOT), str(make_notebooks.HERE), os.environ.get("PYTHONPATH", "")])
    folder = tmp_path_factory.mktemp("kernel")
    environment = os.environ | {"PYTHONPATH": paths, "IPYTHONDIR": str(folder), "MINIGRAPH_CFLAGS": "-O0"}
    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))  # this Python, whatever is installed
    manager.start_kernel(cwd=folder, env=environment)

    def run(notebook):
        notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
        client = NotebookClient(notebook, manager, timeout=300)
        try:
            client.execute()
        finally:
            client.kc.stop_channels()
        return [cell for cell in notebook.cells[1:] if cell.cell_type == "code"]

    yield run
    manager.shutdown_kernel(now=True)


def shown_by(cell):
    return "".join(output.get("text") or output.data["text/plain"] for output in cell.outputs)


def test_each_notebook_is_made_from_its_page():
    files = make_notebooks.files()
    on_disk = {path: path.read_text("utf-8") for path in make_notebooks.HERE.glob("*.ipynb")}
    stale = sorted(path.name for path in files | on_disk if files.get(path) != on_disk.get(path))
    assert not stale, "run python -m docs.lessons.make_notebooks"
    index = (make_notebooks.HERE / "README.md").read_text("utf-8")
    assert [path.name for path in files if f"]({path.name})" not in index] == []


@pytest.mark.parametrize("page", make_notebooks.PAGES, ids=lambda page: page.stem)
def test_a_notebook_runs_and_every_cell_shows_a_result(run, page):
    cells = run(make_notebooks.notebook_of(page))
    blocks = [text.strip() for language, text in BLOCK.findall(page.read_text("utf-8")) if language == "python"]
    assert [cell.source for cell in cells] == blocks != []
    assert [cell.source for cell in cells if not shown_by(cell).strip()] == []
    assert [output.text for cell in cells for output in cell.outputs if output.get("name") == "stderr"] == []
    for cell in (cell for cell in cells if cell.source.endswith("\nwalk")):
        assert "<iframe" in cell.outputs[-1].data["text/html"]
    if expected := {"exercises": "Not yet", "solutions": "Right"}.get(page.stem):
        verdicts = [(re.findall(r"check\((\d+)", cell.source), shown_by(cell).partition(".")[0]) for cell in cells[1:]]
        assert verdicts == [([str(number)], expected) for number in CHECKS]


def test_a_location_names_the_cell(run):
    sources = [
        "import minigraph as mg\nclass Twice(mg.Elementwise):\n numpy = lambda x: 2 * x\n def gradient(self, g): ...",
        "x = mg.Variable('x', 1.0)\ny = Twice(x)\ny.name",
        "try: mg.check_gradients(y, [x])\nexcept mg.GradientError as error: print(error)",
    ]
    _, builds, checks = run(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources))))
    number = builds.outputs[0].execution_count  # the kernel's own count, which a notebook shows beside the cell
    assert f"'twice' (made at Cell In[{number}], line 2)" in shown_by(checks)
    assert f"Twice.gradient at Cell In[{number - 1}], line 4" in shown_by(checks)
    assert ".py" not in shown_by(checks)


def sweep_that(overwrites=False, order=reversed):
    def backward(tape):
        found = {tape[-1][0]: 1}
        for name, inputs in order(tape):
            for source, slope in inputs:
                found[source] = (0 if overwrites else found.get(source, 0)) + found.get(name, 0) * slope
        return found

    return backward


def hypot_with(rule):
    members = {"numpy": np.hypot, "gradient": lambda self, g: rule(g, *(x / self for x in self.inputs))}
    return type("Hypot", (mg.Elementwise,), members)


def log_cosh_with(slope):
    members = {"term": lambda self, p, t: mg.log(mg.cosh(p - t)), "slope": lambda self, p, t: slope(p - t)}
    return type("LogCosh", (mg.losses.Loss,), members)


def times(a, b):
    return a[0] * b[0], a[1] * b[0] + a[0] * b[1]


WRONG = [
    (1, (8, 32), "uses u twice"),
    (1, (13, 4), "That is ∂u/∂x"),
    (1, 13, "Two things"),
    (2, sweep_that(overwrites=True), "do not overwrite"),
    (2, sweep_that(order=list), "backwards"),
    (2, lambda tape: tape[5], "raised IndexError"),
    (3, lambda g, shape: g.mean(tuple(range(g.ndim - len(shape)))), "not the mean"),
    (3, lambda g, shape: g.sum(tuple(range(g.ndim - len(shape)))), "must be (2, 1, 3). An axis of size 1"),
    (4, lambda g, x, w: (g @ w, x.T @ g), "A transpose is missing"),
    (4, lambda g, x, w: (g @ w.T, x @ g), "A transpose is missing"),
    (4, lambda g, x, w: (x.T @ g, g @ w.T), "the one by x first"),
    (5, lambda z: np.log(np.exp(z).sum()), "overflows"),
    (5, lambda z: z.mean() + np.log(np.exp(z - z.mean()).sum()), "Shift by the largest"),
    (6, lambda f, x, v: mg.gradients(mg.gradients(f, [x])[0], [x])[0] * v, "before the second sweep"),
    (6, lambda f, x, v: mg.gradients(f, [x]), "you gave a list"),
    (7, hypot_with(lambda g, a, b: [a, b]), "forgets `output_grad`"),
    (7, hypot_with(lambda g, a, b: [g * b, g * a]), "in the order of the inputs"),
    (8, log_cosh_with(lambda d: -mg.tanh(d)), "wrong sign"),
    (8, log_cosh_with(lambda d: mg.sinh(d) / mg.cosh(d)), "its parts overflow"),
    (9, (lambda a, b: (a[0] * b[0], a[1] * b[1]), None), "not the product of the tangents"),
    (9, (times, lambda a: (np.sin(a[0]), np.cos(a[0]))), "the slope alone"),
    (10, lambda cs, x: mg.scan(lambda h, c: (h * x + c, None), 0.0, cs, reverse=True)[0], "highest power"),
    (10, lambda cs, x: sum(c * x for c in cs), "use mg.scan"),
    (10, lambda cs, x: [cs[i] for i in range(cs.shape[0])], "use mg.scan"),
    (10, lambda cs, x: len(cs), "use mg.scan"),
    (11, lambda w, h: (1 - h[-1] ** 2) * h[-2], "the last step's contribution alone"),
    (11, lambda w, h: (1 - h[-1] ** 2) * h[-1], "not hₜ"),
]


@pytest.mark.parametrize(("number", "answer", "advice"), WRONG, ids=[str(case[0]) for case in WRONG])
def test_a_wrong_answer_is_told_its_slip(number, answer, advice):
    verdict = check(number, answer)
    assert not verdict and repr(verdict).startswith("Not yet") and advice in verdict.message


def test_an_answer_that_uses_scan_is_not_told_to_use_it():
    verdict = check(10, lambda cs, x: mg.scan(lambda h, c: (h * x + c, None), 0, cs)[0])
    assert not verdict and "int32" in verdict.message and "use mg.scan" not in verdict.message
