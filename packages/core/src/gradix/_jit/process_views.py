"""An array on a mesh of several processes, and the smaller array that one process's shards of it make up.

The two have the same stack, so going from one to the other copies nothing.
"""

from __future__ import annotations

from typing import Any

from gradix._base.source import located
from gradix._jit.devices import device_put
from gradix._sharding.mesh import Mesh
from gradix._sharding.shardings import NamedSharding, PartitionSpec, whole_shape
from gradix._sharding.stacking import Stacking
from gradix._sharding.types import refined
from gradix._tracing.array import Array, ConcreteArray
from gradix.backend.placed import Placed


def global_view(x: Any, mesh: Mesh, spec: PartitionSpec) -> Array:
    """The array of which `x` is this process's part."""
    return _restacked(device_put(x, NamedSharding(mesh.local_mesh, spec)), mesh, spec)


def local_view(x: Any, mesh: Mesh, spec: PartitionSpec) -> Array:
    """This process's part of an array."""
    return _restacked(device_put(x, NamedSharding(mesh, spec)), mesh.local_mesh, spec)


def _restacked(x: Any, mesh: Mesh, spec: PartitionSpec) -> Array:
    if type(x) is not ConcreteArray:
        problem = "A traced value cannot be joined with those of other processes, as `pmap` would do"
        raise NotImplementedError(located(f"{problem}. Transform the function inside, or use `gradix.shard_map`."))
    placed = x.buffer
    layout = placed.stacking.layout
    stacking = Stacking.of(NamedSharding(mesh, spec), whole_shape(mesh, layout, placed.stacking.shard_shape))
    aval = refined(x.aval.plain.with_shape(stacking.whole_shape), mesh, layout)
    return ConcreteArray(aval, Placed(aval, placed.backend, placed.storage, True, stacking))
