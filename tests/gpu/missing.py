"""A pytest plugin for a GPU host with no network: a test that needs a package which is not installed is skipped."""

import importlib.util
import re
from collections import Counter

import pytest

# `make gpu-wheels` leaves these out, as they are large. Any other package that is missing is still an error.
OPTIONAL = {
    *("huggingface_hub", "jax", "matplotlib", "mpi4py", "onnx", "onnxruntime", "pandas", "PIL", "playwright"),
    *("jupyter_client", "nbclient", "nbformat", "tensorboard", "tokenizers"),
}


def missing_package(error):
    """minigraph turns a failed import into advice, so the errors behind this one count too."""
    while error is not None:
        name = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
        if name in OPTIONAL and importlib.util.find_spec(name) is None:
            return name
        error = error.__cause__ or error.__context__
    return None


def as_skip(report, call, node):
    if report.failed and call.excinfo and (name := missing_package(call.excinfo.value)):
        report.outcome, report.longrepr = "skipped", (str(node.path), 0, f"Skipped: {name} is not installed")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return as_skip(report, report.call, collector) if hasattr(report, "call") else report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return as_skip((yield), call, item)


def pytest_terminal_summary(terminalreporter):
    reasons = (report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    counts = Counter(found[1] for reason in reasons if (found := re.search(r"(\w+) is not installed", reason)))
    if counts:
        listed = ", ".join(f"{name} ({count})" for name, count in sorted(counts.items()))
        terminalreporter.write_line(f"Files or tests that were skipped for want of: {listed}")
