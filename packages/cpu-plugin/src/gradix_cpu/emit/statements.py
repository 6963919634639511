"""Emits statements for a single thread of control: scalar code, and all that is uniform in vector code."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

from gradix.backend import (
    Address,
    Assign,
    Block,
    Buffer,
    Combiner,
    Compute,
    Constant,
    Declare,
    For,
    If,
    Load,
    Read,
    Statement,
    Store,
    Value,
    Variable,
    While,
)
from gradix_cpu.emit.arithmetic import Arithmetic
from gradix_cpu.emit.frame import ArmFrame, Frame
from gradix_cpu.emit.function import I1, I8, I64, DType, Loop, Operand, constant, memory_type, scalar_type

# A loop that may run more instructions than this, a few milliseconds' worth, looks out for signals.
LONGEST_UNPOLLED_WORK = 1 << 23
_SMALLEST_SHARED_ARM = 48  # In statements; enough to pay for a call.


class StatementEmitter:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.f, self.summaries = frame, frame.function, frame.summaries
        self.values, self.variables = frame.values, frame.variables
        self.arithmetic = Arithmetic(self.f, frame.target)

    def block(self, block: Block) -> None:
        for statement in block:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        self.f.bound_block()
        match statement:
            case Compute():
                self.values[statement] = self.compute(statement)
            case Load():
                self.values[statement] = self.load(statement)
            case Read():
                self.values[statement] = self.variables[statement.variable]
            case Store():
                self.store(statement)
            case Declare():
                self.assign(statement.variable, statement.initial, None)
            case Assign():
                self.assign(statement.variable, statement.value, statement.combine)
            case If():
                self.branch(statement)
            case For():
                self.for_loop(statement)
            case While():
                self.while_loop(statement)

    def scalar(self, value: Value) -> Operand:
        if operand := self.values.get(value):
            return operand
        if isinstance(value, Constant):
            return constant(scalar_type(value.dtype), value.value.item())
        return self.frame.outer_value(value)

    def wide(self, value: Value) -> Operand:
        return self.frame.counters.get(value) or self.f.resize(self.scalar(value), I64, value.dtype.kind == "i")

    def add(self, x: Operand, y: Operand) -> Operand:
        """The sum of two offsets, which cannot overflow."""
        return y if x.constant == 0 else x if y.constant == 0 else self.f.binary("add nsw", x, y)

    def offset(self, terms: Iterable[tuple[Value, int]]) -> Operand:
        total = constant(I64, 0)
        # Outer terms go first, so that their partial sums can leave the inner loops.
        for value, coefficient in sorted(terms, key=lambda term: term[0].depth):
            term = self.wide(value)
            total = self.add(total, term if coefficient == 1 else self.f.binary("mul nsw", term, coefficient))
        return total

    def element_pointer(self, buffer: Buffer, address: Address) -> Operand:
        element = memory_type(buffer.dtype)
        pointer = self.f.offset(self.frame.pointer(buffer), element, self.offset(address.terms))
        return self.f.offset(pointer, element, address.constant)

    def compute(self, value: Compute) -> Operand:
        operands = [self.scalar(operand) for operand in value.operands]
        return self.arithmetic.apply(value.operation, operands, value.operands[-1].dtype, value.dtype)

    def load(self, load: Load) -> Operand:
        item = self.f.load(memory_type(load.dtype), self.element_pointer(load.buffer, load.address))
        return self.f.compare("ne", item, 0) if load.dtype.kind == "b" else item

    def store(self, store: Store) -> None:
        pointer = self.element_pointer(store.buffer, store.address)
        self.write(store, pointer, self.stored_form(self.scalar(store.value)))

    def stored_form(self, value: Operand) -> Operand:
        return self.f.cast("zext", value, value.type.of(I8.element)) if value.type.element == I1.element else value

    def write(self, store: Store, pointer: Operand, item: Operand) -> None:
        """Carries out a store for one element, or for adjacent ones, in stored form."""
        dtype: DType = store.buffer.dtype
        if store.atomic:
            self.f.do(f"atomicrmw {'min' if dtype.kind == 'i' else 'umin'} {pointer}, {item} monotonic")
            return
        if store.combine:
            item = self.arithmetic.combine(store.combine, self.f.load(item.type, pointer), item, dtype)
        self.f.store(item, pointer)

    def assign(self, variable: Variable, value: Value, combiner: Combiner | None) -> None:
        self.update(variable, self.scalar(value), combiner)

    def update(self, variable: Variable, operand: Operand, combiner: Combiner | None) -> None:
        if combiner:
            operand = self.arithmetic.combine(combiner, self.variables[variable], operand, variable.dtype)
        self.variables[variable] = operand

    def state(self, variables: Iterable[Variable]) -> list[Operand]:
        return [self.variables[variable] for variable in variables]

    def restore(self, variables: Iterable[Variable], state: Sequence[Operand]) -> None:
        self.variables.update(zip(variables, state, strict=True))

    def fork(
        self,
        condition: Operand,
        variables: Collection[Variable],
        then: Callable[[], None],
        otherwise: Callable[[], None] = lambda: None,
        likely: bool | None = None,
    ) -> None:
        """Emits a branch whose arms may assign `variables`."""
        before = self.state(variables)

        def run(arm: Callable[[], None]) -> list[Operand]:
            self.restore(variables, before)
            arm()
            return self.state(variables)

        self.restore(variables, self.f.choose(condition, lambda: run(then), lambda: run(otherwise), likely))

    def branch(self, statement: If) -> None:
        assigned = self.summaries.of(statement).assigned
        condition = self.scalar(statement.condition)
        arms = partial(self.arm, statement.then), partial(self.arm, statement.otherwise)
        self.fork(condition, assigned, *arms, likely=False if self.is_shared(statement.then) else None)

    def is_shared(self, arm: Block) -> bool:
        """Whether an arm is worth compiling once for all its copies, like the reduction of huge angles in each sine."""
        summary = self.summaries.of_block(arm)
        return (
            summary.size >= _SMALLEST_SHARED_ARM
            and summary.work < LONGEST_UNPOLLED_WORK
            and not summary.touches_memory
            and not summary.has_lanes
            and self.summaries.seems_repeated(arm)
        )

    def arm(self, block: Block) -> None:
        if not self.is_shared(block):
            return self.block(block)
        summary, frame = self.summaries.of_block(block), ArmFrame(self.frame, self.scalar)
        for variable in summary.read | summary.assigned:
            frame.variables[variable] = frame.parameter(variable, self.variables[variable])
        inner = self.moved_to(frame)
        inner.block(block)
        return self.restore(summary.assigned, frame.call(inner.state(summary.assigned)))

    def moved_to(self, frame: ArmFrame) -> StatementEmitter:
        return StatementEmitter(frame)

    def repeat(
        self, start: Operand, end: Operand, step: int, variables: Collection[Variable], body: Callable[[Operand], None]
    ) -> None:
        """Emits a counted loop, tested at the bottom, whose body may assign `variables`."""

        def run() -> None:
            loop = Loop(self.f, [start, *self.state(variables)])
            counter, *state = loop.values
            self.restore(variables, state)
            body(counter)
            counter = self.f.binary("add nuw nsw", counter, step)
            loop.repeat([counter, *self.state(variables)], self.f.compare("slt", counter, end))

        if start.constant is None or end.constant is None:
            self.fork(self.f.compare("slt", start, end), variables, run)
        elif start.constant + step < end.constant:
            run()
        elif start.constant < end.constant:
            body(start)

    def bind_index(self, index: Value, start: Value, counter: Operand) -> None:
        wide = self.frame.counters[index] = self.add(self.wide(start), counter)
        self.values[index] = self.f.cast("trunc", wide, scalar_type(index.dtype))

    def for_loop(self, loop: For) -> None:
        summary = self.summaries.of(loop)

        def body(counter: Operand) -> None:
            self.bind_index(loop.index, loop.start, counter)
            self.block(loop.body)
            if summary.work > LONGEST_UNPOLLED_WORK:
                self.frame.poll()

        self.repeat(constant(I64, 0), self.wide(loop.count), 1, summary.assigned, body)

    def while_loop(self, statement: While) -> None:
        assigned = self.summaries.of(statement).assigned
        loop = Loop(self.f, self.state(assigned))
        self.restore(assigned, loop.values)
        for step in statement.test:  # Not as a block, whose values would end with it.
            self.statement(step)
        final = self.state(assigned)
        loop.leave_unless(self.scalar(statement.condition))
        self.block(statement.body)
        self.frame.poll()
        loop.repeat(self.state(assigned))
        self.restore(assigned, final)
