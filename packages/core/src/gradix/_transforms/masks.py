"""Masked cotangents, which keep the side of a `select` that was not chosen from poisoning a gradient.

Zeroing a cotangent at the `select` is not enough: the zero then meets an infinite slope and becomes NaN. So the
condition travels on with the cotangent through elementwise work, and is applied only where elements are mixed.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeAlias

from gradix._ir.types import ArrayType, Shape
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._tracing.array import Array
from gradix._tracing.primitive import Labels, Primitive

_REARRANGEMENTS = (shape.Reshape, shape.Transpose, shape.Concatenate)


class Masked(NamedTuple):
    """The cotangent that is `value` where `condition`, which broadcasts to it, equals `sense`; elsewhere it is zero."""

    value: Array
    condition: Array
    sense: bool = True
    applied: bool = False  # Whether `value` already has those zeros.

    def mask(self) -> Array:
        return self.condition if self.sense else ops.bitwise_not(self.condition)


Cotangent: TypeAlias = Array | Masked | None


def unmasked(cotangent: Cotangent) -> Any:
    """The cotangent as a plain array, or None."""
    if type(cotangent) is not Masked:
        return cotangent
    value, condition, sense, applied = cotangent
    return value if applied else ops.select(condition, value, 0) if sense else ops.select(condition, 0, value)


def add_cotangents(x: Cotangent, y: Cotangent) -> Cotangent:
    if x is None or y is None:
        return y if x is None else x
    if type(x) is not Masked or type(y) is not Masked:
        return ops.add(unmasked(x), unmasked(y))
    if x.condition is not y.condition:
        return Masked(ops.add(unmasked(x), unmasked(y)), ops.bitwise_or(x.mask(), y.mask()), applied=True)
    if x.sense == y.sense:
        return Masked(ops.add(x.value, y.value), x.condition, x.sense, x.applied and y.applied)
    return ops.select(x.condition, x.value, y.value) if x.sense else ops.select(x.condition, y.value, x.value)


def transpose_select(cotangent: Array | Masked, condition: Any, *arms: Any) -> Sequence[Cotangent]:
    def chosen(sense: bool) -> Masked:
        if not isinstance(cotangent, Masked):
            return Masked(cotangent, condition, sense)
        narrowed = Masked(cotangent.value, condition, sense)
        return Masked(cotangent.value, ops.bitwise_and(cotangent.mask(), narrowed.mask()))

    if isinstance(condition, ArrayType):
        return ops.select.transpose(unmasked(cotangent), condition, *arms)
    sides = zip(arms, (True, False))
    return [None, *[_sum_to(chosen(sense), x.shape) if isinstance(x, ArrayType) else None for x, sense in sides]]


def transpose_masked(primitive: Primitive, cotangent: Masked, *operands: Any) -> Sequence[Cotangent]:
    """The transpose of a primitive, with the mask carried on if the primitive keeps elements apart."""
    value, condition, sense, applied = cotangent
    if isinstance(primitive, ops.Row):
        applied = applied and primitive is not ops.mul and primitive is not ops.div
        parts = zip(primitive.transpose_unreduced(value, *operands), operands)
        return [None if p is None else _sum_to(Masked(p, condition, sense, applied), x.shape) for p, x in parts]
    if isinstance(primitive, ops.Convert):
        return [Masked(ops.convert(value, operands[0].dtype, operands[0].weak_type), condition, sense, applied)]
    if isinstance(primitive, _REARRANGEMENTS) or (
        type(primitive) is shape.Broadcast and operands[0].size == value.size
    ):
        return _rearranged(primitive, cotangent, operands)
    return primitive.transpose(unmasked(cotangent), *operands)


def _rearranged(primitive: Primitive, cotangent: Masked, operands: Sequence[Any]) -> list[Cotangent]:
    value, condition, sense, applied = cotangent
    if type(primitive) is shape.Broadcast:
        primitive = shape.Reshape(value.shape)
    values = primitive.transpose(value, *operands)
    conditions = _rearranged_condition(primitive, condition, value, operands) if condition.ndim else repeat(condition)
    return [None if x is None else Masked(x, moved, sense, applied) for x, moved in zip(values, conditions)]


def _rearranged_condition(
    primitive: Primitive, condition: Array, value: Array, operands: Sequence[Any]
) -> Iterable[Any]:
    """It is stretched only along the axes that are taken apart, so that it can outlive a sum over the others."""
    rule = primitive.axes(*[x if isinstance(x, ArrayType) else x.aval for x in operands])
    sizes = zip(reversed(rule.results[0]), chain(reversed(condition.shape), repeat(1)))
    constant = {label for label, size in sizes if size == 1 and label is not None}

    def narrowed(labels: Labels, full: Shape) -> Shape:
        return tuple([1 if label in constant else size for label, size in zip(labels, full)])

    types = [ArrayType(narrowed(labels, x.shape), condition.dtype) for labels, x in zip(rule.operands, operands)]
    return primitive.transpose(shape.broadcast_to(condition, narrowed(rule.results[0], value.shape)), *types)


def _sum_to(cotangent: Masked, target: Shape) -> Cotangent:
    """The mask outlives a sum only over axes along which it does not vary."""
    value, condition, sense, applied = cotangent
    if value.shape == target:
        return cotangent
    kept = condition.shape[max(condition.ndim - len(target), 0) :]
    if math.prod(kept) == condition.size and shape.broadcast_shapes("select", kept, target) == target:
        return Masked(shape.sum_to(value, target), shape.reshape(condition, kept), sense, applied)
    return shape.sum_to(unmasked(cotangent), target)
