"""What the tests of linear algebra and of Fourier transforms share."""

import numpy as np
import pytest

import gradix as gx
from gradix._tracing.core import reference_evaluation
from gradix.test_util import check_grads


def evaluated(function):
    """The function on the NumPy evaluator, which compiles nothing."""

    def run(*args):
        with reference_evaluation():
            return function(*gx.tree.map(gx.numpy.asarray, args))

    return run


runners = pytest.mark.parametrize("run", [evaluated, gx.jit], ids=["evaluated", "jit"])


@pytest.fixture(autouse=True)
def x64():
    with gx.enable_x64():
        yield


def normal(*shape, dtype=np.float64, seed=0):
    real, imag = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def adjoint(a):
    return np.conj(np.swapaxes(a, -1, -2))


def positive_definite(*shape, dtype=np.float64):
    a = normal(*shape, dtype=dtype)
    return a @ adjoint(a) + np.eye(shape[-1], dtype=dtype)


def assert_close(actual, expected, tolerance=1e-9):
    for got, want in zip(gx.tree.leaves(actual), gx.tree.leaves(expected), strict=True):
        assert np.shape(got) == np.shape(want)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def check_derivatives(function, *args, order=1):
    """Both modes against finite differences."""
    evaluated(lambda *args: check_grads(function, args, order))(*args)
