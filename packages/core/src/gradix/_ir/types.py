"""The type of an array."""

from __future__ import annotations

import math
import os
import threading
import weakref
from typing import Any

from gradix._base.dtypes import ALL, DType, short_name

Shape = tuple[int, ...]

# An unpickled dtype equals NumPy's own but is another object, and dtypes are compared by identity.
_SHARED_DTYPES = {dtype: dtype for dtype in ALL}
_RECENT_KEPT = 4096
_recent: dict[tuple[Shape, DType, bool], ArrayType] = {}  # Quicker to ask than the weak table.
_living: weakref.WeakValueDictionary[tuple[Shape, DType, bool], ArrayType] = weakref.WeakValueDictionary()
_lock = threading.RLock()  # The weak table's `setdefault` is not atomic.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class ArrayType:
    """A shape, a dtype and whether the dtype is weak. Equal types are the same object."""

    __slots__ = ("__weakref__", "dtype", "ndim", "plain", "shape", "size", "weak_type")
    shape: Shape
    dtype: DType
    weak_type: bool
    ndim: int
    size: int
    # `gradix._sharding.types` has a subclass in which these say more.
    plain: ArrayType
    mesh: Any = None
    layout: Any = None
    varying: frozenset[Any] = frozenset()
    sharding: Any

    def __new__(cls, shape: Shape, dtype: DType, weak_type: bool = False) -> ArrayType:
        key = shape, dtype, weak_type
        found = _recent.get(key)
        if found is None:
            found = object.__new__(cls)
            found.shape, found.dtype = tuple(map(int, shape)), _SHARED_DTYPES.get(dtype, dtype)
            found.weak_type, found.plain = bool(weak_type), found
            found.ndim, found.size = len(shape), math.prod(found.shape)
            if len(_recent) >= _RECENT_KEPT:
                _recent.clear()
            with _lock:
                found = _recent[key] = _living.setdefault((found.shape, dtype, weak_type), found)
        return found

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Shape) -> ArrayType:
        return ArrayType(shape, self.dtype, self.weak_type)

    def with_weak_type(self, weak_type: bool) -> ArrayType:
        return ArrayType(self.shape, self.dtype, weak_type)

    def matches(self, other: ArrayType) -> bool:
        """Whether the two differ at most in weakness."""
        return self is other or (self.shape == other.shape and self.dtype == other.dtype)

    def str_short(self) -> str:
        return f"{short_name(self.dtype)}[{','.join(map(str, self.shape))}]"

    def __str__(self) -> str:
        return f"{self.dtype.name}[{','.join(map(str, self.shape))}]"

    def __repr__(self) -> str:
        return f"ShapedArray({self}{', weak_type=True' if self.weak_type else ''})"

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayType, (self.shape, self.dtype, self.weak_type)
