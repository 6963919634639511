"""The buffer of an array that is tied to one back end."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gradix._base.config import PLACING
from gradix._base.dtypes import storage
from gradix._ir.types import ArrayType, Shape

if TYPE_CHECKING:
    from gradix.backend.interface import Backend


class Placed:
    """A back end's own storage, which gradix never looks into.

    An array whose buffer is a plain NumPy array belongs to the process's first back end, and moves there when needed.
    """

    __slots__ = ("__weakref__", "aval", "backend", "committed", "host", "stacking", "storage")

    def __init__(self, aval: ArrayType, backend: Backend, storage: Any, committed: bool, stacking: Any = None) -> None:
        """Operations on a `committed` array run on its back end. Any other goes wherever it is needed.

        With a `gradix._sharding.stacking.Stacking`, the storage holds the shards of this process's devices.
        Without one, it holds the whole array, on the back end's first device.
        """
        self.aval, self.backend, self.storage, self.committed = aval, backend, storage, committed
        self.stacking = stacking
        self.host: np.ndarray | None = None
        PLACING.add("arrays")

    @property
    def is_sharded(self) -> bool:
        """Whether it is committed to a mesh, or to any device but the first."""
        return self.committed and self.stacking is not None

    def fetch(self) -> np.ndarray:
        """The value on the host, which is copied there only once. Shards are joined anew each time."""
        if self.host is None:
            self.host = self.backend.to_host(self.storage)
        return self.host if self.stacking is None else self.stacking.unstack(self.host)

    # With these it can stand for a large literal of a program, which then stays on its device.

    @property
    def shape(self) -> Shape:
        return self.aval.shape

    @property
    def size(self) -> int:
        return self.aval.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return storage(self.aval.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.fetch(), dtype, copy=copy)


def storage_on(backend: Backend, buffer: np.ndarray | Placed) -> Any:
    """The buffer's value as storage of a back end. From another back end, it goes by way of the host."""
    if isinstance(buffer, Placed):
        is_whole = buffer.stacking is None or buffer.stacking.shape == buffer.shape
        return buffer.storage if buffer.backend is backend and is_whole else backend.from_host(buffer.fetch())
    return backend.from_host(buffer)
