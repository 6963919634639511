"""Every solver of ordinary equations against closed forms and SciPy."""

from typing import ClassVar

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import gradix as gx
import gradix.numpy as gnp
import gradix_diffeq as dq
from gradix_diffeq.roots import Newton

TIGHT = dq.VeryChord(rtol=1e-13, atol=1e-13)


@pytest.fixture(autouse=True)
def double_precision():
    with gx.enable_x64(True):
        yield


def exact(t):
    return np.stack([np.exp(np.sin(t)), np.cos(t) + 2], -1)


# Nonlinear, coupled and dependent on time, so that no order condition holds by luck. Their sum has `exact` as solution.
SLOW = dq.ODETerm(lambda t, y, _: gnp.stack([y[0] * (y[1] - 2), gnp.sin(y[1]) - gnp.sin(gnp.cos(t) + 2)]))
FAST = dq.ODETerm(lambda t, y, _: gnp.stack([gnp.cos(t) + 2 - y[1], -gnp.log(y[0])]))
BOTH = dq.MultiTerm(SLOW, FAST)


class ClassicalRungeKutta(dq.AbstractERK):
    tableau: ClassVar = dq.ButcherTableau(
        c=[1 / 2, 1 / 2, 1],
        a_lower=[[1 / 2], [0, 1 / 2], [0, 0, 1]],
        b_sol=[1 / 6, 1 / 3, 1 / 3, 1 / 6],
        b_error=[1 / 6, -2 / 3, 1 / 3, 1 / 6],
    )
    interpolation_cls = dq.ThirdOrderHermitePolynomialInterpolation.from_k

    def order(self, terms):
        return 4


class Alexander(dq.AbstractSDIRK):
    """Its first stage is implicit too."""

    gamma: ClassVar = 1 - 0.5**0.5
    tableau: ClassVar = dq.ButcherTableau(
        c=[1],
        c1=gamma,
        a_lower=[[1 - gamma]],
        a_diagonal=[gamma, gamma],
        a_predictor=[[1]],
        b_sol=[1 - gamma, gamma],
        b_error=[-gamma, gamma],
    )
    interpolation_cls = dq.LocalLinearInterpolation
    root_finder: dq.VeryChord = TIGHT
    root_find_max_steps: int = 20

    def order(self, terms):
        return 2


def implicit(cls):
    return cls(root_finder=TIGHT, root_find_max_steps=30)


# A solver, its order, and the order of its dense output within one step.
SOLVERS = [
    (dq.Euler(), 1, 1),
    (dq.Heun(), 2, 2),
    (dq.Midpoint(), 2, 1),
    (dq.Ralston(), 2, 1),
    (dq.Bosh3(), 3, 3),
    (dq.Tsit5(), 5, 4),
    (dq.Dopri5(), 5, 4),
    (dq.Dopri8(), 8, 5),
    (dq.ReversibleHeun(), 2, 1),
    (dq.LeapfrogMidpoint(), 2, 1),
    (dq.HalfSolver(dq.Heun()), 2, 2),
    (dq.ImplicitEuler(root_finder=Newton(1e-12, 1e-12)), 1, 1),
    (implicit(dq.Kvaerno3), 3, 3),
    (implicit(dq.Kvaerno4), 4, 3),
    (implicit(dq.Kvaerno5), 5, 3),
    (implicit(dq.KenCarp3), 3, 2),
    (implicit(dq.KenCarp4), 4, 3),
    (implicit(dq.KenCarp5), 5, 3),
    (implicit(dq.Sil3), 2, 2),
    (ClassicalRungeKutta(), 4, 3),
    (Alexander(), 2, None),
]


def fitted_order(sizes, errors):
    return np.polyfit(np.log(sizes), np.log(errors), 1)[0]


@pytest.mark.parametrize(("solver", "order", "dense_order"), SOLVERS, ids=[type(row[0]).__name__ for row in SOLVERS])
def test_order_of_convergence(solver, order, dense_order):
    def error(t1, dt, fraction):
        t = 0.5 + fraction * (t1 - 0.5)
        saveat = dq.SaveAt(t1=True, ts=None if dense_order is None else np.array([t]))
        ys = dq.diffeqsolve(BOTH, solver, 0.5, t1, dt, exact(0.5), saveat=saveat).ys
        return np.linalg.norm(ys[-1 if fraction == 1 else 0] - exact(t))

    assert solver.order(BOTH) == order
    sizes = 2 / np.array([4, 6, 8] if order == 8 else [32, 48, 64])
    assert fitted_order(sizes, [error(2.5, dt, 1) for dt in sizes]) > order - 0.3
    if dense_order is not None:
        assert fitted_order(sizes / 4, [error(0.5 + dt, dt, 0.3) for dt in sizes / 4]) > dense_order + 0.7


def test_semi_implicit_euler_has_order_one_and_does_not_drift_in_energy():
    terms = dq.ODETerm(lambda t, v, _: v), dq.ODETerm(lambda t, x, _: -x)

    def solve(t1, dt):
        return np.ravel(dq.diffeqsolve(terms, dq.SemiImplicitEuler(), 0, t1, dt, (1.0, 0.0), max_steps=None).ys)

    sizes = [0.02, 0.01, 0.005]
    assert fitted_order(sizes, [abs(solve(1, dt)[0] - np.cos(1)) for dt in sizes]) == pytest.approx(1, abs=0.05)
    x, v = solve(10_000, 0.125)
    assert x**2 + v**2 + 0.125 * x * v == pytest.approx(1)  # The energy that the method conserves exactly.


def test_reversible_heun_retraces_its_steps():
    saveat = dq.SaveAt(t1=True, solver_state=True)
    there = dq.diffeqsolve(BOTH, dq.ReversibleHeun(), 0, 1, 0.25, exact(0.0), saveat=saveat)
    back = dq.diffeqsolve(BOTH, dq.ReversibleHeun(), 1, 0, -0.25, there.ys[0], solver_state=there.solver_state)
    assert np.abs(there.ys[0] - exact(1.0)).max() > 1e-3
    np.testing.assert_allclose(back.ys[0], exact(0.0), rtol=1e-13)


def robertson(t, y):
    slow, fast, fastest = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return [fast - slow, slow - fast - fastest, fastest]


def hires(t, y):
    binding = 280 * y[5] * y[7] - 1.81 * y[6]
    return [
        -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
        1.71 * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
        8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
        -280 * y[5] * y[7] + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
        binding,
        -binding,
    ]


def van_der_pol(t, y):
    return [y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]]


@pytest.mark.parametrize(
    ("field", "y0", "ts"),
    [
        (robertson, [1, 0, 0], np.logspace(-4, 5, 10)),
        (hires, [1, 0, 0, 0, 0, 0, 0, 0.0057], np.linspace(1, 321.8122, 10)),
        (van_der_pol, [2, 0], np.linspace(200, 2000, 5)),
    ],
    ids=["Robertson", "HIRES", "Van der Pol"],
)
def test_stiff_problems_agree_with_scipy(field, y0, ts):
    expected = solve_ivp(field, (0, ts[-1]), y0, "LSODA", t_eval=ts, rtol=1e-12, atol=1e-15).y.T
    stiff = dq.ODETerm(lambda t, y, _: gnp.stack(field(t, y)))
    options = dict(saveat=dq.SaveAt(ts=ts), stepsize_controller=dq.PIDController(1e-8, 1e-11), max_steps=100_000)
    split = dq.MultiTerm(dq.ODETerm(lambda t, y, _: 0), stiff)
    for terms, solver in (stiff, dq.Kvaerno3()), (stiff, dq.Kvaerno5()), (split, dq.KenCarp4()):
        solution = dq.diffeqsolve(terms, solver, 0, ts[-1], None, np.array(y0), **options)
        np.testing.assert_allclose(solution.ys, expected, rtol=1e-5, atol=1e-10)


def test_a_stiff_field_in_single_precision_converges_though_its_slopes_are_noisy():
    size = 100
    laplacian = 100 * (np.eye(size, k=1) - 2 * np.eye(size) + np.eye(size, k=-1))
    matrix, y0 = laplacian.astype(np.float32), np.sin(np.linspace(0, 7, size), dtype=np.float32)
    term, controller = dq.ODETerm(lambda t, y, _: matrix @ y), dq.PIDController(1e-4, 1e-5)
    solution = dq.diffeqsolve(term, dq.Kvaerno5(), *np.float32([0, 2, 1e-3]), y0, stepsize_controller=controller)
    assert solution.ys.dtype == np.float32 and solution.stats["num_steps"] < 100
    np.testing.assert_allclose(solution.ys[0], expm(2 * laplacian) @ y0, atol=1e-4)


def test_a_patient_root_finder_takes_fewer_steps():
    term = dq.ODETerm(lambda t, y, _: gnp.stack(robertson(t, y)))
    patient = dq.Kvaerno5(root_finder=dq.with_stepsize_controller_tols(dq.VeryChord)(patient=True))
    hasty, steady = (
        dq.diffeqsolve(term, solver, 0, 1e4, 1e-4, np.eye(3)[0], stepsize_controller=dq.PIDController(1e-8, 1e-10))
        for solver in (dq.Kvaerno5(), patient)
    )
    assert 5 * steady.stats["num_steps"] < hasty.stats["num_steps"]
    np.testing.assert_allclose(steady.ys, hasty.ys, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_implicit_steps_grow_at_a_steady_state(dtype):
    """There the iterates differ by rounding alone, and their rate of convergence means nothing."""
    term = dq.ODETerm(lambda t, y, _: 0.3 - y**3 + 0.1 * y[::-1])
    controller = dq.PIDController(1e-4, 1e-4)
    y0 = np.array([1, 0.2], dtype)
    solution = dq.diffeqsolve(term, dq.Kvaerno5(), dtype(0), dtype(1e5), None, y0, stepsize_controller=controller)
    assert solution.ys.dtype == dtype
    assert solution.stats["num_steps"] < 100
    np.testing.assert_allclose(solution.ys[0], np.roots([-1, 0, 0.1, 0.3]).real.max(), rtol=1e-4)


@pytest.mark.parametrize("solver", [dq.Tsit5(), dq.Kvaerno4()], ids=["explicit", "implicit"])
def test_states_are_pytrees_of_real_and_complex_arrays(solver):
    term = dq.ODETerm(lambda t, y, _: {"wave": 1j * y["wave"], "decay": (-y["decay"][0], 1)})
    y0 = {"wave": np.ones((2, 2), complex), "decay": (1 + 0j, np.zeros(3, complex))}
    ys = dq.diffeqsolve(term, solver, 0, 2, None, y0, stepsize_controller=dq.PIDController(1e-8, 1e-8)).ys
    np.testing.assert_allclose(ys["wave"], np.full((1, 2, 2), np.exp(2j)), rtol=1e-6, strict=True)
    np.testing.assert_allclose(ys["decay"][0], [np.exp(-2)], rtol=1e-6)
    np.testing.assert_allclose(ys["decay"][1], [[2, 2, 2]])


class Circle(dq.AbstractPath):
    t0 = 0
    t1 = 3

    def evaluate(self, t0, t1=None, left=True):
        return gnp.stack([gnp.cos(t0), gnp.sin(t0)]) if t1 is None else self.evaluate(t1) - self.evaluate(t0)


@pytest.mark.parametrize("t1", [2.0, -2.0])
def test_controlled_equation(t1):
    field = lambda t, y, _: gnp.outer(y, gnp.array([1.0, 2.0]))
    term = dq.ControlTerm(field, Circle())
    for terms in term, term.to_ode(), dq.ControlTerm(field, lambda t0, t1: Circle().evaluate(t0, t1)):
        ys = dq.diffeqsolve(terms, dq.Tsit5(), 0, t1, t1 / 64, np.ones(3)).ys
        np.testing.assert_allclose(ys, np.full((1, 3), np.exp(np.cos(t1) - 1 + 2 * np.sin(t1))), rtol=1e-7)


def test_solvers_can_be_stepped_by_hand():
    solver, y = dq.Tsit5(), exact(0.0)
    state = solver.init(BOTH, 0.0, 0.1, y, None)
    for t in 0.0, 0.1:
        y, error, info, state, result = solver.step(BOTH, t, t + 0.1, y, None, state, made_jump=False)
    assert result == dq.RESULTS.successful
    assert 0 < np.abs(error).max() < 1e-6
    np.testing.assert_allclose(y, exact(0.2), rtol=1e-8)
    np.testing.assert_allclose(solver.interpolation_cls(t0=0.1, t1=0.2, **info).evaluate(0.15), exact(0.15), rtol=1e-6)


def test_inconsistent_tableaus_are_refused():
    with pytest.raises(ValueError, match="each row must sum"):
        dq.ButcherTableau(c=[1], a_lower=[[0.5]], b_sol=[0.5, 0.5], b_error=[1, -1])
    with pytest.raises(ValueError, match=r"a_lower\[0\] must have shape \(1,\)"):
        dq.ButcherTableau(c=[1], a_lower=[[0.5, 0.5]], b_sol=[0.5, 0.5], b_error=[1, -1])
    with pytest.raises(ValueError, match="at most one"):
        dq.MultiButcherTableau(dq.Kvaerno3.tableau, dq.Kvaerno3.tableau)
