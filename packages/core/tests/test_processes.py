"""Threads, processes and the cache on disk that they share."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix._jit import code_cache
from gradix.backend import disk_cache, get_backend

PRELUDE = """
import os, resource, signal, threading, numpy as np, gradix as gx, gradix.numpy as gnp
f = gx.jit(lambda x: (x @ x).sum())
def work(n): return float(f(np.ones((n, n), np.float32)))
"""
PATIENCE = 120


@pytest.fixture
def python(tmp_path):
    """Starts a script with a cache of its own, on the CPU."""

    def start(script):
        path = tmp_path / f"script{abs(hash(script))}.py"
        if not path.exists():
            path.write_text(PRELUDE + script)
        options = {"GRADIX_CACHE_DIR": str(tmp_path / "cache"), "GRADIX_PLATFORMS": "cpu"}
        command = [sys.executable, "-B", "-W", "ignore::DeprecationWarning", path]
        return subprocess.Popen(command, env=os.environ | options, stderr=subprocess.PIPE, text=True)

    return start


def outcome(process):
    try:
        return process.communicate(timeout=PATIENCE)[1], process.returncode
    finally:
        process.kill()


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_threads_are_inside_one_function_at_once():
    """The barrier would time out if a lock were held across tracing, hashing or a callback."""
    together, waited = threading.Barrier(3, timeout=PATIENCE), threading.local()

    class Key:
        def __hash__(self):
            if not hasattr(waited, "once"):
                waited.once = together.wait()
            return 0

    def meet(x):
        together.wait()
        return x

    @gx.jit(static_argnums=1, backend="cpu")
    def f(x, key):
        return gx.pure_callback(meet, x, gx.grad(lambda x: (meet(x) ** 2).sum())(x))

    key = Key()
    with ThreadPoolExecutor(3) as threads:
        results = threads.map(lambda n: f(np.full(4, n, np.float32), key).tolist(), range(3))
    assert list(results) == [[0] * 4, [2] * 4, [4] * 4]


def test_threads_compile_and_call_while_caches_are_cleared():
    f = gx.jit(lambda x: lax.fori_loop(0, 3, lambda _, x: x * 2, x).sum())

    def work(n):
        if n % 20 == 0:
            gx.clear_caches()
        return f(gnp.ones(n % 4 + 1)) == 8 * (n % 4 + 1)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(60)))


def test_multiprocessing_after_use(python):
    script = """
import multiprocessing
if __name__ == "__main__":
    assert work(256) == 256**3
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(2 if method == "fork" else 1) as pool:
            assert pool.map(work, [256, 128]) == [256**3, 128**3]
            assert pool.apply(gnp.negative, (gnp.arange(3),)).tolist() == [0, -1, -2]
"""
    assert outcome(python(script)) == ("", 0)


def test_a_clean_exit_while_daemon_threads_run_and_compile(python):
    script = """
import atexit, itertools
spin = gx.jit(lambda x: gx.lax.while_loop(lambda x: x < 2, gnp.sin, x))
started = threading.Barrier(4)
def repeat(action):
    action(0)
    started.wait()
    for n in itertools.count(1):
        action(n)
for action in (lambda n: work(256), lambda n: work(n + 1), lambda n: spin(0.5 if n else 3.0)):
    threading.Thread(target=repeat, args=(action,), daemon=True).start()
started.wait()
atexit.register(lambda: work(64) == 64**3 or os._exit(1))
"""
    assert outcome(python(script)) == ("", 0)


def test_processes_write_the_same_entries_at_once(python, tmp_path):
    processes = [python("assert [work(n) for n in (8, 16, 32)] == [8**3, 16**3, 32**3]") for _ in range(2)]
    assert list(map(outcome, processes)) == [("", 0)] * 2
    assert all(disk_cache._read(str(path)) for path in entries(tmp_path / "cache"))


def test_writers_that_also_evict_never_give_a_wrong_entry(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "FOLDER_BYTES", 3000)

    def is_right(n):
        content = str(n % 500).encode() * 400
        with gx.config.override("cache_dir", str(tmp_path)):
            return disk_cache.cached(str(n % 500), lambda: content) == content

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, sorted(range(1500), key=lambda n: n % 500)))


def test_a_kill_during_a_write_and_a_full_disk(python, tmp_path):
    """Beyond the limit on a file's size a write fails, or with the default action for the signal kills."""
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    right = "assert work(8) == 8**3\n"
    assert outcome(python(limit + right)) == ("", 0)
    assert not entries(tmp_path / "cache")
    assert outcome(python(limit + "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n" + right))[1] == -signal.SIGXFSZ
    assert [path.stat().st_size for path in entries(tmp_path / "cache")] == [100]
    assert outcome(python(right)) == ("", 0)


def test_a_read_only_cache_is_still_read(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError("Read-only file system")

    with gx.config.override("cache_dir", str(tmp_path)):
        disk_cache.cached("old", lambda: b"stored")
        for name in ("open", "utime", "makedirs", "unlink"):  # Permissions would not stop root.
            monkeypatch.setattr(os, name, refuse)
        assert [disk_cache.cached(key, lambda: b"made") for key in ("old", "new")] == [b"stored", b"made"]


def test_the_key_covers_options_and_the_processor(tmp_path, monkeypatch):
    def compile_afresh(**options):
        gx.clear_caches()
        assert gx.jit(gnp.negative, **options)(gnp.float32(1)) == -1
        return len(keys)

    keys, cached = set(), disk_cache.cached
    compile_afresh()
    monkeypatch.setattr(disk_cache, "cached", lambda key, make: keys.add(key) or cached(key, make))
    counts = [compile_afresh(), compile_afresh(), compile_afresh(donate_argnums=0)]
    with gx.enable_x64():
        counts.append(compile_afresh())
    assert counts == [1, 1, 2, 3]
    assert all(get_backend().fingerprint() in key and code_cache._COMPILER in key for key in keys)
    assert get_backend("cpu").target.features in get_backend("cpu").fingerprint()
