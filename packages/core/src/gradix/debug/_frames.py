"""The user's Python frames at a breakpoint, whose traced variables get their values when the program runs."""

from __future__ import annotations

import contextlib
import itertools
import sys
import traceback
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

from gradix._base.pytree import PyTreeDef, tree_flatten
from gradix._base.source import is_internal
from gradix._tracing.array import Array
from gradix._tracing.cells import Mutable
from gradix._tracing.core import Trace, Tracer, state
from gradix._tracing.staging import StagingTrace
from gradix._transforms.flags import merge, partition, present
from gradix._transforms.jvp import JVPTracer


class Frame(NamedTuple):
    filename: str
    line: int
    function: str
    globals: dict[str, Any]
    locals: dict[str, Any]


class _Pending(NamedTuple):
    """A pytree that lacks its traced leaves."""

    tree: PyTreeDef
    is_traced: list[bool]
    others: list[Any]

    def filled(self, values: Iterator[Array]) -> Any:
        leaves = merge(self.is_traced, self.others, values)
        try:
            return self.tree.unflatten(leaves)
        except Exception:  # A user's node may refuse to be rebuilt here.
            return leaves


class Snapshot:
    """The frames that are running now, innermost first, and the traced arrays that their variables hold."""

    def __init__(self, only_users: bool, limit: int | None) -> None:
        self._traced: list[Array] = []
        running = itertools.dropwhile(lambda item: is_internal(item[0].f_code), traceback.walk_stack(sys._getframe()))
        shown = (item for item in running if not (only_users and is_internal(item[0].f_code)))
        self._frames = [self._capture(*item, not depth) for depth, item in enumerate(itertools.islice(shown, limit))]

    def take_traced(self) -> list[Array]:
        """Once only, since compiled code keeps the snapshot and must not keep tracers."""
        traced, self._traced = self._traced, []
        return traced

    def frames(self, values: Sequence[Array]) -> list[Frame]:
        """With these values for the traced arrays."""
        supply = iter(values)

        def filled(variables: dict[str, Any]) -> dict[str, Any]:
            return {name: x.filled(supply) if type(x) is _Pending else x for name, x in variables.items()}

        return [frame._replace(locals=filled(frame.locals)) for frame in self._frames]

    def _capture(self, frame: FrameType, line: int, is_innermost: bool) -> Frame:
        variables = {name: self._without_tracers(value, is_innermost) for name, value in list(frame.f_locals.items())}
        return Frame(frame.f_code.co_filename, line, frame.f_code.co_name, frame.f_globals, variables)

    def _without_tracers(self, value: Any, reads_references: bool) -> Any:
        with contextlib.suppress(Exception):  # Not every value is a pytree: a list may hold itself.
            leaves, tree = tree_flatten(value)
            if reads_references:  # Those of outer frames may be the same ones, which a function must not reach twice.
                leaves = [leaf.load() if isinstance(leaf, Mutable) else leaf for leaf in leaves]
            if any(isinstance(leaf, Tracer) for leaf in leaves):
                readable = list(map(_readable, leaves))
                is_traced = [isinstance(x, Array) for x in readable]
                others, traced = partition(leaves, is_traced)[0], present(readable)
                self._traced += traced
                return _Pending(tree, is_traced, others)
        return value


def _readable(leaf: Any) -> Array | None:
    """A traced leaf as the code being traced can read it, if it can, without depending on its derivative."""
    if not isinstance(leaf, Tracer):
        return None
    x: Array = leaf
    while isinstance(x, JVPTracer):
        x = x.primal
    if not isinstance(x, Tracer):
        return x
    trace: Trace = state.trace
    while trace is not x.owner:
        if _is_closed(trace) or trace.parent is trace:
            return x if isinstance(trace, StagingTrace) and id(x) in trace.captured else None
        trace = trace.parent
    return x


def _is_closed(trace: Trace) -> bool:
    """Whether it stages a function with rules of its own, or one of those rules. Neither may capture more values."""
    info = trace.debug_info
    return type(trace) is StagingTrace and (not info or info.transformation.startswith(("custom_", "the primitive")))
