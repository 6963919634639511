"""What a report of a problem should say about the installation."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator

import numpy as np

from gradix._base.config import OPTIONS, config
from gradix._base.version import __version__
from gradix.backend import plugins
from gradix.backend.interface import Backend

_DISTRIBUTIONS = ("gradix", "scipy", "llvmlite", "ml-dtypes", "pluggy", "cuda-", "nvidia-")  # By how names begin.
_VARIABLES = ("GRADIX_", "JAX_", "CUDA_VISIBLE_DEVICES")


def print_environment_info(return_string: bool = False) -> str | None:
    """Prints or returns the versions, each back end's devices or why it cannot be used, and the options."""
    report = "\n".join([*_versions(), *_backends(), *_settings()])
    if return_string:
        return report
    print(report)
    return None


def _versions() -> Iterator[str]:
    import platform
    from importlib.metadata import distributions  # Slow to import.

    installed = {(found.name or "").lower().replace("_", "-"): found.version for found in distributions()}
    others = {name: installed[name] for name in sorted(installed) if name.startswith(_DISTRIBUTIONS)}
    for name, version in {**others, "gradix": __version__, "numpy": np.__version__}.items():
        yield f"{name}: {version}"
    yield f"python: {' '.join(sys.version.split())}"
    yield f"platform: {platform.platform()}, {os.cpu_count()} processors"


def _backends() -> Iterator[str]:
    for name, found in plugins.survey().items():
        if isinstance(found, Backend):
            devices = ", ".join([f"{device} ({device.device_kind})" for device in found.devices()])
            yield f"back end {name}: {devices}; {found.description()}"
        else:
            yield f"back end {name}: unavailable: {found}"
    try:
        yield f"default back end: {plugins.get_backend().platform}"
    except RuntimeError as error:
        yield f"default back end: none. {error}"


def _settings() -> Iterator[str]:
    for name, option in OPTIONS.items():
        if config.read(name) != option.default:
            yield f"option {name}: {config.read(name)!r}"
    yield from (f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith(_VARIABLES))
