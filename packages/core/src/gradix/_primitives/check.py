"""Run-time assertions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from gradix._base import dtypes
from gradix._base.errors import JaxRuntimeError
from gradix._base.records import dataclass
from gradix._base.source import describe, located, user_location
from gradix._ir.program import Effects
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise, shape
from gradix._tracing.array import Array, as_array
from gradix._tracing.primitive import AxisRule, Primitive, Tangent


@dataclass(frozen=True)
class Check(Primitive):
    """check(failed, *values) raises if any element of `failed` is true, naming the first.

    The axes of `failed` lead those of each value, and the failing example's values fill the `fields` of the message.
    Compiled code only records the failure and runs on, so a check ends no region; the call then raises.
    """

    multiple_results: ClassVar[bool] = True
    message: str
    source: str
    exception: type[Exception] = JaxRuntimeError
    fields: tuple[str, ...] = ()

    @property
    def effects(self) -> Effects:
        return frozenset({"check"})

    def text(self, values: Sequence[np.ndarray]) -> str:
        filled = {field: value[()] for field, value in zip(self.fields, values, strict=True)}
        return self.message.format(**filled) if filled else self.message

    def error(self, example: Sequence[int], values: Sequence[np.ndarray]) -> Exception:
        where = f" (at index {', '.join(map(str, example))})" if example else ""
        return self.exception(f"{self.source}: {self.text(values)}{where}")

    def infer(self, failed: ArrayType, *values: ArrayType) -> list[ArrayType]:
        if failed.dtype != dtypes.BOOL:
            raise TypeError(located(f"A check needs a boolean condition, got {failed}."))
        return []

    def evaluate(self, failed: np.ndarray, *values: np.ndarray) -> list[np.ndarray]:
        if failed.any():
            example = np.argwhere(failed)[0].tolist()
            raise self.error(example, [value[*example, ...] for value in values])
        return []

    def tangent(self, result: Any, primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Tangent]:
        return []

    def with_batch_axis(self, size: int) -> Self:
        return self

    def axes(self, failed: ArrayType, *values: ArrayType) -> AxisRule:
        return AxisRule(tuple([AxisRule.labels(x.ndim, range(failed.ndim, x.ndim)) for x in (failed, *values)]), ())


def check(condition: Any, message: str, /, *, exception: type[Exception] = JaxRuntimeError, **values: Any) -> None:
    """Makes the running program raise `exception`, with the user's line, unless `condition` holds everywhere.

    The error gives the index of the first example that fails, counting the axes of `vmap` and then the condition's.
    With `values`, the message is a format string that is filled with that example's. A value either starts with the
    condition's axes or broadcasts to them. Compiled code runs to its end before the call raises.
    """
    holds = as_array(condition, "The condition of check")
    if holds.dtype != dtypes.BOOL:
        raise TypeError(located(f"A check needs a boolean condition, got {holds.aval}."))
    arrays = [_for_each_example(name, value, holds) for name, value in values.items()]
    primitive = Check(message, describe(user_location()), exception, tuple(values))
    try:
        primitive.text([np.zeros((1,) * (x.ndim - holds.ndim), dtypes.storage(x.dtype)) for x in arrays])
    except (LookupError, ValueError, TypeError) as error:
        raise ValueError(located(f"check cannot fill {message!r} with {', '.join(values)}: {error!r}.")) from None
    primitive(elementwise.bitwise_not(holds), *arrays)


def _for_each_example(name: str, value: Any, holds: Array) -> Array:
    x = as_array(value, f"The value `{name}` of check")
    if x.shape[: holds.ndim] == holds.shape:
        return x
    if shape.broadcast_shapes("check", x.shape, holds.shape) != holds.shape:
        raise ValueError(located(f"The value `{name}` of check is {x.aval}, but its condition is {holds.aval}."))
    return shape.broadcast_to(x, holds.shape)
