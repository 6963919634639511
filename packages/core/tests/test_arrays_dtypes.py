"""Promotion, weak types, conversion, and what is refused."""

import pickle
import typing

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp


def of(dtype):
    return gnp.ones(3, dtype)


@pytest.mark.parametrize(
    ("make", "dtype", "weak"),
    [
        (lambda: gnp.asarray(1.0), "float32", True),
        (lambda: gnp.array([1, 2.0]), "float32", False),
        (lambda: gnp.array([of("float16")[0], 2.0]), "float16", False),
        (lambda: gnp.array(np.arange(3)), "int32", False),
        (lambda: gnp.full(2, 1), "int32", True),
        (lambda: gnp.float32(1), "float32", False),
        (lambda: gnp.sin(2), "float32", True),
        (lambda: of("bfloat16") * 0.5, "bfloat16", False),
        (lambda: of("bfloat16") + of("float16"), "float32", False),
        (lambda: of("int32") + of("float16"), "float16", False),
        (lambda: of("int8") + of("uint8"), "int16", False),
        (lambda: of("int8") + 1, "int8", False),
        (lambda: of("int8") * 0.5, "float32", True),
        (lambda: of("uint8") / 256, "float32", False),
        (lambda: of("float16") * np.float64(2), "float32", False),
        (lambda: of("float16") ** of("int32"), "float16", False),
        (lambda: of("float32") * 1j, "complex64", False),
        (lambda: of(bool) + of(bool), "bool", False),
        (lambda: of(bool) @ of(bool), "bool", False),
        (lambda: of(bool).sum(), "int32", False),
        (lambda: of("uint8").sum(), "uint32", False),
        (lambda: of("uint8").cumsum(), "uint8", False),
        (lambda: of("int8").mean(), "float32", False),
        (lambda: of("complex64").std(), "float32", False),
        (lambda: gnp.where(of(bool), 1, 0.0), "float32", True),
        (lambda: gnp.dot(of("int8"), of("int8"), preferred_element_type="int32"), "int32", False),
    ],
)
def test_result_dtype_and_weakness(make, dtype, weak):
    result = make()
    assert (result.dtype.name, result.weak_type) == (dtype, weak)


def test_scalar_types_stand_for_dtypes():
    assert np.dtype(gnp.bfloat16).name == "bfloat16"
    assert of(gnp.int8).dtype == gnp.int8 == np.int8
    assert gnp.issubdtype(gnp.bfloat16, gnp.floating) and not gnp.issubdtype(gnp.bfloat16, gnp.integer)
    assert gnp.finfo(gnp.bfloat16).eps == 2**-7
    assert gnp.result_type(gnp.float16, 1.0, of("int32")) == np.float16


def test_asking_for_64_bits_warns_without_x64():
    with pytest.warns(UserWarning, match="truncated to float32"):
        assert gnp.zeros(1, np.float64).dtype == np.float32
    with gx.enable_x64(True):
        assert gnp.asarray([2**40 + 5]).tolist() == [2**40 + 5]


@pytest.mark.parametrize(
    "make",
    [
        lambda: gnp.asarray([2**40 + 5]),
        lambda: gnp.asarray(np.array([2**40])),
        lambda: gnp.asarray(2**31),
        lambda: gnp.full(2, 300, "uint8"),
        lambda: gnp.arange(2**31 - 1, 2**31 + 1),
        lambda: of("uint8") + 256,
        lambda: gnp.where(True, of("uint8"), -1),
    ],
)
def test_integer_that_does_not_fit_is_refused(make):
    with pytest.raises(OverflowError):
        make()


def test_large_integers_are_fine_where_they_fit_or_are_only_compared():
    assert (of("uint32") * 0xFFFFFFFF).tolist() == [0xFFFFFFFF] * 3
    assert gnp.array([np.int64(2**40)], float).tolist() == [2.0**40]
    small = of("uint8")
    assert (small < 256).all() and (small > -1).all() and not (small == 257).any() and gnp.greater(300, small).all()


def test_zeros_of_either_sign_stay_apart():
    assert [bool(gnp.signbit(of(float) * zero)[0]) for zero in (0.0, -0.0, 0.0)] == [False, True, False]


def test_narrow_floats_accumulate_in_float32():
    x = gnp.full(1000, 100, "float16")
    assert x.mean() == 100 and x.std() == 0
    assert gnp.ones(1000, "bfloat16").sum() == 1000


def test_arrays_share_no_memory_that_can_change():
    source = np.zeros(3, np.float32)
    arrays = gnp.asarray(source), gnp.ravel(source), gnp.frombuffer(source, np.float32)
    arrays += (gnp.from_dlpack(source, copy=True),)
    source[:] = 1
    assert not any(x.any() for x in arrays)
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(arrays[0])[0] = 1


def test_promotion_options():
    with gx.numpy_rank_promotion("raise"):
        assert (gnp.ones((2, 3)) + gnp.ones((1, 3)) * gnp.float32(2)).shape == (2, 3)
        with pytest.raises(ValueError, match="rank promotion"):
            gnp.ones((2, 3)) + of(float)
    with gx.numpy_rank_promotion("warn"), pytest.warns(UserWarning, match="rank promotion"):
        gnp.where(of(bool), gnp.ones((2, 3)), 0)
    with gx.numpy_dtype_promotion("strict"), pytest.raises(gx.dtypes.TypePromotionError):
        of(float) + of(int)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gnp.sum([1, 2]), TypeError, "argument of sum must be an array"),
        (lambda: of(float) * [1], TypeError, "unsupported operand"),
        (lambda: of(float) + gnp.ones(2), TypeError, "incompatible shapes"),
        (lambda: of(float) + gnp.ones((2, 2)), ValueError, "incompatible shapes"),
        (lambda: of(float).sum(1), ValueError, "sum: axis 1 is out of bounds"),
        (lambda: of(float).sum(out=np.empty(())), NotImplementedError, "immutable"),
        (lambda: of(float)[:0].max(), ValueError, "no identity"),
        (lambda: of(float).reshape(2, -1), TypeError, "cannot reshape"),
        (lambda: of(float) @ gnp.ones((2, 3)), TypeError, "inner axes"),
        (lambda: of(int) ** -1, TypeError, "negative powers"),
        (lambda: gnp.zeros(2.0), TypeError, "shape made of integers"),
        (lambda: gnp.array("text"), TypeError, "only numbers and bools"),
        (lambda: gnp.einsum("i,i", of(float), gnp.ones(2)), ValueError, "sizes 3 and 2 for the subscript 'i'"),
        (lambda: gnp.pad(of(float), 1, "edge", constant_values=1), ValueError, "does not take constant_values"),
        (lambda: gx.eval_shape(gnp.arange, 3), gx.errors.ConcretizationTypeError, "argument of arange"),
    ],
)
def test_bad_arguments_are_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("module", [gnp, gx.lax, gx.ops, gx.dtypes])
def test_public_functions_have_docstrings_and_can_be_pickled(module):
    names = getattr(module, "__all__", [name for name in vars(module) if not name.startswith("_")])
    for function in filter(callable, [getattr(module, name) for name in names]):
        assert function.__doc__, function
        assert pickle.loads(pickle.dumps(function)) is function or typing.get_origin(function)  # An alias is rebuilt.
