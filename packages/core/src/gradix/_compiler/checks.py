"""The code that records failed checks, in the form that `status` describes."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from gradix._base import dtypes
from gradix._base.dtypes import INT64, UINT64
from gradix._compiler.index import Index, Point, flatten, unflatten
from gradix._compiler.status import PASSED, WORD_BITS, Record, word_count
from gradix._compiler.writer import Writer, constant_points
from gradix._ir.types import ArrayType
from gradix.backend.kernel import Buffer, Kernel, Value

if TYPE_CHECKING:
    from gradix._compiler.lowering import ProgramLowering
    from gradix._compiler.sources import Source
    from gradix._compiler.stages import Stage


def emit(lowering: ProgramLowering, stage: Stage) -> None:
    unit, writer, atom = lowering.unit, lowering.writer, stage.equation.inputs[0]
    failed, *sources = lowering.operands(stage)
    if stage not in unit.checks:
        types = [x.aval.with_shape(x.aval.shape[atom.aval.ndim :]) for x in stage.equation.inputs[1:]]
        shape = (*[size for _, size in unit.examples], *atom.aval.shape)
        unit.checks[stage] = Record(stage.equation.primitive, unit.status.size, shape, types)
        unit.status.size += 1 + sum([aval.size * word_count(aval) for aval in types])
    record = unit.checks[stage]
    first = writer.address(Index(record.start))

    def fail(point: Point) -> None:
        example = (*[index for index, _ in unit.examples], *point)
        position = writer.convert(writer.value(flatten(example, record.examples)), INT64)
        if sources:
            with writer.branch(writer.compute("lt", position, writer.load(unit.status, first))):
                start = record.start + 1
                for source, aval in zip(sources, record.values, strict=True):
                    _store_value(writer, unit.status, start, position, source, point, aval)
                    start += aval.size * word_count(aval)
        writer.store(unit.status, first, position, "min", atomic=True)

    for point in lowering.part(stage, atom, stage.operand_labels[0]).points():
        writer.when(failed.element(point), functools.partial(fail, point))


def add_status(writer: Writer, status: Buffer, kernel: Kernel) -> list[ArrayType]:
    """Makes the status the last result of a kernel that has checks, and gives its type."""
    if not status.size:
        return []
    passed = writer.constant(PASSED, INT64)
    writer.iterate(writer.whole(status.size), lambda k: writer.store(status, writer.address(k), passed))
    kernel.body.insert(0, kernel.body.pop())
    kernel.results.append(status)
    return [ArrayType((status.size,), INT64)]


def _store_value(
    writer: Writer, status: Buffer, start: int, position: Value, source: Source, example: Point, aval: ArrayType
) -> None:
    tag = writer.compute("shift_left", position, writer.constant(WORD_BITS, INT64))

    def store(flat: Index) -> None:
        element = source.element((*example, *(unflatten(flat, aval.shape) if aval.ndim else ())))
        for k, word in enumerate(_words(writer, element)):
            address = writer.address(flat * word_count(aval) + (start + k))
            writer.store(status, address, writer.compute("or", tag, word), "min", atomic=True)

    if aval.size > 1:
        return writer.iterate(writer.whole(aval.size), store)
    for (flat,) in constant_points((aval.size,)):
        store(flat)


def _words(writer: Writer, value: Value) -> list[Value]:
    """The bits of a value, the lowest first."""
    if value.dtype in dtypes.COMPLEX:
        return [word for part in ("real", "imag") for word in _words(writer, writer.compute(part, value))]
    size = value.dtype.itemsize
    bits = value if value.dtype == dtypes.BOOL else writer.compute("bitcast", value, dtype=np.dtype(f"u{size}"))
    wide, mask = writer.convert(bits, UINT64), writer.constant(2**WORD_BITS - 1, UINT64)
    shifted = [
        writer.compute("shift_right_logical", wide, writer.constant(shift, UINT64))
        for shift in range(0, 8 * size, WORD_BITS)
    ]
    return [writer.convert(writer.compute("and", word, mask), INT64) for word in shifted]
