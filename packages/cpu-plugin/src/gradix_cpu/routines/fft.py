"""Fourier transforms over several axes: the rows one by one, and the other axes in blocks of columns."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from gradix.backend import Call, dataclass
from gradix_cpu.routines.builder import CACHE_LINE, Index, RoutineBuilder, Type, Value, ceil_div
from gradix_cpu.routines.interface import Routine, RoutineContext
from gradix_cpu.routines.stockham import Transformer

_TASK_NUMBERS = 1 << 14
_BLOCK_BYTES = 2 * CACHE_LINE  # Of each row in a block of columns.


@dataclass(frozen=True)
class _Plan:
    builder: RoutineBuilder
    real: Type
    sign: int

    @contextmanager
    def _each(self, count: int, size: int, *arrays: Value) -> Iterator[tuple[Transformer, Index, list[Value]]]:
        """A loop over `count` pieces of `size` numbers, shared out among tasks."""
        step = ceil_div(_TASK_NUMBERS, size)
        with self.builder.tasks(ceil_div(count, step), arrays) as task:
            f, start = task.function, task.index * step
            with f.range(start, f.min(start + step, count), nonempty=True) as piece:
                yield Transformer(self.builder, f, task.scratch, self.real, self.sign), piece, task.captured

    def rows(self, target: Value, source: Value, count: int, n: int, is_real: bool) -> None:
        signal, spectrum = (n, 2 * (n // 2 + 1)) if is_real else (2 * n, 2 * n)
        with self._each(count, n, target, source) as (transformer, row, (target, source)):
            if is_real and self.sign > 0:
                transformer.to_real(target + row * signal, source + row * spectrum, n)
            else:
                transform = transformer.from_real if is_real else transformer.transform
                transform(target + row * spectrum, source + row * signal, n)

    def columns(self, target: Value, source: Value, count: int, n: int, columns: int) -> None:
        """Along the middle axis of [count, n, columns]. Each block is copied out, so that its passes stay in cache."""
        width = min(_BLOCK_BYTES // (2 * self.real.itemsize), columns)
        blocks, rest = ceil_div(columns, width), columns % width
        with self._each(count * blocks, n * width, target, source) as (transformer, piece, (target, source)):
            f, work = transformer.f, transformer.take(n * width)
            corner, block = piece // blocks * (n * columns) + piece % blocks * width, piece % blocks

            def copy(to: Value, to_stride: int, origin: Value, origin_stride: int) -> None:
                for test, size in ("slt", width), ("sge", rest):
                    if size:
                        with f.when(f.compare(test, block, columns // width)), f.range(0, n) as row:
                            transformer.store(to, row * to_stride, transformer.load(origin, row * origin_stride, size))

            if rest:
                with f.when(f.compare("eq", block, blocks - 1)):
                    f.clear(work, 2 * n * width)  # Stale bytes could be subnormal numbers, which are slow.
            copy(work, width, source + 2 * corner, columns)
            transformer.transform(work, work, n, width)
            copy(target + 2 * corner, columns, work, width)


def generate(call: Call, context: RoutineContext) -> Routine:
    real = Type.of(call.operands[0].buffer.dtype)
    builder = RoutineBuilder(context, [real, real])
    is_real, is_inverse = bool(call.parameters["real"]), bool(call.parameters["inverse"])
    plan, (source, result) = _Plan(builder, real, 1 if is_inverse else -1), builder.arguments
    *outer, n = cast("tuple[int, ...]", call.parameters["lengths"])
    shape, rows_last = [*outer, n // 2 + 1 if is_real else n], is_real and is_inverse and bool(outer)
    spectrum = builder.scratch.take(real, 2 * math.prod(shape)) if rows_last else result
    if not rows_last:
        plan.rows(result, source, math.prod(outer), n, is_real)
        source = result
    for axis, length in enumerate(outer):
        plan.columns(spectrum, source, math.prod(shape[:axis]), length, math.prod(shape[axis + 1 :]))
        source = spectrum
    if rows_last:
        plan.rows(result, source, math.prod(outer), n, is_real=True)
    return builder.finish()
