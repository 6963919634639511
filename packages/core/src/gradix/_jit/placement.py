"""Where an operation runs: where its committed operands are, or else on the default device, as in JAX."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradix._base.config import config
from gradix._base.source import located
from gradix._ir.program import IMMEDIATE_LIMIT
from gradix._ir.types import ArrayType
from gradix._sharding.shardings import SingleDeviceSharding
from gradix._sharding.stacking import Stacking
from gradix._tracing.array import ConcreteArray
from gradix._tracing.core import buffers_of
from gradix.backend.interface import Backend, Device
from gradix.backend.placed import Placed, storage_on
from gradix.backend.plugins import get_backend, is_only_backend


def backend_of(device: Any, what: str) -> Backend:
    backend = get_backend(device.platform) if isinstance(device, Device) else None
    if backend is None or device not in backend.devices():
        raise ValueError(located(f"{what} must be one of `gradix.local_devices(...)`, but got {device!r}."))
    return backend


def default_backend() -> Backend:
    device = config.default_device
    if device is None or isinstance(device, str):
        return get_backend(device)
    return backend_of(device, "The default device")


def default_backend_if_any() -> Backend | None:
    """None if there is no back end, unless the user has asked for one."""
    try:
        return default_backend()
    except RuntimeError:
        if config.platforms or config.default_device:
            raise
        return None


def commitment(arrays: Sequence[Any]) -> Backend | None:
    """The back end that some of the arrays are committed to."""
    first: Placed | None = None
    for x in arrays:
        if type(x) is ConcreteArray and type(buffer := x.buffer) is Placed and buffer.committed:
            if first is None:
                first = buffer
            elif buffer.backend is not first.backend:
                given = " and ".join(f"{b.aval} on {b.backend.devices()[0]}" for b in (first, buffer))
                fix = "Move one with `gradix.device_put(array, device)`."
                raise ValueError(located(f"Received incompatible devices for one computation: {given}. {fix}"))
    return None if first is None else first.backend


class Placement(NamedTuple):
    backend: Backend
    committed: bool

    @classmethod
    def of(cls, arrays: Sequence[Any]) -> Placement:
        return cls.on(commitment(arrays))

    @classmethod
    def on(cls, backend: Backend | None) -> Placement:
        """Committed to a back end, or with None on the default one and free to leave it."""
        return cls(default_backend(), False) if backend is None else cls(backend, True)

    @property
    def is_plain(self) -> bool:
        """Whether plain NumPy buffers say all that there is to say, so that results need nothing else."""
        backend = self.backend
        if self.committed:
            return backend.on_host and is_only_backend(backend) and len(backend.devices()) == 1
        return backend.on_host and backend is get_backend() and not self._is_elsewhere

    @property
    def _is_elsewhere(self) -> bool:
        """Whether results go to a default device that is not the back end's first."""
        device = config.default_device
        return not self.committed and isinstance(device, Device) and device in self.backend.devices()[1:]

    def _placed(self, aval: ArrayType, storage: Any) -> Placed:
        stacking = Stacking.of(SingleDeviceSharding(config.default_device), aval.shape) if self._is_elsewhere else None
        return Placed(aval, self.backend, storage, self.committed, stacking)

    def put(self, x: ConcreteArray) -> ConcreteArray:
        if self.is_plain:
            return ConcreteArray(x.aval.plain, x.live_buffer())
        return ConcreteArray(x.aval.plain, self._placed(x.aval.plain, self._storage(x)))

    def run(self, function: Callable[[list[Any]], Any], arrays: Sequence[Any], donated: Sequence[int] = ()) -> Any:
        """Calls a function that takes and gives arrays whose buffers are the back end's bare storage."""
        bare = [ConcreteArray(x.aval, self._storage(x)) for x in arrays]
        for position in donated:
            arrays[position].delete()
        results = function(bare)
        for x in (results,) if type(results) is ConcreteArray else results:
            x.buffer = self._placed(x.aval, x.buffer)
        return results

    def _storage(self, x: Any) -> Any:
        backend = self.backend
        if type(x) is ConcreteArray and type(x.buffer) is Placed:
            return storage_on(backend, x.buffer)
        (value,) = buffers_of([x])
        storage = backend.from_host(value)
        if not backend.on_host and backend is get_backend():  # It belongs here, so it stays, and is copied only once.
            x.buffer = placed = Placed(x.aval, backend, storage, committed=False)
            placed.host = value if value.size <= IMMEDIATE_LIMIT else None
        return storage
