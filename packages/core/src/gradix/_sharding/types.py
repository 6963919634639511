"""Types that also say how an array is split along explicit mesh axes, and along which manual ones it varies.

They only refine: the verifier, the primitives and the compiler see shapes and dtypes alone.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from gradix._base.dtypes import short_name
from gradix._ir.types import ArrayType, Shape
from gradix._sharding.mesh import BaseMesh, get_abstract_mesh
from gradix._sharding.shardings import Layout, NamedSharding, PartitionSpec, replicated, restricted
from gradix._tracing.refinement import REFINED


class ShardedType(ArrayType):
    """Made by `refined`. The mesh is None if no explicit axis splits the array."""

    __slots__ = ("layout", "mesh", "varying")

    def with_shape(self, shape: Shape) -> ArrayType:
        """It keeps the layout only if a leading dimension comes or goes, as in a batch or a scan."""
        layout = self.layout and {self.shape: self.layout, self.shape[1:]: self.layout[1:]}.get(shape)
        if self.layout and shape[1:] == self.shape and shape:
            layout = ((), *self.layout)
        return refined(self.plain.with_shape(shape), self.mesh, layout, self.varying)

    def with_weak_type(self, weak_type: bool) -> ArrayType:
        return refined_like(self.plain.with_weak_type(weak_type), self)

    def _text(self, dtype: str) -> str:
        names = [",".join(map(str, axes)) for axes in layout_in(self)]
        splits = [f"@({text})" if "," in text else f"@{text}" * bool(text) for text in names]
        varying = ",".join(sorted(map(str, self.varying)))
        suffix = f"{{V:({varying})}}" if "," in varying else f"{{V:{varying}}}" * bool(varying)
        return f"{dtype}[{','.join(f'{size}{split}' for size, split in zip(self.shape, splits))}]{suffix}"

    def str_short(self) -> str:
        return self._text(short_name(self.dtype))

    def __str__(self) -> str:
        return self._text(self.dtype.name)


def refined(aval: ArrayType, mesh: Any, layout: Layout | None, varying: Iterable[Hashable] = ()) -> ArrayType:
    """The type with these properties in place of its own. Of the layout, only the explicit axes count."""
    layout = layout and restricted(layout, mesh.explicit_axes)
    if not (layout and any(layout)):
        mesh = layout = None
    plain, varying = aval.plain, frozenset(varying)
    if mesh is None and not varying:
        return plain
    key = plain, mesh, layout, varying
    if key not in REFINED:
        from gradix._sharding import refinement  # noqa: F401  # It binds the rules for such types.

        made: Any = object.__new__(ShardedType)
        for name in {*ArrayType.__slots__} - {"__weakref__"}:
            setattr(made, name, getattr(plain, name))
        made.mesh, made.layout, made.varying = mesh, layout, varying
        REFINED.setdefault(key, made)
    return REFINED[key]


def refined_like(aval: ArrayType, other: ArrayType) -> ArrayType:
    return refined(aval, other.mesh, other.layout, other.varying)


def with_varying(aval: ArrayType, varying: Iterable[Hashable]) -> ArrayType:
    return refined(aval, aval.mesh, aval.layout, varying)


def layout_in(aval: ArrayType) -> Layout:
    return aval.layout or replicated(aval.ndim)


def varying_in(avals: Iterable[ArrayType]) -> frozenset[Hashable]:
    return frozenset().union(*[aval.varying for aval in avals])


def sharding_in(aval: ArrayType, mesh: BaseMesh) -> NamedSharding:
    """The sharding that a type states. `mesh` is for one that is not split."""
    return NamedSharding(aval.mesh or mesh, PartitionSpec(*layout_in(aval)))


def _public_sharding(aval: ArrayType) -> NamedSharding:
    scope = get_abstract_mesh()
    is_elsewhere = aval.mesh is not None and aval.mesh.shape_tuple != scope.shape_tuple
    return NamedSharding(aval.mesh.abstract_mesh if is_elsewhere else scope, PartitionSpec(*layout_in(aval)))


class ManualAxisType(NamedTuple):
    """Along which of the axes of an enclosing `shard_map` a value may differ between the devices."""

    varying: frozenset[Hashable]


for _name, _getter in {
    "sharding": _public_sharding,
    "vma": lambda aval: aval.varying,
    "manual_axis_type": lambda aval: ManualAxisType(aval.varying),
    "mat": lambda aval: ManualAxisType(aval.varying),
}.items():
    setattr(ArrayType, _name, property(_getter))
