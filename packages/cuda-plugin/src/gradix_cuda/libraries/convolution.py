"""Convolution and both its gradients, by cuDNN's descriptor interface with channels last.

gradix lays a kernel out as [*window, inputs, outputs] and cuDNN as [outputs, *window, inputs], so it is transposed.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Collection, Mapping, Sequence
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from typing import Any, ClassVar, TypeAlias

import ml_dtypes
import numpy as np

from gradix.backend import ArrayType
from gradix_cuda.driver import Stream
from gradix_cuda.libraries.matmul import host_scalar
from gradix_cuda.libraries.routine import Array, Libraries, Routine
from gradix_cuda.libraries.vendor import Cudnn, LibraryError, c_ints

Shaped: TypeAlias = Array | ArrayType

_FLOAT = 0
# cudnnDataType_t. With channels last, cuDNN cannot be relied on for float64, which becomes a sum of products instead.
DATA_TYPES: dict[np.dtype[Any], int] = {
    np.dtype(np.float16): 2,
    np.dtype(ml_dtypes.bfloat16): 9,
    np.dtype(np.float32): _FLOAT,
}
_CHANNELS_LAST = 1  # cudnnTensorFormat_t
_CROSS_CORRELATION = 1  # cudnnConvolutionMode_t
_TENSOR_CORES, _FMA_ONLY = 1, 3  # cudnnMathType_t
_MOST_ALGORITHMS = 8
_MODEST_WORKSPACE = 1 << 30


class _Choice(ctypes.Structure):  # cudnnConvolutionFwdAlgoPerf_t, and likewise for the gradients.
    _fields_ = (
        ("algorithm", c_int),
        ("status", c_int),
        ("time", c_float),
        ("memory", c_size_t),
        ("is_deterministic", c_int),
        ("math_type", c_int),
        ("reserved", c_int * 3),
    )


def _int_array(numbers: Sequence[int]) -> Any:
    return (c_int * len(numbers))(*c_ints("a convolution", *numbers))


def _two_or_more(spatial: Sequence[int], filler: int = 1) -> tuple[int, ...]:
    """cuDNN has no convolution along a single axis."""
    return (filler,) * (2 - len(spatial)) + tuple(spatial)


class _Plan:
    """The descriptors and the algorithm of one convolution."""

    def __init__(
        self, libraries: Libraries, routine: type[_Convolution], arrays: Sequence[Shaped], given: Mapping[str, Any]
    ) -> None:
        self.cudnn: Cudnn = libraries.cudnn
        self.name, dtype = routine.name, arrays[0].dtype
        self.first, self.second, self.result = (
            self._filter(x) if position == routine.kernel_position else self._tensor(x)
            for position, x in enumerate(arrays)
        )
        self.geometry = self._geometry(given, dtype)
        self.algorithm, self.workspace_bytes = self._choose(routine.transforming if given["full_precision"] else ())
        self.one, self.zero = host_scalar(1, dtype), host_scalar(0, dtype)

    def _descriptor(self, kind: str, setter: str, *fields: Any) -> c_void_p:
        descriptor = self.cudnn.create(f"Create{kind}Descriptor")
        self.cudnn.destroy_with(self, f"Destroy{kind}Descriptor", descriptor)
        self.cudnn.call(setter, descriptor, *fields)
        return descriptor

    def _tensor(self, x: Shaped) -> c_void_p:
        c_ints("a convolution", x.size)
        sizes = _int_array((x.shape[0], x.shape[-1], *_two_or_more(x.shape[1:-1])))
        return self._descriptor(
            "Tensor", "SetTensorNdDescriptorEx", _CHANNELS_LAST, DATA_TYPES[x.dtype], len(sizes), sizes
        )

    def _filter(self, w: Shaped) -> c_void_p:
        sizes = _int_array((w.shape[-1], w.shape[-2], *_two_or_more(w.shape[:-2])))
        return self._descriptor(
            "Filter", "SetFilterNdDescriptor", DATA_TYPES[w.dtype], _CHANNELS_LAST, len(sizes), sizes
        )

    def _geometry(self, given: Mapping[str, Any], dtype: np.dtype[Any]) -> c_void_p:
        fields = _two_or_more(given["padding"], 0), _two_or_more(given["strides"]), _two_or_more(given["dilation"])
        arguments = len(fields[0]), *map(_int_array, fields), _CROSS_CORRELATION, _FLOAT
        descriptor = self._descriptor("Convolution", "SetConvolutionNdDescriptor", *arguments)
        forbids_tf32 = dtype == np.float32 and given["full_precision"]
        self.cudnn.call("SetConvolutionGroupCount", descriptor, given["groups"])
        self.cudnn.call("SetConvolutionMathType", descriptor, _FMA_ONLY if forbids_tf32 else _TENSOR_CORES)
        return descriptor

    def _choose(self, avoided: Collection[int]) -> tuple[int, int]:
        """The algorithm that cuDNN expects to be fastest, of those with repeatable results and a modest workspace."""
        problem = self.cudnn.handle, self.first, self.second, self.geometry, self.result
        choices, count, size = (_Choice * _MOST_ALGORITHMS)(), c_int(), c_size_t()
        self.cudnn.call(f"GetConvolution{self.name}Algorithm_v7", *problem, len(choices), byref(count), choices)
        usable = [choice for choice in choices[: count.value] if not choice.status]
        usable.sort(key=lambda c: (c.algorithm in avoided, c.memory > _MODEST_WORKSPACE, not c.is_deterministic))
        for choice in usable:
            try:  # The heuristic may have had another math type in mind.
                self.cudnn.call(f"GetConvolution{self.name}WorkspaceSize", *problem, choice.algorithm, byref(size))
            except LibraryError:
                continue
            return choice.algorithm, size.value
        raise LibraryError("cuDNN has no algorithm for this convolution.")

    def queue(self, stream: Stream, workspace: int, first: int, second: int, result: int) -> None:
        self.cudnn.queue(
            stream, f"Convolution{self.name}", self.one, self.first, c_void_p(first), self.second, c_void_p(second),
            self.geometry, self.algorithm, c_void_p(workspace), c_size_t(self.workspace_bytes),
            self.zero, self.result, c_void_p(result),
        )  # fmt: skip


class _Convolution(Routine):
    """cuDNN's three functions take their operands in the same order as the three primitives."""

    name: ClassVar[str]
    kernel_position: ClassVar[int]  # Among the two operands and the result.
    transforming: ClassVar[tuple[int, ...]]  # The algorithms by Fourier or Winograd transforms, which lose digits.

    def temporaries(self) -> list[int]:
        return [self.arrays[self.kernel_position].nbytes]

    def prepare(self, libraries: Libraries) -> Callable[..., None]:
        plan, position = _Plan(libraries, type(self), self.arrays, self.parameters), self.kernel_position
        workspace = libraries.workspace(plan.workspace_bytes)
        w, is_result = self.arrays[position], position == 2
        shape = w.size // w.shape[-1], w.shape[-1]
        transpose = libraries.transposer(w.dtype, 1, *(shape[::-1] if is_result else shape))

        def queue(stream: Stream, *addresses: int) -> None:
            *arrays, transposed = addresses
            kernel, arrays[position] = arrays[position], transposed
            if not is_result:
                transpose(stream, transposed, kernel)
            plan.queue(stream, workspace.ptr, *arrays)
            if is_result:
                transpose(stream, kernel, transposed)

        return queue


class Forward(_Convolution):
    name, kernel_position, transforming = "Forward", 1, (4, 5, 6, 7)


class BackwardData(_Convolution):
    name, kernel_position, transforming = "BackwardData", 0, (2, 3, 4, 5)


class BackwardFilter(_Convolution):
    name, kernel_position, transforming = "BackwardFilter", 2, (2, 4, 5, 6)


ROUTINES: dict[str, type[_Convolution]] = {
    "conv": Forward,
    "conv_input_grad": BackwardData,
    "conv_kernel_grad": BackwardFilter,
}


def refusal(libraries: Libraries, name: str, given: Mapping[str, Any], arrays: Sequence[ArrayType]) -> str | None:
    """Why cuDNN cannot run a convolution with these operands and this result, or None if it can."""
    with libraries.gpu.lock:
        libraries.driver.activate()
        try:
            _Plan(libraries, ROUTINES[name], arrays, given)
        except LibraryError as error:
            return str(error)
    return None
