"""What the programs that go into one kernel share: the writer, literals, checks and the explanation."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gradix._base import dtypes
from gradix._base.source import describe
from gradix._compiler.index import Index
from gradix._compiler.regions import Region
from gradix._compiler.sources import Memory, Part, Registers, Source
from gradix._compiler.stages import Kind, Stage
from gradix._compiler.status import Record
from gradix._compiler.writer import Writer
from gradix._ir.program import IMMEDIATE_LIMIT, Literal
from gradix.backend.kernel import Buffer


class Unit:
    def __init__(self, writer: Writer, external: Sequence[np.ndarray]) -> None:
        self.writer = writer
        self.arrays = list(external)
        self.buffers = {id(value): Buffer(value.dtype, value.size) for value in external}
        self.literals: dict[Literal, Source] = {}
        self.status = Buffer(dtypes.INT64, 0)
        self.checks: dict[Stage, Record] = {}
        self.examples: list[tuple[Index, int]] = []  # The position in, and the size of, each enclosing map.
        self._lines: dict[Region | Stage, str] = {}
        self._depth = 0

    def literal(self, literal: Literal) -> Source:
        if literal not in self.literals:
            self.literals[literal] = self._place(literal.value, Part(literal.aval))
        return self.literals[literal]

    def _place(self, value: np.ndarray, part: Part) -> Source:
        if value.size <= IMMEDIATE_LIMIT:
            return Registers(self.writer, part, [self.writer.constant(number, part.dtype) for number in value.flat])
        if id(value) not in self.buffers:
            self.arrays.append(value)
            self.buffers[id(value)] = Buffer(value.dtype, value.size)
        return Memory(self.writer, part, self.buffers[id(value)], part.strides())

    @contextlib.contextmanager
    def explaining(self, node: Region | Stage, detail: str = "") -> Iterator[None]:
        """Adds a line to the explanation, under which the lines of the `with` block are indented."""
        if isinstance(node, Region):
            mode = ("lanes" if node.lanes else "loop") + (f" on {node.tasks} tasks" if node.tasks > 1 else "")
            apart = f"; apart because {node.apart_because}" if node.apart_because else ""
            text = f"region {'x'.join(map(str, node.shape))}, {mode}: {_summary(node.labels)}{apart}"
        else:
            word = "call " if node.kind is Kind.ROUTINE else ""
            text = f"{word}{detail} ({describe(node.equation.location)})"
        self._lines[node] = "  " * self._depth + text
        self._depth += 1
        yield
        self._depth -= 1

    @property
    def explanation(self) -> str:
        return "\n".join(self._lines.values()) or "scalar code"


def _summary(stages: Iterable[Stage]) -> str:
    counts = collections.Counter(stage.equation.primitive.name for stage in stages)
    return ", ".join(name if count == 1 else f"{count} {name}" for name, count in counts.items())
