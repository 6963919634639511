"""Rematerialisation: the backward pass recomputes values rather than having them saved."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gradix._base.pytree import tree_map
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.debug_info import positional_names
from gradix._ir.program import Equation, Program
from gradix._ir.types import ArrayType
from gradix._primitives.elementwise import Elementwise, barrier
from gradix._tracing.array import Array, as_array
from gradix._tracing.cells import call_discharged
from gradix._tracing.core import Trace, running_under
from gradix._tracing.primitive import Primitive, Tangent
from gradix._tracing.staging import discharged, replay, stage_closed, stage_stateful
from gradix._transforms.call import Call, ProgramCall
from gradix._transforms.flags import merge, partition
from gradix._transforms.functions import FlatCall, check_callable, integers, wraps
from gradix._transforms.residuals import recompute, without_effects
from gradix._transforms.split import Defer, Split, split_program

# Given a primitive, its operands' types and its parameters, says whether its results may be saved.
Policy: TypeAlias = Callable[..., bool]


@dataclass(frozen=True)
class Name(Elementwise):
    """An identity that gives its operand a name, for policies to choose by."""

    label: str

    def infer(self, x: ArrayType) -> ArrayType:
        return x

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x

    def tangent(self, result: Array, primals: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        return tangents[0]

    def transpose(self, cotangent: Array, x: ArrayType) -> list[Tangent]:
        return [cotangent]

    def decompose(self, *operands: Array) -> Array:
        return operands[0]


def checkpoint_name(x: Any, name: str) -> Any:
    """The same values, under a name that policies such as `save_only_these_names` can refer to."""
    return tree_map(lambda leaf: Name(name)(as_array(leaf)), x)


@dataclass(frozen=True)
class Remat(ProgramCall):
    """A call whose unknown part recomputes its residuals from the operands and whatever the policy saves."""

    policy: Policy | None
    prevent_cse: bool

    def split(self, operands: Sequence[Array], unknown: Sequence[bool], defer: Defer) -> list[Array]:
        parts = self.program.derived((self, tuple(unknown)), lambda: self._split(unknown))
        known_operands, unknown_operands = partition(operands, unknown)
        known = replay(parts.known, known_operands)
        saved = known[len(known) - parts.residual_count :]
        return merge(parts.unknown_outputs, known, defer(self.with_programs([parts.unknown]), saved + unknown_operands))

    def _split(self, unknown: Sequence[bool]) -> Split:
        parts = split_program(self.program, unknown)
        known, recovery = recompute(_calls_inlined(parts.known), parts.residual_count, self._recomputes)
        count = len(recovery.inputs)
        repeated = {atom for equation in recovery.equations for atom in equation.inputs} if self.prevent_cse else ()

        def backward(*inputs: Array) -> list[Array]:
            guarded = [barrier(x) if var in repeated else x for x, var in zip(inputs, recovery.inputs)]
            return replay(parts.unknown, [*replay(without_effects(recovery), guarded), *inputs[count:]])

        deferred = stage_closed(backward, recovery.in_avals + parts.unknown.in_avals[parts.residual_count :])
        return Split(known, deferred, parts.unknown_outputs, count)

    def _recomputes(self, equation: Equation) -> bool:
        """A policy sees a loop or a branch as one operation, which is saved or recomputed whole."""
        if not _is_repeatable(equation):
            return False
        primitive, avals = equation.primitive, [atom.aval for atom in equation.inputs]
        return self.policy is None or not self.policy(primitive, *avals, **primitive.parameters)


def _calls_inlined(program: Program) -> Program:
    """So that a policy sees into jitted functions."""
    if not any(type(equation.primitive) is Call for equation in program.equations):
        return program

    def inlined(*inputs: Array) -> list[Array]:
        with _Inliner():
            return replay(program, inputs)

    return stage_closed(inlined, program.in_avals)


class _Inliner(Trace):
    __slots__ = ()

    def process(self, primitive: Primitive, operands: Sequence[Any]) -> Any:
        if type(primitive) is Call:
            return primitive.decompose(*operands)
        with running_under(self.parent):
            return self.parent.process(primitive, operands)


def _is_repeatable(equation: Equation) -> bool:
    """Whether the results can be computed again without the effects, which must happen only once."""
    primitive = equation.primitive
    if not primitive.effects:
        return True
    if not primitive.programs:
        return not equation.outputs
    return all(_is_repeatable(inner) for program in primitive.programs for inner in program.equations)


def checkpoint(
    fun: Callable[..., Any] | None = None,
    *,
    prevent_cse: bool = True,
    policy: Policy | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
) -> Callable[..., Any]:
    """The same function, whose intermediate values reverse mode recomputes rather than saves.

    A `policy` from `gradix.checkpoint_policies` names values that are saved all the same; it sees into jitted
    functions, but takes a loop or a branch as a whole. Static arguments are passed as they are, untraced. Without
    `prevent_cse`, the compiler may merge the recomputation with the forward pass. Effects happen only once.
    """
    if fun is None:
        options: dict[str, Any] = {"static_argnums": static_argnums, "static_argnames": static_argnames}
        return functools.partial(checkpoint, prevent_cse=prevent_cse, policy=policy, **options)
    check_callable("checkpoint", fun)
    if policy is not None:
        check_callable("checkpoint: policy", policy)
    numbers = integers(static_argnums, "checkpoint: static_argnums")
    names = {static_argnames} if isinstance(static_argnames, str) else set(static_argnames)
    parameters = positional_names(fun)

    @wraps(fun)
    def rematerialised(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= number < len(args) for number in numbers):
            problem = f"static_argnums is {numbers}, but the function got {len(args)} positional arguments"
            raise ValueError(located(f"checkpoint: {problem}."))
        static = {number % len(args) for number in numbers} | {i for i, name in enumerate(parameters) if name in names}
        traced = {name: x for name, x in kwargs.items() if name not in names}
        keywords = {name: x for name, x in kwargs.items() if name in names}
        call = FlatCall("checkpoint", fun, args, traced, positions=set(range(len(args))) - static, keywords=keywords)
        operands = call.admitting_float0().arguments_around_references()
        program, captured, updates = stage_stateful(call, [x.aval for x in operands], call.info)
        program, written = discharged(program, updates)
        results = call_discharged(Remat(program, policy, prevent_cse), [*captured, *operands], written)
        return call.result_tree(results)

    return rematerialised


remat = checkpoint
