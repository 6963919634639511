"""Exchanging arrays with other libraries through DLPack, in shared memory where possible."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradix._base import dlpack, dtypes
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._jit.devices import on_default_device, on_device
from gradix._jit.placement import Placement, default_backend, default_backend_if_any
from gradix._tracing.array import Array, ConcreteArray, from_numpy
from gradix.backend.placed import Placed
from gradix.backend.plugins import get_backend

_HOST_READABLE = (dlpack.HOST[0], 3, 11)  # The CPU's memory, and that which CUDA or ROCm has pinned.


def _placed(x: Array) -> Placed | None:
    """The buffer of an array whose memory is not the host's."""
    buffer = x.buffer if type(x) is ConcreteArray else None
    return buffer if type(buffer) is Placed and not buffer.backend.on_host else None


def _on_its_device(x: Array) -> Any | None:
    if type(x) is ConcreteArray and type(x.buffer) is np.ndarray and default_backend_if_any():
        x = Placement(get_backend(), committed=False).put(x)  # A small value may not yet have reached its device.
    placed = _placed(x)
    if placed is None or placed.stacking is not None or x.dtype is dtypes.KEY:
        return None
    return placed.backend.to_dlpack(placed.storage)


def exported_device(self: Array) -> tuple[int, int]:
    """The type and number, in DLPack's codes, of the device whose memory `__dlpack__` gives."""
    tensor = _on_its_device(self)
    return dlpack.HOST if tensor is None else tensor.__dlpack_device__()


def export(
    self: Array,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule that shares the array's memory and marks it as read-only.

    A consumer from before DLPack 1.0 cannot be told that, so it gets a copy.
    """
    tensor = None if dl_device == dlpack.HOST else _on_its_device(self)
    if tensor is not None:
        return tensor.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)
    if dl_device not in (None, dlpack.HOST) or stream is not None:
        asked = f"device {dl_device} and stream {stream}"
        raise BufferError(located(f"DLPack can export this array only to the host, with no stream, but got {asked}."))
    value = self.known_value("DLPack").view()
    value.flags.writeable = False
    is_versioned = dlpack.is_versioned(max_version)
    if copy is False and (_placed(self) or not is_versioned):
        why = "its back end cannot share device memory" if is_versioned else "the consumer cannot keep it read-only"
        raise BufferError(located(f"Exporting this array through DLPack needs a copy, as {why}, but `copy` is False."))
    if not is_versioned:
        return dlpack.to_capsule(value.copy())
    return dlpack.to_capsule(value, max_version=max_version, copy=copy)


def from_dlpack(external_array: Any, /, device: Any = None, copy: bool | None = None) -> Array:
    """The array of another library, in the same memory if that is row-major, aligned and of a canonical dtype.

    Do not change that memory afterwards, or pass `copy=True`. With `copy=False`, a need to copy raises ValueError.
    """
    if not (hasattr(external_array, "__dlpack__") and hasattr(external_array, "__dlpack_device__")):
        kind = type(external_array).__name__
        raise TypeError(located(f"from_dlpack needs an array with `__dlpack__` and `__dlpack_device__`, got a {kind}."))
    if external_array.__dlpack_device__()[0] in _HOST_READABLE:
        x, is_shared = _from_host(_host_view(external_array), copy)
    else:
        x, is_shared = _from_device(external_array, copy)
    if device is None and _placed(x):
        return x
    result = on_default_device(x) if device is None else on_device(x, device)
    if copy is False and not (is_shared and _memory(result) is _memory(x)):
        needs = "row-major, aligned, on the target device, and of 64 bits only in 64-bit mode"
        raise ValueError(located(f"from_dlpack needs a copy unless an array is {needs}, but `copy` is False."))
    return result


def _memory(x: Array) -> Any:
    return x.buffer.storage if type(x.buffer) is Placed else x.buffer


def _host_view(tensor: Any) -> np.ndarray:
    if isinstance(tensor, np.ndarray):  # NumPy's own export refuses bfloat16, float8 and some strides.
        return tensor.view()
    return dlpack.from_capsule(dlpack.request(tensor))


def _from_host(value: np.ndarray, copy: bool | None) -> tuple[Array, bool]:
    is_canonical = value.dtype in dtypes.NUMBER_OR_BOOL and dtypes.canonicalize(value.dtype) == value.dtype
    if copy or not (is_canonical and type(value) is np.ndarray and value.flags.c_contiguous and value.flags.aligned):
        return from_numpy(value), False
    return ConcreteArray(ArrayType(value.shape, value.dtype), value), True


def _from_device(tensor: Any, copy: bool | None) -> tuple[Array, bool]:
    backend = default_backend()
    if not copy and (adopted := backend.from_dlpack(tensor)):
        aval, storage = adopted
        if dtypes.canonicalize(aval.dtype) == aval.dtype:
            return ConcreteArray(aval, Placed(aval, backend, storage, committed=True)), True
    try:
        capsule = tensor.__dlpack__(max_version=dlpack.VERSION, dl_device=dlpack.HOST, copy=True)
    except (BufferError, TypeError, ValueError, NotImplementedError) as error:
        problem = f"from_dlpack cannot read memory on the DLPack device {tensor.__dlpack_device__()}"
        raise BufferError(
            located(f"{problem}, and the array's library did not copy it. Move it to the CPU.")
        ) from error
    return _from_host(dlpack.from_capsule(capsule), None)[0], False


def is_supported_dtype(dtype: Any) -> bool:
    """Whether arrays of this dtype can be exchanged: every number and bool dtype of gradix can."""
    if dtype is None:
        raise TypeError(located("is_supported_dtype needs a dtype, but got None."))
    return dtype is not dtypes.KEY and np.dtype(dtype) in dtypes.NUMBER_OR_BOOL
