"""DLPack capsules. NumPy owns the memory and the protocol; this adds the float formats and devices that it refuses.

They travel through NumPy as unsigned integers on the host, and only the capsule's codes are rewritten.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from gradix._base import dtypes
from gradix._base.dtypes import DType
from gradix._base.source import located

HOST = (1, 0)  # The device type `kDLCPU`, and its number.
VERSION = (1, 1)  # The first with codes for float8.
_UNSIGNED = 1
_IS_COPIED = 2  # Among the flags of a versioned tensor.
_NARROW_CODES = {dtypes.BFLOAT16: 4, dtypes.FLOAT8_E4M3FN: 10, dtypes.FLOAT8_E5M2: 12}
_KIND_CODES = {"i": 0, "u": _UNSIGNED, "f": 2, "c": 5, "b": 6}
_DTYPES: dict[tuple[int, int], DType] = {
    (_NARROW_CODES.get(dtype) or _KIND_CODES[dtype.kind], 8 * dtype.itemsize): dtype
    for dtype in dtypes.ALL - {dtypes.KEY}
}


class _Tensor(ctypes.Structure):
    """The start of a `DLTensor`, which is also the start of an unversioned capsule's contents."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own, since other libraries set the argument types of the shared `ctypes.pythonapi` functions.
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor(capsule: Any) -> _Tensor:
    if _is_named(capsule, b"dltensor"):
        return _Tensor.from_address(_address(capsule, b"dltensor"))
    if _is_named(capsule, b"dltensor_versioned"):
        managed = _VersionedTensor.from_address(_address(capsule, b"dltensor_versioned"))
        if managed.version[0] == VERSION[0]:  # Another major version may have another layout.
            return managed.tensor
    raise BufferError(located(f"from_dlpack needs an unused capsule of DLPack 1 or older, but got {capsule!r}."))


def to_capsule(value: np.ndarray, **options: Any) -> Any:
    """`value.__dlpack__(**options)` for every dtype of arrays."""
    code = _NARROW_CODES.get(value.dtype)
    if code is None:
        return value.__dlpack__(**options)
    capsule = value.view(f"u{value.itemsize}").__dlpack__(**options)
    _tensor(capsule).code = code
    return capsule


class _Producer:
    """Hands NumPy a capsule that has already been made."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def from_capsule(capsule: Any) -> np.ndarray:
    """An array over the capsule's memory, which it keeps alive. It can be read only if the host can read that."""
    tensor = _tensor(capsule)
    code, dtype = tensor.code, _DTYPES.get((tensor.code, tensor.bits))
    if dtype is None or tensor.lanes != 1:
        found = f"type code {code} with {tensor.bits} bits and {tensor.lanes} lanes"
        raise TypeError(located(f"from_dlpack has no dtype for DLPack's {found}. Convert the array to float32 first."))
    device = tuple(tensor.device)
    tensor.code, tensor.device = _UNSIGNED if dtype in _NARROW_CODES else code, HOST
    value = np.from_dlpack(_Producer(capsule))
    tensor.code, tensor.device = code, device  # The producer's deleter sees what the producer wrote.
    return value.view(dtype)


def request(producer: Any, **options: Any) -> Any:
    """A capsule of the newest version that both sides know."""
    try:
        return producer.__dlpack__(max_version=VERSION, **options)
    except TypeError:  # The producer is from before DLPack 1.0.
        return producer.__dlpack__(**options)


def is_versioned(max_version: tuple[int, int] | None) -> bool:
    """Whether a consumer can be told that memory is read-only."""
    return max_version is not None and max_version[0] >= 1


class DeviceTensor(NamedTuple):
    """A row-major array in memory that the host must not touch, valid for as long as `owner` is referenced."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: Any

    @classmethod
    def from_capsule(cls, capsule: Any) -> DeviceTensor | None:
        """None for any other layout."""
        view = from_capsule(capsule)
        owner = iter([view])  # Holds it unseen: printing the view, as a debugger would, reads its memory.
        return cls(view.ctypes.data, view.shape, view.dtype, owner) if view.flags.c_contiguous else None

    def to_capsule(self, device: tuple[int, int], max_version: tuple[int, int] | None, is_copy: bool) -> Any:
        """Only a copy is writable."""
        layout = {"shape": self.shape, "typestr": f"|V{self.dtype.itemsize}", "data": (self.address, not is_copy)}
        memory = SimpleNamespace(__array_interface__=layout | {"version": 3}, owner=self.owner)
        capsule = to_capsule(np.asarray(memory).view(self.dtype), max_version=max_version)
        _tensor(capsule).device = device
        if is_copy and is_versioned(max_version):
            _VersionedTensor.from_address(_address(capsule, b"dltensor_versioned")).flags |= _IS_COPIED
        return capsule
