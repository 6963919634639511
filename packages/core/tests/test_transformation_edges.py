"""Unusual arguments of the transformations, and of the options."""

import os
import runpy
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix.dtypes import float0


def test_argnums_may_be_an_array():
    assert gx.grad(lambda x, y: x * y, np.array([0, 1]))(2.0, 3.0) == (3, 2)
    assert gx.grad(lambda x, y: x * y, np.array(1))(2.0, 3.0) == 2


@pytest.mark.parametrize(
    ("extreme", "dtype", "count"),
    [
        (gnp.max, "float16", 2**16),  # The count itself overflows.
        (lambda x: gx.vmap(lambda x: lax.pmin(x, "i"), out_axes=None, axis_name="i")(x), "float16", 2**16),
        (lambda x: gnp.zeros(1, x.dtype).at[gnp.zeros(x.size, int)].max(x)[0], "bfloat16", 1024),
    ],
)
def test_many_narrow_floats_share_the_slope_of_an_extreme(extreme, dtype, count):
    x = gnp.ones(count, dtype)
    assert_array_equal(gx.grad(extreme)(x).astype("float32"), 1 / count)
    assert gx.jvp(extreme, (x,), (x,))[1] == 1


@pytest.mark.parametrize("size", [0, 2])
def test_vmap_takes_and_gives_the_derivatives_of_integers(size):
    x, n = gnp.ones(size), gnp.ones((size, 3), int)
    f = lambda x, n: x * n.sum()
    _, nothing = gx.vmap(gx.grad(f, (0, 1), allow_int=True), out_axes=(0, -1))(x, n)
    assert (nothing.shape, nothing.dtype) == ((3, size), float0)
    slopes = gx.vmap(lambda x, n, dn: gx.jvp(f, (x, n), (x, dn))[1], (0, 0, 1))(x, n, nothing)
    assert_array_equal(slopes, [3] * size)


def test_a_misplaced_derivative_of_an_integer_is_named():
    with pytest.raises(TypeError, match=r"argument `dn` .* has the dtype float0"):
        gx.grad(lambda x, dn: x, 1, allow_int=True)(1.0, np.zeros(2, float0))


@pytest.mark.parametrize("wrap", [lambda f: f, gx.checkpoint, gx.jit])
def test_the_derivative_of_an_integer_passes_through_differentiation(wrap):
    nothing, f = np.zeros(2, float0), wrap(lambda dn, x: (dn, x * x))
    result, backward = gx.vjp(f, nothing, 3.0)
    forward = gx.linearize(f, nothing, 3.0)[1]
    pairs = [result, backward((nothing, 1.0)), forward(nothing, 1.0), *gx.jvp(f, (nothing, 3.0), (nothing, 1.0))]
    assert [(dn.shape, dn.dtype, y) for dn, y in pairs] == [((2,), float0, y) for y in (9, 6, 6, 9, 6)]


def test_jacfwd_takes_a_gradient_that_includes_integers():
    gradient = gx.grad(lambda x, n: x @ x * n.sum(), (0, 1), allow_int=True)
    hessian, nothing = gx.jacfwd(gradient)(gnp.ones(3), gnp.ones(2, int))
    assert_array_equal(hessian, 4 * np.eye(3))
    assert (nothing.shape, nothing.dtype) == ((2, 3), float0)


def test_custom_gradient_needs_no_cotangent_for_a_default():
    @gx.custom_gradient
    def scaled(x, factor=3.0, label="unused"):
        return x, lambda cotangent: factor * cotangent

    assert_allclose([gx.grad(scaled)(1.0), gx.grad(gx.jit(scaled))(1.0)], 3)


def test_formatting_a_tracer_names_the_argument_and_the_fix():
    with pytest.raises(TypeError, match=r"(?s)argument `loss`.*debug\.print"):
        gx.jit(lambda loss: f"{loss:.2f}")(1.0)
    assert gx.jit(lambda loss: "float32[]" in f"{loss}")(np.float32(1))


def test_a_transpose_that_fails_names_the_line():
    with pytest.raises(NotImplementedError, match=r"test_transformation_edges\.py:\d+.*not linear"):
        gx.linear_transpose(gnp.max, gnp.ones(2))(1.0)


def test_options_are_read_from_the_variables_of_their_other_names():
    variables = {"JAX_PLATFORM_NAME": "cpu", "JAX_ENABLE_X64": "Y"}
    variables |= {"JAX_COMPILATION_CACHE_DIR": "theirs", "GRADIX_CACHE_DIR": "ours"}
    with mock.patch.dict(os.environ, variables, clear=True):
        config = runpy.run_path(gx._base.config.__file__)["config"]
    assert (config.platforms, config.enable_x64, config.jax_compilation_cache_dir) == ("cpu", True, "ours")
