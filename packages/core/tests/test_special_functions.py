"""Special functions and their derivatives, against mpmath inside their domains and SciPy at the edges."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.special

import gradix as gx
from gradix import lax
from gradix.scipy import special

INF, NAN = np.inf, np.nan
grid = lambda *axes: list(itertools.product(*axes))
SIGNED = grid([-60, -7.5, -4.1, -1.7, -0.3, 1e-6, 0.9, 1.5, 3.9, 5.1, 12, 55.5])
GAMMA_POINTS = [
    *grid([1e-6, 0.5, 1, 3, 19], [1e-4, 0.8, 2.5, 30]),
    *[(a, a * ratio) for a in (21, 90) for ratio in (0.45, 0.6, 1, 1.01, 1.4, 1.6)],
    (1e5, 1e5 - 700),
    (1e5, 1e5 + 900),
]


def owens_t(h, a):
    integrand = lambda t: mpmath.exp(-((h * t) ** 2) / 2) / (1 + t * t)
    return mpmath.exp(-h * h / 2) * mpmath.quad(integrand, [0, a / 8, a], method="gauss-legendre") / (2 * mpmath.pi)


# The function, its oracle, points, and the arguments in which it is differentiated.
CASES = {
    "gammainc": (lambda a, x: mpmath.gammainc(a, 0, x, regularized=True), GAMMA_POINTS[:-2], (0, 1)),
    "gammaincc": (lambda a, x: mpmath.gammainc(a, x, regularized=True), GAMMA_POINTS, (1,)),
    "betainc": (
        lambda a, b, x: mpmath.betainc(a, b, 0, x, regularized=True),
        [*grid([0.1, 2, 30], [0.5, 3], [1e-2, 0.4, 0.99]), (300, 200, 0.58)],
        (0, 1, 2),
    ),
    "zeta": (mpmath.zeta, grid([1.01, 2, 7.5], [0.1, 1, 20]), (0, 1)),
    "gamma": (mpmath.gamma, grid([-20.5, -0.3, 1e-6, 1, 5, 30.2]), (0,)),
    "beta": (mpmath.beta, grid([-2.25, 0.5, 40], [0.5, 3, 1e4]), (0, 1)),
    "poch": (mpmath.rf, grid([-2.25, 0.5, 3, 1e7], [-1.625, 0, 2]), (0, 1)),
    "erfcx": (lambda x: mpmath.erfc(x) * mpmath.exp(x * x), [*SIGNED[2:], (0,), (1e4,)], (0,)),
    "dawsn": (lambda x: mpmath.sqrt(mpmath.pi) / 2 * mpmath.exp(-x * x) * mpmath.erfi(x), SIGNED, (0,)),
    "expi": (mpmath.ei, SIGNED, (0,)),
    "exp1": (mpmath.e1, SIGNED[5:], (0,)),
    "expn": (mpmath.expint, grid([0, 1, 1.5, 4, 25], [1e-3, 0.9, 1.1, 30]), (1,)),
    "spence": (lambda x: mpmath.polylog(2, 1 - x).real, grid([1e-5, 0.4, 0.6, 1, 1.7, 2.5, 1e5]), (0,)),
    "i1": (lambda x: mpmath.besseli(1, x), [*SIGNED, (0,)], (0,)),
    "owens_t": (owens_t, grid([-4, 0.5], [-0.3, 1, 2]), (0, 1)),
    "kl_div": (lambda p, q: p * mpmath.log(p / q) - p + q, grid([1e-3, 1], [1.001, 1e4]), (0, 1)),
    "boxcox": (
        lambda x, p: mpmath.log(x) * mpmath.hyp1f1(1, 2, p * mpmath.log(x)),
        grid([0.1, 9], [-2, 0, 1e-3]),
        (0, 1),
    ),
    "hyp1f1": (
        mpmath.hyp1f1,
        [*grid([-3, 0.5, 4], [-1.5, 2.5], [-40, -0.5, 20]), (-25.5, 2, 30), (30, 1.5, -20), (1.5, 4, -3000)],
        (0, 1, 2),
    ),
    "hyp2f1": (
        mpmath.hyp2f1,
        [*grid([-3, 0.5], [1.25, 2.5], [3.75], [-50, -0.5, 0.6, 0.97]), (1, 1, 2, 0.95), (-15.5, 12, 1.5, 0.4)],
        (0, 1, 2, 3),
    ),
}
PAIRS = {"sici": (mpmath.si, lambda x: mpmath.ci(abs(x))), "fresnel": (mpmath.fresnels, mpmath.fresnelc)}
for name, oracles in PAIRS.items():
    CASES |= {f"{name}:{i}": (oracle, SIGNED, (0,)) for i, oracle in enumerate(oracles)}


def function_named(name):
    name, _, part = name.partition(":")
    function = getattr(special, name)
    return (lambda x: function(x)[int(part)]) if part else function


def columns_of(points):
    """Numbers that both widths hold exactly."""
    return np.array(points, np.float32).T.astype(float)


def exactly(function, columns):
    with mpmath.workdps(30):
        return np.array([complex(function(*map(mpmath.mpmathify, point))) for point in zip(*columns)])


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    oracle, points, _ = CASES[name]
    columns = columns_of(points)
    expected = exactly(oracle, columns).real
    for dtype, rtol in (np.float32, 1e-5), (np.float64, 1e-12):
        with gx.enable_x64(dtype is np.float64):
            actual = function_named(name)(*columns.astype(dtype))
        assert actual.dtype == dtype
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=np.finfo(dtype).tiny)


@pytest.mark.parametrize("name", CASES)
def test_derivatives(name):
    oracle, points, positions = CASES[name]
    columns, step = columns_of(points), mpmath.mpf(10) ** -15
    with gx.enable_x64():
        slopes = gx.jit(gx.vmap(gx.grad(function_named(name), positions)))(*columns)
    for i, actual in zip(positions, slopes):

        def difference(*xs):
            with mpmath.workdps(45):
                above, below = (oracle(*xs[:i], xs[i] + h, *xs[i + 1 :]) for h in (step, -step))
                return (above - below) / (2 * step)

        np.testing.assert_allclose(actual, exactly(difference, columns).real, rtol=1e-9, atol=1e-25)


EDGES = [-INF, -3, -1.5, 0, 0.5, 1, 2, 1e30, INF, NAN]
FINITE = EDGES[1:-3]
AT_EDGES = [
    *[(name, grid(EDGES)) for name in ("gamma", "gammasgn", "factorial", "entr", "dawsn", "erfcx", "expi", "exp1")],
    *[(name, grid(EDGES, EDGES)) for name in ("gammainc", "gammaincc", "owens_t", "rel_entr", "boxcox", "boxcox1p")],
    *[(name, grid(FINITE, FINITE)) for name in ("poch", "comb", "zeta", "kl_div")],
    ("spence", grid([*FINITE, NAN])),
    ("i0e", grid(EDGES)),
    ("expn", grid([0, 1, 2], EDGES)),
    ("beta", [(-3, 2), (-3, 1.5), (1.5, -1.5), (0, 1), (INF, 2)]),
    ("betainc", [*grid(*[[-1, 0, 2, INF, NAN]] * 2, [-1, 0, 0.5, 1, NAN]), (1e20, 1e20, 0.5), (1e30, 2, 0.5)]),
    ("hyp1f1", [(1, 0, 1), (-2, -3, 1), (-4, -3, 1), (1, 2, 0), (1, 2, 1e30), (NAN, 1, 1), (1, 2, NAN)]),
    ("hyp2f1", [(1, 2, 3.5, 1), (1, 2, 2.5, 1), (1, 2, 3.5, 2), (-2, 2, 3, 9), (1, 2, -1, 0.5), (1, 2, 3, NAN)]),
]


@pytest.mark.parametrize(("name", "points"), AT_EDGES, ids=[name for name, _ in AT_EDGES])
def test_edges(name, points):
    if name in ("betainc", "expi", "gammainc", "gammaincc") and np.lib.NumpyVersion(scipy.__version__) < "1.17.0":
        pytest.skip("An older SciPy, the oracle, gives NaN for some limits.")
    columns = np.array(points, float).T
    with gx.enable_x64():
        actual = getattr(special, name)(*columns)
    np.testing.assert_allclose(actual, getattr(scipy.special, name)(*columns), rtol=1e-9, atol=1e-300)


@pytest.mark.parametrize("name", ["loggamma", "gamma", "wofz", "erfcx"])
def test_complex_arguments(name):
    z = np.array([complex(*parts) for parts in grid([-12.5, -0.75, 0, 0.5, 3, 15], [-4, -0.25, 0.125, 11])])
    with gx.enable_x64():
        np.testing.assert_allclose(getattr(special, name)(z), getattr(scipy.special, name)(z), rtol=1e-12)


def test_polygamma_and_its_derivative():
    n, x = np.array([[0], [1], [2], [25]]), np.float32([-1.25, 0.25, 3, 200])
    oracle = lambda n: [[float(mpmath.polygamma(int(m), float(z))) for z in x] for m in n[:, 0]]
    value, slope = gx.jvp(lambda x: special.polygamma(n[:3], x), (x,), (np.ones_like(x),))
    np.testing.assert_allclose([value, slope], [oracle(n[:3]), oracle(n[:3] + 1)], rtol=1e-5)
    np.testing.assert_allclose(special.polygamma(25, x[2:]), np.array(oracle(n))[3, 2:], rtol=1e-5, atol=1e-38)


def test_bessel_functions_of_all_orders():
    z, orders = np.array([-80, -3, 0, 1e-3, 2.4, 24, 29, 31, 1e4]), np.arange(31)[:, None]
    with gx.enable_x64():
        table, slopes = gx.jit(lambda z: gx.jvp(lambda z: special.bessel_jn(z, v=30), (z,), (z * 0 + 1,)))(z)
    np.testing.assert_allclose(table, scipy.special.jv(orders, z), rtol=1e-10)
    np.testing.assert_allclose(slopes, scipy.special.jvp(orders, z), rtol=1e-10)


def test_spherical_harmonics():
    n, m = np.array(grid([0, 1, 4, 60], [-3, -1, 0, 2, 4])).T
    expected, slopes = scipy.special.sph_harm_y(n, m, 0.75, 2.0, diff_n=1)
    np.testing.assert_allclose(special.sph_harm_y(n, m, 0.75, 2.0), expected, rtol=1e-6)
    slope = gx.grad(lambda theta: special.sph_harm_y(n, m, theta, 2.0).real.sum())(0.75)
    np.testing.assert_allclose(slope, slopes[:, 0].real.sum(), rtol=1e-5)


def test_whole_numbers_are_exact():
    np.testing.assert_array_equal(special.factorial(np.arange(8)), [1, 1, 2, 6, 24, 120, 720, 5040])
    np.testing.assert_array_equal(special.comb(np.array([0, 5]), np.array([0, 3]), repetition=True), [1, 35])
    np.testing.assert_allclose(special.bernoulli(12), scipy.special.bernoulli(12), rtol=1e-6)
    np.testing.assert_allclose(special.multigammaln(4.5, 3), scipy.special.multigammaln(4.5, 3), rtol=1e-6)


def test_the_lax_forms():
    a, x = np.float32([0.5, 3, 40]), np.float32([0.25, 5, 38])
    slope = exactly(lambda a, x: mpmath.diff(lambda a: CASES["gammainc"][0](a, x), a), columns_of([*zip(a, x)])).real
    density = x ** (a - 1.0).astype(float) * np.exp(-x.astype(float)) / scipy.special.gamma(a.astype(float))
    np.testing.assert_allclose(lax.igamma_grad_a(a, x), slope, rtol=1e-5)
    np.testing.assert_allclose(lax.random_gamma_grad(a, x), -slope / density, rtol=1e-5)
    np.testing.assert_allclose(lax.igamma(a, x) + lax.igammac(a, x), 1, rtol=1e-6)
    np.testing.assert_allclose(lax.betainc(2.0, 1.0, 0.5), 0.25)
    assert lax.igamma(np.float16(2), np.float16(1)).dtype == np.float16


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lax.igamma(1, 2), TypeError, "igamma needs real floats"),
        (lambda: special.dawsn(1j), ValueError, "dawsn does not support complex"),
        (lambda: special.polygamma(1.0, 2.0), ValueError, "integer type"),
        (lambda: special.zeta(2.0), NotImplementedError, "q=1"),
        (lambda: special.bernoulli(-1), ValueError, "non-negative"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
