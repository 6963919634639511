"""The entry point through which gradix finds this back end."""

from __future__ import annotations

from gradix.backend import Backend, BackendPlugin, hookimpl


def _create() -> Backend:
    from gradix_cpu.backend import CpuBackend  # Loads LLVM.

    return CpuBackend()


@hookimpl
def gradix_backend() -> BackendPlugin:
    """Offers the CPU back end."""
    return BackendPlugin("cpu", interface_version=1, create=_create)
