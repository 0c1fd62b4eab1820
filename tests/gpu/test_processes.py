"""Missing parts, threads, exit and fork. Each test has a process of its own, since a fault here aborts it."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from minigraph.gpu.toolchain import find_nvcc
from tests.emulator import PROJECT
from tests.gpu.helpers import emulator_only

START = """
import sys, threading
import numpy as np
import minigraph as mg

x, w = mg.placeholder("x", (None,)), mg.Variable("w", 0.0)
nodes = [x + w, mg.assign(w, w + 1)]

def step(executor, size=2):
    return executor.run(feed_dict={x: np.ones(size)})[0]

def refusal(action):
    try:
        action()
    except mg.DeviceError as error:
        return str(error)
    sys.exit("no DeviceError")
"""


def python(*arguments, **env):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=PROJECT, env=os.environ | env, capture_output=True, text=True, timeout=200)


def output_of(script, **env):
    """The script must end normally and without a word from PyCUDA."""
    result = python("-W", "ignore::DeprecationWarning", "-c", START + textwrap.dedent(script), **env)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def toolkit(folder, major):
    """The settings for a toolkit that has only an nvcc, which claims to be of that version."""
    nvcc = folder / "bin/nvcc"
    nvcc.parent.mkdir()
    version = f'[ "$1" = --version ] && echo "release {major}.0, $({find_nvcc()[0]} --version)" && exit'
    nvcc.write_text(f'#!{shutil.which("sh")}\n{version}\nexec {find_nvcc()[0]} "$@"\n')
    nvcc.chmod(0o700)
    return {"PATH": f"{nvcc.parent}{os.pathsep}{os.environ['PATH']}", "CUDA_HOME": "", "CUDA_PATH": ""}


OPEN = "print(refusal(lambda: mg.Executor(nodes, mg.gpu(0))))"


def test_without_pycuda():
    assert 'pip install ".[gpu]"' in output_of("sys.modules['pycuda'] = None\n" + OPEN)


def test_gpu_stays_callable_and_importable():
    output_of("""
        import minigraph.gpu.program
        from minigraph.gpu import teams
        assert mg.is_gpu_ctx(mg.gpu(1)) and mg.gpu(1).device_id == 1 and teams.teams_for
    """)


@pytest.mark.gpu
def test_importing_and_the_cpu_start_no_cuda():
    output_of("""
        step(mg.Executor(nodes)), mg.gpu(0)
        assert "pycuda" not in sys.modules and "libcuda" not in open("/proc/self/maps").read()
    """)


@pytest.mark.gpu
def test_with_a_driver_that_does_not_load(tmp_path):
    (tmp_path / "libcuda.so.1").write_text("no library")
    assert "nvidia-smi" in output_of(OPEN, LD_LIBRARY_PATH=str(tmp_path))


@pytest.mark.gpu
def test_without_a_device():
    assert "nvidia-smi" in output_of(OPEN, EMULATOR_DEVICES="0", CUDA_VISIBLE_DEVICES="")


@pytest.mark.gpu
def test_without_nvcc(tmp_path):
    assert "put nvcc on PATH" in output_of(OPEN, PATH=str(tmp_path), CUDA_HOME="", CUDA_PATH="")


@pytest.mark.gpu
def test_with_an_nvcc_that_fails(tmp_path):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text(f"#!{shutil.which('sh')}\n[ $1 = --version ] || {{ echo unsupported architecture >&2; exit 1; }}\n")
    nvcc.chmod(0o700)
    script = "print(refusal(lambda: step(mg.Executor(nodes, mg.gpu(0)))))"
    assert "unsupported architecture" in output_of(script, PATH=str(tmp_path), TMPDIR=str(tmp_path))


@pytest.mark.gpu
def test_without_cublas_only_products_fail(tmp_path):
    assert "cuBLAS was not found" in output_of(
        """
        sys.modules["cuda.pathfinder"] = None
        step(mg.Executor(nodes, mg.gpu(0)))
        m = mg.placeholder("m", (8, 8))
        print(refusal(lambda: mg.Executor([m @ m], mg.gpu(0)).run(feed_dict={m: np.eye(8)})))
    """,
        **toolkit(tmp_path, 9),
    )


@pytest.mark.gpu
@emulator_only
def test_an_array_is_borrowed_from_another_gpu():
    script = """
        from tests.gpu.test_dlpack import Lender, WHOLE
        lender = Lender(WHOLE[0], is_late=True)
        print(mg.Executor([x + x], mg.gpu(1)).run(feed_dict={x: lender})[0].asnumpy()[-1])
    """
    assert output_of(script, EMULATOR_DEVICES="2").split() == ["14.0"]


@pytest.mark.gpu
def test_a_wrong_device_number():
    assert "there is no gpu(99)" in output_of(OPEN.replace("gpu(0)", "gpu(99)"))


@pytest.mark.gpu
def test_an_array_larger_than_the_gpu():
    assert "gpu(0) has" in output_of("print(refusal(lambda: step(mg.Executor([x[:, None] * x], mg.gpu(0)), 10**6)))")


@pytest.mark.gpu
@emulator_only
def test_running_out_of_memory_loses_nothing():
    script = """
        executor = mg.Executor(nodes, mg.gpu(0))
        held = []
        print(refusal(lambda: [held.append(step(executor, 50_000)) for _ in range(9)]))
        assert w.value == len(held) > 0
        held.clear()
        assert step(executor, 90_000).asnumpy()[-1] == w.value  # needs the dropped blocks to be freed
    """
    assert "drop results that you hold" in output_of(script, EMULATOR_MEMORY="1000000")


@pytest.mark.gpu
@emulator_only
def test_two_gpus_share_a_variable():
    script = """
        executors = [mg.Executor(nodes, mg.gpu(number)) for number in (0, 1)]
        result = np.zeros(2)
        for turn in range(6):
            (result, _) = executors[turn % 2].run(feed_dict={x: result})
        print(result.ctx, result.asnumpy()[0], w.value)
    """
    assert output_of(script, EMULATOR_DEVICES="2").split() == ["gpu(1)", "15.0", "6.0"]


@pytest.mark.gpu
@emulator_only
def test_a_kernel_that_faults_is_a_device_error():
    script = START + textwrap.dedent("""
        class Wild(mg.Elementwise):
            numpy, kernel = staticmethod(np.abs), "*(volatile float *)16 + x"
        executor = mg.Executor([Wild(x)], mg.gpu(0))
        print(refusal(lambda: step(executor)), refusal(lambda: step(executor)))
    """)
    result = python("-c", script)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("illegal memory access") == 2


@pytest.mark.gpu
def test_threads_build_run_and_drop():
    printed = output_of("""
        import gc
        kept = []

        def work():
            executor = mg.Executor(nodes, mg.gpu(0))
            kept.extend([executor, *(step(executor) for _ in range(10))])

        def on_threads(*targets):
            threads = [threading.Thread(target=target) for target in targets]
            [thread.start() for thread in threads], [thread.join() for thread in threads]

        on_threads(work, work, work)
        last = step(kept[0])
        on_threads(lambda: (kept.clear(), gc.collect()), work)
        print(w.value, last.asnumpy()[0])
    """)
    assert printed.split() == ["41.0", "31.0"]


@pytest.mark.gpu
def test_an_exception_ends_the_process_in_the_usual_way():
    script = START + textwrap.dedent("""
        class Failing(mg.Op):
            supports_gpu = True
            def infer_shape(self, input_shapes):
                return ()
            def compute(self, input_vals, output_val, stream_handle=None):
                raise KeyError("the user's own")

        executor = mg.Executor([Failing(Failing, [x])], mg.gpu(0))
        thread = threading.Thread(target=step, args=[executor])
        thread.start(), thread.join()
        step(executor)
    """)
    result = python("-c", script)
    assert result.returncode == 1
    assert result.stderr.count("""KeyError: "the user's own\"""") == 2
    assert "PyCUDA" not in result.stderr


@pytest.mark.gpu
def test_exit_while_a_daemon_thread_is_in_a_step():
    output_of("""
        import time
        inside = threading.Event()

        class Slow(mg.Op):
            def infer_shape(self, input_shapes):
                return ()
            def compute(self, input_vals, output_val, stream_handle=None):
                inside.set()
                for _ in range(100):
                    time.sleep(0.001)

        def forever(executor):
            while True:
                step(executor)

        threading.Thread(target=forever, args=[mg.Executor([Slow(Slow, [x])], mg.gpu(0))], daemon=True).start()
        inside.wait()
    """)


@pytest.mark.gpu
def test_a_forked_child_is_told_to_spawn():
    printed = output_of("""
        import os
        executor = mg.Executor(nodes, mg.gpu(0))
        result = step(executor)
        if os.fork() == 0:
            for action in (lambda: step(executor), result.asnumpy, lambda: w.value):
                print(refusal(action))
            sys.exit()
        assert os.wait()[1] == 0
        assert step(executor).asnumpy()[0] == 2
    """)
    assert printed.count('get_context("spawn")') == 3


@pytest.mark.gpu
def test_info_says_whether_the_gpu_works():
    working = python("-m", "minigraph", "info")
    assert "works: gpu(0) is" in working.stdout, working.stdout + working.stderr
    hidden = python("-m", "minigraph", "info", EMULATOR_DEVICES="0", CUDA_VISIBLE_DEVICES="")
    assert "does not work: PyCUDA found no working NVIDIA driver or GPU" in hidden.stdout
