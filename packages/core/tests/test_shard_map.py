"""shard_map, pmap and the collectives, against NumPy on the stacked shards."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradix as gx
import gradix.numpy as gnp
from gradix import P, lax
from gradix._tracing.core import reference_evaluation
from gradix.sharding import Mesh, NamedSharding

pytestmark = pytest.mark.usefixtures("eight_devices")

RNG = np.random.default_rng(0)
STACK = RNG.integers(-9, 9, (4, 4, 8)).astype(np.float32)  # One [4, 8] part for each of four devices.
X, W = RNG.normal(size=(8, 6)).astype(np.float32), RNG.normal(size=(6, 4)).astype(np.float32)
GROUPS = [[3, 0], [1, 2]]
MATES = np.array([[3, 0], [1, 2], [1, 2], [3, 0]])
RANKS = [1, 0, 1, 0]


def line(size=4):
    return Mesh(gx.devices()[:size], ("i",))


def grid():
    return Mesh(np.reshape(gx.devices(), (4, 2)), ("x", "y"))


def everyone(x):
    return np.stack([x] * 4)


# Each is a function of one part and of the axis, and what it does to the stack of all parts.
COLLECTIVES = {
    "psum": (lax.psum, lambda s: everyone(s.sum(0))),
    "psum over a dimension too": (lambda x, a: lax.psum(x, (*np.atleast_1d(a), -1)), lambda s: everyone(s.sum((0, 2)))),
    "pmean": (lax.pmean, lambda s: everyone(s.mean(0))),
    "all_gather": (lambda x, a: lax.all_gather(x, a, axis=1), lambda s: everyone(s.swapaxes(0, 1))),
    "all_gather tiled": (lambda x, a: lax.all_gather(x, a, axis=-1, tiled=True), lambda s: everyone(np.hstack(s))),
    "all_gather invarying": (lambda x, a: lax.all_gather(x, a, to="invarying"), everyone),
    "psum_scatter": (lax.psum_scatter, lambda s: s.sum(0)),
    "psum_scatter tiled": (
        lambda x, a: lax.psum_scatter(x, a, scatter_dimension=1, tiled=True),
        lambda s: np.stack(np.hsplit(s.sum(0), 4)),
    ),
    "all_to_all": (lambda x, a: lax.all_to_all(x, a, 0, 1), lambda s: s.transpose(1, 2, 0)),
    "all_to_all tiled": (
        lambda x, a: lax.all_to_all(x, a, 1, 0, tiled=True),
        lambda s: np.stack(np.hsplit(np.vstack(s), 4)),
    ),
    "pswapaxes": (lambda x, a: lax.pswapaxes(x, a, 0), lambda s: s.swapaxes(0, 1)),
    "ppermute": (
        lambda x, a: lax.ppermute(x, a, [(0, 1), (1, 3), (3, 2)]),
        lambda s: np.stack([0 * s[0], s[0], s[3], s[1]]),
    ),
    "pshuffle": (lambda x, a: lax.pshuffle(x, a, [2, 0, 3, 1]), lambda s: s[[2, 0, 3, 1]]),
    "pbroadcast": (lambda x, a: lax.pbroadcast(x, a, 2), lambda s: everyone(s[2])),
    "axis_index": (lambda x, a: x * lax.axis_index(a), lambda s: s * np.arange(4)[:, None, None]),
    "psum in groups": (lambda x, a: lax.psum(x, a, axis_index_groups=GROUPS), lambda s: s[MATES].sum(1)),
    "all_gather in groups": (lambda x, a: lax.all_gather(x, a, axis_index_groups=GROUPS), lambda s: s[MATES]),
    "psum_scatter in groups": (
        lambda x, a: lax.psum_scatter(x, a, axis_index_groups=GROUPS, tiled=True),
        lambda s: s[MATES].sum(1).reshape(4, 2, 2, 8)[range(4), RANKS],
    ),
    "all_to_all in groups": (
        lambda x, a: lax.all_to_all(x[:2], a, 0, 0, axis_index_groups=GROUPS),
        lambda s: s[MATES][range(4), :, RANKS],
    ),
}


def over_mesh(f, shape, **options):
    names = ("i", "j")[: len(shape)]
    mesh = Mesh(np.reshape(gx.devices()[:4], shape), names)
    return gx.shard_map(lambda x: f(x[0], names)[None], mesh=mesh, in_specs=P(names), out_specs=P(names), **options)


MAPS = {
    "vmap": lambda f: gx.vmap(lambda x: f(x, "i"), axis_name="i"),
    "shard_map": lambda f: over_mesh(f, (4,)),
    "unchecked": lambda f: over_mesh(f, (4,), check_vma=False),
    "two axes": lambda f: over_mesh(f, (2, 2)),
}


@pytest.mark.parametrize("mapping", MAPS)
@pytest.mark.parametrize("name", COLLECTIVES)
def test_a_collective_with_its_transpose_and_under_vmap(name, mapping):
    collective, expected = COLLECTIVES[name]
    mapped = MAPS[mapping](collective)
    result, pull_back = gx.vjp(mapped, STACK)
    assert_array_equal(result, expected(STACK))
    cotangent, direction = RNG.integers(-9, 9, result.shape).astype(np.float32), RNG.permuted(STACK)
    assert np.vdot(pull_back(cotangent)[0], direction) == np.vdot(cotangent, expected(direction))
    both = gx.vmap(mapped, 1)(np.stack([STACK, direction], 1))
    assert_array_equal(both, [expected(STACK), expected(direction)])


def test_collectives_compile_into_one_call_and_run_in_loops():
    def all_of_them(x):
        step = lambda count, _: (count + 1, [collective(x, "i") for collective, _ in COLLECTIVES.values()])
        return [y[1] for y in lax.scan(step, 0, length=2)[1]], lax.pmax(x, "i"), lax.pmin(x, "i")

    results, high, low = gx.pmap(all_of_them, "i")(STACK)
    for result, (_, expected) in zip(results, COLLECTIVES.values(), strict=True):
        assert_array_equal(result, expected(STACK))
    assert_array_equal([high, low], [everyone(STACK.max(0)), everyone(STACK.min(0))])


def test_a_ring_multiplies_matrices():
    @gx.shard_map(mesh=line(), in_specs=(P("i"), P(None, "i")), out_specs=P(None, "i"))
    def ring(rows, columns):
        def step(k, state):
            product, rows = state
            start = (lax.axis_index("i") + k) % 4 * 2
            product = lax.dynamic_update_slice(product, rows @ columns, (start, 0))
            return product, lax.ppermute(rows, "i", [(j, (j - 1) % 4) for j in range(4)])

        return lax.fori_loop(0, 4, step, (gnp.zeros((8, 1)), rows))[0]

    value, slopes = gx.jit(gx.value_and_grad(lambda x, w: (ring(x, w) ** 2).sum() / 2, (0, 1)))(X, W)
    assert_allclose(value, ((X @ W) ** 2).sum() / 2, rtol=1e-5)
    assert_allclose(slopes[0], X @ W @ W.T, atol=1e-4)
    assert_allclose(slopes[1], X.T @ X @ W, atol=1e-4)


def test_devices_that_part_ways_do_not_hang():
    def count_down(x):
        own = lax.while_loop(lambda s: s[0] > 0, lambda s: (s[0] - 1, s[1] + 1), (x, 0))[1]
        together = lax.while_loop(lambda s: lax.pmax(s[0], "i") > 0, lambda s: (s[0] - 1, s[1] + 1), (x, 0))[1]
        return own, together, lax.cond(x > 1, lambda: lax.psum(x, "i"), lambda: -x)

    assert_array_equal(gx.pmap(count_down, "i")(np.arange(4)), [[0, 1, 2, 3], [3] * 4, [0, -1, 6, 6]])


def ragged_by_loops(operand, output, input_offsets, send_sizes, output_offsets):
    result = output.copy()
    for sender, k in np.ndindex(send_sizes.shape):
        size, start, target = send_sizes[sender, k], input_offsets[sender, k], output_offsets[sender, k]
        result[k * len(operand) // send_sizes.shape[1], target : target + size] = operand[sender, start : start + size]
    return result


@pytest.mark.parametrize(("devices", "runs"), [(1, 1), (1, 2), (2, 2), (4, 1)])
def test_ragged_all_to_all(devices, runs):
    sizes = RNG.integers(0, 3, (devices, devices * runs))
    arriving = sizes.reshape(devices, devices, runs).swapaxes(0, 1).reshape(devices, -1)
    targets = (arriving.cumsum(1) - arriving + 1).reshape(devices, devices, runs).swapaxes(0, 1).reshape(devices, -1)
    vectors = sizes.cumsum(1) - sizes, sizes, targets
    operand, output, weights = (RNG.integers(-9, 9, (devices, n, 2)).astype(np.float32) for n in (8, 10, 10))
    expected = ragged_by_loops(operand, output, *vectors)
    for mapping in gx.pmap, gx.vmap:
        exchange = mapping(functools.partial(lax.ragged_all_to_all, axis_name="i"), axis_name="i")
        result, pull_back = gx.vjp(lambda x, y, f=exchange: f(x, y, *vectors, arriving), operand, output)
        assert_array_equal(result, expected)
        assert sum(map(np.vdot, pull_back(weights), (operand, output))) == np.vdot(weights, expected)


def loss(w, x):
    return gnp.tanh(x @ w).sum() + (w**2).sum()


SLOPE = X.T @ (1 - np.tanh(X @ W) ** 2) + 2 * W


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("wrap", [lambda f: f, gx.jit, gx.checkpoint], ids=["plain", "jit", "checkpoint"])
def test_the_gradient_through_shared_arguments_and_results(check_vma, wrap):
    def mapped(w, x):
        def local(x, v):  # It closes over one copy of the weights, and is given another.
            return lax.psum(wrap(lambda: gnp.tanh(x @ w).sum())(), "x") + (v**2).sum()

        return gx.shard_map(local, mesh=grid(), in_specs=(P("x"), P()), out_specs=P(), check_vma=check_vma)(x, w)

    assert_allclose(gx.grad(mapped)(W, X), SLOPE, atol=1e-5)
    curvature = lambda f: gx.grad(lambda w: gnp.vdot(gx.grad(f)(w, X), W))(W)
    assert_allclose(curvature(mapped), curvature(loss), atol=1e-4)


@gx.custom_vjp
def product(x, w):
    return x @ w


product.defvjp(lambda x, w: (x @ w, (x, w)), lambda saved, g: (g @ saved[1].T, saved[0].T @ g))

LOCAL_LOSSES = {
    "plain": lambda w, x: gnp.tanh(x @ w).sum(),
    "jit": gx.jit(lambda w, x: gnp.tanh(x @ w).sum()),
    "scan": lambda w, x: lax.scan(lambda total, row: (total + gnp.tanh(row @ w).sum(), None), 0.0, x)[0],
    "cond": lambda w, x: lax.cond(x[0, 0] > 0, lambda: gnp.tanh(x @ w).sum(), lambda: -gnp.tanh(-x @ w).sum()),
    "vmap": lambda w, x: gx.vmap(lambda row: gnp.tanh(row @ w).sum())(x).sum(),
    "custom_vjp": lambda w, x: gnp.tanh(product(x, w)).sum(),
}


@pytest.mark.parametrize("name", LOCAL_LOSSES)
def test_inside_a_checked_map_the_gradient_of_a_shared_value_is_summed(name):
    local = LOCAL_LOSSES[name]

    @gx.shard_map(mesh=line(), in_specs=(P(), P("i")), out_specs=(P(), P(), P("i")))
    def slopes(w, x):
        of_total = gx.grad(lambda w: lax.psum(local(w, x), "i") + (w**2).sum())(w)
        return of_total, gx.grad(local)(w, x), gx.grad(local)(lax.pcast(w, "i", to="varying"), x)[None]

    of_total, summed, own = slopes(W, X)
    assert_allclose([of_total, summed + 2 * W, own.sum(0) + 2 * W], [SLOPE] * 3, atol=1e-5)
    assert_allclose(own[0], X[:2].T @ (1 - np.tanh(X[:2] @ W) ** 2), atol=1e-5)


def test_unchecked_each_device_differentiates_its_own_copy():
    def slopes(w, x):
        return gx.grad(lambda w: w * x[0])(w)[None], gx.grad(lambda w: lax.psum(w * x[0], "i"))(w)[None]

    mapped = gx.shard_map(slopes, mesh=line(), in_specs=(P(), P("i")), out_specs=P("i"), check_vma=False)
    assert_array_equal(mapped(1.0, gnp.arange(4.0)), [[0, 1, 2, 3], [0, 4, 8, 12]])


def test_types_say_where_a_value_varies():
    @gx.shard_map(mesh=grid(), in_specs=(P("x"), P("y")), out_specs=P())
    def f(a, b):
        values = a, a.sum() * b, lax.psum(a.sum() * b, "x"), gnp.zeros_like(a), gnp.ones(2), lax.axis_index("y")
        assert [set(gx.typeof(v).vma) for v in values] == [{"x"}, {"x", "y"}, {"y"}, {"x"}, set(), {"y"}]
        assert str(gx.typeof(a)) == "float32[2,6]{V:x}" and gx.sharding.get_abstract_mesh().manual_axes == ("x", "y")
        return lax.psum(1, ("x", "y"))

    assert f(X, W) == 8


def test_maps_over_some_axes_nest_and_leave_the_rest_to_the_compiler():
    mesh = grid()

    def inner(x):
        assert x.shape == (2, 3)
        return lax.psum(x, "y")

    def outer(x):
        assert x.shape == (2, 6)
        halves = gx.shard_map(inner, in_specs=P(None, "y"), out_specs=P(), axis_names={"y"})(x)
        return x * lax.axis_index("x"), lax.psum(halves, "x")

    mapped = gx.shard_map(outer, mesh=mesh, in_specs=P("x"), out_specs=(P("x"), P()), axis_names={"x"})
    scaled, total = mapped(gx.device_put(X, NamedSharding(mesh, P("x", "y"))))
    assert scaled.sharding.spec == P("x", "y")
    assert_allclose(scaled, X * np.repeat(range(4), 2)[:, None])
    assert_allclose(total, X.reshape(4, 2, 2, 3).sum((0, 2)), atol=1e-5)
    assert_array_equal(gx.grad(lambda x: mapped(x)[1].sum())(X), np.ones_like(X))
    with reference_evaluation():
        assert_allclose(mapped(X)[1], total, atol=1e-5)


def test_vmap_can_give_its_axis_to_the_mesh():
    def total(row):
        return lax.psum(row.sum(), "y")

    mapped = gx.shard_map(total, mesh=grid(), in_specs=P("y"), out_specs=P())
    result = gx.vmap(mapped, spmd_axis_name="x")(X)
    assert result.addressable_shards[0].data.shape == (2,)
    assert_allclose(result, X.sum(1), atol=1e-6)
    assert_array_equal(gx.grad(lambda x: gx.vmap(mapped, spmd_axis_name="x")(x) @ X[:, 0])(X), X[:, [0] * 6])
    with pytest.raises(ValueError, match="cannot appear"):
        gx.vmap(mapped, spmd_axis_name="y")(X)


def test_each_device_makes_its_own_callback():
    seen = []

    def f(x, note):
        gx.debug.callback(lambda: seen.append(note))
        gx.debug.callback(lambda x: seen.append(int(x[0])), x)

    gx.shard_map(f, mesh=line(2), in_specs=(P("i"), None), out_specs=None)(gnp.array([5, 7]), "hello")
    assert seen == ["hello", "hello", 5, 7]


def test_a_device_writes_its_part_of_a_reference():
    def add_position(part):
        part[...] += lax.axis_index("i")

    ref = gx.new_ref(gnp.ones(4))
    gx.shard_map(add_position, mesh=line(), in_specs=P("i"), out_specs=None)(ref)
    assert_array_equal(ref[...], [1, 2, 3, 4])


def test_pmap_places_axes_and_passes_static_arguments():
    def f(x, mode, y, *, scale):
        return {"own": x * len(mode) + y * scale, "shared": lax.psum(x, "i")}

    step = gx.pmap(f, "i", in_axes=(1, None, None), out_axes={"own": -1, "shared": None}, static_broadcasted_argnums=1)
    result = step(W, "two", 1.0, scale=np.arange(4))
    assert_allclose(result["own"], 3 * W + np.arange(4), rtol=1e-6)
    assert_allclose(result["shared"], W.sum(1), atol=1e-6)
    assert [(s.device.id, s.data.shape) for s in result["own"].addressable_shards] == [(k, (6, 1)) for k in range(4)]
    backwards = gx.pmap(gnp.sin, devices=gx.devices()[:3:-1])(W.T)
    assert [shard.device.id for shard in backwards.addressable_shards] == [7, 6, 5, 4]


def test_maps_with_other_axis_names_share_a_program():
    both = lambda x: gx.pmap(lambda x: lax.pmax(x, "j"), "j")(gx.pmap(lambda x: x - lax.pmean(x, "i"), "i")(x))
    assert_allclose([both(STACK)[0], gx.jit(both)(STACK)[0]], [(STACK - STACK.mean(0)).max(0)] * 2)


def mapping(f, in_specs=P("i"), out_specs=P("i"), **options):  # noqa: B008
    return gx.shard_map(f, mesh=line(), in_specs=in_specs, out_specs=out_specs, **options)


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: mapping(gnp.sin, out_specs=P())(X), ValueError, r"require replication.*vary along \['i'\]"),
        (lambda: mapping(gnp.sum)(X), ValueError, "more axes than `result`"),
        (lambda: mapping(lambda w: w)(W), ValueError, "argument `w`.*divisible by 4, but it is equal to 6"),
        (lambda: mapping(gnp.sin, in_specs=P("k"))(X), ValueError, "'k' is not found in mesh"),
        (lambda: mapping(gnp.sin, in_specs="i"), TypeError, "pytree of `PartitionSpec`s"),
        (lambda: mapping(gnp.sin, in_specs=(P(), P()))(X), ValueError, "in_specs must be a tree prefix"),
        (lambda: mapping(gnp.sin, axis_names={"k"})(X), ValueError, "subset"),
        (lambda: mapping(mapping(gnp.sin))(X), ValueError, "cannot bind the axis 'i'"),
        (lambda: gx.shard_map(gnp.sin, mesh=line(), out_specs=P())(X), TypeError, "needs `in_specs`"),
        (lambda: gx.shard_map(gnp.sin, in_specs=P(), out_specs=P())(X), ValueError, "needs a mesh"),
        (lambda: mapping(lambda x: lax.psum(x, "k"))(X), NameError, r"unbound axis name: k.*\['i'\]"),
        (lambda: mapping(lambda x: lax.psum_scatter(x, "i"))(X), ValueError, "equal to the size of the named axis"),
        (lambda: mapping(lambda x: lax.all_to_all(x, "i", 1, 0, tiled=True))(X), ValueError, "divisible by"),
        (lambda: mapping(lambda x: lax.ppermute(x, "i", [(0, 1), (2, 1)]))(X), ValueError, "unique"),
        (lambda: mapping(lambda x: lax.psum(x, "i", axis_index_groups=[[0, 1]]))(X), ValueError, "cover all"),
        (lambda: mapping(lambda x: lax.ragged_all_to_all(*[x] * 6, axis_name="i"))(X), ValueError, "integer vectors"),
        (lambda: gx.pmap(gnp.sin)(np.ones(9)), ValueError, "requires 9 devices, but there are 8"),
        (lambda: gx.pmap(gnp.add)(X, W), ValueError, "inconsistent sizes"),
    ],
)
def test_what_does_not_fit_raises(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
