"""What routines are, and what they share on one GPU: library handles, workspace and helper kernels."""

from __future__ import annotations

import functools
import importlib.resources
import itertools
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from gradix.backend import Call, disk_cache
from gradix_cuda.driver import Grid, Memory, Stream
from gradix_cuda.gpu import Gpu, allocate
from gradix_cuda.libraries.vendor import Cublas, CublasLt, Cudnn, CudnnFrontend, Cufft, Cusolver, Nccl

# Queues a routine, given the address of each operand and then of each result, and that of its scratch memory.
Run: TypeAlias = Callable[[Stream, Sequence[int], int], None]
Launcher: TypeAlias = Callable[..., None]  # (stream, blocks, *words)

THREADS = 256  # In each block of every helper kernel.
_ALIGNMENT = 256


class Array(NamedTuple):
    """A view of a call, counted in elements of its own dtype even if that is complex."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Routine(ABC):
    """One call, apart from its addresses. It can be pickled."""

    capturable: ClassVar[bool] = True  # Whether it may run in a graph, even in the body of a while node.
    blocks: ClassVar[bool] = False  # Whether it waits for the GPU.

    def __init__(self, call: Call) -> None:
        self.parameters: dict[str, Any] = dict(call.parameters)
        del self.parameters["evaluate"]
        self.arrays = [
            Array(dtype, view.shape[:-1], tuple([stride // 2 for stride in view.strides[:-1]]))
            if dtype.kind == "c"
            else Array(dtype, view.shape, view.strides)
            for view, dtype in zip(call.operands + call.results, self.parameters.pop("dtypes"), strict=True)
        ]

    def temporaries(self) -> list[int]:
        """The sizes in bytes of the arrays that it needs while it runs."""
        return []

    @property
    def scratch_bytes(self) -> int:
        sizes = self.temporaries()
        return sum(map(_aligned, sizes)) + _ALIGNMENT if sizes else 0

    @abstractmethod
    def prepare(self, libraries: Libraries) -> Callable[..., None]:
        """A function of a stream and the addresses of the operands, the results and the temporaries."""


def _aligned(number: int) -> int:
    return -(-number // _ALIGNMENT) * _ALIGNMENT


def blocks_for(count: int) -> int:
    """Enough blocks for a thread to each of `count` items."""
    return -(-count // THREADS)


class Libraries:
    """Each library is loaded when a routine first needs it, so a missing one stops only the programs that use it.

    Whoever uses one holds the GPU's lock.
    """

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.driver = gpu, gpu.driver
        self._modules: dict[str, tuple[Any, dict[str, Any]]] = {}
        self._workspace: tuple[int, Memory] | None = None

    def bind(self, routine: Routine) -> Run:
        """Does all that a capture would forbid. The result must outlive any graph that has captured it."""
        queue = routine.prepare(self)
        offsets = [0, *itertools.accumulate(map(_aligned, routine.temporaries()))][:-1]

        def run(stream: Stream, addresses: Sequence[int], scratch: int) -> None:
            queue(stream, *addresses, *[_aligned(scratch) + offset for offset in offsets])

        return run

    @functools.cached_property
    def cublas(self) -> Cublas:
        return Cublas(self.driver)

    @functools.cached_property
    def cublas_lt(self) -> CublasLt:
        return CublasLt(self.driver)

    @functools.cached_property
    def cusolver(self) -> Cusolver:
        return Cusolver(self.driver)

    @functools.cached_property
    def cudnn(self) -> Cudnn:
        return Cudnn(self.driver)

    @functools.cached_property
    def cudnn_frontend(self) -> CudnnFrontend:
        return CudnnFrontend(self.driver)

    @functools.cached_property
    def cufft(self) -> Cufft:
        return Cufft(self.driver)

    @functools.cached_property
    def nccl(self) -> Nccl:
        return Nccl(self.driver)

    def workspace(self, size: int) -> Memory:
        """Memory whose size only the library could tell. Routines run one after another, so they share it."""
        if self._workspace is None or self._workspace[0] < size:
            size = 1 << max(size - 1, _ALIGNMENT).bit_length()
            self._workspace = size, allocate(self.driver, size, "of workspace for a library")
        return self._workspace[1]

    def kernel(self, module: str, name: str) -> Launcher:
        """A kernel from one of the CUDA files beside this one."""
        if module not in self._modules:
            text = source(module)
            image = disk_cache.cached(self.driver.toolchain + text, lambda: self.driver.compile(text))
            names = re.findall(r"__global__ void (\w+)\(", text)
            owner, kernels = self.driver.load(image, names)
            self._modules[module] = owner, dict(zip(names, kernels, strict=True))
        kernel, launch = self._modules[module][1][name], self.driver.launch
        return lambda stream, blocks, *words: launch(kernel, Grid(blocks, THREADS), words, stream)

    def transposer(self, dtype: np.dtype[Any], count: int, rows: int, columns: int) -> Launcher:
        """A function (stream, target, source) that transposes `count` row-major matrices of this shape."""
        launch, blocks = self.kernel("layout", "transpose"), blocks_for(count * rows * columns)
        return lambda stream, target, source: launch(
            stream, blocks, target, source, count, rows, columns, dtype.itemsize
        )

    def tabulator(self, count: int, stride: int) -> Launcher:
        """A function (stream, table, first) that lists `count` addresses `stride` bytes apart, for a batched call."""
        launch = self.kernel("layout", "tabulate")
        return lambda stream, table, first: launch(stream, blocks_for(count), table, first, count, stride)


def source(module: str) -> str:
    text = importlib.resources.files(__package__).joinpath(f"{module}.cu").read_text()
    return f"constexpr int THREADS = {THREADS};\n{text}"
