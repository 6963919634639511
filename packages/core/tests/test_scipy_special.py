"""The elementary part of `gradix.scipy.special`, against SciPy and closed forms."""

import numpy as np
import pytest
import scipy.special
import scipy.stats

import gradix as gx
from gradix.scipy import special

REALS = [-np.inf, -1e4, -35, -29, -8.5, -7.5, -2, -1e-3, 0, 0.7, 3, 5, np.inf, np.nan]
PROBABILITIES = [0, 1e-30, 1e-8, 0.01, 0.049, 0.051, 0.3, 0.5, 0.5001, 0.97, 0.999999, 1, 1.5, np.nan]
POSITIVE = [1e-3, 0.4, 3, 9.5, 10.5, 1e3, 1e7]
CASES = [
    *[(name, [REALS]) for name in ("erf", "erfc", "expit", "ndtr", "log_ndtr")],
    *[(name, [PROBABILITIES]) for name in ("erfinv", "logit", "ndtri")],
    *[(name, [POSITIVE]) for name in ("gammaln", "digamma")],
    *[(name, [[[0], [2]], [-1, 0, 0.5, np.inf, np.nan]]) for name in ("xlogy", "xlog1py")],
    ("betaln", [[[0.3], [4], [40]], [*POSITIVE[:-1], 1e9]]),
]


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize(("name", "arguments"), CASES)
def test_values(name, arguments, dtype, rtol):
    arguments = [np.array(x, dtype) for x in arguments]
    with gx.enable_x64(dtype is np.float64):
        actual = getattr(special, name)(*arguments)
    expected = getattr(scipy.special, name)(*[x.astype(float) for x in arguments])
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=np.finfo(dtype).tiny)


def test_slopes_in_the_tails():
    x = np.float32([-1e4, -30, -7, 0, 4])
    hazard = np.sqrt(2 / np.pi) / scipy.special.erfcx(-x.astype(float) / np.sqrt(2))
    np.testing.assert_allclose(gx.vmap(gx.grad(special.log_ndtr))(x), hazard, rtol=1e-5)
    p = np.float32([1e-12, 0.3, 0.99])
    density = scipy.stats.norm.pdf(scipy.special.ndtri(p.astype(float)))
    np.testing.assert_allclose(gx.vmap(gx.grad(special.ndtri))(p), 1 / density, rtol=2e-5)
    np.testing.assert_allclose(gx.grad(special.xlogy, (0, 1))(0.0, 3.0), [np.log(3), 0], rtol=1e-6)


def test_softmax_spans_all_axes_by_default():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_allclose(special.softmax(x), scipy.special.softmax(x), rtol=1e-6)
    np.testing.assert_allclose(special.log_softmax(x, axis=0), scipy.special.log_softmax(x, 0), rtol=1e-5)
