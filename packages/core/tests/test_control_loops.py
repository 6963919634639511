"""What loops save for their gradients, and how examples that go different ways are kept apart."""

import contextlib
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix._control.checkpointing import _binomial_hop
from gradix._control.scan import Scan
from gradix._control.while_loop import Unwind, While
from gradix._ir.prune import prune
from gradix._primitives.check import Check, check
from gradix._primitives.shape import Empty
from gradix._tracing.core import reference_evaluation
from gradix._tracing.staging import stage_closed


@pytest.fixture(params=["evaluated", "compiled"])
def mode(request):
    with reference_evaluation() if request.param == "evaluated" else contextlib.nullcontext():
        yield


def program_of(f, *args):
    return prune(stage_closed(lambda *xs: gx.tree.leaves(f(*xs)), [gnp.asarray(x).aval for x in args]))[0]


def find(program, kind):
    found = [equation for equation in program.equations if isinstance(equation.primitive, kind)]
    return found + [x for eq in program.equations for inner in eq.primitive.programs for x in find(inner, kind)]


def stacked_shapes(f, *args):
    """The shapes of what the forward scan of a gradient stacks."""
    forward = find(program_of(gx.grad(f), *args), Scan)[0]
    return sorted(var.aval.shape for var in forward.outputs[forward.primitive.carry_count :])


def test_scan_stacks_no_invariant_and_no_copy_of_its_rows():
    def loss(w, xs):
        def step(state, x):
            h, w = state
            return (gnp.tanh(gnp.exp(w) @ h * x.T[0]), w), None

        return lax.scan(step, (gnp.ones(4), w), xs)[0][0].sum()

    assert stacked_shapes(loss, np.ones((4, 4)), np.ones((9, 4, 1))) == [(9, 4), (9, 4)]


def test_scan_recomputes_arithmetic_from_the_carry():
    def loss(a):
        def step(y, _):
            k1 = a * y * (1 - y)
            k2 = a * (y + k1) * (1 - y - k1)
            return y + k1 * k2, None

        return lax.scan(step, gnp.ones(5), length=9)[0].sum()

    assert stacked_shapes(loss, 0.5) == [(9, 5)]


def test_a_branch_in_a_scan_saves_neither_its_operands_nor_a_table():
    def loss(w):
        def step(table, i):
            value = lax.cond(i > 2, lambda: (w @ w[i]).sum() * table[i], lambda: table[i] ** 2)
            return table.at[i + 1].set(value), None

        return lax.scan(step, gnp.ones(100), gnp.arange(9))[0].sum()

    assert max(map(math.prod, stacked_shapes(loss, np.ones((6, 6))))) <= 9 * 6


def orbit(a, steps, checkpoints=None):
    def step(state):
        return state[0] + 1, state[1] + 1e-3 * gnp.sin(a * state[1] + state[0] % 7)

    return lax.while_loop(lambda state: state[0] < steps, step, (0, 1.0), checkpoints=checkpoints)[1]


def orbit_slopes(a, steps):
    y, slopes = 1.0, [0.0]
    for i in range(steps):
        angle = a * y + i % 7
        slopes.append(slopes[-1] + 1e-3 * math.cos(angle) * (y + a * slopes[-1]))
        y += 1e-3 * math.sin(angle)
    return np.array(slopes)


@pytest.mark.parametrize("checkpoints, most", [(1, 40), (2, 40), (7, 300), (24, 5000), (None, 100_000)])
def test_every_trip_count_with_any_number_of_checkpoints(checkpoints, most):
    steps = np.array([*range(40), *[n for n in (511, 512, 513, 1024, 1025) if n < most], most])
    with gx.enable_x64():
        slopes = gx.jit(gx.vmap(gx.grad(lambda a, n: orbit(a, n, checkpoints)), (None, 0)))(0.7, steps)
    assert_allclose(slopes, orbit_slopes(0.7, most)[steps], rtol=1e-9)


def test_checkpoints_are_placed_optimally():
    """Compares the number of steps with that of an exhaustive search."""
    most, slots = 40, range(1, 6)
    with reference_evaluation():
        hops = {s: np.array(gx.vmap(_binomial_hop, (0, None))(gnp.arange(most), gnp.int32(s))) for s in slots}
    best = {(n, 0): 0 if n == 1 else math.inf for n in range(1, most)} | {(1, s): 0 for s in slots}
    for s in slots:
        for n in range(2, most):
            costs = {hop: hop + best[n - hop, s - 1] + best[hop, s] for hop in range(1, n)}
            best[n, s] = min(costs.values())
            assert costs[hops[s][n]] == best[n, s]


def test_checkpoints_bound_the_memory_and_a_written_buffer_is_not_saved():
    def loss(x, steps):
        def step(state):
            i, y, history = state
            return i + 1, gnp.sin(y), history.at[i].set(y)

        state = lax.while_loop(lambda state: state[0] < steps, step, (0, x, gnp.zeros((1000, 50))), checkpoints=10)
        return state[2].sum()

    (unwind,) = find(program_of(gx.grad(loss), np.ones(50), 3), Unwind)
    expansion = unwind.primitive.decomposed()
    assert sum(equation.outputs[0].aval.size for equation in find(expansion, Empty)) <= 10 * 52
    names = [equation.primitive.name for equation in find(expansion, object)]
    assert names.count("sin") == names.count("cos") == 1
    assert_allclose(gx.grad(loss)(np.zeros(50), 3), np.full(50, 3.0))


def test_recomputation_repeats_no_effect():
    def halve(x):
        return lax.while_loop(lambda y: y > 1, lambda y: (check(y < 100, "too large"), gnp.sqrt(y))[1] / 2, x)

    assert len(find(program_of(gx.grad(halve), 9.0), Check)) == 1
    with pytest.raises(gx.errors.JaxRuntimeError, match="too large"):
        gx.grad(halve)(200.0)


def test_the_reverse_rule_of_a_custom_vjp_in_a_while_has_derivatives(mode):
    @gx.custom_vjp
    def square(x):
        return x * x

    square.defvjp(lambda x: (x * x, x), lambda x, cotangent: (2 * x * cotangent,))
    slope = gx.grad(lambda x: lax.while_loop(lambda y: y < 10, square, x))
    assert (slope(2.0), gx.jacfwd(slope)(2.0), gx.grad(slope)(2.0)) == (32, 48, 48)


def test_transposing_loops_that_also_carry_a_counter(mode):
    def weighted(x):
        x = lax.fori_loop(1, 4, lambda i, v: v * i + x, x)
        return lax.while_loop(lambda s: s[0] < 4, lambda s: (s[0] + 1, s[1] * s[0]), (2, x))[1]

    assert gx.linear_transpose(weighted, 1.0)(1.0) == (96,)
    with pytest.raises(NotImplementedError, match="test depends"):
        gx.linear_transpose(lambda x: lax.while_loop(lambda y: y < 4, lambda y: 2 * y, x), 1.0)(1.0)


def countdown(n):
    """It fails or never ends unless n is positive."""
    check(n > 0, "not positive")
    return lax.while_loop(lambda s: s[0] != 0, lambda s: (s[0] - 1, s[1] + s[0]), (n, 0))[1]


@pytest.mark.parametrize("extra", ["nothing", "collective", "product"])
def test_an_idle_example_neither_fails_nor_hangs(mode, extra):
    def triangle(n):
        if extra == "collective":  # The guards must reach through a call and a loop to the collective.
            return gx.jit(lambda: lax.fori_loop(0, 1, lambda *_: countdown(n) + lax.axis_index("i") * 0, 0))()
        return countdown(n) if extra == "nothing" else (gnp.eye(64, dtype=int) @ gnp.full(64, countdown(n)))[0]

    def f(n):
        looped = lax.while_loop(lambda s: s[0] > 0, lambda s: (s[0] - 1, s[1] + triangle(s[0])), (n, 0))[1]
        return lax.cond(n > 0, triangle, lambda _: -1, n), looped

    ns = np.arange(-3, 6, dtype=np.int32)
    branched, looped = gx.jit(gx.vmap(f, axis_name="i"))(ns)
    assert_array_equal(branched, np.where(ns > 0, ns * (ns + 1) // 2, -1))
    assert_array_equal(looped, np.where(ns > 0, ns * (ns + 1) * (ns + 2) // 6, 0))
    with pytest.raises(gx.errors.JaxRuntimeError, match="not positive"):
        gx.vmap(lambda n: lax.cond(n >= 0, triangle, lambda _: -1, n), axis_name="i")(ns)


def test_collectives_see_the_examples_that_have_finished(mode):
    def f(x):
        return lax.while_loop(lambda y: y < 10, lambda y: y + lax.psum(y, "i"), x)

    mapped = gx.vmap(f, axis_name="i")
    xs = np.array([1.0, 6.0], np.float32)
    assert_array_equal(mapped(xs), [29, 13])
    assert_array_equal(gx.jacrev(mapped)(xs), [[5, 4], [1, 2]])


def test_a_large_shared_matrix_is_applied_in_lockstep_and_its_gradient_has_no_nan(mode):
    def solve(w, limit):
        def step(state):
            t, y = state
            return t + 1, lax.cond(t > 0, lambda: w @ y * gnp.sqrt(limit - t) * gnp.log(t + 1), lambda: y)

        return lax.while_loop(lambda state: state[0] < limit, step, (0.0, gnp.ones(64)))[1].sum()

    def total(w):
        return gx.vmap(solve, (None, 0))(w, limits).sum()

    limits, w = np.linspace(-1, 4.2, 8, dtype=np.float32), np.eye(64, dtype=np.float32)
    program = program_of(total, w)
    assert len(find(program, While)) == 1 and not find(program, Scan)
    factors = [[math.sqrt(limit - t) * math.log(t + 1) for t in range(1, math.ceil(limit))] for limit in limits]
    expected = sum(len(steps) * math.prod(steps) for steps in factors)
    assert_allclose(gx.jit(gx.grad(total))(w), np.full((64, 64), expected), rtol=1e-5)


def test_a_carry_that_is_only_handed_on_stays_shared():
    def f(steps):
        return lax.while_loop(lambda s: s[0] < steps, lambda s: (s[0] + s[1], s[1]), (0, 2))

    totals, stride = gx.vmap(f, out_axes=(0, None))(np.array([1, 4, 5]))
    assert (totals.tolist(), stride) == ([2, 4, 6], 2)
