"""Implicit differentiation, against closed forms and dense linear algebra."""

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix._tracing.core import reference_evaluation

A = np.array([[4.0, 1.0, 0.5], [-1.0, 3.0, 0.2], [0.3, 0.7, 5.0]])
B = np.array([1.0, -2.0, 0.5])


@pytest.fixture(autouse=True)
def double_precision():
    with gx.enable_x64():
        yield


def bisect(f, high):
    """Its steps have no useful derivative."""

    def halve(state):
        low, high, steps = state
        middle = (low + high) / 2
        return *lax.cond(f(middle) > 0, lambda: (low, middle), lambda: (middle, high)), steps + 1

    return lax.while_loop(lambda state: state[1] - state[0] > 1e-13, halve, (0.0, high, 0))[1:]


def cube_root(a):
    return lax.custom_root(lambda x: x**3 - a, a + 1, bisect, lambda g, y: y / g(1.0), has_aux=True)


def test_a_root_has_derivatives_of_every_order():
    a = np.array([0.5, 8.0, 20.0])
    slope = gx.grad(lambda a: cube_root(a)[0])
    np.testing.assert_allclose(gx.jit(gx.vmap(slope))(a), a ** (-2 / 3) / 3)
    with reference_evaluation():
        np.testing.assert_allclose(gx.grad(lambda a: gx.vmap(cube_root)(a)[0].sum())(a), a ** (-2 / 3) / 3)
        np.testing.assert_allclose(gx.grad(slope)(8.0), -2 / 9 / 32)
        assert cube_root(7.0)[1] == np.ceil(np.log2(8 / 1e-13))


def richardson(matvec, b):
    return lax.while_loop(lambda x: abs(b - matvec(x)).max() > 1e-12, lambda x: x + (b - matvec(x)) / 5, 0 * b)


def solve(a, b, **options):
    return lax.custom_linear_solve(lambda x: a @ x, b, richardson, **options)


@pytest.mark.parametrize("jacobian", [gx.jacfwd, gx.jacrev])
def test_jacobians_of_a_linear_solve(jacobian):
    inverse = np.linalg.inv(A)
    da, db = gx.jit(jacobian(lambda a, b: solve(a, b, transpose_solve=richardson), (0, 1)))(A, B)
    np.testing.assert_allclose(db, inverse, atol=1e-10)
    np.testing.assert_allclose(da, -np.einsum("ij,k->ijk", inverse, inverse @ B), atol=1e-10)


def test_second_derivative_of_a_batch_of_symmetric_solves():
    matrix, shifts = A + A.T, np.array([0.0, 1.0])
    curvature = gx.grad(gx.grad(lambda shift: solve(matrix / 2 + shift * gnp.eye(3), B, symmetric=True) @ B))
    expected = [2 * B @ np.linalg.matrix_power(matrix / 2 + shift * np.eye(3), -3) @ B for shift in shifts]
    with reference_evaluation():
        np.testing.assert_allclose(gx.vmap(curvature)(shifts), expected, atol=1e-10)


def test_a_linear_solve_over_pytrees_with_aux():
    def divide(scale):
        matvec = lambda x: {"p": scale * x["p"], "q": 2 * x["q"]}
        solver = lambda _, b: ({"p": b["p"] / scale, "q": b["q"] / 2}, 7)
        x, aux = lax.custom_linear_solve(matvec, {"p": 3.0, "q": B}, solver, solver, has_aux=True)
        return x["p"] + x["q"].sum(), aux

    slope, aux = gx.grad(divide, has_aux=True)(2.0)
    assert (slope, aux) == (-0.75, 7)


def test_errors():
    with pytest.raises(TypeError, match="transpose_solve"):
        gx.make_jaxpr(gx.grad(lambda b: solve(A, b).sum()))(B)
    with pytest.raises(TypeError, match=r"float64\[3\] in b, but float64\[2\] in the result of matvec"):
        solve(A[:2], B)
    with pytest.raises(TypeError, match="initial_guess and the result of f must have the same pytree structure"):
        lax.custom_root(lambda x: (x, x), 1.0, lambda f, x: x, lambda g, y: y)
