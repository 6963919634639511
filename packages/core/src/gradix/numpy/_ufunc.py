"""Elementwise functions that also reduce, accumulate and update, as NumPy's `ufunc` does."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from gradix._base.source import located
from gradix._base.tracebacks import hide_own_frames, with_boundaries
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._primitives.reduction import Cumulative
from gradix._tracing.array import Array
from gradix.lax._arguments import Axes, as_axes, as_axis, as_dtype, cast, combiner_for, operand, refuse_out
from gradix.lax._loops import scan
from gradix.numpy import _logic, _math, _reductions
from gradix.numpy._conversion import asarray
from gradix.numpy._creation import arange, full
from gradix.numpy._functional import vectorize
from gradix.numpy._indexing import refuse_in_place
from gradix.numpy._joining import concatenate
from gradix.numpy._promotion import strong
from gradix.numpy._shapes import broadcast_to, moveaxis, ravel
from gradix.typing import ArrayLike, DTypeLike


@with_boundaries
class ufunc:
    """An elementwise function `func` of `nin` arrays with `nout` results. Its methods run it in a loop."""

    def __init__(
        self, func: Callable[..., Any], /, nin: int, nout: int, *, name: str | None = None, identity: Any = None
    ) -> None:
        self._function, self.nin, self.nout, self.nargs, self.identity = func, nin, nout, nin + nout, identity
        self.__name__, self.__doc__ = name or getattr(func, "__name__", "ufunc"), func.__doc__

    def __repr__(self) -> str:
        return f"<jnp.ufunc '{self.__name__}'>"

    def __reduce__(self) -> str:
        return self.__name__

    def __call__(self, *args: ArrayLike, out: None = None, where: None = None) -> Any:
        try:
            if out is not None or where is not None:
                raise NotImplementedError(located(f"{self.__name__} supports neither `out` nor `where`."))
            return self._function(*args)
        except Exception as error:
            hide_own_frames(error)
            raise

    def _check_binary(self, method: str) -> None:
        if (self.nin, self.nout) != (2, 1):
            raise ValueError(located(f"{self.__name__}.{method} needs a function of two arrays with one result."))

    def _working(self, method: str, a: ArrayLike, dtype: DTypeLike | None, out: None) -> Array:
        """The operand of a reducing method, in the dtype of its result."""
        self._check_binary(method)
        refuse_out(f"{self.__name__}.{method}", out)
        x = operand(self.__name__, a)
        return cast(
            self.__name__, x, self._result_dtype(method, x) if dtype is None else as_dtype(self.__name__, dtype)
        )

    def _result_dtype(self, method: str, x: Array) -> Any:
        sample = shapes.zeros(x.aval.with_shape(()))
        return self(sample, sample).dtype

    def _step(self, total: Array, x: Array) -> Array:
        return cast(self.__name__, self(total, x), total.dtype)

    def reduce(
        self,
        a: ArrayLike,
        axis: Axes = 0,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Array:
        """The elements over the given axes, combined from first to last."""
        x = self._working("reduce", a, dtype, out)
        over = as_axes(self.__name__, axis, x.ndim)
        result = self._reduce(x, over, initial, where)
        return shapes.reshape(result, _reductions.kept_shape(x.shape, over)) if keepdims else result

    def _reduce(self, x: Array, over: tuple[int, ...], initial: Any, where: Any) -> Array:
        kept = tuple([size for axis, size in enumerate(x.shape) if axis not in over])
        shape = (math.prod([x.shape[axis] for axis in over]), *kept)
        rows, mask = (
            shapes.reshape(moveaxis(y, sorted(over), range(len(over))), shape)
            for y in (x, broadcast_to(True if where is None else where, x.shape))
        )
        if initial is None and where is None and len(rows):
            start, rows, mask = rows[0], rows[1:], mask[1:]
        elif initial is None and self.identity is None:
            raise ValueError(located(f"{self.__name__} has no identity, so this reduction needs an `initial` value."))
        else:
            start = full(kept, self.identity if initial is None else initial, x.dtype)
        return scan(
            lambda total, row: (ops.select(row[1], self._step(total, row[0]), total), None), start, (rows, mask)
        )[0]

    def accumulate(self, a: ArrayLike, axis: int = 0, dtype: DTypeLike | None = None, out: None = None) -> Array:
        """The running results of `reduce` along one axis."""
        x = self._working("accumulate", a, dtype, out)
        return self._accumulate(x, as_axis(self.__name__, axis, x.ndim)) if x.size else x

    def _accumulate(self, x: Array, axis: int) -> Array:
        rows = moveaxis(x, axis, 0)
        _, totals = scan(lambda total, row: (self._step(total, row),) * 2, rows[0], rows[1:])
        return moveaxis(concatenate([rows[:1], totals]), 0, axis)

    def reduceat(
        self, a: ArrayLike, indices: Any, axis: int = 0, dtype: DTypeLike | None = None, out: None = None
    ) -> Array:
        """`reduce` of each span from one index to the next, or to the end. An empty span gives its first element."""
        rows, starts = moveaxis(self._working("reduceat", a, dtype, out), axis, 0), asarray(indices, int)
        if starts.ndim != 1:
            raise ValueError(located(f"{self.__name__}.reduceat needs a vector of indices, got {starts.aval}."))
        ends = concatenate([starts[1:], full(1, len(rows))])[: starts.size]

        def step(totals: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
            position, row = item
            inside = shapes.pad_rank((starts < position) & (position < ends), totals.ndim, at=1)
            return ops.select(inside, self._step(totals, row[None]), totals), None

        return moveaxis(scan(step, rows[starts], (arange(len(rows)), rows))[0], 0, axis)

    def outer(self, A: ArrayLike, B: ArrayLike, /) -> Any:
        """The function of every pair of an element of A and one of B."""
        self._check_binary("outer")
        x, y = operand(self.__name__, A), operand(self.__name__, B)
        return self(shapes.reshape(x, x.shape + (1,) * y.ndim), shapes.pad_rank(y, x.ndim + y.ndim))

    def at(self, a: ArrayLike, indices: Any, b: ArrayLike | None = None, /, *, inplace: bool = True) -> Array:
        """A new array with the function applied at each index in turn. It needs `inplace=False`."""
        refuse_in_place(f"{self.__name__}.at", inplace)
        if self.nin != 1 + (b is not None):
            raise TypeError(located(f"{self.__name__}.at needs `b` if, and only if, the function takes two arrays."))
        return self._at(strong(operand(self.__name__, a)), indices, b)

    def _at(self, x: Array, indices: Any, b: ArrayLike | None) -> Array:
        places = shapes.reshape(arange(x.size), x.shape)[indices]
        others = [] if b is None else [ravel(broadcast_to(b, places.shape))]

        def step(flat: Array, item: list[Array]) -> tuple[Array, None]:
            place, *values = item
            return flat.at[place].set(cast(self.__name__, self(flat[place], *values), x.dtype)), None

        return shapes.reshape(scan(step, ravel(x), [ravel(places), *others])[0], x.shape)


class _PrimitiveUfunc(ufunc):
    """A ufunc that the reducing primitives know as `combiner`, so that its methods need no loop."""

    def __init__(self, function: Callable[..., Any], combiner: str, identity: Any = None) -> None:
        super().__init__(function, 2, 1, identity=identity)
        self._combiner = combiner
        # The logical functions match their combiners only once the operands are bools.
        self.combiner = None if isinstance(identity, bool) else combiner

    def _result_dtype(self, method: str, x: Array) -> Any:
        if self.combiner in ("add", "mul") and (method != "accumulate" or x.dtype == bool):
            return _reductions.widened_integer(x.dtype)
        return super()._result_dtype(method, x)

    def _reduce(self, x: Array, over: tuple[int, ...], initial: Any, where: Any) -> Array:
        terms = x if self.combiner else x.astype(bool)
        return _reductions.reduce(self.__name__, self._combiner, terms, over, False, initial, where).astype(x.dtype)

    def _accumulate(self, x: Array, axis: int) -> Array:
        terms = x if self.combiner else x.astype(bool)
        return Cumulative(combiner_for(self._combiner, terms.dtype), axis)(terms).astype(x.dtype)

    def _at(self, x: Array, indices: Any, b: ArrayLike | None) -> Array:
        update = getattr(x.at[indices], self._combiner, None)
        return super()._at(x, indices, b) if update is None else update(b)


def frompyfunc(func: Callable[..., Any], /, nin: int, nout: int, *, identity: Any = None) -> ufunc:
    """A `ufunc` from a function of `nin` scalars that gives `nout` scalars."""
    return ufunc(vectorize(func), nin, nout, identity=identity)


add = _PrimitiveUfunc(_math.add, "add", 0)
multiply = _PrimitiveUfunc(_math.multiply, "mul", 1)
maximum: ufunc = _PrimitiveUfunc(_math.maximum, "max")
minimum = _PrimitiveUfunc(_math.minimum, "min")
bitwise_and = _PrimitiveUfunc(_logic.bitwise_and, "and", -1)
bitwise_or = _PrimitiveUfunc(_logic.bitwise_or, "or", 0)
bitwise_xor = _PrimitiveUfunc(_logic.bitwise_xor, "xor", 0)
logical_and = _PrimitiveUfunc(_logic.logical_and, "and", True)
logical_or = _PrimitiveUfunc(_logic.logical_or, "or", False)
logical_xor = _PrimitiveUfunc(_logic.logical_xor, "xor", False)
subtract = ufunc(_math.subtract, 2, 1)
negative = ufunc(_math.negative, 1, 1)
logaddexp = ufunc(_math.logaddexp, 2, 1, identity=-math.inf)
logaddexp2 = ufunc(_math.logaddexp2, 2, 1, identity=-math.inf)
