"""`gradix.numpy` against NumPy: each case is one expression, run by both with the module as its argument."""

import inspect

import mpmath
import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix._tracing.core import reference_evaluation

RNG = np.random.default_rng(0)
DATA = {
    "v": np.array([-1.5, 0.5, 0.0, 2.5, 1.25]),
    "n": np.array([1.0, np.nan, -np.inf, -0.0, 2.0, np.inf, 1.0]),
    "i": np.array([-3, 1, 0, 5, 4, 1]),
    "k": np.array([2, 0, 2]),
    "u": np.array([3, 200, 0, 1, 9], np.uint8),
    "c": np.array([1 + 2j, -1j, 0.5, 2 - 1j, -3 + 1j]),
    "m": RNG.normal(size=(3, 4)),
    "t": RNG.normal(size=(2, 3, 4)),
}
UNARY = """abs arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil cos cosh deg2rad exp exp2 expm1 fabs floor frexp
    imag isfinite isinf isnan isneginf isposinf log log10 log1p log2 logical_not modf nan_to_num negative rad2deg
    reciprocal rint round sign signbit sin sinh sqrt square tan tanh trunc"""
BINARY = """add arctan2 copysign divide equal fmax fmin fmod greater heaviside hypot isclose less_equal logaddexp
    logaddexp2 logical_and logical_xor maximum minimum multiply nextafter not_equal power remainder subtract"""
INTEGER_BINARY = "bitwise_and bitwise_or bitwise_xor divmod floor_divide fmod gcd lcm remainder"
REDUCTIONS = """all any argmax argmin count_nonzero cumprod cumsum max mean median min nanargmax nanargmin nancumprod
    nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd nansum nanvar prod ptp std sum var"""
PAD_MODES = "constant edge wrap reflect symmetric maximum minimum mean median linear_ramp"
QUANTILE_METHODS = "linear lower higher midpoint nearest inverted_cdf"

TRACEABLE = [
    lambda xp: [xp.arange(10, 1, -3), xp.arange(0.5, 3), xp.eye(3, 4, 1), xp.tri(3, k=-1), xp.indices((2, 3))],
    lambda xp, v: [xp.linspace(v, 2, 4, axis=1), xp.linspace(0, 10, 5, dtype=int), xp.linspace(0, 1, 4, False, True)],
    lambda xp: [xp.logspace(0, 2, 3), xp.geomspace(-1, -8, 4), xp.mgrid[0:2, 0:1:3j], xp.ogrid[0:2, 1:4]],
    lambda xp, v, k: [xp.meshgrid(v, k), xp.ix_(k, k), xp.r_[1:4, 0, v], xp.c_[v, v], xp.r_["0,2", v, v]],
    lambda xp, v, k: [xp.array([[v[0], 1], [2, k[0]]]), xp.full((2, 5), v), xp.full_like(k, 2.7)],
    lambda xp, t: [t.reshape(-1, 2), t.reshape((4, 6), order="F"), t.T, t.mT, xp.moveaxis(t, (0, 1), (-1, 0))],
    lambda xp, t: [xp.rollaxis(t, 2, 1), xp.expand_dims(t, (0, -1)), xp.flip(t, (0, 2)), xp.atleast_3d(t[0, 0])],
    lambda xp, m, k: [[xp.rot90(m, n) for n in range(4)], xp.roll(m, (1, -6), (0, 1)), xp.roll(m, k[0])],
    lambda xp, m: [xp.tile(m, (2, 1, 2)), xp.repeat(m, 2, 0), xp.repeat(m, np.array([0, 2, 1]), 0), xp.resize(m, 25)],
    lambda xp, m, v: [xp.block([[m, m], [m, m]]), xp.hstack([v, v]), xp.dstack([m, m]), xp.column_stack([v, v])],
    lambda xp, m, v: [xp.split(m, 2, 1), xp.split(v, [1, 3, 9]), xp.array_split(v, 3), xp.unstack(m, axis=1)],
    lambda xp, m: [xp.pad(m, ((2, 7), (9, 1)), mode) for mode in PAD_MODES.split()],
    lambda xp, v: [xp.pad(v, 11, mode, reflect_type="odd") for mode in ("reflect", "symmetric")],
    lambda xp, m: [xp.pad(m, 1, constant_values=((1, 2), (3, 4))), xp.pad(m, 2, "mean", stat_length=2)],
    lambda xp, t: [t.sum((0, 2), keepdims=True), t.max(1, where=t > 0, initial=0.1), t.var(1, ddof=1), t[:0].sum(0)],
    lambda xp, m, v: [xp.average(m, 1, v[:4] ** 2, True), xp.cumulative_sum(m, axis=1, include_initial=True)],
    lambda xp, v, i: [xp.clip(i, 0, 1.5), xp.select([v > 1, v > 0], [v, -v], 9), v // 0.75, v**-2, i**3, 2 ** abs(i)],
    lambda xp, v: [xp.round(v * 1.234, 2), xp.round(v * 100, -1), xp.sinc(v / 9), xp.i0(v * 20), xp.spacing(v)],
    lambda xp, c: [abs(c), xp.angle(c), xp.var(c), xp.vdot(c, c), xp.sort(c), c.view(np.float64), xp.isreal(c)],
    lambda xp, m: [xp.quantile(m, np.array([0, 0.3, 0.5, 1]), 1, method=name) for name in QUANTILE_METHODS.split()],
    lambda xp, t, v: [xp.percentile(t, 30, (0, 2)), xp.quantile(v, 0.4, method="inverted_cdf", weights=abs(v))],
    lambda xp, n, t, i: [xp.sort(n), xp.argsort(n, stable=True), xp.sort(t, 1), xp.lexsort([i, i % 2])],
    lambda xp, n: [xp.searchsorted(xp.sort(n)[:size], n, side) for side in ("left", "right") for size in range(8)],
    lambda xp, v, i: [xp.digitize(v, i[::-2][:2]), xp.isin(i, i[:2]), xp.isin(i, xp.arange(99))],
    lambda xp, i: xp.unravel_index(abs(i), (2, 4)),
    lambda xp, v, m: [xp.histogram(v, 3), xp.histogram(v, 2, (0, 2), weights=v), xp.histogramdd(m.T, 2, density=True)],
    lambda xp, m, v, u: [xp.cov(m), xp.cov(v, v**2, fweights=u, aweights=abs(v)), xp.corrcoef(m, rowvar=False)],
    lambda xp, v: [xp.interp(v, xp.arange(3), v[:3], right=7), xp.interp(v * 3, xp.arange(3), v[:3], period=4)],
    lambda xp, m, v: [xp.diff(m, 2, 1, 0), xp.ediff1d(m, 1, v), xp.trapezoid(m, v[:3], axis=0), xp.unwrap(v * 5)],
    lambda xp, m, v: [xp.gradient(m, 2.0), xp.gradient(v, xp.arange(5) ** 2, edge_order=2)],
    lambda xp, c: [
        function(c[:a], c[-b:], mode)
        for function in (xp.convolve, xp.correlate)
        for a, b in ((5, 2), (2, 5), (4, 4))
        for mode in ("full", "same", "valid")
    ],
    lambda xp: [xp.bartlett(6), xp.blackman(7), xp.hamming(1), xp.hanning(4), xp.kaiser(5, 3.0)],
    lambda xp, v, m, k: [xp.polyval(v, m), xp.polyval(xp.ones(30), v / 4), xp.polysub(k, v), xp.polymul(v, k)],
    lambda xp, v: [xp.polydiv(v, v[:2])[0], xp.polyint(v, 2, v[:2]), xp.polyder(v, 2), xp.poly(v), xp.vander(v, 3)],
    lambda xp, t, u: [xp.packbits(t > 0, 1), xp.unpackbits(u, count=-3, bitorder="little")],
    lambda xp, u, i: [xp.bitwise_count(i), u >> 2, i >> 1, i << 3, ~u],
    lambda xp, t, m, v: [t @ m.T, t[:, None] @ t.mT, v @ v, v[:3] @ t, t @ v[:4], xp.dot(t, t.mT), xp.inner(t, m)],
    lambda xp, t, m, k: [xp.tensordot(t, t, ([0, 2], [0, 2])), xp.vecdot(t, m, axis=-2), xp.kron(m, k), xp.outer(m, k)],
    lambda xp, t, m, v: [xp.cross(m, m**2, axis=0), xp.trace(t, 1, 1, 2), xp.diagonal(t, -1, 2, 0), xp.diag(v, -2)],
    lambda xp, t: [xp.tril(t, 1), xp.triu(t > 0), xp.triu_indices(3, 1, 4)],
    lambda xp, t, m: [xp.einsum("ii", m[:, :3]), xp.einsum("...j,ij", t, m), xp.einsum("bij,bkj->kib", t, t)],
    lambda xp, m, v, k: [xp.einsum("ij,ij->j", m, m[:1]), xp.einsum("i,jl,j,i->lj", v, m, k, v), xp.einsum(m, [1, 0])],
    lambda xp, m, v, k: [xp.subtract.reduce(m, 1), xp.logaddexp.accumulate(v), xp.add.reduceat(v, k)],
    lambda xp, v, k: [xp.maximum.outer(v, k), xp.multiply.accumulate(v)],
    lambda xp, u: [xp.add.reduce(u), xp.bitwise_and.reduce(u), xp.logical_xor.accumulate(u > 1)],
    lambda xp, t, m: xp.vectorize(lambda a, b: a @ b, signature="(m,n),(n)->(m)")(t, m[:, None]),
    lambda xp, t: [xp.apply_along_axis(lambda x: xp.outer(x, x), 1, t), xp.apply_over_axes(xp.sum, t, [0, 2])],
    lambda xp, v: [xp.piecewise(v, [v < 0, v > 1], [lambda x: -x, 5, xp.exp]), xp.fromfunction(xp.subtract, (2, 3))],
    lambda xp, m, v, k: [xp.insert(m, 1, v[:3], 1), xp.insert(v, k, v[:3]), xp.delete(m, slice(1, 3), 1)],
    lambda xp, t, k: [xp.take(t, k, 1), xp.take(t, k - 30, mode="wrap"), xp.take_along_axis(t, k[None, :, None], 2)],
    lambda xp, m, k: [xp.take_along_axis(m, m.argsort(0), 0), xp.take_along_axis(m[:1], k[:, None], 1)],
]  # fmt: skip
# The shapes of these results depend on the data.
EAGER_ONLY = [
    lambda xp, m, k: [xp.nonzero(m > 0), xp.argwhere(m > 0), xp.where(k), xp.extract(m > 0, m), xp.compress(k, m, 1)],
    lambda xp, i, n, m: [xp.unique(i, True, True, True), xp.unique(n.repeat(2)), xp.unique(m > 0, True, True, True, 1)],
    lambda xp, i, k: [xp.union1d(i, k), xp.intersect1d(i, k + 1, False, True), xp.setdiff1d(i, k), xp.setxor1d(i, k)],
    lambda xp, k, v: [xp.bincount(k, v[:3], 5), xp.trim_zeros(k - 2), xp.delete(v, k), xp.choose(k, [v[:3], 1, k])],
    lambda xp, k: [xp.ravel_multi_index((k, k), (3, 4), order="F"), xp.mask_indices(3, xp.triu, 1)],
]  # fmt: skip


@pytest.fixture(autouse=True)
def double_precision():
    with gx.enable_x64(True), np.errstate(all="ignore"):
        yield


def assert_same(actual, expected):
    actual, expected = gx.tree.leaves(actual), gx.tree.leaves(expected)
    assert len(actual) == len(expected)
    for got, want in zip(actual, expected):
        assert got.shape == np.shape(want)
        np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-14)


def check(case, traced=True):
    inputs = [DATA[name] for name in list(inspect.signature(case).parameters)[1:]]
    expected, arrays = case(np, *inputs), list(map(gnp.asarray, inputs))
    with reference_evaluation():
        assert_same(case(gnp, *arrays), expected)
        if traced:
            assert_same(gx.jit(lambda *xs: case(gnp, *xs))(*arrays), expected)


def line_of(case):
    return f"line{case.__code__.co_firstlineno}"


@pytest.mark.parametrize("case", TRACEABLE, ids=line_of)
def test_matches_numpy_eagerly_and_traced(case):
    check(case)


@pytest.mark.parametrize("case", EAGER_ONLY, ids=line_of)
def test_matches_numpy_eagerly(case):
    check(case, traced=False)


@pytest.mark.parametrize("name", UNARY.split())
def test_unary_function(name):
    check(lambda xp, v, n: [getattr(xp, name)(x) for x in (v, n)])


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_function_on_every_pair_of_special_values(name):
    check(lambda xp, v, n: [getattr(xp, name)(x[:, None], x) for x in (v, n)])


@pytest.mark.parametrize("name", INTEGER_BINARY.split())
def test_integer_function_on_every_pair_of_signs(name):
    check(lambda xp, i: [getattr(xp, name)(i[:, None], y) for y in (2 * i - 1, 3, -3)])


@pytest.mark.parametrize("name", REDUCTIONS.split())
def test_reduction(name):
    check(lambda xp, t, n, i: [getattr(xp, name)(*args) for args in ((t,), (t, 1), (t, -1), (n[:5],), (i,))])


def test_size_fixes_the_shape_of_a_traced_search():
    def search(i):
        return (
            gnp.nonzero(i > 1, size=3, fill_value=-1),
            gnp.unique(i, return_counts=True, size=7),
            gnp.extract(i < 1, i, size=1),
            gnp.bincount(abs(i), length=4),
            gnp.repeat(i[:3], i[3:] - 1, total_repeat_length=8),
        )

    expected = [3, 4, -1], [-3, 0, 1, 4, 5, -3, -3], [1, 1, 2, 1, 1, 0, 0], [-3], [1, 2, 0, 1], [-3] * 4 + [1] * 3 + [0]
    with reference_evaluation():
        assert_same(gx.jit(search)(DATA["i"]), list(map(np.array, expected)))
        with pytest.raises(gx.errors.ConcretizationTypeError, match="without `size`"):
            gx.jit(gnp.unique)(DATA["i"])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_ldexp_and_frexp_are_exact_over_the_whole_range(dtype):
    info = np.finfo(dtype)
    x = np.array([0, info.smallest_subnormal, info.tiny, -0.75, 1 + info.eps, info.max, np.inf], dtype)
    exponents = np.arange(-2200, 2200, dtype=np.int32)[:, None]
    np.testing.assert_array_equal(gnp.ldexp(x, exponents), np.ldexp(x, exponents), strict=True)
    for got, want in zip(gnp.frexp(x), np.frexp(x)):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    ("function", "exact", "x"),
    [
        *[(lambda x: gnp.logaddexp(x, 0.0), lambda x: mpmath.log1p(mpmath.exp(x)), x) for x in (-40.0, 0.0, 40.0)],
        *[(gnp.sinc, mpmath.sincpi, x) for x in (0.0, 1e-4, 0.15, 0.17)],
        *[(gnp.i0, lambda x: mpmath.besseli(0, x), x) for x in (0.0, -3.0, 25.0)],
        (lambda x: gnp.hypot(x, 2.0), lambda x: mpmath.hypot(x, 2), 2.0),
        (lambda x: gnp.ldexp(x, 3), lambda x: 8 * x, 0.0),
    ],
)
def test_first_and_second_derivatives_at_awkward_points(function, exact, x):
    with mpmath.workdps(60), reference_evaluation():
        for order in (1, 2):
            function = gx.grad(function)
            np.testing.assert_allclose(function(x), float(mpmath.diff(exact, x, order)), rtol=1e-11, atol=1e-40)
