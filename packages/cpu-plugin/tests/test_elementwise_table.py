"""The elementwise table beyond the conformance suite: extreme complex numbers, and every narrow float."""

import itertools

import numpy as np
import pytest
from elementwise_harness import backend, map_elements

from gradix._base import dtypes
from gradix._primitives import reference
from gradix.testing import conformance
from gradix.testing.conformance.agreement import within_ulps
from gradix.testing.conformance.elementwise import BINARY, all_pairs, complex_grid, row_cases, rows

NARROW = sorted(dtypes.NARROW_FLOAT, key=str)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check_rows(names, x, y, finite=False):
    conformance.check(list(row_cases(names, x, y, x.dtype, finite)), backend("host"))


@pytest.mark.parametrize("dtype", sorted(dtypes.COMPLEX, key=str), ids=str)
def test_complex_functions_neither_overflow_nor_underflow_on_the_way(dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, info.tiny / 4, info.tiny**0.6, 1, np.log(info.max) + 0.1, info.max**0.6, info.max], info.dtype)
    z = complex_grid(np.concatenate([sizes, -sizes]))
    check_rows([name for name in rows(dtype) if name not in (*BINARY, "square", "exp2", "logistic")], z, z, finite=True)


@pytest.mark.parametrize("dtype", sorted(dtypes.COMPLEX, key=str), ids=str)
def test_complex_infinities_and_nans(dtype):
    z = complex_grid(np.array([0, -1, 2, np.inf, -np.inf, np.nan], dtypes.real_part(dtype)))
    check_rows(["eq", "ne", "lt", "le", "min", "max", "abs", "sqrt", "log", "exp"], *all_pairs(z))


def every_value(dtype):
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrow_floats_widen_exactly_and_keep_their_bits(dtype):
    x = every_value(dtype)
    wide, negated = map_elements(lambda b, x: [b.convert(x, dtypes.FLOAT32), b.compute("neg", x)], x)
    assert within_ulps(wide, x.astype(np.float32)).all()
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
    np.testing.assert_array_equal(actual.view(bits), reference.convert(x, dtype).view(bits))


@pytest.mark.parametrize("source", [np.int32, np.int64, np.uint64])
def test_large_integers_round_to_bfloat16_once(source):
    ties = [(257 + odd) << shift for odd in (0, 2) for shift in range(1, np.iinfo(source).bits - 9)]
    x = np.array([tie + offset for tie in ties for offset in (-1, 0, 1)], source)
    x = np.concatenate([x, -x])
    (actual,) = map_elements(lambda b, x: [b.convert(x, dtypes.BFLOAT16)], x)
    assert within_ulps(actual, reference.convert(x, dtypes.BFLOAT16)).all()
    assert actual[:6].tolist() == [512, 512, 516, 1024, 1024, 1032]
    assert int(actual[3 * len(ties) // 2 - 1]) == ties[len(ties) // 2 - 1] // 257 * 258  # Just above a large tie.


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
