"""Generators of library routines, each imported when a kernel first calls it."""

from __future__ import annotations

import importlib

from gradix_cpu.routines.interface import RoutineGenerator

_MODULES = {
    "matmul": "matmul",
    "conv": "conv",
    "conv_input_grad": "conv",
    "conv_kernel_grad": "conv",
    "argsort": "sort",
}


def generator(routine: str) -> RoutineGenerator:
    """The generator of the routine that a `Call` names; all that are not listed are LAPACK's."""
    generate: RoutineGenerator = importlib.import_module(f"{__name__}.{_MODULES.get(routine, 'lapack')}").generate
    return generate


def is_routine_symbol(name: str) -> bool:
    """Whether an external symbol needs `resolve_symbol`."""
    return name.startswith("lapack_")


def resolve_symbol(name: str) -> int:
    """The address of an external function that a routine declares."""
    if not is_routine_symbol(name):
        raise LookupError(f"No library routine provides the symbol {name!r}.")
    from gradix_cpu.routines.lapack import symbol_address

    return symbol_address(name)
