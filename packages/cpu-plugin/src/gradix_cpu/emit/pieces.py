"""Cuts a long block into functions of bounded size, since LLVM takes more than linear time over one function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from gradix.backend import Block, Constant, For, Lanes, Parallel, Value, Variable, used_values, walk
from gradix_cpu.emit.function import I64, POINTER, Operand, scalar_type
from gradix_cpu.emit.statements import LONGEST_UNPOLLED_WORK, StatementEmitter
from gradix_cpu.emit.summary import STATEMENTS_PER_LOOP, Compound, Summaries, Summary
from gradix_cpu.emit.table_frame import SCRATCH, TABLE, TableFrame

PIECE_SIZE = 2000  # In statements.
_FEWEST_PIECES = 4
_RECORD, _SHELF = Operand(POINTER, "%record"), Operand(POINTER, "%shelf")

# The slot of everything that passes from one piece to another, or between a piece and the caller.
Shelf: TypeAlias = dict[Value | Variable, int]


def is_long(block: Block, summaries: Summaries) -> bool:
    """Whether it should be cut. The inner blocks of a statement that is most of it are cut in their turn."""
    size = _size(summaries.of_block(block))
    return size >= _FEWEST_PIECES * PIECE_SIZE and size - max(_sizes(block, summaries)) >= PIECE_SIZE


def _size(summary: Summary) -> int:
    return summary.size + STATEMENTS_PER_LOOP * summary.loops


def _sizes(block: Block, summaries: Summaries) -> list[int]:
    return [_size(summaries.of(x)) if isinstance(x, Compound) else 1 for x in block]


def _cut(block: Block, summaries: Summaries) -> list[Block]:
    pieces: list[Block] = []
    filled = PIECE_SIZE
    for statement, size in zip(block, _sizes(block, summaries), strict=True):
        if filled + size > PIECE_SIZE:
            pieces.append([])
            filled = 0
        pieces[-1].append(statement)
        filled += size
    return pieces


def _free_values(block: Block) -> list[Value]:
    statements = list(walk(block))
    own = {*statements, *[x.index for x in statements if isinstance(x, (For, Lanes, Parallel))]}
    return [x for statement in statements for x in used_values(statement) if x not in own and type(x) is not Constant]


def _free_variables(block: Block, summaries: Summaries) -> list[Variable]:
    summary = summaries.of_block(block)
    return list(summary.read | summary.assigned)


class _Piece(TableFrame):
    """It shares its caller's table and arena."""

    def __init__(self, caller: TableFrame, shelf: Shelf) -> None:
        super().__init__(caller, caller.memory, caller.in_task)
        self.slots, self.outlines_loops, self._shelf = caller.slots, caller.outlines_loops, shelf

    def outer_value(self, value: Value) -> Operand:
        return self.fetch_slot(_SHELF, self._shelf[value], scalar_type(value.dtype))

    def record(self) -> Operand:
        return _RECORD

    def define(self, block: Block, emitter: StatementEmitter) -> str:
        f, shelf = self.function, self._shelf
        for variable in _free_variables(block, self.summaries):
            self.variables[variable] = f.load(scalar_type(variable.dtype), f.offset(_SHELF, I64, shelf[variable]))
        self.emit(block, emitter)
        for key, operand in [*self.values.items(), *self.variables.items()]:
            if key in shelf:
                f.bound_block()
                f.store(operand, f.offset(_SHELF, I64, shelf[key]))
        return self.finish((TABLE, SCRATCH, _RECORD, _SHELF))


def emit_in_pieces(
    block: Block, frame: TableFrame, outer: StatementEmitter, new_emitter: Callable[[TableFrame], StatementEmitter]
) -> None:
    """Calls one function after another. No value that the block defines is visible afterwards."""
    f, summaries = frame.function, frame.summaries
    pieces, summary = _cut(block, summaries), summaries.of_block(block)
    shelf = _shelf(pieces, summaries)
    memory = f.slot("shelf", 8 << len(shelf).bit_length())
    given: dict[Value | Variable, Operand] = {value: outer.scalar(value) for value in _free_values(block)}
    given.update({variable: frame.variables[variable] for variable in _free_variables(block, summaries)})
    for key, operand in given.items():
        f.bound_block()
        f.store(operand, f.offset(memory, I64, shelf[key]))
    for piece in pieces:
        callee = _Piece(frame, shelf)
        name = callee.define(piece, new_emitter(callee))
        f.bound_block()
        f.do(f"call void {name}({TABLE}, {frame.scratch}, {frame.record()}, {memory})")
        frame.follow(callee)
        if summary.work > LONGEST_UNPOLLED_WORK:
            frame.poll()
    for variable in summary.assigned:
        frame.variables[variable] = f.load(scalar_type(variable.dtype), f.offset(memory, I64, shelf[variable]))


def _shelf(pieces: Sequence[Block], summaries: Summaries) -> Shelf:
    needed: list[Value | Variable] = []
    for piece in pieces:
        needed += [*_free_values(piece), *_free_variables(piece, summaries)]
    return {key: slot for slot, key in enumerate(dict.fromkeys(needed))}
