"""Forms of sequential primitives that many threads can share, for machines on which one thread is slow."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gradix._base import dtypes
from gradix._compiler.cost import SERIAL_STEPS
from gradix._compiler.loop_axes import LoopedDot, is_large_product
from gradix._compiler.looped_routines import as_loops
from gradix._primitives import elementwise, reference, shape
from gradix._primitives.dot import Dot
from gradix._primitives.indexing import Scatter
from gradix._primitives.reduction import Cumulative, Reduce
from gradix._tracing.array import Array, scalar
from gradix._tracing.primitive import LibraryPrimitive, Primitive
from gradix.backend.interface import Machine

_RUN = 16  # The elements that one thread of a long scan walks.
# Inside a loop, a product of fewer terms takes less time than the launches into which a routine would cut each step.
_LOOPED_PRODUCT = 1 << 22
_SMALL_MATRIX = 256  # It would leave most of a routine's tile empty, however many examples it is applied to.


def in_parallel(machine: Machine, primitive: Primitive, operands: Sequence[Array], repeated: bool) -> Any:
    """The result by way of more parallel primitives, or None to leave the equation as it is."""
    if type(primitive) is Dot and repeated and operands[0].dtype in (dtypes.FLOAT32, dtypes.FLOAT64):
        shapes = [x.shape for x in operands]
        if is_large_product(primitive, *shapes) and _is_light(primitive, primitive.sizes(*shapes)):
            return LoopedDot(**vars(primitive))(*operands)
    if isinstance(primitive, LibraryPrimitive) and repeated:
        return as_loops(primitive, operands)
    if isinstance(primitive, Cumulative):
        (x,), length = operands, operands[0].shape[primitive.axis]
        if length > 4 * SERIAL_STEPS and 0 < x.size // length < machine.max_tasks * machine.vector_bytes // 16:
            return _scan_in_runs(primitive, x)
    if isinstance(primitive, Scatter) and primitive.combiner and operands[0].dtype in dtypes.NARROW_FLOAT:
        x, pieces, *indices = operands
        if pieces.size > SERIAL_STEPS**2:  # Narrow floats have no atomics.
            wide = [elementwise.convert(y, dtypes.FLOAT32) for y in (x, pieces)]
            return elementwise.convert(primitive(*wide, *indices), x.dtype)
    return None


def _is_light(dot: Dot, sizes: Mapping[int, int]) -> bool:
    a, b, _ = sorted([math.prod([sizes[label] for label in labels]) for labels in dot.roles()[1:]])
    return math.prod(sizes.values()) <= _LOOPED_PRODUCT or a * b <= _SMALL_MATRIX


def _scan_in_runs(scan: Cumulative, x: Array) -> Array:
    """Scans short runs side by side, then the runs' totals, and combines the two."""
    axis, length, dtype = scan.axis, x.shape[scan.axis], dtypes.accumulator(x.dtype)
    neutral = reference.identity(scan.combiner, dtype)
    widths = [(0, -length % _RUN if k == axis else 0, 0) for k in range(x.ndim)]
    padded = shape.pad(elementwise.convert(x, dtype), widths, scalar(neutral, dtype, False))
    runs = shape.reshape(padded, (*x.shape[:axis], padded.shape[axis] // _RUN, _RUN, *x.shape[axis + 1 :]))
    before = scan.delayed(scan(Reduce(scan.combiner, (axis + 1,))(runs)), 1, neutral)
    offsets = shape.reshape(before, (*runs.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
    result = elementwise.COMBINERS[scan.combiner](offsets, replace(scan, axis=axis + 1)(runs))
    result = shape.slice_axis(shape.reshape(result, padded.shape), axis, 0, length)
    return elementwise.convert(result, x.dtype, x.weak_type)
