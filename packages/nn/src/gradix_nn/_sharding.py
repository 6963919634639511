"""Saying how a model's variables are spread over devices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gradix
from gradix_nn._graph.operations import split
from gradix_nn._graph.partitioning import partition_spec
from gradix_nn._graph.variables import holding, is_variable, raw_value_of, with_metadata
from gradix_nn._transforms.plain import eval_shape


def with_partitioning(
    initializer: Callable[..., Any], sharding: Any, mesh: Any = None, **metadata: Any
) -> Callable[..., Any]:
    """The initializer, for a variable whose axes are spread over the axes of a mesh that `sharding` names."""
    return with_metadata(initializer, out_sharding=sharding, mesh=mesh, **metadata)


def get_partition_spec(tree: Any) -> Any:
    """The pytree with a `PartitionSpec` in the place of each array, as its variable's `out_sharding` says."""

    def with_spec(leaf: Any) -> Any:
        return holding(leaf, partition_spec(raw_value_of(leaf), leaf.get_metadata() if is_variable(leaf) else {}))

    return gradix.tree.map(with_spec, tree, is_leaf=is_variable)


def get_named_sharding(tree: Any, mesh: Any) -> Any:
    """Like `get_partition_spec`, with a `NamedSharding` on `mesh` for each spec."""
    return gradix.tree.map(lambda spec: gradix.NamedSharding(mesh, spec), get_partition_spec(tree))


def get_abstract_model(init_fn: Callable[[], Any], mesh: Any) -> tuple[Any, Any]:
    """The `GraphDef` of the model that `init_fn` makes, and a state of its shapes with their shardings on `mesh`."""
    with gradix.set_mesh(mesh):
        graphdef, shapes = split(eval_shape(init_fn))
    placed = lambda x, sharding: gradix.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)
    return graphdef, gradix.tree.map(placed, shapes, get_named_sharding(shapes, mesh))
