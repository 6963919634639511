"""Indexing and `.at[]` against NumPy, on seeded random indices and at the bounds."""

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix._tracing.core import reference_evaluation
from gradix._tracing.staging import stage_closed


def random_index(rng, shape):
    """Any mixture of integers, slices, arrays, masks, None and an ellipsis. It may be invalid."""

    def bound(size):
        return None if rng.random() < 0.4 else int(rng.integers(-size - 1, size + 2))

    def item(size):
        return [
            int(rng.integers(-size, size)),
            slice(bound(size), bound(size), [None, 1, 2, -1, -2][rng.integers(5)]),
            slice(None),
            rng.integers(-size, size, [(), (2,), (3, 1), (1, 2)][rng.integers(4)]),
            np.arange(size) % max(size - 1, 1) == 0,
        ][rng.integers(5)]

    items = [item(size) for size in shape]
    if rng.random() < 0.5:
        start = rng.integers(len(shape) + 1)
        items[start : start + rng.integers(3)] = [...]
    while rng.random() < 0.3:
        items.insert(rng.integers(len(items) + 1), None if rng.random() < 0.8 else True)
    return tuple(items)


def with_traced_arrays(function, x, index):
    places = [place for place, item in enumerate(index) if isinstance(item, np.ndarray) and item.dtype != bool]

    def call(x, arrays):
        return function(x, tuple(arrays.get(place, item) for place, item in enumerate(index)))

    return gx.jit(call)(x, {place: index[place] for place in places})


@pytest.mark.parametrize("seed", range(10))
def test_random_indices_read_and_write_as_in_numpy(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        shape = tuple(rng.integers(2, 5, rng.integers(1, 5)))
        x, index = rng.integers(100, size=shape, dtype=np.int32), random_index(rng, shape)
        values = rng.integers(100, size=x[index].shape, dtype=np.int32)
        assigned, added = x.copy(), x.copy()
        assigned[index] = values
        np.add.at(added, index, values)

        def use(x, index):
            return x[index], x.at[index].set(values), x.at[index].add(values)

        with reference_evaluation():
            results = *use(gnp.asarray(x), index), *with_traced_arrays(use, x, index)
        for got, want in zip(results, 2 * (x[index], assigned, added)):
            np.testing.assert_array_equal(got, want, strict=True, err_msg=f"{shape} at {index}")


@pytest.mark.parametrize("traced", [False, True])
def test_computed_indices_out_of_bounds_follow_the_mode(traced):
    def use(x, i):
        at = x.at[i]
        return x[i], at.get(mode="fill", fill_value=-1), at.set(9), at.add(10, mode="clip"), gnp.take(x, i)

    with reference_evaluation():
        results = (gx.jit(use) if traced else use)(gnp.arange(4), gnp.array([-9, -2, 7]))
    lowest = np.iinfo(np.int32).min
    assert [r.tolist() for r in results] == [[0, 2, 3], [-1, 2, -1], [0, 1, 9, 3], [10, 1, 12, 13], [lowest, 2, lowest]]


@pytest.mark.parametrize("index", [np.uint8(201), np.int8(-49), np.uint16(201), np.uint32(201), np.int16(-49)])
def test_narrow_and_unsigned_indices_keep_their_value(index):
    with reference_evaluation():
        assert gx.jit(lambda x, i: x[i])(np.arange(250), index) == 201


def test_huge_indices_do_not_wrap_into_range():
    x = gnp.arange(4.0)
    with reference_evaluation():
        assert np.isnan(gx.jit(gnp.take)(x, np.uint32(2**32 - 1)))
    assert np.isnan(gnp.take(x, np.array([2**32 + 1, -(2**32)]))).all()


def test_python_integer_out_of_range_raises_unless_a_mode_is_given():
    x = gnp.arange(3)
    for use in (lambda: x[3], lambda: x[-4], lambda: x.at[3].set(0), lambda: x.at[3].get(), lambda: gnp.take(x, 3)):
        with pytest.raises(IndexError, match="out of bounds for axis 0 with size 3"):
            use()
    assert x.at[3].set(9, mode="drop").tolist() == [0, 1, 2]
    assert x.at[3].get(mode="clip") == 2


def test_every_mention_of_an_element_counts():
    at = gnp.array([2.0, 3.0]).at[np.array([0, 0])]
    results = at.multiply(3), at.divide(2), at.power(2), at.subtract(1), at.min(1), at.max(5), at.apply(gnp.square)
    assert [r.tolist() for r in results] == [[first, 3] for first in (18, 0.5, 16, 0, 1, 5, 16)]


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda x: x[[0, 1]], TypeError, "list is ambiguous"),
        (lambda x: x[0.5], TypeError, "integer indices"),
        (lambda x: x[0, 0, 0], IndexError, "Too many indices"),
        (lambda x: x[np.ones(3, bool)], IndexError, "does not match"),
        (lambda x: x[x > 0], gx.errors.NonConcreteBooleanIndexError, "where"),
        (lambda x: x[: x[0, 0]], IndexError, "dynamic_slice"),
        (lambda x: x.at[0].set(x[:, 0]), ValueError, "Incompatible shapes"),
        (lambda x: x.at[0].set(1, mode="wrap"), ValueError, "`mode` must be"),
        (lambda x: x.__setitem__(0, 1), TypeError, "immutable"),
    ],
)
def test_bad_indices_are_explained(use, error, message):
    with pytest.raises(error, match=message):
        gx.eval_shape(use, gnp.ones((2, 3), int))


def test_update_that_loses_information_warns():
    with pytest.warns(FutureWarning, match="may lose information"):
        gnp.arange(3).at[0].set(1.5)


@pytest.mark.parametrize(
    ("use", "primitives"),
    [
        (lambda x: x[1:, ::-2], ["slice"]),
        (lambda x: x[1], ["slice", "reshape"]),
        (lambda x: x[np.array([-1, 0]), 1:3], ["gather"]),
        (lambda x: x.at[1:-1, 1:-1].set(x[2:, 2:]), ["slice", "scatter"]),
        (lambda x: gnp.take_along_axis(x, np.zeros((4, 1), int), 1), ["gather"]),
        (lambda x: 2 * x**2 + 0.5, ["square", "mul", "add"]),
    ],
)
def test_common_operations_trace_to_few_equations(use, primitives):
    program = stage_closed(lambda x: [use(x)], [gnp.ones((4, 4)).aval])
    assert [equation.primitive.name for equation in program.equations] == primitives


def test_typed_keys_can_be_rearranged_but_not_computed_with():
    keys = gx.random.split(gx.random.key(0), 4)
    words = np.asarray(gx.random.key_data(keys))
    moved = gnp.stack([keys[::-1], gnp.array(list(keys)).at[0].set(keys[3])]).T.reshape(-1)[np.array([0, 1, 3])]
    np.testing.assert_array_equal(gx.random.key_data(moved), words[[3, 3, 1]])
    for compute in (lambda: keys + keys, keys.sum, lambda: gnp.sin(keys), lambda: keys.astype(int)):
        with pytest.raises(TypeError, match="key<fry>"):
            compute()
