"""Cholesky and LU factors and triangular solves, by cuSOLVER and cuBLAS.

Both libraries are column-major, so they see the transpose of each matrix.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from ctypes import byref, c_int, c_void_p
from typing import Any

from gradix.backend import Call
from gradix_cuda.driver import Memory, Stream
from gradix_cuda.libraries.matmul import host_scalar
from gradix_cuda.libraries.routine import Libraries, Routine, blocks_for
from gradix_cuda.libraries.vendor import c_ints

LOWER, UPPER = 0, 1  # cublasFillMode_t
_RIGHT = 1  # cublasSideMode_t
_LETTERS = {"float32": "S", "float64": "D", "complex64": "C", "complex128": "Z"}
_ROWS_FOR_EACH_MATRIX = 128  # A batched kernel gives each matrix few threads, so large ones need to be many.


class MatrixRoutine(Routine):
    """The first operand is `count` matrices of `rows` by `columns`."""

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.dtype, (*batch, rows, columns), _ = self.arrays[0]
        self.count, self.rows, self.columns, _ = c_ints(call.routine, math.prod(batch), rows, columns, rows * columns)
        self.letter, self.stride = _LETTERS[self.dtype.name], rows * columns * self.dtype.itemsize

    @property
    def is_batched(self) -> bool:
        """Whether one call for all the matrices beats one for each."""
        return self.count > 1 and self.rows <= _ROWS_FOR_EACH_MATRIX * self.count

    def solver_workspace(self, libraries: Libraries, name: str, *arguments: Any, after: Any = ()) -> tuple[Memory, int]:
        """The workspace of a cuSOLVER function, and its length in elements."""
        cusolver, length = libraries.cusolver, c_int()
        cusolver.call(f"{name}_bufferSize", cusolver.handle, *arguments, byref(length), *after)
        return libraries.workspace(length.value * self.dtype.itemsize), length.value


class Cholesky(MatrixRoutine):
    """The upper factor of the transpose is the transpose of the lower factor."""

    capturable = False  # cuSOLVER has been seen to work in a graph, but not in a while node.

    def temporaries(self) -> list[int]:
        return [4 * self.count, 8 * self.count]

    def prepare(self, libraries: Libraries) -> Callable[..., None]:
        cusolver, x, n, name = libraries.cusolver, self.arrays[0], self.rows, f"{self.letter}potrf"
        workspace, length = self.solver_workspace(libraries, name, UPPER, n, None, n)
        tabulate, finish = libraries.tabulator(self.count, self.stride), libraries.kernel("layout", "finish_cholesky")
        parts = 2 if self.dtype.kind == "c" else 1

        def queue(stream: Stream, source: int, factors: int, failures: int, table: int) -> None:
            libraries.driver.copy(factors, source, x.nbytes, stream)
            if self.is_batched:
                tabulate(stream, table, factors)
                cusolver.queue(stream, f"{name}Batched", UPPER, n, c_void_p(table), n, c_void_p(failures), self.count)
            else:
                for k in range(self.count):
                    matrix, failure = c_void_p(factors + k * self.stride), c_void_p(failures + 4 * k)
                    cusolver.queue(stream, name, UPPER, n, matrix, n, c_void_p(workspace.ptr), length, failure)
            finish(stream, blocks_for(x.size), factors, failures, self.count, n, parts, self.dtype.itemsize // parts)

        return queue


class Lu(MatrixRoutine):
    """Pivoting is by rows, so the matrices really have to be transposed."""

    capturable = False

    def temporaries(self) -> list[int]:
        return [self.arrays[0].nbytes, 4 * self.count * self.rows, 4 * self.count, 8 * self.count]

    def prepare(self, libraries: Libraries) -> Callable[..., None]:
        count, m, n = self.count, self.rows, self.columns
        factor = self._all_at_once(libraries) if self.is_batched and m == n else self._one_by_one(libraries)
        to_columns, to_rows = (libraries.transposer(self.dtype, count, *shape) for shape in ((m, n), (n, m)))
        apply_pivots = libraries.kernel("layout", "apply_pivots")

        def queue(stream: Stream, x: int, factors: int, order: int, work: int, pivots: int, *others: int) -> None:
            to_columns(stream, work, x)
            factor(stream, work, pivots, *others)
            to_rows(stream, factors, work)
            apply_pivots(stream, blocks_for(count), order, pivots, count, m, min(m, n))

        return queue

    def _all_at_once(self, libraries: Libraries) -> Callable[..., None]:
        cublas, n, tabulate = libraries.cublas, self.rows, libraries.tabulator(self.count, self.stride)

        def factor(stream: Stream, work: int, pivots: int, failures: int, table: int) -> None:
            tabulate(stream, table, work)
            arguments = n, c_void_p(table), n, c_void_p(pivots), c_void_p(failures), self.count
            cublas.queue(stream, f"{self.letter}getrfBatched", *arguments)

        return factor

    def _one_by_one(self, libraries: Libraries) -> Callable[..., None]:
        m, n, name = self.rows, self.columns, f"{self.letter}getrf"
        workspace, _ = self.solver_workspace(libraries, name, m, n, None, m)

        def factor(stream: Stream, work: int, pivots: int, failures: int, table: int) -> None:
            for k in range(self.count):
                matrix, swaps = c_void_p(work + k * self.stride), c_void_p(pivots + 4 * k * min(m, n))
                arguments = m, n, matrix, m, c_void_p(workspace.ptr), swaps, c_void_p(failures)
                libraries.cusolver.queue(stream, name, *arguments)

        return factor


class TriangularSolve(MatrixRoutine):
    """a x = b is x' a' = b', in which the matrix is on the right and has the other triangle."""

    def temporaries(self) -> list[int]:
        return [8 * self.count] * 2

    def prepare(self, libraries: Libraries) -> Callable[..., None]:
        cublas, b, n, options = libraries.cublas, self.arrays[1], self.rows, self.parameters
        (width,), stride = c_ints("a triangular solve", b.shape[-1]), b.nbytes // self.count
        flags = _RIGHT, UPPER if options["lower"] else LOWER, int(options["transposed"]), int(options["unit_diagonal"])
        leading = *flags, width, n, host_scalar(1, self.dtype)
        list_a, list_x = libraries.tabulator(self.count, self.stride), libraries.tabulator(self.count, stride)

        def queue(stream: Stream, a: int, source: int, x: int, a_table: int, x_table: int) -> None:
            libraries.driver.copy(x, source, b.nbytes, stream)
            if self.is_batched:
                list_a(stream, a_table, a)
                list_x(stream, x_table, x)
                tables = c_void_p(a_table), n, c_void_p(x_table), width
                cublas.queue(stream, f"{self.letter}trsmBatched", *leading, *tables, self.count)
            else:
                for k in range(self.count):
                    matrices = c_void_p(a + k * self.stride), n, c_void_p(x + k * stride), width
                    cublas.queue(stream, f"{self.letter}trsm_v2", *leading, *matrices)

        return queue
