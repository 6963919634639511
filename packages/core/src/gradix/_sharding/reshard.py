"""The primitive that says how a value is to be laid out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradix._base.config import PLACING
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._sharding.shardings import NamedSharding, PartitionSpec, Sharding, axes_in
from gradix._sharding.types import refined, sharding_in
from gradix._tracing.array import Array
from gradix._tracing.primitive import AxisRule, BatchAxis, LinearPrimitive, Tangent


@dataclass(frozen=True)
class Reshard(LinearPrimitive):
    """An identity whose result has a sharding. Its type keeps the part of that on explicit axes."""

    sharding: Sharding

    def __post_init__(self) -> None:
        PLACING.add("mesh")

    @property
    def parameters(self) -> dict[str, Any]:
        return {"spec": self.sharding.spec}

    def infer(self, x: ArrayType) -> ArrayType:
        return refined(x, self.sharding.mesh, self.sharding.spec.layout(x.ndim), x.varying)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x

    def decompose(self, *operands: Array) -> Array:
        return operands[0]

    def transpose(self, cotangent: Array, x: ArrayType) -> list[Tangent]:
        """The cotangent goes back to the layout of the operand, if its type has one."""
        return [(Reshard(sharding_in(x, x.mesh)) if x.layout else self)(cotangent)]

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[Array, bool]:
        mesh, spec = self.sharding.mesh, self.sharding.spec
        if mesh.empty:
            return self(*operands), True
        check_not_mapped(axis, axes_in(spec.layout(len(spec))), str(spec))
        leading = axis.mesh_axes or PartitionSpec.UNCONSTRAINED
        return Reshard(NamedSharding(mesh, PartitionSpec(leading, *spec)))(*operands), True

    def axes(self, x: ArrayType) -> AxisRule:
        return AxisRule.aligned(x.ndim)


def check_not_mapped(axis: BatchAxis, named: Sequence[Any], what: str) -> None:
    if taken := [name for name in axis.mesh_axes if name in named]:
        problem = f"The mesh axis {taken[0]!r} splits the dimension that vmap maps (by its type or `spmd_axis_name`)"
        raise ValueError(located(f"{problem}, so it cannot appear in {what} inside the mapped function."))


def laid_out_like(x: Array, aval: ArrayType) -> Array:
    """`x`, split along explicit axes as a type says."""
    return x if x.aval.layout == aval.layout else Reshard(explicitly(sharding_in(aval, x.aval.mesh)))(x)


def explicitly(sharding: Sharding) -> Sharding:
    """The sharding with the dimensions that it does not split left open to the mesh's auto axes, if there are any."""
    if not (sharding.mesh.auto_axes and sharding.mesh.explicit_axes):
        return sharding
    entries = [PartitionSpec.UNCONSTRAINED if entry is None else entry for entry in sharding.spec]
    return NamedSharding(sharding.mesh, PartitionSpec(*entries))
