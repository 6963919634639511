"""Devices, and moving pytrees between them and NumPy."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gradix._base.config import config
from gradix._base.dtypes import KEY
from gradix._base.pytree import tree_leaves, tree_map
from gradix._jit.placement import Placement, backend_of
from gradix._tracing.array import Array, ConcreteArray, as_array
from gradix._tracing.core import EAGER, state
from gradix.backend.interface import Backend, Device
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


def default_device(device: Device | str | None) -> AbstractContextManager[None]:
    """Makes new arrays, and operations with no committed operand, use this device or platform in this thread."""
    if isinstance(device, str):
        get_backend(device)
    elif device is not None:
        backend_of(device, "default_device: `device`")
    return config.override("default_device", device)


def device_put(x: Any, device: Any = None) -> Any:
    """The pytree with its leaves as arrays that are committed to `device`, so that operations on them run there.

    `device` may be a prefix of the pytree. With None, arrays stay where they are and other leaves go to the default
    device, uncommitted. Inside a transformed function it moves nothing, since a program runs on one device.
    """

    def put_all(target: Any, tree: Any) -> Any:
        backend = None if target is None else backend_of(target, "device_put: `device`")
        return tree_map(lambda leaf: _put(leaf, backend), tree)

    return tree_map(put_all, device, x, is_leaf=lambda target: target is None)


def _put(leaf: Any, backend: Backend | None) -> Array:
    x = as_array(leaf, "Each leaf given to device_put")
    if backend is None:
        return x if x is leaf else on_default_device(x)
    return Placement.on(backend).put(x) if type(x) is ConcreteArray and state.trace is EAGER else x


def on_default_device(x: Array) -> Array:
    """For an array that has just been made on the host."""
    if config.default_device is None or type(x) is not ConcreteArray or state.trace is not EAGER:
        return x
    return Placement.of([x]).put(x)


def device_get(x: Any) -> Any:
    """The pytree with its arrays as read-only NumPy arrays. Typed keys and other leaves stay as they are."""
    return tree_map(lambda leaf: np.asarray(leaf) if isinstance(leaf, Array) and leaf.dtype is not KEY else leaf, x)


def block_until_ready(x: Any) -> Any:
    """Waits until every array in a pytree has been computed, and returns the pytree."""
    for leaf in (x,) if type(x) is ConcreteArray else tree_leaves(x):
        is_ready = type(leaf) is ConcreteArray and type(leaf.buffer) is np.ndarray
        if not is_ready and hasattr(leaf, "block_until_ready"):
            leaf.block_until_ready()
    return x
