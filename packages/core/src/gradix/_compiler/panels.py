"""Packs a matrix once for all the products that a loop makes with it."""

from __future__ import annotations

from gradix._compiler.index import ZERO, Index, Point
from gradix._compiler.sources import Memory, Part, Source
from gradix._compiler.writer import Writer
from gradix._ir.types import ArrayType
from gradix.backend.kernel import Address, View

_FEWEST_ROWS = 4  # Fewer want wider tiles than a panel.
_MOST_ROWS = 256  # With more, packing is a small part of each product.
_MOST_BYTES = 1 << 22


def in_panels(writer: Writer, source: Source, matrix: View, rows: int) -> View | None:
    """The right operand for `rows` rows, packed, if it outlasts a loop and is slow to read as it lies."""
    memory, itemsize = source.memory(), matrix.buffer.dtype.itemsize
    width = writer.context.machine.panel_bytes // itemsize
    if not width or memory is None or not _FEWEST_ROWS <= rows <= _MOST_ROWS:
        return None
    (depth, columns), (down, across) = matrix.shape, matrix.strides
    is_slow = across != 1 or (
        columns > width and 16 * depth * abs(down) * itemsize > writer.context.machine.cache_bytes
    )
    since = max([memory.since, *[value.depth for value, _ in matrix.start.terms]])
    is_reused = any(since < loop for loop, _ in writer.sequential)
    if not (is_slow and is_reused and columns >= width and depth * columns * itemsize <= _MOST_BYTES):
        return None
    key, shape = (matrix.start, matrix.shape, matrix.strides), (-(-columns // width), depth, width)
    if key not in memory.rearranged:
        with writer.outside(since):
            memory.rearranged[key] = Memory.allocate(writer, Part(ArrayType(shape, matrix.buffer.dtype)))
            _pack(writer, matrix, memory.rearranged[key], since)
    packed = memory.rearranged[key]
    return View(packed.buffer, writer.address(ZERO), shape, packed.strides)


def _pack(writer: Writer, matrix: View, panels: Memory, since: int) -> None:
    (depth, columns), (down, across), width = matrix.shape, matrix.strides, panels.part.shape[-1]

    def move(point: Point) -> None:
        panel, row, column = point
        offset = writer.address(row * down + (panel * width + column) * across)
        address = Address((*matrix.start.terms, *offset.terms), matrix.start.constant + offset.constant)
        panels.put(point, writer.load(matrix.buffer, address, since))

    writer.for_each((columns // width, depth, width), move)
    writer.for_each((depth, columns % width), lambda point: move((Index(columns // width), *point)))
