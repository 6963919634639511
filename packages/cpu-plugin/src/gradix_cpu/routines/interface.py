"""The contract between the kernel emitter and the generators of library routines."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from gradix.backend import dataclass

if TYPE_CHECKING:
    from gradix.backend import Call

# The runtime defines these, and the emitter declares them in every module.
#
# gradix_parallel(task, context, count, scratch_bytes) calls
#   void task(ptr context, i64 index, ptr scratch)
# once for each index, on any workers, and waits. `scratch` is private to the running task and
# aligned to 64 bytes. When the pool is busy, the calling thread runs every task.
RUNTIME_DECLARATIONS = "declare void @gradix_parallel(ptr, ptr, i64, i64)"


@dataclass(frozen=True)
class RoutineContext:
    name: str  # Of the entry function, and the prefix of every other symbol that the routine defines.
    vector_bytes: int
    vector_registers: int
    has_fma: bool
    may_fork: bool  # False inside a task, where the routine runs on its own thread alone.
    # If so, `scratch` starts with a pointer to the call record, and the routine returns early once that has a status.
    is_interruptible: bool = False


@dataclass(frozen=True)
class Routine:
    """LLVM IR for `void @name(ptr scratch, ptr operand..., ptr result...)`.

    Each pointer is the start of its view, aligned only to its element. `scratch` has
    `scratch_bytes` bytes and is aligned to 64.
    """

    definitions: str
    scratch_bytes: int = 0
    # Lines such as `declare ...`; the emitter removes repeats. An external symbol is either in
    # libc or libm, or is resolved on loading by `gradix_cpu.routines.resolve_symbol`.
    declarations: tuple[str, ...] = ()
    # Definitions that depend on nothing but their names, such as a micro-kernel that many shapes
    # use, as (name, IR) pairs; a module holds each once.
    shared: tuple[tuple[str, str], ...] = ()
    reports_status: bool = False  # Whether it leaves the runtime's status, an `i32`, at the start of `scratch`.
    is_interruptible: bool = False  # See `RoutineContext`.


RoutineGenerator = Callable[["Call", RoutineContext], Routine]


def panel_bytes(vector_bytes: int, vector_registers: int) -> int:
    """The width of a product's standard tile."""
    return vector_bytes * (vector_registers // 8)
