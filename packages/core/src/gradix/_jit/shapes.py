"""Stand-ins for arrays, and the types of values."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.source import located
from gradix._ir.types import ArrayType, Shape
from gradix._jit.arguments import borrow
from gradix._sharding.shardings import NamedSharding, as_sharding
from gradix._sharding.types import refined
from gradix._tracing.array import is_array_like
from gradix._tracing.cells import Mutable


def _shape_and_dtype(shape: Iterable[int], dtype: Any, owner: str) -> tuple[Shape, dtypes.DType]:
    sizes = tuple(map(operator.index, shape))
    if dtype is None or any(size < 0 for size in sizes):
        raise ValueError(located(f"{owner} needs a dtype and no negative size, but got {dtype} and {sizes}."))
    return sizes, dtype if dtype is dtypes.KEY else np.dtype(dtype)


class ShapeDtypeStruct:
    """The shape and dtype of an array, which stand in for it wherever no value is needed."""

    __slots__ = ("dtype", "shape", "sharding", "weak_type")

    def __init__(self, shape: Iterable[int], dtype: Any, *, sharding: Any = None, weak_type: bool = False) -> None:
        self.sharding = None if sharding is None else as_sharding(sharding, "ShapeDtypeStruct: `sharding`")
        self.shape, self.dtype = _shape_and_dtype(shape, dtype, "ShapeDtypeStruct")
        self.weak_type = weak_type

    @classmethod
    def like(cls, x: Any) -> ShapeDtypeStruct:
        """The stand-in for anything that has a shape and a dtype."""
        sharding = x.sharding if isinstance(x, ArrayType) and x.layout else None
        return cls(x.shape, x.dtype, sharding=sharding, weak_type=getattr(x, "weak_type", False))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def update(self, **changes: Any) -> ShapeDtypeStruct:
        """A copy with some of `shape`, `dtype`, `sharding` and `weak_type` changed."""
        return ShapeDtypeStruct(**{name: getattr(self, name) for name in self.__slots__} | changes)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def _key(self) -> tuple[Any, ...]:
        return self.shape, self.dtype.name, self.weak_type, self.sharding

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, ShapeDtypeStruct) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        sharding = f", sharding={self.sharding}" if self.sharding else ""
        return (
            f"ShapeDtypeStruct(shape={self.shape}, dtype={self.dtype}{sharding}{', weak_type=True' * self.weak_type})"
        )


def _array_type(shape: Iterable[int], dtype: Any, weak_type: bool) -> ArrayType:
    sizes, dtype = _shape_and_dtype(shape, dtype, "The type of an array")
    return ArrayType(sizes, dtypes.canonicalize(dtype), weak_type)


class _StandsForArrayType(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, ArrayType)

    def __call__(cls, shape: Iterable[int], dtype: Any, weak_type: bool = False) -> ArrayType:
        return _array_type(shape, dtype, weak_type)


class ShapedArray(metaclass=_StandsForArrayType):
    """The type of an array, as `typeof` gives it: `ShapedArray(shape, dtype, weak_type=False)`."""


def typeof(x: Any) -> ArrayType:
    """The shape, dtype and weakness that an array, a number or a stand-in has in a traced function."""
    if is_array_like(x) or isinstance(x, Mutable) or not (hasattr(x, "shape") and hasattr(x, "dtype")):
        return borrow(x).aval
    if isinstance(x, ArrayType):
        return x
    aval, sharding = _array_type(x.shape, x.dtype, getattr(x, "weak_type", False)), getattr(x, "sharding", None)
    return refined(aval, sharding.mesh, sharding.layout_of(aval.shape)) if isinstance(sharding, NamedSharding) else aval
