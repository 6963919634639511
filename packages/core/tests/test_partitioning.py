"""jit and eager operations on sharded arrays: their values, their collectives and the memory of each device."""

import collections
import itertools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradix as gx
import gradix.numpy as gnp
from gradix import P, lax
from gradix._sharding.stacking import Stacking
from gradix._tracing.core import reference_evaluation
from gradix.experimental.custom_partitioning import custom_partitioning
from gradix.experimental.pjit import pjit
from gradix.sharding import AbstractMesh, Mesh, NamedSharding

pytestmark = pytest.mark.usefixtures("eight_devices")

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 8, 8)).astype(np.float32)
PICKS = np.array([5, 0, 7, 7, -1, 2, 30, 3])
SPECS = [P(), P("x"), P(None, "x"), P("y"), P("x", "y"), P("y", "x"), P(("x", "y")), P(None, ("y", "x"))]


def grid(*shape):
    return Mesh(np.reshape(gx.devices()[: np.prod(shape)], shape), ("x", "y")[: len(shape)])


def put(x, spec, shape=(4, 2)):
    return gx.device_put(x, NamedSharding(grid(*shape), spec))


def collectives(function, *args):
    """How many of each kind, over which axis, the program for one device has."""
    text = (function if hasattr(function, "lower") else gx.jit(function)).lower(*args).as_text()
    found = re.findall(r"= (psum|pmax|psum_scatter|all_gather|all_to_all|ppermute)\[axis_name=(\w+)", text)
    return dict(collections.Counter(map(" ".join, found)))


def assert_shards_hold(x, expected, **tolerance):
    for shard in x.addressable_shards:
        assert_allclose(shard.data, np.asarray(expected)[shard.index], **tolerance)


def wall(xp, u):
    padded = xp.pad(u, 1, constant_values=2.0)
    return padded[2:, 1:-1] + padded[:-2, 1:-1] * padded[1:-1, 2:] - padded[:-2, :-2]


def interior(xp, u):
    inner = 0.5 * (u[2:, 1:-1] - u[:-2, 1:-1]) + xp.sin(u[1:-1, 2:])
    return u + np.pad(inner, 1) if xp is np else u.at[1:-1, 1:-1].add(inner)


STENCILS = {
    "periodic": lambda xp, u: xp.roll(u, 1, 0) * xp.roll(u, (-3, 5), (0, 1)),
    "wall": wall,
    "interior": interior,
    "fluxes": lambda xp, u: xp.diff(xp.pad(xp.diff(u, axis=0) ** 2, ((1, 1), (0, 0))), axis=0),
    "edges": lambda xp, u: xp.concatenate([u[:1], u[2:] - u[:-2], 2 * u[-1:]]),
}


@pytest.mark.parametrize("name", STENCILS)
def test_stencils_exchange_only_halos(name):
    def stencil(u):
        return STENCILS[name](gnp, u)

    def steps(u):
        return lax.fori_loop(0, 2, lambda _, u: stencil(u) - gx.vjp(stencil, u)[1](u)[0], u)

    with reference_evaluation():
        stepped = steps(A)
    for spec in P("x", "y"), P(("x", "y")), P(None, ("y", "x")):
        u = put(A, spec)
        assert {kind.split()[0] for kind in collectives(steps, u)} <= {"ppermute"}
        result = gx.vjp(gx.jit(stencil), u)[0]
        assert result.sharding == u.sharding
        assert_shards_hold(result, STENCILS[name](np, A), rtol=1e-5, atol=1e-6)
    assert_shards_hold(gx.jit(steps)(put(A, P("x", "y"))), stepped, rtol=1e-4, atol=1e-4)


def test_a_reference_stays_sharded():
    ref = gx.new_ref(put(A, P("x")))
    gx.jit(lambda: gx.ref.addupdate(ref, np.s_[1:], ref[:-1]))()
    assert ref.sharding.spec == P("x")
    assert_shards_hold(ref[...], A + np.pad(A[:-1], ((1, 0), (0, 0))))


def test_a_halo_is_as_deep_as_its_stencil():
    def second_difference(u):
        return u.at[1:-1].set(u[2:] - 2 * u[1:-1] + u[:-2]) + gnp.roll(u, 1, 0)

    report = gx.jit(second_difference).lower(put(np.ones((64, 8), np.float32), P("x"), (4,))).compile().explain()
    assert report.splitlines()[1] == f"ppermute over 'x': 2 with {2 * 8 * 4} bytes"


def test_any_layout_becomes_any_other():
    for source, target in itertools.product(SPECS, SPECS):
        moved = gx.jit(lambda x: x, out_shardings=NamedSharding(grid(4, 2), target))
        result = gx.vjp(moved, put(A, source))[0]  # A small call that is not outermost needs no compiling.
        assert result.sharding.spec == target
        assert_shards_hold(result, A)


def attend(a, b):
    query, key = (x.reshape(4, 2, 4, 2) for x in (a, b))
    return gx.nn.dot_product_attention(query, key[:, :, :2], key[:, :, 2:], is_causal=True)


OPERATIONS = {
    "elementwise": lambda a, b: gnp.where(a > 0, a * b[0], gnp.exp(b.T)),
    "products": lambda a, b: a @ b + a.T @ b + gnp.einsum("ij,ij->i", a, b),
    "reductions": lambda a, b: a.max(0) + b.prod(1) + a.var() + (a > b).any(0) + a.argmin(1),
    "reshapes": lambda a, b: (a.reshape(2, 4, 8) * b.ravel().reshape(2, 4, 8)).reshape(16, 1, 4),
    "pieces": lambda a, b: gnp.concatenate([a[2:6], gnp.pad(b[::-4], ((1, 1), (0, 0)))]) + gnp.roll(a, 1, 1),
    "running": lambda a, b: gnp.sort(a, 0) + b.cumsum(1) + gnp.tril(a),
    "gathers": lambda a, b: a[PICKS] + b[:, PICKS] + gnp.take_along_axis(a, b.argsort(1), 1) + a[PICKS, PICKS],
    "windows": lambda a, b: lax.dynamic_update_slice(a, lax.dynamic_slice(b, (b.argmax() % 8, 1), (1, 4)), (6, 2)),
    "scatters": lambda a, b: a.at[PICKS].add(b) + b.at[:, PICKS[:3]].set(a[:, :3]) + a.at[b.argmax(1)].max(b),
    "random": lambda a, b: a * gx.random.normal(gx.random.key(0), a.shape) + gnp.arange(8) * b,
    "convolution": lambda a, b: lax.conv(a.reshape(4, 4, 4), b.reshape(8, 4, 2), (1,), "SAME"),
    "attention": attend,
    "routines": lambda a, b: gnp.fft.rfft(a).real.sum(1) + gnp.linalg.solve(b + 9 * gnp.eye(8), a[0]),
    "scan": lambda a, b: lax.scan(lambda h, row: (gnp.tanh(h @ b + row), h.sum(1)), a, b),
    "while": lambda a, b: lax.while_loop(lambda h: abs(h).sum() > 9, lambda h: h * gnp.cos(b) / 2, a),
    "map": lambda a, b: lax.map(lambda row: gnp.tanh(row @ b) * row.sum(), a),
    "cond": lambda a, b: lax.cond(a.sum() > 0, lambda: a @ b, lambda: b.T),
    "divergence": gx.vmap(lambda a, b: lax.while_loop(lambda h: abs(h).sum() > 1, lambda h: h * gnp.cos(b) / 2, a)),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_sharded_values_and_gradients_are_the_unsharded_ones(name):
    def both(a, b):
        total = lambda a, b: sum(gnp.sin(x).sum() for x in gx.tree.leaves(OPERATIONS[name](a, b)))
        return gx.tree.leaves((OPERATIONS[name](a, b), gx.grad(total, (0, 1))(a, b)))

    with reference_evaluation():
        expected = both(gnp.asarray(A), gnp.asarray(B))
    jitted, rng = gx.jit(both), np.random.default_rng(len(name))
    for attempt, (first, second) in enumerate(zip(SPECS[1:], rng.permutation(len(SPECS)))):
        arguments = put(A, first), put(B, SPECS[second])
        for x, y in zip(evaluated(jitted, *arguments) if attempt != 3 else jitted(*arguments), expected, strict=True):
            assert_allclose(x, y, rtol=2e-4, atol=2e-4, err_msg=f"{first} and {SPECS[second]}")


def in_shard_map(w, x):
    local = lambda x: lax.fori_loop(0, 2, lambda _, h: h @ w + w[lax.axis_index("x")] * 0, x)
    return gx.shard_map(local, mesh=grid(4, 2), in_specs=P("x"), out_specs=P("x"))(x)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda w, x: w, A),
        (lambda w, x: lax.scan(lambda h, _: (h + w, w), x, length=2)[1], [A, A]),
        (lambda w, x: lax.while_loop(lambda s: s[0] < w.max() * 0 + 2, lambda s: (s[0] + 1, w), (0, x))[1], A),
        (lambda w, x: lax.cond(x[0, 0] == x[0, 0], lambda: gx.jit(lambda: w * x)(), lambda: x), A * B),
        (lambda w, x: gx.grad(lambda x: (w * x).sum())(x), A),
        (in_shard_map, B @ A @ A),
    ],
)
def test_split_arrays_that_are_closed_over_are_never_joined(function, expected, monkeypatch):
    w, x = put(A, P("x", "y")), put(B, P("x"))
    with monkeypatch.context() as patch:
        patch.delattr(Stacking, "unstack")
        result = gx.jit(lambda x: function(w, x))(x)
    assert_allclose(result, expected, rtol=1e-4, atol=1e-4)


def test_a_split_constant_outlives_the_donation_of_its_array_and_of_its_copies():
    w, other = put(A, P("x")), put(B, P("x"), (8,))
    constants, doubled = gx.jit(lambda: (w, w + other)), gx.jit(lambda x: 2 * x, donate_argnums=0)
    assert collectives(lambda: w * w) == {}
    doubled(constants()[0]), doubled(w)
    assert constants()[0].sharding.spec == P("x")
    assert_allclose(constants(), [A, A + B])


def evaluated(jitted, *arguments):
    """Runs the partitioned program on NumPy, which spares a compilation."""
    return jitted.trace(*arguments)._plan().mapped.evaluate(*map(np.asarray, arguments))


@pytest.mark.parametrize(
    ("function", "specs", "result", "expected"),
    [
        (gnp.add, (P("x"), P()), P("x"), {}),
        (gnp.add, (P("x"), P(None, "y")), P("x", "y"), {}),
        (gnp.add, (P("x"), P(None, "x")), P("x"), {"all_to_all x": 1}),
        (gnp.matmul, (P("x"), P(None, "y")), P("x", "y"), {}),
        (gnp.matmul, (P(None, "x"), P("x")), P(), {"psum x": 1}),
        (gnp.matmul, (P("x"), P("x")), P("x"), {"all_gather x": 1}),
        (lambda a, b: a.T @ a + b, (P("x"), P("x")), P("x"), {"psum_scatter x": 1}),
        (lambda a: a.max(1), (P("x", "y"),), P("x"), {"pmax y": 1}),
        (lambda a: a.reshape(4, 16).T, (P("x"),), P(None, "x"), {}),
        (lambda a: a.cumsum(0), (P("x", "y"),), P("x", "y"), {"all_gather x": 1}),
        (lambda a: a[PICKS], (P("x", "y"),), P(None, "y"), {"psum x": 1}),
        (lambda a: a.at[3].set(0), (P("x", "y"),), P("x", "y"), {}),
        (lambda a: a + gx.random.uniform(gx.random.key(0), a.shape), (P("x", "y"),), P("x", "y"), {}),
        (lambda a, b: lax.fori_loop(0, 3, lambda _, h: h @ b + a, gnp.zeros((8, 8))), (P("x"), P()), P("x"), {}),
        (OPERATIONS["divergence"], (P("x"), P("x")), P("x"), {}),
        (lambda a, b: lax.map(gx.jit(lambda row: row @ b), a), (P("x"), P(None, "y")), P("x", "y"), {}),
        (attend, (P("x"), P("x")), P("x"), {}),
    ],
)
def test_shardings_spread_with_few_collectives(function, specs, result, expected):
    arguments = list(map(put, (A, B), specs))
    assert collectives(function, *arguments) == expected
    assert gx.jit(function).trace(*arguments)._plan().output_shardings[0].spec == result


def test_eager_operations_keep_arrays_sharded():
    a = put(A, P("x"))
    result = gnp.tanh(a @ B).T * 2
    assert result.sharding == NamedSharding(grid(4, 2), P(None, "x")) and gnp.zeros_like(a).sharding == a.sharding
    assert_shards_hold(result, np.tanh(A @ B).T * 2, atol=1e-6)
    slope = gx.grad(lambda a: (a**2).mean())(a)
    assert slope.sharding == a.sharding
    assert_shards_hold(slope, A / 32)
    assert lax.scan(lambda h, _: (h + a, None), a * 0, length=2)[0].sharding == gx.jit(lambda: a + 1)().sharding


BATCH, WIDTH, HIDDEN = 64, 32, 128
WEIGHTS = [(RNG.normal(size=shape) / 8).astype(np.float32) for shape in ((WIDTH, HIDDEN), (HIDDEN, WIDTH))]
INPUTS, TARGETS = RNG.normal(size=(2, BATCH, WIDTH)).astype(np.float32)
# The specs of the two weights and of the batch, and the collectives of one step with its loss.
PARALLELISM = {
    "data": ([P(), P()], P("x"), {"psum x": 3}),
    "tensor": ([P(None, "x"), P("x")], P(), {"psum x": 1}),
    "fully sharded": ([P("x"), P("x")], P("x"), {"all_gather x": 3, "psum_scatter x": 2, "psum x": 1}),
}


def train(weights, x, y):
    loss, slopes = gx.value_and_grad(lambda w: ((gnp.tanh(x @ w[0]) @ w[1] - y) ** 2).mean())(weights)
    return [w - 0.1 * slope for w, slope in zip(weights, slopes)], loss


def trained_by_hand():
    hidden = np.tanh(INPUTS @ WEIGHTS[0])
    error = 2 * (hidden @ WEIGHTS[1] - TARGETS) / TARGETS.size
    return WEIGHTS[0] - 0.1 * INPUTS.T @ (error @ WEIGHTS[1].T * (1 - hidden**2)), WEIGHTS[1] - 0.1 * hidden.T @ error


def placed_for(kind, count):
    weights, batch, _ = PARALLELISM[kind]
    return [put(w, s, (count,)) for w, s in zip(WEIGHTS, weights)], *put((INPUTS, TARGETS), batch, (count,))


@pytest.mark.parametrize("kind", PARALLELISM)
def test_the_collectives_of_a_training_step(kind):
    arguments = placed_for(kind, 4)
    assert collectives(train, *arguments) == PARALLELISM[kind][2]
    for new, old, expected in zip(gx.jit(train)(*arguments)[0], arguments[0], trained_by_hand(), strict=True):
        assert new.sharding == old.sharding
        assert_shards_hold(new, expected, atol=1e-6)


@pytest.mark.parametrize("count", [2, 8])
@pytest.mark.parametrize("kind", PARALLELISM)
def test_each_device_keeps_its_share(kind, count):
    lowered = gx.jit(train).lower(*placed_for(kind, count))
    weights, batch = 4 * 2 * WIDTH * HIDDEN, 4 * 2 * BATCH * WIDTH
    weights, batch = weights // (1 if kind == "data" else count), batch // (1 if kind == "tensor" else count)
    memory = lowered.compile().memory_analysis()
    assert (memory.argument_size_in_bytes, memory.output_size_in_bytes) == (weights + batch, weights + 4)
    hidden = f"f32[{BATCH},{HIDDEN // count}]" if kind == "tensor" else f"f32[{BATCH // count},{HIDDEN}]"
    assert hidden + " = tanh" in lowered.as_text() and f"f32[{BATCH},{HIDDEN}]" not in lowered.as_text()


def test_the_terms_of_a_sum_across_devices_are_not_stored():
    x = put(np.ones((64, 256), np.float32), P("x"), (8,))
    product = gx.jit(lambda x: x.T @ x).lower(x).compile()
    assert "psum over 'x': 1 with 262144 bytes" in product.explain() and (product(x) == 64).all()
    assert product.memory_analysis().temp_size_in_bytes < 256 * 256


def test_two_kinds_of_parallelism_on_two_axes():
    weights = [put(WEIGHTS[0], P("x", "y")), put(WEIGHTS[1], P("y", "x"))]
    arguments = weights, *put((INPUTS, TARGETS), P("x"))
    assert collectives(train, *arguments) == {"all_gather x": 3, "psum y": 1, "psum_scatter x": 2, "psum x": 1}
    for new, expected in zip(gx.jit(train)(*arguments)[0], trained_by_hand(), strict=True):
        assert_shards_hold(new, expected, atol=1e-6)


def test_layers_in_a_scan_are_gathered_one_at_a_time():
    def step(layers, x):
        loss = lambda layers: lax.scan(lambda h, w: (gnp.tanh(h @ w), None), x, layers)[0].sum()
        return layers - gx.grad(loss)(layers)

    arguments = put(np.stack([A, B, A]), P(None, "x")), put(INPUTS[:, :8], P("x"))
    assert collectives(step, *arguments) == {"all_gather x": 2, "psum_scatter x": 1}
    assert "f32[3,8,8]" not in gx.jit(step).lower(*arguments).as_text().partition("program=")[2]


def test_a_donated_array_is_updated_in_place_however_warm_the_call_is():
    step, x = gx.jit(lambda x: x + 1, donate_argnums=0), put(np.zeros((64, 64), np.float32), P("x", "y"))
    address = lambda x: np.asarray(x.addressable_shards[0].data).ctypes.data
    first = address(x)
    for _ in range(20):
        old, x = x, step(x)
    assert old.is_deleted() and address(x) == first and (x == 20).all()
    assert step(put(np.asarray(x), P("y"))).sharding.spec == P("y") and len(step(np.asarray(x)).devices()) == 1


def test_constraints_and_declared_shardings():
    rows, columns = (NamedSharding(grid(4, 2), spec) for spec in (P("x"), P(None, "y")))
    f = gx.jit(lambda a, n, b: (a * n, b), static_argnums=1, in_shardings=(rows, None), out_shardings=(None, columns))
    compiled = f.lower(A, 2, B).compile()
    assert compiled.input_shardings[0][0] == rows and compiled.output_shardings == (rows, columns)
    assert [x.sharding for x in compiled(A, B)] == [rows, columns] and f.eval_shape(A, 2, B)[1].sharding == columns
    assert collectives(f, gx.ShapeDtypeStruct(A.shape, A.dtype, sharding=rows), 2, B) == {}
    with grid(4, 2):
        loose = gx.jit(lambda a: lax.with_sharding_constraint(a, P(P.UNCONSTRAINED, "y")))(put(A, P("x")))
        assert loose.sharding.spec == P("x", "y")
        assert gx.jit(lambda a: lax.with_sharding_constraint(a[:3], P("x", "y")))(A).sharding.spec == P(None, "y")
        assert pjit(gnp.sin, P("x"), None)(A).sharding.is_fully_replicated
        constrained = gx.vmap(lambda row: lax.with_sharding_constraint(row, P("y")), spmd_axis_name="x")
        assert gx.jit(constrained)(A).sharding.spec == P("x", "y")


def test_meshes_over_the_same_devices_meet():
    total = put(A, P("x"), (8,)) + put(B, P("x", "y"))
    other = NamedSharding(grid(2, 4), P("y"))
    moved = gx.jit(gnp.sin, out_shardings=other)(total)
    assert moved.sharding == other
    assert_shards_hold(moved + total, np.sin(A + B) + A + B, atol=1e-6)
    abstract = NamedSharding(AbstractMesh((4, 2), ("x", "y")), P("y"))
    assert gx.jit(lambda a: lax.with_sharding_constraint(a, abstract))(total).sharding.spec == P("y")


def test_effects_see_whole_arrays_once():
    seen = []

    @gx.jit
    def f(a):
        gx.debug.callback(seen.append, a)
        gx.debug.inspect_array_sharding(a.T, callback=seen.append)

    f(put(A, P("x")))
    assert len(seen) == 2 and seen[0].spec == P(None, "x") and (seen[1] == A).all()


@pytest.mark.parametrize("use_rule", [True, False])
def test_custom_partitioning_reads_its_option_when_it_is_called(use_rule):
    calls = []

    def infer(scale, mesh, arguments, result):
        calls.append("infer")
        return NamedSharding(mesh, P(arguments[0].sharding.spec[0]))

    def partition(scale, mesh, arguments, result):
        def local(a, b):
            calls.append((a.shape, b.shape))
            return lax.psum(scale * a @ b, arguments[0].sharding.spec[1])

        return mesh, local, result.sharding, tuple(x.sharding for x in arguments)

    with gx.config.override("use_shardy_partitioner", not use_rule):
        product = custom_partitioning(lambda a, scale, b: scale * a @ b, static_argnums=(1,))
        product.def_partition(partition, infer, sharding_rule="... i j, j k -> ... i k")
    with gx.config.override("use_shardy_partitioner", use_rule):
        result = gx.jit(lambda a, b: product(a, 2, b=b))(put(A, P("x", "y")), put(B, P("y")))
    assert ("infer" in calls) != use_rule and calls[-1] == ((2, 4), (4, 8)) and result.sharding.spec == P("x")
    assert_allclose([result, product(A, 2, B)], [2 * A @ B] * 2, atol=1e-5)
    assert_allclose(gx.grad(lambda a: product(a, 2, B).sum())(A), 2 * np.ones((8, 8)) @ B.T, atol=1e-5)


def test_custom_partitioning_needs_a_rule_unless_the_option_is_off_at_the_call():
    def partition(mesh, arguments, result):
        return mesh, gnp.negative, result.sharding, (result.sharding,)

    with gx.config.override("use_shardy_partitioner", False):
        negated = custom_partitioning(gnp.negative)
        negated.def_partition(partition, lambda mesh, arguments, result: arguments[0].sharding)
        assert_shards_hold(negated(put(A, P("x"))), -A)
    with pytest.raises(NotImplementedError, match="provide sharding_rule"):
        gx.jit(negated)(put(A, P("x")))


def declared(*specs, **options):
    return gx.jit(gnp.add, in_shardings=[spec and NamedSharding(grid(4, 2), spec) for spec in specs], **options)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: declared(None, None, None)(A, B), "in_shardings must be a tree prefix.*length 3 .* of length 2"),
        (lambda: declared(P("x"), None)(A[:6], 1), "divisible by 4, but it is equal to 6"),
        (lambda: declared(P("x"), None)(1, 1), "more axes"),
        (lambda: declared(P("x"), None)(put(A, P("y")), 1), "does not match the sharding on the respective arg"),
        (lambda: declared(P("x"), None, backend="cpu"), "got both"),
        (lambda: put(A, P("x")) + put(B, P("x"), (4,)), "incompatible devices"),
        (lambda: put(A, P("x")) + gx.device_put(B, gx.devices()[0]), "incompatible devices"),
        (lambda: gx.jit(gnp.sin).lower(put(A, P("x"))).compile()(put(A, P("y"))), "called with the input sharding"),
        (lambda: gx.jit(gnp.sin).lower(A).compile()(put(A, P("y"))), "compiled for one device"),
        (lambda: gx.jit(gnp.sin, out_shardings=NamedSharding(AbstractMesh((2,), "x"), P()))(A), "needs devices"),
    ],
)
def test_what_does_not_fit_is_a_value_error(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_custom_partitioning_refuses_a_static_argument_that_is_not_there():
    negated = custom_partitioning(gnp.negative, static_argnums=(1,))
    negated.def_partition(lambda *_: None)
    with pytest.raises(ValueError, match=r"static_argnums is \(1,\), but the function got 1"):
        negated(1.0)
