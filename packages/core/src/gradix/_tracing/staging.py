"""From Python functions to programs, and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradix._base.dtypes import FLOAT0
from gradix._base.pytree import PyTreeDef, tree_flatten, tree_unflatten
from gradix._base.source import Location, describe, user_location
from gradix._base.tree_nodes import register_pytree_node
from gradix._ir.debug_info import DebugInfo
from gradix._ir.program import IMMEDIATE_LIMIT, Atom, Equation, Literal, Program, Var
from gradix._ir.types import ArrayType, Shape
from gradix._ir.verify import checked
from gradix._tracing.array import Array, ConcreteArray, as_array, is_float0
from gradix._tracing.core import Trace, Tracer, state
from gradix._tracing.primitive import Primitive


class StagedTracer(Tracer):
    """A variable of the program being recorded."""

    __slots__ = ("variable",)  # Not `var`, which is the method for the variance.
    owner: StagingTrace

    def __init__(self, owner: StagingTrace, var: Var) -> None:
        self.owner, self.variable, self.aval = owner, var, var.aval

    def made_at(self) -> Location | None:
        return next((eq.location for eq in self.owner.equations if self.variable in eq.outputs), None)

    def origin(self) -> str:
        trace, info = self.owner, self.owner.debug_info
        needed: set[Atom] = {self.variable}
        for equation in reversed(trace.equations):
            if not needed.isdisjoint(equation.outputs):
                needed.update(equation.inputs)
        names = info.argument_names if info else ()
        found = [f"`{name}`" for var, name in zip(trace.inputs, names, strict=False) if var in needed]
        if found:
            return f"it depends on the argument{'s' * (len(found) > 1)} {', '.join(found[:5])} of {info}"
        return f"it is computed at {describe(self.made_at())}, within {info or 'a traced function'}"


class StagingTrace(Trace):
    """Records every primitive as an equation. Tracers of outer traces are captured as extra inputs."""

    __slots__ = ("captured", "equations", "inputs", "literals")

    def __init__(self, debug_info: DebugInfo | None = None) -> None:
        super().__init__(debug_info)
        self.inputs: list[Var] = []
        self.equations: list[Equation] = []
        self.captured: dict[int, tuple[Array, Var]] = {}
        self.literals: dict[tuple[int, ArrayType], Literal] = {}

    def new_input(self, aval: ArrayType) -> StagedTracer:
        self.inputs.append(Var(aval))
        return StagedTracer(self, self.inputs[-1])

    def atom(self, x: Any) -> Atom:
        if type(x) is ConcreteArray:
            value = x.buffer if x.buffer is not None and x.aval.size > IMMEDIATE_LIMIT else x.live_buffer()
            key = id(value), x.aval
            literal = self.literals.get(key)
            if literal is None:
                literal = self.literals[key] = Literal(x.aval, value)
            return literal
        if x.owner is self:
            return x.variable
        if id(x) not in self.captured:
            if self.is_leak(x):
                x.raise_leaked()
            self.expect([x])
        return self.captured[id(x)][1]

    def expect(self, tracers: Sequence[Array]) -> None:
        """Captures tracers now. They are then no leaks here, or in traces within, even if their own has ended."""
        for x in tracers:
            self.captured[id(x)] = x, Var(x.aval)

    def is_leak(self, x: Tracer) -> bool:
        trace: Trace = self
        while x.owner.finished and not (isinstance(trace, StagingTrace) and id(x) in trace.captured):
            if trace.parent is trace:
                return True
            trace = trace.parent
        return False

    def process(self, primitive: Primitive, operands: Sequence[Any]) -> Any:
        inputs = [self.atom(x) for x in operands]
        result = primitive.infer(*[x.aval for x in operands])
        location = state.location or user_location()
        if primitive.multiple_results:
            outputs = [Var(aval) for aval in result]
            self.equations.append(Equation(primitive, inputs, outputs, location))
            return [StagedTracer(self, var) for var in outputs]
        var = Var(result)
        self.equations.append(Equation(primitive, inputs, (var,), location))
        return StagedTracer(self, var)

    def finish(self, results: Sequence[Array]) -> tuple[Program, list[Array]]:
        """The program, and the captured tracers that are its first inputs."""
        outputs = [self.atom(x) for x in results]
        inputs = [var for _, var in self.captured.values()] + self.inputs
        program = Program(inputs, self.equations, outputs, self.debug_info)
        return checked(program), [tracer for tracer, _ in self.captured.values()]


def stage(
    function: Callable[..., Sequence[Array]], avals: Sequence[ArrayType], debug_info: DebugInfo | None = None
) -> tuple[Program, list[Array]]:
    """Records a function from arrays to a list of arrays. The captured tracers are the program's first inputs."""
    with StagingTrace(debug_info) as trace:
        return trace.finish(function(*[trace.new_input(aval) for aval in avals]))


def stage_closed(function: Callable[..., Sequence[Array]], avals: Sequence[ArrayType]) -> Program:
    """Records a function that uses no outer tracers, such as a transformation of another program."""
    program, captured = stage(function, avals)
    assert not captured, f"{function} captured {captured}"
    return program


class _NoTangent(NamedTuple):
    """Stands for an array of `float0`. That holds no data, so it is part of a result's structure and not a leaf."""

    shape: Shape


register_pytree_node(_NoTangent, lambda node: ((), node.shape), lambda shape, _: np.zeros(shape, FLOAT0))


def _flatten_results(tree: Any) -> tuple[list[Any], PyTreeDef]:
    leaves, structure = tree_flatten(tree)
    if not any(map(is_float0, leaves)):
        return leaves, structure
    return tree_flatten(structure.unflatten([_NoTangent(x.shape) if is_float0(x) else x for x in leaves]))


class Staged(NamedTuple):
    program: Program
    captured: list[Array]
    out_tree: PyTreeDef


def stage_call(function: Callable[..., Any], avals: Sequence[ArrayType], info: DebugInfo) -> Staged:
    """Records a user's function of pytrees, whose (args, kwargs) have the structure `info.in_tree`."""

    def flat(*leaves: Array) -> list[Array]:
        args, kwargs = tree_unflatten(info.in_tree, leaves)
        results, info.out_tree = _flatten_results(function(*args, **kwargs))
        return [x if isinstance(x, Array) else as_array(x, f"Each result of {info},") for x in results]

    outer, state.location = state.location, None
    try:
        program, captured = stage(flat, avals, info)
    finally:
        state.location = outer
    assert info.out_tree is not None
    return Staged(program, captured, info.out_tree)


def replay(program: Program, arguments: Sequence[Array]) -> list[Array]:
    """Applies a program's equations under the current trace, keeping their source locations."""
    values: dict[Atom, Array] = dict(zip(program.inputs, arguments, strict=True))

    def read(atom: Atom) -> Array:
        return ConcreteArray(atom.aval, atom.value) if type(atom) is Literal else values[atom]

    outer = state.location
    try:
        for equation in program.equations:
            state.location = equation.location or outer
            primitive = equation.primitive
            result = state.trace.process(primitive, [read(atom) for atom in equation.inputs])
            if primitive.multiple_results:
                values.update(zip(equation.outputs, result, strict=True))
            else:
                values[equation.outputs[0]] = result
    finally:
        state.location = outer
    return [read(atom) for atom in program.outputs]
