"""Run-time assertions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from gradix._base import dtypes
from gradix._base.errors import JaxRuntimeError
from gradix._base.source import describe, located, user_location
from gradix._ir.program import Effects
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise
from gradix._tracing.array import Array
from gradix._tracing.primitive import AxisRule, Primitive


@dataclass(frozen=True)
class Check(Primitive):
    """Raises if any element of its boolean operand is true, naming the first.

    Compiled code only records the failure and runs on, so a check ends no region; the call then raises.
    """

    multiple_results: ClassVar[bool] = True
    message: str
    source: str
    exception: type[Exception] = JaxRuntimeError

    @property
    def effects(self) -> Effects:
        return frozenset({"check"})

    def error(self, example: Sequence[int]) -> Exception:
        where = f" (at index {', '.join(map(str, example))})" if example else ""
        return self.exception(f"{self.source}: {self.message}{where}")

    def infer(self, failed: ArrayType) -> list[ArrayType]:
        if failed.dtype != dtypes.BOOL:
            raise TypeError(located(f"A check needs a boolean condition, got {failed}."))
        return []

    def evaluate(self, failed: np.ndarray) -> list[np.ndarray]:
        if failed.any():
            raise self.error(np.argwhere(failed)[0].tolist())
        return []

    def with_batch_axis(self, size: int) -> Self:
        return self

    def axes(self, failed: ArrayType) -> AxisRule:
        return AxisRule((tuple(range(failed.ndim)),), ())


def check(condition: Array, message: str, exception: type[Exception] = JaxRuntimeError) -> None:
    """Makes the running program raise, with the user's line, unless `condition` holds everywhere."""
    Check(message, describe(user_location()), exception)(elementwise.bitwise_not(condition))
