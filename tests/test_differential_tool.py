"""The tool that holds the array functions against JAX's. `nox -s peer` runs it in earnest."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TOOL = Path(__file__).parents[1] / "tools" / "differential" / "run.py"


@pytest.mark.skipif(shutil.which("false") is None, reason="It stands for a Python that lacks JAX.")
def test_a_peer_that_does_not_run_is_no_victory():
    command = [sys.executable, TOOL, "--peer-python", "false", "--timing", "jnp.sin$"]
    outcome = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert outcome.returncode == 1 and "does not run" in outcome.stderr
