"""Which values, variables and branches differ between the lanes of a `Lanes` loop."""

from __future__ import annotations

from collections import defaultdict

from gradix.backend import (
    Address,
    Allocate,
    Assign,
    Block,
    Buffer,
    Combiner,
    Compute,
    Constant,
    Declare,
    For,
    If,
    Lanes,
    Load,
    LoopIndex,
    Read,
    Statement,
    Value,
    Variable,
    While,
    inner_blocks,
    used_values,
    walk,
)
from gradix_cpu.emit.summary import Summaries

_LARGEST_STRIDE = 1 << 16  # An int32 that wraps around between lanes is then far from any buffer.


class Divergence:
    """The analysis of one loop.

    Whatever is not in `varying` is uniform: the same in all active lanes. A varying integer in
    `strides` grows by that much from each lane to the next, so its first lane describes it.
    """

    def __init__(self, loop: Lanes, summaries: Summaries) -> None:
        self.summaries = summaries
        self.reductions: dict[Variable, Combiner] = {}
        self.private: set[Buffer] = set()  # One copy for each lane.
        self._dependants: defaultdict[object, list[object]] = defaultdict(list)
        self._position = 0
        self._last_reads: dict[Variable, int] = {}
        self._declared_in: dict[Variable, Statement] = {}  # The innermost loop around each declaration.
        self._loops: dict[For | While, tuple[int, Statement]] = {}  # Where each ends, and the loop around it.
        self._visit(loop.body, loop)
        for inner in self._loops:
            self._dependants[inner] += self.outliving(inner)
        self.varying = self._reachable([loop.index, *self.reductions, *self.private])
        self.strides: dict[Value, int] = {loop.index: 1}
        # Functions of the lane's index and of uniform values, which mostly change little between neighbours.
        self.positional: set[Value] = {loop.index}
        for statement in walk(loop.body):
            self._classify(statement)

    def outliving(self, loop: For | While) -> list[Variable]:
        """The variables that a loop assigns and that may be read once a lane has left it.

        Only these must stop changing in such a lane, so only these make a counter vary.
        """
        end, outer = self._loops[loop]
        return [
            variable
            for variable in self.summaries.of(loop).assigned
            if self._last_reads.get(variable, 0) > end or self._declared_in.get(variable) is not outer
        ]

    def _visit(self, block: Block, loop: Statement) -> None:
        dependants = self._dependants
        for statement in block:
            self._position += 1
            match statement:
                case Compute():
                    for operand in statement.operands:
                        dependants[operand].append(statement)
                case Load():
                    for source in (statement.buffer, *used_values(statement)):
                        dependants[source].append(statement)
                case Read():
                    dependants[statement.variable].append(statement)
                    self._last_reads[statement.variable] = self._position
                case Declare():
                    dependants[statement.initial].append(statement.variable)
                    self._declared_in[statement.variable] = loop
                case Assign():
                    dependants[statement.value].append(statement.variable)
                    if statement.combine and statement.variable not in self._declared_in:
                        self.reductions[statement.variable] = statement.combine
                case Allocate():
                    self.private.add(statement.buffer)
                case If():
                    dependants[statement.condition].append(statement)
                    dependants[statement] += self.summaries.of(statement).assigned
                    self._visit(statement.then, loop)
                    self._visit(statement.otherwise, loop)
                case For() | While():
                    if isinstance(statement, For):
                        dependants[statement.start].append(statement.index)
                    dependants[statement.count if isinstance(statement, For) else statement.condition].append(statement)
                    for inner in inner_blocks(statement):
                        self._visit(inner, statement)
                    self._loops[statement] = self._position, loop

    def _reachable(self, pending: list[object]) -> set[object]:
        reached = set(pending)
        while pending:
            for dependant in self._dependants.get(pending.pop(), ()):
                if dependant not in reached:
                    reached.add(dependant)
                    pending.append(dependant)
        return reached

    def _classify(self, statement: Statement) -> None:
        if isinstance(statement, For) and statement.start in self.strides:
            self.strides[statement.index] = self.strides[statement.start]
            self.positional.add(statement.index)
        elif isinstance(statement, Compute) and statement in self.varying and self._is_positional(statement):
            self.positional.add(statement)
            stride = self._stride(statement)
            if stride is not None and abs(stride) < _LARGEST_STRIDE:
                self.strides[statement] = stride

    def _is_positional(self, value: Compute) -> bool:
        return all(operand in self.positional or operand not in self.varying for operand in value.operands)

    def address_stride(self, address: Address) -> int | None:
        total = 0
        for value, coefficient in address.terms:
            if (stride := self.stride(value)) is None:
                return None
            total += stride * coefficient
        return total

    def stride(self, value: Value) -> int | None:
        """The step from lane to lane: 0 for a uniform value, and None for one with no pattern."""
        return self.strides.get(value) if value in self.varying else 0

    def _stride(self, value: Compute) -> int | None:
        if any(x.dtype.kind != "i" or x.dtype.itemsize < 4 for x in (value, *value.operands)):
            return None
        match value.operation, [self.stride(x) for x in value.operands], value.operands:
            case "add", [int(a), int(b)], _:
                return a + b
            case "sub", [int(a), int(b)], _:
                return a - b
            case "neg", [int(a)], _:
                return -a
            # Widening would hide a wrap-around, which only a loop index is sure not to have.
            case "convert", [int(a)], [x] if isinstance(x, LoopIndex) or value.dtype.itemsize <= x.dtype.itemsize:
                return a
            case ("mul", [int(a), _], [_, Constant(value=factor)]) | ("mul", [_, int(a)], [Constant(value=factor), _]):
                return a * int(factor)
            case "shift_left", [int(a), _], [_, Constant(value=amount)] if 0 <= amount < 32:
                return a << int(amount)
        return None
