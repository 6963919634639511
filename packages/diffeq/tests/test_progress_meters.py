import pytest

import gradix as gx
import gradix.numpy as gnp
import gradix_diffeq as dfx
from gradix_diffeq import _progress


def solve(y0, meter):
    term = dfx.ODETerm(lambda t, y, args: -y)
    return dfx.diffeqsolve(term, dfx.Euler(), 0, 1, 0.125, y0, progress_meter=meter).ys.sum()


@pytest.mark.parametrize(
    "transform", [gx.jit, lambda f: gx.jit(gx.vmap(f)), lambda f: gx.jit(gx.grad(f))], ids=["jit", "vmap", "grad"]
)
def test_text_meter_prints_each_rise_once_on_every_call(transform, capsys):
    run = transform(lambda y0: solve(y0, dfx.TextProgressMeter(minimum_increase=0.3)))
    for _ in range(2):
        run(gnp.ones(3))
        assert capsys.readouterr().out.split() == ["0.00%", "37.50%", "75.00%", "100.00%"]
    assert not _progress._displays


def test_bar_runs_to_the_end(capsys):
    assert solve(1.0, dfx.TqdmProgressMeter(refresh_steps=2)) == pytest.approx(0.875**8)
    frames = capsys.readouterr().err.strip().split("\r")
    assert frames[0].startswith("0.00%")
    assert frames[-1].startswith("100.00%")
