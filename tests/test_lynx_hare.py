import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import gradix as gx

EXAMPLE = Path(__file__).parents[1] / "examples" / "lynx_hare.py"
PUBLISHED = {"alpha": 0.55, "beta": 0.028, "gamma": 0.80, "delta": 0.024, "sigma hare": 0.25, "sigma lynx": 0.25}


@pytest.fixture(scope="module")
def example():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


def run(*arguments, cwd):
    env = os.environ | {"GRADIX_ENABLE_CHECKS": "0"}
    command = [sys.executable, EXAMPLE, *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env, timeout=600)


def test_the_example_reproduces_the_published_means(tmp_path):
    result = run(cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    rows = re.findall(r"^([a-z ]+?) +([\d.]+) +[\d.]+ +([\d.]+)", result.stdout, re.MULTILINE)
    means = {name: float(mean) for name, mean, _ in rows}
    assert {name: means[name] for name in PUBLISHED} == pytest.approx(PUBLISHED, rel=0.05)
    assert len(rows) == 8 and max(float(r_hat) for *_, r_hat in rows) < 1.02
    assert (tmp_path / "lynx_hare.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("on_the_cpu")
def test_each_chain_has_its_own_lane_and_the_chains_are_shared_among_tasks(example):
    chains, pelts = example.initial_chains(256, np.random.default_rng(0)), example.read_pelts(example.DATA)[1]
    text = example.advance.lower(chains, 0, 0, np.log(pelts), np.eye(8, dtype=np.float32), 0.0).compile().explain()
    (around_the_loops,) = [line for line in text.splitlines() if "scan" in line and not line.startswith(" ")]
    assert re.match(r"region 256, lanes on \d+ tasks", around_the_loops)


def test_the_solver_matches_scipy(example):
    def field(_, y):
        return [(0.55 - 0.028 * y[1]) * y[0], (0.024 * y[0] - 0.8) * y[1]]

    expected = solve_ivp(field, (0, 20), [34, 5.9], t_eval=np.arange(21), rtol=1e-10, atol=1e-10).y.T
    parameters = np.array([0.55, 0.028, 0.8, 0.024, 34, 5.9], np.float32)
    np.testing.assert_allclose(gx.jit(example.populations, static_argnums=1)(parameters, 21), expected, rtol=2e-3)


def test_r_hat_notices_chains_that_differ_or_drift(example):
    draws = np.random.default_rng(0).standard_normal((8, 1000, 3))
    draws[0, :, 1] += 3
    draws[:, :, 2] += np.linspace(0, 3, 1000)
    agreeing, differing, drifting = example.split_r_hat(draws)
    assert agreeing < 1.01 and differing > 1.2 and drifting > 1.2


@pytest.mark.parametrize("delimiter", [b",", b";", b"\t"])
def test_a_spreadsheet_export_is_read(example, tmp_path, delimiter):
    path = tmp_path / "pelts.csv"
    content = b'\xef\xbb\xbfYear, Lynx,note,Hare\r\n1900,4,"a, b",30\r\n \r\n1901, 6.5,,47\r\n,,,\r\n'
    path.write_bytes(content.replace(b",", delimiter))
    years, pelts = example.read_pelts(path)
    assert years.tolist() == [1900, 1901] and pelts.tolist() == [[30, 4], [47, 6.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must name the columns"),
        ("year,hare\n1900,1\n", r"lacks \['lynx'\]"),
        ("year,hare,lynx\n1900,1,2\n", "at least two years"),
        ("year,hare,lynx\n1900,1,2\n1901,many,2\n", "line 3 needs a number"),
        ("year,hare,lynx\n1900,1\n", "line 2 needs a number"),
        ("year,hare,lynx\n1900,1,200,5\n", "line 2 has more fields"),
        ("year,hare,lynx\n1900,0,2\n", "line 2: counts must be positive"),
        ("year,hare,lynx\n1900,1,nan\n", "line 2: counts must be positive"),
        ("year,hare,lynx\n1900,1,2\n1902,1,2\n", "line 3: expected the year 1901"),
    ],
)
def test_a_bad_file_is_explained(example, tmp_path, text, message):
    path = tmp_path / "pelts.csv"
    path.write_text(text)
    with pytest.raises(ValueError, match=message):
        example.read_pelts(path)


def test_a_missing_file_is_one_line_and_no_traceback(tmp_path):
    result = run("absent.csv", cwd=tmp_path)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "Cannot use absent.csv: No such file or directory." in result.stderr
