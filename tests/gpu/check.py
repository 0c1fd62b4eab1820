"""`make gpu-check`: the GPU tests and then the benchmarks, on real hardware, within eight minutes and offline."""

import argparse
import importlib.metadata
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
TESTS_SHARE = 0.6  # of the time; the benchmarks get the rest, and whatever the tests leave
MOST_WORKERS = 16  # each has a CUDA context, of some hundred megabytes

# Tests that go out of bounds on purpose run only over the emulator, so this leaves them out.
PYTEST = [sys.executable, "-m", "pytest", "-q", "--device", "gpu", "--tb=short", "-p", "no:cacheprovider"]
PYTEST += ["-p", "tests.gpu.missing"]
FROM_THE_HOST = ["numpy", "scipy", "torch"]  # too large to bring
SANITIZED = {
    "memcheck": ["tests/gpu/test_teams.py", "tests/gpu/test_routines.py"],
    "racecheck": ["tests/gpu/test_teams.py", "tests/gpu/test_routines.py", "-k", "loop or outer or scans or 1000"],
}
ALLOCATE = "import pycuda.autoprimaryctx, pycuda.driver; pycuda.driver.mem_alloc(8)"


class Job:
    """A command in the background. Its output goes to `log`, or else straight to ours."""

    def __init__(self, stack, command, log=None):
        self.log = log
        output = stack.enter_context(log.open("w")) if log else None
        self.process = subprocess.Popen(command, cwd=PROJECT, stdout=output, stderr=output, start_new_session=True)
        stack.callback(self.stop)

    def stop(self):
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def verdict(self, deadline):
        try:
            verdict = "passed" if self.process.wait(max(0, deadline - time.monotonic())) == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            verdict = "FAILED: out of time"
        self.stop()
        return verdict


def host_has(wheel):
    return any(importlib.metadata.distributions(name=wheel.name.partition("-")[0]))


def install(wheels, site):
    """Into a folder of our own, so that the host's Python is not changed. Its own tools stay, as others need them."""
    if lacking := [name for name in FROM_THE_HOST if importlib.util.find_spec(name) is None]:
        sys.exit(f"{sys.executable} lacks {', '.join(lacking)}: install that, or choose another PYTHON.")
    files = sorted(wheels.glob("*.whl")) + [x for x in sorted(wheels.glob("tools/*.whl")) if not host_has(x)]
    if files:
        options = ["--quiet", "--no-index", "--no-deps", "--disable-pip-version-check", "--target", site]
        if subprocess.run([sys.executable, "-m", "pip", "install", *options, *files]).returncode:
            sys.exit(f"The wheels in {wheels} do not install: make them for Python {sys.version.split()[0]}.")
    else:
        print(f"There are no wheels in {wheels}, so only what is already installed is used.")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), str(PROJECT), os.environ.get("PYTHONPATH")]))


def require_gpu():
    info = subprocess.run([sys.executable, "-m", "minigraph", "info"], cwd=PROJECT, stdout=subprocess.PIPE, text=True)
    print(info.stdout)
    if "works: gpu(0)" not in info.stdout:
        sys.exit("The GPU does not work here. `make gpu-wheels` builds PyCUDA; docs/gpu.md has the rest.")


def files_with_gpu_tests():
    """Only these are collected, which saves time."""
    sign = re.compile(r"mark\.gpu|def \w+\([^)]*\b(backend|executor)\b")
    return sorted(path for path in PROJECT.glob("tests/**/test_*.py") if sign.search(path.read_text("utf-8")))


def run_tests(stack, options, benchmarks, deadline):
    cores = len(os.sched_getaffinity(0))
    workers = ["-n", str(min(cores, MOST_WORKERS)), "--dist", "worksteal"]
    jobs = {"tests": Job(stack, [*PYTEST, *workers, *(options.tests or files_with_gpu_tests())])}
    warm_up = Job(stack, [*benchmarks, "--rounds", "1"], options.logs / "warm-up.log")  # fills the compilers' caches
    verdicts = {}
    if shutil.which("compute-sanitizer") is None:
        verdicts["compute-sanitizer"] = "not run: it is not on PATH"
    else:
        sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
        trial = Job(stack, [*sanitizer, sys.executable, "-c", ALLOCATE], options.logs / "sanitizer.log")
        if trial.verdict(min(deadline, time.monotonic() + 60)) != "passed":
            verdicts["compute-sanitizer"] = f"not run: it does not work on this host (see {trial.log})"
        else:
            for tool, tests in SANITIZED.items():
                command = [*sanitizer, "--tool", tool, *PYTEST, *(options.tests or tests)]
                jobs[tool] = Job(stack, command, options.logs / f"{tool}.log")
    for name, job in jobs.items():
        verdicts[name] = job.verdict(deadline)
        if job.log and verdicts[name] != "passed":
            print(f"\nThe end of {job.log}:\n{job.log.read_text(errors='replace')[-3000:]}")
    warm_up.stop()
    return verdicts


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu.check", description=__doc__)
    parser.add_argument("tests", nargs="*", help="default: every GPU test")
    parser.add_argument("--wheels", type=Path, default=PROJECT / "build/gpu-wheels", help="from `make gpu-wheels`")
    parser.add_argument("--logs", type=Path, default=PROJECT / "out/gpu-check", help="default: out/gpu-check")
    parser.add_argument("--seconds", type=float, default=470, help="for everything (default: 470)")
    parser.add_argument("--quick", action="store_true", help="tiny benchmarks without PyTorch, as for the emulator")
    options, start = parser.parse_args(), time.monotonic()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))  # so that the jobs are stopped too
    sys.stdout.reconfigure(line_buffering=True)
    os.environ["PYTHONUNBUFFERED"] = "1"
    os.environ.pop("CI", None)  # which would turn a missing tool's skip into a failure
    options.logs.mkdir(parents=True, exist_ok=True)
    benchmarks = [sys.executable, "-m", "benchmarks", "--device", "gpu"]
    benchmarks += ["--quick", "--engines", "minigraph", "--only", "softmax"] if options.quick else []

    with ExitStack() as stack:
        install(options.wheels, stack.enter_context(tempfile.TemporaryDirectory()))
        require_gpu()
        verdicts = run_tests(stack, options, benchmarks, start + TESTS_SHARE * options.seconds)
        verdicts["benchmarks"] = Job(stack, benchmarks).verdict(start + options.seconds)
    print(f"\nAfter {time.monotonic() - start:.0f} s:")
    for name, verdict in verdicts.items():
        print(f"  {name}: {verdict}")
    sys.exit(any(verdict.startswith("FAILED") for verdict in verdicts.values()))


if __name__ == "__main__":
    main()
