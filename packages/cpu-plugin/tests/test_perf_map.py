"""The names of generated code for `perf`."""

import os
from pathlib import Path

import numpy as np

import gradix as gx


def test_the_map_covers_executable_memory_under_the_users_name(monkeypatch):
    def simulate(x):
        return (x * 1.0625 + 417).sum()

    simulate.__name__ += "\nall"
    path = Path(f"/tmp/perf-{os.getpid()}.map")
    gx.jit(lambda x: x * 419)(1.0)
    assert not path.exists()
    monkeypatch.setenv("GRADIX_PERF_MAP", "1")
    try:
        gx.jit(simulate)(np.ones(1 << 20, np.float32))
        ((start, size, name),) = [line.split(" ", 2) for line in path.read_text().splitlines()]
    finally:
        path.unlink(missing_ok=True)
    assert name == "gradix::simulate all" and int(size, 16) > 100
    if (maps := Path("/proc/self/maps")).exists():
        spans = [line.split()[0].split("-") for line in maps.read_text().splitlines() if "x" in line.split()[1]]
        assert any(int(low, 16) <= int(start, 16) <= int(high, 16) - int(size, 16) for low, high in spans)
