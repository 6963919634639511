"""`extend.check` reports the first failing example and its values."""

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix.errors import JaxRuntimeError
from gradix.extend import check


def root(x):
    check(x >= 0, "{x} is negative", x=x)
    return gnp.sqrt(x)


@pytest.mark.parametrize("transform", [lambda f: f, gx.jit, gx.grad, lambda f: gx.jit(gx.grad(gx.checkpoint(f)))])
def test_a_failure_shows_its_value(transform):
    assert np.isfinite(transform(root)(4.0))
    with pytest.raises(JaxRuntimeError, match=r"test_runtime_checks.py:\d+, in `root`: -2.5 is negative$"):
        transform(root)(-2.5)


def test_the_first_failing_example_of_a_large_batch_is_named():
    x = np.ones(300_000, np.float32)
    x[170_001:] = -np.arange(3, 130_002)
    compiled = gx.jit(gx.vmap(root))
    with pytest.raises(JaxRuntimeError, match=r"-3.0 is negative \(at index 170001\)"):
        compiled(x)
    assert compiled.lower(x).compile().explain().count("region") == 1


@pytest.mark.parametrize("loop", ["while", "scan"])
def test_an_example_reports_the_first_time_that_it_fails(loop):
    def step(t, limit):
        lax.cond(t > 0, lambda: check(t < limit, "t={t:.2f} of {pair}", t=t, pair=gnp.stack([t, -limit])), lambda: None)
        return t + 0.75

    def run(limit):
        if loop == "while":
            return lax.while_loop(lambda t: t < gnp.minimum(limit + 9, 50), lambda t: step(t, limit), 0.0)
        return lax.scan(lambda t, _: (step(t, limit), None), 0.0, length=60)[0]

    limits = np.full(64, 99, np.float32)
    limits[37] = 5
    with pytest.raises(JaxRuntimeError, match=r"t=5.25 of \[ 5.25 -5.  \] \(at index 37\)"):
        gx.jit(gx.vmap(run))(limits)


@pytest.mark.parametrize("value", [True, np.int8(-3), np.int64(-(2**40)), np.float16(1.5), -1e-300, 1 - 2j])
def test_values_keep_all_their_bits(value):
    with gx.enable_x64(), pytest.raises(KeyError) as caught:
        gx.jit(lambda ok, v: check(ok, "<{v}>", v=v, exception=KeyError))(np.arange(40) != 7, value)
    assert f"<{value}> (at index 7)" in str(caught.value)


def test_bad_arguments_are_refused_while_tracing():
    with pytest.raises(TypeError, match="boolean condition"):
        check(1, "no")
    with pytest.raises(ValueError, match="cannot fill"):
        check(True, "{y}", x=1)
    with pytest.raises(ValueError, match="`x` of check"):
        check(np.ones(3, bool), "{x}", x=np.ones((2, 3)))
