import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run(tmp_path):
    def run(name, *arguments):
        command = [sys.executable, ROOT / "examples" / f"{name}.py", *arguments]
        env = os.environ | {"GRADIX_ENABLE_CHECKS": "0"}
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=env, timeout=600)
        assert result.returncode == 0, result.stderr
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return result.stdout

    return run


def test_the_ensemble_reaches_equilibrium(run):
    found, expected = re.search(r"([\d.]+), against ([\d.]+)", run("sde_ensemble", "--particles=2048")).groups()
    assert float(found) == pytest.approx(float(expected), rel=0.06)


def test_the_neural_ode_predicts_unseen_trajectories(run):
    assert float(re.search(r"trajectories: ([\d.]+)", run("neural_ode", "--steps=300"))[1]) < 0.1


def test_every_curve_of_the_work_precision_diagram_converges(run):
    errors = re.findall(r"error (\S+) in", run("work_precision", "--points=2", "--repeats=1"))
    assert len(errors) == 7
    assert max(map(float, errors)) < 1e-6
