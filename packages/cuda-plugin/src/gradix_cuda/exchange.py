"""Sharing device memory with other libraries through DLPack.

Whoever receives an array names a stream, and the other side makes that stream wait for the array's value.
"""

from __future__ import annotations

import math
from typing import Any

from gradix.backend import dlpack, located
from gradix_cuda.gpu import BorrowedArray, DeviceArray, Gpu

_CUDA = 2  # The device type `kDLCUDA`.
_UNORDERED, _LEGACY_STREAM = -1, 1  # DLPack's numbers for the default streams, 1 and 2, are also the driver's.
_ALIGNMENT = 16  # The widest access of a kernel, and what the libraries are promised.


class _Loan:
    """Lives for as long as one side refers to the other's memory."""

    def __init__(self, ptr: int) -> None:
        self.ptr = ptr


class Exporter:
    def __init__(self, gpu: Gpu, array: DeviceArray) -> None:
        self._gpu, self._array = gpu, array

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self._gpu.driver.ordinal

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        gpu, array, device = self._gpu, self._array, self.__dlpack_device__()
        is_copy = bool(copy) or not dlpack.is_versioned(max_version)
        _check_request(stream, dl_device, device, is_copy and copy is False)
        gpu.check([array])
        with gpu.lock:
            gpu.driver.activate()
            array = gpu.copy(array, array.call) if is_copy else array
            if stream != _UNORDERED:
                gpu.driver.order(gpu.driver.stream, stream or _LEGACY_STREAM)
        gpu.keep(array, array.nbytes, beyond=(loan := _Loan(array.address)))
        tensor = dlpack.DeviceTensor(array.address, array.shape, array.dtype, loan)
        return tensor.to_capsule(device, max_version, is_copy)


def _check_request(stream: Any, device: Any, own: tuple[int, int], needs_forbidden_copy: bool) -> None:
    if stream is not None and (type(stream) is not int or stream < _UNORDERED):
        raise ValueError(located(f"__dlpack__ needs None, -1 or the number of a CUDA stream, but got {stream!r}."))
    if device is not None and tuple(device) != own:
        raise BufferError(located(f"DLPack can export this array only to its own GPU or the host, but got {device}."))
    if needs_forbidden_copy:
        problem = "Exporting this array through DLPack needs a copy, as the consumer cannot keep it read-only"
        raise BufferError(located(f"{problem}, but `copy` is False."))


def borrow(gpu: Gpu, producer: Any) -> BorrowedArray | None:
    """None unless kernels can read the producer's array where it lies."""
    if tuple(producer.__dlpack_device__()) != (_CUDA, gpu.driver.ordinal):
        return None
    tensor = dlpack.DeviceTensor.from_capsule(dlpack.request(producer, stream=gpu.driver.stream))
    if tensor is None or tensor.address % _ALIGNMENT:
        return None
    size = math.prod(tensor.shape) * tensor.dtype.itemsize
    gpu.keep(tensor.owner, size, beyond=(loan := _Loan(tensor.address)))
    return BorrowedArray(loan, tensor.shape, tensor.dtype, size, call=0)
