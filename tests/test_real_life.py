"""Ctrl-C, the kernel cache, broken compilers, threads, processes and memory. Most need a process of their own."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import minigraph as mg
from minigraph.compiler.cache import cached
from minigraph.native import library

# Prints the backend and 1·3 + 2·3 + 3·3 + 4·3, then that of a second executor.
SCRIPT = """
import sys
import minigraph as mg
x = mg.placeholder("x", (None,))
for factor in (3, 5):
    executor = mg.Executor([(x * factor).sum()], backend=(sys.argv[1:] or ["auto"])[0])
    value = float(executor.run(feed_dict={x: [1, 2, 3, 4]})[0])
    print(executor.backend, value)
"""
COMPILED, ON_NUMPY = "compiled 30.0\ncompiled 50.0\n", "numpy 30.0\nnumpy 50.0\n"


class Machine:
    """A home, a temporary folder and a compiler of our own, all with spaces in their paths."""

    def __init__(self, folder):
        self.folder = folder / "my files"
        self.home, self.temporary = self.folder / "my home", self.folder / "my temp"
        self.cache, self.log = self.home / ".cache/minigraph", self.folder / "builds"
        self.home.mkdir(parents=True)
        self.temporary.mkdir()
        self.log.touch()
        self.environment = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(Path(mg.__file__).parents[1]),
            "HOME": str(self.home),
            "TMPDIR": str(self.temporary),
            "CC": str(self.folder / "my cc"),
            "MINIGRAPH_CFLAGS": "-O0",  # for speed
        }
        self.set_compiler("")

    def set_compiler(self, before_build):
        """The real compiler, which counts its builds and runs a shell command before each."""
        path = Path(self.environment["CC"])
        path.write_text(f'#!/bin/sh\ncase "$*" in *-shared*) echo >>"{self.log}"\n{before_build}\nesac\nexec cc "$@"\n')
        path.chmod(0o755)

    @property
    def builds(self):
        return len(self.log.read_text())

    def start(self, *arguments, script=SCRIPT, prefix=(), **environment):
        path = self.folder / f"script{abs(hash(script))}.py"
        if not path.exists():
            path.write_text(script)
        return subprocess.Popen(
            [*prefix, sys.executable, path, *arguments],
            env=self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, *arguments, **options):
        return finish(self.start(*arguments, **options))


def finish(process):
    try:
        return process.communicate(timeout=120)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_processes_fill_the_cache_at_once_and_repair_damage(machine):
    assert [finish(process) for process in [machine.start() for _ in range(3)]] == [(COMPILED, "")] * 3
    entries, builds = sorted(machine.cache.iterdir()), machine.builds
    assert len(entries) == 3  # the shared library, and two plans
    assert [path.stat().st_mode & 0o077 for path in [machine.cache, *entries]] == [0] * 4
    assert not list(machine.temporary.iterdir())

    entries[0].write_bytes(b"")
    entries[1].write_bytes(entries[1].read_bytes()[:5000])
    entries[2].write_bytes(entries[2].read_bytes().replace(b"ELF", b"ELG"))
    for _ in range(2):  # the second run builds nothing
        assert machine.run() == (COMPILED, "")
        assert machine.builds == builds + 3


def test_another_processor_gets_its_own_code(machine):
    assert machine.run() == (COMPILED, "")
    path = Path(machine.environment["CC"])  # the same command, but -march=native finds another feature
    path.write_text(path.read_text().replace("exec cc", "exec cc -D__OTHER_FEATURE__"))
    assert machine.run() == (COMPILED, "")
    assert machine.builds == 6


@pytest.mark.parametrize("has_cache", [False, True])
def test_a_read_only_home_costs_one_warning(machine, has_cache):
    if has_cache:
        machine.cache.mkdir(0o500, parents=True)
    machine.home.chmod(0o500)
    as_anyone = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.getuid() == 0 else []
    output, errors = machine.run(prefix=as_anyone)
    assert output == COMPILED, errors
    assert errors.count("Warning") == 1
    assert "Permission denied. Set MINIGRAPH_CACHE" in errors


def test_a_cache_that_others_can_write_is_not_read(cache):
    assert cached("recipe", lambda: b"planted") == b"planted"
    cache.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="other users could change it"):
        assert cached("recipe", lambda: b"fresh") == b"fresh"


def test_the_cache_may_be_deleted_at_any_time(cache):
    cached("recipe", lambda: b"first")
    shutil.rmtree(cache)
    assert [cached("recipe", lambda x=x: x) for x in (b"second", b"third")] == [b"second"] * 2


def test_the_least_recently_used_entries_make_room(cache, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CACHE_MB", "1")
    built = []
    for name in "abacab":  # two entries fit
        cached(name, lambda name=name: built.append(name) or bytes(400_000))
        time.sleep(0.02)  # file times are coarse
    assert built == list("abcb")
    assert sum(path.stat().st_size for path in cache.iterdir()) <= 2**20


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (None, "install gcc or clang"),
        ("echo no linker $$ >&2; exit 1", "no linker"),
        ("exit 0", "wrote no library"),
        ('[ $(wc -c <"$HOME/../builds") -gt 1 ] && echo disk full $$ >&2 && exit 1', "disk full"),
    ],
    ids=["missing", "only preprocesses", "writes nothing", "fails later"],
)
def test_without_a_compiler_auto_warns_once_and_compiled_raises(machine, fault, cause):
    if fault is None:
        os.remove(machine.environment["CC"])
    else:
        machine.set_compiler(fault)
    output, errors = machine.run()
    assert output == ON_NUMPY, errors
    assert errors.count("Warning") == 1
    assert cause in errors
    output, errors = machine.run("compiled")
    assert output == ""
    assert "CompilerError" in errors
    assert cause in errors


@pytest.mark.parametrize("name", ["auto", "compiled"])
@pytest.mark.parametrize("text", ["x +", "no_such_function(x)"])
def test_a_bad_kernel_is_an_error_that_names_its_op(name, text):
    class Faulty(mg.Elementwise):
        numpy, kernel = np.negative, text

    executor = mg.Executor([Faulty(mg.placeholder("x", (3,))) + 1], backend=name)
    with pytest.raises(mg.DeviceError, match=r"the kernel .* of 'faulty' \(made at .*test_real_life") as caught:
        executor.run(feed_dict={"x": [1, 2, 3]})
    assert repr(text) in str(caught.value)


@pytest.mark.parametrize(("name", "setting"), [("MINIGRAPH_CFLAGS", "'-O3"), ("MINIGRAPH_THREADS", "0")])
def test_a_bad_setting_is_named(monkeypatch, name, setting):
    monkeypatch.setattr(library, "_chosen_threads", None)
    monkeypatch.setenv(name, setting)
    with pytest.raises(mg.MinigraphError, match=name):
        mg.Executor([mg.constant(1)], backend="compiled")


def test_ctrl_c_during_a_compile_leaves_a_usable_executor(machine):
    # As a terminal does, the compiler sends the signal to the whole process group, during the plan's first build.
    machine.set_compiler('[ $(wc -c <"$HOME/../builds") = 2 ] && kill -INT 0 && sleep 5')
    script = """
import signal
import minigraph as mg
signal.signal(signal.SIGINT, signal.default_int_handler)
count = mg.Variable("count", 0)
executor = mg.Executor([mg.assign(count, count + 1)])
try:
    executor.run()
except KeyboardInterrupt:
    print("interrupted at", count.value)
executor.run()
print(executor.backend, count.value)
"""
    assert machine.run(script=script) == ("interrupted at 0.0\ncompiled 1.0\n", "")
    assert not list(machine.temporary.iterdir())
    assert len(list(machine.cache.iterdir())) == 2


@pytest.fixture
def interrupt(ctrl_c_raises):
    """Calls a function again and again until Ctrl-C comes."""
    alarm = signal.signal(signal.SIGALRM, lambda *details: signal.raise_signal(signal.SIGINT))

    def repeat(function, seconds):
        deadline = time.monotonic() + 10
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, seconds)
            while time.monotonic() < deadline:
                function()

    yield repeat
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, alarm)


def counters():
    """Variables that are always equal between steps, and the train ops that add 1 to each."""
    variables = [mg.init.zeros(200_000 + i, name=f"count{i}") for i in range(4)]
    return variables, [mg.assign(x, x + 1) for x in variables]


def counts(variables):
    return {float(extreme(x.value)) for x in variables for extreme in (np.min, np.max)}


@pytest.mark.parametrize("name", ["numpy", "compiled"])
def test_ctrl_c_never_leaves_half_a_step(interrupt, name):
    variables, steps = counters()
    executor = mg.Executor(steps, backend=name)
    executor.run()
    for seconds in np.linspace(0.001, 0.01, 30):
        interrupt(executor.run, seconds)
        assert len(counts(variables)) == 1
    (before,) = counts(variables)
    executor.run()
    assert counts(variables) == {before + 1}


def test_ctrl_c_during_a_refused_step_does_not_spoil_the_next(interrupt):
    table, ids = mg.Variable("table", [1, 2]), mg.placeholder("ids", (None,), "int32")
    executor = mg.Executor([mg.take(table, ids).sum()], backend="compiled")
    bad = np.full(2_000_000, 7, np.int32)

    def refused():
        with pytest.raises(mg.LabelError):
            executor.run(feed_dict={ids: bad})

    refused()
    good = np.zeros_like(bad)
    for seconds in np.linspace(0.001, 0.02, 20):
        interrupt(refused, seconds)
        assert executor.run(feed_dict={ids: good}) == [len(good)]


def test_threads_on_two_executors_never_see_half_a_step():
    variables, steps = counters()
    spread = variables[0].max() - variables[-1].min()
    executors = [mg.Executor([spread, *steps], backend=name) for name in ("numpy", "compiled")]
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda i: float(executors[i % 2].run()[0]), range(100))) == {0}
    assert counts(variables) == {100}


def test_threads_on_one_executor_get_their_own_results():
    x = mg.placeholder("x", (None, 64))
    executor = mg.Executor([(x @ np.ones((64, 64))) + 1], backend="compiled")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: executor.run(feed_dict={x: np.full((200 + i % 5, 64), i)})[0], range(60)))
    for i, result in enumerate(results):
        np.testing.assert_array_equal(result, np.full((200 + i % 5, 64), 64 * i + 1))


def test_fork_and_spawn_after_a_compiled_step(machine):
    script = """
import multiprocessing, threading
import numpy as np
import minigraph as mg

mg.set_num_threads(3)
x = mg.placeholder("x", (400, 400))
executor = mg.Executor([(x @ x + 1).mean()], backend="compiled")

def step(value):
    return executor.run(feed_dict={x: np.full((400, 400), value)})[0]

def keep_stepping():
    while not done.is_set():
        assert step(1) == 401

if __name__ == "__main__":
    step(1)
    done = threading.Event()
    thread = threading.Thread(target=keep_stepping)  # so that a fork may come in mid-step
    thread.start()
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(*map(float, pool.map(step, [2, 3])))
    done.set()
    thread.join()
"""
    assert machine.run(script=script, PYTHONWARNINGS="ignore::DeprecationWarning") == ("1601.0 3601.0\n" * 2, "")


def test_an_executor_is_refused_by_the_process_that_would_send_it():
    with pytest.raises(mg.DtypeError, match=r"cannot be pickled.*pickle its nodes"):
        pickle.dumps(mg.Executor([mg.Variable("w", [1, 2]) + 1]))


@pytest.mark.parametrize("size", [10**7, 10**12])  # the second overflows 64 bits
def test_too_large_a_shape_is_refused_with_its_node_and_size(executor, size):
    x = mg.placeholder("x", (1, 1))
    with mg.scope("huge"):
        outputs = [mg.broadcast_to(x, (size, size)) + 1, mg.broadcast_to(mg.constant(1.0), (size, size)) * 2]
        outputs.append(mg.init.zeros((size, size), name="table"))
    for node in outputs:
        with pytest.raises(MemoryError, match=rf"GiB .* 'huge/.*test_real_life.* \({size}, {size}\)"):
            executor({"default": [node], "fed": [x]}).run(feed_dict={x: [[1]]})


def test_numpy_gets_its_blas_threads_back():
    x = mg.Variable("x", np.ones((300, 300)), dtype="float64")
    with threadpool_limits(2, "blas"):
        assert mg.Executor([(x @ x).mean()], backend="compiled").run() == [300]
        assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {2}


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_the_number_of_threads_can_be_chosen(machine):
    script = """
import os
import numpy as np
import minigraph as mg

x = mg.Variable("x", np.ones(4_000_000))
before = len(os.listdir("/proc/self/task"))
for count in (None, 5):
    if count:
        mg.set_num_threads(count)
    assert mg.Executor([x.sum()]).run() == [4_000_000]
    print(mg.get_num_threads(), 1 + len(os.listdir("/proc/self/task")) - before)
"""
    assert machine.run(script=script, MINIGRAPH_THREADS="1", OMP_NUM_THREADS="2") == ("1 1\n5 5\n", "")
    with pytest.raises(mg.OptionError, match="at least 1"):
        mg.set_num_threads(0)
