"""Compiles one library routine by itself and runs it on NumPy arrays."""

import ctypes
import re

import numpy as np

from gradix.backend import Address, Buffer, Call, View
from gradix_cpu import llvm, routines, runtime
from gradix_cpu.routines.interface import RUNTIME_DECLARATIONS, RoutineContext
from gradix_cpu.target import TARGET_NAMES, host_target, named_target

# Wide vectors are legal anywhere, so the host can run the code that is generated for every target.
TARGETS = [name for name in TARGET_NAMES if name != "aarch64-macos"]
GUARD = 0xA5


def generate(name, operands, results, parameters=None, *, target=None, may_fork=True):
    """The routine and the IR of a module that holds it."""

    def view(x):
        return View(Buffer(x.dtype, x.size), Address((), 0), x.shape, tuple(s // x.itemsize for s in x.strides))

    machine = named_target(target) if target else host_target()
    context = RoutineContext("routine", machine.vector_bytes, machine.vector_registers, machine.has_fma, may_fork)
    call = Call(name, parameters or {}, tuple(map(view, operands)), tuple(map(view, results)))
    routine = routines.generator(name)(call, context)
    parts = [
        RUNTIME_DECLARATIONS,
        *dict.fromkeys(routine.declarations),
        *dict(routine.shared).values(),
        routine.definitions,
    ]
    return routine, "\n".join(parts)


def bind(name, operands, results, parameters=None, *, target=None, may_fork=True):
    """A function that runs the routine on these arrays, and the guard bytes that follow its scratch."""
    routine, ir = generate(name, operands, results, parameters, target=target, may_fork=may_fork)
    machine = named_target(target) if target else host_target()
    code = llvm.compile_object(ir, machine)
    if not machine.runs_here:
        code = llvm.compile_object(ir, host_target())
    external = {
        name: routines.resolve_symbol(name) for name in re.findall(r"@(\w+)", ir) if routines.is_routine_symbol(name)
    }
    library = llvm.Library(code, ["routine"], {**runtime.symbols(), **external})
    memory = np.full(routine.scratch_bytes + 1024, GUARD, np.uint8)
    scratch = memory[-memory.ctypes.data % 64 :]
    scratch[: routine.scratch_bytes] = 0xFF  # NaN, so that reading what was never written shows.
    pointers = [x.ctypes.data for x in (scratch, *operands, *results)]
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(pointers))(library["routine"])
    function.keeps_alive = library, memory
    return lambda: function(*pointers), scratch[routine.scratch_bytes :]


def run(*args, **kwargs):
    function, guard = bind(*args, **kwargs)
    function()
    assert (guard == GUARD).all()
