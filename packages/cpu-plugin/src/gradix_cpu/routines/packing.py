"""Copies a strided block of a matrix into panels that a micro-kernel reads from front to back."""

from __future__ import annotations

from functools import partial

from gradix_cpu.routines.builder import I64, Function, Index, PointerTo, RoutineBuilder, Value
from gradix_cpu.shuffles import BLOCK_BYTES, to_columns


def pack(
    builder: RoutineBuilder,
    f: Function,
    panels: Value,
    width: int,
    source: Value,
    strides: tuple[int, int],
    shape: tuple[Index, Index],
) -> None:
    """Writes source[p, j] to panels[j // width, p, j % width]; the last panel may stay partly unwritten."""
    element = source.type.element
    lanes = builder.lanes(element)
    if strides[1] == 1:
        kind, emit = "rows", partial(_emit_row_copies, width=width)
    elif strides[0] == 1 and width % lanes == 0:
        kind, emit = "columns", partial(_emit_transposes, width=width, lanes=lanes)
    else:
        kind, emit = "elements", partial(_emit_element_copies, width=width)
    parameters = (PointerTo(element), PointerTo(element), I64, I64, I64, I64)
    f.call(builder.share(f"pack.{element}.{kind}.{width}", parameters, emit), panels, source, *strides, *shape)


def _emit_row_copies(f: Function, width: int) -> None:
    panels, source, step, _, depth, columns = f.parameters
    whole = columns - columns % width
    with f.range(0, depth, nonempty=True) as p:
        source_row, panel_row = source + p * step, panels + p * width
        with f.range(0, whole, width) as j:
            f.store(panel_row + j * depth, f.load(source_row + j, width))
    _emit_element_copies(f, width, first_column=whole)


def _emit_transposes(f: Function, width: int, lanes: int) -> None:
    _, source, _, stride, depth, columns = f.parameters
    side = BLOCK_BYTES // source.type.element.itemsize
    whole_columns, whole_depth = columns - columns % lanes, depth - depth % side
    with f.range(0, whole_columns, lanes) as j:
        lines = [source + (j + lane) * stride for lane in range(lanes)]
        panel = _panel_column(f, j, width)
        with f.range(0, whole_depth, side) as p:
            pieces = [f.load(line + p, side) for line in lines]
            for row, vector in enumerate(to_columns(f.shuffle, pieces, side)):
                f.store(panel + (p + row) * width, vector)
        with f.range(whole_depth, depth) as p, f.range(0, lanes) as lane:
            f.store(panel + (p * width + lane), f.load(lines[0] + (lane * stride + p)))
    _emit_element_copies(f, width, first_column=whole_columns)


def _emit_element_copies(f: Function, width: int, first_column: Index = 0) -> None:
    _, source, step, stride, depth, columns = f.parameters
    with f.range(first_column, columns) as j:
        line, panel = source + j * stride, _panel_column(f, j, width)
        with f.range(0, depth, nonempty=True) as p:
            f.store(panel + p * width, f.load(line + p * step))


def _panel_column(f: Function, column: Index, width: int) -> Value:
    panels, depth, within = f.parameters[0], f.parameters[4], column % width
    return panels + ((column - within) * depth + within)
