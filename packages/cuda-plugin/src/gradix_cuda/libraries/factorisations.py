"""QR, Hermitian eigenvalues and singular values, by cuSOLVER."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from ctypes import c_void_p

from gradix_cuda.driver import Stream
from gradix_cuda.libraries.linalg import LOWER, UPPER, MatrixRoutine
from gradix_cuda.libraries.routine import Libraries, blocks_for

_JACOBI_LIMIT = 32  # The batched solver is meant for matrices no larger.
_JACOBI_BATCH = 1 << 15  # Its workspace has a thousand elements for each matrix, and is counted in a C int.
_BOTH_TRIANGLES = 2


class _Factorisation(MatrixRoutine):
    """It works on a column-major copy of the first operand, and has a status for each matrix."""

    capturable = False

    def temporaries(self) -> list[int]:
        return [self.arrays[0].nbytes, 4 * self.count]

    def name(self, real: str, complex: str) -> str:
        return self.letter + (complex if self.dtype.kind == "c" else real)

    def transposers(self, libraries: Libraries) -> list[Callable[..., None]]:
        """To column-major, and back."""
        shapes = (self.rows, self.columns), (self.columns, self.rows)
        return [libraries.transposer(self.dtype, self.count, *shape) for shape in shapes]

    def each(self, *stacks: tuple[int, int], step: int = 1) -> list[list[c_void_p]]:
        """For each matrix, its place in each of some arrays, which are given by address and size in bytes."""
        chosen = range(0, self.count, step)
        return [[c_void_p(start + k * size // self.count) for start, size in stacks] for k in chosen]


class Householder(_Factorisation):
    def prepare(self, libraries: Libraries) -> Callable[..., None]:
        m, n, name, (x, _, t) = self.rows, self.columns, f"{self.letter}geqrf", self.arrays
        workspace, length = self.solver_workspace(libraries, name, m, n, None, m)
        to_columns, to_rows = self.transposers(libraries)

        def queue(stream: Stream, source: int, packed: int, taus: int, work: int, status: int) -> None:
            to_columns(stream, work, source)
            for matrix, tau in self.each((work, x.nbytes), (taus, t.nbytes)):
                arguments = m, n, matrix, m, tau, c_void_p(workspace.ptr), length, c_void_p(status)
                libraries.cusolver.queue(stream, name, *arguments)
            to_rows(stream, packed, work)

        return queue


class HouseholderProduct(_Factorisation):
    def prepare(self, libraries: Libraries) -> Callable[..., None]:
        name, (x, t, _) = self.name("orgqr", "ungqr"), self.arrays
        sizes = self.rows, self.columns, t.shape[-1]
        workspace, length = self.solver_workspace(libraries, name, *sizes, None, self.rows, None)
        to_columns, to_rows = self.transposers(libraries)

        def queue(stream: Stream, source: int, taus: int, product: int, work: int, status: int) -> None:
            to_columns(stream, work, source)
            for matrix, tau in self.each((work, x.nbytes), (taus, t.nbytes)):
                arguments = *sizes, matrix, self.rows, tau, c_void_p(workspace.ptr), length, c_void_p(status)
                libraries.cusolver.queue(stream, name, *arguments)
            to_rows(stream, product, work)

        return queue


class _Iterative(_Factorisation):
    """All the results for a matrix are NaN if it is not finite, or if the solver does not converge."""

    blocks = True

    def temporaries(self) -> list[int]:
        return [*super().temporaries(), 8 * self.count]

    def guarded(
        self, libraries: Libraries, solve: Callable[..., None], transposes: bool, read: int
    ) -> Callable[..., None]:
        """`solve(stream, results, work, statuses, *others)` meets only finite numbers in the triangles it reads."""
        x, *outputs = self.arrays
        screen, poison = (libraries.kernel("layout", name) for name in ("screen", "poison"))
        to_columns, clear = self.transposers(libraries)[0], libraries.tabulator(self.count, stride=0)
        width = outputs[0].dtype.itemsize  # Of a real number.

        def queue(stream: Stream, source: int, *addresses: int) -> None:
            results, (work, statuses, flags, *others) = addresses[: len(outputs)], addresses[len(outputs) :]
            if transposes:
                to_columns(stream, work, source)
            else:
                libraries.driver.copy(work, source, x.nbytes, stream)
            clear(stream, flags, 0)
            size, parts = self.stride // width, x.dtype.itemsize // width
            screen(stream, blocks_for(self.count * size), work, self.count, size, width, flags, self.rows, parts, read)
            solve(stream, results, work, statuses, *others)
            for address, output in zip(results, outputs, strict=True):
                size = output.nbytes // width // self.count
                poison(stream, blocks_for(self.count * size), address, self.count, size, width, flags, statuses)

        return queue


class Eigh(_Iterative):
    def prepare(self, libraries: Libraries) -> Callable[..., None]:
        cusolver, n, (x, w, *_) = libraries.cusolver, self.rows, self.arrays
        triangle = LOWER if self.parameters["lower"] else UPPER
        leading, to_rows = (int(self.parameters["vectors"]), triangle, n), self.transposers(libraries)[1]
        is_batched = self.count > 1 and n <= _JACOBI_LIMIT
        name = self.name("syevjBatched", "heevjBatched") if is_batched else self.name("syevd", "heevd")
        step = _JACOBI_BATCH if is_batched else 1
        counts = [min(step, self.count - first) for first in range(0, self.count, step)]
        trailing = [(cusolver.jacobi_options, count) if is_batched else () for count in counts]
        workspace, length = self.solver_workspace(libraries, name, *leading, None, n, None, after=trailing[0])

        def solve(stream: Stream, results: Sequence[int], work: int, statuses: int) -> None:
            places = self.each((work, x.nbytes), (results[0], w.nbytes), (statuses, 4 * self.count), step=step)
            for (matrix, values, status), after in zip(places, trailing, strict=True):
                arguments = matrix, n, values, c_void_p(workspace.ptr), length, status
                cusolver.queue(stream, name, *leading, *arguments, *after)
            for vectors in results[1:]:
                to_rows(stream, vectors, work)

        return self.guarded(libraries, solve, True, triangle)


class Svd(_Iterative):
    """cuSOLVER takes no wide matrix, but it sees a row-major one as tall; U and Vᴴ then trade places."""

    def temporaries(self) -> list[int]:
        return super().temporaries() + [basis.nbytes for basis in self.arrays[2:] if self.rows >= self.columns]

    def prepare(self, libraries: Libraries) -> Callable[..., None]:
        (x, s, *bases), name, is_tall = self.arrays, f"{self.letter}gesvd", self.rows >= self.columns
        m, n = max(self.rows, self.columns), min(self.rows, self.columns)
        job = ord("N" if not bases else "A" if self.parameters["full_matrices"] else "S")
        workspace, length = self.solver_workspace(libraries, name, m, n)
        to_rows = [libraries.transposer(x.dtype, self.count, *basis.shape[:-3:-1]) for basis in bases]

        def solve(stream: Stream, results: Sequence[int], work: int, statuses: int, *column_major: int) -> None:
            stacks = list(zip(column_major or results[1:], [basis.nbytes for basis in bases], strict=True))
            stacks = (stacks if is_tall else stacks[::-1]) or [(0, 0)] * 2
            given = (work, x.nbytes), (results[0], s.nbytes), (statuses, 4 * self.count)
            for matrix, values, status, u, vh in self.each(*given, *stacks):
                arguments = matrix, m, values, u, m, vh, n, c_void_p(workspace.ptr), length, None, status
                libraries.cusolver.queue(stream, name, job, job, m, n, *arguments)
            for transpose, target, source in zip(to_rows, results[1:], column_major):
                transpose(stream, target, source)

        return self.guarded(libraries, solve, is_tall, _BOTH_TRIANGLES)
