import numpy as np
import pytest
import scipy.optimize

import gradix as gx
import gradix.numpy as gnp
from gradix.struct import EquinoxRuntimeError
from gradix_diffeq import roots


@pytest.fixture(autouse=True)
def double_precision():
    with gx.enable_x64(True):
        yield


def kepler(anomaly, eccentricity, np=gnp):
    return anomaly - eccentricity * np.sin(anomaly) - 1.0


def kepler_root(eccentricity):
    return scipy.optimize.brentq(kepler, 0, 3, args=(eccentricity, np), xtol=1e-14)


SOLVERS = {
    "newton": roots.Newton(1e-11, 1e-11),
    "chord": roots.Chord(1e-11, 1e-11),
    "chord by rate": roots.Chord(1e-11, 1e-11, cauchy_termination=False),
    "bisection": roots.Bisection(1e-11, 1e-11),
}


@pytest.mark.parametrize("solver", SOLVERS.values(), ids=SOLVERS)
def test_a_batch_of_roots_and_their_slopes_match_scipy(solver):
    def root(eccentricity):
        return roots.root_find(kepler, solver, 1.5, eccentricity, dict(lower=0, upper=3)).value

    eccentricities = np.linspace(0, 0.9, 5)
    values, slopes = gx.jit(gx.vmap(gx.value_and_grad(root)))(eccentricities)
    expected = np.array([kepler_root(e) for e in eccentricities])
    np.testing.assert_allclose(values, expected, rtol=1e-10)
    np.testing.assert_allclose(slopes, np.sin(expected) / (1 - eccentricities * np.cos(expected)), rtol=1e-9)


@pytest.mark.parametrize("adjoint", [roots.ImplicitAdjoint(), roots.RecursiveCheckpointAdjoint()])
def test_second_derivative_in_a_closed_over_value(adjoint):
    def cube_root(x):
        return roots.root_find(lambda y, _: y**3 - x, SOLVERS["newton"], 1.0, adjoint=adjoint).value

    np.testing.assert_allclose(gx.jit(gx.hessian(cube_root))(8.0), -2 / 9 * 8 ** (-5 / 3), rtol=1e-8)


def test_a_system_over_pytrees_with_auxiliary_data():
    def equations(y, scale):
        return (y["a"] ** 2 + y["b"].sum() - scale, y["b"] * y["a"] - np.array([1.0, 2.0])), {"twice": 2 * y["a"]}

    solution = roots.root_find(equations, SOLVERS["newton"], {"a": 3, "b": gnp.ones(2)}, 9.0, has_aux=True)
    expected = scipy.optimize.fsolve(lambda v: [v[0] ** 2 + v[1] + v[2] - 9, *(v[1:] * v[0] - [1, 2])], [3, 1, 1])
    np.testing.assert_allclose([solution.value["a"], *solution.value["b"]], expected, rtol=1e-8)
    np.testing.assert_allclose(solution.aux["twice"], 2 * expected[0], rtol=1e-8)
    assert solution.result == roots.RESULTS.successful
    assert 2 < solution.stats["num_steps"] < 10


def test_more_equations_than_unknowns():
    def root(x):
        return roots.root_find(lambda y, x: gnp.stack([y**2 - x, y**4 - x**2]), SOLVERS["newton"], 1.0, x).value

    np.testing.assert_allclose(gx.value_and_grad(root)(4.0), (2, 0.25), rtol=1e-9)


def test_complex_root_and_fixed_point():
    np.testing.assert_allclose(roots.root_find(lambda z, _: z**2 + 1, SOLVERS["newton"], 1 + 1j).value, 1j, atol=1e-11)
    value = roots.fixed_point(lambda y, _: gnp.cos(y), SOLVERS["newton"], 1.0).value
    np.testing.assert_allclose(value, scipy.optimize.fixed_point(np.cos, 1.0), rtol=1e-9)


def test_bounds_keep_newton_in_the_domain():
    log = lambda y, _: gnp.log(y)
    assert roots.root_find(log, SOLVERS["newton"], 10.0, throw=False).result == roots.RESULTS.nonfinite
    np.testing.assert_allclose(roots.root_find(log, SOLVERS["newton"], 10.0, options=dict(lower=0.1)).value, 1)


def test_bisection_expands_in_both_directions_and_finds_roots_at_the_ends():
    solver = roots.Bisection(1e-10, 1e-10, expand_if_necessary=True)
    find = lambda root: roots.root_find(lambda y, r: r - y, solver, 0.5, root, dict(lower=0, upper=1)).value
    targets = np.array([-70.3, 0, 0.5, 1, 1234.5])
    np.testing.assert_allclose(gx.vmap(find)(targets), targets, atol=1e-9)


def test_each_member_of_a_batch_has_its_own_result():
    def result(guess, x):
        return roots.root_find(lambda y, x: y**2 - x, SOLVERS["newton"], guess, x, throw=False, max_steps=20).result

    results = gx.vmap(result)(gnp.array([1.0, 0.0, 0.3, 0.0]), gnp.array([2.0, 2.0, -1.0, 0.0]))
    assert (results == roots.RESULTS.successful).tolist() == [True, False, False, True]
    assert (results == roots.RESULTS.singular)[1]
    assert (results == roots.RESULTS.nonlinear_max_steps_reached)[2]


def test_failures_raise_with_their_cause():
    no_root = lambda y, _: y**2 + 1
    with pytest.raises(EquinoxRuntimeError, match="maximum number of steps"):
        roots.root_find(no_root, SOLVERS["newton"], 0.3)
    with pytest.raises(EquinoxRuntimeError, match="diverged"):
        roots.root_find(no_root, SOLVERS["chord by rate"], 0.3)
    with pytest.raises(EquinoxRuntimeError, match=r"test_root_finders.py.*bracket no root"):
        roots.root_find(no_root, SOLVERS["bisection"], 0.3, options=dict(lower=0, upper=1))


@pytest.mark.parametrize(
    ("solver", "guess", "options", "message"),
    [
        (SOLVERS["bisection"], 1.0, None, "needs an interval"),
        (SOLVERS["bisection"], np.ones(2), dict(lower=0, upper=1), "works on scalars"),
        (SOLVERS["newton"], 1.0, dict(lowest=0), "no option 'lowest'"),
        ("newton", 1.0, None, "must be a root finder"),
    ],
)
def test_bad_arguments_are_named(solver, guess, options, message):
    with pytest.raises(ValueError, match=message):
        roots.root_find(lambda y, _: y, solver, guess, options=options)


@pytest.mark.parametrize(("norm", "expected"), [(roots.max_norm, 12), (roots.two_norm, 13), (roots.rms_norm, 6.5)])
def test_norms_span_pytrees_and_have_no_slope_at_zero(norm, expected):
    assert norm({"a": gnp.array([3 + 4j, 0]), "b": (-12.0, 0.0, gnp.zeros(0))}) == expected
    assert norm(None) == 0
    np.testing.assert_array_equal(gx.grad(norm)(gnp.zeros(3)), np.zeros(3))


@pytest.mark.parametrize("damp", [0.0, 0.5])
def test_plain_iteration_finds_a_fixed_point_and_its_slope(damp):
    def point(a):
        iteration = roots.FixedPointIteration(1e-6, 1e-6, damp=damp)
        return roots.fixed_point(lambda y, a: gnp.sqrt(a + y), iteration, 0.0, a).value

    assert gx.value_and_grad(point)(gnp.asarray(6.0)) == pytest.approx((3, 1 / 5), rel=1e-5)


def test_plain_iteration_meets_a_tolerance_of_zero_at_zero():
    solution = roots.fixed_point(lambda y, _: 0 * y, roots.FixedPointIteration(rtol=1e-5, atol=0.0), gnp.ones(2))
    np.testing.assert_array_equal(solution.value, 0)
