"""Every row of the elementwise table, in every dtype, gives compiled what it gives evaluated."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from elementwise_harness import map_elements

import gradix as gx
from gradix._base import dtypes
from gradix._ir.types import ArrayType
from gradix._primitives import reference
from gradix._primitives.elementwise import ELEMENTWISE

DTYPES = sorted(dtypes.NUMBER_OR_BOOL, key=str)
NARROW = sorted(dtypes.NARROW_FLOAT, key=str)
BINARY = {
    *("add", "sub", "mul", "div", "rem", "min", "max", "nextafter", "eq", "ne", "lt", "le", "and", "or", "xor"),
    *("shift_left", "shift_right_logical", "shift_right_arithmetic", "mulhi", "pack", "threefry"),
    *("complex", "pow", "atan2"),
}
APPROXIMATE = {
    *("rsqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "logistic", "pow", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("erf", "erfc", "erf_inv", "lgamma", "digamma"),
}
APPROXIMATE_IF_COMPLEX = APPROXIMATE | {"mul", "square", "div", "abs", "sign", "sqrt"}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def edge_values(dtype):
    if dtype == dtypes.BOOL:
        return np.array([False, True])
    if dtype in dtypes.INTEGER:
        info = np.iinfo(dtype)
        numbers = [0, 1, 2, 3, 7, 100, info.bits - 1, info.bits, info.max // 3, info.max - 1, info.max]
        return np.array(numbers + [max(-x, info.min) for x in (1, 2, 3, 100, info.max, info.max + 1)], dtype)
    info = ml_dtypes.finfo(dtype)
    if dtype in dtypes.COMPLEX:
        parts = np.array([0, -0.0, 1, -1, 0.3, -2.5, 1e-9, 30], info.dtype)
        return reference.make_complex(parts[:, None], parts).ravel()
    below_one = 1 - float(info.epsneg)
    numbers = [0, info.smallest_subnormal, info.tiny, 0.1, below_one / 2, 0.5, below_one, 1, 1.5, 2, 2.5, 3, 11, 100]
    numbers = np.array([*map(float, numbers), 1 / float(info.eps) + 1, float(info.max), np.inf, np.nan])
    return np.concatenate([numbers, -numbers]).astype(dtype)


def evaluated(name, *operands):
    row = ELEMENTWISE[name]
    return np.asarray(row.evaluate(*operands)).astype(row.infer(*[ArrayType((), x.dtype) for x in operands]).dtype)


def agrees(actual, expected, ulps=0):
    """NaN matches NaN, and zeros must have the same sign. A complex error is relative to the larger part."""
    assert actual.dtype == expected.dtype
    if actual.dtype not in dtypes.INEXACT:
        return actual == expected
    info = ml_dtypes.finfo(actual.dtype)
    actual, expected = (x.astype(complex if x.dtype.kind == "c" else float) for x in (actual, expected))
    size = np.maximum(*[np.nan_to_num(np.abs(part), posinf=0) for part in (expected.real, expected.imag)])
    bound = ulps * np.maximum(float(info.eps) * size, float(info.smallest_subnormal))
    close = np.ones(actual.shape, bool)
    for got, wanted in (actual.real, expected.real), (actual.imag, expected.imag):
        close &= (got == wanted) | (np.abs(got - wanted) <= bound)
    if actual.dtype.kind == "f":
        close &= (np.signbit(actual) == np.signbit(expected)) | (expected != 0)
    return close | (np.isnan(actual) & np.isnan(expected))


def tolerance(name, x, y):
    if x.dtype in dtypes.COMPLEX:
        # exp(y log x) magnifies the rounding of its argument, in NumPy as well.
        exponent = {"pow": y * np.log(x), "exp2": x}.get(name, 0)
        return 8 * (1 + np.nan_to_num(np.abs(exponent))) * (name in APPROXIMATE_IF_COMPLEX)
    return (1 if x.dtype in dtypes.NARROW_FLOAT else 4) * (name in APPROXIMATE)


def check_rows(names, x, y, mask=lambda name, expected: True):
    def operands(name, condition, x, y):
        return (condition, x, y) if name == "select" else (x, y) if name in BINARY else (x,)

    condition = np.arange(x.size) % 3 == 0
    with gx.enable_x64(True):
        results = gx.jit(lambda *xs: [ELEMENTWISE[name](*operands(name, *xs)) for name in names])(condition, x, y)
    failures = set()
    for name, actual in zip(names, map(np.asarray, results)):
        expected = evaluated(name, *operands(name, condition, x, y))
        good = agrees(actual, expected, tolerance(name, x, y))
        if name in ("min", "max"):
            good |= actual == expected  # Which of two zeros is chosen is left open.
        if name in ("lgamma", "digamma"):
            # Near some zeros of these, only the absolute error is small, in SciPy too.
            good |= np.abs(actual - expected) <= 4 * float(np.finfo(dtypes.accumulator(x.dtype)).eps)
        if name == "pow" and x.dtype in dtypes.COMPLEX:
            good |= np.isinf(actual) & np.isinf(expected)  # An overflow has no direction.
        for i in np.flatnonzero(~good & mask(name, expected)):
            failures.add(f"{name}{operands(name, condition[i], x[i], y[i])}: {actual[i]} is not {expected[i]}")
    assert not failures, "\n".join(sorted(failures))


def all_pairs(values):
    return np.repeat(values, values.size), np.tile(values, values.size)


def rows(dtype):
    return [name for name, row in ELEMENTWISE.items() if dtype in row.accepts]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_row_at_edge_values(dtype):
    check_rows(rows(dtype), *all_pairs(edge_values(dtype)))


@pytest.mark.parametrize("dtype", sorted(dtypes.COMPLEX, key=str), ids=str)
def test_complex_functions_neither_overflow_nor_underflow_on_the_way(dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, info.tiny / 4, info.tiny**0.6, 1, np.log(info.max) + 0.1, info.max**0.6, info.max], info.dtype)
    parts = np.concatenate([sizes, -sizes])
    z = reference.make_complex(parts[:, None], parts).ravel()
    names = [name for name in rows(dtype) if name not in (*BINARY, "square", "exp2", "logistic")]
    check_rows(names, z, z, mask=lambda name, expected: np.isfinite(expected))


@pytest.mark.parametrize("dtype", sorted(dtypes.COMPLEX, key=str), ids=str)
def test_complex_infinities_and_nans(dtype):
    parts = np.array([0, -1, 2, np.inf, -np.inf, np.nan], dtypes.real_part(dtype))
    z = reference.make_complex(parts[:, None], parts).ravel()
    check_rows(["eq", "ne", "lt", "le", "min", "max", "abs", "sqrt", "log", "exp"], *all_pairs(z))


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_conversions(source):
    x = edge_values(source)
    results = map_elements(lambda b, x: [b.compute("convert", x, dtype=target) for target in DTYPES], x)
    for target, actual in zip(DTYPES, results):
        assert agrees(actual, reference.convert(x, target)).all(), target


def every_value(dtype):
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrow_floats_widen_exactly_and_keep_their_bits(dtype):
    x = every_value(dtype)
    wide, negated = map_elements(lambda b, x: [b.convert(x, dtypes.FLOAT32), b.compute("neg", x)], x)
    assert agrees(wide, x.astype(np.float32)).all()
    bits = f"u{dtype.itemsize}"
    np.testing.assert_array_equal(negated.view(bits), x.view(bits) ^ (1 << 8 * dtype.itemsize - 1))


@pytest.mark.parametrize(("dtype", "source"), [*itertools.product(NARROW, [np.float32, np.float64])], ids=str)
def test_narrowing_rounds_once_on_either_side_of_every_tie(dtype, source):
    grid = np.unique(every_value(dtype).astype(np.float64))
    grid = grid[np.isfinite(grid)]
    beyond = 2 * grid[-1] - grid[-2]
    grid = np.array([-beyond, *grid, beyond])
    ties = ((grid[1:] + grid[:-1]) / 2).astype(source)
    x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), source([np.nan, -np.nan])])
    (actual,) = map_elements(lambda b, x: [b.convert(x, dtype)], x)
    bits = f"u{dtype.itemsize}"
    np.testing.assert_array_equal(actual.view(bits), x.astype(dtype).view(bits))


@pytest.mark.parametrize("source", [np.int32, np.int64, np.uint64])
def test_large_integers_round_to_bfloat16_once(source):
    ties = [(257 + odd) << shift for odd in (0, 2) for shift in range(1, np.iinfo(source).bits - 9)]
    x = np.array([tie + offset for tie in ties for offset in (-1, 0, 1)], source)
    x = np.concatenate([x, -x])
    (actual,) = map_elements(lambda b, x: [b.convert(x, dtypes.BFLOAT16)], x)
    assert agrees(actual, x.astype(dtypes.BFLOAT16)).all()


@pytest.mark.parametrize("dtype", [dtypes.FLOAT8_E4M3FN, dtypes.FLOAT8_E5M2], ids=str)
def test_all_pairs_of_eight_bit_floats(dtype):
    check_rows(["add", "mul", "div", "nextafter", "lt"], *all_pairs(every_value(dtype)))


def test_threefry_gives_the_published_answers():
    """The known-answer vectors of Random123, as (key, counter, result), each with its first word first."""
    vectors = [
        [(0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)],
        [(0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)],
        [(0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)],
    ]
    key, counter, expected = np.array(vectors, "<u4").view("<u8")[..., 0].T
    (actual,) = map_elements(lambda b, *xs: [b.compute("threefry", *xs)], key, counter)
    np.testing.assert_array_equal(actual, expected)
