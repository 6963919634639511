"""Cases of kinds that users have reported against JAX. Expected values come from NumPy or a closed form."""

import numpy as np

import gradix as gx
import gradix.numpy as gnp
from gradix import lax


def test_shifted_self_update_reads_the_old_values():
    """Writing a shifted slice of an array into itself reads the values from before the write."""

    def push_down(a):
        doubled = a * 2
        return doubled.at[1:].set(doubled[:-1]).reshape(1, *a.shape)

    a = np.arange(60, dtype=np.int32).reshape(10, 6)
    want = np.concatenate([2 * a[:1], 2 * a[:-1]])[None]
    assert np.array_equal(gx.jit(push_down)(gnp.asarray(a)), want)


def test_gradient_of_scan_with_a_cond_that_stops_early():
    """A scan whose cond turns later steps into no-ops has the gradient of the active steps only."""

    def power(x, active):
        def step(acc, i):
            return lax.cond(i < active, lambda v: v * x, lambda v: v, acc), None

        return lax.scan(step, gnp.float32(1), gnp.arange(7))[0]

    slope = gx.jit(gx.grad(power))
    for active in (0, 1, 5, 7):
        assert np.isclose(slope(1.5, active), active * 1.5 ** (active - 1), rtol=1e-5)


def test_ldexp_gradient_at_zero():
    """ldexp is linear in its first argument, so its slope at zero is the same power of two."""
    x = np.array([0.0, -0.0, 0.75, 0.0, -3.0], np.float32)
    k = np.array([3, -2, 3, 0, -2], np.int32)
    assert np.allclose(gx.grad(lambda v: gnp.ldexp(v, k).sum())(x), 2.0**k)


def test_custom_vjp_in_scan_under_vmap_sums_the_shared_cotangent():
    """An unbatched argument of a custom_vjp inside a vmapped scan gets one summed cotangent."""

    @gx.custom_vjp
    def damp(v, rate):
        return v * gnp.exp(-rate)

    def forward(v, rate):
        out = v * gnp.exp(-rate)
        return out, (out, rate)

    def backward(saved, ct):
        out, rate = saved
        return ct * gnp.exp(-rate), -gnp.sum(ct * out)

    damp.defvjp(forward, backward)

    def total(rows, rate):
        def four_times(v):
            return lax.scan(lambda c, _: (damp(c, rate), None), v, None, length=4)[0]

        return gx.vmap(four_times)(rows).sum()

    rows = np.linspace(0.5, 2.0, 15, dtype=np.float32).reshape(5, 3)
    d_rows, d_rate = gx.grad(total, (0, 1))(rows, gnp.float32(0.2))
    assert d_rows.shape == (5, 3) and d_rate.shape == ()
    assert np.allclose(d_rows, np.exp(-0.8), rtol=1e-5)
    assert np.isclose(d_rate, -4 * np.exp(-0.8) * rows.sum(), rtol=1e-5)


def test_uint8_index_with_the_top_bit_set():
    """A uint8 index of 128 or more selects that element, eagerly and under jit."""
    table = np.arange(250, dtype=np.int32) * 3
    for i in (np.uint8(127), np.uint8(128), np.uint8(201)):
        assert gnp.asarray(table)[i] == table[i]
        assert gx.jit(lambda t, j: t[j])(table, i) == table[i]
        window = gx.jit(lambda t, j: lax.dynamic_slice(t, (j,), (4,)))(table, i)
        assert np.array_equal(window, table[int(i) : int(i) + 4])


def test_randint_is_uniform_in_a_narrow_dtype():
    """randint with dtype uint8 has no modulo bias for a range that does not divide 256."""
    n, span = 200_000, 90
    draws = np.asarray(gx.random.randint(gx.random.key(5), (n,), 0, span, dtype=gnp.uint8))
    assert draws.dtype == np.uint8 and draws.max() < span
    counts = np.bincount(draws, minlength=span)
    chi_square = ((counts - n / span) ** 2 / (n / span)).sum()
    assert chi_square < (span - 1) + 6 * np.sqrt(2 * (span - 1))


def test_nested_vmap_of_while_with_equal_axis_sizes():
    """One vmap may batch a loop's trip count while another of equal size batches its carry."""

    def grow(start, trips):
        body = lambda s: (s[0] + 1, 2 * s[1] + 1)
        return lax.while_loop(lambda s: s[0] < trips, body, (0, start))[1]

    starts, trips = np.array([1, 4, 9], np.int32), np.array([3, 0, 5], np.int32)
    want = (starts[:, None] + 1) * 2 ** trips[None, :] - 1
    trips_inside = gx.vmap(gx.vmap(grow, (None, 0)), (0, None))
    trips_outside = gx.vmap(gx.vmap(grow, (0, None)), (None, 0))
    assert np.array_equal(trips_inside(starts, trips), want)
    assert np.array_equal(trips_outside(starts, trips), want.T)


def test_expm1_gradient_far_below_zero():
    """The derivative of expm1 keeps its relative accuracy where expm1 itself rounds to -1."""
    x = np.array([-1.0, -12.0, -25.0, -60.0], np.float32)
    got = gx.vmap(gx.grad(gnp.expm1))(x)
    assert np.allclose(got, np.exp(x.astype(np.float64)), rtol=1e-4, atol=0)


def test_where_gradient_ignores_the_unselected_side():
    """An infinite or undefined slope on the unselected side of where does not reach the gradient."""
    x = np.array([-4.0, 0.0, 4.0, 9.0], np.float32)
    got = gx.grad(lambda v: gnp.where(v > 1, gnp.sqrt(v), 3 * v).sum())(x)
    assert np.allclose(got, [3.0, 3.0, 1 / 4, 1 / 6], rtol=1e-5)
