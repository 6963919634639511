"""`gradix.scipy.stats` against SciPy."""

import pickle

import numpy as np
import pytest
import scipy.stats

import gradix as gx
from gradix.scipy import stats

INF, NAN = np.inf, np.nan
POINTS = np.array([-INF, -30, -2, 0.5, 0.625, 1, 1.75, 2.4, 2.5, 6, 45, INF, NAN])
COUNTS = np.array([-1, 0, 1, 2, 2.5, 3, 7, 8, 9, 60, NAN])
LEVELS = np.array([-0.5, 1e-9, 0.2, 0.5, 0.9, 1 - 2**-20, 1, NAN])
SHAPES = {
    **dict.fromkeys(["norm", "cauchy", "expon", "gumbel_l", "gumbel_r", "laplace", "logistic", "uniform"], ((),)),
    "beta": [(0.5, 3), (1, 1), (-1, 2)],
    "chi2": [(2,), (7,)],
    "gamma": [(0.5,), (1,), (30,), (-1,)],
    "gennorm": [(1.5,)],
    "pareto": [(2.5,)],
    "t": [(0.5,), (1e9,), (0,)],
    "truncnorm": [(-1, 2), (20, INF), (-INF, -15), (2, 1)],
    "wrapcauchy": [(0.25,)],
    "bernoulli": [(0.25,), (1,)],
    "binom": [(7, 0.25), (7, 1), (7, -1)],
    "betabinom": [(7, 0.5, 3)],
    "geom": [(0.25,), (1,)],
    "nbinom": [(2.5, 0.25)],
    "poisson": [(0,), (3.5,), (-1,)],
}
METHODS = ["logpdf", "pdf", "logpmf", "pmf", "cdf", "sf", "logcdf", "logsf", "ppf", "isf"]


@pytest.fixture(autouse=True)
def _in_double_precision():
    with gx.enable_x64(), np.errstate(all="ignore"):
        yield


def arguments_of(name):
    """The points, and the shapes as columns followed by the location and scale."""
    is_discrete = hasattr(getattr(stats, name), "pmf")
    shapes = list(np.array(SHAPES[name], float).T[..., None])
    return (COUNTS, [*shapes, 1]) if is_discrete else (POINTS, [*shapes, 0.5, 2])


@pytest.mark.parametrize("name", SHAPES)
def test_families(name):
    ours, theirs, (points, parameters) = getattr(stats, name), getattr(scipy.stats, name), arguments_of(name)
    inputs = {m: LEVELS if m in ("ppf", "isf") else points for m in METHODS if hasattr(ours, m)}
    found = gx.jit(lambda inputs: {m: getattr(ours, m)(x, *parameters) for m, x in inputs.items()})(inputs)
    for method, x in inputs.items():
        expected = getattr(theirs, method)(x, *parameters)
        if method.endswith("pdf"):  # SciPy gives NaN for some valid densities at infinity.
            limit = np.where(np.isnan(expected[..., [5]]), NAN, -INF if method == "logpdf" else 0)
            expected = np.where(np.isinf(x), limit, expected)
        np.testing.assert_allclose(found[method], expected, rtol=1e-9, atol=1e-13, err_msg=method)


@pytest.mark.parametrize(
    ("name", "method", "point"),
    [
        ("beta", "logpdf", (0.3, 1.0, 3.0, 0.1, 2.0)),
        ("gamma", "logcdf", (3.0, 2.0, 0.1, 2.0)),
        ("gennorm", "cdf", (0.0, 1.5)),
        ("laplace", "cdf", (0.0, 0.0, 2.0)),
        ("logistic", "logpdf", (0.0, 0.0, 2.0)),
        ("t", "logpdf", (0.3, 25.0, 0.1, 2.0)),
        ("truncnorm", "logpdf", (0.3, -1.0, INF, 0.1, 2.0)),
        ("truncnorm", "cdf", (-9.0, -INF, -4.0, 0.1, 2.0)),
        ("vonmises", "logpdf", (0.3, 2.0)),
        ("poisson", "entropy", (3.0,)),
    ],
)
def test_gradients(name, method, point):
    ours, theirs = (getattr(getattr(package, name), method) for package in (stats, scipy.stats))
    point, steps = np.array(point), 1e-6 * np.eye(len(point))
    expected = [(theirs(*point + step) - theirs(*point - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(gx.jit(gx.grad(lambda xs: ours(*xs)))(list(point)), expected, rtol=1e-5, atol=1e-8)


def test_functions_have_signatures_and_names():
    assert stats.gamma.pdf(x=2, a=3, scale=2) == pytest.approx(scipy.stats.gamma.pdf(2, 3, scale=2))
    assert pickle.loads(pickle.dumps(stats.gamma.pdf))(2, 3) == stats.gamma.pdf(2, 3)
    with pytest.raises(TypeError, match="'a'"):
        stats.gamma.pdf(2)


def test_poisson_entropy():
    means = np.array([0.01, 3, 99, 101, 400])
    masses = scipy.stats.poisson.pmf(np.arange(900)[:, None], means)
    np.testing.assert_allclose(stats.poisson.entropy(means), scipy.special.entr(masses).sum(0), rtol=1e-11)


def test_distributions_of_vectors():
    x, alpha = np.array([[0.2, 0.1], [0.3, 0.6], [0.5, 0.3]]), np.array([1, 2, 0.5])
    for given in x, x[:2]:
        np.testing.assert_allclose(stats.dirichlet.pdf(given, alpha), scipy.stats.dirichlet.pdf(x, alpha))
    assert stats.dirichlet.pdf(alpha, alpha) == 0
    counts = np.array([[1, 0, 4], [2, 2, 1], [1, 1, 1]])
    np.testing.assert_allclose(
        stats.multinomial.pmf(counts, 5, x[:, 0]), scipy.stats.multinomial.pmf(counts, 5, x[:, 0])
    )
    covariance, density = np.array([[2, 0.5], [0.5, 1]]), scipy.stats.multivariate_normal.logpdf
    for given, same in (covariance, covariance), (np.stack([covariance] * 3), covariance), (2.0, 2.0):
        np.testing.assert_allclose(stats.multivariate_normal.logpdf(x, x[0], given), density(x, x[0], same))


TIED = np.array([[3, 1, 3, 1, 2], [0, 0, 0, 5, 4], [2, NAN, 1, 2, 2]])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[("rankdata", dict(method=method, axis=1)) for method in ("average", "min", "max", "dense", "ordinal")],
        ("rankdata", dict(axis=0)),
        ("mode", dict(axis=1)),
        ("mode", dict(axis=None, keepdims=True)),
        ("sem", dict(axis=0)),
        ("sem", dict(axis=None, ddof=0, nan_policy="omit")),
    ],
)
def test_summaries(name, options):
    np.testing.assert_allclose(getattr(stats, name)(TIED, **options), getattr(scipy.stats, name)(TIED, **options))


def test_the_modes_of_no_rows_keep_their_dtypes():
    found = stats.mode(np.ones((0, 3), np.int8), axis=1)
    assert (found.mode.shape, found.mode.dtype, found.count.dtype) == ((0,), np.int8, np.int64)


def test_kernel_density_estimates():
    random = np.random.default_rng(0)
    data, weights, points = random.normal(size=(2, 30)), random.uniform(size=30), random.normal(size=(2, 4))

    def summary(package, data):
        plane, line = package.gaussian_kde(data, "silverman", weights), package.gaussian_kde(data[0], 0.5)
        integrals = plane.integrate_gaussian(points[:, 0], np.eye(2)), plane.integrate_kde(package.gaussian_kde(data))
        return plane(points), plane.inv_cov, line.logpdf(points[0]), line.integrate_box_1d(-1, 0.5), *integrals

    for actual, expected in zip(gx.jit(lambda data: summary(stats, data))(data), summary(scipy.stats, data)):
        np.testing.assert_allclose(actual, expected)
    estimate = stats.gaussian_kde(data)
    samples = gx.jit(lambda estimate: estimate.resample(gx.random.key(0), (100, 200)))(estimate)
    np.testing.assert_allclose(np.cov(samples.reshape(2, -1)), np.cov(data, bias=True) + estimate.covariance, atol=0.05)
