"""Reading and writing the part of an array that a chain of indices picks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradix._base import dtypes
from gradix._base.errors import OutOfBoundsError
from gradix._base.source import located
from gradix._ir.types import ArrayType, Shape
from gradix._jit import eager
from gradix._jit.jit import jit
from gradix._jit.placement import default_backend_if_any
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._primitives.indexing import Indexing
from gradix._tracing.array import Array, as_array
from gradix._tracing.core import EAGER, state
from gradix.lax._addressing import Pieces
from gradix.lax._arguments import cast
from gradix.numpy._indexing import update_at
from gradix.numpy._subscripts import RUNS, Slice, Subscripts, parse, select


def whole(shape: Shape) -> Subscripts:
    return Subscripts(list(map(range, shape)), (), 0, shape)


def covers(part: Subscripts, shape: Shape) -> bool:
    """Whether the part is the whole array in order, give or take axes of size 1."""
    runs = [range(entry, entry + 1) if type(entry) is int else entry for entry in part.entries]
    return 0 not in part.index_shape and all(type(run) is range and run == range(n) for run, n in zip(runs, shape))


def subscripts_of(index: Any, shape: Shape) -> Subscripts:
    try:
        return parse(index, shape)
    except IndexError as error:
        if type(error) is not IndexError:
            raise
        raise OutOfBoundsError(*error.args) from None


def within(part: Subscripts, inner: Subscripts) -> Subscripts:
    """Subscripts of a part of an array, as subscripts of the whole."""
    if part.shape != tuple([len(entry) for entry in part.entries if isinstance(entry, RUNS)]):
        if inner.entries == list(map(range, part.shape)) and inner.shape == part.shape:
            return part
        fix = "Index the reference once, or read the part and index its value."
        raise NotImplementedError(located(f"A part that was picked with an array or None cannot be indexed. {fix}"))
    picks = iter(inner.entries)
    return inner._replace(entries=[_picked(e, next(picks)) if isinstance(e, RUNS) else e for e in part.entries])


def _picked(run: range | Slice, entry: Any) -> Any:
    if not isinstance(entry, RUNS):
        return _position(run, entry)
    start, step = _position(run, entry.start), run.step * entry.step
    return range(start, start + step * len(entry), step) if type(start) is int else Slice(start, len(entry), step)


def _position(run: range | Slice, offset: Any) -> Any:
    scaled = offset if run.step == 1 else offset * run.step
    return scaled if type(run.start) is int and run.start == 0 else scaled + run.start


def fitted(value: Any, aval: ArrayType, operation: str) -> Array:
    """A value to be written to a part of this type. Only a weakly typed one is converted."""
    x = as_array(value, f"The value given to {operation}")
    if x.dtype != aval.dtype and not (x.weak_type and _absorbs(aval, x)):
        problem = f"Invalid dtype for `{operation}`: the reference holds {aval.dtype}, but the value is {x.aval}"
        raise ValueError(located(f"{problem}. Convert it with `.astype(ref.dtype)`."))
    if x.ndim > aval.ndim or any(n not in (1, wanted) for n, wanted in zip(x.shape[::-1], aval.shape[::-1])):
        problem = f"Invalid shape for `{operation}`: the index picks {aval}, but the value is {x.aval}"
        raise ValueError(located(f"{problem}."))
    return ops.convert(x if x.dtype == aval.dtype else cast(operation, value, aval.dtype), aval.dtype)


def _absorbs(aval: ArrayType, x: Array) -> bool:
    return aval.dtype in dtypes.NUMBER and dtypes.promote((aval.dtype, False), (x.dtype, True))[0] == aval.dtype


def updated(x: Array, part: Subscripts, values: Array, combiner: str | None) -> Array:
    """The array with a part replaced or added to. Outside any trace this may delete `x`, to update it in place."""
    if state.trace is EAGER and x.size >= eager.LARGE and 0 not in part.shape and default_backend_if_any():
        selection = select(part, x.shape)
        if selection.pieces.indices:
            return _scatter_in_place(x, selection.to_pieces(values), *selection.pieces, combiner)
    return update_at(x, part, values, combiner, None, unique=False)


@jit(static_argnames=("indexing", "combiner"), donate_argnames="x")
def _scatter_in_place(x: Array, pieces: Array, indexing: Indexing, indices: Sequence[Array], combiner: Any) -> Array:
    return Pieces(indexing, indices).write(x, pieces, combiner)


def read_masked(x: Array, part: Subscripts, mask: Array) -> Array:
    """Zero where the mask is false. A window may reach beyond the array there."""
    selection = select(part, x.shape, windows=False)
    values = selection.from_pieces(selection.pieces.read(x) if selection.pieces.indices else x)
    return ops.select(mask, values, shapes.zeros(values.aval))


def write_masked(x: Array, part: Subscripts, values: Array, mask: Array) -> Array:
    """Elements for which the mask is false go to an index out of bounds, which drops them."""
    selection = select(part, x.shape, windows=False)
    (indexing, indices), chosen = selection.pieces, selection.to_pieces(mask)
    if not indices:
        return ops.select(chosen, selection.to_pieces(values), x)
    first = ops.select(chosen, indices[0], -1)
    return Pieces(indexing, [first, *indices[1:]]).write(x, selection.to_pieces(values), None)
