"""Temporaries, semaphores and copies. All are references, so the compiler places them as it does any value."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gradix._base import dtypes
from gradix._base.pytree import keystr, tree_flatten_with_path, tree_leaves
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._pallas.checks import CheckedRef, CheckedSemaphore
from gradix._pallas.language import is_interpreting
from gradix._pallas.specs import MemoryRef, SemaphoreType, as_memory_ref
from gradix._primitives.check import check
from gradix._primitives.shape import zeros
from gradix._state.ref import Ref, as_ref
from gradix._tracing.cells import Cell


@dataclass
class Temporary:
    """One scratch buffer or array of semaphores. If it is `checked`, a second cell holds what the checks remember."""

    memory: MemoryRef
    label: str
    checked: bool
    starts: list[str] = field(default_factory=list)

    @property
    def is_semaphore(self) -> bool:
        return isinstance(self.memory.memory_space, SemaphoreType)

    @property
    def avals(self) -> list[ArrayType]:
        notes = [dtypes.INT32 if self.is_semaphore else dtypes.BOOL] * self.checked
        return [ArrayType(self.memory.shape, dtype) for dtype in (self.memory.dtype, *notes)]

    def allocate(self) -> list[Cell]:
        """Zeros cost nothing where they are overwritten, and make a faulty kernel give the same result each time."""
        return [Cell(zeros(aval)) for aval in self.avals]

    def reference(self, cells: Sequence[Cell]) -> Ref:
        if not self.checked:
            return Ref(cells[0])
        if self.is_semaphore:
            return CheckedSemaphore(cells[0], self.label, cells[1], self.starts)
        return CheckedRef(cells[0], self.label, cells[1])

    def release(self, cells: Sequence[Cell]) -> None:
        if isinstance(reference := self.reference(cells), CheckedSemaphore):
            reference.check_settled()
        for cell in cells:
            cell.close("escaped from the scope that it was made for")


def run_scoped(f: Callable[..., Any], *types: Any, collective_axes: Any = (), **kw_types: Any) -> Any:
    """Calls `f` with a new reference for each of the `types`, such as `VMEM(shape, dtype)`, and returns its result.

    The types may be in pytrees. The references end with the call, and must be written before they are read.
    """
    if collective_axes != ():
        raise NotImplementedError(located("run_scoped: `collective_axes` is not supported."))
    described, tree = tree_flatten_with_path((types, kw_types))
    temporaries = [
        Temporary(as_memory_ref(x, "Each type of run_scoped"), f"{keystr(path[1:])} of run_scoped", is_interpreting())
        for path, x in described
    ]
    cells = [temporary.allocate() for temporary in temporaries]
    args, kwargs = tree.unflatten(map(Temporary.reference, temporaries, cells))
    result = f(*args, **kwargs)
    for temporary, own in zip(temporaries, cells, strict=True):
        temporary.release(own)
    return result


def with_scoped(*types: Any, **kw_types: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`run_scoped` as a decorator. At each call the function gets the references after its own arguments."""

    def decorate(f: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: run_scoped(functools.partial(f, *args, **kwargs), *types, **kw_types)

    return decorate


def semaphore_read(sem_or_view: Ref) -> Any:
    """The count of a semaphore."""
    return as_ref(sem_or_view, "semaphore_read")[...]


def semaphore_signal(sem_or_view: Ref, inc: Any = 1) -> None:
    """Adds to the count of a semaphore."""
    as_ref(sem_or_view, "semaphore_signal").addupdate(inc)


def semaphore_wait(sem_or_view: Ref, value: Any = 1, *, decrement: bool = True) -> None:
    """Takes `value` from the count of a semaphore, which an earlier line or step must have brought that high."""
    if isinstance(as_ref(sem_or_view, "semaphore_wait"), CheckedSemaphore):
        check(sem_or_view[...] >= value, "This wait would never end: no copy or signal is under way.")
    if decrement:
        sem_or_view.addupdate(-value)


def _check_copy(operation: str, source: Any, destination: Any) -> None:
    if as_ref(source, operation).aval != as_ref(destination, operation).aval:
        problem = f"needs references of one shape and dtype, but got {source.aval} and {destination.aval}"
        raise ValueError(located(f"{operation} {problem}."))


def _copy(source: Ref, destination: Ref, add: bool) -> None:
    (destination.addupdate if add else destination.set)(source[...])


class AsyncCopyDescriptor:
    """A copy between two references. Its data may be used only after `start` and then `wait`."""

    def __init__(self, source: Ref, destination: Ref, semaphore: Ref) -> None:
        _check_copy("make_async_copy", source, destination)
        if as_ref(semaphore, "make_async_copy").aval.inner_aval != ArrayType((), dtypes.INT32):
            fix = "Pick one of an array with `semaphores.at[i]`."
            raise ValueError(located(f"make_async_copy needs a single semaphore, but got {semaphore.aval}. {fix}"))
        self._source, self._destination, self._semaphore = source, destination, semaphore
        self._amount = destination.size  # So one wait for a whole buffer answers copies of its parts.

    def start(self, priority: int = 0, *, add: bool = False) -> None:
        """Begins to copy, or with `add` to add, the source to the destination. `priority` is a hint."""
        _copy(self._source, self._destination, add)
        semaphore_signal(self._semaphore, self._amount)
        if isinstance(self._semaphore, CheckedSemaphore):
            self._semaphore.note_start()

    def wait(self) -> None:
        """Returns once the copy has ended."""
        semaphore_wait(self._semaphore, self._amount)


def make_async_copy(src_ref: Ref, dst_ref: Ref, sem: Ref) -> AsyncCopyDescriptor:
    """Describes a copy between references of one shape and dtype, which signals the semaphore `sem` when it ends."""
    return AsyncCopyDescriptor(src_ref, dst_ref, sem)


def async_copy(src_ref: Ref, dst_ref: Ref, sem: Ref, *, priority: int = 0, add: bool = False) -> AsyncCopyDescriptor:
    """`make_async_copy`, already started."""
    copy = make_async_copy(src_ref, dst_ref, sem)
    copy.start(priority, add=add)
    return copy


def sync_copy(src_ref: Any, dst_ref: Any, *, add: bool = False) -> None:
    """Copies, or with `add` adds, each reference of one pytree to its like in another."""
    sources, destinations = tree_leaves(src_ref), tree_leaves(dst_ref)
    if len(sources) != len(destinations):
        raise ValueError(located(f"sync_copy got {len(sources)} sources but {len(destinations)} destinations."))
    for source, destination in zip(sources, destinations):
        _check_copy("sync_copy", source, destination)
        _copy(source, destination, add)
