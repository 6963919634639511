"""The linear solvers of the root finders, against NumPy."""

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix_diffeq import linear, roots


def complex_normal(*shape):
    return np.random.default_rng(0).standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


TALL = complex_normal(12, 3)


@pytest.mark.parametrize(
    ("solver", "matrix"),
    [
        (linear.LU(), TALL[:3]),
        (linear.AutoLinearSolver(well_posed=True), complex_normal(12, 12)),
        (linear.Cholesky(), TALL.conj().T @ TALL),
        (linear.Cholesky(), -TALL.conj().T @ TALL),
        (linear.QR(), TALL),
        (linear.QR(), TALL.T),
        (linear.SVD(rcond=1e-4), TALL @ TALL.T),
        (linear.AutoLinearSolver(well_posed=None), TALL),
    ],
)
def test_solvers_give_the_shortest_least_squares_solution(solver, matrix):
    b = complex_normal(len(matrix))[::-1]
    found = gx.jit(lambda matrix, b: solver.solve(solver.factorise(matrix), b))(matrix, b)
    np.testing.assert_allclose(found, np.linalg.lstsq(matrix, b, rcond=1e-4)[0], atol=1e-4)


def test_root_finders_and_their_adjoint_use_the_solver_that_they_are_given():
    def root(x, solver):
        twice = lambda y, x: gnp.full(2, y.sum() - x)  # Its Jacobian is singular.
        finder, adjoint = roots.Newton(1e-5, 1e-5, linear_solver=solver), roots.ImplicitAdjoint(solver)
        return roots.root_find(twice, finder, gnp.zeros(2), x, adjoint=adjoint).value[0]

    assert gx.value_and_grad(root)(3.0, linear.SVD()) == pytest.approx((1.5, 0.5))
    with pytest.raises(RuntimeError, match="singular"):
        root(3.0, linear.LU())


def test_unsuitable_solvers_are_refused():
    with pytest.raises(ValueError, match=r"as many equations as unknowns.*\(12, 3\)"):
        linear.LU().factorise(TALL)
    with pytest.raises(ValueError, match="`linear_solver` must be"):
        roots.Newton(1e-5, 1e-5, linear_solver="lu")
