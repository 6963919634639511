"""What a kernel can call, beside ordinary array functions."""

from __future__ import annotations

import contextlib
import contextvars
import operator
import string
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from gradix import debug, lax
from gradix import numpy as gnp
from gradix._base import dtypes
from gradix._base.source import located
from gradix._pallas.checks import CheckedRef
from gradix._primitives.check import check
from gradix._primitives.elementwise import barrier
from gradix._state import access
from gradix._state.ref import Ref, as_ref
from gradix._tracing.array import Array, as_array
from gradix.numpy._subscripts import Slice


class Position(NamedTuple):
    """The step of the grid that a kernel is being traced for."""

    ids: Sequence[Array]
    grid: Sequence[Any]
    is_interpreted: bool


_position: contextvars.ContextVar[Position | None] = contextvars.ContextVar("position", default=None)


@contextlib.contextmanager
def at_position(position: Position) -> Iterator[None]:
    token = _position.set(position)
    try:
        yield
    finally:
        _position.reset(token)


def is_interpreting() -> bool:
    position = _position.get()
    return position is not None and position.is_interpreted


def _position_with_axis(operation: str, axis: int) -> Position:
    position = _position.get()
    if position is None:
        raise ValueError(located(f"{operation} can be called only inside a kernel of `pallas_call`."))
    if not 0 <= operator.index(axis) < len(position.grid):
        raise ValueError(located(f"{operation}: axis {axis} is out of bounds for the grid {tuple(position.grid)}."))
    return position


def program_id(axis: int) -> Array:
    """The position of the running step along an axis of the grid, as an int32 scalar."""
    return _position_with_axis("program_id", axis).ids[axis]


def num_programs(axis: int) -> Any:
    """The size of an axis of the grid: a Python integer, unless the grid is traced."""
    position = _position_with_axis("num_programs", axis)
    barrier(position.ids[axis])  # Ties the trace of a jitted helper to this kernel.
    return position.grid[axis]


def when(condition: Any, /) -> Callable[[Callable[[], None]], None]:
    """A decorator that runs a function of no arguments at once, if the scalar `condition` is true."""

    def run(function: Callable[[], None]) -> None:
        if not isinstance(condition, bool):
            lax.cond(condition, function, lambda: None)
        elif condition:
            function()

    return run


def loop(
    lower: Any, upper: Any, *, init_carry: Any = None, step: Any = 1, unroll: int | bool | None = None
) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that runs a function at once, for each `i` in `range(lower, upper, step)`.

    With `init_carry` the function maps `(i, carry)` to the next carry, and the decorator gives the last.
    """
    if isinstance(step, int) and step == 0:
        raise ValueError(located("loop: the step must not be zero."))

    def run(body: Callable[..., Any]) -> Any:
        def iteration(count: Array, carry: Any) -> Any:
            i = lower + count * step
            return body(i) if init_carry is None else body(i, carry)

        return lax.fori_loop(0, cdiv(upper - lower, step), iteration, init_carry, unroll=unroll)

    return run


_UNSPECIFIED: Any = object()


def dslice(start: Any, size: Any = _UNSPECIFIED, stride: int | None = None) -> slice | Slice:
    """An index for `size` elements from `start`, which may be traced. `ds(n)` is the first `n`, and `ds(None)` all."""
    if start is None:
        return slice(None)
    start, size = (0, start) if size is _UNSPECIFIED else (start, size)
    return slice(start, None, stride) if size is None else Slice(start, size, 1 if stride is None else stride)


def cdiv(a: Any, b: Any) -> Any:
    """`a / b`, rounded up."""
    if isinstance(b, int) and b > 0:  # Unsigned integers cannot be negated.
        return (a + (b - 1)) // b
    return a // b + (a % b != 0)


def next_power_of_2(x: int) -> int:
    """The least power of two that is at least `x`."""
    if operator.index(x) < 0:
        raise ValueError(located(f"next_power_of_2 needs a number that is not negative, but got {x}."))
    return 1 << max(int(x) - 1, 0).bit_length()


def multiple_of(x: Any, values: int | Sequence[int]) -> Any:
    """`x` itself, with the promise that it is a multiple of `values`. The compiler needs no such hint."""
    return x


def debug_print(fmt: str, *args: Any) -> None:
    """Prints the values in the `{}` fields of `fmt`, or after it if it has none. The steps then run in order."""
    has_fields = any(name is not None for _, name, _, _ in string.Formatter().parse(fmt))
    debug.print(fmt if has_fields else fmt + " {}" * len(args), *args)


def debug_check(condition: Any, message: str) -> None:
    """Makes an interpreted kernel raise, with this line, unless `condition` holds."""
    if is_interpreting():
        check(condition, message)


def dot(
    a: Any, b: Any, trans_a: bool = False, trans_b: bool = False, allow_tf32: bool | None = None, precision: Any = None
) -> Array:
    """The product of two matrices, either of which may be transposed first, accumulated in at least 32 bits."""
    if gnp.ndim(a) != 2 or gnp.ndim(b) != 2:
        raise ValueError(located(f"dot needs two matrices, but got shapes {gnp.shape(a)} and {gnp.shape(b)}."))
    if allow_tf32 is not None:
        if precision is not None:
            raise ValueError(located("dot takes `allow_tf32` or `precision`, but got both."))
        precision = "high" if allow_tf32 else "highest"
    dtype = gnp.result_type(a, b)
    wide = dtype if dtype.itemsize >= 4 else dtypes.FLOAT32 if dtype in dtypes.INEXACT else dtypes.INT32
    return gnp.dot(a.T if trans_a else a, b.T if trans_b else b, precision=precision, preferred_element_type=wide)


def _mask(mask: Any, ref: Ref, operation: str) -> Array:
    return gnp.broadcast_to(as_array(mask, f"The mask of {operation}").astype(bool), ref.shape)


def load(ref: Ref, *, mask: Any = None) -> Array:
    """`ref[...]`, with zeros where `mask` is false. A part from `ref.at[...]` may be out of bounds there."""
    if mask is None:
        return as_ref(ref, "load")[...]
    chosen, part = _mask(mask, as_ref(ref, "load"), "load"), ref.part or access.whole(ref.shape)
    if isinstance(ref, CheckedRef):
        ref.note_masked_access(chosen, writes=False)
    return access.read_masked(ref.whole.load(), part, chosen)


def store(ref: Ref, val: Any, *, mask: Any = None) -> None:
    """`ref[...] = val`, except where `mask` is false. A part from `ref.at[...]` may be out of bounds there."""
    if mask is None:
        return as_ref(ref, "store").set(val)
    chosen, part = _mask(mask, as_ref(ref, "store"), "store"), ref.part or access.whole(ref.shape)
    if isinstance(ref, CheckedRef):
        ref.note_masked_access(chosen, writes=True)
    values = access.fitted(val, ref.aval.inner_aval, "store")
    ref.whole.store(access.write_masked(ref.whole.load(), part, values, chosen))
