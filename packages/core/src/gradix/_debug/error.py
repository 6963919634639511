"""The outcome of a program's checks, as a value."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradix._base.dtypes import INT32
from gradix._base.source import located
from gradix._base.tree_nodes import register_pytree_node
from gradix._debug.assertions import Assertion, ErrorCategory, JaxRuntimeError
from gradix._ir.types import ArrayType
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._primitives.indexing import ROWS, Gather
from gradix._primitives.reduction import Reduce
from gradix._tracing.array import Array, scalar
from gradix._tracing.core import EagerTrace, state

Slot: TypeAlias = tuple[ArrayType, int]  # The how-manyth value of its type in a message. Checks share slots.


class Site(NamedTuple):
    """One check, and where the values for its message are kept."""

    assertion: Assertion
    slots: tuple[Slot, ...]


@dataclass(frozen=True)
class Layout:
    """The static part of an `Error`."""

    sites: tuple[Site, ...] = ()
    slots: tuple[Slot, ...] = ()

    @classmethod
    def joined(cls, layouts: Sequence[Layout]) -> Layout:
        slots = dict.fromkeys([slot for layout in layouts for slot in layout.slots])
        return cls(tuple([site for layout in layouts for site in layout.sites]), tuple(slots))

    def at(self, source: str) -> Layout:
        """With every check put down to one line."""
        return replace(self, sites=tuple([Site(replace(a, source=source), slots) for a, slots in self.sites]))

    def passed(self) -> list[Array]:
        """The leaves of an error in which nothing has failed."""
        return [scalar(0, INT32), *[shape.zeros(aval) for aval, _ in self.slots]] if self.sites else []


class Error:
    """The first check that failed, if any did. It is a pytree, so it passes through every transformation.

    Its leaves are the number of that check, counted from 1, and the values for its message. With no checks it has none.
    """

    def __init__(self, layout: Layout = Layout(), leaves: Iterable[Any] = ()) -> None:
        self._layout, self._leaves = layout, list(leaves)

    def get(self) -> str | None:
        """The message, or None if every check passed. From a batch, it has a line for each example that failed."""
        exception = self.get_exception()
        return None if exception is None else str(exception)

    def get_exception(self) -> ErrorCategory | None:
        """The message as an exception of the check's category, with a note of the line that failed."""
        if not self._leaves:
            return None
        codes, *values = [
            x.known_value("`Error.get()`") if isinstance(x, Array) else np.asarray(x) for x in self._leaves
        ]
        stored, lines, failed = dict(zip(self._layout.slots, values, strict=True)), [], []
        for example in np.argwhere(codes).tolist():
            assertion, slots = self._layout.sites[codes[*example] - 1]
            place = f"at mapped index {', '.join(map(str, example))}: " if example else ""
            lines.append(place + assertion.text([np.asarray(stored[slot][tuple(example)]) for slot in slots]))
            failed.append(assertion)
        if not failed:
            return None
        exception = failed[0].category("\n".join(lines))
        exception.add_note(f"The check is at {failed[0].source}.")
        return exception

    def throw(self) -> None:
        """Raises `JaxRuntimeError` if a check failed. See `check_error`."""
        check_error(self)

    def __repr__(self) -> str:
        try:
            return f"Error({self.get()})"
        except (TypeError, ValueError, IndexError):  # The leaves are traced, or are not those that it was made with.
            return f"Error({self._leaves})"


register_pytree_node(Error, lambda error: (error._leaves, error._layout), Error)


def check_error(error: Error) -> None:
    """Raises `JaxRuntimeError` if a check failed. Under a transformation, it acts as those checks would."""
    if not isinstance(error, Error):
        raise TypeError(located(f"check_error takes an Error as argument, got {type(error).__name__}."))
    if not isinstance(state.trace, EagerTrace):
        stored = dict(zip(error._layout.slots, error._leaves[1:], strict=True))
        for code, (assertion, slots) in enumerate(error._layout.sites, 1):
            replace(assertion, is_optional=False)(ops.eq(error._leaves[0], code), *[stored[slot] for slot in slots])
    elif (failure := error.get_exception()) is not None:
        exception = JaxRuntimeError(str(failure))
        exception.__notes__ = failure.__notes__
        raise exception


@dataclass
class Log:
    """An `Error` in the making."""

    sites: list[Site] = field(default_factory=list)
    code: Array | None = None
    values: dict[Slot, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, layout: Layout, leaves: Sequence[Array]) -> Log:
        return cls(list(layout.sites), leaves[0], dict(zip(layout.slots, leaves[1:], strict=True))) if leaves else cls()

    @property
    def layout(self) -> Layout:
        return Layout(tuple(self.sites), tuple(self.values))

    @property
    def leaves(self) -> list[Array]:
        return [] if self.code is None else [self.code, *self.values.values()]

    def note(self, assertion: Assertion, failed: Array, values: Sequence[Array]) -> None:
        """Takes over a check, and of its examples the first that fails."""
        if not failed.size:
            return
        values = [ops.convert(ops.stop_gradient(x), x.dtype) for x in values]
        code, *values = first_failure([ops.convert(failed, INT32), *values])
        types = [x.aval.plain for x in values]
        slots = tuple([(aval, types[:position].count(aval)) for position, aval in enumerate(types)])
        self.extend(Layout((Site(assertion, slots),), slots), [code, *values])

    def extend(self, layout: Layout, leaves: Sequence[Array]) -> None:
        """Adds the outcome of checks that come after those so far."""
        if layout.sites:
            self.merge(layout, leaves, len(self.sites))
            self.sites += layout.sites

    def merge(self, layout: Layout, leaves: Sequence[Array], first: int) -> None:
        """Like `extend`, for checks that stand among the sites from position `first` on."""
        code, *values = leaves
        code = ops.select(ops.eq(code, 0), 0, ops.add(code, first)) if first else code
        if self.code is None:
            self.code, self.values = code, dict(zip(layout.slots, values, strict=True))
            return
        is_clear = ops.eq(self.code, 0)
        self.code = ops.select(is_clear, code, self.code)
        for slot, value in zip(layout.slots, values, strict=True):
            self.values[slot] = ops.select(is_clear, value, self.values[slot]) if slot in self.values else value


def first_failure(leaves: Sequence[Array]) -> list[Array]:
    """From the leaves of a batch of errors, those of the first that has a failure, or of any if none has."""
    if not leaves or not leaves[0].ndim:
        return list(leaves)
    rank, size = leaves[0].ndim, leaves[0].size
    rows = [shape.reshape(x, (size, *x.shape[rank:])) for x in leaves]
    first = Reduce("min", (0,))(ops.select(ops.eq(rows[0], 0), size - 1, shape.Iota((size,), INT32)()))
    return [Gather(ROWS)(x, first) for x in rows]
