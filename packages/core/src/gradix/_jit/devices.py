"""Devices, and moving pytrees between them and NumPy."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gradix._base.config import PLACING, config
from gradix._base.dtypes import KEY
from gradix._base.pytree import tree_leaves, tree_map
from gradix._base.source import located
from gradix._jit.placement import Placement, backend_of, commitment
from gradix._jit.sharding import Sharding, as_sharding
from gradix._tracing.array import Array, ConcreteArray, as_array
from gradix._tracing.core import EAGER, state
from gradix.backend.interface import Device
from gradix.backend.plugins import get_backend


def devices(backend: str | None = None) -> list[Device]:
    """The devices of a platform, such as "cpu", or of the default one."""
    return list(get_backend(backend).devices())


def device_count(backend: str | None = None) -> int:
    """The number of devices of a platform, or of the default one."""
    return len(devices(backend))


def local_devices(process_index: int | None = None, backend: str | None = None) -> list[Device]:
    """The devices of a platform in one process. There is only this one, whose index is 0."""
    if process_index not in (None, 0):
        raise ValueError(located(f"local_devices: there is only the process 0, but got {process_index!r}."))
    return devices(backend)


def local_device_count(backend: str | None = None) -> int:
    """The number of this process's devices of a platform, or of the default one."""
    return device_count(backend)


def process_count(backend: str | None = None) -> int:
    """The number of processes that have devices of a platform, which is 1."""
    return len({device.process_index for device in devices(backend)})


def process_index(backend: str | None = None) -> int:
    """The index of this process among those that have devices of a platform, which is 0."""
    return devices(backend)[0].process_index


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

    `device` is a device or a sharding, or a prefix of the pytree made of these. With None, arrays stay where they are
    and other leaves go to the default device, uncommitted. Inside a transformed function it moves nothing,
    since a program runs on one device.
    """

    def put_all(target: Any, tree: Any) -> Any:
        sharding = None if target is None else as_sharding(target, "device_put: `device`")
        return tree_map(lambda leaf: _put(leaf, sharding), tree)

    return tree_map(put_all, device, x, is_leaf=lambda target: target is None)


def _put(leaf: Any, sharding: Sharding | None) -> Array:
    x = as_array(leaf, "Each leaf given to device_put")
    if sharding is None:
        return x if x is leaf else on_default_device(x)
    sharding.shard_shape(x.shape)
    backend = backend_of(sharding.device, "device_put: `device`")
    return Placement.on(backend).put(x) if type(x) is ConcreteArray and state.trace is EAGER else x


def with_sharding_constraint(x: Any, shardings: Any) -> Any:
    """The pytree laid out by a prefix of shardings. In a transformed function it only checks that they fit."""
    return device_put(x, shardings)


def reshard(xs: Any, out_shardings: Any) -> Any:
    """The pytree with a new layout. With one device, that is `with_sharding_constraint`."""
    return with_sharding_constraint(xs, out_shardings)


def on_device(x: Array, device: Any, like: Any = None) -> Array:
    """Honours the `device` argument of a function that makes an array. None follows `like`, if that is committed."""
    if device is not None:
        return device_put(x, device)
    backend = None if like is None else commitment([like])
    return x if backend is None else device_put(x, backend.devices()[0])


def on_default_device(x: Array) -> Array:
    """For an array that has just been made on the host."""
    if not PLACING or config.default_device is None or type(x) is not ConcreteArray or state.trace is not EAGER:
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
