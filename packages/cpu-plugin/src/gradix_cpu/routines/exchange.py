"""The `exchange` routine: hands the addresses of its operand and its result to the job, which moves the rows."""

from __future__ import annotations

import ctypes
import functools
import pickle

from gradix.backend import Call, Route, current_job
from gradix_cpu.routines.callback import python_call
from gradix_cpu.routines.interface import Routine, RoutineContext


def _run(route: Route, table: int) -> None:
    current_job().exchange(route, *(ctypes.c_uint64 * 2).from_address(table))


@functools.cache  # Which also keeps the object alive.
def _named(symbol: str) -> object:
    text = symbol.removeprefix("exchange_")
    return _run if text == "run" else pickle.loads(bytes.fromhex(text))


def symbol_address(name: str) -> int:
    """The function, or the route that the name spells out."""
    return id(_named(name))


def generate(call: Call, context: RoutineContext) -> Routine:
    """Python's objects are symbols that are resolved on loading, so the code can be kept on disk."""
    symbols = "@exchange_run", f"@exchange_{pickle.dumps(call.parameters['route']).hex()}"
    return python_call(call, context, *symbols, [f"{symbol} = external global i8" for symbol in symbols])
