"""The `callback` routine: takes the GIL and calls a Python function, whose exception ends the kernel."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradix.backend import Call, storage
from gradix_cpu.routines.builder import BYTES, I8, I32, I64, RoutineBuilder
from gradix_cpu.routines.interface import Routine, RoutineContext
from gradix_cpu.runtime.signals import INTERRUPTED

_DECLARATIONS = [
    "declare i32 @PyGILState_Ensure()",
    "declare void @PyGILState_Release(i32)",
    "declare ptr @PyObject_CallFunction(ptr, ptr, ...)",
    "declare void @Py_DecRef(ptr)",
    '@callback_format = private constant [3 x i8] c"On\\00"',
]


def _invoke(host: Any, table: int) -> None:
    operands = [np.empty(aval.shape, storage(aval.dtype)) for aval in host.operand_types]
    addresses = (ctypes.c_uint64 * (len(operands) + len(host.result_types))).from_address(table)
    for operand, address in zip(operands, addresses):
        ctypes.memmove(operand.ctypes.data, address, operand.nbytes)
    for result, address in zip(host(*operands), addresses[len(operands) :], strict=True):
        ctypes.memmove(address, result.ctypes.data, result.nbytes)


def generate(call: Call, context: RoutineContext) -> Routine:
    """The code holds the addresses of Python objects. Core keeps such code off the disk, and the function alive."""
    invoke, host = (f"inttoptr (i64 {id(item)} to ptr)" for item in (_invoke, call.parameters["host"]))
    return python_call(call, context, invoke, host)


def python_call(call: Call, context: RoutineContext, function: str, first: str, symbols: Sequence[str] = ()) -> Routine:
    """Calls `function(first, table)`, where the table has the addresses of the operands and the results."""
    context = replace(context, is_interruptible=False)  # Python sees to its own signals.
    builder = RoutineBuilder(context, [I8] * len(call.operands + call.results))
    builder.declarations += [*_DECLARATIONS, *symbols]
    f, status = builder.entry, builder.scratch.take(I32, 1)
    table = f.stack(I64, len(builder.arguments) or 1)
    for slot, pointer in enumerate(builder.arguments):
        f.store(table + slot, pointer)
    arguments = f"ptr {function}, ptr @callback_format, ptr {first}, {f.convert('ptrtoint', table, I64)}"
    gil = f.emit(I32, "call i32 @PyGILState_Ensure()")
    result = f.emit(BYTES, f"call ptr (ptr, ptr, ...) @PyObject_CallFunction({arguments})")
    f.store(status, f.select(f.compare("eq", f.convert("ptrtoint", result, I64), 0), f.literal(I32, INTERRUPTED), 0))
    f.call("Py_DecRef", result)
    f.call("PyGILState_Release", gil)
    return builder.finish(reports_status=True)
