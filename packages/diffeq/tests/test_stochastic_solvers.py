import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
import gradix_diffeq as dfx
from gradix.struct import EquinoxRuntimeError

PATHS, CELLS = 96, 256
GAMMA, U = np.array([0.02, 3.0]), 0.8


@pytest.fixture(autouse=True)
def double_precision():
    with gx.enable_x64(True):
        yield


class Equation(NamedTuple):
    """A Stratonovich equation with two noises. The functions take a module of array functions first."""

    drift: Callable
    diffusion: Callable
    y0: np.ndarray


def pendulum(xp, t, y):
    return xp.stack([y[1] + xp.cos(t), -xp.sin(y[0]) - y[1] / 2])


def matrix(xp, y, rows):
    return xp.stack([xp.stack([entry + xp.zeros_like(y[0]) for entry in row]) for row in rows])


EQUATIONS = {
    "additive": Equation(pendulum, lambda xp, t, y: matrix(xp, y, [[1 + t, 0.3], [-0.5, 1 - t * t]]), np.ones(2)),
    "commutative": Equation(
        pendulum, lambda xp, t, y: matrix(xp, y, [[0.8 * xp.cos(y[0]), 0], [0, 0.5 * y[1]]]), np.ones(2)
    ),
    "general": Equation(pendulum, lambda xp, t, y: matrix(xp, y, [[1, xp.sin(y[1])], [xp.cos(y[0]), 0]]), np.ones(2)),
    "langevin": Equation(
        lambda xp, t, y: xp.concatenate([y[2:], -GAMMA[:, None] * y[2:] - U * force(xp, y[:2])]),
        lambda xp, t, y: matrix(xp, y, np.vstack([np.zeros((2, 2)), np.diag(np.sqrt(2 * GAMMA * U))])),
        np.array([1.0, -0.5, 0.3, 0.0]),
    ),
}


def force(xp, x):
    return 2 * xp.sin(x) + x[::-1]


def brownian(seed):
    return dfx.VirtualBrownianTree(0, 1, 1 / CELLS, (2,), gx.random.key(seed), dfx.SpaceTimeTimeLevyArea)


@functools.cache
def cells():
    ends = np.linspace(0, 1, CELLS + 1)
    one = lambda s, t: gx.vmap(lambda seed: brownian(seed).evaluate(s, t, use_levy=True), out_axes=-1)(np.arange(PATHS))
    return gx.tree.map(np.asarray, gx.jit(gx.vmap(one))(ends[:-1], ends[1:]))


@functools.cache
def reference(name, is_backward=False):
    """Classical Runge-Kutta in NumPy, along the piecewise cubic that has the W, H and K of many short cells."""
    equation, areas = EQUATIONS[name], cells()
    y, du = np.repeat(equation.y0[:, None], PATHS, axis=1), -1 / 4 if is_backward else 1 / 4
    for i in range(CELLS)[:: -1 if is_backward else 1]:

        def slope(u, y):
            t, noise = (i + u) / CELLS, areas.W[i] + (6 - 12 * u) * areas.H[i] + (360 * (u * u - u) + 60) * areas.K[i]
            return equation.drift(np, t, y) / CELLS + np.einsum("ijp,jp->ip", equation.diffusion(np, t, y), noise)

        for u in is_backward + du * np.arange(4):
            k1 = slope(u, y)
            k2 = slope(u + du / 2, y + du / 2 * k1)
            k3 = slope(u + du / 2, y + du / 2 * k2)
            y = y + du / 6 * (k1 + 2 * k2 + 2 * k3 + slope(u + du, y + du * k3))
    return y.T


def langevin_terms(path, gamma=GAMMA, u=U, grad_f=lambda x, args: force(gnp, x)):
    drift = dfx.UnderdampedLangevinDriftTerm(gamma, u, grad_f)
    return dfx.MultiTerm(drift, dfx.UnderdampedLangevinDiffusionTerm(gamma, u, path))


def terms_of(name, solver, path):
    if name == "langevin":
        return langevin_terms(path)
    equation = EQUATIONS[name]

    def drift(t, y, args):
        value = equation.drift(gnp, t, y)
        if isinstance(solver, dfx.AbstractItoSolver):
            g = lambda y: equation.diffusion(gnp, t, y)
            value += gnp.einsum("ijk,kj->i", gx.jacfwd(g)(y), g(y)) / 2
        return value

    return dfx.MultiTerm(dfx.ODETerm(drift), dfx.ControlTerm(lambda t, y, args: equation.diffusion(gnp, t, y), path))


def errors(name, solver, settings, is_backward=False, controller=lambda _: dfx.ConstantStepSize(), dt0=None):
    """The root-mean-square error at the end for each setting, which by default is the step size."""
    y0 = EQUATIONS[name].y0
    y0 = (y0[:2], y0[2:]) if name == "langevin" else y0
    t0, t1 = (1, 0) if is_backward else (0, 1)

    def solve(setting, seed):
        terms, dt = terms_of(name, solver, brownian(seed)), (t1 - t0) * (dt0 or setting)
        ys = dfx.diffeqsolve(terms, solver, t0, t1, dt, y0, stepsize_controller=controller(setting)).ys
        return gnp.concatenate(gx.tree.leaves(ys), axis=1)[0]

    ends = gx.jit(gx.vmap(gx.vmap(solve, (None, 0)), (0, None)))(settings, np.arange(PATHS))
    return np.sqrt(np.mean((np.asarray(ends) - reference(name, is_backward)) ** 2, axis=(1, 2)))


def measured_order(name, solver, is_backward=False):
    steps = 2.0 ** -np.arange(3, 7)
    return np.polyfit(np.log(steps), np.log(errors(name, solver, steps, is_backward)), 1)[0]


ORDERS = [
    (dfx.Euler, "general", 0.5),
    (dfx.EulerHeun, "general", 0.5),
    (dfx.Heun, "general", 0.5),
    (dfx.Midpoint, "general", 0.5),
    (dfx.Ralston, "general", 0.5),
    (dfx.ReversibleHeun, "general", 0.5),
    (dfx.ItoMilstein, "commutative", 1),
    (dfx.StratonovichMilstein, "commutative", 1),
    (dfx.SEA, "additive", 1),
    (dfx.SRA1, "additive", 1.5),
    (dfx.ShARK, "additive", 1.5),
    (dfx.GeneralShARK, "general", 0.5),
    (dfx.SPaRK, "general", 0.5),
    (dfx.SlowRK, "commutative", 1.5),
    (dfx.ALIGN, "langevin", 2),
    (dfx.ShOULD, "langevin", 3),
    (dfx.QUICSORT, "langevin", 3),
]


@pytest.mark.parametrize(("solver", "name", "order"), ORDERS)
def test_strong_order(solver, name, order):
    assert solver().strong_order(None) == order
    assert order - 0.15 < measured_order(name, solver()) < order + 0.55


@pytest.mark.parametrize(
    ("solver", "name", "order"),
    [(dfx.GeneralShARK, "commutative", 1), (dfx.SPaRK, "additive", 1.5), (dfx.Heun, "langevin", 1)],
)
def test_special_noise_raises_the_order(solver, name, order):
    assert measured_order(name, solver()) > order - 0.15


@pytest.mark.parametrize(("solver", "name", "order"), [(dfx.ShARK, "additive", 1.5), (dfx.QUICSORT, "langevin", 3)])
def test_the_order_holds_backward_in_time(solver, name, order):
    assert measured_order(name, solver(), is_backward=True) > order - 0.15


@pytest.mark.parametrize(
    ("solver", "name"),
    [
        (dfx.SPaRK(), "commutative"),
        (dfx.ShARK(), "additive"),
        (dfx.ALIGN(), "langevin"),
        (dfx.HalfSolver(dfx.SlowRK()), "commutative"),
        (dfx.HalfSolver(dfx.ShOULD()), "langevin"),
    ],
)
def test_adaptive_steps_follow_the_tolerance(solver, name):
    controller = lambda tol: dfx.PIDController(rtol=0, atol=tol, pcoeff=0.1, icoeff=0.3)
    loose, tight = errors(name, solver, np.array([3e-2, 1e-3]), controller=controller, dt0=0.5)
    assert tight < min(loose / 4, 1e-2)


@pytest.mark.parametrize("wrap", [dfx.DiagonalLinearOperator, gnp.diag])
def test_geometric_brownian_motion_and_its_gradient_match_the_closed_form(wrap):
    path = brownian(0)

    def end(sigma):
        noise = dfx.ControlTerm(lambda t, y, args: wrap(sigma * y), path)
        terms = dfx.MultiTerm(dfx.ODETerm(lambda t, y, args: 0.1 * y), noise)
        return dfx.diffeqsolve(terms, dfx.ItoMilstein(), 0, 1, 2.0**-11, gnp.ones(2)).ys.sum()

    sigma, w = np.array([0.3, 0.9]), np.asarray(path.evaluate(1.0))
    exact = np.exp(0.1 - sigma**2 / 2 + sigma * w)
    value, gradient = gx.jit(gx.value_and_grad(end))(sigma)
    np.testing.assert_allclose(value, exact.sum(), rtol=1e-3)
    np.testing.assert_allclose(gradient, exact * (w - sigma), rtol=5e-3)


def test_langevin_samples_a_gaussian_over_pytrees_in_single_precision():
    def grad_f(x, stiffness):
        return gx.tree.map(gnp.multiply, stiffness, x)

    with gx.enable_x64(False):
        zeros = {"a": gnp.zeros(5000), "b": gnp.zeros((50, 100))}
        path = dfx.UnsafeBrownianPath(zeros, gx.random.key(0), dfx.SpaceTimeTimeLevyArea)
        terms = langevin_terms(path, {"a": 0.9, "b": 2.0}, 1.5, grad_f)
        x, v = dfx.diffeqsolve(terms, dfx.QUICSORT(), 0, 12, 0.1, (zeros, zeros), {"a": 4.0, "b": 0.5}).ys
    np.testing.assert_allclose([np.var(leaf) for leaf in gx.tree.leaves((x, v))], [0.25, 2, 1.5, 1.5], rtol=0.07)


def test_a_large_taylor_threshold_leaves_strong_friction_exact():
    terms = langevin_terms(brownian(0), gamma=60.0, u=0.0)  # Nothing but friction.
    x, v = dfx.diffeqsolve(terms, dfx.ALIGN(taylor_threshold=100.0), 0, 1, 1, (np.zeros(2), np.ones(2))).ys
    np.testing.assert_allclose([x[0], v[0]], [[1 / 60] * 2, [np.exp(-60)] * 2], rtol=1e-12)


def test_a_tableau_of_ones_own_may_use_k():
    """Integrates W twice, which a stage at the right point does exactly."""

    class TwiceIntegrated(dfx.AbstractSRK, dfx.AbstractStratonovichSolver):
        tableau = dfx.StochasticButcherTableau(
            [], [1], None, [], *(dfx.AdditiveCoeffs([a], b) for a, b in [(1 / 6, 1), (1 / 2, 0), (1, 0)])
        )

    path = brownian(3)
    drift = dfx.ODETerm(lambda t, y, args: gnp.stack([0.0, y[0]]))
    terms = dfx.MultiTerm(drift, dfx.ControlTerm(lambda t, y, args: gnp.diag(gnp.array([1.0, 0])), path))
    whole = path.evaluate(0, 1, use_levy=True)
    (end,) = dfx.diffeqsolve(terms, TwiceIntegrated(), 0, 1, 1, gnp.zeros(2)).ys
    np.testing.assert_allclose(end, [whole.W[0], (whole.W / 6 + whole.H / 2 + whole.K)[0]], rtol=1e-12)


def test_equations_that_a_solver_cannot_take_are_refused():
    solve = lambda terms, solver, y0: dfx.diffeqsolve(terms, solver, 0, 1, 0.5, y0)
    plain, y0 = dfx.UnsafeBrownianPath((2,), gx.random.key(0)), gnp.ones(2)
    with pytest.raises(ValueError, match="diffusion depends on y"):
        solve(terms_of("general", None, brownian(0)), dfx.ShARK(), y0)
    with pytest.raises(ValueError, match="levy_area=SpaceTimeLevyArea"):
        solve(terms_of("additive", None, plain), dfx.ShARK(), y0)
    with pytest.raises(ValueError, match=r"tuple \(x, v\)"):
        solve(langevin_terms(brownian(0)), dfx.ALIGN(), y0)
    with pytest.raises(ValueError, match="`gamma` must broadcast"):
        solve(langevin_terms(brownian(0), gamma=np.ones(3)), dfx.ALIGN(), (y0, y0))
    with pytest.raises(EquinoxRuntimeError, match="the same `gamma` and `u`"):
        drift, diffusion = langevin_terms(brownian(0)).terms[0], langevin_terms(brownian(0), u=2.0).terms[1]
        solve(dfx.MultiTerm(drift, diffusion), dfx.ALIGN(), (y0, y0))
    with pytest.raises(ValueError, match="needs 1 times in `c`"):
        dfx.StochasticButcherTableau([[1]], [0.5, 0.5], None, [0, 1], dfx.AdditiveCoeffs([0, 1], 1))
