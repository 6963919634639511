"""How refined types pass through primitives and transformations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradix._base.config import config
from gradix._base.errors import ShardingTypeError
from gradix._base.source import located
from gradix._ir.program import Program
from gradix._ir.types import ArrayType
from gradix._primitives.dot import Dot
from gradix._primitives.elementwise import Elementwise
from gradix._sharding.collectives import OverNamedAxis, Vary, vary
from gradix._sharding.reshard import Reshard, laid_out_like
from gradix._sharding.retyping import for_types, retyped, with_varying_outputs
from gradix._sharding.rules import Link, suggestions
from gradix._sharding.shardings import Layout, axes_in, translated
from gradix._sharding.types import layout_in, refined, sharding_in, varying_in
from gradix._tracing import refinement
from gradix._tracing.array import Array
from gradix._tracing.core import state
from gradix._tracing.primitive import Primitive
from gradix._transforms.call import ProgramCall
from gradix._transforms.custom_vjp import CustomLinear


class _Rules:
    def result(self, primitive: Primitive, operands: Sequence[ArrayType], inferred: Any) -> Any:
        is_plain = all(aval is aval.plain for aval in operands)
        if (is_plain and not (config.checked_axes and primitive.programs)) or _states_its_types(primitive, operands):
            return inferred
        if restaged := primitive.programs and for_types(primitive, operands):
            return restaged[0].infer(*operands)
        results = inferred if primitive.multiple_results else [inferred]
        mesh = next((aval.mesh for aval in operands if aval.mesh), None)
        layouts = _result_layouts(primitive, operands, results, mesh) if mesh else [None] * len(results)
        varying = _result_variance(primitive, operands)
        results = [refined(aval, mesh, layout, varying) for aval, layout in zip(results, layouts)]
        return results if primitive.multiple_results else results[0]

    def transposable(self, linear: Program, outputs: Sequence[ArrayType], cotangents: Sequence[Any]) -> Program:
        if not config.checked_axes:
            return linear
        for aval, x in zip(outputs, cotangents, strict=True):
            if x is not None and not x.aval.varying <= aval.varying:
                problem = f"A cotangent of type {x.aval} varies between devices, but its primal {aval} does not"
                raise ValueError(located(f"{problem}. Sum it with `lax.psum`, or cast the primal with `lax.pcast`."))
        return with_varying_outputs(retyped(linear, linear.in_avals), [aval.varying for aval in outputs])

    def like(self, x: Array, aval: ArrayType) -> Array:
        return self.widened(laid_out_like(x, aval), aval)

    def widened(self, x: Array, aval: ArrayType) -> Array:
        return vary(x, aval.varying)

    def stacked_like(self, x: Array, mapped: ArrayType) -> Array:
        leading, rest = layout_in(mapped)[0], layout_in(x.aval)[1:]
        if set(leading) & set(axes_in(rest)):
            return x
        return laid_out_like(x, refined(x.aval, mapped.mesh, (leading, *rest)))


def _states_its_types(primitive: Primitive, operands: Sequence[ArrayType]) -> bool:
    is_traced_so = isinstance(primitive, ProgramCall) and primitive.program.in_avals == list(operands)
    return is_traced_so or isinstance(primitive, (Reshard, Vary, CustomLinear))


def _result_variance(primitive: Primitive, operands: Sequence[ArrayType]) -> frozenset[Any]:
    varying = varying_in(operands)
    if isinstance(primitive, OverNamedAxis) and primitive.axis_name in config.checked_axes:
        return varying - {primitive.axis_name} if primitive.gives_invariant else varying | {primitive.axis_name}
    return varying


def _result_layouts(
    primitive: Primitive, operands: Sequence[ArrayType], results: Sequence[ArrayType], mesh: Any
) -> list[Layout]:
    layouts = [translated(sharding_in(x, mesh), mesh, x.ndim) or layout_in(x.plain) for x in operands]
    link = suggestions(primitive, operands, results)
    if state.location is None:  # The user is calling. Derivatives and other replays take the compiler's choice.
        _check_unambiguous(primitive, operands, link, layouts, mesh)
    chosen = link.choose(mesh, layouts + [layout_in(x.plain) for x in results])
    return link.layouts(chosen)[len(operands) :]


def _check_unambiguous(
    primitive: Primitive, operands: Sequence[ArrayType], link: Link, layouts: Sequence[Layout], mesh: Any
) -> None:
    """With explicit axes, the user says how to resolve a conflict that takes communication."""
    if not isinstance(primitive, (Dot, Elementwise)):
        return
    splits = [place for pair in zip(link.labels, layouts) for place in zip(*pair) if mesh.count(place[1]) > 1]
    kept = {place for place in splits if place[0] not in link.reduced}
    summed = [label for label, _ in splits if label in link.reduced]
    names, given = axes_in([axes for _, axes in kept]), " and ".join(map(str, operands))
    if len(set(summed)) < len(summed):
        problem = f"Contracting dimensions are sharded and it is ambiguous how the output should be sharded: {given}"
        raise ShardingTypeError(located(f"{problem}. Say how with the `out_sharding` parameter."))
    if len(dict(kept)) < len(kept):
        problem = f"{primitive.name} got incompatible shardings for broadcasting: {given}"
        raise ShardingTypeError(located(f"{problem}. Make them agree with `gradix.reshard`."))
    if len(set(names)) < len(names):
        problem = f"{primitive.name} of {given} produces an illegally sharded result, which uses a mesh axis twice"
        raise ShardingTypeError(located(f"{problem}. Change one operand with `gradix.reshard`."))


refinement.rules = _Rules()
