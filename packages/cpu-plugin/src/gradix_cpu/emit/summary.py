"""What the emitter needs to know about a compound statement without looking inside it."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import field, replace
from typing import TypeAlias

from gradix.backend import (
    Assign,
    Block,
    Call,
    Compute,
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
    dataclass,
    inner_blocks,
    upper_bound,
)

Compound: TypeAlias = If | For | While | Lanes | Parallel

STATEMENTS_PER_LOOP = 24  # LLVM spends as long on one loop as on so many statements.
_TYPICAL_LANES = 8
_TYPICAL_LANE_COUNT = 4096
# A product and a sum mostly fuse into one instruction of four cycles.
_FLOAT_LATENCIES = {"add": 2, "sub": 2, "mul": 2, "mul_rounded": 4, "fma": 4, "convert": 4, "div": 12, "sqrt": 14}


@dataclass
class Summary:
    size: int = 0  # In statements.
    work: float = 0  # In instructions run; infinite if that depends on the data.
    latency: int = 0  # In cycles: the longest chains of dependent operations, one for each block, added up.
    loops: int = 0
    carried: int = 0  # The most variables that any one of those loops assigns.
    touches_memory: bool = False
    has_lanes: bool = False
    # Variables from outside, in dictionaries because the order of a set would vary between runs.
    assigned: dict[Variable, None] = field(default_factory=dict)
    read: dict[Variable, None] = field(default_factory=dict)

    def include(self, other: Summary) -> None:
        self.size += other.size
        self.work += other.work
        self.latency += other.latency
        self.loops += other.loops
        self.carried = max(self.carried, other.carried)
        self.touches_memory |= other.touches_memory
        self.has_lanes |= other.has_lanes
        self.assigned |= other.assigned
        self.read |= other.read


def _repeats(statement: Statement) -> float:
    match statement:
        case For():
            return max(upper_bound(statement.count), 1)
        case Lanes():
            bound = upper_bound(statement.count)
            return max((bound if bound < math.inf else _TYPICAL_LANE_COUNT) / _TYPICAL_LANES, 1)
        case Parallel():
            return max(statement.count, 1)
        case While():
            return math.inf
    return 1


def call_work(call: Call) -> float:
    """Few routines do more for each element than a product of square matrices."""
    elements = sum(math.prod(view.shape) for view in call.operands + call.results)
    return math.pow(elements, 1.5) / _TYPICAL_LANES


def reports_failure(block: Block) -> bool:
    """Whether it is the arm that a failed check takes, and so hardly ever runs. No other code here needs atomics."""
    return bool(block) and isinstance(block[-1], Store) and block[-1].atomic


class Summaries:
    """Summarises each block and statement of one kernel once."""

    def __init__(self) -> None:
        self._blocks: dict[int, tuple[Summary, Block]] = {}  # A block that is kept cannot lose its id to another.
        self._statements: dict[Statement, Summary] = {}
        self._outlines: Counter[tuple[int, int]] = Counter()

    def of(self, statement: Compound) -> Summary:
        if statement not in self._statements:
            summary = self._statements[statement] = Summary(1, 1, loops=not isinstance(statement, If))
            summary.has_lanes = isinstance(statement, (Lanes, Parallel))
            for block in inner_blocks(statement):
                inner = self.of_block(block)
                is_rare = isinstance(statement, If) and reports_failure(block)
                summary.include(replace(inner, size=1, work=1, latency=0, loops=0) if is_rare else inner)
            if not isinstance(statement, If):
                summary.carried = max(summary.carried, len(summary.assigned))
            summary.work *= _repeats(statement)
        return self._statements[statement]

    def of_block(self, block: Block) -> Summary:
        if id(block) not in self._blocks:
            summary = self._summarise(block)
            self._blocks[id(block)] = summary, block
            self._outlines[summary.size, summary.latency] += 1
        return self._blocks[id(block)][0]

    def touches_memory(self, statement: Statement) -> bool:
        """Whether anything in a statement's inner blocks does."""
        return any(self.of_block(block).touches_memory for block in inner_blocks(statement))

    def seems_repeated(self, block: Block) -> bool:
        """Whether another block that has been summarised looks the same."""
        summary = self.of_block(block)
        return self._outlines[summary.size, summary.latency] > 1

    def _summarise(self, block: Block) -> Summary:
        summary, declared, instructions = Summary(), [], 0
        ready: dict[Value, int] = {}
        for statement in block:
            match statement:
                case Compute():
                    instructions += 1
                    cycles = _FLOAT_LATENCIES.get(statement.operation, 1) if statement.dtype.kind == "f" else 1
                    ready[statement] = cycles + max([ready.get(operand, 0) for operand in statement.operands])
                case Load() | Store():
                    instructions += 1
                    summary.touches_memory = True
                case Read():
                    summary.read[statement.variable] = None
                case Assign():
                    summary.assigned[statement.variable] = None
                case Declare():
                    declared.append(statement.variable)
                case Call():
                    summary.include(Summary(1, call_work(statement), touches_memory=True))
                case If() | For() | While() | Lanes() | Parallel():
                    summary.include(self.of(statement))
        summary.include(Summary(instructions, instructions, max(ready.values(), default=0)))
        for variable in declared:
            summary.assigned.pop(variable, None)
            summary.read.pop(variable, None)
        return summary
