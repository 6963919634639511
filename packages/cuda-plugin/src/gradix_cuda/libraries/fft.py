"""Fourier transforms, by cuFFT."""

from __future__ import annotations

import math
from collections.abc import Callable
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p

from gradix_cuda.driver import Stream
from gradix_cuda.libraries.matmul import DATA_TYPES
from gradix_cuda.libraries.routine import Libraries, Routine, blocks_for

MOST_AXES = 3
_FORWARD, _INVERSE = -1, 1


class Fft(Routine):
    @property
    def _gives_real(self) -> bool:
        return self.parameters["real"] and self.parameters["inverse"]

    def temporaries(self) -> list[int]:
        return [self.arrays[0].nbytes] if self._gives_real else []

    def prepare(self, libraries: Libraries) -> Callable[..., None]:
        cufft, (x, y), lengths = libraries.cufft, self.arrays, self.parameters["lengths"]
        count, plan, size = math.prod(x.shape[: -len(lengths)]), c_int(), c_size_t()
        given, wanted = ((None, c_int64(1), c_int64(1), DATA_TYPES[side.dtype]) for side in (x, y))  # Both are dense.
        shape, working = (c_int64 * len(lengths))(*lengths), DATA_TYPES[(x if self._gives_real else y).dtype]
        cufft.call("Create", byref(plan))
        cufft.call("SetAutoAllocation", plan, 0)
        cufft.call("XtMakePlanMany", plan, len(lengths), shape, *given, *wanted, c_int64(count), byref(size), working)
        workspace, symmetrise = libraries.workspace(size.value), libraries.kernel("layout", "symmetrise")
        direction, padded = _INVERSE if self.parameters["inverse"] else _FORWARD, (1, 1, *lengths)[-MOST_AXES:]

        def queue(stream: Stream, source: int, target: int, *copy: int) -> None:
            if copy:  # cuFFT overwrites a half spectrum, and is undefined unless that is Hermitian.
                symmetrise(stream, blocks_for(x.size), *copy, source, x.size, *padded, y.dtype.itemsize)
            cufft.call("SetStream", plan, c_void_p(stream))
            cufft.call("SetWorkArea", plan, c_void_p(workspace.ptr))
            cufft.call("XtExec", plan, c_void_p(*copy or [source]), c_void_p(target), direction)

        cufft.destroy_with(queue, "Destroy", plan)
        return queue
