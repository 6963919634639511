"""DLPack on the shim, whose memory the host can read: NumPy plays the other library, with a stream of its own."""

import ctypes
import gc
import threading
import weakref

import numpy as np
import pytest
from cuda_harness import shim_fixture  # noqa: F401

import gradix as gx
import gradix.numpy as gnp
from gradix_cuda import gpu

THEIR_STREAM, CUDA, HOST = 77, (2, 0), (1, 0)
VALUES = np.arange(64, dtype=np.int32)
capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def header(capsule):
    """The 32-bit words of a `DLManagedTensorVersioned`: the flags are at 6, the device at 10 and the dtype at 13."""
    return (ctypes.c_int32 * 14).from_address(capsule_address(capsule, b"dltensor_versioned"))


class Relabelled:
    def __init__(self, capsule):
        self.capsule = capsule

    def __dlpack__(self, **options):
        return self.capsule


def consume(x, **options):
    capsule = x.__dlpack__(**{"stream": THEIR_STREAM, "max_version": (1, 0)} | options)
    assert tuple(header(capsule)[10:12]) == x.__dlpack_device__() == CUDA
    header(capsule)[10] = HOST[0]
    return np.from_dlpack(Relabelled(capsule))


class TheirArray:
    def __init__(self, driver, values, view=lambda x: x):
        self.driver, memory = driver, driver.allocate(values.nbytes)
        driver.synchronize()
        raw = (ctypes.c_char * values.nbytes).from_address(memory.ptr)
        raw.memory, self.memory = memory, weakref.ref(memory)
        whole = np.frombuffer(raw, values.dtype).reshape(values.shape)
        whole[...] = values
        self.view = view(whole)

    def __dlpack_device__(self):
        return CUDA

    def __dlpack__(self, *, stream=None, dl_device=None, **options):
        capsule = self.view.__dlpack__(**options)
        if dl_device != HOST:
            self.driver.order(THEIR_STREAM, stream)
            header(capsule)[10] = CUDA[0]
        return capsule


@pytest.fixture(name="gate")
def gate_fixture():
    yield (gate := threading.Event())
    gate.set()


double = gx.jit(lambda x: x * 2)
bump = gx.jit(lambda x: x.at[3].add(1), donate_argnums=0)


def test_an_export_shares_memory_and_orders_the_consumer_without_blocking(shim, gate):
    x = double(VALUES)
    shim.enqueue(shim.stream, lambda: gate.wait(60))
    view = consume(y := double(x))
    read = shim.foreign_streams[THEIR_STREAM].submit(view.copy)
    assert not shim.is_idle() and not read.done()
    gate.set()
    np.testing.assert_array_equal(read.result(), 4 * VALUES, strict=True)
    assert view.ctypes.data == y.buffer.storage.address and not view.flags.writeable
    assert (np.asarray(bump(y))[3], view[3]) == (13, 12)


def test_an_import_shares_memory_waits_for_the_producer_and_is_never_overwritten(shim, gate):
    theirs = TheirArray(shim, 0 * VALUES)
    double(VALUES)
    shim.foreign_streams[THEIR_STREAM].submit(lambda: (gate.wait(60), np.copyto(theirs.view, VALUES)))
    y = double(x := gnp.from_dlpack(theirs, copy=False))
    assert x.buffer.storage.address == theirs.view.ctypes.data and x.device.platform == "cuda" and not shim.is_idle()
    gate.set()
    np.testing.assert_array_equal(y, 2 * VALUES, strict=True)
    assert (np.asarray(bump(x))[3], theirs.view[3]) == (4, 3)


def test_shared_memory_outlives_the_work_that_is_queued_on_it(shim, monkeypatch):
    theirs, ours = TheirArray(shim, VALUES), double(VALUES)
    memories = [theirs.memory, weakref.ref(ours.buffer.storage.memory)]
    gnp.from_dlpack(theirs), consume(ours)
    del theirs, ours
    gc.collect()
    assert all(memory() for memory in memories)
    monkeypatch.setattr(gpu, "_RETURNED_BYTES", 1)
    finished = shim.foreign_streams[THEIR_STREAM].submit(threading.Event().wait, 0.1)
    double(VALUES)
    assert finished.done() and not any(memory() for memory in memories)


@pytest.mark.parametrize(
    ("values", "view"),
    [(VALUES.reshape(8, 8), np.transpose), (VALUES, lambda x: x[1:]), (VALUES.astype(np.int64), np.asarray)],
    ids=["strided", "misaligned", "wide"],
)
def test_what_kernels_cannot_read_is_copied(shim, values, view):
    theirs = TheirArray(shim, values, view)
    np.testing.assert_array_equal(double(gnp.from_dlpack(theirs)), 2 * view(values))
    with pytest.raises(ValueError, match="needs a copy"):
        gnp.from_dlpack(theirs, copy=False)


@pytest.mark.parametrize("dtype", [gnp.bfloat16, gnp.float8_e5m2, gnp.bool_, gnp.complex64])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_a_round_trip_keeps_the_type(shim, dtype, shape):
    y = gnp.from_dlpack(gnp.ones(shape, dtype), copy=False)  # It has not yet left the host.
    np.testing.assert_array_equal(np.asarray(y), np.ones(shape, dtype), strict=True)
    assert y.device.platform == "cuda"


def test_copies_and_refusals(shim):
    x = double(VALUES)
    assert header(capsule := x.__dlpack__(max_version=(1, 0), copy=True))[6] == 2
    assert "dltensor" in repr(capsule := x.__dlpack__()) and "versioned" not in repr(capsule)
    assert shim.counts["copy"] == 2
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), 2 * VALUES)
    for options in ({"copy": False}, {"dl_device": (2, 1)}):
        with pytest.raises(BufferError, match="DLPack"):
            x.__dlpack__(**options)
    with pytest.raises(ValueError, match="CUDA stream"):
        x.__dlpack__(stream="default")


def test_a_process_on_another_card_names_it_and_shares_only_its_memory(shim, monkeypatch):
    monkeypatch.setattr(shim, "ordinal", 3)
    x = double(VALUES)
    capsule = x.__dlpack__(max_version=(1, 0), dl_device=(2, 3))
    assert tuple(header(capsule)[10:12]) == x.__dlpack_device__() == (2, 3)
    with pytest.raises(ValueError, match="copy"):
        gnp.from_dlpack(TheirArray(shim, VALUES), copy=False)
