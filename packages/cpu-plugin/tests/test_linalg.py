"""Factorisations and solves against NumPy and SciPy: unrolled, through LAPACK, and on the evaluator."""

import numpy as np
import pytest
import scipy.linalg
from linalg_harness import assert_close, check_derivatives, normal, positive_definite, runners, x64  # noqa: F401

import gradix as gx
import gradix.numpy as gnp

ORDERS = [1, 3, 9]
DTYPES = [np.float64, np.complex128]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", ORDERS)
@runners
def test_batched_functions_match_numpy(run, n, dtype):
    def everything(xp, a, spd, b):
        la = xp.linalg
        return la.solve(a, b), la.solve(a, b[0, :, 0]), la.inv(a), la.det(a), tuple(la.slogdet(a)), la.cholesky(spd)

    args = normal(5, n, n, dtype=dtype), positive_definite(5, n, n, dtype=dtype), normal(5, n, 2, dtype=dtype)
    assert_close(run(lambda *args: everything(gnp, *args))(*args), everything(np, *args))


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize(("n", "columns"), [(3, 2), (12, 1), (150, 141)])
@runners
def test_triangular_solve_reads_one_triangle(run, n, columns, dtype):
    a, b = normal(n, n, dtype=dtype) / n + 2 * np.eye(n, dtype=dtype), normal(n, columns, dtype=dtype, seed=1)
    cases = [(trans, lower, unit) for trans in (0, 1, 2) for lower, unit in ((False, False), (True, True))]
    actual = run(lambda a, b: [gx.scipy.linalg.solve_triangular(a, b, *case) for case in cases])(a, b)
    assert_close(actual, [scipy.linalg.solve_triangular(a, b, *case) for case in cases], 1e-5)


@pytest.mark.parametrize("shape", [(4, 4), (5, 3), (3, 5), (20, 20), (40, 17), (17, 40)])
@runners
def test_lu_matches_scipy(run, shape):
    a = normal(*shape)
    actual = run(lambda a: (gx.scipy.linalg.lu(a), gx.scipy.linalg.lu_factor(a)))(a)
    assert_close(actual, (scipy.linalg.lu(a), scipy.linalg.lu_factor(a)))


@pytest.mark.parametrize("n", [4, 11])
@runners
def test_solves_from_factors(run, n):
    a, b = positive_definite(n, n, dtype=np.complex128), normal(n, dtype=np.complex128)
    skewed = a + normal(n, n)

    def solves(la):
        from_lu = [la.lu_solve(la.lu_factor(skewed), b, trans) for trans in (0, 1, 2)]
        return from_lu, [la.cho_solve(la.cho_factor(a, lower), b) for lower in (False, True)]

    assert_close(run(lambda: solves(gx.scipy.linalg))(), solves(scipy.linalg))


@pytest.mark.parametrize("n", [2, 10])
@pytest.mark.parametrize("flaw", [-1.0, np.nan])
@runners
def test_failed_cholesky_is_nan_for_that_example_alone(run, n, flaw):
    a = positive_definite(3, n, n)
    a[1, n - 1, n - 1] = flaw
    factor = np.asarray(run(gnp.linalg.cholesky)(a))
    np.testing.assert_array_equal(factor[1], np.tril(np.full((n, n), np.nan)))
    assert_close(factor[::2], np.linalg.cholesky(a[::2]))


@pytest.mark.parametrize("n", [2, 10])
@runners
def test_singular_matrix_has_zero_determinant(run, n):
    a = np.zeros((n, n))
    assert_close(run(lambda a: (gnp.linalg.det(a), tuple(gnp.linalg.slogdet(a))))(a), (0, (0, -np.inf)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "function",
    [
        lambda a: gnp.linalg.solve(a, a[0] ** 2),
        lambda a: gnp.linalg.cholesky(a @ a.conj().T),
        lambda a: tuple(gnp.linalg.slogdet(a)),
        lambda a: gnp.linalg.det(a),
        lambda a: gx.scipy.linalg.cholesky(a + 9 * np.eye(4)),
        lambda a: gx.scipy.linalg.solve(a @ a.conj().T, a[0], assume_a="pos"),
        lambda a: gx.scipy.linalg.solve_triangular(a, a.T, 1, True),
        lambda a: (gx.scipy.linalg.lu(a[:3])[1:], gx.scipy.linalg.lu(a[:, :3])[1:]),
    ],
)
def test_derivatives_match_finite_differences(function, dtype):
    check_derivatives(function, normal(4, 4, dtype=dtype) + 3 * np.eye(4), order=2)


@pytest.mark.parametrize("n", [3, 12])
def test_vmap_over_right_hand_sides_and_its_gradient(n):
    a, bs = normal(n, n) + 3 * np.eye(n), normal(6, n)
    solve = gx.vmap(gnp.linalg.solve, (None, 0))
    x = np.linalg.solve(a, bs.T)
    assert_close(gx.jit(solve)(a, bs), x.T)
    assert_close(gx.jit(gx.grad(lambda a: solve(a, bs).sum()))(a), -np.linalg.solve(a.T, np.ones((n, 6))) @ x.T)


@pytest.mark.parametrize(("order", "axis"), [(None, None), (3, 1), (0, 0), (-np.inf, 1), (1, (0, 1)), (np.inf, (2, 1))])
def test_norm_matches_numpy(order, axis):
    x = normal(3, 4, 5, dtype=np.complex128)
    assert_close(gnp.linalg.norm(x, order, axis, keepdims=True), np.linalg.norm(x, order, axis, keepdims=True))


def test_a_matrix_on_the_right_broadcasts_even_if_it_has_the_shape_of_a_batch_of_vectors():
    a, b = normal(3, 3, 3), normal(3, 3)
    assert_close(gx.scipy.linalg.solve(a, b), np.linalg.solve(a, b))


def test_mismatched_system_names_both_shapes():
    with pytest.raises(ValueError, match=r"float64\[3,3\].*float64\[4\]"):
        gnp.linalg.solve(np.eye(3), np.ones(4))


@runners
@pytest.mark.parametrize("n", [5, 10])
def test_gradient_of_det_is_the_cofactors_of_singular_matrices(run, n):
    no_first_column, nilpotent = normal(n, n) * (np.arange(n) > 0), np.triu(normal(n, n), 1)
    a = np.stack([no_first_column, nilpotent, np.ones((n, n)), normal(n, n)])
    cofactors = [
        [(-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, 1), j, 2)) for j in range(n)] for i in range(n)
    ]
    assert_close(run(gx.vmap(gx.grad(gnp.linalg.det)))(a), np.moveaxis(cofactors, -1, 0))


@runners
def test_sign_of_determinant_follows_long_cycles_and_reflections(run):
    shuffles = np.eye(17)[[np.roll(np.arange(17), 1), *map(np.random.default_rng(0).permutation, [17] * 7)]]
    for a, method in (shuffles, "lu"), (shuffles, "qr"), (normal(3, 4, 4, dtype=complex), "qr"):
        assert_close(run(lambda a: gnp.linalg.slogdet(a, method=method))(a), np.linalg.slogdet(a))


@runners
@pytest.mark.parametrize(("m", "dtype"), [(1, float), (9, complex)])
def test_tridiagonal_solve_pivots(run, m, dtype):
    (dl, d, du), b = normal(3, 2, m, dtype=dtype), normal(2, m, 3, dtype=dtype)
    d[:, : m - 1 : 2] = 0
    dense = [np.diag(dl[i, 1:], -1) + np.diag(d[i]) + np.diag(du[i, :-1], 1) for i in range(2)]
    dl[:, 0] = du[:, -1] = np.nan
    assert_close(run(gx.lax.linalg.tridiagonal_solve)(dl, d, du, b), np.linalg.solve(dense, b))


def test_tridiagonal_solve_has_derivatives_and_can_perturb():
    check_derivatives(gx.lax.linalg.tridiagonal_solve, *normal(3, 5), normal(5, 2))
    x = gx.lax.linalg.tridiagonal_solve(*np.ones((3, 2)), np.array([[1.0], [0.0]]), perturb_singular=True)
    assert_close(x / abs(x).max(), np.array([[1], [-1]]))  # The null vector, as inverse iteration wants.


def test_rank_one_updates():
    a, w, c = positive_definite(5, 5), normal(5), normal(5, 5)
    assert_close(gx.lax.linalg.cholesky_update(scipy.linalg.cholesky(a), w), scipy.linalg.cholesky(a + np.outer(w, w)))
    product = gx.lax.linalg.symmetric_product(w[:, None], c, alpha=2.0, beta=3.0, symmetrize_output=True)
    assert_close(product, 2 * np.outer(w, w) + 3 * (np.tril(c) + np.tril(c, -1).T))
