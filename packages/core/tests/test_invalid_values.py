"""`debug_nans` and `debug_infs` name the line that made the value."""

import inspect

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax


def culprit(x):
    harmless = gnp.where(x > 0, gnp.sqrt(x), 0)
    made = gnp.log(x + 1)
    return (made + harmless) * 2


def at(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"test_invalid_values.py:{first + next(k for k, line in enumerate(lines) if text in line)}, in"


CONTEXTS = {
    "jit": culprit,
    "nested": lambda x: gx.checkpoint(gx.jit(culprit))(x) + 1,
    "vmap": lambda x: gx.vmap(culprit)(gnp.stack([x * 0, x])).sum(),
    "scan": lambda x: lax.scan(lambda c, k: (c + culprit(x + k), None), 0.0, gnp.arange(50.0)[::-1])[0],
    "while": lambda x: lax.while_loop(lambda s: s[0] > x, lambda s: (s[0] - 1, s[1] + culprit(s[0])), (9.0, 0.0))[1],
    "cond": lambda x: gx.vmap(lambda y: lax.cond(y < 0, culprit, gnp.sin, y))(gnp.stack([-x, x])),
}


@pytest.mark.parametrize("name", CONTEXTS)
def test_the_line_that_made_the_nan_is_named(name):
    f = gx.jit(CONTEXTS[name])
    for _ in range(10):
        assert np.isnan(f(-3.0)).any()
    with gx.debug_nans():
        assert np.isfinite(f(-0.5)).all()
        with pytest.raises(FloatingPointError, match=rf"{at(culprit, 'made =')} .*\(nan\) encountered in log"):
            f(-3.0)


def norm(x):
    squares = (x * x).sum()
    return gnp.sqrt(squares)


@pytest.mark.parametrize("f", [gx.grad(norm), gx.jit(gx.grad(norm)), gx.grad(gx.jit(norm)), gx.vmap(gx.grad(norm))])
def test_the_backward_pass_is_named(f):
    with (
        gx.debug_nans(),
        pytest.raises(FloatingPointError, match=f"{at(norm, 'squares =')} the backward pass of `norm`"),
    ):
        f(gnp.zeros((2, 3)))


def test_an_infinity_is_traced_to_its_line_in_either_pass():
    with gx.debug_infs():
        with pytest.raises(FloatingPointError, match=rf"{at(culprit, 'made =')} .*\(inf\) encountered in log"):
            gx.jit(CONTEXTS["scan"])(-1.0)
        with pytest.raises(FloatingPointError, match=rf"{at(steep, 'large =')} the backward pass of `steep`.*\(inf\)"):
            gx.jit(gx.grad(steep))(np.float32(0))


def steep(x):
    large = x * 1e30
    return large * 1e30


def test_a_cotangent_that_where_leaves_out_is_not_reported():
    with gx.debug_nans():
        assert gx.grad(lambda x: gnp.where(x > 0, gnp.sqrt(x) * 0, x))(0.0) == 1


def test_eager_operations_are_watched_until_the_option_is_unset():
    gx.config.update("jax_debug_infs", True)
    try:
        assert np.isnan(gnp.log(-1.0)) and np.isinf(gnp.full(3, np.inf)).all()
        with pytest.raises(FloatingPointError, match=r"\(inf\) encountered in div of float32\[\], float32\[\]"):
            gnp.float32(1) / 0
    finally:
        gx.config.update("jax_debug_infs", False)
    assert np.isinf(gnp.float32(1) / 0)


def test_a_library_function_is_put_down_to_its_present_caller():
    def later(x):
        return gx.nn.softmax(x)

    gx.jit(gx.nn.softmax)(gnp.zeros(3))
    with gx.debug_nans(), pytest.raises(FloatingPointError, match=at(later, "return")):
        gx.jit(lambda x: gx.nn.softmax(x))(gnp.zeros(3))
        gx.jit(later)(gnp.full(3, -np.inf))


def test_a_nan_that_was_passed_in_is_said_to_be():
    compiled = gx.jit(lambda x: gnp.sin(x) * 2).lower(gnp.float32(1)).compile()
    with gx.debug_nans(), pytest.raises(FloatingPointError, match=r"in sin .* held it already"):
        compiled(gnp.float32(np.nan))


def test_the_search_repeats_no_effect_and_survives_donation():
    seen = []
    f = gx.jit(lambda x: gx.debug.callback(seen.append, x) or gnp.log(x), donate_argnums=0)
    with gx.debug_nans(), pytest.raises(FloatingPointError, match="in log"):
        f(-gnp.ones(3))
    assert len(seen) == 1


def test_the_search_enters_a_program_for_each_device(eight_devices):
    with gx.debug_nans(), pytest.raises(FloatingPointError, match=at(culprit, "made =")):
        gx.pmap(culprit)(gnp.array([-0.5, -3.0]))
