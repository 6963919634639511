"""Primitives that only rearrange elements, and the shorthands that rules use to call them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gradix._base.dtypes import DType, storage
from gradix._base.errors import BroadcastError
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.types import ArrayType, Shape
from gradix._tracing.array import Array, scalar
from gradix._tracing.primitive import AxisRule, Labels, LinearPrimitive, Primitive, Tangent


def shifted(axes: Iterable[int]) -> tuple[int, ...]:
    """The same axes once a new one is in front."""
    return tuple([axis + 1 for axis in axes])


@dataclass(frozen=True)
class Iota(Primitive):
    """Each element is its own position along `axis`."""

    shape: Shape
    dtype: DType
    axis: int = 0

    def infer(self) -> ArrayType:
        return ArrayType(self.shape, self.dtype)

    def evaluate(self) -> np.ndarray:
        positions = np.arange(self.shape[self.axis]).astype(self.dtype)
        return np.broadcast_to(positions.reshape(positions.shape + (1,) * len(self.shape[self.axis + 1 :])), self.shape)

    def axes(self) -> AxisRule:
        return AxisRule.aligned(len(self.shape), operands=0)


@dataclass(frozen=True)
class Empty(Primitive):
    """An array that is written before it is read, so compiled code leaves it uninitialised."""

    shape: Shape
    dtype: DType

    def infer(self) -> ArrayType:
        return ArrayType(self.shape, self.dtype)

    def evaluate(self) -> np.ndarray:
        return np.zeros(self.shape, storage(self.dtype))

    def axes(self) -> AxisRule:
        return AxisRule.aligned(len(self.shape), operands=0)


@dataclass(frozen=True)
class Broadcast(LinearPrimitive):
    """Axis `i` of the operand becomes axis `kept[i]`, in increasing order, and stretches if its size is 1."""

    shape: Shape
    kept: tuple[int, ...]

    def infer(self, x: ArrayType) -> ArrayType:
        if len(self.kept) != x.ndim or any(
            n not in (1, self.shape[a]) for n, a in zip(x.shape, self.kept, strict=True)
        ):
            raise TypeError(located(f"Cannot broadcast {x} to shape {self.shape} along axes {self.kept}."))
        return x.with_shape(self.shape)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        padded = [1] * len(self.shape)
        for axis, size in zip(self.kept, x.shape, strict=True):
            padded[axis] = size
        result = np.empty(self.shape, x.dtype)
        result[...] = x.reshape(padded)
        return result

    def transpose(self, cotangent: Array, x: ArrayType) -> list[Tangent]:
        whole = self.axes(x).operands[0]
        return [reshape(sum_over(cotangent, [a for a in range(len(self.shape)) if a not in whole]), x.shape)]

    def with_batch_axis(self, size: int) -> Self:
        return replace(self, shape=(size, *self.shape), kept=(0, *shifted(self.kept)))

    def axes(self, x: ArrayType) -> AxisRule:
        labels = tuple([a if n == self.shape[a] else None for n, a in zip(x.shape, self.kept, strict=True)])
        return AxisRule((labels,), (tuple(range(len(self.shape))),))


@dataclass(frozen=True)
class Reshape(LinearPrimitive):
    shape: Shape

    def infer(self, x: ArrayType) -> ArrayType:
        if math.prod(self.shape) != x.size:
            raise TypeError(located(f"cannot reshape {x}, of size {x.size}, into shape {self.shape}."))
        return x.with_shape(self.shape)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.shape)

    def transpose(self, cotangent: Array, x: ArrayType) -> list[Tangent]:
        return [reshape(cotangent, x.shape)]

    def with_batch_axis(self, size: int) -> Self:
        return replace(self, shape=(size, *self.shape))

    def axes(self, x: ArrayType) -> AxisRule:
        """An axis survives if it has the same size and the same number of elements in front of it."""
        places = {(math.prod(self.shape[:a]), n): a for a, n in enumerate(self.shape) if n > 1}
        labels = tuple([places.get((math.prod(x.shape[:a]), n)) for a, n in enumerate(x.shape)])
        return AxisRule((labels,), (tuple([a if a in labels else None for a in range(len(self.shape))]),))


@dataclass(frozen=True)
class Transpose(LinearPrimitive):
    permutation: tuple[int, ...]

    def infer(self, x: ArrayType) -> ArrayType:
        if sorted(self.permutation) != list(range(x.ndim)):
            raise TypeError(located(f"transpose needs a permutation of the axes of {x}, got {self.permutation}."))
        return x.with_shape(tuple([x.shape[axis] for axis in self.permutation]))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.permutation)

    def transpose(self, cotangent: Array, x: ArrayType) -> list[Tangent]:
        return [transpose(cotangent, [self.permutation.index(axis) for axis in range(x.ndim)])]

    def with_batch_axis(self, size: int) -> Self:
        return replace(self, permutation=(0, *shifted(self.permutation)))

    def axes(self, x: ArrayType) -> AxisRule:
        return AxisRule((tuple(range(x.ndim)),), (self.permutation,))


@dataclass(frozen=True)
class Slice(LinearPrimitive):
    """Takes the positions in one range for each axis; a range may run backwards."""

    ranges: tuple[range, ...]

    def infer(self, x: ArrayType) -> ArrayType:
        for positions, size in zip(self.ranges, x.shape, strict=True):
            if positions and not (0 <= positions[0] < size and 0 <= positions[-1] < size):
                raise TypeError(located(f"The slice {self.ranges} reaches outside {x}."))
        return x.with_shape(tuple(map(len, self.ranges)))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x[tuple([slice(r[0], r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in self.ranges])]

    def transpose(self, cotangent: Array, x: ArrayType) -> list[Tangent]:
        forward = [r if r.step > 0 else r[::-1] for r in self.ranges]
        widths = [(r[0], n - 1 - r[-1], r.step - 1) if r else (0, n, 0) for r, n in zip(forward, x.shape, strict=True)]
        return [pad(flip(cotangent, [axis for axis, r in enumerate(self.ranges) if r.step < 0]), widths)]

    def with_batch_axis(self, size: int) -> Self:
        return replace(self, ranges=(range(size), *self.ranges))

    def axes(self, x: ArrayType) -> AxisRule:
        return AxisRule.aligned(x.ndim, [axis for axis, n in enumerate(x.shape) if self.ranges[axis] != range(n)])


@dataclass(frozen=True)
class Pad(Primitive):
    """Puts a scalar (before, after, between) the elements along each axis. No width is negative."""

    widths: tuple[tuple[int, int, int], ...]

    def places(self, shape: Shape) -> tuple[range, ...]:
        """Where the operand's elements land."""
        pairs = zip(shape, self.widths, strict=True)
        return tuple([range(before, before + n * (gap + 1), gap + 1) for n, (before, _, gap) in pairs])

    def _padded(self, shape: Shape) -> Shape:
        pairs = zip(shape, self.widths, strict=True)
        return tuple([before + n + gap * max(n - 1, 0) + after for n, (before, after, gap) in pairs])

    def infer(self, x: ArrayType, value: ArrayType) -> ArrayType:
        if value.ndim or value.dtype != x.dtype or any(width < 0 for widths in self.widths for width in widths):
            raise TypeError(located(f"Cannot pad {x} with {value} by {self.widths}."))
        return ArrayType(self._padded(x.shape), x.dtype, x.weak_type and value.weak_type)

    def evaluate(self, x: np.ndarray, value: np.ndarray) -> np.ndarray:
        result = np.full(self._padded(x.shape), value)
        result[tuple([slice(r.start, r.stop, r.step) for r in self.places(x.shape)])] = x
        return result

    def tangent(self, result: Array, primals: Sequence[Array], tangents: Sequence[Tangent]) -> Array:
        return self(*materialise(tangents, primals))

    def transpose(self, cotangent: Array, x: Any, value: Any) -> list[Tangent]:
        inside = take_ranges(cotangent, self.places(x.shape)) if isinstance(x, ArrayType) else None
        if not isinstance(value, ArrayType):
            return [inside, None]
        return [inside, sum_over(elementwise.select(self._holds_operand(x.shape), 0, cotangent), range(x.ndim))]

    def _holds_operand(self, shape: Shape) -> Array:
        return pad(full(ArrayType(shape, np.dtype(bool)), True), self.widths)

    def batch(self, axis: Any, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[Array, bool]:
        x, value = operands
        padded = pad(x, [(0, 0, 0)] * batched[0] + list(self.widths), None if batched[1] else value)
        if batched[1]:
            value = pad_rank(value, len(self.widths) + 1, at=1)
            padded = elementwise.select(self._holds_operand(x.shape[batched[0] :]), padded, value)
        return padded, True

    def axes(self, x: ArrayType, value: ArrayType) -> AxisRule:
        labels = AxisRule.labels(x.ndim, [axis for axis, widths in enumerate(self.widths) if any(widths)])
        return AxisRule((labels, ()), (labels,))


@dataclass(frozen=True)
class Concatenate(Primitive):
    axis: int

    def infer(self, *parts: ArrayType) -> ArrayType:
        first, axis = parts[0], self.axis
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for x in parts:
            if (x.ndim, x.dtype, x.shape[:axis], x.shape[axis + 1 :]) != (first.ndim, first.dtype, before, after):
                problem = f"Cannot concatenate {first} and {x} along axis {axis}"
                raise TypeError(located(f"{problem}: the dtypes and the sizes of all other axes must agree."))
        size = sum([x.shape[axis] for x in parts])
        return ArrayType((*before, size, *after), first.dtype, all(x.weak_type for x in parts))

    def evaluate(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.axis)

    def tangent(self, result: Array, primals: Sequence[Array], tangents: Sequence[Tangent]) -> Array:
        return self(*materialise(tangents, primals))

    def transpose(self, cotangent: Array, *parts: Any) -> list[Tangent]:
        bounds = itertools.pairwise(itertools.accumulate([x.shape[self.axis] for x in parts], initial=0))
        return [
            slice_axis(cotangent, self.axis, start, stop) if isinstance(x, ArrayType) else None
            for x, (start, stop) in zip(parts, bounds, strict=True)
        ]

    def with_batch_axis(self, size: int) -> Self:
        return replace(self, axis=self.axis + 1)

    def axes(self, *parts: ArrayType) -> AxisRule:
        return AxisRule.aligned(parts[0].ndim, [self.axis], len(parts))


@functools.lru_cache(4096)
def broadcast_shapes(operation: str, *shapes: Shape) -> Shape:
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        stretched = set(sizes) - {1}
        if len(stretched) > 1:
            given = ", ".join(map(str, shapes))
            raise BroadcastError(located(f"{operation} got incompatible shapes for broadcasting: {given}."))
        result.append(stretched.pop() if stretched else 1)
    return tuple(reversed(result))


def broadcast_labels(shape: Shape, result: Shape) -> Labels:
    """For each axis of `shape`, the axis of `result` that it is, or None if it stretches."""
    return tuple([a if n == result[a] else None for a, n in enumerate(shape, len(result) - len(shape))])


def reshape(x: Array, shape: Shape) -> Array:
    return x if x.aval.shape == shape else Reshape(shape)(x)


def pad_rank(x: Array, rank: int, at: int = 0) -> Array:
    """Inserts axes of size 1 at one position until there are `rank` of them."""
    return reshape(x, x.shape[:at] + (1,) * (rank - x.ndim) + x.shape[at:])


def broadcast_to(x: Array, shape: Shape) -> Array:
    return x if x.aval.shape == shape else Broadcast(shape, tuple(range(len(shape) - x.ndim, len(shape))))(x)


def sum_over(x: Array, axes: Iterable[int]) -> Array:
    over = tuple(axes)
    return reduction.Reduce("add", over)(x) if over else x


def sum_to(x: Array, shape: Shape) -> Array:
    """The transpose of `broadcast_to`."""
    if x.aval.shape == shape:
        return x
    whole = broadcast_labels(shape, x.shape)
    return reshape(sum_over(x, [axis for axis in range(x.ndim) if axis not in whole]), shape)


def transpose(x: Array, permutation: Iterable[int]) -> Array:
    order = tuple(permutation)
    return x if order == tuple(range(x.ndim)) else Transpose(order)(x)


def move_axis(x: Array, source: int, destination: int) -> Array:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def take_ranges(x: Array, ranges: Iterable[range]) -> Array:
    wanted = tuple(ranges)
    return x if wanted == tuple(map(range, x.shape)) else Slice(wanted)(x)


def slice_axis(x: Array, axis: int, start: int, stop: int, step: int = 1) -> Array:
    return take_ranges(x, [range(start, stop, step) if a == axis else range(n) for a, n in enumerate(x.shape)])


def flip(x: Array, axes: Sequence[int]) -> Array:
    return take_ranges(x, [range(n)[:: -1 if axis in axes else 1] for axis, n in enumerate(x.shape)])


def pad(x: Array, widths: Sequence[tuple[int, int, int]], value: Array | None = None) -> Array:
    """With zeros, unless a value is given."""
    if not any(map(any, widths)):
        return x
    return Pad(tuple(widths))(x, scalar(0, x.dtype, x.weak_type) if value is None else value)


def resize(x: Array, changes: Sequence[tuple[int, int]]) -> Array:
    """With zeros added, or for a negative number with elements cut off, at each end of each axis."""
    grown = pad(x, [(max(low, 0), max(high, 0), 0) for low, high in changes])
    return take_ranges(grown, [range(max(-low, 0), n + min(high, 0)) for n, (low, high) in zip(grown.shape, changes)])


def concatenate(parts: Sequence[Array], axis: int) -> Array:
    return parts[0] if len(parts) == 1 else Concatenate(axis)(*parts)


def full(aval: ArrayType, value: Any) -> Array:
    return broadcast_to(scalar(value, aval.dtype, aval.weak_type), aval.shape)


def zeros(aval: ArrayType) -> Array:
    return full(aval, 0)


def materialise(tangents: Sequence[Tangent], primals: Sequence[Array]) -> list[Array]:
    """The tangents, with arrays of zeros in place of symbolic ones."""
    return [zeros(x.aval) if tangent is None else tangent for tangent, x in zip(tangents, primals, strict=True)]


# The rules of these modules and of this one call each other; all three use the others only inside functions.
from gradix._primitives import elementwise, reduction  # noqa: E402
