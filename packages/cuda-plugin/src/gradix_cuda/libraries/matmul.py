"""Matrix products, by cuBLAS."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import c_int64, c_void_p
from typing import Any

import ml_dtypes
import numpy as np

from gradix_cuda.driver import Stream
from gradix_cuda.libraries.routine import Array, Libraries, Routine
from gradix_cuda.libraries.vendor import c_ints

DATA_TYPES: dict[np.dtype[Any], int] = {  # cudaDataType
    np.dtype(np.float16): 2,
    np.dtype(ml_dtypes.bfloat16): 14,
    np.dtype(np.float32): 0,
    np.dtype(np.float64): 1,
    np.dtype(np.complex64): 4,
    np.dtype(np.complex128): 5,
}
AS_IT_IS, TRANSPOSED = 0, 1  # cublasOperation_t
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77  # cublasComputeType_t
_DEFAULT_ALGORITHM = -1


def host_scalar(value: float, dtype: np.dtype[Any]) -> Any:
    """A pointer to a factor for arrays of this dtype. It keeps the number alive."""
    return np.array(value, np.float32 if dtype.itemsize == 2 else dtype).ctypes.data_as(c_void_p)


def _column_major(x: Array) -> tuple[int, int]:
    """The operation and the leading dimension that give cuBLAS the transpose of each matrix."""
    (_, _, columns), (_, down, across) = x.shape, x.strides
    return (AS_IT_IS, down) if across == 1 and down >= columns else (TRANSPOSED, across)


class Matmul(Routine):
    """cuBLAS is column-major, so for c = a b it is asked for c' = b' a'."""

    def _compute_type(self) -> int:
        dtype = self.arrays[0].dtype
        if dtype in (np.float64, np.complex128):
            return _COMPUTE_64F
        return _COMPUTE_32F if dtype.itemsize == 2 or self.parameters["full_precision"] else _COMPUTE_TF32

    def prepare(self, libraries: Libraries) -> Callable[..., None]:
        cublas, (a, b, c), compute = libraries.cublas, self.arrays, self._compute_type()
        (a_operation, a_lead), (b_operation, b_lead), (_, c_lead) = map(_column_major, self.arrays)
        batch, m, k, n, *_ = c_ints("a matrix product", *a.shape, b.shape[2], a_lead, b_lead, c_lead)
        one, zero = host_scalar(1, c.dtype), host_scalar(0, c.dtype)
        a_layout, b_layout, c_layout = (
            (DATA_TYPES[x.dtype], lead, c_int64(x.strides[0])) for x, lead in ((a, a_lead), (b, b_lead), (c, c_lead))
        )

        def queue(stream: Stream, a_at: int, b_at: int, c_at: int) -> None:
            cublas.queue(
                stream, "GemmStridedBatchedEx", b_operation, a_operation, n, m, k,
                one, c_void_p(b_at), *b_layout, c_void_p(a_at), *a_layout,
                zero, c_void_p(c_at), *c_layout, batch, compute, _DEFAULT_ALGORITHM,
            )  # fmt: skip

        return queue
