"""The thread pool, the arenas and signal checks, and what they learn about the host."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from kernel_harness import Sketch, at

import gradix as gx
import gradix.numpy as gnp
from gradix.backend import For, Lanes, Parallel
from gradix_cpu import host, llvm
from gradix_cpu.routines import lapack, twiddles
from gradix_cpu.target import named_target


def reversal(rows=37, columns=5000):
    """A function that checks a kernel with temporaries both inside and outside its tasks."""
    s, x = Sketch(), np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
    data, out, shared = s.argument(x), s.result(np.zeros_like(x)), s.allocate(x.size)
    for source, destination in ((data, shared), (shared, out)):
        with s.loop(Parallel, rows) as row:
            private = s.allocate(columns)
            with s.loop(Lanes, columns) as i:
                s.store(private, at(i), s.load(source, at((row, -columns), i, offset=x.size - columns)))
            with s.loop(Lanes, columns) as i:
                s.store(destination, at((row, columns), i), s.compute("add", s.load(private, at(i)), 1))
    run = s.compiled()
    return lambda: np.array_equal(run()[0], x + 2)


def test_concurrent_callers_share_the_pool():
    is_right = reversal()
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(lambda _: is_right(), range(200)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_job_has_a_pool_of_its_own():
    is_right = reversal()
    busy = threading.Thread(target=lambda: [is_right() for _ in range(200)])
    busy.start()
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        os._exit(not all(is_right() for _ in range(20)))
    busy.join()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_as_a_lapack_call_begins_finds_its_lock_free():
    lock = ctypes.c_int32.from_address(lapack.symbol_address("lapack_thread_state"))
    lock.value = 1
    if (child := os.fork()) == 0:
        os._exit(lock.value)
    lock.value = 0
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("threads", [1, 7])
def test_any_number_of_threads_runs_every_task_once(threads):
    program = "from test_cpu_runtime import reversal as r; assert all(f() for f in [r(3), r(7), r(37)] * 30)"
    environment = os.environ | {"GRADIX_NUM_THREADS": str(threads)}
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parent, env=environment, check=True, timeout=120)


@pytest.mark.parametrize("in_task", [False, True])
def test_lack_of_memory_raises_and_leaves_the_runtime_usable(in_task):
    s = Sketch()
    with s.loop(Parallel if in_task else For, 2):
        s.store(s.allocate(1 << 56), at(), 1)
    with pytest.raises(MemoryError):
        s.compiled()()
    assert reversal()()


def test_vector_registers_survive_the_check_for_signals():
    s, steps, x = Sketch(), 40_000_000, np.arange(16, dtype=np.int32)
    with s.loop(Lanes, 16) as i:
        total, step = s.variable(0), s.load(s.argument(x), at(i))
        with s.loop(For, steps):
            s.assign(total, step, "add")
        s.store(s.result(x), at(i), s.read(total))
    run = s.compiled()
    time.sleep(0.05)  # The ticker has then asked for a check.
    np.testing.assert_array_equal(run()[0], x * steps)


def endless(where):
    s = Sketch()
    out = s.result(np.zeros(64, np.int32))
    if where == "for":
        with s.loop(For, 2**31 - 1), s.loop(For, 2**31 - 1):
            s.store(out, at(), 1, "add")
        return s.compiled()
    with s.loop(For if where == "while" else Parallel, 2) as task, s.loop(Lanes, 32) as i:
        if where == "worker":  # The caller's task is long enough for a worker to claim the endless one.
            with s.loop(For, 200_000):
                s.store(out, at((task, 32), i), 1, "add")
        with s.repeat_while(lambda: s.compute("lt", int(where == "worker"), s.compute("mul", task, i))):
            s.store(out, at((task, 32), i), 1, "add")
    return s.compiled()


@pytest.mark.parametrize("where", ["for", "while", "worker"])
def test_signal_handlers_run_during_a_loop_and_can_end_it(where):
    run, is_right, outcomes = endless(where), reversal(), []

    def handler(number, frame):
        outcomes.append(is_right())  # Re-enters the runtime.
        if len(outcomes) == 2:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)

    previous = signal.signal(signal.SIGVTALRM, handler)
    try:
        time.sleep(0.05)  # Lets the ticker fall asleep.
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        with pytest.raises(KeyboardInterrupt):
            run()
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert outcomes == [True, True]
    assert is_right()


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, [1.5]),
        ("4:cpu,cpuacct:/a", {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"}, [3]),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
    ],
)
def test_quotas_come_from_either_version_of_control_groups(tmp_path, groups, files, quotas):
    for name, text in (
        {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": groups}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(host.cpu_quotas(tmp_path)) == quotas


def test_bad_settings_are_named(monkeypatch):
    monkeypatch.setenv("GRADIX_NUM_THREADS", "0")
    with pytest.raises(ValueError, match="GRADIX_NUM_THREADS must be a positive integer"):
        host.thread_count()
    with pytest.raises(ValueError, match="GRADIX_CPU_TARGET must be one of avx512"):
        named_target("sse")


def test_code_outlives_the_retirement_of_its_linker_and_frees_its_tables(monkeypatch):
    monkeypatch.setattr(llvm, "_LIBRARIES_PER_LINKER", 2)
    x = np.random.default_rng(0).random(1234, np.float32)
    old, before = reversal(), set(twiddles._loaded)
    np.testing.assert_allclose(gx.jit(gnp.fft.fft)(x), np.fft.fft(x), atol=1e-3)
    assert set(twiddles._loaded) - before
    assert all(reversal(rows)() for rows in range(1, 6))
    gx.clear_caches()
    gc.collect()
    assert old() and not set(twiddles._loaded) - before
