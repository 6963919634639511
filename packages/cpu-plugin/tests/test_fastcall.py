"""The native call path, and the portable one that it must equal."""

import gc
import sys
import tracemalloc
import types

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix_cpu import fastcall, result_memory


@pytest.fixture(params=["native", "portable"])
def bind(request, monkeypatch):
    """Compiles a function of arrays, and gives what `Executable.bind` returned for it."""
    if request.param == "portable":
        monkeypatch.setattr(fastcall, "_native", lambda: None)

    def bind(function, *arrays, **options):
        call = gx.jit(function, **options).lower(*arrays).compile()._call.program.call
        assert isinstance(call, types.BuiltinFunctionType) == (request.param == "native")
        return call

    return bind


def address(x):
    return x.buffer.ctypes.data


def test_declines_other_arguments_and_leaves_them_alone(bind):
    x, deleted = gnp.ones(3), gnp.ones(3)
    deleted.delete()
    call = bind(lambda x, y: x + y, x, x, donate_argnums=0)
    for others in [(), (x, x), (np.ones(3, "f"),), (None,), (gnp.ones(4),), (gnp.ones(3, int),), (deleted,)]:
        assert call(x, *others) is None
    assert not x.is_deleted()


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (300, 300)])
@pytest.mark.parametrize("dtype", [bool, "int8", gnp.bfloat16, "complex64"])
def test_results_of_every_kind(bind, shape, dtype):
    x = gnp.ones(shape)
    (result,) = bind(lambda x: x.astype(dtype), x)(x)
    np.testing.assert_array_equal(result, np.ones(shape, dtype), strict=True)


def test_references_balance(bind):
    x = gnp.ones(result_memory.LARGE_BYTES)
    call = bind(lambda x, y: (x, y + 1, x * 2), x, x, donate_argnums=1)
    watched = [x, x.buffer, x.aval, x.dtype, type(x)]
    call(x, x + 0)
    gc.collect()
    before = list(map(sys.getrefcount, watched))
    tracemalloc.start()
    for _ in range(1000):
        call(x, x + 0)
        call(x, None)
    gc.collect()
    # The cache of type attributes holds on to attribute names that NumPy makes afresh for `.ctypes`.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    growth, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert list(map(sys.getrefcount, watched)) == before
    assert growth < 4000


def test_a_donated_buffer_is_overwritten_only_if_nothing_else_holds_it(bind):
    call = bind(lambda x, y: x + y[::-1], gnp.ones(999), gnp.ones(999), donate_argnums=0)
    x, y = gnp.asarray(np.arange(999)) + 0.0 * gnp.ones(999), gnp.ones(999)
    place = address(x)
    (x,) = call(x, y)
    assert address(x) == place or not isinstance(call, types.BuiltinFunctionType)
    view = np.asarray(x)
    (x,) = call(x, y)
    np.testing.assert_array_equal(view, np.arange(999) + 1)
    np.testing.assert_array_equal(call(x, x)[0], np.full(999, 1002))


def test_small_results_are_recycled_only_when_nothing_holds_them(bind):
    x = gnp.zeros(3)
    call = bind(lambda x: x + 1, x)
    held = []
    for step in range(12):
        (x,) = call(x)
        call(x)
        held.append([x, np.asarray(x)[1:], memoryview(np.asarray(x)), x.reshape(3, 1).ravel()][step % 4])
    assert [float(item[0]) for item in held] == list(range(1, 13))


def test_large_results_reuse_memory():
    function, x = gx.jit(lambda x: (x + 1, x + 2)), gnp.zeros(1 << 20)
    function(x)
    places = [set(map(address, function(x))) for _ in range(3)]
    assert places[0] == places[1] == places[2]
    assert all(len(pair) == 2 and not any(place % 64 for place in pair) for pair in places)
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_results_beyond_what_is_kept_stay_distinct():
    function, x = gx.jit(lambda x, k: x + k), gnp.zeros(result_memory.KEPT_BYTES // 16)
    for _ in range(2):
        assert [y[-1] for y in [function(x, k) for k in range(6)]] == list(range(6))


def test_a_result_too_large_for_memory_raises():
    with pytest.raises(MemoryError):
        gx.jit(lambda x: gnp.full((2**25, 2**25), x))(1.0)
    assert np._core.multiarray.get_handler_name() == "default_allocator"
