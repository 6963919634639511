import numpy as np
import pytest
import scipy.stats

import gradix as gx
import gradix.numpy as gnp
import gradix_diffeq as dfx
from gradix.struct import EquinoxRuntimeError, filter_jit

KINDS = {dfx.BrownianIncrement: "W", dfx.SpaceTimeLevyArea: "WH", dfx.SpaceTimeTimeLevyArea: "WHK"}
every_kind = pytest.mark.parametrize("kind", KINDS, ids=KINDS.values())
SAMPLES = 20_000
KEY = gx.random.key(7)


def kernel(name, s, t, r):
    """An area over [s, t] is the integral of this against dW(r)."""
    u = (r - s) / (t - s)
    return {"W": np.ones_like(u), "H": 0.5 - u, "K": (u**2 - u) / 2 + 1 / 12}[name]


def covariance(variables):
    """By Itô's isometry, for triples (name, s, t)."""
    nodes, weights = np.polynomial.legendre.leggauss(3)

    def entry(a, b):
        start, end = max(a[1], b[1]), min(a[2], b[2])
        r = start + (end - start) * (nodes + 1) / 2
        return max(end - start, 0) / 2 * weights @ (kernel(*a, r) * kernel(*b, r))

    return np.array([[entry(a, b) for b in variables] for a in variables])


def assert_brownian(sample, intervals, names):
    """Whitened by the true covariance, the samples must be independent standard normals."""
    intervals = np.float32(intervals)
    increments = [sample(s, t) for s, t in intervals]
    values = np.array([getattr(increment, name) for increment in increments for name in names], np.float64)
    factor = np.linalg.cholesky(covariance([(name, s, t) for s, t in intervals.tolist() for name in names]))
    white = np.linalg.solve(factor, values)
    np.testing.assert_allclose(white @ white.T / SAMPLES, np.eye(len(white)), atol=6 / np.sqrt(SAMPLES))
    assert min(scipy.stats.kstest(row, "norm").pvalue for row in white) > 1e-5
    for lag in 1, 2, SAMPLES // 2:
        assert np.abs(white @ np.roll(white, lag, axis=1).T).max() < 6.5 * np.sqrt(SAMPLES)


@every_kind
@pytest.mark.parametrize(
    "intervals",
    [
        [(-1, 3), (-1, 0.1), (-0.3, 1.7), (1.7, 1.8), (2.0, 2.5)],
        [(0.51, 0.52), (0.515, 0.53), (0.5, 0.56), (0.49, 0.505), (0.5625, 0.5627)],
    ],
    ids=["longer than tol", "shorter than tol"],
)
def test_tree_has_the_joint_law_of_brownian_motion(kind, intervals):
    tree = dfx.VirtualBrownianTree(-1.0, 3.0, 0.07, (SAMPLES,), KEY, kind)
    assert_brownian(lambda s, t: tree.evaluate(s, t, use_levy=True), intervals, KINDS[kind])


def test_trees_of_neighbouring_seeds_are_independent_at_every_scale():
    @gx.jit
    def sample(s, t):
        def one(seed):
            tree = dfx.VirtualBrownianTree(0, 1, 0.01, (), gx.random.PRNGKey(seed), dfx.SpaceTimeTimeLevyArea)
            return tree.evaluate(s, t, use_levy=True)

        return gx.vmap(one)(gnp.arange(SAMPLES))

    assert_brownian(sample, [(0.1, 0.9), (0.3, 0.301), (0.7, 0.700001), (1e-20, 3e-20)], "WHK")


@every_kind
def test_unsafe_path_has_the_law_on_separate_intervals(kind):
    path = dfx.UnsafeBrownianPath((SAMPLES,), KEY, kind)
    assert_brownian(lambda s, t: path.evaluate(s, t, use_levy=True), [(-1, 0), (0, 1), (1, 1.25)], KINDS[kind])
    np.testing.assert_array_equal(path.evaluate(0.5), path.evaluate(0, 0.5))


@every_kind
def test_increments_add_up_by_chens_relation(kind):
    rng = np.random.default_rng(0)
    times = rng.uniform(0, 1, (200, 1)) + np.sort(rng.uniform(size=(200, 3))) * np.logspace(-6, 0, 200)[:, None]
    with gx.enable_x64(True):
        tree = dfx.VirtualBrownianTree(0, 2, 1e-2, (), KEY, kind)
        over = gx.vmap(lambda s, t: tree.evaluate(s, t, use_levy=True))
        first, second, whole = (
            gx.tree.map(np.asarray, over(times[:, i], times[:, j])) for i, j in [(0, 1), (1, 2), (0, 2)]
        )

    def moments(x):
        """The integrals of 1, (t - r) and (t - r)² / 2 against dW(r) over [s, t]."""
        w, h, k = (getattr(x, name, 0) for name in "WHK")
        return w, x.dt * (w / 2 + h), x.dt**2 * (w / 6 + h / 2 + k)

    a, b, h = moments(first), moments(second), second.dt
    expected = a[0] + b[0], a[1] + h * a[0] + b[1], a[2] + h * a[1] + h**2 / 2 * a[0] + b[2]
    for power in range(len(KINDS[kind])):
        np.testing.assert_allclose((moments(whole)[power] - expected[power]) / whole.dt ** (power + 0.5), 0, atol=1e-12)


def test_a_key_gives_one_path_however_it_is_asked():
    make = lambda key: dfx.VirtualBrownianTree(1, 4, 1e-3, (3,), key, dfx.SpaceTimeTimeLevyArea)
    tree, times = make(KEY), np.float32([1, 1.3, 2.5, 4])
    values = np.array([tree.evaluate(t) for t in times])
    np.testing.assert_array_equal(values[0], 0)
    np.testing.assert_array_equal(tree.evaluate(2.2, 2.2), 0)
    np.testing.assert_allclose(gx.vmap(make(gx.random.PRNGKey(7)).evaluate)(times[::-1])[::-1], values, atol=2e-6)
    np.testing.assert_allclose(tree.evaluate(1.3, 2.5), values[2] - values[1], atol=2e-6)
    assert not np.allclose(make(gx.random.key(8)).evaluate(4.0), values[3], atol=0.01)

    forward, backward = tree.evaluate(1.5, 2.0, use_levy=True), tree.evaluate(2.0, 1.5, use_levy=True)
    assert (forward.dt, backward.dt) == (0.5, -0.5)
    np.testing.assert_array_equal([backward.W, backward.H, backward.K], [-forward.W, forward.H, -forward.K])


@pytest.mark.parametrize("make", [lambda *rest: dfx.VirtualBrownianTree(0, 4, 0.1, *rest), dfx.UnsafeBrownianPath])
def test_shapes_may_be_pytrees_of_any_inexact_dtype(make):
    dtypes = {"half": gnp.float16, "single": gnp.float32, "complex": gnp.complex64}
    shape = {name: gx.ShapeDtypeStruct((50, 40), dtype) for name, dtype in dtypes.items()}
    path = make((shape, gx.ShapeDtypeStruct((0,), gnp.float32)), KEY, dfx.SpaceTimeLevyArea)
    increment = path.evaluate(1, 3, use_levy=True)
    assert path.shape[0] == shape
    assert increment.H[1].shape == (0,)
    for name, w in increment.W[0].items():
        assert (w.shape, w.dtype, increment.dt[0][name]) == ((50, 40), dtypes[name], 2)
        assert np.var(np.asarray(w, complex)) == pytest.approx(2, rel=0.15)
    assert abs(np.corrcoef(increment.W[0]["half"].ravel(), increment.W[0]["single"].ravel())[0, 1]) < 0.1


@pytest.mark.parametrize("jit", [gx.jit, filter_jit])
def test_array_integers_in_a_shape_are_plain_integers(jit):
    traces = []

    @jit
    def sample(path):
        traces.append(path)
        return path.evaluate(0.25, 0.75)

    expected = dfx.VirtualBrownianTree(0.0, 1.0, 0.01, (2,), KEY).evaluate(0.25, 0.75)
    for shape in (gnp.int32(2),), (np.int64(2),), (gnp.array(2),), gx.ShapeDtypeStruct((gnp.int32(2),), gnp.float32):
        np.testing.assert_allclose(sample(dfx.VirtualBrownianTree(0.0, 1.0, 0.01, shape, KEY)), expected, atol=1e-6)
    assert len(traces) == 1


def test_bad_arguments_are_named():
    with pytest.raises(EquinoxRuntimeError, match="t0 < t1"):
        dfx.VirtualBrownianTree(1, 1, 0.1, (), KEY)
    with pytest.raises(ValueError, match="floating-point"):
        dfx.UnsafeBrownianPath(gx.ShapeDtypeStruct((), gnp.int32), KEY)
    with pytest.raises(ValueError, match="`levy_area` must be"):
        dfx.UnsafeBrownianPath((), KEY, "space-time")
    tree = dfx.VirtualBrownianTree(0, 1, 0.1, (), KEY)
    with pytest.raises(EquinoxRuntimeError, match="asked for those from 0.5 to 1.5"):
        tree.evaluate(0.5, 1.5)
    with pytest.raises(ValueError, match="scalar times"):
        tree.evaluate(gnp.ones(2))
    with pytest.raises(NotImplementedError, match="no derivative"):
        tree.derivative(0.5)
    assert np.isnan(tree.evaluate(0.5, np.nan))
