"""Samplers with parameters, against streams recorded from JAX 0.11, SciPy's distributions and closed forms."""

import numpy as np
import pytest
from scipy import special, stats

import gradix as gx
import gradix.numpy as gnp
from gradix import random

DRAWS = 100_000
SHARES = np.float32([0.1, 0.5, 0.4])

# The sampler, its arguments, three values from key 7 in JAX, and the distribution.
SAMPLERS = [
    ("gamma", (0.3,), [5.715881e-07, 0.1585294, 7.046176e-05], stats.gamma(0.3)),
    ("gamma", (4.0,), [4.254205, 2.392324, 2.517705], stats.gamma(4)),
    ("loggamma", (0.1,), [-43.82149, -4.02711, -27.39373], stats.loggamma(0.1)),
    ("beta", (0.5, 3.0), [0.009699294, 0.1469814, 0.0008936142], stats.beta(0.5, 3)),
    ("chisquare", (3.0,), [3.022067, 1.043791, 1.155682], stats.chi2(3)),
    ("f", (3.0, 7.0), [0.4146078, 1.047492, 1.503876], stats.f(3, 7)),
    ("t", (2.5,), [2.632028, 0.1531084, -0.5047911], stats.t(2.5)),
    ("generalized_normal", (1.5,), [-0.1131488, -0.7860649, 0.05867381], stats.gennorm(1.5)),
    ("pareto", (2.0,), [1.751665, 6.276644, 1.197664], stats.pareto(2)),
    ("rayleigh", (2.0,), [1.77627, 0.4535269, 3.091328], stats.rayleigh(scale=2)),
    ("weibull_min", (2.0, 3.0), [2.077698, 3.086006, 1.423739], stats.weibull_min(3, scale=2)),
    ("maxwell", (), [2.070287, 0.7144703, 1.49998], stats.maxwell()),
    ("triangular", (0.0, 1.0, 4.0), [2.022395, 3.448097, 1.107617], stats.triang(0.25, scale=4)),
    ("wald", (0.7,), [0.2842392, 0.788008, 0.4536704], stats.invgauss(0.7)),
    ("poisson", (3.0,), [4, 1, 1], stats.poisson(3)),
    ("poisson", (40.0,), [43, 47, 38], stats.poisson(40)),
    ("binomial", (20, 0.2), [6, 6, 3], stats.binom(20, 0.2)),
    ("binomial", (200, 0.7), [137, 133, 142], stats.binom(200, 0.7)),
    ("geometric", (0.2,), [2, 1, 6], stats.geom(0.2)),
]
EXTREME = [
    ("loggamma", (1e-4,), stats.loggamma(1e-4)),
    ("gamma", (1e7,), stats.gamma(1e7)),
    ("wald", (1e3,), stats.invgauss(1e3)),
    ("poisson", (1e9,), stats.poisson(1e9)),
    ("binomial", (1e7, 0.3), stats.binom(10**7, 0.3)),
]


def assert_distributed(samples, distribution, slack=0):
    """The count below each of several quantiles, far tails included, must be plausible."""
    points = distribution.ppf([1e-4, 1e-3, 0.02, 0.2, 0.5, 0.8, 0.98, 0.999, 0.9999])
    counts = np.sum(np.asarray(samples, float)[:, None] <= points, 0)
    least, most = (distribution.cdf(points + side * slack * abs(points)) for side in (-1, 1))
    assert np.all(counts >= stats.binom.ppf(1e-5, len(samples), least))
    assert np.all(counts <= stats.binom.isf(1e-5, len(samples), most))


@pytest.mark.parametrize(("name", "arguments", "recorded", "distribution"), SAMPLERS)
def test_streams_and_distributions(name, arguments, recorded, distribution):
    draw = getattr(random, name)
    np.testing.assert_allclose(draw(random.key(7), *arguments, (3,)), recorded, rtol=2e-5)
    assert_distributed(draw(random.key(1), *arguments, (DRAWS,)), distribution)


@pytest.mark.parametrize(("name", "arguments", "distribution"), EXTREME)
def test_extreme_parameters(name, arguments, distribution):
    assert_distributed(getattr(random, name)(random.key(2), *arguments, (DRAWS,)), distribution)


@pytest.mark.parametrize("dtype", [gnp.bfloat16, gnp.float16])
@pytest.mark.parametrize(("name", "distribution"), [("gamma", stats.gamma(3)), ("pareto", stats.pareto(3))])
def test_narrow_floats_keep_their_tails(name, distribution, dtype):
    samples = getattr(random, name)(random.PRNGKey(3), 3, (DRAWS,), dtype)
    assert samples.dtype == dtype
    assert_distributed(samples, distribution, slack=float(gnp.finfo(dtype).eps))


def test_samplers_of_vectors():
    key = random.key(4)
    points = random.dirichlet(key, 4 * SHARES, (DRAWS,))
    np.testing.assert_allclose(points.sum(-1), 1, rtol=1e-6)
    assert_distributed(points[:, 0], stats.beta(0.4, 3.6))
    assert_distributed(np.linalg.norm(random.ball(key, 3, 1.5, (DRAWS,)), 1.5, -1), stats.powerlaw(3))
    counts = random.multinomial(key, 50, SHARES, shape=(DRAWS, 3))
    np.testing.assert_array_equal(counts.sum(-1), 50)
    assert_distributed(counts[:, 1], stats.binom(50, 0.5))
    assert_distributed(abs(random.double_sided_maxwell(key, 1, 2, (DRAWS,)) - 1), stats.maxwell(scale=2))


@pytest.mark.parametrize("method", ["svd", "eigh"])
def test_normal_vectors_with_a_singular_covariance(method):
    covariance = np.outer(SHARES, SHARES)
    samples = random.multivariate_normal(random.key(4), SHARES, covariance, (DRAWS,), method=method)
    np.testing.assert_allclose(np.cov(samples.T), covariance, rtol=0.02)


def test_a_gamma_sample_keeps_its_quantile_as_the_shape_moves():
    shapes, keys = np.float32([0.2, 0.9, 3, 15, 40, 1e5]), random.split(random.key(5), 6)
    samples, slopes = gx.vmap(gx.value_and_grad(random.gamma, 1))(keys, shapes)
    a, step = shapes.astype(float), 1e-5
    quantiles = special.gammainc(a, np.asarray(samples, float))
    expected = (special.gammaincinv(a + step, quantiles) - special.gammaincinv(a - step, quantiles)) / (2 * step)
    np.testing.assert_allclose(slopes, expected, rtol=2e-5)


def test_loggamma_has_a_derivative_where_the_sample_underflows():
    value, slope = gx.value_and_grad(random.loggamma, 1)(random.key(6), 1e-4)
    assert value < -200
    np.testing.assert_allclose(slope, (special.digamma(1 + 1e-4) - float(value)) / 1e-4, rtol=1e-5)


def test_parameters_at_and_beyond_their_limits():
    key, nan, inf = random.key(8), np.nan, np.inf
    np.testing.assert_array_equal(random.gamma(key, np.float32([0, -0.5, nan, inf])), [0, nan, nan, inf])
    np.testing.assert_array_equal(random.poisson(key, np.float32([0, -1, nan, inf])), [0, -1, -1, 2**31 - 1])
    n, p = np.float32([[5, 5, 0, inf, inf, -1, 5, nan], [0, 1, 0.5, 0.5, 0, 0.5, 2, 0.5]])
    np.testing.assert_array_equal(random.binomial(key, n, p), [0, 5, 0, inf, 0, nan, nan, nan])
    assert random.gamma(key, 1.0, (0, 2)).shape == random.poisson(key, 1.0, (0, 2)).shape == (0, 2)


def test_batched_counts_match_single_ones():
    keys, means = random.split(random.key(9), 3), np.float32([[2, 50], [30, 40], [1, 3]])
    np.testing.assert_array_equal(gx.vmap(random.poisson)(keys, means), list(map(random.poisson, keys, means)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda key: random.gamma(key, 1.0, dtype=int), "float dtype"),
        (lambda key: random.poisson(key, 1.0, dtype=float), "integer dtype"),
        (lambda key: random.beta(key, SHARES, 1.0, (2,)), "do not broadcast"),
        (lambda key: random.chisquare(key, 1.0, method="fast"), "`method` must be"),
        (lambda key: random.dirichlet(key, 1.0), "alpha.ndim"),
        (lambda key: random.gamma(random.split(key), 1.0), "single key"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(random.key(0))
