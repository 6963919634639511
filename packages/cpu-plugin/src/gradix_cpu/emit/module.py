"""Emits a whole kernel: its entry, its tasks and the library routines that it calls."""

from __future__ import annotations

import re
from collections.abc import Hashable

from gradix.backend import (
    Block,
    Buffer,
    Call,
    For,
    If,
    Kernel,
    Lanes,
    MemoryPlan,
    Parallel,
    Statement,
    Value,
    While,
    dataclass,
    inner_blocks,
    plan_memory,
    walk,
)
from gradix_cpu import routines, runtime
from gradix_cpu.emit.frame import Frame, Subroutines
from gradix_cpu.emit.function import I1, I8, I32, I64, METADATA, POINTER, Operand, Type, scalar_type
from gradix_cpu.emit.lanes import emit_lanes
from gradix_cpu.emit.statements import LONGEST_UNPOLLED_WORK, StatementEmitter
from gradix_cpu.emit.summary import Summaries, call_work
from gradix_cpu.emit.widths import LanePlan, plan_lanes
from gradix_cpu.routines.interface import Routine, RoutineContext
from gradix_cpu.runtime.signals import OUT_OF_MEMORY
from gradix_cpu.target import Target

_LARGEST_STACK_ARENA = 16 << 10
_BEYOND_ANY_MEMORY = 1 << 54  # A larger request is cut to this, which cannot overflow when each thread gets one.
_MOST_WORK_UNDER_THE_GIL = 20_000  # A few microseconds.
# A loop that runs long enough to pay for a call becomes a function if it can share that with its like, as
# repeated layers do, or if the kernel has so many loops that LLVM's superlinear passes would show.
_MOST_INLINE_LOOPS = 100
_LEAST_OUTLINED_WORK = 128
_LEAST_INTERRUPTIBLE_WORK = LONGEST_UNPOLLED_WORK >> 3  # The work of a routine is only a guess.

_PYTHON_DECLARATIONS = (
    "declare ptr @PyEval_SaveThread()",
    "declare void @PyEval_RestoreThread(ptr)",
    "declare ptr @PyErr_Format(ptr, ptr, ...)",
    "@PyExc_MemoryError = external global ptr",
    '@exhausted = private constant [65 x i8] c"Unable to allocate working memory of %lld bytes or more for jit.\\00"',
)
_TABLE, _INDEX, _SCRATCH = Operand(POINTER, "%table"), Operand(I64, "%index"), Operand(POINTER, "%scratch")
_UNWIND = "unwind"


@dataclass(frozen=True)
class Module:
    """LLVM IR that defines `i32 runtime.ENTRY(ptr table)`; see `CpuExecutable.entry`."""

    ir: str
    imports: tuple[str, ...]  # The symbols to be found in the runtime or by `routines.resolve_symbol`.


def emit_module(kernel: Kernel, target: Target) -> Module:
    module = _ModuleEmitter(kernel, target)
    entry = _EntryFrame(module, kernel).definition()
    code = "\n".join([entry, *module.subroutines.definitions(), *module.definitions.values()])
    called = set(re.findall(r'@"?(gradix_\w+)', code))
    used = [name for name in runtime.DECLARATIONS if name in called]
    declarations = dict.fromkeys([*(runtime.DECLARATIONS[name] for name in used), *module.declarations])
    external = filter(routines.is_routine_symbol, re.findall(r"@([\w.]+)", "\n".join(module.declarations)))
    return Module("\n".join([*declarations, code, METADATA]), (*used, *external))


def working_memory(kernel: Kernel, target: Target) -> tuple[int, int]:
    """The bytes in the entry's arena, and in the largest arena of a task."""
    module = _ModuleEmitter(kernel, target)
    tasks = [module.memory_plan(loop.body, in_task=True) for loop in walk(kernel.body) if isinstance(loop, Parallel)]
    return module.memory_plan(kernel.body, in_task=False).size, max([plan.size for plan in tasks], default=0)


class _ModuleEmitter:
    """What the functions of a module share."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.target, self.summaries, self.subroutines = target, Summaries(), Subroutines()
        whole = self.summaries.of_block(kernel.body)
        self.is_large, self.releases_gil = whole.loops > _MOST_INLINE_LOOPS, whole.work > _MOST_WORK_UNDER_THE_GIL
        self.definitions: dict[str, str] = {}
        self.declarations = dict.fromkeys(_PYTHON_DECLARATIONS)
        self._lane_plans: dict[Lanes, LanePlan] = {}
        self._routines: dict[Hashable, tuple[str, Routine]] = {}

    def lane_plan(self, loop: Lanes) -> LanePlan:
        if loop not in self._lane_plans:
            self._lane_plans[loop] = plan_lanes(loop, self.summaries, self.target)
        return self._lane_plans[loop]

    def memory_plan(self, block: Block, in_task: bool) -> MemoryPlan:
        return plan_memory(
            block, lambda loop: self.lane_plan(loop).width, lambda call: self.routine(call, in_task)[1].scratch_bytes
        )

    def routine(self, call: Call, in_task: bool) -> tuple[str, Routine]:
        views = [(view.buffer.dtype, view.shape, view.strides) for view in call.operands + call.results]
        key = call.routine, frozenset(call.parameters.items()), tuple(views), in_task
        if key not in self._routines:
            name, target = f"routine{len(self._routines)}_", self.target
            vectors = target.vector_bytes, target.vector_registers, target.has_fma
            context = RoutineContext(name, *vectors, not in_task, call_work(call) > _LEAST_INTERRUPTIBLE_WORK)
            routine = routines.generator(call.routine)(call, context)
            self._routines[key] = name, routine
            self.definitions |= {name: routine.definitions, **dict(routine.shared)}
            self.declarations |= dict.fromkeys(routine.declarations)
        return self._routines[key]


class _Frame(Frame):
    """A function that finds all that comes from outside in `%table`, an array of 8-byte slots."""

    def __init__(self, module: _ModuleEmitter, memory: MemoryPlan, in_task: bool) -> None:
        super().__init__(module.target, module.summaries, module.subroutines)
        self.module, self.memory, self.in_task = module, memory, in_task
        self.slots: dict[Buffer | Value | Call | None, int] = {}  # None stands for the call record.
        self.may_unwind = False
        self.scratch = _SCRATCH
        self._preamble: list[str] = []
        self._fetched: dict[object, Operand] = {}

    def emit(self, block: Block, emitter: StatementEmitter, polls_first: bool = False) -> None:
        """Emits the function's own block. Each loop fetches afresh what it needs, which keeps live ranges short."""
        if polls_first:
            self._preamble = self.function.gap()
            self.poll()
        fresh, unpolled = True, 0.0
        for statement in block:
            is_compound = bool(inner_blocks(statement))
            if fresh or is_compound:
                self._preamble, self._fetched = self.function.gap(), {}
            emitter.statement(statement)
            fresh = is_compound or isinstance(statement, Call)
            if isinstance(
                statement, (If, For, While, Lanes, Parallel)
            ):  # Loops that are each too short to poll can add up.
                unpolled += self.summaries.of(statement).work
                if unpolled > LONGEST_UNPOLLED_WORK:
                    self.poll()
                    unpolled = 0

    def _fetch(self, key: object, type: Type, instruction: str) -> Operand:
        if key not in self._fetched:
            self._fetched[key] = self.function.emit(type, instruction, self._preamble)
        return self._fetched[key]

    def _from_table(self, key: Buffer | Value | Call | None, type: Type) -> Operand:
        slot = self.slots.setdefault(key, len(self.slots))
        place = self._fetch(slot, POINTER, f"getelementptr i64, ptr %table, i64 {slot}")
        return self._fetch(key, type, f"load {type}, {place}")

    def outer_value(self, value: Value) -> Operand:
        return self._from_table(value, scalar_type(value.dtype))

    def pointer(self, buffer: Buffer | Call) -> Operand:
        if buffer in self.memory.offsets:
            return self._fetch(buffer, POINTER, f"getelementptr i8, {self.scratch}, i64 {self.memory.offsets[buffer]}")
        return self._from_table(buffer, POINTER)

    def record(self) -> Operand:
        """The call record; see `runtime.signals`."""
        return self._from_table(None, POINTER)

    def poll(self) -> None:
        f, record = self.function, self.record()
        place = self._fetch("attention.place", POINTER, f"getelementptr i8, {record}, i64 8")
        attention = self._fetch("attention", POINTER, f"load ptr, {place}")
        flag = f.emit(I32, f"load atomic i32, {attention} monotonic, align 4")
        check, rest = f.label(), f.label()
        f.branch(f.compare("eq", flag, 0), rest, check, likely=True)
        f.start(check)
        status = f.emit(I32, f"call preserve_allcc i32 @gradix_poll({record})")
        f.branch(f.compare("eq", status, 0), rest, _UNWIND, likely=True)
        f.start(rest)
        self.may_unwind = True

    def unwind_on(self, status: Operand) -> None:
        """Records a status other than zero, and then leaves the function."""
        f = self.function
        fail, rest = f.label(), f.label()
        f.branch(f.compare("eq", status, 0), rest, fail, likely=True)
        f.start(fail)
        f.store(status, self.record())
        f.jump(_UNWIND)
        f.start(rest)
        self.may_unwind = True


class _EntryFrame(_Frame):
    def __init__(self, module: _ModuleEmitter, kernel: Kernel) -> None:
        super().__init__(module, module.memory_plan(kernel.body, in_task=False), in_task=False)
        self._body = kernel.body
        for position, buffer in enumerate(kernel.arguments + kernel.results):
            self.slots.setdefault(buffer, position)

    def record(self) -> Operand:
        return self.function.slot("record", 16)

    def definition(self) -> str:
        f, size = self.function, min(self.memory.size, _BEYOND_ANY_MEMORY)
        on_heap = size > _LARGEST_STACK_ARENA
        if on_heap:
            self.scratch = f.emit(POINTER, f"call ptr @gradix_acquire(i64 {size})")
            f.branch(f.emit(I1, f"icmp eq {self.scratch}, null"), "exhausted", "ready")
            f.start("ready")
        elif size:
            self.scratch = f.slot("arena", size)
        thread = f.emit(POINTER, "call ptr @PyEval_SaveThread()") if self.module.releases_gil else None
        opening = f.gap()
        self.emit(self._body, _PlanEmitter(self))
        f.jump(_UNWIND)
        f.start(_UNWIND)
        if on_heap:
            f.do(f"call void @gradix_release({self.scratch})")
        if thread:
            f.do(f"call void @PyEval_RestoreThread({thread})")
        if self.may_unwind:
            record = self.record()
            attention = f.emit(POINTER, "call ptr @gradix_attention()", opening)
            place = f.emit(POINTER, f"getelementptr i8, {record}, i64 8", opening)
            opening += f"store i32 0, {record}", f"store {attention}, {place}"
            status = f.load(I32, record)
            f.branch(f.compare("eq", status, OUT_OF_MEMORY), "exhausted", "finished")
            f.start("finished")
            f.do(f"ret {status}")
        else:
            f.do("ret i32 0")
        if on_heap or self.may_unwind:
            f.start("exhausted")
            error = f.emit(POINTER, "load ptr, ptr @PyExc_MemoryError")
            f.do(f"call ptr (ptr, ptr, ...) @PyErr_Format({error}, ptr @exhausted, i64 {size})")
            f.do(f"ret i32 {OUT_OF_MEMORY}")
        return f"define i32 @{runtime.ENTRY}(ptr %table) nounwind {{\n{f.text()}\n}}"


class _PlanEmitter(StatementEmitter):
    """Adds the statements that launch work to those of scalar code."""

    def __init__(self, frame: _Frame) -> None:
        super().__init__(frame)
        self._frame, self._module = frame, frame.module

    def statement(self, statement: Statement) -> None:
        match statement:
            case Lanes() | For() | While() if self._is_worth_outlining(statement):
                self._outline(statement)
            case Lanes():
                emit_lanes(self, statement, self._module.lane_plan(statement))
            case Parallel():
                self._parallel(statement)
            case Call():
                self._call(statement)
            case _:
                super().statement(statement)

    def _is_worth_outlining(self, loop: Lanes | For | While) -> bool:
        summary = self.summaries.of(loop)
        return (
            isinstance(self._frame, _EntryFrame)
            and (self._module.is_large or self.summaries.seems_repeated(loop.body))
            and summary.work >= _LEAST_OUTLINED_WORK
            and summary.loops <= _MOST_INLINE_LOOPS
            and not (summary.assigned or summary.read)
        )

    def _define(self, inner: _Frame, block: Block, polls_first: bool = False) -> tuple[str, Operand]:
        """Emits a function and fills its table. Returns its name and the table."""
        inner.emit(block, _PlanEmitter(inner), polls_first)
        inner.function.do(f"br label %{_UNWIND}\n{_UNWIND}:\nret void")
        table = self.f.slot("table", 8 << len(inner.slots).bit_length())
        for key, slot in inner.slots.items():
            if key is None:
                item = self._frame.record()
            else:
                item = self.scalar(key) if isinstance(key, Value) else self._frame.pointer(key)
            self.f.store(item, self.f.offset(table, I8, 8 * slot))
        return self._module.subroutines.name("void", (_TABLE, _INDEX, _SCRATCH), inner.function), table

    def _follow(self, inner: _Frame) -> None:
        if inner.may_unwind:
            self._frame.unwind_on(self.f.load(I32, self._frame.record()))

    def _outline(self, loop: Statement) -> None:
        inner = _Frame(self._module, MemoryPlan({}, 0), in_task=False)
        name, table = self._define(inner, [loop])
        self.f.do(f"call void {name}({table}, i64 poison, ptr poison)")
        self._follow(inner)

    def _parallel(self, loop: Parallel) -> None:
        inner = _Frame(self._module, self._module.memory_plan(loop.body, in_task=True), in_task=True)
        inner.counters[loop.index] = _INDEX
        inner.values[loop.index] = inner.function.cast("trunc", _INDEX, scalar_type(loop.index.dtype))
        name, table = self._define(inner, loop.body, self.summaries.of(loop).work > LONGEST_UNPOLLED_WORK)
        size = min(inner.memory.size, _BEYOND_ANY_MEMORY)
        arguments = f"ptr {name}, {table}, i64 {loop.count}, i64 {size}, {self._frame.record()}"
        self._frame.unwind_on(self.f.emit(I32, f"call i32 @gradix_launch({arguments})"))

    def _call(self, call: Call) -> None:
        name, routine = self._module.routine(call, self._frame.in_task)
        views = [self.element_pointer(view.buffer, view.start) for view in call.operands + call.results]
        if routine.is_interruptible:
            self.f.store(self._frame.record(), self._frame.pointer(call))
        self.f.do(f"call void @{name}({', '.join(map(str, [self._frame.pointer(call), *views]))})")
        if routine.is_interruptible:
            self._frame.unwind_on(self.f.load(I32, self._frame.record()))
        if routine.reports_status:
            self._frame.unwind_on(self.f.load(I32, self._frame.pointer(call)))
        if "gradix_parallel" in routine.definitions:
            self._frame.unwind_on(self.f.emit(I32, "call i32 @gradix_parallel_status()"))
        if self._module.releases_gil:  # A routine may take far longer than its size suggests.
            self._frame.poll()
