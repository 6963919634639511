"""The register-tiled inner loops of matrix products.

Sizes and strides are run-time arguments, so a module compiles each tile shape once however many
products use it. A tile that overhangs the last row repeats that row instead: it computes and
stores the same numbers twice, which is harmless because every load of C precedes every store.
"""

from __future__ import annotations

from functools import partial

from gradix.backend import dataclass
from gradix_cpu.routines.builder import I64, Function, Index, PointerTo, RoutineBuilder, Type, Value


@dataclass(frozen=True)
class Tile:
    """The block of C that stays in registers."""

    rows: int
    columns: int


def outer_product_kernel(builder: RoutineBuilder, element: Type, tile: Tile) -> str:
    """C (+)= A @ B, with vectors along the rows of B and C. The arguments are:

    a, a_strip, a_row, a_step: A[i, p] is at a + (i // tile.rows) * a_strip + (i % tile.rows) * a_row + p * a_step
    b, b_panel, b_step: B[p, j] is at b + (j // tile.columns) * b_panel + j % tile.columns + p * b_step
    c, c_row: C[i, j] is at c + i * c_row + j
    rows, columns, depth: all positive, and columns a multiple of tile.columns
    accumulate: whether to add to C
    """
    pointer, lanes = PointerTo(element), min(builder.lanes(element), tile.columns)
    return builder.share(
        f"gemm.{element}.{tile.rows}x{tile.columns}",
        [pointer, I64, I64, I64, pointer, I64, I64, pointer, I64, I64, I64, I64, I64],
        partial(_emit_outer_products, tile=tile, vector=element.vector(lanes), lanes=lanes),
    )


def _emit_outer_products(f: Function, tile: Tile, vector: Type, lanes: int) -> None:
    a, a_strip, a_row, a_step, b, b_panel, b_step, c, c_row, rows, columns, depth, accumulate = f.parameters
    # A last vector that would overhang the tile overlaps the one before it.
    starts = [min(start, tile.columns - lanes) for start in range(0, tile.columns, lanes)]
    with f.loop(0, rows, tile.rows, [a], nonempty=True) as strips:
        (strip,) = strips.carried
        tile_rows = _clamped(f, tile.rows, rows - strips.index)
        a_offsets = [row * a_row for row in tile_rows]
        c_rows = [c + (strips.index + row) * c_row for row in tile_rows]
        with f.loop(0, columns, tile.columns, [b], nonempty=True) as panels:
            corners = [row + panels.index for row in c_rows]
            zeros = [f.zero(vector)] * (tile.rows * len(starts))
            with f.loop(0, depth, 1, [strip, *panels.carried, *zeros], nonempty=True) as steps:
                a_column, b_row, *sums = steps.carried
                rights = [f.load(b_row + start, lanes) for start in starts]
                updated: list[Value] = []
                for offset in a_offsets:
                    left = f.splat(f.load(a_column + offset), lanes)
                    updated += [f.multiply_add(left, right, sums.pop(0)) for right in rights]
                steps.carried = [a_column + a_step, b_row + b_step, *updated]
            _write(f, [corner + start for corner in corners for start in starts], steps.carried[2:], accumulate)
            panels.carried = [panels.carried[0] + b_panel]
        strips.carried = [strip + a_strip]


def inner_product_kernel(builder: RoutineBuilder, element: Type, tile: Tile) -> str:
    """C = A @ B, with vectors along the summed axis, which is contiguous in both. The arguments are:

    a, a_row, b, b_column, c, c_row: pointers and strides
    rows, columns, depth: all positive; columns is a multiple of tile.columns and depth at least one vector

    `tile.columns` is a power of two and at most one vector.
    """
    pointer, lanes = PointerTo(element), builder.lanes(element)
    return builder.share(
        f"dots.{element}.{tile.rows}x{tile.columns}",
        [pointer, I64, pointer, I64, pointer, I64, I64, I64, I64],
        partial(_emit_inner_products, tile=tile, vector=element.vector(lanes), lanes=lanes),
    )


def _emit_inner_products(f: Function, tile: Tile, vector: Type, lanes: int) -> None:
    a, a_row, b, b_column, c, c_row, rows, columns, depth = f.parameters
    # The first vector is cut short, so that whole ones cover the rest.
    first = (depth - 1) % lanes + 1
    wanted = f.compare("slt", f.iota(I64, lanes), f.splat(f.value(first), lanes))
    with f.range(0, rows, tile.rows, nonempty=True) as i:
        tile_rows = [i + row for row in _clamped(f, tile.rows, rows - i)]
        a_rows = [a + row * a_row for row in tile_rows]
        with f.range(0, columns, tile.columns, nonempty=True) as j:
            b_columns = [b + (j + column) * b_column for column in range(tile.columns)]
            lefts, rights = ([f.load(line, lanes) for line in lines] for lines in (a_rows, b_columns))
            sums = [f.select(wanted, x * y, f.zero(vector)) for x in lefts for y in rights]
            with f.loop(first, depth, lanes, sums) as steps:
                lefts, rights = ([f.load(line + steps.index, lanes) for line in lines] for lines in (a_rows, b_columns))
                steps.carried = [f.multiply_add(x, y, steps.carried.pop(0)) for x in lefts for y in rights]
            for row, start in zip(tile_rows, range(0, len(sums), tile.columns), strict=True):
                f.store(c + (row * c_row + j), _sum_each(f, steps.carried[start : start + tile.columns]))


def _sum_each(f: Function, vectors: list[Value]) -> Value:
    """A vector of the sums of the lanes of each of `vectors`, whose number is a power of two."""
    count, lanes = len(vectors), vectors[0].type.lanes
    while lanes > count:
        lanes //= 2
        vectors = [_add_picks(f, x, x, range(lanes), range(lanes, 2 * lanes)) for x in vectors]
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [_add_picks(f, x, y, range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)) for x, y in pairs]
    return vectors[0]


def _add_picks(f: Function, x: Value, y: Value, first: range, second: range) -> Value:
    return f.shuffle(x, y, first) + f.shuffle(x, y, second)


def _clamped(f: Function, count: int, available: Value) -> list[Index]:
    """0, 1, ..., count - 1, each held below `available`."""
    last = available - 1
    return [0, *(f.min(row, last) for row in range(1, count))]


def _write(f: Function, pointers: list[Value], sums: list[Value], accumulate: Value) -> None:
    with f.when(f.compare("eq", accumulate, 0)):
        for pointer, total in zip(pointers, sums, strict=True):
            f.store(pointer, total)
    with f.when(f.compare("ne", accumulate, 0)):
        totals = [x + f.load(at, x.type.lanes) for at, x in zip(pointers, sums, strict=True)]
        for pointer, total in zip(pointers, totals, strict=True):
            f.store(pointer, total)
