"""Sends floats that wait long for their next use through memory.

They would be spilled anyway, but register allocators take quadratic time to find that out. An
unrolled computation followed by its gradient is the usual case.
"""

from __future__ import annotations

import numpy as np

from gradix.backend import kernel as ir
from gradix.backend.kernel import Address, Buffer, Value

_LONG_BLOCK = 3000  # In statements, as is the next.
_LONG_WAIT = 1000


def shorten_live_ranges(block: ir.Block, depth: int = 0) -> None:
    for statement in block:
        for inner in ir.inner_blocks(statement):
            shorten_live_ranges(inner, depth + 1)
    if len(block) < _LONG_BLOCK:
        return
    buffers: dict[np.dtype, Buffer] = {}
    slots: dict[Value, Address] = {}
    latest: dict[Value, tuple[Value, int]] = {}  # The copy to use, and the position at which it was last wanted.
    reloaded: ir.Block = []

    def current(value: Value, position: int) -> Value:
        if value not in latest:
            return value
        copy, last = latest[value]
        if position - last > _LONG_WAIT:
            buffer = buffers.setdefault(value.dtype, Buffer(value.dtype, 0))
            if value not in slots:
                slots[value], buffer.size = Address((), buffer.size), buffer.size + 1
            reloaded.append(copy := ir.Load(value.dtype, depth, buffer, slots[value]))
        latest[value] = copy, position
        return copy

    for position, statement in enumerate(block):
        if isinstance(statement, ir.Compute):
            statement.operands = tuple([current(operand, position) for operand in statement.operands])
        elif isinstance(statement, (ir.Store, ir.Assign)):
            statement.value = current(statement.value, position)
        if isinstance(statement, Value) and statement.dtype.kind == "f":
            latest[statement] = statement, position
        reloaded.append(statement)
    block[:] = map(ir.Allocate, buffers.values())
    for statement in reloaded:
        block.append(statement)
        if isinstance(statement, Value) and statement in slots:
            block.append(ir.Store(buffers[statement.dtype], slots[statement], statement))
