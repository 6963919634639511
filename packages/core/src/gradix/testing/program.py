"""Test programs, held as statements of Python source so that what is printed is exactly what was run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import ml_dtypes
import numpy as np

Shape = tuple[int, ...]

IMPORTS = """\
import gradix as gx
import gradix.numpy as gnp
from gradix import lax
from gradix.testing import constrained, draw, on_mesh, with_custom_jvp, with_custom_vjp
"""


def family(dtype: str) -> str:
    """One of "bool", "int", "float" and "complex"."""
    return next(name for name in ("bool", "int", "float", "complex") if name in dtype)


def is_inexact(dtype: str) -> bool:
    return family(dtype) in ("float", "complex")


def epsilon(dtype: str) -> float:
    return float(ml_dtypes.finfo(dtype).eps) if is_inexact(dtype) else 0.0


@dataclass(frozen=True)
class Value:
    """A variable, with what is known of it before the program runs.

    No element of an inexact dtype is larger than `bound`, which is infinite if there may be NaNs or infinities. Any
    correct implementation is within `error` of the true result, so only a value with no error may steer a decision.
    """

    number: int
    shape: Shape
    dtype: str
    bound: float = 1.0
    error: float = 0.0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def family(self) -> str:
        return family(self.dtype)

    def __repr__(self) -> str:
        return f"v{self.number}"


Pattern: TypeAlias = "Value | tuple[Pattern, ...]"  # Its `repr` is Python, both to build and to unpack.


def values_of(pattern: Pattern) -> list[Value]:
    return [pattern] if isinstance(pattern, Value) else [value for part in pattern for value in values_of(part)]


@dataclass(frozen=True)
class Statement:
    targets: Pattern
    expression: str
    operands: tuple[Value, ...]
    functions: tuple[Function, ...] = ()  # Defined just before the statement, whose expression names them.
    has_kink: bool = False  # Whether a rounding error in an operand can make the derivative jump.

    def reads(self) -> list[Value]:
        return [*self.operands, *(value for function in self.functions for value in function.free_values())]

    def lines(self) -> Iterator[str]:
        for function in self.functions:
            yield from function.lines()
        types = ", ".join(f"{value.dtype}{list(value.shape)}" for value in values_of(self.targets))
        yield f"{self.targets} = {self.expression}  # {types}"


@dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[Pattern, ...]
    body: tuple[Statement, ...]
    results: Pattern

    def __repr__(self) -> str:
        return self.name

    def free_values(self) -> list[Value]:
        """The values that it takes from enclosing functions, in order of first use."""
        targets = tuple(statement.targets for statement in self.body)
        bound = {value.number for value in values_of((self.parameters, targets))}
        read = [*(value for statement in self.body for value in statement.reads()), *values_of(self.results)]
        return list({value.number: value for value in read if value.number not in bound}.values())

    def statements(self) -> Iterator[Statement]:
        """All statements, those of nested functions included."""
        for statement in self.body:
            yield statement
            for function in statement.functions:
                yield from function.statements()

    def pruned(self) -> Function:
        """This function without the statements on which no result depends."""
        needed = {value.number for value in values_of(self.results)}
        kept = []
        for statement in reversed(self.body):
            if any(target.number in needed for target in values_of(statement.targets)):
                kept.append(replace(statement, functions=tuple(f.pruned() for f in statement.functions)))
                needed.update(value.number for value in kept[-1].reads())
        return replace(self, body=tuple(reversed(kept)))

    def lines(self) -> Iterator[str]:
        names = [str(part) if isinstance(part, Value) else f"group{i}" for i, part in enumerate(self.parameters)]
        yield f"def {self.name}({', '.join(names)}):"
        body = [f"{part} = {name}" for part, name in zip(self.parameters, names) if part and isinstance(part, tuple)]
        body += [line for statement in self.body for line in statement.lines()]
        yield from (f"    {line}" for line in [*body, f"return {self.results}"])


@dataclass(frozen=True)
class Program:
    """Statements and outputs. Every value that no statement defines is an input."""

    seed: int
    x64: bool
    differentiable: bool  # Whether it keeps to finite values in one precision, float32 or float64 as `x64` says.
    steps: int  # At most this many statements run if every `vmap` is a Python loop.
    body: tuple[Statement, ...]
    outputs: tuple[Value, ...]

    @property
    def function(self) -> Function:
        """The program as a function that closes over its inputs."""
        return Function("program", (), self.body, self.outputs)

    @property
    def inputs(self) -> list[Value]:
        return self.function.free_values()

    def pruned(self) -> Program:
        return replace(self, body=self.function.pruned().body)

    def definitions(self) -> str:
        """Python that defines `program` and `inputs`, given the names that `script` imports."""
        inputs = self.inputs
        calls = [f"    {draw_source((self.seed, value.number), value)}," for value in inputs]
        return "\n".join([*replace(self.function, parameters=tuple(inputs)).lines(), "", "inputs = (", *calls, ")"])

    def script(self) -> str:
        """A complete Python file that defines `program` and `inputs`."""
        precision = 'gx.config.update("enable_x64", True)\n\n' if self.x64 else ""
        return f"{IMPORTS}\n{precision}{self.definitions()}\n"


def draw_source(seed: tuple[int, int], like: Value) -> str:
    special = ", special=True" if like.family == "float" and math.isinf(like.bound) else ""
    return f'draw({seed}, {like.shape}, "{like.dtype}"{special})'


def draw(seed: int | Iterable[int], shape: Shape, dtype: str, special: bool = False) -> np.ndarray:
    """Seeded test data: inexact values of size at most 1, or mostly small integers with some at their type's limits.

    With `special`, floats also hold ties, signed zeros, huge values, infinities and NaNs.
    """
    rng = np.random.default_rng(seed if isinstance(seed, int) else list(seed))
    values: np.ndarray
    match family(dtype):
        case "bool":
            values = rng.random(shape) < 0.5
        case "int":
            info = np.iinfo(dtype)
            small = rng.integers(max(info.min, -4), 12, shape, dtype=np.dtype(dtype))
            spread = rng.integers(info.min, info.max, shape, dtype=np.dtype(dtype), endpoint=True)
            limits = rng.choice(np.array([info.min, info.max], dtype), shape)
            values = np.choose(rng.choice(3, shape, p=[0.7, 0.2, 0.1]), [small, spread, limits])
        case "complex":
            values = rng.random(shape) * np.exp(2j * np.pi * rng.random(shape))
        case _:
            values = rng.uniform(-1, 1, shape)
            if special:
                odd = rng.choice([0.0, -0.0, 0.5, -0.5, 1.5, 2.5, 300.0, -6e4, np.inf, -np.inf, np.nan], shape)
                values = np.where(rng.random(shape) < 0.3, odd, values)
    return np.asarray(values).astype(dtype)
