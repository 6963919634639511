"""Splits a kernel's top-level block into segments, one for each launch, and the control flow between them.

Each segment is closed: what it needs from an earlier one it recomputes, or loads from a slot in device memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from gradix.backend import (
    Address,
    Assign,
    Block,
    Buffer,
    Call,
    Compute,
    Constant,
    Declare,
    For,
    If,
    Lanes,
    Load,
    Parallel,
    Read,
    Statement,
    Store,
    Value,
    Variable,
    While,
    inner_blocks,
    used_values,
    walk,
)
from gradix_cuda.emit.lanes import LaneLoop

_BOOL = np.dtype(bool)
_FIRST = Address((), 0)
_RECOMPUTED = 48  # The most operations that a launch repeats to spare a launch of scalar code before it.
# Steps over more than the L2 cache, in more tasks than are resident, take too long for launches to matter.
_CACHE_BYTES = 32 << 20
_RESIDENT_TASKS = 256


@dataclass(eq=False)
class Segment:
    """Code for one block of threads or, if it holds a `Parallel`, for a grid."""

    body: Block
    is_grid: bool = False
    cooperative: bool = False
    imported: dict[Load, Value] = field(default_factory=dict)  # The value that each load of a slot stands for.


@dataclass(eq=False)
class Guarded:
    """Runs `pieces` if, or as long as, a slot holds true."""

    flag: Buffer
    pieces: list[Piece]
    repeats: bool


Piece: TypeAlias = Segment | Call | Guarded


def leaves(pieces: list[Piece]) -> Iterator[Segment | Call]:
    for piece in pieces:
        yield from leaves(piece.pieces) if isinstance(piece, Guarded) else (piece,)


def outside_tasks(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement
        for inner in inner_blocks(statement) if not isinstance(statement, Parallel) else ():
            yield from outside_tasks(inner)


def _runs_cooperatively(loop: For | While) -> bool:
    """Whether a loop is better as one kernel, all of whose blocks run the code between its launches."""
    statements = list(walk([loop]))
    if any(isinstance(statement, Call) for statement in statements):
        return False
    # Only one block may store, but all need the result of a reduction, and the same one even after Ctrl-C.
    between = [LaneLoop(statement) for statement in outside_tasks([loop]) if isinstance(statement, Lanes)]
    if any(lanes.reductions and (lanes.stores or lanes.may_be_long) for lanes in between):
        return False
    buffers = {statement.buffer for statement in statements if isinstance(statement, (Load, Store))}
    tasks = max(statement.count for statement in statements if isinstance(statement, Parallel))
    return tasks <= _RESIDENT_TASKS or sum(buffer.size * buffer.dtype.itemsize for buffer in buffers) <= _CACHE_BYTES


def _compute(operation: str, *operands: Value) -> Compute:
    return Compute(_BOOL if operation == "lt" else operands[0].dtype, 0, operation, operands)


class Splitter:
    def __init__(self, body: Block) -> None:
        self.slots: dict[Value | Variable | Buffer, Buffer] = {}
        self.written = {statement.buffer for statement in walk(body) if isinstance(statement, Store)}
        self.written |= {view.buffer for call in walk(body) if isinstance(call, Call) for view in call.results}
        self._costs: dict[Value, float] = {}
        for statement in outside_tasks(body):
            if isinstance(statement, Compute) or (isinstance(statement, Load) and statement.buffer not in self.written):
                self._costs[statement] = 1 + sum(map(self._cost, used_values(statement)))
        self.pieces: list[Piece] = []
        self._split(body, self.pieces)
        segments = [piece for piece in leaves(self.pieces) if isinstance(piece, Segment)]
        heads = [self._imports(segment) for segment in segments]
        for segment, head in zip(segments, heads):
            segment.body = head + segment.body + self._exports(segment)
        _drop_idle(self.pieces)

    def _cost(self, value: Value) -> float:
        """Of computing a value from constants and from memory that never changes."""
        cost = 0 if isinstance(value, Constant) else self._costs.get(value, math.inf)
        return cost if cost <= _RECOMPUTED else math.inf

    def _slot(self, holder: Value | Variable | Buffer) -> Buffer:
        return self.slots.setdefault(holder, Buffer(holder.dtype, 1))

    def _split(self, block: Block, pieces: list[Piece]) -> None:
        for statement in block:
            if not any(isinstance(inner, (Parallel, Call)) for inner in walk([statement])):
                _append(pieces, statement)
            elif isinstance(statement, Call):
                pieces.append(statement)
            elif isinstance(statement, Parallel):
                pieces.append(Segment([statement], is_grid=True))
            elif isinstance(statement, If):
                self._branch(statement, pieces)
            else:
                assert isinstance(statement, (For, While))
                if _runs_cooperatively(statement):
                    pieces.append(Segment([statement], is_grid=True, cooperative=True))
                else:
                    self._loop(statement, pieces)

    def _guarded(self, repeats: bool) -> Guarded:
        return Guarded(self._slot(Buffer(_BOOL, 1)), [], repeats)

    def _branch(self, branch: If, pieces: list[Piece]) -> None:
        negated, arms = _compute("not", branch.condition), []
        _append(pieces, negated)
        for condition, block in ((branch.condition, branch.then), (negated, branch.otherwise)):
            arms.append(arm := self._guarded(repeats=False))
            _append(pieces, Store(arm.flag, _FIRST, condition))
            self._split(block, arm.pieces)
        pieces += arms

    def _loop(self, loop: For | While, pieces: list[Piece]) -> None:
        """The test runs once before the loop, and again at the end of its body."""
        node = self._guarded(repeats=True)
        if isinstance(loop, While):
            first = again = [*loop.test, Store(node.flag, _FIRST, loop.condition)]
        else:

            def go_to(index: Value) -> Block:
                goes_on = _compute("lt", index, end := _compute("add", loop.start, loop.count))
                return [end, goes_on, Store(self._slot(loop.index), _FIRST, index), Store(node.flag, _FIRST, goes_on)]

            following = _compute("add", loop.index, Constant(loop.index.dtype, 0, loop.index.dtype.type(1)))
            first, again = go_to(loop.start), [following, *go_to(following)]
        self._split(first, pieces)
        self._split(loop.body + again, node.pieces)
        pieces.append(node)

    def _imports(self, segment: Segment) -> Block:
        statements = list(walk(segment.body))
        known: set[Value | Variable] = {s for s in statements if isinstance(s, Value)}
        known |= {s.index for s in statements if isinstance(s, (For, Lanes, Parallel))}
        known |= {s.variable for s in statements if isinstance(s, Declare)}
        head: Block = []

        def need(holder: Value | Variable) -> None:
            if holder in known or isinstance(holder, Constant):
                return
            known.add(holder)
            if isinstance(holder, (Compute, Load)) and self._cost(holder) < math.inf:
                for operand in used_values(holder):
                    need(operand)
                head.append(holder)
                return
            head.append(load := Load(holder.dtype, 0, self._slot(holder), _FIRST))
            if isinstance(holder, Variable):
                head.append(Declare(holder, load))
            else:
                segment.imported[load] = holder

        for statement in statements:
            for value in used_values(statement):
                need(value)
            if isinstance(statement, (Read, Assign)):
                need(statement.variable)
        return head

    def _exports(self, segment: Segment) -> Block:
        tail: Block = [
            Store(self.slots[s], _FIRST, s) for s in segment.body if isinstance(s, Value) and s in self.slots
        ]
        changed = dict.fromkeys(s.variable for s in walk(segment.body) if isinstance(s, (Declare, Assign)))
        for variable in filter(self.slots.__contains__, changed):
            tail += [value := Read(variable.dtype, 0, variable), Store(self.slots[variable], _FIRST, value)]
        return tail


def _append(pieces: list[Piece], *statements: Statement) -> None:
    if not (pieces and isinstance(last := pieces[-1], Segment) and not last.is_grid):
        pieces.append(last := Segment([]))
    last.body += statements


def _drop_idle(pieces: list[Piece]) -> None:
    def has_effect(piece: Piece) -> bool:
        if isinstance(piece, Guarded):
            _drop_idle(piece.pieces)
            return bool(piece.pieces)
        return isinstance(piece, Call) or any(isinstance(statement, Store) for statement in walk(piece.body))

    pieces[:] = filter(has_effect, pieces)
