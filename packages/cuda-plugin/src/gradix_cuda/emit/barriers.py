"""Finds where threads must wait for each other: before a statement that conflicts with unfinished accesses."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from typing import NamedTuple

from gradix.backend import Block, Buffer, For, If, Lanes, Load, Parallel, Statement, Store, While, inner_blocks, walk

Cells = frozenset[Hashable]  # Pieces of memory; two buffers overlap if they have one in common.


class _Accesses(NamedTuple):
    read: Cells = frozenset()
    written: Cells = frozenset()
    written_by_leader: Cells = frozenset()  # A store outside `Lanes` has one writer, so such stores are in order.

    def joined(self, other: _Accesses) -> _Accesses:
        return _Accesses(*map(frozenset.union, self, other))

    def conflicts(self, other: _Accesses) -> bool:
        return any(
            not (a.written.isdisjoint(b.written) and b.read.isdisjoint(a.written | a.written_by_leader))
            or not a.written.isdisjoint(b.written_by_leader)
            for a, b in ((self, other), (other, self))
        )


class Barriers:
    """For one group of threads, a block or a grid, that runs code in step and shares out its `Lanes` or `Parallel`."""

    def __init__(self, cells: Callable[[Buffer], Collection[Hashable]], waits: Callable[[Lanes], bool]) -> None:
        """`cells` is empty for a buffer that the group cannot race on. A loop that `waits` ends in a barrier."""
        self._cells, self._waits = cells, waits
        self.before: set[Statement] = set()

    def place(self, block: Block, repeats: bool = False) -> set[Statement]:
        if repeats:
            self._loop(block)
        else:
            self._block(block, _Accesses())
        return self.before

    def _accesses(self, statement: Statement) -> _Accesses:
        if isinstance(statement, Store):
            return _Accesses(written_by_leader=frozenset(self._cells(statement.buffer)))
        read, written = (
            frozenset(cell for s in walk([statement]) if isinstance(s, kind) for cell in self._cells(s.buffer))
            for kind in (Load, Store)
        )
        return _Accesses(read, written)

    def _block(self, block: Block, pending: _Accesses) -> _Accesses:
        for statement in block:
            if isinstance(statement, If):
                pending = self._block(statement.then, pending).joined(self._block(statement.otherwise, pending))
            elif isinstance(statement, (Load, Store, Lanes, Parallel, For, While)):
                # A loop is checked as a whole too, so that it does not wait at every step for what came before it.
                own = self._accesses(statement)
                if statement in self.before or pending.conflicts(own):
                    self.before.add(statement)
                    pending = _Accesses()
                if isinstance(statement, (For, While)):
                    own = self._loop(*inner_blocks(statement))
                waits = isinstance(statement, Lanes) and self._waits(statement)
                pending = _Accesses() if waits else pending.joined(own)
        return pending

    def _loop(self, *blocks: Block) -> _Accesses:
        """The second round sees what the first leaves pending. The loop may end after any of its blocks."""
        pending = left = _Accesses()
        for block in blocks:
            pending = self._block(block, pending)
        for block in blocks:
            pending = self._block(block, pending)
            left = left.joined(pending)
        return left
