"""Breakpoints and callbacks inside the transformations of modules, with random streams in scope."""

import io

import numpy as np

import gradix as gx
import gradix_nn as nn


def test_the_debugger_and_callbacks_see_modules_and_keys():
    shown, seen = io.StringIO(), []

    @nn.jit
    def step(layer, rngs, x):
        key = rngs.noise()
        y = layer(x) + gx.random.normal(key, (2,))
        gx.debug.callback(lambda key, y: seen.append(y - gx.random.normal(key, (2,))), key, y)
        gx.debug.breakpoint(stdin=io.StringIO("p float(x.sum())\nlocals\nc\n"), stdout=shown)
        return y

    layer, x = nn.Linear(3, 2, rngs=nn.Rngs(0)), np.arange(3, dtype=np.float32)
    step(layer, nn.Rngs(noise=1), x)
    np.testing.assert_allclose(seen, [x @ np.asarray(layer.kernel[...])], atol=1e-5)
    assert "3.0\n" in shown.getvalue() and "rngs" in shown.getvalue()


def test_random_streams_can_be_passed_to_prints_and_callbacks(capsys):
    @nn.jit
    def step(rngs):
        gx.debug.print("{}", rngs)
        gx.debug.callback(lambda rngs: keys.append(rngs.noise()), rngs)
        return rngs.noise()

    keys = []
    assert step(nn.Rngs(noise=1)) == keys[0] and "Rngs" in capsys.readouterr().out
