"""Rewrites a kernel so that it uses only the operations and dtypes that every back end has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from gradix._base import dtypes
from gradix._base.dtypes import COMPLEX, FLOAT32, NARROW_FLOAT, DType
from gradix._compiler.builder import Builder
from gradix._compiler.dead_code import remove_dead_code
from gradix._compiler.elementary import narrow, operations
from gradix._compiler.elementary.complex import Complex
from gradix._compiler.elementary.scalar import Scalar
from gradix.backend import kernel as ir
from gradix.backend.kernel import NATIVE_OPERATIONS, Address, Buffer, Kernel, Value, Variable

# The native values that stand for one: two for a complex number, and a float32 for a narrow float.
Parts: TypeAlias = tuple[Value, ...]

_EMULATED = NARROW_FLOAT | COMPLEX


def legalise(kernel: Kernel) -> Kernel:
    """An equivalent kernel, folded, shared and hoisted anew, and without dead code."""
    rewriter = _Rewriter()
    rewriter.block(kernel.body)
    arguments, results = ([*map(rewriter.buffer, buffers)] for buffers in (kernel.arguments, kernel.results))
    legal = Kernel(kernel.name, arguments, results, rewriter.builder.body, dict(kernel.aliases))
    remove_dead_code(legal)
    return legal


def _combines_natively(statement: ir.Statement) -> bool:
    """Whether the back end can merge the parts of this statement's value one by one, if it merges at all."""
    if not isinstance(statement, (ir.Store, ir.Assign)) or statement.combine is None:
        return True
    if statement.value.dtype in COMPLEX:
        return statement.combine == "add"
    # A narrow variable accumulates in float32, and is rounded when it is read.
    return statement.value.dtype not in NARROW_FLOAT or isinstance(statement, ir.Assign)


class _Rewriter:
    def __init__(self) -> None:
        self.builder = Builder()
        self.values: dict[Value, Parts] = {}
        self.variables: dict[Variable, list[Variable]] = {}
        self.buffers: dict[Buffer, Buffer] = {}

    def parts(self, value: Value) -> Parts:
        found = self.values.get(value)
        if found is None:
            assert isinstance(value, ir.Constant), f"{value} is used before it is defined"
            numbers = (value.value.real, value.value.imag) if value.dtype in COMPLEX else (value.value,)
            dtype = dtypes.real_part(dtypes.accumulator(value.dtype))
            found = self.values[value] = tuple([self.builder.constant(number, dtype) for number in numbers])
        return found

    def native(self, value: Value) -> Value:
        return self.parts(value)[0]

    def buffer(self, buffer: Buffer) -> Buffer:
        if buffer.dtype not in _EMULATED:
            return buffer
        if buffer not in self.buffers:
            if buffer.dtype in COMPLEX:
                self.buffers[buffer] = Buffer(dtypes.real_part(buffer.dtype), 2 * buffer.size)
            else:
                self.buffers[buffer] = Buffer(narrow.storage(buffer.dtype), buffer.size)
        return self.buffers[buffer]

    def addresses(self, buffer: Buffer, address: Address) -> list[Address]:
        """One for each part of the element."""
        count = 2 if buffer.dtype in COMPLEX else 1
        offset, terms = count * address.constant, []
        for old, coefficient in address.terms:
            value = self.native(old)
            if isinstance(value, ir.Constant):
                offset += count * coefficient * int(value.value)
            else:
                terms.append((value, count * coefficient))
        return [Address(tuple(terms), offset + part) for part in range(count)]

    def view(self, view: ir.View) -> ir.View:
        buffer, start = self.buffer(view.buffer), self.addresses(view.buffer, view.start)[0]
        if view.buffer.dtype in COMPLEX:
            return ir.View(buffer, start, (*view.shape, 2), (*[2 * stride for stride in view.strides], 1))
        return ir.View(buffer, start, view.shape, view.strides)

    def apply(self, operation: str, operands: Sequence[Parts], source: DType, target: DType) -> Parts:
        scalars = [[Scalar(self.builder, part) for part in parts] for parts in operands]
        numbers = [Complex(*parts) if len(parts) == 2 else parts[0] for parts in scalars]
        result = operations.apply(operation, numbers, source, target)
        return (result.real.value, result.imag.value) if isinstance(result, Complex) else (result.value,)

    def block(self, block: ir.Block) -> None:
        for statement in block:
            if type(statement) is ir.Compute:
                self.values[statement] = self.compute(statement)
            else:
                self.statement(statement)

    def compute(self, statement: ir.Compute) -> Parts:
        operation, source, target = statement.operation, statement.operands[-1].dtype, statement.dtype
        if operation in NATIVE_OPERATIONS and source not in _EMULATED and target not in _EMULATED:
            stated = target if operation in ("convert", "bitcast") else None
            return (self.builder.compute(operation, *map(self.native, statement.operands), dtype=stated),)
        return self.apply(operation, [*map(self.parts, statement.operands)], source, target)

    def statement(self, statement: ir.Statement) -> None:
        builder = self.builder
        match statement:
            case ir.Load():
                self.values[statement] = self.load(statement.buffer, statement.address)
            case ir.Store():
                self.store(statement)
            case ir.Read():
                self.values[statement] = self.read(statement.variable)
            case ir.Declare():
                self.variables[statement.variable] = [*map(builder.variable, self.parts(statement.initial))]
            case ir.Assign():
                self.assign(statement)
            case ir.Allocate():
                builder.emit(ir.Allocate(self.buffer(statement.buffer)))
            case ir.If():
                self.branch(statement)
            case ir.While():
                builder.repeat_while(lambda: self.test(statement), lambda: self.block(statement.body))
            case ir.For() | ir.Lanes() | ir.Parallel():
                with self.loop(statement) as index:
                    self.values[statement.index] = (index,)
                    self.block(statement.body)
            case ir.Call():
                operands, results = (tuple(map(self.view, views)) for views in (statement.operands, statement.results))
                builder.emit(ir.Call(statement.routine, statement.parameters, operands, results))

    def load(self, buffer: Buffer, address: Address) -> Parts:
        parts = tuple([self.builder.load(self.buffer(buffer), part) for part in self.addresses(buffer, address)])
        if buffer.dtype in NARROW_FLOAT:
            return self.apply("bitcast", [parts], parts[0].dtype, buffer.dtype)
        return parts

    def store(self, store: ir.Store) -> None:
        parts, combine, dtype = self.parts(store.value), store.combine, store.buffer.dtype
        if combine is not None and not _combines_natively(store):
            parts, combine = self.apply(combine, [self.load(store.buffer, store.address), parts], dtype, dtype), None
        if dtype in NARROW_FLOAT:
            parts = self.apply("bitcast", [parts], dtype, narrow.storage(dtype))
        for address, part in zip(self.addresses(store.buffer, store.address), parts, strict=True):
            self.builder.store(self.buffer(store.buffer), address, part, combine, store.atomic)

    def read(self, variable: Variable) -> Parts:
        parts = tuple(map(self.builder.read, self.variables[variable]))
        return self.apply("convert", [parts], FLOAT32, variable.dtype) if variable.dtype in NARROW_FLOAT else parts

    def assign(self, assign: ir.Assign) -> None:
        parts, combine, dtype = self.parts(assign.value), assign.combine, assign.variable.dtype
        if combine is not None and not _combines_natively(assign):
            parts, combine = self.apply(combine, [self.read(assign.variable), parts], dtype, dtype), None
        for variable, part in zip(self.variables[assign.variable], parts, strict=True):
            self.builder.assign(variable, part, combine)

    def branch(self, branch: ir.If) -> None:
        condition = self.native(branch.condition)
        if isinstance(condition, ir.Constant):
            self.block(branch.then if condition.value else branch.otherwise)
        else:
            self.builder.either(condition, lambda: self.block(branch.then), lambda: self.block(branch.otherwise))

    def test(self, loop: ir.While) -> Value:
        self.block(loop.test)
        return self.native(loop.condition)

    def loop(self, loop: ir.For | ir.Lanes | ir.Parallel) -> Any:
        if isinstance(loop, ir.Parallel):
            return self.builder.parallel(loop.count, loop.index.dtype)
        start, count = self.native(loop.start), self.native(loop.count)
        # Lanes that merge by loading and storing would overwrite each other, so they take turns.
        if isinstance(loop, ir.Lanes) and all(map(_combines_natively, ir.walk(loop.body))):
            return self.builder.lanes(start, count, loop.multiple)
        return self.builder.loop(start, count)
