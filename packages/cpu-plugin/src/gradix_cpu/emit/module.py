"""Emits a whole kernel: its entry, its tasks and the library routines that it calls."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import partial

from gradix.backend import (
    Block,
    Call,
    For,
    Kernel,
    Lanes,
    MemoryPlan,
    Parallel,
    Statement,
    Value,
    While,
    dataclass,
    plan_memory,
    walk,
)
from gradix_cpu import routines, runtime
from gradix_cpu.emit.frame import Subroutines
from gradix_cpu.emit.function import I1, I8, I32, I64, METADATA, POINTER, Operand, scalar_type
from gradix_cpu.emit.lanes import emit_lanes
from gradix_cpu.emit.pieces import emit_in_pieces, is_long
from gradix_cpu.emit.statements import LONGEST_UNPOLLED_WORK, StatementEmitter
from gradix_cpu.emit.summary import Summaries, call_work
from gradix_cpu.emit.table_frame import SCRATCH, TABLE, UNWIND, TableFrame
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
_HUGE_LOOP = 20_000  # In statements.
_LEAST_OUTLINED_WORK = 128
_LEAST_INTERRUPTIBLE_WORK = LONGEST_UNPOLLED_WORK >> 3  # The work of a routine is only a guess.

_PYTHON_DECLARATIONS = (
    "declare ptr @PyEval_SaveThread()",
    "declare void @PyEval_RestoreThread(ptr)",
    "declare ptr @PyErr_Format(ptr, ptr, ...)",
    "@PyExc_MemoryError = external global ptr",
    '@exhausted = private constant [65 x i8] c"Unable to allocate working memory of %lld bytes or more for jit.\\00"',
)
_INDEX = Operand(I64, "%index")


@dataclass(frozen=True)
class Module:
    """LLVM IR that defines `i32 runtime.ENTRY(ptr table)`; see `CpuExecutable.entry`."""

    ir: str
    imports: tuple[str, ...]  # The symbols to be found in the runtime or by `routines.resolve_symbol`.
    has_huge_loop: bool  # Lanes are not cut into pieces.


def emit_module(kernel: Kernel, target: Target) -> Module:
    module = _ModuleEmitter(kernel, target)
    entry = _EntryFrame(module, kernel).definition()
    code = "\n".join([entry, *module.subroutines.definitions(), *module.definitions.values()])
    called = set(re.findall(r'@"?(gradix_\w+)', code))
    used = [name for name in runtime.DECLARATIONS if name in called]
    declarations = dict.fromkeys([*(runtime.DECLARATIONS[name] for name in used), *module.declarations])
    external = filter(routines.is_routine_symbol, re.findall(r"@([\w.]+)", "\n".join(module.declarations)))
    return Module("\n".join([*declarations, code, METADATA]), (*used, *external), module.has_huge_loop)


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

    @property
    def has_huge_loop(self) -> bool:
        return any(self.summaries.of(loop).size > _HUGE_LOOP for loop in self._lane_plans)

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


class _EntryFrame(TableFrame):
    def __init__(self, module: _ModuleEmitter, kernel: Kernel) -> None:
        super().__init__(module, module.memory_plan(kernel.body, in_task=False), in_task=False)
        self._module, self._body, self.outlines_loops = module, kernel.body, True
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
        else:
            self.scratch = f.slot("arena", size) if size else Operand(POINTER, "poison")
        thread = f.emit(POINTER, "call ptr @PyEval_SaveThread()") if self._module.releases_gil else None
        opening = f.gap()
        _PlanEmitter(self._module, self).function_body(self._body)
        f.jump(UNWIND)
        f.start(UNWIND)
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

    def __init__(self, module: _ModuleEmitter, frame: TableFrame) -> None:
        super().__init__(frame)
        self._module, self._frame = module, frame

    def function_body(self, block: Block, polls_first: bool = False) -> None:
        self._frame.refresh()
        if polls_first:
            self._frame.poll()
        if is_long(block, self.summaries):
            self.block(block)
        else:
            self._frame.emit(block, self)

    def block(self, block: Block) -> None:
        if is_long(block, self.summaries):
            emit_in_pieces(block, self._frame, self, partial(_PlanEmitter, self._module))
        else:
            super().block(block)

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
            self._frame.outlines_loops
            and (self._module.is_large or self.summaries.seems_repeated(loop.body))
            and summary.work >= _LEAST_OUTLINED_WORK
            and summary.loops <= _MOST_INLINE_LOOPS
            and not (summary.assigned or summary.read)
        )

    def _define(self, inner: TableFrame, block: Block, polls_first: bool = False) -> tuple[str, Operand]:
        """Emits a function and fills its table. Returns its name and the table."""
        _PlanEmitter(self._module, inner).function_body(block, polls_first)
        table = self.f.slot("table", 8 << len(inner.slots).bit_length())
        for key, slot in inner.slots.items():
            if key is None:
                item = self._frame.record()
            else:
                item = self.scalar(key) if isinstance(key, Value) else self._frame.pointer(key)
            self.f.store(item, self.f.offset(table, I8, 8 * slot))
        return inner.finish((TABLE, _INDEX, SCRATCH)), table

    def _outline(self, loop: Statement) -> None:
        inner = TableFrame(self._module, MemoryPlan({}, 0), in_task=False)
        name, table = self._define(inner, [loop])
        self.f.do(f"call void {name}({table}, i64 poison, ptr poison)")
        self._frame.follow(inner)

    def _parallel(self, loop: Parallel) -> None:
        inner = TableFrame(self._module, self._module.memory_plan(loop.body, in_task=True), in_task=True)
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
