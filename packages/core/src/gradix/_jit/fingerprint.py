"""Structural fingerprints: programs with equal ones compile to the same code."""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
from typing import Any, NamedTuple

import numpy as np

from gradix._base.dtypes import KeyDType
from gradix._ir.program import IMMEDIATE_LIMIT, Atom, Literal, Program
from gradix._ir.types import ArrayType
from gradix._primitives.elementwise import Row

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, np.dtype, np.generic, KeyDType, Row)


class Fingerprint(NamedTuple):
    digest: str
    external: tuple[np.ndarray, ...]  # The large literals. The digest covers their types and uses, not their values.
    foreign: tuple[Any, ...]  # Objects that count by identity. With any, the digest holds only while they are alive.


def fingerprint(program: Program) -> Fingerprint:
    """Leaves out the names of variables, source locations and debug information."""
    return program.derived("fingerprint", lambda: _Description().of(program))


@functools.lru_cache(4096)
def _type_name(aval: ArrayType) -> str:
    return repr(aval)


def _is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in ("gradix", "builtins")


class _Description:
    """Turns a program into nested tuples of strings and numbers."""

    def __init__(self) -> None:
        self.external: dict[int, tuple[int, np.ndarray]] = {}
        self.foreign: dict[int, Any] = {}

    def of(self, program: Program) -> Fingerprint:
        numbers: dict[Atom, int] = {var: number for number, var in enumerate(program.inputs)}

        def use(atom: Atom) -> Any:
            return self.literal(atom) if type(atom) is Literal else numbers[atom]

        lines: list[Any] = [[_type_name(var.aval) for var in program.inputs]]
        for equation in program.equations:
            lines.append((self.parameter(equation.primitive), *map(use, equation.inputs)))
            for var in equation.outputs:
                numbers[var] = len(numbers)
        lines.append(list(map(use, program.outputs)))
        digest = hashlib.sha256(repr(lines).encode()).hexdigest()
        return Fingerprint(digest, tuple([value for _, value in self.external.values()]), tuple(self.foreign.values()))

    def literal(self, literal: Literal) -> tuple[str, Any]:
        value = literal.value
        return _type_name(literal.aval), self.number(value) if value.size > IMMEDIATE_LIMIT else value.tobytes()

    def number(self, external: np.ndarray) -> int:
        return self.external.setdefault(id(external), (len(self.external), external))[0]

    def parameter(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, tuple | list):
            return tuple([item if type(item) is int else self.parameter(item) for item in value])
        if isinstance(value, ArrayType):
            return _type_name(value)
        if isinstance(value, Program):
            inner = fingerprint(value)
            self.foreign.update({id(item): item for item in inner.foreign})
            return inner.digest, *map(self.number, inner.external)
        if isinstance(value, type) and _is_ours(value):
            return value.__module__, value.__qualname__
        if isinstance(value, enum.Enum) and _is_ours(type(value)):
            return self.parameter(type(value)), value.name
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return self.parameter(type(value)), *map(self.parameter, _compiled_fields(value))
        self.foreign[id(value)] = value
        return "object", id(value)


def _compiled_fields(record: Any) -> list[Any]:
    """Beside programs, a Python function is a rule or a policy for transformations, which are over by now."""
    values = [getattr(record, field.name) for field in dataclasses.fields(record)]
    if getattr(record, "programs", ()):
        return [value for value in values if not callable(value) or dataclasses.is_dataclass(value)]
    return values
