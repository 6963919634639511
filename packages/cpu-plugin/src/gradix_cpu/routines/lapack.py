"""Routines that call the BLAS and LAPACK behind SciPy. Those are column-major, so they see our matrices transposed."""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gradix.backend import Call
from gradix_cpu.routines.builder import I8, I32, I64, Function, Index, PointerTo, RoutineBuilder, Type, Value, ceil_div
from gradix_cpu.routines.interface import Routine, RoutineContext

_TASK_FLOPS = 1 << 20
_MIN_TASK_COLUMNS = 64
_TILE = 16
# A lock, the number of calls under way, and OpenBLAS's own number of threads from before the first.
_THREAD_STATE = (ctypes.c_int32 * 3)()
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def symbol_address(symbol: str) -> int:
    """For `lapack_<name>`, where the name is that of a BLAS or LAPACK function, or one of the thread controls."""
    name = symbol.removeprefix("lapack_")
    if name == "thread_state":
        return ctypes.addressof(_THREAD_STATE)
    blas, lapack = (importlib.import_module(f"scipy.linalg.cython_{library}") for library in ("blas", "lapack"))
    if name.endswith("_num_threads"):
        library = ctypes.CDLL(blas.__file__)
        found = (getattr(library, f"{prefix}openblas_{name}", None) for prefix in ("scipy_", ""))
        # Other libraries are left as they are; `abs` has the same signature and no effect.
        return ctypes.cast(next(filter(None, found), ctypes.CDLL(None).abs), ctypes.c_void_p).value or 0
    capsule = (blas.__pyx_capi__ | lapack.__pyx_capi__)[name]
    return _capsule_pointer(capsule, _capsule_name(capsule))


class _Lapack:
    """A routine under construction. A complex number is a pair of `real`s."""

    def __init__(self, call: Call, context: RoutineContext) -> None:
        first = call.operands[0]
        self.real, self.parts = Type.of(first.buffer.dtype), len(first.shape) - 1
        self.prefix = {(4, 1): "s", (8, 1): "d", (4, 2): "c", (8, 2): "z"}[self.real.itemsize, self.parts]
        self.builder = RoutineBuilder(context, [Type.of(view.buffer.dtype) for view in (*call.operands, *call.results)])

    def invoke(self, f: Function, name: str, *arguments: Index | str) -> None:
        """Calls a Fortran function, which takes integers and letters by reference."""

        def reference(argument: Index | str) -> Value:
            if isinstance(argument, Value) and isinstance(argument.type, PointerTo):
                return argument
            cell = f.stack(I8 if isinstance(argument, str) else I32, 1)
            number = f.value(ord(argument) if isinstance(argument, str) else argument)
            f.store(cell, f.convert("trunc", number, cell.type.element))
            return cell

        symbol = f"lapack_{self.prefix}{name}"
        self.builder.declarations.append(f"declare void @{symbol}({', '.join(['ptr'] * len(arguments))})")
        f.call(symbol, *map(reference, arguments))

    def number(self, f: Function, value: float) -> Value:
        return f.literal(self.real, f"0x{np.float64(value).view(np.uint64):016X}")

    @contextmanager
    def single_threaded(self) -> Iterator[None]:
        """OpenBLAS's threads would compete with the pool's, and make results depend on their number."""
        self.builder.declarations += [
            "@lapack_thread_state = external global i32",
            "declare i32 @lapack_get_num_threads(i32)",
            "declare void @lapack_set_num_threads(i32)",
        ]
        count = self.builder.share("count_lapack_calls", [I32], _count_calls)
        f = self.builder.entry
        f.call(count, f.literal(I32, 1))
        yield
        f.call(count, f.literal(I32, -1))

    def transposed_copy(self, target: Value, source: Value, rows: int, columns: int) -> None:
        f = self.builder.entry
        with f.range(0, rows, _TILE) as top, f.range(0, columns) as j, f.range(top, f.min(top + _TILE, rows)) as i:
            entry = f.load(source + (i * columns + j) * self.parts, self.parts)
            f.store(target + (j * rows + i) * self.parts, entry)


def _count_calls(f: Function) -> None:
    """Holds OpenBLAS to one thread from the first call that begins until the last one ends."""
    (change,), state = f.parameters, f.literal(PointerTo(I32), "@lapack_thread_state")
    with f.spin_lock(state):
        before = f.load(state + 1)
        f.store(state + 1, before + change)
        with f.when(f.compare("eq", before, 0)):
            f.store(state + 2, f.emit(I32, "call i32 @lapack_get_num_threads(i32 0)"))
            f.call("lapack_set_num_threads", f.literal(I32, 1))
        with f.when(f.compare("eq", before + change, 0)):
            f.call("lapack_set_num_threads", f.load(state + 2))


def _cholesky(lapack: _Lapack, call: Call) -> None:
    f, (source, factor), n, parts = (
        lapack.builder.entry,
        lapack.builder.arguments,
        call.operands[0].shape[0],
        lapack.parts,
    )
    # The lower variant is the faster one, and worth two transpositions.
    work, status = lapack.builder.scratch.take(lapack.real, n * n * parts), f.stack(I32, 1)
    lapack.transposed_copy(work, source, n, n)
    lapack.invoke(f, "potrf", "L", n, work, n, status)
    lapack.transposed_copy(factor, work, n, n)
    last = f.load(factor + (n * n - 1) * parts)
    is_nan = f.emit(Type("i1", 1), f"fcmp uno {last}, {last.name}")  # Not every library reports NaN as a failure.
    with f.when(f.binary("or", f.compare("ne", f.load(status), 0), is_nan)), f.range(0, n * n * parts) as i:
        f.store(factor + i, lapack.number(f, np.nan))
    with f.range(0, n) as row:
        f.clear(factor + (row * n + row + 1) * parts, (n - 1 - row) * parts)


def _lu(lapack: _Lapack, call: Call) -> None:
    builder, (m, n) = lapack.builder, call.operands[0].shape[:2]
    f, (source, factors, order) = builder.entry, builder.arguments
    work, pivots = builder.scratch.take(lapack.real, m * n * lapack.parts), builder.scratch.take(I32, min(m, n))
    lapack.transposed_copy(work, source, m, n)
    lapack.invoke(f, "getrf", m, n, work, m, pivots, f.stack(I32, 1))
    lapack.transposed_copy(factors, work, n, m)
    with f.range(0, m) as row:
        f.store(order + row, f.convert("trunc", f.value(row), I32))
    with f.range(0, min(m, n)) as row:
        here, there = order + row, order + f.min(f.convert("zext", f.load(pivots + row), I64) - 1, m - 1)
        first, second = f.load(here), f.load(there)
        f.store(here, second)
        f.store(there, first)


def _triangular_solve(lapack: _Lapack, call: Call) -> None:
    """Solves xᵀ aᵀ = bᵀ from the right. The columns of b are independent, so tasks share them out."""
    builder, (n, columns), options = lapack.builder, call.operands[1].shape[:2], call.parameters
    flags = (
        "U" if options["lower"] else "L",
        "T" if options["transposed"] else "N",
        "U" if options["unit_diagonal"] else "N",
    )
    tasks = max(min(n * n * columns // _TASK_FLOPS, columns // _MIN_TASK_COLUMNS), 1)
    width = ceil_div(columns, 1 << (tasks.bit_length() - 1))
    with builder.tasks(ceil_div(columns, width), builder.arguments) as task:
        f, (a, b, x), start = task.function, task.captured, task.index * width
        count, one = f.piece(start, width, columns), f.stack(lapack.real, 2)
        f.store(one, lapack.number(f, 1))
        f.store(one + 1, lapack.number(f, 0))
        with f.range(0, n) as row:
            offset = (row * columns + start) * lapack.parts
            f.copy(x + offset, b + offset, count * lapack.parts)
        if columns == 1:
            lapack.invoke(f, "trsv", flags[0], "N" if options["transposed"] else "T", flags[2], n, a, n, x, 1)
        else:
            lapack.invoke(f, "trsm", "R", *flags, count, n, one, a, n, x + start * lapack.parts, columns)


def generate(call: Call, context: RoutineContext) -> Routine:
    lapack = _Lapack(call, context)
    with lapack.single_threaded():
        {"cholesky": _cholesky, "lu": _lu, "triangular_solve": _triangular_solve}[call.routine](lapack, call)
    return lapack.builder.finish()
