"""Operations that take part in their own partitioning."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, ClassVar, Protocol, Self

from gradix._base.errors import deliberate
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.program import Effects, Program
from gradix._ir.types import ArrayType
from gradix._sharding.mesh import BaseMesh
from gradix._sharding.shardings import Layout, Sharding
from gradix._tracing.array import Array
from gradix._tracing.primitive import AxisRule, Labels, Primitive, Tangent
from gradix._transforms.call import CallWithRules


@contextlib.contextmanager
def running_users_code() -> Iterator[None]:
    """Whatever the block raises is no fault in gradix, though it comes out of the partitioner or the compiler."""
    try:
        yield
    except Exception as error:
        deliberate(error)
        raise


class Partitioner(Protocol):
    """A user's callbacks, in terms of layouts."""

    def result_layouts(self, mesh: BaseMesh, operands: Sequence[Layout], results: Sequence[Layout]) -> list[Layout]:
        """Given the layouts that have been found so far."""

    def partition(
        self, mesh: BaseMesh, operands: Sequence[Layout], results: Sequence[Layout]
    ) -> tuple[Program, list[Layout], list[Layout]]:
        """The program for one device, with the layouts that it takes and gives."""


@dataclass(frozen=True)
class CustomPartitioned(CallWithRules):
    """Computes what its program does. Its derivatives and its batched forms are partitioned like any other call."""

    partitioner: Partitioner
    rule: AxisRule | None  # Without one, the partitioner is asked for the layouts of the results.

    def axes(self, *operands: ArrayType) -> AxisRule:
        return self.rule or super().axes(*operands)


def parse_rule(
    text: str, operands: Sequence[ArrayType], results: Sequence[ArrayType], pinned: Collection[str]
) -> AxisRule:
    """From notation such as "... i j, j (k l) -> ... i k". A compound dimension is split by its first factor."""
    sides = [side.split(",") for side in text.split("->")]
    if list(map(len, sides)) != [len(operands), len(results)]:
        problem = f"must be 'operands -> results', for {len(operands)} operands and {len(results)} results"
        raise ValueError(located(f"The sharding_rule {text!r} {problem}."))
    numbers: dict[Hashable, int] = {}

    def labels(term: str, aval: ArrayType) -> Labels:
        names: list[Hashable] = [a or b for a, b in re.findall(r"\(\s*(\w+)[^)]*\)|(\.\.\.\d*|\w+)", term)]
        if names and str(names[0]).startswith("..."):
            names[:1] = [(names[0], k) for k in range(aval.ndim - len(names) + 1)]
        if len(names) != aval.ndim:
            raise ValueError(located(f"The sharding_rule {text!r} has {term.strip()!r} for an array of type {aval}."))
        return tuple([None if name in pinned else numbers.setdefault(name, len(numbers)) for name in names])

    return AxisRule(tuple(map(labels, sides[0], operands)), tuple(map(labels, sides[1], results)))


@dataclass(frozen=True)
class Inspect(Primitive):
    """Reports the sharding of its operand when the program is compiled, and does nothing when it runs."""

    multiple_results: ClassVar[bool] = True
    report: Callable[[Sharding], Any]
    unpartitioned: Sharding  # For a program that runs on one device.

    @property
    def effects(self) -> Effects:
        return frozenset({"inspect"})

    def infer(self, x: ArrayType) -> list[ArrayType]:
        return []

    def evaluate(self, x: Any) -> list[Any]:
        with running_users_code():
            self.report(self.unpartitioned)
        return []

    decompose = evaluate

    def tangent(self, result: Any, primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Tangent]:
        return []

    def with_batch_axis(self, size: int) -> Self:
        return self

    def axes(self, x: ArrayType) -> AxisRule:
        return AxisRule(((None,) * x.ndim,), ())
