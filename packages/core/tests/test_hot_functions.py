"""Composite functions move to one kernel when they have run often, and no result shows it."""

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix.lax._hot import HOT_CALLS, HOT_LARGE_CALLS, fused_when_hot

EDGES = np.float32([[0.0, -0.0, np.nan, np.inf], [-np.inf, 2.5, -7.25, 1e-42], [3.0, -3.0, 0.1, 2.5]])


def bits(result):
    return [(x.dtype, x.weak_type, x.shape, np.asarray(x).tobytes()) for x in gx.tree.leaves(result)]


def python_runs(function, *args, calls=HOT_CALLS + 20):
    """How often the function's own code runs in so many calls."""
    runs = []
    counted = fused_when_hot(lambda *args: (runs.append(None), function(*args))[1])
    for _ in range(calls):
        counted(*args)
    return len(runs)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: gnp.sort(x, axis=0, descending=True),
        lambda x: gnp.argmax(x, 1),
        lambda x: gnp.searchsorted(gnp.arange(3.0), x),
        lambda x: gnp.pad(x, [(1, 2), (0, 3)], mode="reflect"),
        lambda x: gnp.divmod(gnp.nan_to_num(x, posinf=9.0, neginf=-9.0), 0.3),
        lambda x: gnp.copysign(gnp.trunc(x), x[::-1]),
        lambda x: gnp.round(x, 1),
        lambda x: gx.lax.dynamic_slice(x, [gnp.int32(-1), 7], (2, 2)),
        lambda x: gx.lax.gather(
            x, gnp.array([[5]]), gx.lax.GatherDimensionNumbers((1,), (0,), (0,)), (1, 2), mode="fill"
        ),
    ],
)
def test_hot_calls_give_the_bits_of_the_first(function):
    x = gnp.asarray(EDGES)
    results = [function(x) for _ in range(HOT_CALLS + 12)]
    assert bits(results[-1]) == bits(results[0])


def test_an_exact_function_stops_running_in_python():
    assert python_runs(lambda x: gnp.where(x > 0, -x, x), gnp.asarray(EDGES)) == HOT_CALLS + 1
    assert python_runs(lambda x: gnp.where(x > 0, -x, x), gnp.ones(1 << 14)) == HOT_LARGE_CALLS + 1


@pytest.mark.parametrize("function", [gnp.exp, gnp.sum, gnp.max, lambda x: x * x + x, lambda x: x[x > 0]])
def test_a_function_that_might_round_differently_or_needs_values_stays_in_python(function):
    assert python_runs(function, gnp.asarray(EDGES)) > HOT_CALLS + 20


def test_arguments_that_are_merely_equal_do_not_share_a_kernel():
    chosen, x = fused_when_hot(lambda x, fill: gnp.where(x, x, fill)), gnp.array([False, True])
    for fill, dtype in [(0.0, np.float32), (-0.0, np.float32), (0, np.int32), (False, bool)]:
        for _ in range(HOT_CALLS + 2):
            result = chosen(x, fill)
        assert np.asarray(result).tobytes() == np.array([fill, 1], dtype).tobytes()


def test_a_hot_function_still_transforms():
    x = gnp.array([3.0, 1.0, 2.0])
    for _ in range(HOT_CALLS + 2):
        gnp.sort(x)
    np.testing.assert_array_equal(gx.grad(lambda x: gnp.sort(x)[0])(x), [0, 1, 0])
