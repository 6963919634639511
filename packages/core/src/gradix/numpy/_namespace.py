"""What the Array API standard asks of a namespace beyond its functions."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from gradix._base import dtypes
from gradix._base.dtypes import DType
from gradix._jit.devices import devices
from gradix._jit.placement import backend_of, default_backend
from gradix._tracing.array import Array
from gradix.backend.interface import Device
from gradix.lax._arguments import check_choice
from gradix.numpy._dtypes import isdtype

API_VERSION = "2025.12"
_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", API_VERSION)
_STANDARD_DTYPES = sorted(
    dtypes.ALL - dtypes.NARROW_FLOAT - {dtypes.KEY}, key=lambda dtype: (dtype.kind, dtype.itemsize)
)
_DEFAULTS = {"real floating": float, "complex floating": complex, "integral": int, "indexing": int}


def array_namespace(self: Array, /, *, api_version: str | None = None) -> ModuleType:
    """`gradix.numpy`, which serves every version of the standard."""
    check_choice("__array_namespace__", "api_version", api_version, (None, *_VERSIONS))
    return sys.modules["gradix.numpy"]


class NamespaceInfo:
    """The capabilities, devices and dtypes of `gradix.numpy`. Every device has the same dtypes."""

    def capabilities(self) -> dict[str, Any]:
        """What holds under `jit` too. Outside it, masks and shapes that depend on values also work."""
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> Device:
        """The device on which new arrays are made."""
        return default_backend().devices()[0]

    def devices(self) -> tuple[Device, ...]:
        """The devices of the default platform."""
        return tuple(devices(default_backend().platform))

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        """The dtype that each kind of number gets, under the present x64 setting."""
        _check_device("default_dtypes", device)
        return {kind: dtypes.canonicalize(dtypes.PYTHON_SCALARS[scalar]) for kind, scalar in _DEFAULTS.items()}

    def dtypes(self, *, device: Device | None = None, kind: str | tuple[str, ...] | None = None) -> dict[str, DType]:
        """The standard's dtypes that arrays can have under the present x64 setting, or those of a kind, by name."""
        _check_device("dtypes", device)
        available = [dtype for dtype in _STANDARD_DTYPES if dtypes.canonicalize(dtype) == dtype]
        return {dtype.name: dtype for dtype in available if kind is None or isdtype(dtype, kind)}


def _check_device(name: str, device: Device | None) -> None:
    if device is not None:
        backend_of(device, f"{name}: `device`")
