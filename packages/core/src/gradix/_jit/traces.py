"""Tracing, once for each function and signature."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from gradix._base.config import config
from gradix._base.pytree import PyTreeDef
from gradix._ir.debug_info import DebugInfo
from gradix._ir.types import ArrayType
from gradix._jit import cache_misses
from gradix._jit.arguments import with_static_values
from gradix._jit.dispatch import TreeCall
from gradix._jit.static_leaves import with_static_results
from gradix._tracing.array import Array
from gradix._tracing.cells import Cell, RefType
from gradix._tracing.staging import Staged, discharged, stage_call
from gradix._transforms.batching import named_axes

SIGNATURES_KEPT = 2048  # For one function.


class Trace:
    """What one tracing of a function gave. Outer tracers that the function closed over are held weakly."""

    def __init__(self, staged: Staged, in_tree: PyTreeDef, avals: Sequence[ArrayType]) -> None:
        self.program, self.written = discharged(staged.program, staged.updates)
        self.in_tree, self.out_tree, self.avals = in_tree, staged.out_tree, avals
        self.captures_tracers = not {Cell}.issuperset(map(type, staged.captured))
        self.is_stateful = Cell in map(type, staged.captured) or RefType in map(type, avals)
        self.calls: dict[Hashable, TreeCall] = {}  # By the options of `jit` and where the arguments are committed.
        self._captured = [weakref.ref(tracer) for tracer in staged.captured]

    def captured(self) -> list[Array] | None:
        """The program's first inputs, or None if the transformation that they belong to has ended."""
        tracers: list[Any] = [reference() for reference in self._captured]
        return None if any(tracer is None or tracer.owner.finished for tracer in tracers) else tracers


class Traces:
    """The traces of one function, which it does not keep alive."""

    def __init__(self) -> None:
        self._by_signature: dict[tuple[Any, ...], Trace] = {}

    def get(
        self, function: Callable[..., Any], in_tree: PyTreeDef, avals: Sequence[ArrayType], arrays_only: bool = False
    ) -> tuple[Trace, list[Array]]:
        """The trace for arguments of this structure and these types, with the tracers that it captured."""
        signature = in_tree, tuple(avals), config.tracing_key(), named_axes(), arrays_only
        trace = self._by_signature.get(signature)
        if trace is not None and (captured := trace.captured()) is not None:
            return trace, captured
        traced = with_static_values(with_static_results(function) if arrays_only else function)
        info = DebugInfo.of("jit", function, in_tree)
        if config.explain_cache_misses:
            cache_misses.explain(info, signature, list(self._by_signature))
        staged = stage_call(traced, avals, info, stateful=True)
        trace = self._by_signature[signature] = Trace(staged, in_tree, avals)
        if len(self._by_signature) > SIGNATURES_KEPT:
            with contextlib.suppress(KeyError, RuntimeError, StopIteration):  # Another thread was quicker.
                del self._by_signature[next(iter(self._by_signature))]
        return trace, staged.captured

    def clear(self) -> None:
        self._by_signature.clear()

    def __len__(self) -> int:
        return len(self._by_signature)


# By identity, because callable objects that are equal need not behave alike.
_of_function: dict[int, tuple[weakref.ref[Any], Traces]] = {}


def traces_of(function: Callable[..., Any]) -> Traces:
    """The cache that all wrappers of a function share."""
    key, table = id(function), _of_function
    if key not in table:
        try:
            table.setdefault(key, (weakref.ref(function, lambda _: table.pop(key, None)), Traces()))
        except TypeError:  # Nothing would tell us when it dies.
            return Traces()
    return table[key][1]


def clear() -> None:
    for _, traces in list(_of_function.values()):
        traces.clear()
