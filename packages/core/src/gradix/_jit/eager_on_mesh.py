"""Eager operations on sharded arrays. Each is a program of one equation, and is partitioned like any other."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradix._base.config import config
from gradix._ir.program import Program
from gradix._ir.types import ArrayType
from gradix._jit.compiled_program import is_worth_keeping, program_of
from gradix._jit.mesh_plan import Given, MeshPlan, meshes_in
from gradix._jit.sharded_arrays import committed_sharding, put, stacking_of
from gradix._jit.sharded_program import ShardedProgram
from gradix._sharding.manual import ShardMap
from gradix._sharding.mesh import Mesh
from gradix._sharding.reshard import Reshard
from gradix._sharding.shardings import PartitionSpec
from gradix._tracing.primitive import Primitive
from gradix._transforms.call import ProgramCall


def is_on_mesh(primitive: Primitive, operands: Sequence[Any]) -> bool:
    names_mesh = isinstance(primitive, (Reshard, ShardMap)) or any(map(meshes_in, primitive.programs))
    return names_mesh or any(map(stacking_of, operands))


def execute_on_mesh(primitive: Primitive, operands: Sequence[Any], is_large: Callable[[Program], bool]) -> Any:
    if isinstance(primitive, Reshard) and _can_put(operands[0], primitive):
        return put(operands[0], primitive.sharding)
    signature = tuple([x.aval for x in operands]), tuple(map(committed_sharding, operands)), config.mesh, is_large
    if isinstance(primitive, ProgramCall):
        program = primitive.program.derived(("on mesh", signature), lambda: _program(primitive, *signature))
    else:
        program = (_remembered if is_worth_keeping(primitive) else _program)(primitive, *signature)
    results = program(operands)
    return list(results) if primitive.multiple_results else results[0]


def _can_put(x: Any, reshard: Reshard) -> bool:
    """Whether the layout is settled, and no shard has to come from another process."""
    sharding, stacking = reshard.sharding, stacking_of(x)
    is_settled = isinstance(sharding.mesh, Mesh) and PartitionSpec.UNCONSTRAINED not in sharding.spec.partitions
    return is_settled and sharding.divides(x.shape) and (stacking is None or stacking.is_whole)


def _program(
    primitive: Primitive, avals: Sequence[ArrayType], given: Given, _scope: Any, is_large: Any
) -> ShardedProgram:
    """The mesh in scope is an argument only so that it is part of a cache's key."""
    return ShardedProgram(MeshPlan(program_of(primitive, avals), given, primitive.name), (), is_large)


_remembered = functools.lru_cache(1024)(_program)
clear = _remembered.cache_clear
