"""Programs: lists of equations over typed variables, each assigned once."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np

from gradix._base.dtypes import storage
from gradix._base.records import dataclass
from gradix._base.source import Location
from gradix._ir.debug_info import DebugInfo
from gradix._ir.types import ArrayType

T = TypeVar("T")
Effects: TypeAlias = frozenset[str]
NO_EFFECTS: Effects = frozenset()
IMMEDIATE_LIMIT = 64  # A literal with more elements is an argument of a kernel rather than part of its code.


class Var:
    __slots__ = ("aval",)

    def __init__(self, aval: ArrayType) -> None:
        self.aval = aval

    def __repr__(self) -> str:
        return f"Var({self.aval})"


class Literal:
    """A known array of any shape. Nothing changes `value` once it is here.

    Beyond `IMMEDIATE_LIMIT` the value may be `Placed` on a device, and only `np.asarray` gives its elements.
    """

    __slots__ = ("aval", "value")

    def __init__(self, aval: ArrayType, value: np.ndarray) -> None:
        self.aval, self.value = aval, value

    @classmethod
    def of(cls, aval: ArrayType, value: Any) -> Literal:
        return cls(aval, np.asarray(value, storage(aval.dtype), order="C"))

    def __repr__(self) -> str:
        return f"Literal({self.value!r})"


Atom: TypeAlias = Var | Literal


class Operation:
    """The part of a primitive that the IR needs. Its parameters are the fields of a frozen dataclass."""

    # With several results, `infer`, `evaluate` and every other rule deal in lists of them.
    multiple_results: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def parameters(self) -> dict[str, Any]:
        if not dataclasses.is_dataclass(self):
            return {}
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def infer(self, *operands: Any) -> Any:
        """The type of the result for operands of these types. It raises if they do not fit."""
        raise NotImplementedError

    def evaluate(self, *operands: Any) -> Any:
        """The reference result on NumPy arrays. The caller silences warnings and casts to the inferred dtype."""
        raise NotImplementedError

    @property
    def programs(self) -> tuple[Program, ...]:
        """The programs among the parameters."""
        return ()

    def with_programs(self, programs: Sequence[Program]) -> Self:
        """The same operation over equivalent programs."""
        return self

    @property
    def effects(self) -> Effects:
        """An equation with effects is never dropped, shared, repeated or run speculatively."""
        programs = self.programs
        return NO_EFFECTS.union(*[program.effects for program in programs]) if programs else NO_EFFECTS

    def prune(self, used: Sequence[bool], operand_count: int) -> tuple[Self, Sequence[bool], Sequence[bool]] | None:
        """A version without unused results, with flags for the operands and the results that it keeps."""
        return None

    def result_types(self, operands: Sequence[ArrayType]) -> Sequence[ArrayType]:
        result = self.infer(*operands)
        return result if self.multiple_results else (result,)


@dataclass(eq=False, slots=True)
class Equation:
    primitive: Any  # An `Operation`; the layers above know it as a `Primitive`.
    inputs: Sequence[Atom]
    outputs: Sequence[Var]
    location: Location | None = None


@dataclass(eq=False)
class Program:
    """A closed function: it reads only its inputs and literals. It is immutable and compared by identity."""

    inputs: Sequence[Var]
    equations: Sequence[Equation]
    outputs: Sequence[Atom]
    debug_info: DebugInfo | None = None  # It names the last inputs; captured values come before them.

    def __post_init__(self) -> None:
        self._derived: dict[Hashable, Any] = {}

    @property
    def in_avals(self) -> list[ArrayType]:
        return [var.aval for var in self.inputs]

    @property
    def out_avals(self) -> list[ArrayType]:
        return [atom.aval for atom in self.outputs]

    @functools.cached_property
    def effects(self) -> Effects:
        return NO_EFFECTS.union(*[equation.primitive.effects for equation in self.equations])

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """Remembers a transformation of this program, so that a repeated sub-program is transformed once."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]


def nested_equations(*programs: Program) -> Iterator[Equation]:
    """The equations of programs and of all the programs within them."""
    for program in programs:
        for equation in program.equations:
            yield equation
            if inner := equation.primitive.programs:
                yield from nested_equations(*inner)
