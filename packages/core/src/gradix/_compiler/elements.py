"""How to compute one element of a result from elements of the operands.

Slices, pads, gathers and the like only map indices, so they fuse into whatever reads them.
"""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from gradix._base import dtypes
from gradix._compiler.filters import Sliding
from gradix._compiler.index import ZERO, Index, Point, flatten, unflatten
from gradix._compiler.sources import Function, Mapped, Source, Undefined
from gradix._compiler.writer import Writer
from gradix._ir.program import Equation
from gradix._ir.types import Shape
from gradix._primitives import shape as shapes
from gradix._primitives.elementwise import Bitcast, Convert, Elementwise
from gradix._primitives.indexing import Gather, Indexing, Scatter
from gradix._primitives.shape import Broadcast, Concatenate, Iota, Pad, Reshape, Slice, Transpose
from gradix.backend.kernel import Value

_SMALLEST_WINDOW = 512  # In elements. Lanes may each take a smaller one, and then read their own copy faster.


def is_view(primitive: Any) -> bool:
    """Whether reading an element of the result is just reading one of the operand."""
    return isinstance(primitive, (Broadcast, Reshape, Transpose, Slice, Sliding)) or primitive.name == "barrier"


def is_window(equation: Equation) -> bool:
    """Whether a gather takes one large piece, which is a view of the operand from a computed place."""
    if not isinstance(equation.primitive, Gather) or equation.primitive.indexing.batch:
        return False
    return equation.outputs[0].aval.size >= _SMALLEST_WINDOW and all(x.aval.size == 1 for x in equation.inputs[1:])


def is_single_update(equation: Equation) -> bool:
    """Whether a scatter writes one piece for each example."""
    x, _, *indices = [atom.aval for atom in equation.inputs]
    return equation.primitive.indexing.picks_one(x.shape, indices)


def lazy_result(writer: Writer, equation: Equation, operands: Sequence[Source]) -> Source:
    """The result of an equation, computed element by element where it is read."""
    primitive, aval = equation.primitive, equation.outputs[0].aval
    if is_view(primitive):
        return Mapped(operands[0], _index_map(primitive, equation.inputs[0].aval.shape, aval.shape))
    if is_window(equation):
        return Mapped(operands[0], functools.partial(_gathered_point, writer, equation, operands))
    if isinstance(primitive, shapes.Empty):
        return Undefined(lambda _: writer.constant(0, dtypes.storage(aval.dtype)))
    rule = _elementwise if isinstance(primitive, Elementwise) else _RULES[type(primitive)]

    def element(point: Point) -> Value:
        found = writer.known.get((element, point))
        if found is None:
            found = rule(writer, equation, operands, point)
            writer.remember((element, point), found)
        return found

    return Function(element)


def _index_map(primitive: Any, operand: Shape, result: Shape) -> Callable[[Point], Point]:
    match primitive:
        case Broadcast(kept=kept):
            return lambda point: tuple([point[a] if n > 1 else ZERO for a, n in zip(kept, operand, strict=True)])
        case Transpose(permutation):
            inverse = [permutation.index(axis) for axis in range(len(operand))]
            return lambda point: tuple([point[axis] for axis in inverse])
        case Slice(ranges):
            return lambda point: tuple([i * r.step + r.start for i, r in zip(point, ranges, strict=True)])
        case Sliding():
            return primitive.origin
        case Reshape():
            return functools.partial(_reshaped, _reshape_groups(operand, result), operand, result)
    return lambda point: point


def _reshape_groups(operand: Shape, result: Shape) -> list[tuple[slice, slice]]:
    """The runs of axes that a reshape regroups independently of the others."""
    counts = [list(itertools.accumulate(shape, lambda a, b: a * b, initial=1)) for shape in (operand, result)]
    common = sorted(set(counts[0]) & set(counts[1]))
    edges = [(0, 0), *[tuple(bisect.bisect_right(c, count) - 1 for c in counts) for count in common]]
    return [(slice(a[0], b[0]), slice(a[1], b[1])) for a, b in itertools.pairwise(edges)]


def _reshaped(groups: list[tuple[slice, slice]], operand: Shape, result: Shape, point: Point) -> Point:
    moved: list[Index] = []
    for old, new in groups:
        sizes = operand[old]
        positions = iter(unflatten(flatten(point[new], result[new]), [size for size in sizes if size > 1]))
        moved += [next(positions) if size > 1 else ZERO for size in sizes]
    return tuple(moved)


def broadcast_point(point: Point, shape: Shape) -> Point:
    """The point of an operand of this shape that broadcasts to `point`."""
    return tuple([i if n > 1 else ZERO for i, n in zip(point[len(point) - len(shape) :], shape, strict=True)])


def _elementwise(writer: Writer, equation: Equation, operands: Sequence[Source], point: Point) -> Value:
    pairs = zip(operands, equation.inputs, strict=True)
    values = [source.element(broadcast_point(point, atom.aval.shape)) for source, atom in pairs]
    primitive = equation.primitive
    dtype = dtypes.storage(primitive.dtype) if isinstance(primitive, (Convert, Bitcast)) else None
    return writer.compute(primitive.name, *values, dtype=dtype)


def _iota(writer: Writer, equation: Equation, operands: Sequence[Source], point: Point) -> Value:
    return writer.convert(writer.value(point[equation.primitive.axis]), equation.primitive.dtype)


def _pad(writer: Writer, equation: Equation, operands: Sequence[Source], point: Point) -> Value:
    conditions, inner = [], []
    for index, places in zip(point, equation.primitive.places(equation.inputs[0].aval.shape), strict=True):
        shifted = index + -places.start
        position, gap = divmod(shifted, places.step) if places.step > 1 else (shifted, ZERO)
        conditions += [writer.within(shifted, places[-1] - places.start + 1), writer.below(gap, 1)]
        inner.append(position)
    fill = operands[1].element(())
    return writer.choose(writer.all_of(conditions), fill.dtype, lambda: operands[0].element(tuple(inner)), lambda: fill)


def _concatenate(writer: Writer, equation: Equation, operands: Sequence[Source], point: Point) -> Value:
    axis, dtype = equation.primitive.axis, dtypes.storage(equation.outputs[0].aval.dtype)
    starts = list(itertools.accumulate([atom.aval.shape[axis] for atom in equation.inputs], initial=0))

    def search(low: int, high: int) -> Value:
        if high - low == 1:
            position = ZERO if starts[high] - starts[low] == 1 else point[axis] + -starts[low]
            return operands[low].element((*point[:axis], position, *point[axis + 1 :]))
        middle = (low + high) // 2
        is_early = writer.below(point[axis], starts[middle])
        return writer.choose(is_early, dtype, lambda: search(low, middle), lambda: search(middle, high))

    return search(0, len(operands))


def index_values(equation: Equation, operands: Sequence[Source], point: Point) -> list[Value]:
    """The indices of a gather or scatter at a point of their common shape."""
    count = len(equation.primitive.indexing.axes)
    pairs = zip(operands[-count:], equation.inputs[-count:], strict=True)
    return [source.element(broadcast_point(point, atom.aval.shape)) for source, atom in pairs]


def split_piece_point(indexing: Indexing, ndim: int, point: Point) -> tuple[Point, dict[int, Index]]:
    """A point of the pieces as a point of the indices, and positions along the array's own axes."""
    piece_axes = indexing.piece_axes(ndim)
    rank = len(point) - len(piece_axes)
    axes = [*range(indexing.batch), *piece_axes]
    return point[:rank], dict(zip(axes, point[: indexing.batch] + point[rank:], strict=True))


def array_point(indexing: Indexing, positions: dict[int, Index], starts: Sequence[Index]) -> Point:
    moved = {axis: positions.get(axis, ZERO) + start for axis, start in zip(indexing.axes, starts, strict=True)}
    return tuple([index for _, index in sorted((positions | moved).items(), key=lambda item: item[0])])


def in_bounds(writer: Writer, indices: Sequence[Value], limits: Sequence[int]) -> Value:
    conditions = []
    for index, limit in zip(indices, limits, strict=True):
        low, high = writer.constant(0, index.dtype), writer.constant(limit, index.dtype)
        conditions += [writer.compute("le", low, index), writer.compute("le", index, high)]
    return writer.all_of(conditions)


def _gather(writer: Writer, equation: Equation, operands: Sequence[Source], point: Point) -> Value:
    return operands[0].element(_gathered_point(writer, equation, operands, point))


def _gathered_point(writer: Writer, equation: Equation, operands: Sequence[Source], point: Point) -> Point:
    indexing, x = equation.primitive.indexing, equation.inputs[0].aval
    where, positions = split_piece_point(indexing, x.ndim, point)
    starts = list(map(writer.clamped, index_values(equation, operands, where), indexing.limits(x.shape)))
    return array_point(indexing, positions, starts)


def _single_update(writer: Writer, equation: Equation, operands: Sequence[Source], point: Point) -> Value:
    indexing, combiner = equation.primitive.indexing, equation.primitive.combiner
    x, pieces = equation.inputs[0].aval, equation.inputs[1].aval
    piece_axes, limits = indexing.piece_axes(x.ndim), indexing.limits(x.shape)
    where = point[: indexing.batch] + (ZERO,) * (pieces.ndim - len(piece_axes) - indexing.batch)
    indices = index_values(equation, operands, where)
    conditions, inside = [in_bounds(writer, indices, limits)], list(point)
    for axis, window, index, limit in zip(indexing.axes, indexing.windows, indices, limits, strict=True):
        inside[axis] = point[axis] - writer.clamped(index, limit)
        conditions.append(writer.within(inside[axis], window or 1))
    piece_point = where + tuple(
        [inside[axis] if pieces.shape[len(where) + k] > 1 else ZERO for k, axis in enumerate(piece_axes)]
    )
    old, hit = operands[0].element(point), writer.all_of(conditions)

    def updated() -> Value:
        new = operands[1].element(piece_point)
        return writer.compute(combiner, old, new) if combiner else new

    if all((window or 1) == 1 for window in indexing.windows):  # The piece can be read wherever the point is.
        return writer.compute("select", hit, updated(), old)
    return writer.choose(hit, old.dtype, updated, lambda: old)


_RULES = {Iota: _iota, Pad: _pad, Concatenate: _concatenate, Gather: _gather, Scatter: _single_update}
