"""The entry point through which gradix finds this back end."""

from __future__ import annotations

import ctypes
import importlib.util
import sys

from gradix.backend import Backend, BackendPlugin, hookimpl, how_to_install

_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


def how_to_install_libraries() -> str:
    return f"{how_to_install('gradix-cuda', extra='cuda13')} For CUDA 12, write `cuda12`."


def _create() -> Backend:
    """Every program on a machine with no GPU comes through here, so the cheapest checks are first."""
    try:
        status = ctypes.CDLL(_DRIVER_LIBRARY).cuInit(0)
    except OSError:
        raise RuntimeError(f"no NVIDIA driver is installed ({_DRIVER_LIBRARY} was not found).") from None
    if status:
        raise RuntimeError(f"the NVIDIA driver found no GPU that it can use (cuInit returned {status}).")
    if importlib.util.find_spec("cupy") is None:
        raise RuntimeError(f"CuPy is missing. {how_to_install_libraries()}")
    from gradix_cuda.backend import CudaBackend
    from gradix_cuda.hardware import HardwareDriver

    return CudaBackend(HardwareDriver())


@hookimpl
def gradix_backend() -> BackendPlugin:
    """Offers the CUDA back end, which is the default wherever it starts."""
    return BackendPlugin("cuda", interface_version=1, create=_create, priority=10)
