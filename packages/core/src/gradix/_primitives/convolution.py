"""Convolution and its two transposes.

All three are the partial derivatives of one trilinear form, so each transposes to the others. With
channels last, and positions outside the input counting as zero, the form is the sum of

    input[n, p * stride + t * dilation - padding, (g, i)] * kernel[t, i, (g, o)] * output[n, p, (g, o)]

over examples n, output positions p, taps t, groups g and the channels i and o within a group.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from gradix._base import dtypes
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.types import ArrayType, Shape
from gradix._primitives import elementwise, reference, shape
from gradix._primitives.dot import Dot
from gradix._tracing.array import Array
from gradix._tracing.primitive import BatchAxis, LibraryPrimitive, Tangent

INPUT, KERNEL, OUTPUT = ROLES = range(3)
Region = tuple[range, ...]

# With one input channel a group there is no matrix product to speak of, and a small window is faster
# as a fused stencil, unless it is depthwise with enough channels for the routine's vectors.
MIN_DEPTHWISE_CHANNELS = 8
MAX_STENCIL_TAPS = 9
MAX_STENCIL_OUTPUTS = 4


@dataclass(frozen=True)
class Convolution(LibraryPrimitive):
    """Computes the array in one role from the other two, which come in the order of `ROLES`."""

    role: ClassVar[int]

    sizes: Shape  # Of the result's spatial axes; they imply the padding at the far end.
    strides: tuple[int, ...]
    padding: tuple[int, ...]  # At the near end; it may be negative.
    dilation: tuple[int, ...]
    groups: int
    full_precision: bool = False  # As for `Dot`.

    @property
    def operand_roles(self) -> list[int]:
        return [role for role in ROLES if role != self.role]

    def shapes(self, first: Shape, second: Shape) -> tuple[Shape, Shape, Shape]:
        """The shape in each role."""
        if self.role == INPUT:
            return (second[0], *self.sizes, first[-2] * self.groups), first, second
        if self.role == KERNEL:
            return first, (*self.sizes, first[-1] // self.groups, second[-1]), second
        return first, second, (first[0], *self.sizes, second[-1])

    def infer(self, first: ArrayType, second: ArrayType) -> ArrayType:
        if first.dtype != second.dtype or first.dtype not in dtypes.NUMBER:
            raise TypeError(located(f"A convolution needs numbers of one dtype, got {first} and {second}."))
        if first.ndim == second.ndim == len(self.sizes) + 2:
            x, w, y = shapes = self.shapes(first.shape, second.shape)
            if (x[0], x[-1], w[-1], w[-1] % self.groups) == (y[0], w[-2] * self.groups, y[-1], 0):
                return ArrayType(shapes[self.role], first.dtype, first.weak_type and second.weak_type)
        raise TypeError(located(f"The operands {first} and {second} do not fit {self}."))

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        shapes = self.shapes(*[x.shape for x in operands])
        grouped = self._grouped(shapes)
        parts = [reference.widened(x).reshape(grouped[role]) for x, role in zip(operands, self.operand_roles)]
        result, dot = np.zeros(grouped[self.role], parts[0].dtype), self._dot()
        for regions in self._taps(grouped):
            keys: list[Any] = [tuple([slice(r.start, r.stop, r.step) for r in region]) for region in regions]
            keys[KERNEL] = tuple([r.start for r in regions[KERNEL][:-3]])
            result[keys[self.role]] += dot.evaluate(*[x[keys[role]] for x, role in zip(parts, self.operand_roles)])
        return result.reshape(shapes[self.role])

    def tangent(self, result: Array, primals: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        (x, y), (dx, dy) = primals, tangents
        return elementwise.add_tangents(None if dx is None else self(dx, y), None if dy is None else self(x, dy))

    def transpose(self, cotangent: Array, *operands: Any) -> Sequence[Tangent]:
        arrays = {self.role: cotangent, **dict(zip(self.operand_roles, operands))}
        linear = [role for role, x in arrays.items() if isinstance(x, ArrayType)]
        if len(linear) != 1:
            return super().transpose(cotangent, *operands)
        (wanted,) = linear
        sizes = _spatial(arrays[wanted].shape, wanted)
        other = _BY_ROLE[wanted](sizes, self.strides, self.padding, self.dilation, self.groups, self.full_precision)
        result = other(*[arrays[role] for role in other.operand_roles])
        return [result if role == wanted else None for role in self.operand_roles]

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[Array, bool]:
        """The mapped axis joins the axis that exactly the batched arrays have; the groups, if all are batched."""
        shared = next((role for role, is_batched in zip(self.operand_roles, batched) if not is_batched), None)
        # For each batched role: the axis that it joins, and the size of the factor of it that stays in front.
        places = {
            KERNEL: {INPUT: (0, 1), OUTPUT: (0, 1)},
            INPUT: {KERNEL: (-1, self.groups), OUTPUT: (-1, self.groups)},
            OUTPUT: {INPUT: (-1, self.groups), KERNEL: (-2, 1)},
            None: dict.fromkeys(ROLES, (-1, 1)),
        }[shared]
        example = self.infer(*[x.aval.with_shape(x.shape[is_batched:]) for x, is_batched in zip(operands, batched)])
        if axis.size == 0:
            return shape.zeros(example.with_shape((0, *example.shape))), True
        folded = [_fold(x, *places[role]) if role in places else x for x, role in zip(operands, self.operand_roles)]
        result = replace(self, groups=self.groups * (axis.size if shared is None else 1))(*folded)
        joined, outer = places[self.role]
        joined %= result.ndim
        before, size, after = example.shape[:joined], example.shape[joined], example.shape[joined + 1 :]
        split = shape.reshape(result, (*before, outer, axis.size, size // outer, *after))
        return shape.reshape(shape.move_axis(split, joined + 1, 0), (axis.size, *example.shape)), True

    def decompose(self, *operands: Array) -> Array | None:
        """Back ends see integers, float32 and float64, and only where their routine is the better way."""
        first, second = operands
        result = self.infer(first.aval, second.aval)
        if 0 in (first.aval.size, second.aval.size, result.size):
            return shape.zeros(result)
        if result.dtype in dtypes.NARROW_FLOAT:
            wide = self(*[elementwise.convert(x, dtypes.FLOAT32) for x in operands])
            return elementwise.convert(wide, result.dtype, result.weak_type)
        if result.dtype in dtypes.COMPLEX:
            (a, b), (c, d) = [(elementwise.real(x), elementwise.imag(x)) for x in operands]
            real, imag = elementwise.sub(self(a, c), self(b, d)), elementwise.add(self(a, d), self(b, c))
            return elementwise.make_complex(real, imag)
        return self.sum_of_taps(operands) if self.has_few_taps(first, second) else None

    def has_few_taps(self, first: Array, second: Array) -> bool:
        """Whether `sum_of_taps` is faster than a routine."""
        *window, inputs, outputs = self.shapes(first.shape, second.shape)[KERNEL]
        is_depthwise = outputs == self.groups >= MIN_DEPTHWISE_CHANNELS
        is_stencil = inputs == 1 and outputs <= MAX_STENCIL_OUTPUTS * self.groups and not is_depthwise
        return math.prod(window) <= (MAX_STENCIL_TAPS if is_stencil and self.role != KERNEL else 1)

    def sum_of_taps(self, operands: Sequence[Array]) -> Array:
        result = self.infer(*[x.aval for x in operands])
        grouped = self._grouped(self.shapes(*[x.shape for x in operands]))
        parts = {role: shape.reshape(x, grouped[role]) for x, role in zip(operands, self.operand_roles)}
        terms = []
        for regions in self._taps(grouped):
            pieces = {role: shape.take_ranges(x, regions[role]) for role, x in parts.items()}
            if KERNEL in pieces:
                pieces[KERNEL] = shape.reshape(pieces[KERNEL], grouped[KERNEL][-3:])
            region = regions[self.role]
            term = shape.reshape(self._dot()(*pieces.values()), tuple(map(len, region)))
            terms.append(
                shape.pad(term, [(r[0], n - 1 - r[-1], r.step - 1) for r, n in zip(region, grouped[self.role])])
            )
        return shape.reshape(functools.reduce(elementwise.add, terms), result.shape) if terms else shape.zeros(result)

    def _grouped(self, shapes: Sequence[Shape]) -> list[Shape]:
        """The shapes with the last axis split into groups and channels."""
        return [(*sizes[:-1], self.groups, sizes[-1] // self.groups) for sizes in shapes]

    def _dot(self) -> Dot:
        """The product for one tap, on grouped arrays."""
        *positions, group, i, o = range(len(self.sizes) + 4)
        labels = (*positions, group, i), (i, group, o), (*positions, group, o)
        first, second = self.operand_roles
        return Dot(labels[first], labels[second], labels[self.role], self.full_precision)

    def _taps(self, grouped: Sequence[Shape]) -> Iterator[list[Region]]:
        """For each tap that meets the input, the region of each grouped array that it involves."""
        x, w, y = ([range(size) for size in sizes] for sizes in grouped)
        axes = [
            list(self._axis_taps(axis, len(x[axis + 1]), len(w[axis]), len(y[axis + 1])))
            for axis in range(len(self.sizes))
        ]
        for choice in itertools.product(*axes):
            inputs, taps, outputs = ([ranges[role] for ranges in choice] for role in ROLES)
            yield [(x[0], *inputs, *x[-2:]), (*taps, *w[-3:]), (y[0], *outputs, *y[-2:])]

    def _axis_taps(self, axis: int, inputs: int, taps: int, outputs: int) -> Iterator[Region]:
        stride = self.strides[axis]
        for tap in range(taps):
            origin = tap * self.dilation[axis] - self.padding[axis]
            start, stop = max(-(origin // stride), 0), min(-((origin - inputs) // stride), outputs)
            if start < stop:
                reached = range(origin + start * stride, origin + (stop - 1) * stride + 1, stride)
                yield reached, range(tap, tap + 1), range(start, stop)


class Conv(Convolution):
    """The output, from the input and the kernel."""

    role = OUTPUT


class ConvInputGrad(Convolution):
    """The input's cotangent, from the kernel and the output's. It is also the transposed convolution."""

    role = INPUT


class ConvKernelGrad(Convolution):
    """The kernel's cotangent, from the input and the output's cotangent."""

    role = KERNEL


_BY_ROLE = {kind.role: kind for kind in (Conv, ConvInputGrad, ConvKernelGrad)}


def _spatial(sizes: Shape, role: int) -> Shape:
    return sizes[:-2] if role == KERNEL else sizes[1:-1]


def _fold(x: Array, axis: int, outer: int) -> Array:
    """Merges the leading axis into `axis` of the rest, behind a factor of that axis of size `outer`."""
    count, *sizes = x.shape
    axis %= len(sizes)
    before, size, after = sizes[:axis], sizes[axis], sizes[axis + 1 :]
    split = shape.reshape(x, (count, *before, outer, size // outer, *after))
    return shape.reshape(shape.move_axis(split, 0, axis + 1), (*before, count * size, *after))
