"""Edges at which the array functions once departed from JAX's."""

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (IndexError, lambda: gnp.swapaxes(X, 0, 2)),
        (ValueError, lambda: gnp.swapaxes(X, 0, 2)),
        (ValueError, lambda: gnp.delete(X, 2, 0)),
        (TypeError, lambda: lax.concatenate([X, X], 2)),
        (TypeError, lambda: lax.full((2,), 1j, "float32")),
        (TypeError, lambda: lax.rev(X, (2,))),
        (TypeError, lambda: lax.index_take(X, [np.arange(2)], (0, 1))),
        (TypeError, lambda: gnp.bincount(np.arange(2), minlength="3", length=4)),
        (ValueError, lambda: lax.approx_max_k(X, 1, recall_target=1.5)),
        (ValueError, lambda: gnp.unique(X[:0], size=2)),
    ],
)
def test_a_mistake_raises_the_type_that_jax_does(error, call):
    with pytest.raises(error):
        call()


@pytest.mark.parametrize("wrap", [lambda f: f, gx.jit], ids=["eager", "jit"])
def test_complex_infinities(wrap):
    z = np.complex64([complex(-np.inf, -np.inf), complex(1, np.inf), complex(np.inf, np.nan), 4])
    np.testing.assert_array_equal(wrap(lax.rsqrt)(z), [0, 0, 0, 0.5])
    np.testing.assert_array_equal(wrap(lax.sign)(z), [np.nan, 1j, 1, 1])


def test_python_numbers_stay_weak():
    assert gnp.ediff1d(1.5).weak_type and gnp.setdiff1d(-2.0, X, size=3).weak_type


@pytest.mark.parametrize("values", [7, [7, 8], [[7], [8], [9]]])
@pytest.mark.parametrize("position", [0, 1, -1, 3])
def test_insert_at_a_known_position(position, values):
    np.testing.assert_array_equal(
        gnp.insert(X, position, np.array(values), 1), np.insert(X, position, values, 1), strict=True
    )


def test_piecewise_traces_a_function_once_and_follows_its_constants():
    calls, x = [], gnp.asarray(X)
    double = lambda v: (calls.append(None), 2 * v)[1]
    for constant in (5, 6):
        np.testing.assert_array_equal(gnp.piecewise(x, [x < 2], [double, constant]), np.where(X < 2, 2 * X, constant))
    assert len(calls) == 1


def test_an_empty_set_is_padded_with_zeros():
    assert gnp.setxor1d(X + 1, X + 1, size=2).tolist() == gnp.intersect1d(X, X + 9, size=2).tolist() == [0, 0]


def test_dtypes_in_64_bit_mode():
    small = np.uint8([1, 2, 3])
    with gx.enable_x64():
        assert {f(small).dtype for f in (gnp.rint, gnp.angle, gnp.linalg.vector_norm)} == {np.dtype(float)}
        assert gnp.gradient(small, np.arange(3)).dtype == np.float64
        assert gx.typeof(gnp.gradient(small > 1)) == gx.typeof(gnp.ones(3, np.float32))
        for sample, weights, dtype in [(np.int64, np.float32, np.float32), (np.float64, np.float32, np.float64)]:
            counts, edges = gnp.histogram(small.astype(sample), weights=small.astype(weights))
            assert counts.dtype == edges.dtype == dtype


def test_the_sharding_of_a_type_with_no_mesh_asks_for_nothing():
    key, sharding = gx.random.key(0), gx.typeof(X).sharding
    np.testing.assert_array_equal(gx.random.normal(key, (2, 3), out_sharding=sharding), gx.random.normal(key, (2, 3)))


def test_make_jaxpr_binds_the_axes_that_it_is_given():
    traced = gx.make_jaxpr(lambda x: lax.psum(x, "i"), axis_env=[("i", 2)])(1.0)
    total = gx.vmap(lambda x: gx.core.eval_jaxpr(traced.jaxpr, (), x)[0], axis_name="i")(X[:, 0])
    assert total.tolist() == [3, 3]


def test_a_zero_times_a_negative_logarithm_is_plus_zero():
    special = gx.scipy.special
    assert not np.signbit([special.xlogy(0, 0.5), special.xlog1py(0, -0.5)]).any()
    assert gx.grad(special.xlogy)(0.0, 0.5) == pytest.approx(np.log(0.5))


def test_polyval_of_integers_is_exact():
    np.testing.assert_array_equal(gnp.polyval(np.int32([1, 0, 1]), 4097), np.int32(4097**2 + 1), strict=True)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "integer for the axis of argmax, got 1.5", lambda: gnp.argmax(X, 1.5)),
        (TypeError, "integer for the `n` of diag_indices", lambda: gnp.diag_indices(1.5)),
        (TypeError, "integer for `ndmin`", lambda: gnp.array(X, ndmin=1.5)),
        (TypeError, "integer for the `rank`", lambda: lax.broadcast_to_rank(X, 2.5)),
        (TypeError, "tril needs an integer `k`", lambda: gnp.tril(X, 0.5)),
        (ValueError, "eye needs an integer `k`", lambda: gnp.eye(2, k=0.5)),
        (TypeError, "linspace must be an array", lambda: gnp.linspace([0.0, 1.0], 2.0)),
        (ValueError, "ix_ needs vectors", lambda: gnp.ix_(X > 0)),
        (ValueError, "repeated subscript", lambda: gnp.einsum("ii", X[:1])),
        (ValueError, "rot90 needs two axes", lambda: gnp.rot90(X, 1, (0,))),
        (ValueError, "repeat needs one count", lambda: gnp.repeat(X, np.array([1, 2]), 1)),
        (TypeError, "repeat needs", lambda: gnp.repeat(X, -1)),
        (TypeError, "add.at needs `b`", lambda: gnp.add.at(X, 0, inplace=False)),
        (ValueError, "Use fft2", lambda: gnp.fft.rfft2(X * 1j)),
        (TypeError, "reduce_window: padding", lambda: lax.reduce_window(X, 0.0, lax.add, (1, 1), None, [(0, 0)])),
    ],
)
def test_an_error_names_the_function_or_its_argument(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_pad_takes_a_function_for_its_mode():
    def fill(vector, widths, axis, options):
        return vector.at[: widths[0]].set(options["start"] + axis).at[vector.size - widths[1] :].set(vector.sum())

    def fill_in_place(vector, *rest):
        vector[:] = fill(gnp.asarray(vector), *rest)

    widths = (1, 0), (2, 1)
    np.testing.assert_array_equal(gnp.pad(X, widths, fill, start=7), np.pad(X, widths, fill_in_place, start=7))


@pytest.mark.parametrize("shape", [(3, 4, 5), (2**16, 2**16), (2**20, 7, 2**20)])
def test_unravel_index_works_in_more_elements_than_its_dtype_counts(shape):
    flat, size = np.array([0, 17, -1, -18, 2**31 - 1, -(2**31)], np.int32), np.prod(shape, dtype=np.int64)
    expected = np.unravel_index(np.where(flat < 0, flat + size, flat).clip(0, size - 1), shape)
    np.testing.assert_array_equal(gnp.unravel_index(flat, shape), expected)


@pytest.mark.parametrize("decimals", [2, 40, 400])
def test_rounding_leaves_a_number_that_has_no_digits_to_lose(decimals):
    x = np.array([3e38, -np.inf, np.nan, 0.0, 1.25], np.float32)
    np.testing.assert_array_equal(gnp.round(x, decimals), x)
    np.testing.assert_array_equal(gx.grad(lambda x: gnp.round(x, 2).sum())(x), np.zeros(5))


SQUARE, VECTOR = np.array([[2, 1], [1, 3]], np.float32), np.array([1, 2], np.float32)
LINALG_ARGUMENTS = {
    **dict.fromkeys(["cholesky", "eig", "eigh", "hessenberg", "lu", "qr", "schur", "svd", "tridiagonal"], (SQUARE,)),
    **dict.fromkeys(["cholesky_update", "householder_product", "triangular_solve"], (SQUARE, VECTOR)),
    "lu_pivots_to_permutation": (np.array([1, 1], np.int32), 2),
    "ormqr": (SQUARE, VECTOR, SQUARE),
    "qdwh": (SQUARE,),
    "symmetric_product": (SQUARE, SQUARE),
    "tridiagonal_solve": (VECTOR, 3 * VECTOR, VECTOR, SQUARE),
}


@pytest.mark.parametrize("name", LINALG_ARGUMENTS)
def test_linear_algebra_takes_numpy_arrays_without_jit_and_refuses_lists(name):
    function, (first, *rest) = getattr(lax.linalg, name), LINALG_ARGUMENTS[name]
    with gx.disable_jit():
        expected = function(gnp.asarray(first), *[gnp.asarray(x) if np.ndim(x) else x for x in rest])
        gx.tree.map(np.testing.assert_array_equal, function(first, *rest), expected)
    with pytest.raises(TypeError, match=f"{name} must be an array"):
        function(first.tolist(), *rest)
