"""Matrix products, by cuBLAS, or with a bias by cuBLASLt."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import byref, c_int, c_int64, c_size_t, c_uint64, c_void_p, sizeof
from typing import Any

import ml_dtypes
import numpy as np

from gradix_cuda.driver import Stream
from gradix_cuda.libraries.routine import Array, Libraries, Routine, blocks_for
from gradix_cuda.libraries.vendor import BLAS_WORKSPACE, LibraryError, c_ints

DATA_TYPES: dict[np.dtype[Any], int] = {  # cudaDataType
    np.dtype(np.float16): 2,
    np.dtype(ml_dtypes.bfloat16): 14,
    np.dtype(np.float32): 0,
    np.dtype(np.float64): 1,
    np.dtype(np.complex64): 4,
    np.dtype(np.complex128): 5,
}
BIAS_DTYPES = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16), np.dtype(np.float32)
AS_IT_IS, TRANSPOSED = 0, 1  # cublasOperation_t
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77  # cublasComputeType_t
_DEFAULT_ALGORITHM = -1
_FIRST_OPERATION, _SECOND_OPERATION, _EPILOGUE, _BIAS_ADDRESS = 3, 4, 7, 8  # cublasLtMatmulDescAttributes_t
_ADD_BIAS = 4  # cublasLtEpilogue_t
_PREFERENCES = {  # By cublasLtMatmulPreferenceAttributes_t.
    1: c_uint64(BLAS_WORKSPACE),
    3: c_int(2),  # The parts of a split product are added up in the compute type.
    **dict.fromkeys(range(5, 9), c_int(16)),  # The alignment of each matrix.
}
_CHOICE_WORDS = 12  # The size of a cublasLtMatmulHeuristicResult_t, which starts with its algorithm.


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
        return self._plain(libraries, kept=0)

    def _plain(self, libraries: Libraries, kept: int) -> Callable[..., None]:
        """Adds the product to `kept` times the old contents of the result."""
        cublas, (a, b, *_, c), compute = libraries.cublas, self.arrays, self._compute_type()
        (a_operation, a_lead), (b_operation, b_lead), (_, c_lead) = map(_column_major, (a, b, c))
        batch, m, k, n, *_ = c_ints("a matrix product", *a.shape, b.shape[2], a_lead, b_lead, c_lead)
        one, factor = host_scalar(1, c.dtype), host_scalar(kept, c.dtype)
        a_layout, b_layout, c_layout = (
            (DATA_TYPES[x.dtype], lead, c_int64(x.strides[0])) for x, lead in ((a, a_lead), (b, b_lead), (c, c_lead))
        )

        def queue(stream: Stream, a_at: int, b_at: int, c_at: int) -> None:
            cublas.queue(
                stream, "GemmStridedBatchedEx", b_operation, a_operation, n, m, k,
                one, c_void_p(b_at), *b_layout, c_void_p(a_at), *a_layout,
                factor, c_void_p(c_at), *c_layout, batch, compute, _DEFAULT_ALGORITHM,
            )  # fmt: skip

        return queue


class BiasedMatmul(Matmul):
    """The row that is added to each row of c is a column for c', as the epilogue wants it."""

    def prepare(self, libraries: Libraries) -> Callable[..., None]:
        try:
            return _BiasedPlan(libraries, self.arrays, self._compute_type()).queue
        except LibraryError:
            return self._in_two_steps(libraries)

    def _in_two_steps(self, libraries: Libraries) -> Callable[..., None]:
        c, repeat, add = self.arrays[-1], libraries.kernel("layout", "repeat_row"), self._plain(libraries, kept=1)
        row, pitch = (count * c.dtype.itemsize // 2 for count in (c.shape[2], c.strides[1]))

        def queue(stream: Stream, a_at: int, b_at: int, bias_at: int, c_at: int) -> None:
            repeat(stream, blocks_for(c.nbytes // 2), c_at, bias_at, c.shape[1], row, pitch)
            add(stream, a_at, b_at, c_at)

        return queue


class _BiasedPlan:
    def __init__(self, libraries: Libraries, arrays: list[Array], compute: int) -> None:
        a, b, _, c = arrays
        self.lt, self.workspace = libraries.cublas_lt, libraries.workspace(BLAS_WORKSPACE)
        self.a, self.b, self.c = map(self._layout, (a, b, c))
        self.one, self.zero = host_scalar(1, c.dtype), host_scalar(0, c.dtype)
        self.product = self._create("MatmulDesc", compute, DATA_TYPES[np.dtype(np.float32)])
        self._set("MatmulDesc", self.product, _FIRST_OPERATION, c_int(_column_major(b)[0]))
        self._set("MatmulDesc", self.product, _SECOND_OPERATION, c_int(_column_major(a)[0]))
        self._set("MatmulDesc", self.product, _EPILOGUE, c_int(_ADD_BIAS))
        self.choice = self._choose()

    def _create(self, kind: str, *arguments: Any) -> c_void_p:
        created = self.lt.create(f"{kind}Create", *arguments)
        self.lt.destroy_with(self, f"{kind}Destroy", created)
        return created

    def _set(self, kind: str, target: c_void_p, attribute: int, value: Any) -> None:
        self.lt.call(f"{kind}SetAttribute", target, attribute, byref(value), c_size_t(sizeof(value)))

    def _layout(self, x: Array) -> c_void_p:
        (operation, lead), (_, rows, columns) = _column_major(x), x.shape
        stored = (columns, rows) if operation == AS_IT_IS else (rows, columns)
        return self._create("MatrixLayout", DATA_TYPES[x.dtype], *map(c_uint64, stored), c_int64(lead))

    def _choose(self) -> Any:
        preferences, choice, count = self._create("MatmulPreference"), (c_uint64 * _CHOICE_WORDS)(), c_int()
        for attribute, value in _PREFERENCES.items():
            self._set("MatmulPreference", preferences, attribute, value)
        # The heuristic takes the alignment of the bias from its address, which it does not read.
        self._set("MatmulDesc", self.product, _BIAS_ADDRESS, c_void_p(self.workspace.ptr + 16))
        problem = self.lt.handle, self.product, self.b, self.a, self.c, self.c
        self.lt.call("MatmulAlgoGetHeuristic", *problem, preferences, 1, choice, byref(count))
        if not count.value:
            raise LibraryError("cuBLASLt has no algorithm for this product with a bias.")
        return choice

    def queue(self, stream: Stream, a: int, b: int, bias: int, c: int) -> None:
        self._set("MatmulDesc", self.product, _BIAS_ADDRESS, c_void_p(bias))
        self.lt.call(
            "Matmul", self.lt.handle, self.product, self.one, c_void_p(b), self.b, c_void_p(a), self.a,
            self.zero, c_void_p(c), self.c, c_void_p(c), self.c,
            self.choice, c_void_p(self.workspace.ptr), c_size_t(BLAS_WORKSPACE), c_void_p(stream),
        )  # fmt: skip
