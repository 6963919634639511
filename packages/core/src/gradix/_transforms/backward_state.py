"""References that a backward rule uses from within a call, a loop or a branch.

Those were discharged long before the rule runs. So the contents travel through the backward pass as cotangents: of
extra linear operands, which the programs hand from one rule to the next and otherwise leave alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradix._ir.program import Program
from gradix._ir.types import ArrayType
from gradix._tracing.array import Array
from gradix._tracing.cells import Cell, NotLent, loaded, stored
from gradix._tracing.core import Trace, running_under
from gradix._tracing.primitive import Primitive
from gradix._tracing.staging import replay, stage_closed
from gradix._transforms.split import HigherOrderPrimitive


class RunsBackwardRule(Primitive):
    """A linear primitive whose transpose is a user's function."""

    def lending(self, cells: Sequence[Cell]) -> Primitive:
        """With one more operand and result for each cell, whose cotangents are its contents after and before."""
        raise NotImplementedError


def transpose_with_state(
    primitive: HigherOrderPrimitive, cotangents: Sequence[Any], running: Sequence[Any], operands: Sequence[Any]
) -> Sequence[Any]:
    """`transpose_into`. Which references the rules use is known only once they try, and each try finds one more."""
    cells: list[Cell] = []
    while True:
        contents = loaded(cells)
        try:
            if not cells:
                return primitive.transpose_into(cotangents, running, *operands)
            return _transposed_with(primitive, cells, contents, cotangents, running, operands)
        except NotLent as refusal:
            if refusal.cell in cells:
                raise
            cells.append(refusal.cell)


def _transposed_with(
    primitive: HigherOrderPrimitive,
    cells: Sequence[Cell],
    contents: Sequence[Array],
    cotangents: Sequence[Any],
    running: Sequence[Any],
    operands: Sequence[Any],
) -> list[Array]:
    lending, operand, result = _lending(primitive, cells, len(operands), len(cotangents))
    found = lending.transpose_into(
        _inserted(cotangents, result, contents),
        _inserted(running, operand, [None] * len(cells)),
        *_inserted(operands, operand, [cell.aval for cell in cells]),
    )
    others, last = _extracted(found, operand, len(cells))
    return stored([*others, *last], cells, range(len(cells)))


def _lending(primitive: Any, cells: Sequence[Cell], operand_count: int, result_count: int) -> tuple[Any, int, int]:
    """The primitive with the extra operands and results, and where among the others they begin."""
    if isinstance(primitive, RunsBackwardRule):
        return primitive.lending(cells), operand_count, result_count
    widened, operand, result = primitive.handing_on(len(cells), operand_count, result_count)
    programs = [_threaded(program, cells, operand - operand_count, result) for program in primitive.programs]
    return widened.with_programs(programs), operand, result


def _threaded(program: Program, cells: Sequence[Cell], from_end: int, result: int) -> Program:
    position = len(program.inputs) + from_end

    def run(*inputs: Array) -> list[Array]:
        own, states = _extracted(inputs, position, len(cells))
        with _Threading(cells, states) as trace:
            return _inserted(replay(program, own), result, trace.states)

    avals: list[ArrayType] = _inserted(program.in_avals, position, [cell.aval for cell in cells])
    return stage_closed(run, avals)


class _Threading(Trace):
    __slots__ = ("cells", "states")

    def __init__(self, cells: Sequence[Cell], states: Sequence[Array]) -> None:
        super().__init__()
        self.cells, self.states = cells, states

    def process(self, primitive: Primitive, operands: Sequence[Any]) -> Any:
        with running_under(self.parent):
            if not _holds_rule(primitive):
                return self.parent.process(primitive, operands)
            count = len(primitive.result_types([x.aval for x in operands]))
            lending, operand, result = _lending(primitive, self.cells, len(operands), count)
            results = lending(*_inserted(operands, operand, self.states))
        own, self.states = _extracted(results, result, len(self.cells))
        return own


def _holds_rule(primitive: Primitive) -> bool:
    inner = (equation.primitive for program in primitive.programs for equation in program.equations)
    return isinstance(primitive, RunsBackwardRule) or any(map(_holds_rule, inner))


def _inserted(items: Sequence[Any], position: int, extra: Sequence[Any]) -> list[Any]:
    return [*items[:position], *extra, *items[position:]]


def _extracted(items: Sequence[Any], position: int, count: int) -> tuple[list[Any], list[Any]]:
    return [*items[:position], *items[position + count :]], list(items[position : position + count])
