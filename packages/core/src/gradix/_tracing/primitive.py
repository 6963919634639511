"""The base classes of primitives, which name every rule that a primitive can have."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.program import Operation
from gradix._ir.types import ArrayType
from gradix._tracing.array import Array
from gradix._tracing.core import state

Labels: TypeAlias = tuple[int | None, ...]
Tangent: TypeAlias = Array | None  # None is a symbolic zero.


class AxisRule(NamedTuple):
    """Which axes of the operands and results correspond, like the signature of an einsum.

    Axes with one label have one size, and each position along them is computed by itself. A label
    that no result has is reduced. None marks an axis that is pinned: it is mixed, moved or stretched.
    """

    operands: tuple[Labels, ...]
    results: tuple[Labels, ...]

    @staticmethod
    def labels(ndim: int, pinned: Iterable[int] = ()) -> Labels:
        hidden = set(pinned)
        return tuple([None if axis in hidden else axis for axis in range(ndim)])

    @classmethod
    def aligned(cls, ndim: int, pinned: Iterable[int] = (), operands: int = 1) -> AxisRule:
        """Each axis of every operand corresponds to the same axis of the one result."""
        labels = cls.labels(ndim, pinned)
        return cls((labels,) * operands, (labels,))


@dataclass(frozen=True)
class BatchAxis:
    """The axis that one `vmap` maps over."""

    size: int
    name: Hashable = None
    mesh_axes: tuple[Hashable, ...] = ()  # Those that split it.
    in_lockstep: ClassVar[bool] = False  # Whether examples must share their loops and branches, under a mask.

    def anywhere(self, holds_here: Array) -> Array:
        """Whether a scalar holds in any of the processes that share the examples."""
        return holds_here


class Primitive(Operation):
    """An operation with all its rules. Calling it on arrays hands it to the current trace.

    Rules are written by calling primitives, and run under the parent of the trace that asks.
    """

    def __call__(self, *operands: Array) -> Any:
        return state.trace.process(self, operands)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> tuple[Any, Any] | None:
        """The result and its tangent. Some operand has a tangent, of its own shape and dtype.

        None asks for the decomposition to be differentiated instead.
        """
        result = self(*primals)
        return result, self.tangent(result, primals, tangents)

    def tangent(self, result: Any, primals: Sequence[Array], tangents: Sequence[Tangent]) -> Any:
        """The tangent of `result`, linear in `tangents`."""
        raise NotImplementedError(located(f"{self.name} has no derivative."))

    def transpose(self, cotangent: Any, *operands: Any) -> Sequence[Tangent]:
        """A cotangent for each operand. The linear ones are given as their `ArrayType`; the rest get None."""
        raise NotImplementedError(located(f"{self.name} is not linear, so it cannot be transposed."))

    def with_batch_axis(self, size: int) -> Self:
        """The primitive for operands and results that all have one more axis, in front."""
        raise NotImplementedError(located(f"{self.name} cannot be used under vmap."))

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[Any, Any] | None:
        """The result and whether it is batched, where batched arrays have the mapped axis in front.

        None tells `vmap` to broadcast the unbatched operands and use `with_batch_axis`.
        """
        return None

    def axes(self, *operands: Any) -> AxisRule:
        """For operands of these types. By default every axis is pinned."""
        results = self.result_types(operands)
        return AxisRule(tuple((None,) * x.ndim for x in operands), tuple((None,) * x.ndim for x in results))

    def decompose(self, *operands: Any) -> Any:
        """The result computed by simpler primitives, which the compiler then uses; or None to stay whole.

        It may look at the operands' types, and declines before it calls any primitive.
        """
        return None


class LinearPrimitive(Primitive):
    """A linear function of its one operand, and so its own derivative."""

    def tangent(self, result: Any, primals: Sequence[Array], tangents: Sequence[Any]) -> Any:
        return self(*tangents)


class LibraryPrimitive(Primitive):
    """Runs as a routine of the back end, once for each index of leading axes that all operands and results share.

    The routine has the primitive's `name` and gets its fields as parameters.
    """

    # How many trailing axes of the first operand belong to one example; None if all of them do.
    core_rank: ClassVar[int | None] = None

    def with_batch_axis(self, size: int) -> Self:
        return self

    def axes(self, *operands: ArrayType) -> AxisRule:
        rank = 0 if self.core_rank is None else operands[0].ndim - self.core_rank

        def labels(types: Iterable[ArrayType]) -> tuple[Labels, ...]:
            return tuple(AxisRule.labels(x.ndim, range(rank, x.ndim)) for x in types)

        return AxisRule(labels(operands), labels(self.result_types(operands)))
