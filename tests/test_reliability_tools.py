"""The tools that look for stray accesses and for growth of memory, on small samples."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[1] / "tools"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="They read /proc and call mprotect.")


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=TOOLS, capture_output=True, text=True, timeout=300)


def test_random_programs_stay_within_their_buffers():
    assert "No stray access in" in python("guard_pages.py", "--seeds", "0:3").stdout


def test_the_guard_catches_one_element_too_many():
    planted = """
import guard_pages as tool, numpy as np
tool.guarded = lambda buffer, *rest, guarded=tool.guarded: guarded(tool.Buffer(buffer.dtype, buffer.size - 1), *rest)
tool.run_guarded(lambda x: x + 1, [np.ones(101, np.float32)])
"""
    assert python("-c", planted).returncode == -signal.SIGSEGV


def test_memory_is_measured_in_both_phases():
    shown = python("memory_growth.py", "--compilations", "10", "--calls", "1000").stdout
    assert shown.count("after warming up") == 2
