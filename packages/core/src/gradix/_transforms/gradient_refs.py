"""Derivatives with respect to references. The tangent or cotangent of a reference lives in another reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradix._base.dtypes import INEXACT
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._base.tree_nodes import register_static
from gradix._ir.debug_info import DebugInfo
from gradix._ir.types import ArrayType
from gradix._tracing.array import Array
from gradix._tracing.cells import Mutable, loaded
from gradix._tracing.primitive import Tangent
from gradix._transforms.functions import FlatCall, instantiate


@register_static
@dataclass(frozen=True)
class GradValue:
    """Tells `with_refs` to return this argument's gradient, as usual."""


@register_static
@dataclass(frozen=True)
class DontWant:
    """Tells `with_refs` that this argument's gradient is not needed."""


@register_static
@dataclass(frozen=True)
class GradRef:
    """Stands for a gradient that was added to a reference."""


@register_static
@dataclass(frozen=True)
class DidntWant:
    """Stands for a gradient that was declined with `DontWant`."""


class DischargedCall(FlatCall):
    """A call that is traced in the contents of its reference arguments. Their last contents follow its results."""

    __slots__ = ()

    @property
    def reference_positions(self) -> tuple[int, ...]:
        return tuple([position for position, leaf in enumerate(self.leaves) if isinstance(leaf, Mutable)])

    def arguments(self) -> list[Array]:
        return [x if isinstance(x, Array) else self.argument(k) for k, x in enumerate(loaded(self.leaves))]

    def __call__(self, *leaves: Any) -> list[Array]:
        own = {k: self.leaves[k].holding(leaves[k]) for k in self.reference_positions}
        results = super().__call__(*[own.get(k, leaf) for k, leaf in enumerate(leaves)])
        return results + [reference.load() for reference in own.values()]


def require_references(leaves: Sequence[Any], positions: Sequence[int], avals: Sequence[Any], info: DebugInfo) -> None:
    """The arguments at these positions are references, so their derivatives must be too."""
    for k in positions:
        if avals[k].dtype in INEXACT and not isinstance(leaves[k], Mutable):
            problem = f"argument `{info.argument_names[k]}` of `{info.function_name}` is a reference"
            how = "the `with_refs` method of the function that vjp returns" if info.transformation == "vjp" else "it"
            fix = f"Give {how} a reference for the derivative."
            raise ValueError(located(f"{info.transformation}: {problem}, so its derivative cannot be a value. {fix}"))


def store_derivatives(
    derivatives: Sequence[Tangent], leaves: Sequence[Any], positions: Sequence[int], avals: Sequence[ArrayType]
) -> None:
    """Gives one derivative to each reference at these positions, unless its argument can have none."""
    for k, derivative in zip(positions, derivatives, strict=True):
        if avals[k].dtype in INEXACT:
            leaves[k].store(instantiate(derivative, avals[k]))
