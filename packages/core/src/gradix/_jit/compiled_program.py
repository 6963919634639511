"""A program as a function of concrete arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradix._compiler import pipeline
from gradix._ir.program import Atom, Program
from gradix._jit import code_cache
from gradix._jit.fingerprint import fingerprint
from gradix._tracing.array import ConcreteArray
from gradix._tracing.core import buffers_of
from gradix.backend.interface import Backend, CallPlan, Executable


class _NothingToCompute(Executable):
    def run(self, arguments: Sequence[Any]) -> list[Any]:
        return []


class CompiledProgram:
    """The kernel computes each distinct output once, and none that is an input: those share their buffers."""

    call: Callable[..., tuple[ConcreteArray, ...] | None]  # See `Executable.bind`.

    def __init__(self, program: Program, backend: Backend, name: str, donated: tuple[int, ...] = ()) -> None:
        positions: dict[Atom, int] = {var: position for position, var in enumerate(program.inputs)}
        computed = [atom for atom in dict.fromkeys(program.outputs) if atom not in positions]
        self.forwarded = frozenset([positions[atom] for atom in program.outputs if atom in positions])
        self.donated, self.parameters = donated, program.in_avals
        kernel_program = Program(program.inputs, program.equations, computed, program.debug_info)
        self._source = kernel_program, backend, name, tuple([i for i in donated if i not in self.forwarded])

        executable: Executable = _NothingToCompute()
        constants, check = [], None
        if computed or program.effects:
            code = code_cache.load(*self._source)
            executable = code.executable
            constants = [backend.from_host(x) for x in (*fingerprint(kernel_program).external, *code.constants)]
            check = functools.partial(pipeline.raise_failed_check, code.checks) if code.checks else None
        positions.update({atom: i for i, atom in enumerate(computed, len(positions) + len(constants))})
        outputs = [(atom.aval, positions[atom]) for atom in program.outputs]
        self.call = executable.bind(CallPlan(ConcreteArray, self.parameters, constants, outputs, donated, check))

    def __call__(self, arrays: Sequence[Any]) -> Sequence[ConcreteArray]:
        """Takes arrays of the parameters' shapes and dtypes, weak or not. Raises if one is deleted or a tracer."""
        results = self.call(*arrays)
        if results is None:
            exact = list(map(ConcreteArray, self.parameters, buffers_of(arrays)))
            if not all(x.aval.matches(y.aval) for x, y in zip(arrays, exact, strict=True)):
                raise TypeError(f"Code compiled for {self.parameters} cannot take {[x.aval for x in arrays]}.")
            for position in self.donated:
                arrays[position].delete()
            results = self.call(*exact)
        assert results is not None
        return results

    def explain(self) -> str:
        return code_cache.lower(*self._source).explanation


def compiled(program: Program, backend: Backend, name: str, donated: tuple[int, ...] = ()) -> CompiledProgram:
    """Remembered for as long as the program lives."""
    return program.derived(("compiled", backend, donated), lambda: CompiledProgram(program, backend, name, donated))
