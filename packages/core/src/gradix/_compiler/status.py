"""The status array in which compiled code records failed checks, and how the caller reads it.

A check's entries start at the largest integer, and are lowered atomically. The first holds the position of the failing
example. Each other holds that position above 16 bits of a value, so that all keep what the lowest position wrote,
whatever the order of the threads. An example writes only the first time that it fails.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradix._base import dtypes
from gradix._ir.types import ArrayType, Shape
from gradix._primitives.check import Check

PASSED = np.iinfo(np.int64).max
WORD_BITS = 16


class Record(NamedTuple):
    """A check's place in the status."""

    check: Check
    start: int
    examples: Shape
    values: Sequence[ArrayType]  # Of one example.

    def error(self, status: np.ndarray) -> Exception:
        words, values = status[self.start + 1 :].astype("<u2"), []
        for aval in self.values:
            dtype = dtypes.storage(aval.dtype)
            own, words = np.split(words, [aval.size * word_count(aval)])
            values.append((own.astype(np.uint8) if dtype.itemsize == 1 else own).view(dtype).reshape(aval.shape))
        return self.check.error([int(i) for i in np.unravel_index(status[self.start], self.examples)], values)


def raise_failed_check(records: Sequence[Record], status: np.ndarray) -> None:
    for record in records:
        if status.item(record.start) != PASSED:
            raise record.error(status)


def word_count(aval: ArrayType) -> int:
    """For each element."""
    return -(-8 * dtypes.storage(aval.dtype).itemsize // WORD_BITS)
