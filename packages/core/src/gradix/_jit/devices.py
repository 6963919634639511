"""Devices, and moving pytrees between them and NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradix._base.dtypes import KEY
from gradix._base.pytree import tree_leaves, tree_map
from gradix._base.source import located
from gradix._tracing.array import Array, ConcreteArray, as_array
from gradix.backend.interface import Device
from gradix.backend.plugins import get_backend


def devices(backend: str | None = None) -> list[Device]:
    """The devices of a platform, such as "cpu", or of the default one."""
    return list(get_backend(backend).devices())


def device_count(backend: str | None = None) -> int:
    """The number of devices of a platform, or of the default one."""
    return len(devices(backend))


def default_backend() -> str:
    """The name of the platform that code runs on unless another is asked for."""
    return get_backend().platform


def device_put(x: Any, device: Any = None) -> Any:
    """The pytree with its NumPy arrays and numbers copied into arrays. `device` is one, or a pytree of them."""
    for target in tree_leaves(device):
        if not isinstance(target, Device) or target not in devices(target.platform):
            raise ValueError(located(f"device_put: `device` must be one of `gradix.devices()`, but got {target!r}."))
    return tree_map(lambda leaf: as_array(leaf, "Each leaf given to device_put"), x)


def device_get(x: Any) -> Any:
    """The pytree with its arrays as read-only NumPy arrays. Typed keys and other leaves stay as they are."""
    return tree_map(lambda leaf: np.asarray(leaf) if isinstance(leaf, Array) and leaf.dtype is not KEY else leaf, x)


def block_until_ready(x: Any) -> Any:
    """Waits until every array in a pytree has been computed, and returns the pytree."""
    for leaf in (x,) if type(x) is ConcreteArray else tree_leaves(x):
        is_ready = type(leaf) is ConcreteArray and leaf.buffer is not None
        if not is_ready and hasattr(leaf, "block_until_ready"):
            leaf.block_until_ready()
    return x
