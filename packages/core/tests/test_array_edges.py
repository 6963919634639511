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
