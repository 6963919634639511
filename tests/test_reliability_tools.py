"""The tools that look for stray accesses, growth of memory and slow interrupts, on small samples."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[1] / "tools"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="They read /proc and call mprotect.")


def python(*arguments):
    options = {"env": os.environ | {"GRADIX_NUM_THREADS": "1"}, "capture_output": True, "text": True}
    return subprocess.run([sys.executable, *arguments], cwd=TOOLS, timeout=300, **options)


def test_random_programs_stay_within_their_buffers():
    shown = python("guard_pages.py", "--seeds", "0:2", "--programs", "random", "routines").stdout
    assert "No stray access in" in shown and all(routine in shown for routine in ("argsort", "conv", "fft"))


def test_the_guard_catches_one_element_too_many():
    planted = """
import guard_pages as tool, numpy as np
tool.guarded = lambda buffer, *rest, guarded=tool.guarded: guarded(tool.Buffer(buffer.dtype, buffer.size - 1), *rest)
tool.run_guarded(lambda x: x + 1, [np.ones(101, np.float32)])
"""
    assert python("-c", planted).returncode == -signal.SIGSEGV


def test_the_guard_catches_an_overrun_of_a_tasks_scratch():
    planted = """
import guard_pages as tool, numpy as np, gradix.numpy as gnp
from gradix_cpu.routines.stockham import Transformer
x = np.ones((300, 301), np.complex64)
print(tool.run_guarded(gnp.fft.fft2, [x])["fft"], flush=True)
Transformer.take = lambda self, count, take=Transformer.take: take(self, count - 1)
tool.run_guarded(gnp.fft.fft2, [x])
"""
    outcome = python("-c", planted)
    assert (outcome.stdout, outcome.returncode) == ("1\n", -signal.SIGSEGV)


def test_ctrl_c_ends_every_kind_of_loop():
    assert python("interrupt_latency.py", "--repeats", "1").stdout.count(" ms") == 6


def test_memory_is_measured_in_both_phases():
    shown = python("memory_growth.py", "--compilations", "10", "--calls", "1000").stdout
    assert shown.count("after warming up") == 2
