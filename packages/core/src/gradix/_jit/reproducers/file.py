"""The reproducer file: a program's structure and types as JSON, with none of its names, lines or data.

Programs are listed callees first, and the last is the whole. Within one, inputs and then results are numbered from 0;
an operand is such a number, or `{"constant": n}` for an entry of the file's one table of constants.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple, get_args

import numpy as np

from gradix._base.dtypes import storage
from gradix._ir.program import IMMEDIATE_LIMIT, Atom, Equation, Literal, Program, Var
from gradix._ir.types import ArrayType
from gradix._ir.verify import verify
from gradix._jit.reproducers.catching import Step, Task
from gradix._jit.reproducers.operations import (
    DamagedFileError,
    Operations,
    exactly,
    item,
    members,
    named,
    read_type,
    refuse,
    write_type,
)
from gradix._primitives.shape import Empty
from gradix._sharding.mesh import BaseMesh
from gradix._sharding.shardings import Layout, NamedSharding, PartitionSpec
from gradix.backend.placed import Placed

FORMAT, VERSION = "gradix reproducer", 1
MAX_BYTES = 32 << 20
MAX_NESTING = 64
MAX_EQUATIONS = 1 << 20  # Counting a program once for each use, as the compiler does.
_STEPS = {step: step for step in get_args(Step)}
_LAYOUTS = tuple[tuple[int, Layout], ...]


class Reproducer(NamedTuple):
    task: Task
    platform: str = "cpu"
    x64: bool = False
    about: Mapping[str, str] = {}  # For people: the versions, and where in gradix the failure was.


def stand_in(aval: ArrayType, seed: int) -> Literal:
    """A constant that is unlike others, and neither 0 nor 1. The compiler never sees the elements of a large one."""
    if aval.size > IMMEDIATE_LIMIT:
        return Literal(aval, np.broadcast_to(np.zeros((), storage(aval.dtype)), aval.shape))
    return Literal.of(aval, np.reshape(2 + (seed + np.arange(aval.size)) % 125, aval.shape))


def dumps(reproducer: Reproducer) -> bytes:
    """Of constants, it keeps only which are equal and which scalars are 0 or 1, as simplification turns on that."""
    writer, task = _Writer(), reproducer.task
    writer.number(task.program)
    header = {"format": FORMAT, "version": VERSION, "about": dict(reproducer.about), "platform": reproducer.platform}
    mesh, layouts = (
        writer.operations.form(BaseMesh).write(task.mesh),
        writer.operations.form(_LAYOUTS).write(task.layouts),
    )
    options = {"x64": reproducer.x64, "step": task.step, "donated": task.donated, "mesh": mesh, "layouts": layouts}
    return json.dumps(header | options | {"constants": writer.constants, "programs": writer.programs}).encode() + b"\n"


class _Writer:
    def __init__(self) -> None:
        self.constants: list[Any] = []
        self.programs: list[Any] = []
        self._numbers: dict[Hashable, int] = {}
        self.operations = Operations(self.number)

    def number(self, program: Program) -> int:
        if program not in self._numbers:
            self.programs.append(self._program(program))
            self._numbers[program] = len(self.programs) - 1
        return self._numbers[program]

    def _program(self, program: Program) -> dict[str, Any]:
        variables = [*program.inputs, *[var for equation in program.equations for var in equation.outputs]]
        numbers = {var: number for number, var in enumerate(variables)}

        def use(atom: Atom) -> Any:
            return {"constant": self._constant(atom)} if isinstance(atom, Literal) else numbers[atom]

        equations = [
            {
                "operation": name,
                "parameters": parameters,
                "operands": list(map(use, equation.inputs)),
                "results": [write_type(var.aval) for var in equation.outputs],
            }
            for original in program.equations
            for equation, name, parameters in self._written(original)
        ]
        inputs = list(map(write_type, program.in_avals))
        return {"inputs": inputs, "equations": equations, "outputs": list(map(use, program.outputs))}

    def _written(self, equation: Equation) -> Iterator[tuple[Equation, str, dict[str, Any]]]:
        """An operation that has no form in a file leaves only the types of its results."""
        if form := self.operations.write(equation.primitive):
            yield equation, *form
            return
        for var in equation.outputs:
            yield from self._written(Equation(Empty(var.aval.shape, var.aval.dtype), (), (var,)))

    def _constant(self, literal: Literal) -> int:
        aval, value = literal.aval, literal.value
        is_opaque = aval.size > IMMEDIATE_LIMIT or isinstance(value, Placed)  # Its shards may be in other processes.
        key = aval, id(value) if is_opaque else value.tobytes()
        if key not in self._numbers:
            kept = [n for n in (0, 1) if not aval.ndim and Literal.of(aval, n).value.tobytes() == key[1]]
            self._numbers[key] = len(self.constants)
            self.constants.append({"type": write_type(aval), "value": kept[0] if kept else None})
        return self._numbers[key]


def loads(content: bytes) -> Reproducer:
    """Raises `DamagedFileError` unless it is a well-typed program within the limits. Nothing in it is run."""
    if len(content) > MAX_BYTES:
        raise DamagedFileError(f"it is larger than {MAX_BYTES >> 20} MiB")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DamagedFileError(f"it is not JSON ({error})") from None
    if exactly(dict, document).get("format") != FORMAT:
        refuse(f"the format {FORMAT!r}", document.get("format"))
    if document.get("version") != VERSION:
        refuse(f"version {VERSION} of the format", document.get("version"))
    keys = (
        "format",
        "version",
        "about",
        "platform",
        "x64",
        "constants",
        "programs",
        "step",
        "donated",
        "mesh",
        "layouts",
    )
    _, _, about, platform, x64, constants, programs, *options = members(document, *keys)
    reader = _Reader(constants)
    program = reader.last_of(programs)
    with _within("the header"):
        about = {name: exactly(str, text) for name, text in exactly(dict, about).items()}
        return Reproducer(reader.task(program, *options), exactly(str, platform), exactly(bool, x64), about)


@contextlib.contextmanager
def _within(place: str) -> Iterator[None]:
    """Primitives trust their parameters, so nonsense makes them raise whatever it happens to."""
    try:
        yield
    except DamagedFileError as error:
        raise DamagedFileError(f"in {place}, {error}") from None
    except Exception as error:
        raise DamagedFileError(f"{place} is ill-formed ({type(error).__name__}: {error})") from None


class _Reader:
    def __init__(self, constants: Any) -> None:
        with _within("the constants"):
            self._constants = [self._constant(*entry) for entry in enumerate(exactly(list, constants))]
        self._programs: list[Program] = []
        self._extents: dict[Program, tuple[int, int]] = {}  # The nesting and the equations of each.
        self._operations = Operations(lambda number: item(self._programs, "programs", number))

    @staticmethod
    def _constant(number: int, found: Any) -> Literal:
        text, value = members(found, "type", "value")
        aval = read_type(text)
        if value is None:
            return stand_in(aval, number)
        return refuse("null", value) if aval.ndim or exactly(int, value) not in (0, 1) else Literal.of(aval, value)

    def last_of(self, programs: Any) -> Program:
        if type(programs) is not list or not programs:
            refuse("a list of programs", programs)
        for number, found in enumerate(programs):
            with _within(f"program {number}"):
                program = self._program(found)
                self._measure(program)
                verify(program)
                self._programs.append(program)
        return self._programs[-1]

    def task(self, program: Program, step: Any, donated: Any, mesh: Any, layouts: Any) -> Task:
        mesh, layouts = self._operations.form(BaseMesh).read(mesh), self._operations.form(_LAYOUTS).read(layouts)
        for position in exactly(list, donated):
            item(program.inputs, "inputs", position)
        for position, layout in layouts:
            aval = item(program.inputs, "inputs", position).aval
            if NamedSharding(mesh, PartitionSpec(*layout)).layout_of(aval.shape) != layout:
                refuse(f"a layout for {aval}", layout)
        return Task(program, named(_STEPS, "the name of a step", step), tuple(sorted(set(donated))), mesh, layouts)

    def _program(self, found: Any) -> Program:
        inputs, listed, outputs = [exactly(list, part) for part in members(found, "inputs", "equations", "outputs")]
        variables, equations = [Var(read_type(text)) for text in inputs], []

        def use(operand: Any) -> Atom:
            if type(operand) is dict:
                return item(self._constants, "constants", *members(operand, "constant"))
            return item(variables, "variables", operand)

        for number, entry in enumerate(listed):
            with _within(f"equation {number}"):
                name, parameters, operands, types = members(entry, "operation", "parameters", "operands", "results")
                atoms, results = list(map(use, exactly(list, operands))), map(read_type, exactly(list, types))
                equations.append(Equation(self._operations.read(name, parameters), atoms, list(map(Var, results))))
                variables += equations[-1].outputs
        return Program(variables[: len(inputs)], equations, list(map(use, outputs)))

    def _measure(self, program: Program) -> None:
        inner = [self._extents[p] for equation in program.equations for p in equation.primitive.programs]
        nesting = 1 + max([depth for depth, _ in inner], default=0)
        count = len(program.equations) + sum(count for _, count in inner)
        if nesting > MAX_NESTING or count > MAX_EQUATIONS:
            refuse(f"at most {MAX_NESTING} levels of nesting and {MAX_EQUATIONS} equations", (nesting, count))
        self._extents[program] = nesting, count
