"""Places a block's temporaries in one arena, reusing the memory of those that are dead."""

from __future__ import annotations

import bisect
from collections.abc import Callable

from gradix._base.records import dataclass
from gradix.backend.kernel import (
    Allocate,
    Block,
    Buffer,
    Call,
    Compute,
    Lanes,
    Load,
    Parallel,
    Statement,
    Store,
    inner_blocks,
)

ALIGNMENT = 64
_PAGE = 4096
# Arrays a whole number of pages apart compete for the same cache sets, so each is followed by a gap.
_STAGGER = 17 * ALIGNMENT


@dataclass(frozen=True)
class MemoryPlan:
    """The offset in bytes of every temporary buffer and of every call's scratch memory."""

    offsets: dict[Buffer | Call, int]
    size: int


def plan_memory(block: Block, lane_count: Callable[[Lanes], int], scratch_bytes: Callable[[Call], int]) -> MemoryPlan:
    """Plans what `block` allocates, leaving out what is private to the tasks of a `Parallel` inside it.

    A buffer inside `Lanes` has one copy for each of `lane_count` lanes. A buffer lives from the first
    to the last statement of its own block that touches it, so it outlasts any loop that uses it.
    """
    lifetimes = _Lifetimes()
    lifetimes.visit(block)
    arena = _Arena()
    offsets: dict[Buffer | Call, int] = {}

    def place(block: Block, copies: int) -> None:
        for statement in _without_arithmetic(block):
            for buffer in lifetimes.births.get(statement, ()):
                offsets[buffer] = arena.take(buffer.size * buffer.dtype.itemsize * copies)
            if isinstance(statement, Call):
                offsets[statement] = arena.take(scratch_bytes(statement))
                arena.give_back(offsets[statement])
            elif not isinstance(statement, Parallel):
                for inner in inner_blocks(statement):
                    place(inner, lane_count(statement) if isinstance(statement, Lanes) else copies)
            for buffer in lifetimes.deaths.get(statement, ()):
                arena.give_back(offsets[buffer])

    place(block, 1)
    return MemoryPlan(offsets, arena.peak)


def _without_arithmetic(block: Block) -> Block:
    """It is most of a kernel, and touches no memory."""
    return [statement for statement in block if type(statement) is not Compute]


class _Lifetimes:
    def __init__(self) -> None:
        self.births: dict[Statement, list[Buffer]] = {}
        self.deaths: dict[Statement, list[Buffer]] = {}

    def visit(self, block: Block) -> list[Buffer]:
        """Records the lifetimes of the block's own buffers, and returns the others that it touches."""
        own: set[Buffer] = set()
        first: dict[Buffer, Statement] = {}
        last: dict[Buffer, Statement] = {}
        for statement in _without_arithmetic(block):
            if isinstance(statement, Allocate):
                own.add(statement.buffer)
            for buffer in self._touched(statement):
                first.setdefault(buffer, statement)
                last[buffer] = statement
        for buffer in filter(own.__contains__, first):
            self.births.setdefault(first[buffer], []).append(buffer)
            self.deaths.setdefault(last[buffer], []).append(buffer)
        return [buffer for buffer in first if buffer not in own]

    def _touched(self, statement: Statement) -> list[Buffer]:
        if isinstance(statement, (Load, Store)):
            return [statement.buffer]
        if isinstance(statement, Call):
            return [view.buffer for view in statement.operands + statement.results]
        return [buffer for inner in inner_blocks(statement) for buffer in self.visit(inner)]


class _Arena:
    """First fit, with neighbouring holes merged."""

    def __init__(self) -> None:
        self.peak = 0
        self._top = 0
        self._holes: list[tuple[int, int]] = []  # Sorted (start, end) pairs below the top.
        self._ends: dict[int, int] = {}

    def take(self, size: int) -> int:
        size = max(-(-size // ALIGNMENT), 1) * ALIGNMENT
        if size % _PAGE == 0:
            size += _STAGGER
        for position, (start, end) in enumerate(self._holes):
            if end - start >= size:
                self._holes[position : position + 1] = [(start + size, end)] if end - start > size else []
                break
        else:
            start = self._top
            self._top += size
            self.peak = max(self.peak, self._top)
        self._ends[start] = start + size
        return start

    def give_back(self, start: int) -> None:
        end, holes = self._ends.pop(start), self._holes
        position = bisect.bisect(holes, (start, end))
        if position < len(holes) and holes[position][0] == end:
            end = holes.pop(position)[1]
        if position and holes[position - 1][1] == start:
            position -= 1
            start = holes.pop(position)[0]
        if end == self._top:
            self._top = start
        else:
            holes.insert(position, (start, end))
