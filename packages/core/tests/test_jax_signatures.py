"""Arguments that programs written for JAX pass by name, and the types of what they get."""

import pickle

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax


def test_elementwise_functions_take_operands_by_name():
    assert gnp.gcd(x1=12, x2=18) == 6
    assert gnp.fmax(x1=np.nan, x2=2.0) == 2
    assert gnp.trunc(x=-2.5) == -2
    assert gnp.isposinf(np.inf, out=None)
    assert lax.nextafter(x1=1.0, x2=2.0) == np.nextafter(np.float32(1), np.float32(2))


def test_an_accuracy_is_accepted_only_if_it_asks_for_nothing():
    assert lax.exp(0.0, accuracy=None) == 1
    with pytest.raises(NotImplementedError, match="accuracy"):
        lax.exp(0.0, accuracy=1e-9)


def test_a_product_may_be_wider_than_its_factors():
    product = lax.mul(np.int8(100), np.int8(3), out_dtype=np.int32)
    np.testing.assert_array_equal(product, np.int32(300), strict=True)


def test_full_takes_a_sharding():
    sharding = gx.sharding.SingleDeviceSharding(gx.devices()[0])
    assert lax.full((2,), 1.0, sharding=sharding).sharding == sharding
    with pytest.raises((TypeError, ValueError)):
        lax.full_like(gnp.ones(2), 3, sharding=3)


def test_reduce_precision_keeps_a_weak_type():
    assert lax.reduce_precision(1.3, 5, 2).weak_type


def test_an_unpickled_array_has_the_dtype_of_any_other():
    flags = pickle.loads(pickle.dumps(np.ones((1, 13, 1, 7), bool)))  # A shape that no earlier array has had.
    x = gnp.asarray(flags)
    assert x.dtype is np.dtype(bool)
    np.testing.assert_array_equal(x + x, flags, strict=True)


def test_a_scatter_into_an_empty_array_skips_every_window():
    numbers = lax.ScatterDimensionNumbers((1,), (0,), (0,))
    assert lax.scatter_add(gnp.zeros((0, 3)), gnp.array([[1]]), gnp.ones((1, 3)), numbers).shape == (0, 3)


def test_helpers_do_not_leak_their_types_into_results():
    assert not gnp.gradient(gnp.array([True, False, True])).weak_type
    assert gnp.insert(-2.0, 0, 1.0).weak_type
    assert gnp.linspace(0, 1, 5, retstep=True, dtype=np.float16)[1].dtype == np.float16
