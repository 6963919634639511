"""Unitary factorisations and spectra, and the functions of `numpy.linalg` that rest on them."""

import numpy as np
import pytest
import scipy.linalg
from linalg_harness import adjoint, assert_close, check_derivatives, evaluated, normal, runners, x64  # noqa: F401

import gradix as gx
import gradix.numpy as gnp
from gradix.lax import linalg as lax_linalg

la = gnp.linalg
DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


def tolerance(dtype):
    return 500 * np.finfo(dtype).eps


def assert_orthonormal(q):
    q = np.asarray(q)
    assert_close(adjoint(q) @ q, np.broadcast_to(np.eye(q.shape[-1]), (adjoint(q) @ q).shape), tolerance(q.dtype))


def on_host(results):
    return gx.tree.map(np.asarray, results)


@runners
@pytest.mark.parametrize(("shape", "dtype"), list(zip([(2, 7, 3), (1, 1), (3, 7), (2, 40, 35)], DTYPES, strict=True)))
def test_qr_and_svd(run, shape, dtype):
    a, k = normal(*shape, dtype=dtype), min(shape[-2:])
    everything = run(lambda a: (la.qr(a), la.qr(a, "complete"), la.svd(a), la.svd(a, False), la.svdvals(a)))
    reduced, complete, *svds, values = on_host(everything(a))
    assert_close((reduced, complete), (np.linalg.qr(a), np.linalg.qr(a, "complete")), tolerance(dtype))
    for u, s, vh in svds:
        assert (u.dtype, s.dtype) == (dtype, a.real.dtype)
        assert_close(u[..., :k] * s[..., None, :] @ vh[..., :k, :], a, tolerance(dtype))
        assert_orthonormal(u)
        assert_orthonormal(adjoint(vh))
    assert_close(values, np.linalg.svdvals(a), tolerance(dtype))


@runners
@pytest.mark.parametrize("dtype", DTYPES)
def test_eigenvalues(run, dtype):
    a = normal(2, 6, 6, dtype=dtype)
    everything = run(lambda a: (la.eigh(a), lax_linalg.eig(a), la.eigvals(a), lax_linalg.schur(a)))
    (w, v), (values, left, right), alone, (t, z) = on_host(everything(a))
    residuals = [
        (a + adjoint(a)) / 2 @ v - v * w[:, None],
        a @ right - right * values[:, None],
        adjoint(a) @ left - left * values.conj()[:, None],
        z @ t @ adjoint(z) - a,
        np.tril(t, -1 if a.dtype.kind == "c" else -2),
        np.sort(alone) - np.sort(values),
    ]
    assert_close(residuals, [np.zeros(x.shape) for x in residuals], tolerance(dtype))
    assert_close(np.linalg.norm([left, right], axis=-2), np.ones((2, 2, 6)), tolerance(dtype))
    assert (np.diff(w) > 0).all()
    assert_orthonormal(v)
    assert_orthonormal(z)


@runners
def test_eigh_reads_one_triangle(run):
    a = normal(5, 5, dtype=complex)
    values = run(
        lambda lower, upper: [la.eigvalsh(x, side, symmetrize_input=False) for x, side in ((lower, "L"), (upper, "U"))]
    )
    spoilt = np.where(np.tri(5), a, np.nan), np.where(np.tri(5).T, a, np.inf)
    assert_close(values(*spoilt), [np.linalg.eigvalsh(a, side) for side in "LU"])


@runners
@pytest.mark.parametrize("dtype", [float, complex])
def test_reflections(run, dtype):
    a, c = normal(6, 6, dtype=dtype), normal(6, 2, dtype=dtype)

    def everything(a, c):
        packed, taus = la.qr(a[:, :4], "raw")
        products = [
            lax_linalg.ormqr(packed.mT, taus, c, transpose=True),
            lax_linalg.ormqr(packed.mT, taus, c.T, left=False),
        ]
        sl = gx.scipy.linalg
        return lax_linalg.tridiagonal(a)[1:3], (products, sl.qr(a[:4], pivoting=True), sl.hessenberg(a, calc_q=True))

    diagonals, results = run(everything)(a, c)
    q = np.linalg.qr(a[:, :4], "complete").Q
    products = [adjoint(q) @ c, c.T @ q]
    assert_close(results, (products, scipy.linalg.qr(a[:4], pivoting=True), scipy.linalg.hessenberg(a, calc_q=True)))
    assert_close(scipy.linalg.eigvalsh_tridiagonal(*on_host(diagonals)), np.linalg.eigvalsh(a))


@runners
@pytest.mark.parametrize("flaw", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_gives_nan_for_that_example_alone(run, flaw, capfd):
    a = normal(3, 5, 5)
    a[1, 3, 2] = flaw
    results = run(lambda a: (la.svd(a), la.eigh(a), la.eig(a), lax_linalg.schur(a), la.pinv(a)))(a)
    for result in gx.tree.leaves(on_host(results)):
        assert np.isnan(result[1]).all()
        assert np.isfinite(result[::2]).all()
    assert capfd.readouterr() == ("", "")


@runners
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0), (0, 2, 2)])
def test_empty_matrices(run, shape):
    def everything(la, a):
        square = (la.eigh(a), la.eig(a), la.det(a), la.slogdet(a), la.inv(a)) if shape[-1] == shape[-2] else ()
        return la.qr(a), la.qr(a, "complete"), la.svd(a), la.svd(a, False), la.pinv(a), square

    assert_close(run(lambda a: everything(la, a))(np.zeros(shape)), everything(np.linalg, np.zeros(shape)))


def projectors(vectors):
    """These do not depend on the sign or phase of each vector."""
    return vectors[:, None] * vectors.conj()[None]


def svd_terms(a):
    u, s, vh = la.svd(a, full_matrices=False)
    return s, u[:, None] * vh.T[None], projectors(u)


DIFFERENTIABLE = {
    "qr": lambda a: (la.qr(a), la.qr(a[:, :2]), la.qr(a[:2]), la.qr(a[:, :2], "complete")),
    "pivoted qr": lambda a: lax_linalg.qr(a[:, :3], pivoting=True, full_matrices=False)[:2],
    "eigh": lambda a: (la.eigvalsh(a), projectors(la.eigh(a, "U", symmetrize_input=False).eigenvectors)),
    "svd": lambda a: (svd_terms(a[:2]), svd_terms(a[:, :3]), la.svdvals(a)),
    "eig": lambda a: (la.eigvals(a), lax_linalg.eig(a)),
    "pinv": lambda a: (la.pinv(a[:2]), la.pinv(a[:, :2] @ a[:2, :3], 1e-8), la.lstsq(a[:, :2], a[:, 3])[:2]),
    "polar": lambda a: (gx.scipy.linalg.polar(a[:, :3]), gx.scipy.linalg.polar(a[:2], "left", method="svd")),
}


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_derivatives_match_finite_differences(name, dtype):
    check_derivatives(DIFFERENTIABLE[name], normal(4, 4, dtype=dtype), order=2 if dtype is float else 1)


def test_gradients_of_spectral_functions_survive_repeated_values():
    def gradients(a):
        functions = lambda a: la.eigh(a)[0].sum(), lambda a: la.norm(a, "nuc"), lambda a: -la.pinv(a).trace()
        return [gx.vmap(gx.grad(f))(a) for f in functions]

    a = np.stack([np.eye(3)] * 2)
    assert_close(gx.jit(gradients)(a), [a] * 3)


def test_full_svd_of_a_rectangle_explains_its_lack_of_a_derivative():
    with pytest.raises(NotImplementedError, match="full_matrices=False"):
        gx.grad(lambda a: la.svd(a).U.sum())(normal(3, 2))


DERIVED = {
    "norms": lambda xp, a: [xp.linalg.norm(a[None], order, (2, 1), keepdims=True) for order in (2, -2, "nuc", -1)],
    "vector_norm": lambda xp, a: xp.linalg.vector_norm(a.reshape(2, 3, 6), axis=(0, 2), ord=3),
    "cond": lambda xp, a: [xp.linalg.cond(x, p) for x in (a, 0 * a) for p in (None, -2, 1, "fro")],
    "rank": lambda xp, a: [
        xp.linalg.matrix_rank(a[:, :2] @ a[:2]),
        xp.linalg.matrix_rank(9 * a, rtol=0.5),
        xp.linalg.matrix_rank(a, tol=2),
    ],
    "pinv": lambda xp, a: [xp.linalg.pinv(a[:4], rtol=0.4), xp.linalg.pinv(a + a.conj().T, hermitian=True)],
    "hermitian svd": lambda xp, a: xp.linalg.svd(a + a.conj().T, hermitian=True, compute_uv=False),
    "lstsq": lambda xp, a: [xp.linalg.lstsq(a[:, :3], a[:, 3:]), xp.linalg.lstsq(a[:2], a[:2, 0])[::2]],
    "power": lambda xp, a: [xp.linalg.matrix_power(a / 3, n) for n in (0, 1, 6, -3)],
    "multi_dot": lambda xp, a: xp.linalg.multi_dot([a[0], a[:, :2], a[:2], a, a[:, :3]]),
    "tensors": lambda xp, a: [
        xp.linalg.tensorinv(a.reshape(2, 3, 6)),
        xp.linalg.tensorsolve(a.reshape(2, 6, 3), a[0], (0, 2)),
    ],
    "strict": lambda xp, a: [
        xp.linalg.cross(a[:, :3], a[0, 3:]),
        xp.linalg.outer(a[0], a[1]),
        xp.linalg.trace(a[None], offset=1),
    ],
    "poly": lambda xp, a: xp.poly(a),
    "polyfit": lambda xp, a: [
        xp.polyfit(a[0].real, a[1:3].real.T, 2, w=abs(a[3]), cov=True),
        xp.polyfit(a[0].real, a[1].real, 1, full=True),
    ],
}


@pytest.mark.parametrize("name", DERIVED)
def test_derived_functions_match_numpy(name):
    a = normal(6, 6, dtype=complex)
    assert_close(evaluated(lambda a: DERIVED[name](gnp, a))(a), DERIVED[name](np, a))


def test_roots_with_zeros_at_both_ends():
    p = np.array([0, 0, 1.0, -3, 2, 0])
    assert_close(np.sort(gnp.roots(p)), np.array([0, 1, 2]))
    assert_close(np.sort(gx.jit(lambda p: gnp.roots(p, strip_zeros=False))(p)), np.array([0, 1, 2, np.nan, np.nan]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: la.eigh(np.ones((2, 3))), ValueError, "square"),
        (lambda: la.svd(np.ones(3)), ValueError, "last two axes"),
        (lambda: la.qr(np.eye(2), "thin"), ValueError, "mode"),
        (lambda: la.qr(np.eye(2, dtype=np.float16)), TypeError, "float16"),
        (lambda: la.pinv(np.eye(2), 0.1, rcond=0.1), ValueError, "not both"),
        (lambda: lax_linalg.eigh(np.eye(2), subset_by_index=(1, 3)), ValueError, "subset_by_index"),
        (lambda: lax_linalg.svd(np.eye(2), algorithm=lax_linalg.SvdAlgorithm.JACOBI), NotImplementedError, "JACOBI"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
