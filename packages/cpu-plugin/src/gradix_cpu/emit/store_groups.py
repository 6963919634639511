"""Finds strided stores that together write a contiguous range, as stacking and complex numbers give."""

from __future__ import annotations

from collections.abc import Iterator

from gradix.backend import Block, Buffer, Load, Store
from gradix_cpu.emit.access import LARGEST_SHUFFLED_STRIDE
from gradix_cpu.emit.divergence import Divergence


def interleaved_stores(block: Block, divergence: Divergence) -> Iterator[list[Store]]:
    """Runs of stores that fill each other's gaps, with no other use of their buffer in between."""
    runs: dict[Buffer, list[Store]] = {}
    for statement in block:
        if isinstance(statement, Load):
            runs.pop(statement.buffer, None)
        elif isinstance(statement, Store):
            run, stride = runs.pop(statement.buffer, []), divergence.address_stride(statement.address) or 0
            if statement.atomic or statement.buffer in divergence.private or not 1 < stride <= LARGEST_SHUFFLED_STRIDE:
                continue
            run = [*run, statement] if run and _are_alike(run[0], statement) else [statement]
            starts = sorted(store.address.constant for store in run)
            if starts == list(range(starts[0], starts[0] + stride)):
                yield run
            elif len(run) < stride:
                runs[statement.buffer] = run
        elif runs and divergence.summaries.touches_memory(statement):
            runs.clear()


def _are_alike(a: Store, b: Store) -> bool:
    return a.address.terms == b.address.terms and a.combine == b.combine
