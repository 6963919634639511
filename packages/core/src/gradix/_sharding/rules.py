"""Which dimensions of a primitive's operands and results can be split together, and what each device then computes.

It all follows from `AxisRule`. A few primitives can be split in more ways than the compiler's regions use.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from gradix._base import dtypes
from gradix._base.records import dataclass
from gradix._ir.types import ArrayType, Shape
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._primitives.attention import AttentionPrimitive
from gradix._primitives.convolution import INPUT, KERNEL, OUTPUT, Convolution
from gradix._primitives.dot import Dot
from gradix._primitives.fft import Fft
from gradix._primitives.indexing import Gather, Scatter
from gradix._primitives.reduction import Cumulative, Reduce
from gradix._primitives.sort import Argsort
from gradix._sharding.collectives import position_along
from gradix._sharding.custom import CustomPartitioned
from gradix._sharding.halos import Roll
from gradix._sharding.mesh import Axes, BaseMesh
from gradix._sharding.shardings import Layout, axes_in, whole_shape
from gradix._tracing.array import Array
from gradix._tracing.primitive import AxisRule, Labels, Primitive

Choice: TypeAlias = dict[int, Axes]  # The mesh axes that split each label.
_KEEP_THEIR_DIMENSIONS = (shape.Slice, shape.Pad, shape.Concatenate, Cumulative, Argsort, Fft)
_UNPINNED = 1 << 16  # Labels from here on are added to those of an `AxisRule`.


@dataclass(frozen=True)
class Link:
    """Labels for the dimensions of some arrays, operands first. All that have one label are split alike."""

    labels: Sequence[Labels]
    shapes: Sequence[Shape]
    operand_count: int

    @classmethod
    def of(cls, rule: AxisRule, operands: Sequence[ArrayType], results: Sequence[ArrayType]) -> Link:
        return cls((*rule.operands, *rule.results), [x.shape for x in (*operands, *results)], len(operands))

    @functools.cached_property
    def kept(self) -> list[int]:
        """The labels of the results, leading dimensions first."""
        return [label for labels in self.labels[self.operand_count :] for label in labels if label is not None]

    @functools.cached_property
    def reduced(self) -> set[int]:
        return {label for labels in self.labels for label in labels if label is not None} - set(self.kept)

    @functools.cached_property
    def _most_parts(self) -> dict[int | None, int]:
        found: dict[int | None, int] = {}
        for labels, sizes in zip(self.labels, self.shapes, strict=True):
            found |= {label: math.gcd(found.get(label, 0), size) for label, size in zip(labels, sizes, strict=True)}
        return found

    def choose(self, mesh: BaseMesh, layouts: Sequence[Layout]) -> Choice:
        """The way to split the work that best suits arrays with these layouts."""
        chosen: Choice = {}
        for label, axes in self._preferences(layouts):
            current = chosen.get(label, ())
            chosen[label] = extended(mesh, current, axes, axes_in(chosen.values()), self._most_parts[label])
        return chosen

    def _preferences(self, layouts: Sequence[Layout]) -> list[tuple[int, Axes]]:
        """A sum that the operands agree to split comes first, as only its smaller result moves. Then come the results.

        Of the operands' other wishes the leading dimension wins, so a batch stays split and weights are gathered.
        """

        def places(part: slice) -> list[tuple[int, Axes]]:
            pairs = zip(self.labels[part], layouts[part], strict=True)
            return [(label, axes) for pair in pairs for label, axes in zip(*pair, strict=True) if label is not None]

        operands, results = places(slice(self.operand_count)), places(slice(self.operand_count, None))

        def is_agreed(label: int, axes: Axes) -> bool:
            return all(split == axes if other == label else not set(split) & set(axes) for other, split in operands)

        sums = [place for place in operands if place[0] in self.reduced and place[1]]
        others = [place for place in operands if place[0] not in self.reduced and place[1]]
        others.sort(key=lambda place: self.kept.index(place[0]))
        return [place for place in sums if is_agreed(*place)] + results + others + sums

    def layouts(self, chosen: Choice) -> list[Layout]:
        return [tuple([() if label is None else chosen.get(label, ()) for label in labels]) for labels in self.labels]

    def partial_axes(self, chosen: Choice) -> Axes:
        """The mesh axes along which each device gets only one term of the result."""
        return axes_in([axes for label, axes in chosen.items() if label in self.reduced])


def extended(mesh: BaseMesh, current: Axes, offered: Axes, taken: Axes, size: int) -> Axes:
    """The axes of a dimension, continued as offered for as long as those are free and divide its size."""
    if offered[: len(current)] == current:
        for name in offered[len(current) :]:
            if name in taken or size % mesh.count((*current, name)):
                break
            current = (*current, name)
    return current


def splits(primitive: Primitive, operands: Sequence[ArrayType], results: Sequence[ArrayType]) -> Link:
    """The ways in which devices can compute parts of the results from parts of the operands."""
    return Link.of(_rule(primitive, *operands), operands, results)


def suggestions(primitive: Primitive, operands: Sequence[ArrayType], results: Sequence[ArrayType]) -> Link:
    """`splits`, where a dimension also keeps its layout through an operation that must see the whole of it."""
    if isinstance(primitive, _KEEP_THEIR_DIMENSIONS):
        shapes = [x.shape for x in (*operands, *results)]
        return Link([tuple(range(len(sizes))) for sizes in shapes], shapes, len(operands))
    return splits(primitive, operands, results)


@functools.singledispatch
def _rule(primitive: Primitive, *operands: ArrayType) -> AxisRule:
    """It is not known how to combine the terms of any other reduction, and an effect happens once."""
    rule = primitive.axes(*operands)
    if isinstance(primitive, (Dot, Reduce, CustomPartitioned)):
        return rule
    kept = set() if primitive.effects else {label for labels in rule.results for label in labels}
    return AxisRule(*[tuple([tuple([a if a in kept else None for a in x]) for x in side]) for side in rule])


@_rule.register
def _(reshape: shape.Reshape, x: ArrayType) -> AxisRule:
    """Dimensions with as many elements in front of them begin with the same blocks, whatever their sizes."""
    places = {math.prod(reshape.shape[:a]): a for a, n in enumerate(reshape.shape) if n > 1 and x.size}
    labels = tuple([places.get(math.prod(x.shape[:a])) if n > 1 else None for a, n in enumerate(x.shape)])
    return AxisRule((labels,), (tuple([a if a in labels else None for a in range(len(reshape.shape))]),))


@_rule.register
def _(convolution: Convolution, *operands: ArrayType) -> AxisRule:
    """The batch and, without groups, the channels."""
    spatial, (inner, outer) = (None,) * len(convolution.sizes), (1, 2) if convolution.groups == 1 else (None, None)
    labels = {INPUT: (0, *spatial, inner), KERNEL: (*spatial, inner, outer), OUTPUT: (0, *spatial, outer)}
    return AxisRule(tuple([labels[role] for role in convolution.operand_roles]), (labels[convolution.role],))


@_rule.register
def _(attention: AttentionPrimitive, *operands: ArrayType) -> AxisRule:
    """The batch and the heads. Those are last but one, in the logsumexp [..., N, T] too."""
    batch = operands[0].ndim - attention.core_rank

    def labels(types: Sequence[ArrayType]) -> tuple[Labels, ...]:
        return tuple([(*range(batch), *[None] * (x.ndim - batch - 2), batch, None) for x in types])

    return AxisRule(labels(operands), labels(attention.result_types(operands)))


def _indexed(primitive: Gather | Scatter, labels: Labels) -> Labels:
    """An array may be split where single elements are picked from it: each device deals with those that it has."""
    picked = [axis for axis, window in zip(primitive.indexing.axes, primitive.indexing.windows) if window in (None, 1)]
    return tuple([_UNPINNED + axis if axis in picked else label for axis, label in enumerate(labels)])


def _without_windows(primitive: Gather | Scatter, x: ArrayType, pieces: Labels) -> Labels:
    piece_axes = primitive.indexing.piece_axes(x.ndim)
    windows = [k for k, axis in enumerate(piece_axes, len(pieces) - len(piece_axes)) if axis in primitive.indexing.axes]
    return tuple([None if k in windows else label for k, label in enumerate(pieces)])


@_rule.register
def _(gather: Gather, x: ArrayType, *indices: ArrayType) -> AxisRule:
    array, index_labels, pieces = gather.indexing.labels(x, indices)
    array = _indexed(gather, array) if x.dtype in ops.add.accepts else array
    return AxisRule((array, *index_labels), (_without_windows(gather, x, pieces),))


@_rule.register
def _(scatter: Scatter, x: ArrayType, pieces: ArrayType, *indices: ArrayType) -> AxisRule:
    if scatter.combiner != "add":
        array, *others = scatter.axes(x, pieces, *indices).operands
    else:  # Each device can add some of the pieces.
        array, index_labels, piece_labels = scatter.indexing.labels(x, indices)
        others = [_without_windows(scatter, x, piece_labels), *index_labels]
    return AxisRule((_indexed(scatter, array), *others), (_indexed(scatter, array),))


@dataclass(frozen=True)
class Part:
    """One device's share of an equation."""

    mesh: BaseMesh
    layouts: Sequence[Layout]  # Of the operands, and then of the results.
    partial_axes: Axes
    shape: Shape  # Of its part of the first result.

    def position(self, axes: Axes) -> Array:
        return position_along({name: self.mesh.shape[name] for name in axes})

    def local_indices(self, primitive: Gather | Scatter, x: Array, indices: Sequence[Array]) -> Iterator[Array]:
        for axis, index in zip(primitive.indexing.axes, indices, strict=True):
            if axes := self.layouts[0][axis]:
                yield ops.sub(index, ops.mul(ops.convert(self.position(axes), index.dtype), x.shape[axis]))
            else:
                yield index


@functools.singledispatch
def compute(primitive: Primitive, part: Part, *operands: Array) -> Any:
    """A device's part of the results, from its parts of the operands."""
    return primitive(*operands)


@compute.register
def _(primitive: shape.Broadcast | shape.Reshape | shape.Empty, part: Part, *operands: Array) -> Array:
    return replace(primitive, shape=part.shape)(*operands)


@compute.register
def _(iota: shape.Iota, part: Part) -> Array:
    if not (axes := part.layouts[0][iota.axis]):
        return replace(iota, shape=part.shape)()
    index_dtype = dtypes.INT32 if iota.shape[iota.axis] < 2**31 else dtypes.INT64
    start = ops.mul(ops.convert(part.position(axes), index_dtype), part.shape[iota.axis])
    return ops.convert(ops.add(replace(iota, shape=part.shape, dtype=index_dtype)(), start), iota.dtype)


@compute.register
def _(primitive: shape.Slice, part: Part, x: Array) -> Array:
    return shape.take_ranges(x, [range(n) if a else r for r, n, a in zip(primitive.ranges, x.shape, part.layouts[0])])


@compute.register
def _(roll: Roll, part: Part, x: Array) -> Array:
    return roll.on_device(x, part.mesh, part.layouts[0][roll.axis])


@compute.register
def _(gather: Gather, part: Part, x: Array, *indices: Array) -> Array:
    if not part.partial_axes:
        return gather(x, *indices)
    whole = whole_shape(part.mesh, part.layouts[0], x.shape)
    local = list(part.local_indices(gather, x, gather.indexing.clamped(whole, indices)))
    # Adding -0.0 changes nothing, not even the sign of a zero.
    return ops.select(gather.indexing.in_bounds(x.shape, local), gather(x, *local), _neutral(x))


@compute.register
def _(scatter: Scatter, part: Part, x: Array, pieces: Array, *indices: Array) -> Array:
    if part.partial_axes:  # Only the first device's term starts from the array.
        x = ops.select(ops.eq(part.position(part.partial_axes), 0), x, _neutral(x))
    return scatter(x, pieces, *part.local_indices(scatter, x, indices))


def _neutral(x: Array) -> complex:
    return complex(-0.0, -0.0) if x.dtype in dtypes.COMPLEX else -0.0 if x.dtype in dtypes.INEXACT else 0
