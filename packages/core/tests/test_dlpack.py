import ctypes
import gc
import weakref

import numpy as np
import pytest

import gradix as gx
import gradix.numpy as gnp
from gradix._jit import dlpack as exchange
from gradix._tracing.array import ConcreteArray
from gradix.backend.placed import Placed

NUMPY_DTYPES = ["bool", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64", "complex64"]
NARROW_CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}  # From dlpack.h.
GPU = (2, 0)


class Foreign:
    """Another library's array, of which nothing shows but the protocol."""

    def __init__(self, value, device=(1, 0)):
        self.value, self.device = value, device

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **options):
        self.options = options
        return self.value.__dlpack__(max_version=options.get("max_version"))


class Legacy(Foreign):
    def __dlpack__(self, stream=None):
        return self.value.__dlpack__()


def type_code(capsule):
    """The byte of an unversioned capsule that says which kind of number it holds."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return ctypes.c_uint8.from_address(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor") + 20)


@pytest.mark.parametrize("shape", [(), (2, 3)])
@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_numpy_shares_memory_both_ways(dtype, shape):
    host = np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)
    with gx.enable_x64():
        back = np.from_dlpack(gnp.from_dlpack(Foreign(host), copy=False), copy=False)
    np.testing.assert_array_equal(back, host, strict=True)
    assert np.shares_memory(back, host) and not back.flags.writeable and host.flags.writeable


@pytest.mark.parametrize("dtype", NARROW_CODES)
def test_narrow_floats_have_the_codes_of_the_standard(dtype):
    x = gnp.array([1.5, -0.25], dtype)
    capsule = x.__dlpack__()
    assert type_code(capsule).value == NARROW_CODES[dtype] and gx.dlpack.is_supported_dtype(dtype)
    for producer in (Foreign(x), Legacy(x), np.asarray(x)):
        y = gx.dlpack.from_dlpack(producer)
        assert (y.dtype, y.tolist()) == (x.dtype, [1.5, -0.25])
        assert np.shares_memory(x, y) == (type(producer) is not Legacy)


@pytest.mark.parametrize(
    "host",
    [np.arange(6, dtype=np.float32).reshape(2, 3).T, np.arange(3.0), np.zeros(9, np.uint8)[1:].view(np.float32)],
    ids=["strided", "wide", "unaligned"],
)
def test_what_cannot_be_shared_is_copied_or_refused(host):
    x = gnp.from_dlpack(Foreign(host))
    np.testing.assert_array_equal(gx.jit(gnp.negative)(x), -host.astype(np.float32), strict=True)
    with pytest.raises(ValueError, match="needs a copy"):
        gnp.from_dlpack(Foreign(host), copy=False)


def test_a_copy_is_independent():
    host, x = np.zeros(3, np.float32), gnp.zeros(3)
    imported = gnp.from_dlpack(Foreign(host), copy=True, device=gx.devices()[0])
    host[:] = 1
    assert imported.tolist() == x.tolist() == [0, 0, 0]
    assert not np.shares_memory(np.from_dlpack(x, copy=True), x)
    assert not np.shares_memory(np.from_dlpack(Legacy(x)), x)


def test_shared_memory_lives_as_long_as_it_is_used():
    host = np.arange(3, dtype=np.float32)
    alive, x = weakref.ref(host), gnp.from_dlpack(Foreign(host))
    del host
    assert alive() is not None and x.tolist() == [0, 1, 2]
    x.delete()
    gc.collect()
    assert alive() is None


def test_donation_never_overwrites_shared_memory():
    step, host = gx.jit(lambda x: x + 1, donate_argnums=0), np.zeros(4096, np.float32)
    x = step(gnp.from_dlpack(Foreign(host)))
    exported = np.from_dlpack(x)
    assert (step(x) == 2).all() and (host == 0).all() and (exported == 1).all()


def test_what_cannot_be_exported_is_explained():
    x = gnp.ones(2)
    for options, message in [
        ({"dl_device": GPU}, "only to the host"),
        ({"stream": 1}, "no stream"),
        ({"copy": False}, "read-only"),
    ]:
        with pytest.raises(BufferError, match=message):
            x.__dlpack__(**options)
    with pytest.raises(TypeError, match="key_data"):
        np.from_dlpack(gx.random.key(0))
    with pytest.raises(gx.errors.ConcretizationTypeError, match="DLPack"):
        gx.jit(np.from_dlpack)(x)
    assert not gx.dlpack.is_supported_dtype(gx.random.key(0).dtype)


def test_what_cannot_be_imported_is_explained():
    class OfUnknownDtype(Legacy):
        def __dlpack__(self):
            capsule = super().__dlpack__()
            type_code(capsule).value = 14
            return capsule

    with pytest.raises(TypeError, match="got a list"):
        gnp.from_dlpack([1])
    with pytest.raises(TypeError, match="type code 14 with 8 bits"):
        gnp.from_dlpack(OfUnknownDtype(np.ones(2, np.uint8)))
    with pytest.raises(BufferError, match=r"device \(2, 0\)"):
        gnp.from_dlpack(Legacy(np.ones(2), GPU))


def test_memory_of_another_device_comes_through_the_host():
    tensor = Foreign(np.ones(2, np.float32), GPU)
    assert gnp.from_dlpack(tensor).tolist() == [1, 1] and tensor.options["dl_device"] == (1, 0)
    with pytest.raises(ValueError, match="needs a copy"):
        gnp.from_dlpack(tensor, copy=False)


class Accelerator:
    """As much of a back end as DLPack uses. Its storage is a `Foreign`."""

    on_host = False

    def to_host(self, storage):
        return storage.value.copy()

    def to_dlpack(self, storage):
        return storage

    def from_dlpack(self, tensor):
        return gx.typeof(tensor.value), tensor


def test_a_back_end_may_share_its_memory(monkeypatch):
    monkeypatch.setattr(exchange, "default_backend", Accelerator)
    tensor = Foreign(np.ones(2, np.float32), GPU)
    x = gnp.from_dlpack(tensor, copy=False)
    x.__dlpack__(stream=7)
    assert x.__dlpack_device__() == GPU and tensor.options["stream"] == 7
    assert not np.shares_memory(np.from_dlpack(x, device="cpu"), tensor.value)


def test_a_back_end_that_cannot_share_exports_a_copy(monkeypatch):
    monkeypatch.setattr(Accelerator, "to_dlpack", gx.backend.Backend.to_dlpack)
    aval = gx.typeof(gnp.ones(2))
    x = ConcreteArray(aval, Placed(aval, Accelerator(), Foreign(np.ones(2, np.float32)), committed=True))
    assert x.__dlpack_device__() == (1, 0) and np.from_dlpack(x).tolist() == [1, 1]
    with pytest.raises(BufferError, match="cannot share"):
        np.from_dlpack(x, copy=False)
