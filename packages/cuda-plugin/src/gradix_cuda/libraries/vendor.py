"""Handles of NVIDIA's libraries. Nothing declares their functions' parameters to ctypes, so a bare int is a C int."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Hashable
from ctypes import byref, c_size_t, c_void_p
from typing import Any, ClassVar

from gradix.backend import current_job, deliberate, located
from gradix_cuda.driver import Driver, Stream
from gradix_cuda.gpu import OutOfMemoryError, allocate
from gradix_cuda.plugin import how_to_install_libraries

BLAS_WORKSPACE = 32 << 20  # What NVIDIA recommends for Hopper, and more than older cards use.
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16  # cublasMath_t


class LibraryError(RuntimeError):
    """A library is missing, or refused a call."""


class Vendor:
    """A library. Its functions are named without the prefix that they all have."""

    title: ClassVar[str]
    file: ClassVar[str]  # As `Driver.library` names it.
    prefix: ClassVar[str]
    allocation_failures: ClassVar[tuple[int, ...]]

    def __init__(self, driver: Driver) -> None:
        try:
            self._driver, self._library = driver, driver.library(self.file)
        except Exception as error:  # The finder's own exception, or the loader's.
            fix = how_to_install_libraries()
            problem = f"This program needs {self.title}, which could not be loaded"
            raise deliberate(LibraryError(f"{problem}. {fix}")) from error

    def call(self, name: str, *arguments: Any) -> None:
        status = getattr(self._library, self.prefix + name)(*arguments)
        if status in self.allocation_failures:
            raise OutOfMemoryError.of(self._driver, f"what {self.title} allocates in {self.prefix}{name}")
        if status:
            raise LibraryError(f"{self.title} reported status {status} from {self.prefix}{name}.")

    def create(self, name: str, *arguments: Any) -> c_void_p:
        created = c_void_p()
        self.call(name, byref(created), *arguments)
        return created

    def destroy_with(self, owner: object, name: str, created: Any) -> None:
        weakref.finalize(owner, self.call, name, created).atexit = False


class Cublas(Vendor):
    title, file, prefix, allocation_failures = "cuBLAS", "cublas", "cublas", (3,)

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self._workspace = allocate(driver, BLAS_WORKSPACE, "of workspace for cuBLAS")
        self.handle = self.create("Create_v2")
        # Otherwise a product that is split along its inner axis may add up the parts in float16.
        self.call("SetMathMode", self.handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)

    def queue(self, stream: Stream, name: str, *arguments: Any) -> None:
        # Setting the stream resets the workspace, and without one of our own, calls fail in a while node.
        self.call("SetStream_v2", self.handle, c_void_p(stream))
        self.call("SetWorkspace_v2", self.handle, c_void_p(self._workspace.ptr), c_size_t(BLAS_WORKSPACE))
        self.call(name, self.handle, *arguments)


class _WithHandle(Vendor):
    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self.handle = self.create("Create")

    def queue(self, stream: Stream, name: str, *arguments: Any) -> None:
        self.call("SetStream", self.handle, c_void_p(stream))
        self.call(name, self.handle, *arguments)


class CublasLt(Vendor):
    title, file, prefix, allocation_failures = "cuBLASLt", "cublasLt", "cublasLt", (3,)

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self.handle = self.create("Create")


class Cusolver(_WithHandle):
    title, file, prefix, allocation_failures = "cuSOLVER", "cusolver", "cusolverDn", (2,)

    @functools.cached_property
    def jacobi_options(self) -> c_void_p:
        """The defaults: full accuracy, and ascending eigenvalues."""
        return self.create("CreateSyevjInfo")


class Cufft(Vendor):
    title, file, prefix, allocation_failures = "cuFFT", "cufft", "cufft", (2,)


class Cudnn(_WithHandle):
    title, file, prefix, allocation_failures = "cuDNN", "cudnn", "cudnn", (4003, 4004)


class CudnnFrontend:
    """cuDNN's graph interface, which is a Python module, with a handle of its own and the plans made for that."""

    def __init__(self, driver: Driver) -> None:
        try:
            self.module = driver.cudnn_frontend()
        except Exception as error:  # The importer's exception, the finder's or the loader's.
            problem = f"cuDNN or the package nvidia-cudnn-frontend could not be loaded ({error})."
            raise deliberate(LibraryError(problem)) from error
        self.handle = self.module.create_handle()
        self.plans: dict[Hashable, Any] = {}

    def use(self, stream: Stream) -> None:
        self.module.set_stream(handle=self.handle, stream=stream)


class Nccl:
    """CuPy's bindings, with a communicator for each group of processes that has exchanged data."""

    def __init__(self, driver: Driver) -> None:
        try:
            self.module = driver.nccl()
        except Exception as error:  # The importer's exception, the finder's or the loader's.
            fix = "Run `pip install nvidia-nccl-cu13`, or `pip install nvidia-nccl-cu12` for CUDA 12."
            problem = "Collectives between GPUs need NCCL, which could not be loaded"
            raise deliberate(RuntimeError(f"{problem}. {fix}")) from error
        self._communicators: dict[tuple[int, ...], Any] = {}

    def communicator(self, group: tuple[int, ...]) -> Any:
        """For a new group, this waits for all its members."""
        if group not in self._communicators:
            job = current_job()
            identity = job.gathered(self.module.get_unique_id() if job.index == group[0] else None, group)[0]
            self._communicators[group] = self.module.NcclCommunicator(len(group), identity, group.index(job.index))
        return self._communicators[group]


def c_ints(what: str, *numbers: int) -> tuple[int, ...]:
    """The numbers, checked, since ctypes would silently wrap one that is too large."""
    if max(numbers) >= 2**31:
        problem = f"On a GPU, {what} takes sizes below 2**31, but got {max(numbers)}. Split the arrays."
        raise deliberate(ValueError(located(problem)))
    return numbers
