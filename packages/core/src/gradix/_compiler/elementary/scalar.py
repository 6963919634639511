"""Kernel values with Python's operators, so that formulas read as formulas."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from gradix._base.dtypes import DType
from gradix._compiler.builder import Builder
from gradix.backend.kernel import Constant, Value

Operand: TypeAlias = "Scalar | float | Fraction"


@functools.cache
def unsigned(bits: int) -> DType:
    return np.dtype(f"uint{bits}")


@functools.cache
def float_format(dtype: DType) -> Any:
    return ml_dtypes.finfo(dtype)


def _binary(operation: str) -> Callable[[Scalar, Operand], Scalar]:
    return lambda x, y: x.apply(operation, y)


def _reflected(operation: str) -> Callable[[Scalar, Operand], Scalar]:
    return lambda x, y: x.like(y).apply(operation, x)


class Scalar:
    """A bool, integer, float32 or float64 value. A Python number takes the dtype of the other operand.

    A product may or may not be contracted with the sum that uses it. Formulas are right either way:
    where they need a product to be exact, its factors are short enough.
    """

    __slots__ = ("builder", "value")

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder, self.value = builder, value

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def width(self) -> int:
        return 8 * self.value.dtype.itemsize

    @property
    def format(self) -> Any:
        return float_format(self.value.dtype)

    @property
    def known(self) -> Any:
        """The Python number, if this is a constant, or else None."""
        return self.value.value.item() if isinstance(self.value, Constant) else None

    @property
    def bits(self) -> Scalar:
        return self.bitcast(unsigned(self.width))

    def like(self, other: Operand) -> Scalar:
        if isinstance(other, Scalar):
            return other
        dtype = self.value.dtype
        number = other % (1 << self.width) if dtype.kind == "u" else float(other) if dtype.kind == "f" else other
        return Scalar(self.builder, self.builder.constant(number, dtype))

    def apply(self, operation: str, *others: Operand) -> Scalar:
        """A native operation with this value as its first operand."""
        operands = [self.like(other).value for other in others]
        return Scalar(self.builder, self.builder.compute(operation, self.value, *operands))

    def convert(self, dtype: DType) -> Scalar:
        return Scalar(self.builder, self.builder.convert(self.value, dtype))

    def bitcast(self, dtype: DType) -> Scalar:
        return Scalar(self.builder, self.builder.compute("bitcast", self.value, dtype=dtype))

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shift_left"), _binary("shift_right_logical")
    __lt__, __gt__ = _binary("lt"), _reflected("lt")
    __le__, __ge__ = _binary("le"), _reflected("le")
    eq, ne = _binary("eq"), _binary("ne")

    def __neg__(self) -> Scalar:
        return self.apply("neg")

    def __abs__(self) -> Scalar:
        return self.apply("abs")

    def __invert__(self) -> Scalar:
        return self.apply("not")

    def __bool__(self) -> bool:
        raise TypeError("A kernel value has no truth value while the kernel is being built; use `select`.")


def select(condition: Scalar, if_true: Operand, if_false: Operand) -> Scalar:
    """At least one arm is a `Scalar`."""
    typed = if_true if isinstance(if_true, Scalar) else if_false
    assert isinstance(typed, Scalar)
    return condition.apply("select", typed.like(if_true), typed.like(if_false))


def rarely(condition: Scalar, replace: Callable[[], Sequence[Scalar]], usual: Sequence[Scalar]) -> list[Scalar]:
    """Like `select`, but the replacements are computed only when some lane needs them."""
    builder = condition.builder
    variables = [builder.variable(x.value) for x in usual]
    with builder.branch(condition.value):
        for variable, x in zip(variables, replace(), strict=True):
            builder.assign(variable, x.value)
    return [Scalar(builder, builder.read(variable)) for variable in variables]


def iterate(count: int, step: Callable[..., Sequence[Scalar]], state: Sequence[Scalar]) -> list[Scalar]:
    """Applies `step` to the state `count` times, in a loop, so that its code appears once."""
    builder = state[0].builder
    variables = [builder.variable(x.value) for x in state]
    start, length = (builder.constant(number, np.dtype(np.int32)) for number in (0, count))
    with builder.loop(start, length):
        stepped = step(*[Scalar(builder, builder.read(variable)) for variable in variables])
        for variable, x in zip(variables, stepped, strict=True):
            builder.assign(variable, x.value)
    return [Scalar(builder, builder.read(variable)) for variable in variables]
