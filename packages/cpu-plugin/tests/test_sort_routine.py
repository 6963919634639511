"""The generated stable argsort, against NumPy."""

import numpy as np
import pytest
from routine_harness import TARGETS, run

from gradix import lax


def check(keys, index=np.int32, **options):
    order = np.full(len(keys[0]) + 2, -1, index)
    run("argsort", keys, [order[1:-1]], **options)
    np.testing.assert_array_equal(order, [-1, *np.lexsort(keys[::-1]), -1])


def random_keys(rng, size, dtype, distinct):
    return rng.choice(rng.integers(0, np.iinfo(dtype).max, distinct, dtype, endpoint=True), size)


@pytest.mark.parametrize("size", [1, 2, 5, 32, 33, 100, 256, 257, 5000, 70001])
@pytest.mark.parametrize("dtypes", ["B", "H", "I", "Q", "BQ", "IHI"])
def test_keys_with_ties(size, dtypes):
    rng = np.random.default_rng(size)
    distinct = size // 2 + 1 if len(dtypes) == 1 else 5
    keys = [random_keys(rng, size, np.dtype(code), distinct) for code in dtypes]
    check(keys, [np.int32, np.int64][rng.integers(2)], target=TARGETS[rng.integers(len(TARGETS))])


@pytest.mark.parametrize("may_fork", [False, True])
@pytest.mark.parametrize("values", [[7], [0, 1], [0, 1 << 63], [1 << 20, 1 << 40, 2**64 - 1]])
def test_digits_that_never_vary_are_skipped_safely(values, may_fork):
    check([np.repeat(np.array(values[::-1], np.uint64), 20000)], may_fork=may_fork)


@pytest.mark.parametrize(("size", "count"), [(256, 1), (5003, 7), (20_000, 70), (70_001, 1)])
@pytest.mark.parametrize("distinct", [1, 3, 250])
def test_the_greatest_of_a_long_row_keep_ties_in_order(size, count, distinct):
    x = np.random.default_rng(size).integers(0, distinct, (size, 2)).astype(np.uint8)
    values, positions = lax.top_k(x, count, axis=0)
    expected = np.argsort(~x, axis=0, kind="stable")[:count]
    assert np.array_equal(positions, expected) and np.array_equal(values, np.take_along_axis(x, expected, 0))
