"""Arranging devices for a mesh."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gradix._base.source import located
from gradix._jit.devices import devices as all_devices
from gradix.backend.interface import Device

__all__ = ["create_device_mesh"]


def create_device_mesh(
    mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    contiguous_submeshes: bool = False,
    allow_split_physical_axes: bool = False,
) -> np.ndarray:
    """All of `devices`, by default those of the default platform, in order, as an array of this shape.

    The two options concern the wiring of TPUs, so as in JAX they change nothing on other platforms.
    """
    chosen = np.array(all_devices() if devices is None else devices, object)
    if chosen.size != np.prod(mesh_shape):
        raise ValueError(located(f"Number of devices {chosen.size} must equal the product of mesh_shape {mesh_shape}."))
    return chosen.reshape(mesh_shape)
