"""Arguments that are awkward, enormous or impossible give the right answer or a clear error."""

import dataclasses
import functools
import gc
import weakref

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix._ir import types
from gradix._ir.types import ArrayType
from gradix._jit.dispatch import CALLS_BEFORE_SHORTCUT

BEYOND_INT32 = 2**31 + 10


def misaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def field_of_records(x):
    records = np.zeros(x.shape, [("tag", np.int8), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


LAYOUTS = {
    "reversed": lambda x: x[::-1, ::-1],
    "strided": lambda x: np.repeat(x, 3, 1)[:, ::3],
    "column-major": np.asfortranarray,
    "repeated and read-only": lambda x: np.broadcast_to(x[0], x.shape),
    "misaligned": misaligned,
    "field": field_of_records,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "empty": lambda x: x[:0, ::-1],
}


@pytest.mark.parametrize("dtype", [np.int16, np.int64, np.float32, np.complex64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_numpy_arrays_of_any_layout(layout, dtype):
    f, plain = gx.jit(lambda x: x * 2 + x.sum(0)), np.arange(132, dtype=dtype).reshape(12, 11)
    for _ in range(CALLS_BEFORE_SHORTCUT + 1):
        f(plain)
    x = LAYOUTS[layout](plain)
    for result in (f(x), gnp.multiply(x, 2) + gnp.sum(x, 0), f(gx.device_put(x)), gx.jit(lambda: f(x))()):
        np.testing.assert_array_equal(result, x * 2 + x.sum(0))


@pytest.mark.parametrize("size", [1, 3, 17, 64, 65, 1000, 4099, 100_003])
def test_one_nan_anywhere_in_a_reduction(size):
    def reductions(x):
        rows = gnp.stack([x, x], 1)
        values = x.max(), x.min(), x.sum(), x.prod(), lax.cummax(x)[-1], *rows.max(0), gnp.nanmax(x)
        return gnp.stack(values), x.argmax(), x.argmin()

    compiled = gx.jit(reductions)
    for position in {0, size // 2, max(size - 2, 0), size - 1}:
        x = np.ones(size, np.float32)
        x[position] = np.nan
        for values, *positions in (compiled(x), reductions(gnp.asarray(x))):
            np.testing.assert_array_equal(values, [np.nan] * 7 + [1 if size > 1 else np.nan])
            assert positions == [position] * 2


def test_more_elements_than_int32_can_count():
    @functools.partial(gx.jit, backend="cpu")
    def f(offset):
        x = lax.iota(np.uint32, BEYOND_INT32) + offset
        return x.max(), x[-2], x.reshape(2, -1)[1, offset]

    assert f(np.uint32(3)) == (BEYOND_INT32 + 2, BEYOND_INT32 + 1, BEYOND_INT32 // 2 + 6)


def test_a_numpy_argument_with_more_elements_than_int32_can_count():
    x = np.zeros(BEYOND_INT32, np.uint8)  # Pages that are never touched take no memory.
    x[-3:] = 1, 2, 3
    f = gx.jit(lambda x, i: (x[-1], x[-100:].sum(), x.reshape(2, -1)[i, -2]), backend="cpu")
    assert f(x, 1) == (3, 6, 2)


@pytest.mark.parametrize(
    "narrow",
    [
        lambda: gnp.asarray(2**31),
        lambda: gnp.asarray(np.array([0, 2**31])),
        lambda: gnp.zeros(2, np.int8) + 128,
        lambda: gnp.zeros(2, np.uint8).at[0].set(256),
        lambda: gnp.full(2, 128, np.int8),
        lambda: gx.device_put(np.int64(2**31)),
        lambda: gx.jit(gnp.negative)(np.array([-(2**31) - 1])),
        lambda: gx.jit(lambda x: x * 128)(np.int8(1)),
    ],
)
def test_an_integer_is_never_wrapped_unasked(narrow):
    with gx.enable_x64(False), pytest.raises(OverflowError, match="int(8|32)"):
        narrow()


@pytest.mark.parametrize("f", [gnp.argmax, gnp.argmin, gnp.argsort, gnp.count_nonzero, gnp.nanargmax])
def test_a_position_that_would_wrap_is_refused(f):
    x = gx.ShapeDtypeStruct((BEYOND_INT32,), np.float32)
    with pytest.raises(OverflowError, match="does not fit in int32.*enable_x64"):
        gx.eval_shape(f, x)
    with gx.enable_x64():
        assert gx.eval_shape(f, x).dtype == np.int64


@pytest.mark.parametrize(
    "f",
    [
        lambda x: gnp.full((10**7, 10**7), x),
        gx.jit(lambda x: gnp.full((10**7, 10**7), x)),
        gx.jit(lambda x: gnp.full((2**40, 2**40), x)),
        gx.jit(lambda x: gnp.sort(gnp.full(10**14, x))[3]),
        gx.jit(lambda x: gnp.sort(gnp.full((64, 2**49), x))[:, 3]),
        gx.jit(lambda x: gnp.cumsum(gnp.full((2**31, 2**31), x), 0)[::-1].T[3, :2]),
        lambda x: lax.scan(lambda carry, _: (carry, carry), gnp.full(10**6, x), length=10**9),
    ],
)
def test_an_impossible_allocation(f):
    with pytest.raises(MemoryError, match="Unable to allocate|no memory can hold"), gx.default_device("cpu"):
        f(1.0)
    assert gx.jit(gnp.negative)(1) == -1


@gx.tree_util.register_dataclass
@dataclasses.dataclass
class Grid:
    values: object
    edges: object = gx.tree.static()


class Tripwire(np.ndarray):
    compared = False

    def __eq__(self, other):
        Tripwire.compared = True
        return True


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x,), lambda x: [x]])
def test_no_lookup_compares_an_array(wrap):
    f, array = gx.jit(lambda grid: grid.values + 1), np.ones(1).view(Tripwire)
    for _ in range(CALLS_BEFORE_SHORTCUT + 1):
        assert f(Grid(1, wrap(1))) == 2
    with pytest.raises(ValueError, match="Grid has an array"):
        f(Grid(1, wrap(array)))
    with pytest.raises(ValueError, match="Non-hashable static arguments.*'n'"):
        gx.jit(lambda n: 0, static_argnames="n")(n=wrap(array))
    assert not Tripwire.compared


def test_an_object_that_hides_an_array_is_named():
    class Table:
        def __hash__(self):
            return 0

        def __eq__(self, other):
            return np.ones(2) == np.ones(2)

    for f, wrap in (gx.jit(lambda n: 0, static_argnums=0), lambda x: x), (gx.jit(lambda _: 0), lambda x: Grid(1, x)):
        f(wrap(Table()))
        with pytest.raises(ValueError, match="Table.*must compare"):
            f(wrap(Table()))


def test_a_mismatch_shows_both_trees():
    with pytest.raises(ValueError) as caught:
        gx.vmap(lambda x: x, in_axes=({"a": 0, "b": (0, None)},))({"a": 1, "b": [2, 3]})
    for part in ("key path [0]['b']", "({'a': *, 'b': (*, *)},)", "({'a': *, 'b': [*, *]},)"):
        assert part in str(caught.value)
    with pytest.raises(
        ValueError, match=r"(?s)\[1\].*expected: PyTreeDef\(\[\*, \(\*,\)\]\).*got: PyTreeDef\(\[\*, \*\]"
    ):
        gx.tree.map(max, [1, (2,)], [1, 2])


def test_deep_and_cyclic_arguments():
    f, deep, cyclic = gx.jit(lambda x: x), functools.reduce(lambda x, _: {"next": x}, range(600), 1.0), [1.0]
    cyclic.append(cyclic)
    assert [gx.tree.leaves(f(deep)) for _ in range(2)] == [[1.0]] * 2
    for call in (lambda: f(cyclic), lambda: gx.jit(lambda: cyclic)(), lambda: gx.grad(len)(cyclic)):
        with pytest.raises(RecursionError, match="cannot contain itself"):
            call()


def test_types_are_unique_while_they_live_but_do_not_pile_up():
    dtype = np.dtype(np.int8)
    kept, dropped = ArrayType((7, 7919), dtype), weakref.ref(ArrayType((11, 7919), dtype))
    for size in range(types._RECENT_KEPT + 1):
        ArrayType((13, 7919, size), dtype)
    gc.collect()
    assert ArrayType((7, 7919), dtype) is kept and dropped() is None
