"""Where transformations ask about types that say more than a shape and a dtype. `gradix._sharding` has the answers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from gradix._ir.program import Program
    from gradix._ir.types import ArrayType
    from gradix._tracing.array import Array
    from gradix._tracing.primitive import Primitive

REFINED: dict[Hashable, ArrayType] = {}  # All such types. Until the first is made, nobody asks.


class Rules(Protocol):
    def result(self, primitive: Primitive, operands: Sequence[ArrayType], inferred: Any) -> Any:
        """What `infer` gave, refined."""

    def transposable(self, linear: Program, outputs: Sequence[ArrayType], cotangents: Sequence[Any]) -> Program:
        """A linear program, ready to be transposed with these cotangents for primal results of these types."""

    def like(self, x: Array, aval: ArrayType) -> Array:
        """A cotangent, with the refinements of its primal."""

    def widened(self, x: Array, aval: ArrayType) -> Array:
        """A first carry, varying wherever a later one does."""

    def stacked_like(self, x: Array, mapped: ArrayType) -> Array:
        """A result of `vmap`, with its leading dimension split like that of an argument."""


rules: Rules
