"""The compiler from end to end: a program goes in and a kernel comes out."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from gradix._base import dtypes
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._compiler.checks import add_status
from gradix._compiler.cost import Context
from gradix._compiler.epilogues import with_biases
from gradix._compiler.legalise import legalise
from gradix._compiler.live_ranges import shorten_live_ranges
from gradix._compiler.lowering import ProgramLowering
from gradix._compiler.result_views import with_rows_as_results
from gradix._compiler.simplify import simplify
from gradix._compiler.sources import Memory, Part, copy
from gradix._compiler.status import Record
from gradix._compiler.unit import Unit
from gradix._compiler.writer import Writer
from gradix._ir.program import Program
from gradix._ir.types import ArrayType
from gradix.backend.interface import Machine
from gradix.backend.kernel import Buffer, Kernel

_MOST_ELEMENTS = 2**56  # So that no address overflows.


@dataclass
class Lowering:
    """A kernel whose arguments are the program's inputs, the external literals, and then `constants`.

    If there are `checks`, its last result is a status for `raise_failed_check`.
    """

    kernel: Kernel
    result_types: list[ArrayType]
    constants: list[np.ndarray]
    checks: list[Record]
    explanation: str


def lower_program(
    program: Program,
    machine: Machine,
    *,
    name: str,
    external: Sequence[np.ndarray] = (),
    donated: Collection[int] = (),
) -> Lowering:
    """`external` lists values of large literals, by identity, that the caller passes in that order."""
    program = simplify(program, machine)
    if machine.library:
        program = with_biases(program, machine.library)
    largest = max(_sizes(program), default=0)
    if largest >= _MOST_ELEMENTS:
        raise MemoryError(located(f"`{name}` needs an array of {largest} elements, which no memory can hold."))
    is_huge = largest >= 2**30
    unit = Unit(Writer(Context(machine), dtypes.INT64 if is_huge else dtypes.INT32), external)
    arguments = [_whole_buffer(unit.writer, aval) for aval in program.in_avals]
    results = [_whole_buffer(unit.writer, aval) for aval in program.out_avals]
    types = program.out_avals
    program, results = with_rows_as_results(program, results)
    lowering, aliases = _with_donations(unit, program, donated, types)
    for result, argument in aliases.items():
        results[result] = arguments[argument]
    for source, result_memory in zip(lowering.emit(arguments, results), results, strict=True):
        copy(unit.writer, source, result_memory, result_memory.part)
    inputs = [memory.buffer for memory in arguments] + [unit.buffers[id(value)] for value in unit.arrays]
    kernel = Kernel(name, inputs, [memory.buffer for memory in results], unit.writer.body, aliases)
    types += add_status(unit.writer, unit.status, kernel)
    kernel = legalise(kernel)
    shorten_live_ranges(kernel.body)
    return Lowering(kernel, types, unit.arrays[len(external) :], [*unit.checks.values()], unit.explanation)


def _sizes(program: Program) -> Iterator[int]:
    for equation in program.equations:
        yield from (atom.aval.size for atom in (*equation.inputs, *equation.outputs))
        yield getattr(equation.primitive, "length", 0)
        for inner in equation.primitive.programs:
            yield from _sizes(inner)
    yield from (aval.size for aval in program.out_avals)


def _whole_buffer(writer: Writer, aval: ArrayType) -> Memory:
    part = Part(aval)
    return Memory(writer, part, Buffer(part.dtype, part.size), part.strides())


def _with_donations(
    unit: Unit, program: Program, donated: Collection[int], types: Sequence[ArrayType]
) -> tuple[ProgramLowering, dict[int, int]]:
    """Only a donated argument that becomes a result may be overwritten, as only then is its owner checked."""
    candidates = list(donated)
    while True:
        owned = dict.fromkeys([program.inputs[k] for k in candidates])
        lowering = ProgramLowering(unit, program, unit.writer.context, owned=owned)
        results = {lowering.homes.get(atom): k for k, atom in enumerate(program.outputs) if atom.aval.matches(types[k])}
        aliases = {results[home]: k for k in candidates if (home := lowering.homes[program.inputs[k]]) in results}
        if len(aliases) == len(candidates):
            return lowering, aliases
        candidates = list(aliases.values())
