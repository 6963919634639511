"""Results that a region combines over its axis.

Each task sums by itself and the terms combine in a fixed order, so workers do not affect the result.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from gradix._base import dtypes
from gradix._compiler.cost import REGISTER_LIMIT
from gradix._compiler.lane_loops import Span
from gradix._compiler.regions import Region
from gradix._compiler.sources import Memory, Registers, Source, Variables, combined_rows, copy, neutral
from gradix._compiler.stages import Stage
from gradix._compiler.writer import Writer
from gradix._ir.program import Var

if TYPE_CHECKING:
    from gradix._compiler.lowering import ProgramLowering

_LONGEST_PLAIN_SUM = 512  # Rounding errors grow with the terms added to one accumulator, so more are summed in blocks.


class Sum:
    def __init__(self, lowering: ProgramLowering, region: Region, stage: Stage, var: Var, combiner: str) -> None:
        self.lowering, self.writer, self.stage, self.var, self.combiner = (
            lowering,
            lowering.writer,
            stage,
            var,
            combiner,
        )
        self.part, axes, nest = lowering.part(stage, var), stage.writes[var], list(region.around(stage))
        is_unrolled = all(set(axes).isdisjoint(inner.labels[stage]) for inner in nest)
        self.in_registers = is_unrolled and self.part.size <= REGISTER_LIMIT
        across = {inner.labels[stage][-1] for inner in nest if inner.lanes and len(inner.shape) == 1}
        self.order = sorted(self.part.free, key=lambda axis: axes[axis] in across)  # In which lanes are contiguous.

    @property
    def loses_digits(self) -> bool:
        return self.combiner == "add" and dtypes.real_part(self.part.dtype) == dtypes.FLOAT32

    def cleared(self, memory: Memory) -> Memory:
        copy(self.writer, neutral(self.writer, self.combiner, self.part), memory, self.part)
        return memory

    def deliver(self, source: Source) -> None:
        self.lowering.finish(self.stage, self.var, source, self.combiner)

    @contextlib.contextmanager
    def into(self, sink: Memory | Variables) -> Iterator[None]:
        sinks = self.lowering.sums
        outer, sinks[self.var] = sinks.get(self.var), sink
        yield
        del sinks[self.var]
        if outer is not None:
            sinks[self.var] = outer

    @contextlib.contextmanager
    def running(self, afresh: bool = False) -> Iterator[None]:
        """Gives the terms of a loop somewhere to accumulate, unless an outer loop's place serves as well."""
        outer = self.lowering.sums.get(self.var)
        if outer is not None and not afresh and (isinstance(outer, Variables) or not self.in_registers):
            yield
            return
        sink: Memory | Variables
        if self.in_registers:
            sink = Variables(self.writer, self.part, neutral(self.writer, self.combiner, self.part))
        elif afresh:
            sink = self.cleared(Memory.allocate(self.writer, self.part, self.order))
        else:
            sink = self.cleared(self.lowering.home_memory(self.stage, self.var))
        with self.into(sink):
            yield
        self.deliver(sink.settled())


def run_region(lowering: ProgramLowering, region: Region, sums: Sequence[Sum], iterate: Callable[[Span], None]) -> None:
    """Shares out the iterations of a region, and collects its sums from them."""
    writer = lowering.writer
    if region.tasks == 1:
        return _run_span(writer, region, sums, _whole_span(lowering, region), region.size, iterate)
    chunk, count = writer.chunks(region.size, region.tasks, region.lanes)
    tables = [Memory.allocate_apart(writer, total.part, count, total.order) for total in sums]
    with writer.tasks(region.size, region.tasks, region.lanes) as (task, span), contextlib.ExitStack() as stack:
        for total, table in zip(sums, tables, strict=True):
            stack.enter_context(total.into(total.cleared(table.row(task))))
        _run_span(writer, region, sums, span, chunk, iterate)
    for total, table in zip(sums, tables, strict=True):
        combined = combined_rows(writer, table.settled(), count, total.combiner)
        if total.in_registers:
            combined = Registers.read(writer, combined, total.part)
        elif total.var not in lowering.sums:
            lowering.home_memory(total.stage, total.var)
        total.deliver(combined)
    return None


def _whole_span(lowering: ProgramLowering, region: Region) -> Span:
    writer = lowering.writer
    if not region.end:
        return writer.whole(region.size)
    stage, (label,) = next(iter(region.labels.items()))
    left = writer.value(lowering.positions[stage][label] * -1 + region.end)
    return Span(region.size, writer.integer(0), writer.compute("min", writer.integer(region.size), left), 1)


def _run_span(
    writer: Writer, region: Region, sums: Sequence[Sum], span: Span, most: int, iterate: Callable[[Span], None]
) -> None:
    width = 2 * writer.context.width(4) if region.lanes else 1
    long_sums = [total for total in sums if total.loses_digits]

    def run_block(block: Span) -> None:
        with contextlib.ExitStack() as stack:
            for total in long_sums:
                stack.enter_context(total.running(afresh=True))
            iterate(block)

    with contextlib.ExitStack() as stack:
        for total in sums:
            stack.enter_context(total.running())
        if long_sums and most > width * _LONGEST_PLAIN_SUM:
            writer.in_blocks(span, width << (most // width).bit_length() // 2, run_block)
        else:
            iterate(span)
