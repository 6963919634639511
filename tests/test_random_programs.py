"""A fixed set of random programs, and proof that the tester finds planted faults."""

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix.testing import ProgramFailure, check_seed, generate
from gradix.testing.__main__ import main


@pytest.mark.parametrize("seed", range(120))
def test_random_program(seed):
    check_seed(seed)


def first_failure(check):
    with pytest.raises(ProgramFailure) as caught:
        for seed in range(200):
            if "gnp.sin(" in generate(seed).script() or check in ("loops", "jit"):
                check_seed(seed, [check])
    return str(caught.value)


def test_a_wrong_derivative_is_found_and_shrunk_to_a_script(monkeypatch):
    sin = gx.custom_jvp(gnp.sin)
    sin.defjvp(lambda primals, tangents: (lax.sin(primals[0]), 1.01 * gnp.cos(primals[0]) * tangents[0]))
    monkeypatch.setattr(gnp, "sin", sin)
    report = first_failure("jvp")
    script = report[report.index("import gradix as gx") : report.index("To run it again")]
    assert script.count("  # ") == 1 and "gnp.sin(" in script
    compile(script, "<report>", "exec")


def test_a_wrong_loop_is_found(monkeypatch):
    fori_loop = lax.fori_loop
    monkeypatch.setattr(lax, "fori_loop", lambda start, stop, f, carry: fori_loop(start + 1, stop, f, carry))
    assert "lax.fori_loop(" in first_failure("loops")


def test_a_slightly_wrong_compiled_result_is_found(monkeypatch):
    def nudged(x):
        return x * (1 + 1e-9) if x.dtype == np.float64 else x

    monkeypatch.setattr(
        gx, "jit", lambda f: lambda *xs: gx.tree.map(nudged, f(*xs)) if f.__name__ == "program" else f(*xs)
    )
    assert "The compiled" in first_failure("jit")


def test_the_command_line(capsys):
    assert main(["--seeds", "3:5", "--checks", "loops"]) == 0
    assert capsys.readouterr().out == "2 passed, 0 failed\n"
    assert main(["--seeds", "3", "--show"]) == 0
    assert capsys.readouterr().out.strip() == generate(3).script().strip()
