"""Functions of matrices, special matrices, iterative solvers and minimisation, against SciPy and closed forms."""

import numpy as np
import pytest
import scipy.linalg
from linalg_harness import assert_close, check_derivatives, evaluated, normal, positive_definite, runners, x64  # noqa: F401

import gradix as gx
import gradix.numpy as gnp
from gradix.scipy import linalg as sl
from gradix.scipy.optimize import minimize
from gradix.scipy.sparse import linalg as sparse

FUNCTIONS = {
    "sqrtm": lambda sl, a: (sl.sqrtm(a + 3j * np.eye(5)), sl.sqrtm(0 * a[:1, :1])),
    "funm": lambda sl, a: sl.funm(a, lambda x: x**3 + 1j * x),
    "rsf2csf": lambda sl, a: sl.rsf2csf(*sl.schur(a)),
    "sylvester": lambda sl, a: sl.solve_sylvester(a, a[:3, :3].T, a[:, 2:]),
    "polar": lambda sl, a: (sl.polar(a[:, :3] + 1j * a[:, 2:]), sl.polar(a[:3], "left")),
    "frechet": lambda sl, a: sl.expm_frechet(2 * a, a.T),
}


@runners
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_matrices(run, name):
    a = normal(5, 5)
    assert_close(run(lambda a: FUNCTIONS[name](sl, a))(a), FUNCTIONS[name](scipy.linalg, a))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-13)])
def test_expm_picks_a_degree_for_each_example(dtype, tolerance):
    skew = normal(3, 3) - normal(3, 3).T
    a = (np.array([0, 0.001, 0.05, 0.2, 0.5, 1, 20, 1e8, np.inf])[:, None, None] * (skew + 1e-9)).astype(dtype)
    result = sl.expm(a)
    assert_close(result[:-2], scipy.linalg.expm(a[:-2].astype(float)), tolerance)
    assert np.isnan(result[-2:]).all()


def test_expm_has_a_reverse_derivative():
    check_derivatives(sl.expm, 3 * normal(3, 3))


def test_what_cannot_be_determined_is_nan():
    a = normal(3, 3)
    assert np.isnan(evaluated(lambda a: sl.funm(a, gnp.exp))(np.array([[1.0, 1], [0, 1]]))).all()
    assert np.isnan(evaluated(lambda a: sl.solve_sylvester(a, -a, a))(a)).all()
    solved = evaluated(lambda a: sl.solve_sylvester(a, a.T, a, method="eigen"))(a)
    assert_close(solved, scipy.linalg.solve_sylvester(a, a.T, a))


def test_qdwh_converges_on_an_ill_conditioned_matrix():
    u, _, vh = np.linalg.svd(normal(6, 6))
    a = u * np.logspace(0, -12, 6) @ vh
    unitary, hermitian, steps, converged = gx.lax.linalg.qdwh(a)
    assert converged
    assert steps <= 7
    assert_close((unitary @ hermitian, unitary.T @ unitary), (a, np.eye(6)), 1e-14)


def test_eigh_tridiagonal():
    d, e = normal(9) * 1e200, normal(8) * 1e200
    values = scipy.linalg.eigvalsh_tridiagonal(d / 1e200, e / 1e200)
    assert_close(sl.eigh_tridiagonal(d, e, eigvals_only=True) / 1e200, values, 1e-14)
    w, v = evaluated(lambda d, e: sl.eigh_tridiagonal(d, e, select="i", select_range=(2, 4)))(d, e)
    assert_close((w / 1e200, (np.diag(d) + np.diag(e, 1) + np.diag(e, -1)) @ v / w[None]), (values[2:5], v))
    check_derivatives(lambda d, e: sl.eigh_tridiagonal(d, e, eigvals_only=True), normal(2), normal(1))


SPECIAL = {
    "block_diag": lambda sl, x: (sl.block_diag(x.reshape(2, 3), x[:2], x[0]), sl.block_diag()),
    "constant diagonals": lambda sl, x: (sl.toeplitz(1j * x), sl.toeplitz(x[:2], x), sl.hankel(x), sl.hankel(x, x[:3])),
    "circulant": lambda sl, x: sl.circulant(x.reshape(2, 3)),
    "companions": lambda sl, x: (sl.companion(x), [sl.fiedler_companion(x[:n]) for n in (2, 3, 5, 6)]),
    "convolution": lambda sl, x: [
        sl.convolution_matrix(x[:4], n, m) for n in (2, 7) for m in ("full", "same", "valid")
    ],
    "others": lambda sl, x: (sl.fiedler(x), sl.leslie(x, x[1:]), sl.qr_multiply(x.reshape(3, 2), x[:3])),
    "constants": lambda sl, x: (sl.dft(5, "sqrtn"), sl.hadamard(8), sl.helmert(4), sl.helmert(3, True), sl.hilbert(3)),
    "binomials": lambda sl, x: (
        sl.invhilbert(6),
        [f(5, k) for f in (sl.pascal, sl.invpascal) for k in ("symmetric", "upper")],
    ),
}


@pytest.mark.parametrize("name", SPECIAL)
def test_special_matrices(name):
    assert_close(evaluated(lambda x: SPECIAL[name](sl, x))(normal(6)), SPECIAL[name](scipy.linalg, normal(6)))


SOLVERS = {
    "cg": sparse.cg,
    "bicgstab": sparse.bicgstab,
    "gmres": lambda *args, **options: sparse.gmres(*args, restart=4, **options),
    "incremental": lambda *args, **options: sparse.gmres(*args, solve_method="incremental", **options),
}


@pytest.mark.parametrize("name", SOLVERS)
def test_iterative_solvers_under_vmap(name):
    a = positive_definite(9, 9, dtype=complex) + 9 * np.eye(9) + (name != "cg") * normal(9, 9)
    b = normal(4, 9, dtype=complex) * np.array([[1], [1e-30], [0], [np.nan]])
    solve = gx.vmap(lambda b: SOLVERS[name](a, b, tol=1e-12, M=np.diag(1 / np.diag(a)))[0])
    scale = np.array([[1], [1e30], [1], [1]])
    assert_close(gx.jit(solve)(b) * scale, b @ np.linalg.inv(a).T * scale)


@pytest.mark.parametrize("name", ["cg", "bicgstab", "incremental"])
def test_iterative_solvers_on_pytrees_have_implicit_gradients(name):
    def total(shift, b):
        x, _ = SOLVERS[name](lambda x: {key: (shift + len(key)) * x[key] for key in x}, b, b, tol=1e-12)
        return x["a"].sum() + x["bb"].sum()

    b = {"a": np.ones(2), "bb": np.ones((2, 2))}
    expected = -2 / 2**2 - 4 / 3**2, {"a": b["a"] / 2, "bb": b["bb"] / 3}
    assert_close(evaluated(gx.grad(total, (0, 1)))(1.0, b), expected)


def test_gmres_reports_a_system_without_a_solution():
    x, info = evaluated(sparse.gmres)(np.zeros((2, 2)), np.ones(2))
    assert np.isnan(x).all()
    assert info == -1


def test_iterative_solver_names_a_misshapen_guess():
    with pytest.raises(ValueError, match="x0 must have the shapes of b"):
        sparse.cg(np.eye(2), np.ones(2), np.ones(3))


def rosenbrock(x, stiffness):
    return (stiffness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def test_bfgs_finds_the_minimum_from_many_starts():
    result = gx.jit(gx.vmap(lambda x: minimize(rosenbrock, x, (100,), method="BFGS", tol=1e-8)))(3 * normal(20, 2))
    assert result.success.all()
    assert (result.nfev < 250).all()
    assert_close(result.x, np.ones((20, 2)), 1e-6)


@pytest.mark.parametrize(
    ("function", "options", "status"),
    [
        (lambda x: (x - gnp.log(x - 2.9)).sum() * 50, {}, 0),
        (lambda x: rosenbrock(x, 100), {"maxiter": 2}, 1),
        (lambda x: x.sum(), {}, 5),
        (lambda x: gnp.log(-x).sum(), {}, -1),
    ],
)
def test_bfgs_says_why_it_stopped(function, options, status):
    result = evaluated(lambda x: minimize(function, x, method="BFGS", options=options))(np.array([3.0, 9.0]))
    assert (result.status, result.success) == (status, status == 0)
