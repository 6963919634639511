"""The optimisations that could change a result, each against NumPy or a Python loop."""

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix._compiler.pipeline import lower_program
from gradix._primitives.check import check
from gradix.backend import Lanes, Store, get_backend, walk


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_close(actual, expected, tolerance=1e-5):
    for got, want in zip(gx.tree.leaves(actual), gx.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def in_python(function, *args):
    with gx.disable_jit():
        return function(*map(gnp.asarray, args))


def guarded_by_cond(i, buffer):
    return lax.cond(i % 3 == 0, lambda b: b.at[i].add(b[i - 1]), lambda b: b, buffer)


def guarded_by_where(i, buffer):
    return gnp.where(i % 3 == 0, buffer, buffer.at[i].add(buffer[i - 1]))


def read_after_update(i, buffer):
    updated = buffer.at[i].set(0.5)
    return updated.at[i + 1].add(buffer[i])


def inner_loop(i, buffer):
    old = buffer[i]
    return lax.fori_loop(0, 2, lambda j, b: b.at[i + j].add(old), buffer)


@pytest.mark.parametrize("step", [guarded_by_cond, guarded_by_where, read_after_update, inner_loop])
def test_a_large_carry_is_updated_in_place(step):
    def run(buffer):
        return lax.fori_loop(0, 20, step, buffer)

    x = normal(300)
    assert_close(gx.jit(run)(x), in_python(run, x))
    assert_close(gx.jit(gx.vmap(run))(np.stack([x] * 9))[8], in_python(run, x))
    kernel = lower_program(gx.make_jaxpr(run)(x).program, get_backend().machine, name="run").kernel
    passes = [s for s in walk(kernel.body) if isinstance(s, Lanes) and any(isinstance(t, Store) for t in walk(s.body))]
    assert len(passes) == 1  # Only the copy of the argument.


@pytest.mark.parametrize(
    "step",
    [
        lambda i, s: (s[1], s[0] + s[1]),
        lambda i, s: (s[0] + s[1][::-1], s[0]),
        lambda i, s: (s[0].at[1:].set(s[0][:-1]), s[1] + s[0]),
        lambda i, s: lax.cond(i % 2 == 0, lambda a, b: (b, a), lambda a, b: (a.at[i].set(b[i]), b), *s),
        lambda i, s: lax.cond(i % 2 == 0, lambda a, b: (a[::-1], a), lambda a, b: (a, b.at[i].set(0.0)), *s),
    ],
)
@pytest.mark.parametrize("size", [3, 100])
def test_carries_that_read_each_other_see_the_old_values(step, size):
    def run(a, b):
        return lax.fori_loop(0, 3, step, (a, b))

    a, b = normal(size), normal(size, seed=1)
    expected = in_python(run, a, b)
    assert_close(gx.jit(run)(a, b), expected)
    assert_close([x[4] for x in gx.jit(gx.vmap(run))(np.stack([a] * 5), np.stack([b] * 5))], expected)


@pytest.mark.parametrize("shape", [(40, 100), (300, 3), (7,)])
def test_a_maximum_equals_one_of_its_fused_elements(shape):
    def top(x, scale):
        y = x * scale + scale
        return y.argmax(-1), gx.grad(lambda x: (x * scale + scale).max(-1).sum())(x)

    x, scale = normal(*shape), np.float32(0.3)
    winners, slopes = gx.jit(top)(x, scale)
    np.testing.assert_array_equal(winners, x.argmax(-1))
    assert_close(slopes, scale * (x == x.max(-1, keepdims=True)))


@pytest.mark.parametrize("shape", [(640, 450), (601, 450), (3, 200, 500)])
def test_large_transposes(shape):
    x = normal(*shape)
    np.testing.assert_array_equal(gx.jit(lambda x: x.swapaxes(-1, -2) * 2)(x), x.swapaxes(-1, -2) * 2)


@pytest.mark.parametrize(("method", "ufunc"), [("add", np.add), ("max", np.maximum)])
@pytest.mark.parametrize("tail", [(), (5,)])
def test_many_updates_of_a_small_array(method, ufunc, tail):
    indices = np.random.default_rng(0).integers(0, 60, 100_001).astype(np.int32)
    x, values = normal(50, *tail), normal(len(indices), *tail)
    expected = x.astype(np.float64)
    ufunc.at(expected, indices[indices < 50], values[indices < 50])
    assert_close(gx.jit(lambda x, i, v: getattr(x.at[i], method)(v))(x, indices, values), expected, 1e-3)


@pytest.mark.parametrize("examples", [5, 3001])
def test_a_sum_over_examples_inside_a_loop_starts_from_its_initial_value_once(examples):
    def run(y, total):
        def step(state, t):
            y, total = state
            return (gnp.sin(y) + t, 0.5 * total + (y[:, None] * gnp.arange(2.0)).sum(0)), y.sum()

        return lax.scan(step, (y, total), gnp.arange(40.0) / 40)

    args = normal(examples), np.float32([3, -4])
    assert_close(gx.jit(run)(*args), in_python(run, *args), 1e-3)


def test_a_sum_that_feeds_back_into_the_examples_keeps_them_together():
    def run(y):
        return lax.scan(lambda y, _: (gnp.sin(y) - y.mean(), None), y, length=9)[0]

    assert_close(gx.jit(run)(normal(500)), in_python(run, normal(500)))


def test_a_long_unrolled_computation_and_its_gradient():
    def chain(x):
        for _ in range(60):
            x = gnp.sin(x) + 0.1 * x
        return x.sum()

    x = normal(40)
    value, slope = x.astype(np.float64), 1.0
    for _ in range(60):
        value, slope = np.sin(value) + 0.1 * value, slope * (np.cos(value) + 0.1)
    assert_close(gx.jit(gx.grad(chain))(x), slope, 1e-4)


def test_a_check_names_the_lowest_failing_example():
    def count_down(n):
        def step(k):
            check(k != 700, "reached 700")
            return k - 1

        return lax.while_loop(lambda k: k > 0, step, n)

    counts = np.arange(5000, dtype=np.int32).reshape(50, 100)
    run = gx.jit(gx.vmap(gx.vmap(count_down)))
    with pytest.raises(gx.errors.JaxRuntimeError, match=r"test_lowering.py:\d+.*reached 700 \(at index 7, 0\)"):
        run(counts)
    assert not run(counts % 700).any()


def test_a_long_running_sum_keeps_counting():
    assert gx.jit(gnp.cumsum)(np.full(1 << 20, 0.1, np.float32))[-1] == pytest.approx(0.1 * 2**20, rel=1e-6)


def test_checkpointed_work_is_done_again_rather_than_kept():
    def loss(x, w):
        return gnp.sum(gnp.tanh(gnp.tanh(x @ w) @ w))

    def products(function):
        return gx.jit(gx.value_and_grad(function)).lower(*[normal(64, 64)] * 2).compile().explain().count("call matmul")

    assert products(gx.checkpoint(loss)) == products(loss) + 2


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.bool_])
def test_a_few_greatest_elements_come_in_stable_order(dtype):
    x = np.random.default_rng(0).integers(0, 40, (3, 100, 5)).astype(dtype)
    values, positions = lax.top_k(x, 6, axis=1)
    expected = np.argsort(-x.astype(float), 1, kind="stable")[:, :6]
    np.testing.assert_array_equal(positions, expected)
    np.testing.assert_array_equal(values, np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize(
    ("shape", "axis"), [((3_000_001,), 0), ((9, 400_003), 1), ((400_003, 9), 0), ((70_001, 50), 0)]
)
def test_long_sums_keep_their_digits(shape, axis):
    np.testing.assert_allclose(gx.jit(lambda x: x.mean(axis))(np.full(shape, 0.1, np.float32)), 0.1, rtol=5e-6)


def test_a_result_that_every_instance_writes_is_not_updated_in_place():
    """The region's axis is one of the first loop's carry, so each instance gives all of `rows`."""

    def two_loops(square, xs):
        square, rows = lax.scan(lambda carry, x: (gnp.sin(carry), x.ravel()[::-1].reshape(2, 9)), square, xs)
        return lax.fori_loop(0, 3, lambda _, rows: rows + xs, rows), square

    xs = np.arange(162.0).reshape(9, 2, 9)
    with gx.enable_x64():
        np.testing.assert_array_equal(gx.jit(two_loops)(np.ones((9, 9)), xs)[0], xs[:, ::-1, ::-1] + 3 * xs)


def test_an_empty_result_with_enormous_other_axes_takes_no_loop():
    compiled = gx.jit(lambda x: gnp.full((2**16, 0, 2**16), x)).lower(1.0).compile()
    assert compiled(1.0).shape == (2**16, 0, 2**16) and "region" not in compiled.explain()
