"""A program as a function of sharded arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gradix._base.source import located
from gradix._ir.evaluate import evaluate_program
from gradix._ir.program import Program
from gradix._ir.types import ArrayType
from gradix._jit.compiled_program import CompiledProgram
from gradix._jit.mesh_plan import MeshPlan
from gradix._jit.sharded_arrays import committed_sharding, is_first_device, put, stacking_of
from gradix._sharding.stacking import Stacking
from gradix._tracing.array import ConcreteArray
from gradix._tracing.core import buffers_of
from gradix.backend.placed import Placed, storage_on


class ShardedProgram:
    """One call runs the plan for all of this process's devices, on the stacks of their shards.

    A program for which `is_worth_compiling` says no runs on the NumPy evaluator.
    """

    def __init__(
        self,
        plan: MeshPlan,
        donated: tuple[int, ...] = (),
        is_worth_compiling: Callable[[Program], bool] = lambda _: True,
    ) -> None:
        program, self.plan, self._donated, self.backend = plan.program, plan, donated, plan.mesh.backend
        self.parameters, self._results = program.in_avals, program.out_avals
        self._inputs = [Stacking.of(sharding, x.shape) for sharding, x in zip(plan.inputs, plan.operand_types)]
        self._outputs = [Stacking.of(sharding, x.shape) for sharding, x in zip(plan.outputs, self._results)]
        self._output_stackings = [None if is_first_device(s.sharding) else s for s in self._outputs]
        self._moves = {k: s for k, s in enumerate(plan.requested) if s is not None and s != plan.outputs[k]}
        self._stacked = plan.stacked()
        self._stack_types = self._stacked.in_avals
        count = len(self.parameters)
        self._constants = list(map(self._stack, plan.constants, self._inputs[count:], self._stack_types[count:]))
        self._run: Any = self._evaluate
        if not self.backend.on_host or is_worth_compiling(self._stacked):
            self._run = CompiledProgram(self._stacked, self.backend, plan.name, donated)
            self.forwarded = frozenset([k for k in self._run.forwarded if k < count])

    def _evaluate(self, stacks: Sequence[ConcreteArray]) -> list[ConcreteArray]:
        results = evaluate_program(self._stacked, [x.buffer for x in stacks])
        return list(map(ConcreteArray, self._stacked.out_avals, results))

    def call(self, *arrays: Any) -> Sequence[ConcreteArray] | None:
        """None unless the arrays have exactly the parameters' types, and the shardings that were planned for."""
        if [x.aval if type(x) is ConcreteArray else None for x in arrays] != self.parameters:
            return None
        return self._run_on(arrays) if tuple(map(committed_sharding, arrays)) == self.plan.given else None

    def __call__(self, arrays: Sequence[Any]) -> Sequence[ConcreteArray]:
        for x, expected in zip(arrays, self.plan.input_shardings, strict=True):
            own = committed_sharding(x)
            if own is not None and own != expected and not own.is_equivalent_to(expected, x.ndim):
                problem = f"Code compiled for {x.aval} with {expected} was called with the input sharding {own}"
                raise ValueError(located(f"{problem}. Move it with `gradix.device_put`."))
        return self._run_on(arrays)

    def _run_on(self, arrays: Sequence[Any]) -> Sequence[ConcreteArray]:
        stacks = [*map(self._stack, arrays, self._inputs, self._stack_types), *self._constants]
        for position in self._donated:
            arrays[position].delete()
        backend, parts = self.backend, zip(self._results, self._run(stacks), self._output_stackings)
        results = [ConcreteArray(aval, Placed(aval, backend, x.buffer, True, stacking)) for aval, x, stacking in parts]
        for position, sharding in self._moves.items():
            results[position] = put(results[position], sharding)
        return results

    def _stack(self, x: Any, stacking: Stacking, aval: ArrayType) -> ConcreteArray:
        own = stacking_of(x)
        if own is not None and own.shape == aval.shape and own.sharding == stacking.sharding:
            return ConcreteArray(aval, x.buffer.storage)
        if own is None and aval.shape == x.shape and type(x) is ConcreteArray and x.buffer is not None:
            return ConcreteArray(aval, storage_on(self.backend, x.buffer))
        return ConcreteArray(aval, self.backend.from_host(stacking.stack(*buffers_of([x])).reshape(aval.shape)))

    def explain(self) -> tuple[str, Any]:
        """The collectives and the schedule, and the memory that each device needs."""
        schedule, memory = self._run.explain()
        count = len(self.plan.mesh.local_devices)
        arguments, outputs = map(_bytes, (self.plan.mapped.program.in_avals, self.plan.mapped.program.out_avals))
        share = replace(
            memory,
            argument_size_in_bytes=arguments,
            output_size_in_bytes=outputs,
            alias_size_in_bytes=memory.alias_size_in_bytes * outputs // max(memory.output_size_in_bytes, 1),
            temp_size_in_bytes=memory.temp_size_in_bytes // count,
        )
        return f"{self.plan.communication()}\n{schedule}", share


def _bytes(avals: Sequence[ArrayType]) -> int:
    return sum([aval.nbytes for aval in avals])
