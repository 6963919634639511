"""Derivatives with respect to references, and backward rules that use them, against closed forms."""

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax

X = np.array([0.5, 1.0, 2.0], np.float32)
eager_and_compiled = pytest.mark.parametrize("run", [lambda f: f, gx.jit], ids=["eager", "jit"])


def square_and_sum(ref, scale):
    ref[...] = ref[...] ** 2
    return scale * ref[...].sum()


@eager_and_compiled
def test_forward_mode_updates_the_reference_of_tangents(run):
    ref, slopes = gx.new_ref(X), gx.new_ref(gnp.ones(3))
    value, slope = run(lambda r, d: gx.jvp(gx.jit(square_and_sum), (r, 2.0), (d, 1.0)))(ref, slopes)
    assert (value, slope) == (2 * (X**2).sum(), (4 * X + X**2).sum())
    np.testing.assert_array_equal([ref[...], slopes[...]], [X**2, 2 * X])

    ref, slopes = gx.new_ref(X), gx.new_ref(gnp.ones(3))
    assert run(gx.linearize(square_and_sum, ref, 2.0)[1])(slopes, 1.0) == slope
    np.testing.assert_array_equal([ref[...], slopes[...]], [X**2, 2 * X])


@eager_and_compiled
def test_reverse_mode_takes_the_cotangent_of_the_last_contents_to_that_of_the_first(run):
    ref, slopes = gx.new_ref(X), gx.new_ref(gnp.full(3, 10.0))
    _, pull_back = gx.vjp(square_and_sum, ref, 2.0)
    found = run(lambda f, d: f.with_refs(d, gx.ad.GradValue())(1.0))(pull_back, slopes)
    assert found == (gx.ad.GradRef(), (X**2).sum())
    np.testing.assert_array_equal([ref[...], slopes[...]], [X**2, 12 * 2 * X])


def test_gradients_of_arrays_accumulate_in_references():
    total = {"w": gx.new_ref(gnp.ones(3))}

    def step(_, i):
        _, pull_back = gx.vjp(lambda p, y: p["w"][i] ** 2 * y, {"w": X}, 3.0)
        return None, pull_back.with_refs(total, gx.ad.DontWant())(1.0)

    assert lax.scan(step, None, gnp.array([2, 0, 2]))[1] == ({"w": gx.ad.GradRef()}, gx.ad.DidntWant())
    np.testing.assert_array_equal(total["w"][...], 1 + 6 * X * [1, 0, 2])


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda r: gx.vjp(lambda r: r[0], r)[1](1.0), ValueError, "with_refs"),
        (lambda r: gx.jvp(lambda r: r[0], (r,), (X,)), ValueError, "a reference for the derivative"),
        (lambda r: gx.jvp(lambda a, b: a[0], (r, r), (r, r)), ValueError, "only once"),
        (lambda r: gx.vjp(gnp.sin, 1.0)[1].with_refs(r)(1.0), TypeError, r"a reference to .*float32\[\]"),
        (lambda r: gx.vjp(gnp.sin, X)[1].with_refs(X)(X), TypeError, "must be a reference"),
    ],
)
def test_misplaced_references_raise(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(gx.new_ref(X))


@gx.custom_vjp
def logged(log, x):
    return x


def append(log, g):
    entries, length = log
    entries[length[...]] = g
    length[...] += 1
    return None, g


logged.defvjp(lambda log, x: (x, log), append)


def doubled(log, x):
    return logged(log, 2 * x)


STAGED = {
    "plain": doubled,
    "jit": gx.jit(gx.jit(doubled)),
    "closure": lambda log, x: gx.jit(lambda x: doubled(log, x))(x),
    "checkpoint": gx.checkpoint(doubled),
    "cond": lambda log, x: lax.cond(x > 0, lambda x: doubled(log, x), lambda x: logged(log, x), x),
    "operand": lambda log, x: lax.cond(x > 0, doubled, logged, log, x),
    "while": lambda log, x: lax.while_loop(lambda y: y == x, lambda y: doubled(log, y), x),
    "scan": lambda log, x: lax.scan(lambda x, _: (gx.jit(doubled)(log, x), x), x, length=1)[0],
}


@eager_and_compiled
@pytest.mark.parametrize("staged", STAGED)
def test_backward_rules_use_references_in_reverse_order(run, staged):
    def function(x, log):
        x = lax.fori_loop(0, 2, lambda _, x: STAGED[staged](log, x), doubled(log, x))
        return STAGED[staged](log, x)

    gradient = run(gx.grad(function))
    for _ in range(2):  # A trace that is reused must not keep to the first references.
        log = gx.new_ref(gnp.zeros(5)), gx.new_ref(0)
        assert gradient(1.0, log) == 16
        assert log[0][...].tolist() == [1, 2, 4, 8, 0]


@eager_and_compiled
@pytest.mark.parametrize("reverse", [False, True])
def test_each_step_of_a_scan_has_its_own_row_for_its_backward_rule(run, reverse):
    def product(x, logs):
        return lax.scan(lambda x, row: (logged(row[1], x) * row[0], None), x, (X + 1, logs), reverse=reverse)[0]

    logs = gx.new_ref(gnp.zeros((3, 1))), gx.new_ref(gnp.zeros(3, "int32"))
    assert run(gx.grad(product))(1.0, logs) == 9
    assert logs[0][:, 0].tolist() == ([1.5, 3, 9] if reverse else [9, 6, 3])


def test_a_backward_rule_reads_what_a_reference_holds_when_it_runs():
    scale = gx.new_ref(2.0)
    scaled = gx.custom_vjp(lambda x: x * scale[...])
    scaled.defvjp(lambda x: (scaled(x), None), lambda _, g: (g * scale[...],))
    value, pull_back = gx.vjp(gx.jit(scaled), 1.0)
    scale[...] = 5.0
    assert (value, pull_back(1.0)) == (2, (5,))


def test_a_loop_that_recomputes_its_steps_runs_each_backward_rule_once():
    def function(x, log):
        return lax.while_loop(lambda x: x < 100, lambda x: doubled(log, x), x, checkpoints=2)

    log = gx.new_ref(gnp.zeros(8)), gx.new_ref(0)
    assert gx.jit(gx.grad(function))(1.0, log) == 128
    assert log[0][...].tolist() == [1, 2, 4, 8, 16, 32, 64, 0]


def twice_doubled(log, x):
    return doubled(log, doubled(log, x))


MAPPED = {  # With what each of two examples logs, whose results have the cotangents 1 and 3.
    "plain": (twice_doubled, [[1, 2], [3, 6]]),
    "jit": (gx.jit(twice_doubled), [[1, 2], [3, 6]]),
    "scan": (lambda log, x: lax.fori_loop(0, 2, lambda _, x: doubled(log, x), x), [[1, 2], [3, 6]]),
    "cond": (lambda log, x: lax.cond(x > 1, doubled, lambda _, x: x, log, x), [[0, 0], [3, 0]]),
    "while": (lambda log, x: lax.while_loop(lambda x: x < 3, lambda x: doubled(log, x), x), [[1, 2], [3, 0]]),
}


@pytest.mark.parametrize("name", MAPPED)
def test_each_example_has_its_own_part_for_its_backward_rule(name):
    (function, expected), x, weights = MAPPED[name], X[1:], np.float32([1, 3])
    for gradient in (
        gx.grad(lambda x, log: gx.vmap(function, ((1, 0), 0))(log, x) @ weights),
        lambda x, log: gx.vmap(gx.grad(lambda x, log, w: function(log, x) * w), (0, (1, 0), 0))(x, log, weights),
    ):
        log = gx.new_ref(gnp.zeros((2, 2))), gx.new_ref(gnp.zeros(2, "int32"))
        gx.jit(gradient)(x, log)
        assert log[0][...].T.tolist() == expected


def test_nested_maps_reach_a_reference_that_the_rule_closes_over():
    def recorded(slope, x):
        identity = gx.custom_vjp(lambda x: x)
        identity.defvjp(lambda x: (x, None), lambda _, g: (slope.addupdate(lax.psum(g, "i") + g) or g,))
        return identity(x)

    slopes, weights = gx.new_ref(gnp.ones((3, 2, 3))), np.arange(6, dtype=np.float32).reshape(2, 3)
    mapped = gx.vmap(gx.vmap(recorded, (0, None), axis_name="i"), (0, None))
    assert gx.grad(lambda x: (mapped(slopes.at[1], x) * weights).sum())(1.0) == 15
    np.testing.assert_array_equal(slopes[1], 1 + weights + weights.sum(1, keepdims=True))
    assert (slopes[::2] == 1).all()


def test_examples_that_share_a_large_matrix_run_only_their_own_rules():
    def layer(log, x):
        return lax.cond(x[0] > 0, lambda: (logged(log, x[0]) * x @ np.ones((64, 64), np.float32)).sum(), lambda: x[0])

    log, x = (gx.new_ref(gnp.zeros((8, 1))), gx.new_ref(gnp.zeros(8, "int32"))), np.eye(8, 64, -3, np.float32)
    gx.grad(lambda x: gx.vmap(layer)(log, x).sum())(x)
    assert log[0][:, 0].tolist() == [0, 0, 0, 64, 0, 0, 0, 0]


def test_a_mapped_reference_that_only_the_function_reads_may_end_before_the_rule():
    scaled = gx.custom_vjp(lambda ref, x: ref[...] * x)
    scaled.defvjp(lambda ref, x: (scaled(ref, x), ref[...]), lambda scale, g: (None, g * scale))
    np.testing.assert_array_equal(gx.grad(lambda x: gx.vmap(scaled)(gx.new_ref(X), x).sum())(X + 1), X)


def on_one_device(function):
    return gx.shard_map(function, mesh=gx.make_mesh((1,), ("i",)), in_specs=gx.P(), out_specs=gx.P())


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda log, x: on_one_device(lambda x: doubled(log, x))(x), NotImplementedError, "from within shard_map"),
        (lambda log, x: on_one_device(doubled)(log, x), NotImplementedError, "ends with .* shard_map"),
        (lambda log, x: gx.vmap(doubled, (None, 0))(log, x * X) @ X, ValueError, "shared by the examples"),
    ],
)
def test_references_that_a_backward_rule_cannot_write_are_refused(function, error, message):
    with pytest.raises(error, match=message):
        gx.jit(gx.grad(function, 1))((gx.new_ref(gnp.zeros(5)), gx.new_ref(0)), 1.0)
