"""Removes from a kernel whatever no result depends on."""

from __future__ import annotations

from collections import defaultdict

from gradix.backend import kernel as ir


def remove_dead_code(kernel: ir.Kernel) -> None:
    """Works in place. Calls always stay, since they may have effects."""
    _sweep(kernel.body, _live(kernel))


def _live(kernel: ir.Kernel) -> set[object]:
    """The statements, values, variables and buffers that are needed."""
    # What each needs beyond the values that it uses: its enclosing statement, and whatever writes to it.
    needs: defaultdict[object, list[object]] = defaultdict(list)
    pending: list[object] = [*kernel.arguments, *kernel.results]

    def record(block: ir.Block, parent: ir.Statement | None) -> None:
        for statement in block:
            match statement:
                case ir.Compute():
                    continue  # Its users lie in the same block or below, so they keep the parent.
                case ir.Load():
                    needs[statement].append(statement.buffer)
                case ir.Read():
                    needs[statement].append(statement.variable)
                case ir.Store() | ir.Allocate():
                    needs[statement.buffer].append(statement)
                case ir.Declare() | ir.Assign():
                    needs[statement.variable].append(statement)
                case ir.Call():
                    needs[statement] += [view.buffer for view in statement.operands + statement.results]
                    pending.append(statement)
                case _:
                    for inner in ir.inner_blocks(statement):
                        record(inner, statement)
            if parent is not None:
                needs[statement].append(parent)

    record(kernel.body, None)
    live: set[object] = set()
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            if type(item) is ir.Compute:
                pending += item.operands
            elif type(item) is not ir.Constant:
                pending += needs.get(item, ())
                if isinstance(item, ir.Statement):
                    pending += ir.used_values(item)
    return live


def _sweep(block: ir.Block, live: set[object]) -> None:
    block[:] = [statement for statement in block if statement in live]
    for statement in block:
        if type(statement) is not ir.Compute:
            for inner in ir.inner_blocks(statement):
                _sweep(inner, live)
