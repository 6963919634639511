"""Finding traced values that outlive their transformation."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

from gradix._ir.program import Operation
from gradix._tracing.core import Tracer


def _held_by(roots: list[Any]) -> set[int]:
    """The identities of all that the roots refer to, other than by way of global names."""
    seen, pending = set(), list(roots)
    while pending:
        item = pending.pop()
        if id(item) not in seen and not issubclass(type(item), (type, ModuleType, FrameType)):
            seen.add(id(item))
            pending += (item.__closure__, item.__defaults__) if type(item) is FunctionType else gc.get_referents(item)
    return seen


def _stale_tracers() -> tuple[dict[int, Tracer], list[Operation]]:
    """The living tracers whose transformation has ended, and all living operations."""
    gc.collect()
    everything = gc.get_objects()
    tracers = {id(x): x for x in everything if issubclass(type(x), Tracer) and x.owner.finished}
    return tracers, [x for x in everything if issubclass(type(x), Operation)]


@contextlib.contextmanager
def checking_leaks(new_val: bool = True) -> Iterator[None]:
    """Raises `UnexpectedTracerError` at the end of a block if a value traced in it is still held, used or not."""
    if not new_val:
        yield
        return
    before, _ = _stale_tracers()
    yield
    after, operations = _stale_tracers()
    # A custom derivative is traced only when it is needed, so its rule may rightly hold tracers until then.
    excused = before.keys() | _held_by(operations) if after else set()
    for key, tracer in after.items():
        if key not in excused:
            tracer.raise_leaked()
