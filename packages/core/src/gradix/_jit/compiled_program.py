"""A program as a function of concrete arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from gradix._base.source import located
from gradix._compiler.status import raise_failed_check
from gradix._ir.program import Atom, Program
from gradix._ir.types import ArrayType
from gradix._jit import code_cache
from gradix._jit.artefact import Checks
from gradix._jit.fingerprint import fingerprint
from gradix._jit.memory_analysis import CompiledMemoryStats
from gradix._jit.placement import Placement, commitment
from gradix._jit.sharded_arrays import stacking_of
from gradix._tracing.array import ConcreteArray
from gradix._tracing.core import buffers_of
from gradix._tracing.primitive import Primitive
from gradix._tracing.staging import stage_closed
from gradix.backend.interface import Backend, CallPlan, Executable
from gradix.backend.placed import storage_on


class _NothingToCompute(Executable):
    def run(self, arguments: Sequence[Any]) -> list[Any]:
        return []


def _raise_failed_check(backend: Backend, checks: Checks, status: Any) -> None:
    raise_failed_check(checks, status if backend.on_host else backend.to_host(status))


class CompiledProgram:
    """A function of arrays whose buffers are the back end's bare storage.

    The kernel computes each distinct output once, and none that is an input: those share their buffers.
    """

    call: Callable[..., tuple[ConcreteArray, ...] | None]  # See `Executable.bind`.

    def __init__(self, program: Program, backend: Backend, name: str, donated: tuple[int, ...] = ()) -> None:
        positions: dict[Atom, int] = {var: position for position, var in enumerate(program.inputs)}
        computed = [atom for atom in dict.fromkeys(program.outputs) if atom not in positions]
        self.forwarded = frozenset([positions[atom] for atom in program.outputs if atom in positions])
        self.backend, self.donated, self.parameters = backend, donated, program.in_avals
        kernel_program = Program(program.inputs, program.equations, computed, program.debug_info)
        self._source = kernel_program, backend, name, tuple([i for i in donated if i not in self.forwarded])

        executable: Executable = _NothingToCompute()
        constants, check, self._code_size = [], None, 0
        if computed or program.effects:
            code = code_cache.load(*self._source)
            executable, self._code_size = code.executable, code.size
            constants = [storage_on(backend, x) for x in (*fingerprint(kernel_program).external, *code.constants)]
            check = functools.partial(_raise_failed_check, backend, code.checks) if code.checks else None
        positions.update({atom: i for i, atom in enumerate(computed, len(positions) + len(constants))})
        outputs = [(atom.aval, positions[atom]) for atom in program.outputs]
        self.call = executable.bind(CallPlan(ConcreteArray, self.parameters, constants, outputs, donated, check))

    def __call__(self, arrays: Sequence[Any]) -> Sequence[ConcreteArray]:
        """Takes arrays of the parameters' shapes and dtypes, weak or not. Raises if one is deleted or a tracer."""
        results = self.call(*arrays)
        if results is None:
            self.check_commitment(arrays)
            exact = list(map(ConcreteArray, self.parameters, buffers_of(arrays)))
            if not all(x.aval.matches(y.aval) for x, y in zip(arrays, exact, strict=True)):
                raise TypeError(f"Code compiled for {self.parameters} cannot take {[x.aval for x in arrays]}.")
            for position in self.donated:
                arrays[position].delete()
            results = self.call(*exact)
        assert results is not None
        return results

    def check_commitment(self, arrays: Sequence[Any]) -> bool:
        """Whether any of the arrays is committed, which must be to this back end."""
        owner = commitment(arrays)
        if sharded := next(filter(None, map(stacking_of, arrays)), None):
            problem = f"Code compiled for one device cannot take an array with the input sharding {sharded.sharding}"
            raise ValueError(located(f"{problem}. Lower the function for arrays with that sharding."))
        if owner is not None and owner is not self.backend:
            problem = f"Code compiled for {self.backend.devices()[0]} cannot take arrays on {owner.devices()[0]}"
            raise ValueError(located(f"{problem}. Move them with `gradix.device_put(array, device)`."))
        return owner is not None

    def explain(self) -> tuple[str, CompiledMemoryStats]:
        """The schedule, and the memory that it needs."""
        lowering = code_cache.lower(*self._source)
        return lowering.explanation, CompiledMemoryStats.of(
            lowering, self.backend, len(self.parameters), self._code_size
        )


class PlacedProgram:
    """A compiled program for arrays wherever they are. If it is `pinned`, even committed ones come to it."""

    def __init__(self, bare: CompiledProgram, pinned: bool) -> None:
        self._bare, self._pinned = bare, pinned
        self.backend, self.parameters = bare.backend, bare.parameters
        self.forwarded, self.explain = bare.forwarded, bare.explain

    def call(self, *arrays: Any) -> Sequence[ConcreteArray] | None:
        """None unless the arrays have exactly the parameters' types, and should be computed with here."""
        bare = self._bare
        if [x.aval if type(x) is ConcreteArray else None for x in arrays] != bare.parameters:
            return None
        if any(map(stacking_of, arrays)):
            return None
        placement = Placement(bare.backend, True) if self._pinned else Placement.of(arrays)
        return placement.run(bare, arrays, bare.donated) if placement.backend is bare.backend else None

    def __call__(self, arrays: Sequence[Any]) -> Sequence[ConcreteArray]:
        bare = self._bare
        return Placement(bare.backend, self._pinned or bare.check_commitment(arrays)).run(bare, arrays, bare.donated)


AnyProgram: TypeAlias = CompiledProgram | PlacedProgram


def program_of(primitive: Primitive, avals: Sequence[ArrayType]) -> Program:
    """One eager operation, as a program."""
    return stage_closed(lambda *xs: primitive(*xs) if primitive.multiple_results else [primitive(*xs)], avals)


def is_worth_keeping(primitive: Primitive) -> bool:
    """Whether a table may hold its code. Loops and branches are traced afresh each time, and a call keeps its own."""
    try:
        hash(primitive)
    except TypeError:
        return False
    return not primitive.programs


def compiled(program: Program, backend: Backend, name: str, donated: tuple[int, ...] = ()) -> CompiledProgram:
    """Remembered for as long as the program lives."""
    return program.derived(("compiled", backend, donated), lambda: CompiledProgram(program, backend, name, donated))
