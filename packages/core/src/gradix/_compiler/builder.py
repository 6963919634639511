"""Builds kernel IR, folding constants, sharing equal values and hoisting invariants as it goes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import field
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.dtypes import BOOL, DType
from gradix._base.records import dataclass
from gradix._ir.evaluate import QUIET
from gradix._ir.types import ArrayType
from gradix._primitives import reference
from gradix._primitives.elementwise import ELEMENTWISE
from gradix.backend import kernel as ir
from gradix.backend.kernel import Address, Buffer, Compute, Constant, Value, Variable

_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "eq", "ne"})
_KEEPS_DTYPE = frozenset({"add", "sub", "mul", "mul_rounded", "fma", "div", "neg", "and", "or", "xor"})


@dataclass(slots=True)
class Scope:
    """A block that is still open."""

    floor: int  # The least depth to which its statements may be hoisted.
    statements: ir.Block = field(default_factory=list)
    keys: list[Hashable] = field(default_factory=list)  # What `Builder.known` forgets when it closes.


class Builder:
    """Appends statements to the innermost open block.

    A compound statement joins its parent only when it closes, so whatever is added to an outer
    block meanwhile runs before it. That is all there is to hoisting.
    """

    def __init__(self) -> None:
        self.scopes = [Scope(0)]
        self.known: dict[Hashable, Any] = {}
        self._constants: dict[tuple[DType, bytes], Constant] = {}

    @property
    def body(self) -> ir.Block:
        return self.scopes[0].statements

    @property
    def depth(self) -> int:
        return len(self.scopes) - 1

    def emit(self, statement: ir.Statement, depth: int = -1) -> None:
        self.scopes[depth].statements.append(statement)

    def remember(self, key: Hashable, value: Any, depth: int = -1) -> None:
        """Keeps a value in `known` for as long as the block at `depth` is open."""
        self.known[key] = value
        self.scopes[depth].keys.append(key)

    def constant(self, value: Any, dtype: DType) -> Constant:
        number = value if type(value) is dtype.type else QUIET.copy().run(np.array, value, dtype)[()]
        key = dtype, number.tobytes()
        found = self._constants.get(key)
        if found is None:
            found = self._constants[key] = Constant(dtype, 0, number)
        return found

    def compute(self, operation: str, *operands: Value, dtype: DType | None = None) -> Value:
        """A native operation or a row of the elementwise table; only "convert" and "bitcast" need `dtype`."""
        if operation in _COMMUTATIVE and type(operands[0]) is Constant:
            operands = operands[::-1]
        key = operation, dtype, *operands
        found = self.known.get(key)
        if found is not None:
            return found
        if dtype is None:
            dtype = _result_dtype(operation, operands)
        simpler = self._simplified(operation, operands, dtype)
        if simpler is not None:
            return simpler
        depth = max(self.scopes[-1].floor, *[operand.depth for operand in operands])
        value = Compute(dtype, depth, operation, operands)
        self.emit(value, depth)
        self.remember(key, value, depth)
        return value

    def convert(self, value: Value, dtype: DType) -> Value:
        return value if value.dtype == dtype else self.compute("convert", value, dtype=dtype)

    def _simplified(self, operation: str, operands: tuple[Value, ...], dtype: DType) -> Value | None:
        """An equal value that exists already or costs less. Every rule is exact for NaN, infinity and -0.0."""
        first, last = operands[0], operands[-1]
        if operation == "select":
            if type(first) is Constant:
                return operands[1] if first.value else last
            return last if operands[1] is last else None
        if type(last) is Constant:
            if all(type(operand) is Constant for operand in operands):
                return self._folded(operation, operands, dtype)
            if len(operands) == 2 and last.dtype not in dtypes.COMPLEX:
                return self._with_constant(operation, first, last)
        elif operation in ("convert", "bitcast") and first.dtype == dtype:
            return first
        elif type(first) is Compute:
            inner = first.operands[0]
            if first.operation == operation and operation in ("neg", "not", "bitcast") and inner.dtype == dtype:
                return inner
            if first.operation == "pack" and operation in ("low_word", "high_word"):
                return first.operands[operation == "high_word"]
        return None

    def _folded(self, operation: str, operands: tuple[Any, ...], dtype: DType) -> Value | None:
        arrays = [np.asarray(operand.value) for operand in operands]
        if operation == "bitcast":
            return self.constant(arrays[0].view(dtype)[()], dtype)
        if operation == "convert":
            return self.constant(QUIET.copy().run(reference.convert, arrays[0], dtype), dtype)
        row = ELEMENTWISE.get(operation.removesuffix("_rounded"))
        return None if row is None else self.constant(QUIET.copy().run(row.evaluate, *arrays), dtype)

    def _with_constant(self, operation: str, x: Value, constant: Constant) -> Value | None:
        number, dtype = constant.value, x.dtype
        if dtype == BOOL:
            return (x if bool(number) == (operation == "and") else constant) if operation in ("and", "or") else None
        if operation in ("mul", "div") and number == 1:
            return x
        if dtype in dtypes.INTEGER:
            if number == 0 and (operation in ("add", "sub", "or", "xor") or operation.startswith("shift")):
                return x
            return constant if number == 0 and operation in ("mul", "and") else None
        if number == 0 and operation == ("add" if np.signbit(number) else "sub"):
            return x
        if operation == "div" and abs(np.frexp(float(number))[0]) == 0.5:
            inverse = self.constant(1 / float(number), dtype)  # Of a power of two, so exact if it is in range.
            if float(inverse.value) * float(number) == 1:
                return self.compute("mul", x, inverse)
        return None

    def allocate(self, dtype: DType, size: int) -> Buffer:
        buffer = Buffer(dtype, size)
        self.emit(ir.Allocate(buffer))
        return buffer

    def load(self, buffer: Buffer, address: Address, since: int | None = None) -> Value:
        """With `since`, the element can be read unchanged from that depth inwards, so the load may be hoisted."""
        depth = self.depth
        if since is not None:
            depth = max(since, self.scopes[-1].floor, *[value.depth for value, _ in address.terms])
        value = ir.Load(buffer.dtype, depth, buffer, address)
        self.emit(value, depth)
        return value

    def store(self, buffer: Buffer, address: Address, value: Value, combine: Any = None, atomic: bool = False) -> None:
        self.emit(ir.Store(buffer, address, value, combine, atomic))

    def variable(self, initial: Value) -> Variable:
        variable = Variable(initial.dtype)
        self.emit(ir.Declare(variable, initial))
        return variable

    def read(self, variable: Variable) -> Value:
        value = ir.Read(variable.dtype, self.depth, variable)
        self.emit(value)
        return value

    def assign(self, variable: Variable, value: Value, combine: Any = None) -> None:
        self.emit(ir.Assign(variable, value, combine))

    @contextlib.contextmanager
    def block(self, hoisting: bool = True) -> Iterator[ir.Block]:
        """Collects a block for a compound statement that the caller then emits."""
        scope = Scope(self.scopes[-1].floor if hoisting else len(self.scopes))
        self.scopes.append(scope)
        yield scope.statements
        self.scopes.pop()
        for key in scope.keys:
            self.known.pop(key, None)

    @contextlib.contextmanager
    def branch(self, condition: Value) -> Iterator[None]:
        """`with builder.branch(condition):` is an `If` with no other arm. Nothing is hoisted out of it."""
        with self.block(hoisting=False) as then:
            yield
        self.emit(ir.If(condition, then, []))

    def either(self, condition: Value, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        arms = []
        for build in (then, otherwise):
            with self.block(hoisting=False) as arm:
                build()
            arms.append(arm)
        self.emit(ir.If(condition, *arms))

    def repeat_while(self, test: Callable[[], Value], body: Callable[[], None]) -> None:
        with self.block() as test_block:
            condition = test()
        with self.block() as body_block:
            body()
        self.emit(ir.While(test_block, condition, body_block))

    @contextlib.contextmanager
    def loop(self, start: Value, count: Value) -> Iterator[ir.LoopIndex]:
        with self.block() as body:
            yield (index := ir.LoopIndex(count.dtype, self.depth))
        self.emit(ir.For(index, start, count, body))

    @contextlib.contextmanager
    def lanes(self, start: Value, count: Value, multiple: int = 1) -> Iterator[ir.LoopIndex]:
        with self.block() as body:
            yield (index := ir.LoopIndex(count.dtype, self.depth))
        self.emit(ir.Lanes(index, start, count, body, multiple))

    @contextlib.contextmanager
    def parallel(self, count: int, dtype: DType = dtypes.INT32) -> Iterator[ir.LoopIndex]:
        with self.block() as body:
            yield (index := ir.LoopIndex(dtype, self.depth))
        self.emit(ir.Parallel(index, count, body))


def _result_dtype(operation: str, operands: tuple[Value, ...]) -> DType:
    if operation in _KEEPS_DTYPE:
        return operands[0].dtype
    return ELEMENTWISE[operation].infer(*[ArrayType((), operand.dtype) for operand in operands]).dtype
