"""Calls of Python functions from a running program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._control.scan import map_examples
from gradix._ir.program import NO_EFFECTS, Effects, Program, nested_equations
from gradix._ir.types import ArrayType
from gradix._primitives import shape
from gradix._tracing.array import Array, ConcreteArray
from gradix._tracing.core import EAGER, evaluate_on_numpy, running_under, state
from gradix._tracing.primitive import BatchAxis, LibraryPrimitive, Tangent
from gradix._transforms.batching import stack_all

_ONE_BY_ONE = (None, "sequential", "sequential_unrolled")
VMAP_METHODS = (*_ONE_BY_ONE, "expand_dims", "broadcast_all", "legacy_vectorized")


class HostFunction:
    """Python code from NumPy arrays of some types to NumPy arrays of others. Compiled code holds it by identity."""

    def __init__(
        self,
        function: Callable[[list[Array], Sequence[ArrayType]], Sequence[np.ndarray]],
        operand_types: Sequence[ArrayType],
        result_types: Sequence[ArrayType],
    ) -> None:
        self.function, self.operand_types, self.result_types = function, operand_types, result_types

    def __call__(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        """The operands become the function's to keep."""
        with running_under(EAGER):
            return self.function(list(map(ConcreteArray, self.operand_types, operands)), self.result_types)

    def __repr__(self) -> str:
        return "<python>"


@dataclass(frozen=True)
class Callback(LibraryPrimitive):
    """Runs on the calling thread, so a loop around it runs one example after another. No array is empty."""

    multiple_results: ClassVar[bool] = True
    host: HostFunction
    is_pure: bool
    vmap_method: str | None = None

    def __call__(self, *operands: Array) -> list[Array]:
        # Eager execution would cache, and perhaps compile, what is only ever called once.
        return evaluate_on_numpy(self, operands) if state.trace is EAGER else super().__call__(*operands)

    @property
    def effects(self) -> Effects:
        return NO_EFFECTS if self.is_pure else frozenset({"callback"})

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return self.host.result_types

    def evaluate(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return self.host(*operands)

    def tangent(self, result: Sequence[Array], primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Tangent]:
        if result:
            fix = "Give it a derivative with `gradix.custom_jvp`, or pass its arguments through `lax.stop_gradient`."
            raise ValueError(located(f"Callbacks do not support JVP. {fix}"))
        return []

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[Any, list[bool]]:
        flags = [True] * len(self.host.result_types)
        if self.vmap_method in _ONE_BY_ONE or not axis.size:
            return map_examples(self, axis, operands, batched), flags
        if self.vmap_method == "broadcast_all":
            operands = stack_all(operands, batched, axis.size)
        elif self.vmap_method == "expand_dims":
            operands = [x if mapped else shape.pad_rank(x, x.ndim + 1) for x, mapped in zip(operands, batched)]
        results = [aval.with_shape((axis.size, *aval.shape)) for aval in self.host.result_types]
        host = HostFunction(self.host.function, [x.aval for x in operands], results)
        return replace(self, host=host)(*operands), flags


def calls_back(program: Program) -> bool:
    """Whether it runs Python, as an exchange between processes does too."""

    def search() -> bool:
        return any(isinstance(equation.primitive, Callback) for equation in nested_equations(program))

    return "exchange" in program.effects or program.derived("calls_back", search)
