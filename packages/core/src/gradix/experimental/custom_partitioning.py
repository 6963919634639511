"""Functions that say for themselves how they run on sharded arrays."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gradix._base.config import config
from gradix._base.pytree import PyTreeDef, broadcast_prefix, tree_leaves
from gradix._base.source import located
from gradix._ir.program import Program
from gradix._ir.types import ArrayType
from gradix._jit.shapes import ShapeDtypeStruct
from gradix._sharding.custom import CustomPartitioned, parse_rule
from gradix._sharding.mesh import BaseMesh, manual_scope
from gradix._sharding.shardings import Layout, NamedSharding, PartitionSpec, Sharding, local_shape, translated
from gradix._tracing.array import as_array
from gradix._tracing.staging import stage, stage_closed
from gradix._transforms.functions import FlatCall, check_callable, integers

__all__ = ["custom_partitioning"]


class custom_partitioning:
    """`fun`, which on a mesh runs as the function for one device that its `partition` callback gives.

    The arguments at `static_argnums` are not traced, and come first in the arguments of each callback.
    """

    def __init__(self, fun: Callable[..., Any], static_argnums: Sequence[int] = ()) -> None:
        check_callable("custom_partitioning", fun)
        functools.update_wrapper(self, fun, updated=())
        self.fun, self.static_argnums = fun, integers(static_argnums, "custom_partitioning: static_argnums")
        self.partition: Callable[..., Any] | None = None

    def def_partition(
        self,
        partition: Callable[..., Any],
        infer_sharding_from_operands: Callable[..., Any] | None = None,
        propagate_user_sharding: Callable[..., Any] | None = None,
        decode_shardings: bool = True,
        sharding_rule: str | Callable[..., Any] | None = None,
        *,
        reduction_factors: Sequence[str] = (),
        need_replication_factors: Sequence[str] = (),
        permutation_factors: Sequence[str] = (),
        **factor_sizes: int,
    ) -> Callable[..., Any]:
        """Gives the callbacks. Shapes reach them as `ShapeDtypeStruct`s with shardings.

        `partition(mesh, arg_shapes, result_shape)` returns `(mesh, function, result_shardings, arg_shardings)`.
        Shardings spread through the call by `sharding_rule`, such as "i j, j k -> i k", in which a factor that no
        result has is a reduction; or else by `infer_sharding_from_operands(mesh, arg_shapes, result_shape)` and
        `propagate_user_sharding(mesh, result_shape)`. Those two count only while the option `use_shardy_partitioner`
        is off, which is read at each call.
        """
        if not decode_shardings:
            raise NotImplementedError(located("custom_partitioning: callbacks always get `NamedSharding`s."))
        if not (sharding_rule is None or isinstance(sharding_rule, str) or callable(sharding_rule)):
            raise TypeError(located(f"sharding_rule must be a string or a function, but got {sharding_rule!r}."))
        self.partition, self.sharding_rule = partition, sharding_rule
        self.infer_sharding_from_operands = infer_sharding_from_operands
        self.propagate_user_sharding = propagate_user_sharding
        self.need_replication_factors = tuple(need_replication_factors)
        return partition

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.partition is None:
            raise ValueError(located("A function with custom_partitioning needs `def_partition` before it is called."))
        if kwargs:
            bound = inspect.signature(self.fun).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if not all(-len(args) <= number < len(args) for number in self.static_argnums):
            problem = f"static_argnums is {self.static_argnums}, but the function got {len(args)} arguments"
            raise ValueError(located(f"custom_partitioning: {problem}."))
        static = sorted(number % len(args) for number in self.static_argnums)
        positions = [position for position in range(len(args)) if position not in static]
        call = FlatCall("custom_partitioning", self.fun, args, positions=positions, keywords=kwargs)
        operands = call.arguments()
        program, captured = stage(call, [x.aval for x in operands], call.info)
        if captured:
            problem = f"`{call.info.function_name}` closes over a traced {captured[0].aval}"
            raise ValueError(located(f"custom_partitioning: {problem}. Pass it as an argument."))
        callbacks = _Callbacks(self, [args[k] for k in static], program, call.arguments_tree, call.out_tree)
        primitive = CustomPartitioned(program, call.info.function_name, callbacks, callbacks.rule())
        return call.out_tree.unflatten(primitive(*operands))


@dataclass(frozen=True, eq=False)
class _Callbacks:
    """Those of one call."""

    owner: Any
    static: Sequence[Any]
    program: Program
    in_tree: PyTreeDef
    out_tree: PyTreeDef

    def rule(self) -> Any:
        text, pinned = self.owner.sharding_rule, self.owner.need_replication_factors
        has_callbacks = self.owner.infer_sharding_from_operands or self.owner.propagate_user_sharding
        if has_callbacks and text is None and config.use_shardy_partitioner:
            problem = "custom_partitioning got sharding propagation callbacks, but `use_shardy_partitioner` is on"
            raise NotImplementedError(
                located(f"{problem}: provide sharding_rule to migrate to Shardy, or turn it off.")
            )
        if text is None or (has_callbacks and not config.use_shardy_partitioner):
            return None
        operands, results = self.program.in_avals, self.program.out_avals
        if callable(text):
            text = text(*self.static, config.mesh, operands, results)
        if isinstance(text, tuple):
            text, pinned = text[0], text[1].get("need_replication_factors", ())
        return parse_rule(text, operands, results, pinned)

    def _shapes(self, mesh: BaseMesh, operands: Sequence[Layout], results: Sequence[Layout]) -> tuple[Any, Any]:
        def shape(aval: ArrayType, layout: Layout) -> ShapeDtypeStruct:
            return ShapeDtypeStruct(aval.shape, aval.dtype, sharding=NamedSharding(mesh, PartitionSpec(*layout)))

        arguments = self.in_tree.unflatten(map(shape, self.program.in_avals, operands))
        return arguments, self.out_tree.unflatten(map(shape, self.program.out_avals, results))

    def _layouts(self, mesh: BaseMesh, shardings: Any, tree: PyTreeDef, avals: Sequence[ArrayType]) -> list[Layout]:
        def layout(sharding: Any, aval: ArrayType) -> Layout:
            fits = isinstance(sharding, Sharding) and sharding.layout_of(aval.shape) is not None
            if not fits or (found := translated(sharding, mesh, aval.ndim)) is None:
                raise ValueError(
                    located(f"custom_partitioning: a callback must give shardings on {mesh}, got {sharding}.")
                )
            return found

        return list(map(layout, broadcast_prefix(shardings, tree, "What a custom_partitioning callback gives"), avals))

    def result_layouts(self, mesh: BaseMesh, operands: Sequence[Layout], results: Sequence[Layout]) -> list[Layout]:
        infer, propagate = self.owner.infer_sharding_from_operands, self.owner.propagate_user_sharding
        arguments, result = self._shapes(mesh, operands, results)
        if propagate and any(map(any, results)):
            shardings = propagate(*self.static, mesh, result)
        elif infer:
            shardings = infer(*self.static, mesh, arguments, result)
        else:
            return list(results)
        return self._layouts(mesh, shardings, self.out_tree, self.program.out_avals)

    def partition(
        self, mesh: BaseMesh, operands: Sequence[Layout], results: Sequence[Layout]
    ) -> tuple[Program, list[Layout], list[Layout]]:
        program, shapes = self.program, self._shapes(mesh, operands, results)
        _, function, result_shardings, arg_shardings = self.owner.partition(*self.static, mesh, *shapes)
        arg_shardings = tuple(arg_shardings) if isinstance(arg_shardings, list) else arg_shardings
        inputs = self._layouts(mesh, arg_shardings, self.in_tree, program.in_avals)
        outputs = self._layouts(mesh, result_shardings, self.out_tree, program.out_avals)

        def parts(avals: Sequence[ArrayType], layouts: Sequence[Layout]) -> list[ArrayType]:
            return [x.plain.with_shape(local_shape(mesh, layout, x.shape)) for x, layout in zip(avals, layouts)]

        def flat(*leaves: Any) -> list[Any]:
            return list(map(as_array, tree_leaves(function(*self.in_tree.unflatten(leaves)))))

        with manual_scope(mesh, mesh.axis_names, is_checked=False):
            local = stage_closed(flat, parts(program.in_avals, inputs))
        expected = parts(program.out_avals, outputs)
        if len(expected) != len(local.outputs) or not all(map(ArrayType.matches, expected, local.out_avals)):
            problem = f"Mismatch in result shapes: the shardings call for {expected} on each device"
            raise ValueError(located(f"custom_partitioning: {problem}, but the function gives {local.out_avals}."))
        return local, inputs, outputs
