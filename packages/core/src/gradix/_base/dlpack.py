"""DLPack on the host. NumPy owns the memory and the protocol; this adds the float formats that it refuses.

They travel through NumPy as unsigned integers of the same width, and only the capsule's type code is rewritten.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.dtypes import DType
from gradix._base.source import located

HOST = (1, 0)  # The device type `kDLCPU`, and its number.
VERSION = (1, 1)  # The first with codes for float8.
_UNSIGNED = 1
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
    """An array over the capsule's memory, which it keeps alive."""
    tensor = _tensor(capsule)
    code, dtype = tensor.code, _DTYPES.get((tensor.code, tensor.bits))
    if dtype is None or tensor.lanes != 1:
        found = f"type code {code} with {tensor.bits} bits and {tensor.lanes} lanes"
        raise TypeError(located(f"from_dlpack has no dtype for DLPack's {found}. Convert the array to float32 first."))
    tensor.code = _UNSIGNED if dtype in _NARROW_CODES else code
    value = np.from_dlpack(_Producer(capsule))
    tensor.code = code  # The producer's deleter sees what the producer wrote.
    return value.view(dtype)
