"""Sums, extremes, moments and their running forms."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gradix._base import dtypes
from gradix._base.dtypes import BOOL, COMPLEX, INEXACT, DType
from gradix._base.errors import BroadcastError
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import reference
from gradix._primitives import shape as shapes
from gradix._primitives.reduction import Cumulative, Reduce
from gradix._tracing.array import Array, scalar
from gradix.lax import _reductions as lax
from gradix.lax._arguments import (
    Axes,
    as_axes,
    as_axis,
    as_dtype,
    cast,
    combiner_for,
    index_dtype_for,
    named,
    operand,
    refuse_out,
)
from gradix.lax._hot import fused_when_hot
from gradix.numpy._conversion import asarray
from gradix.numpy._logic import equal, isclose, isnan
from gradix.numpy._math import subtract
from gradix.numpy._promotion import default_int, lifted, strong, truth
from gradix.numpy._shapes import along, broadcast_to
from gradix.typing import ArrayLike, DTypeLike

if TYPE_CHECKING:
    from gradix.numpy import _signatures as signatures


def kept_shape(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of a reduction with `keepdims`."""
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def reduce(
    name: str, combiner: str, x: Array, axis: Axes, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Array:
    """A reduction in the dtype of `x`, with NumPy's options."""
    aval = x.aval
    over = as_axes(name, axis, aval.ndim)
    if initial is None and combiner in ("min", "max"):
        if where is not None:
            raise ValueError(located(f"{name} has no identity, so with `where` it needs an `initial` value."))
        if not aval.size and builtins.any(aval.shape[a] == 0 for a in over):
            raise ValueError(located(f"zero-size array to reduction operation {name}, which has no identity."))
    combiner = combiner_for(combiner, aval.dtype)
    if where is not None:
        x = ops.select(_mask(name, where, x), x, scalar(reference.identity(combiner, x.dtype), x.dtype, x.weak_type))
    result = Reduce(combiner, over if len(over) == 1 else tuple(sorted(over)))(x) if over else x
    if initial is not None:
        start = cast(name, initial, x.dtype, x.weak_type)
        if start.ndim:
            raise ValueError(located(f"{name} needs a scalar `initial` value, got {start.aval}."))
        result = ops.COMBINERS[combiner](start, result)
    return shapes.reshape(result, kept_shape(aval.shape, over)) if keepdims else result


def _mask(name: str, where: ArrayLike, x: Array) -> Array:
    mask = operand(name, where)
    if mask.dtype != BOOL:
        raise ValueError(located(f"{name} needs a boolean `where`, got {mask.aval}."))
    return broadcast_to(mask, x.shape)


def widened_integer(dtype: DType) -> DType:
    """The dtype in which NumPy adds up elements of `dtype`."""
    if dtype in INEXACT or dtype is dtypes.KEY:
        return dtype
    return dtypes.canonicalize(dtypes.UINT64 if dtype in dtypes.UNSIGNED else dtypes.INT64)


def _arithmetic(name: str, combiner: str, what: str) -> signatures.Arithmetic:
    def function(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
        promote_integers: bool = True,
    ) -> Array:
        refuse_out(name, out)
        x = operand(name, a)
        if dtype is not None:
            target = as_dtype(name, dtype)
        else:
            target = widened_integer(x.aval.dtype) if promote_integers else lifted(x.dtype, dtypes.NUMBER)
        return reduce(name, combiner, cast(name, x, target), axis, keepdims, initial, where)

    doc = f"The {what} over the given axes, by default all. Narrow integers are widened unless `dtype` is given."
    return named(function, name, doc)


def _extreme(name: str, what: str) -> signatures.Extreme:
    def function(
        a: ArrayLike,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Array:
        refuse_out(name, out)
        return reduce(name, name, strong(operand(name, a)), axis, keepdims, initial, where)

    return named(function, name, f"The {what} element over the given axes, by default all; NaN if there is one.")


def _quantifier(name: str, combiner: str, doc: str) -> signatures.Quantifier:
    def function(
        a: ArrayLike, axis: Axes = None, out: None = None, keepdims: bool = False, *, where: ArrayLike | None = None
    ) -> Array:
        refuse_out(name, out)
        return reduce(name, combiner, truth(name, a), axis, keepdims, None, where)

    return named(function, name, doc)


def _position(name: str, find: Callable[..., Array], what: str) -> signatures.Position:
    @fused_when_hot
    def function(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
        refuse_out(name, out)
        x = operand(name, a)
        found = find(*along(name, x, axis), default_int())
        return shapes.reshape(found, kept_shape(x.shape, as_axes(name, axis, x.ndim))) if keepdims else found

    return named(function, name, f"The position of the first {what} element along an axis, or in flattened order.")


def _running(name: str, combiner: str, what: str) -> signatures.Running:
    def function(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None) -> Array:
        refuse_out(name, out)
        x, axis = along(name, a, axis)
        if dtype is not None or x.dtype == BOOL:
            x = cast(name, x, as_dtype(name, dtype, int))
        return Cumulative(combiner_for(combiner, x.dtype), axis)(strong(x))

    return named(function, name, f"The running {what} along an axis, or in flattened order.")


def _standard_running(name: str, running: Callable[..., Array], start: int, what: str) -> signatures.StandardRunning:
    def function(
        x: ArrayLike, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
    ) -> Array:
        a = operand(name, x)
        if not a.ndim or (axis is None and a.ndim > 1):
            raise ValueError(located(f"{name} needs a vector, or an array and one of its axes, got {a.aval}."))
        axis = as_axis(name, axis or 0, a.ndim)
        result = running(a, axis, widened_integer(a.dtype) if dtype is None else dtype)
        widths = [(int(include_initial and i == axis), 0, 0) for i in range(a.ndim)]
        return shapes.pad(result, widths, scalar(start, result.dtype))

    return named(function, name, f"The running {what} along an axis, led by {start} if `include_initial` is set.")


sum = _arithmetic("sum", "add", "sum")
prod = _arithmetic("prod", "mul", "product")
max = amax = _extreme("max", "greatest")
min = amin = _extreme("min", "least")
all = _quantifier("all", "and", "Whether no element is zero over the given axes, by default all.")
any = _quantifier("any", "or", "Whether some element is not zero over the given axes, by default all.")
argmax = _position("argmax", lax.argmax, "greatest")
argmin = _position("argmin", lax.argmin, "least")
cumsum = _running("cumsum", "add", "sum")
cumprod = _running("cumprod", "mul", "product")
cumulative_sum = _standard_running("cumulative_sum", cumsum, 0, "sum")
cumulative_prod = _standard_running("cumulative_prod", cumprod, 1, "product")


def minmax(
    a: ArrayLike, axis: Axes = None, out: None = None, keepdims: bool = False, initial: Any = None, where: Any = None
) -> tuple[Array, Array]:
    """The least and the greatest element over the given axes. `initial` may be a pair, one for each."""
    low, high = initial if isinstance(initial, (tuple, list)) else (initial, initial)
    return min(a, axis, out, keepdims, low, where), max(a, axis, out, keepdims, high, where)


def ptp(a: ArrayLike, axis: Axes = None, out: None = None, keepdims: bool = False) -> Array:
    """The greatest element less the least, over the given axes."""
    return subtract(max(a, axis, out, keepdims), min(a, axis, out, keepdims))


@fused_when_hot
def count_nonzero(a: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Array:
    """How many elements are not zero, over the given axes."""
    x = truth("count_nonzero", a)
    counts = sum(x, axis, keepdims=keepdims)
    index_dtype_for("count_nonzero", x.size // (counts.size or 1), counts.dtype)
    return counts


def _count(name: str, x: Array, axis: Axes, keepdims: bool, where: Any, dtype: DType) -> Any:
    """How many elements a reduction takes in: an integer, or with `where` an array of `dtype`."""
    if where is None:
        return math.prod([x.shape[a] for a in as_axes(name, axis, x.ndim)])
    return ops.convert(sum(_mask(name, where, x), axis, keepdims=keepdims), dtype)


def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """The average over the given axes, by default all. Narrow floats are added up in float32."""
    refuse_out("mean", out)
    x = operand("mean", a)
    target = lifted(x.dtype, INEXACT) if dtype is None else as_dtype("mean", dtype)
    working = dtypes.accumulator(lifted(target, INEXACT))
    total = reduce("mean", "add", cast("mean", x, working), axis, keepdims, None, where)
    return ops.convert(ops.div(total, _count("mean", x, axis, keepdims, where, working)), target)


def _spread(name: str, finish: Callable[[Array], Array], what: str) -> signatures.Spread:
    def function(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: Any = 0,
        keepdims: bool = False,
        *,
        where: ArrayLike | None = None,
        mean: ArrayLike | None = None,
        correction: float | None = None,
    ) -> Array:
        refuse_out(name, out)
        if correction is not None and (not isinstance(ddof, int) or ddof):
            raise ValueError(located(f"{name} takes `ddof` or `correction`, but not both."))
        x = operand(name, a)
        target = dtypes.real_part(lifted(x.dtype, INEXACT)) if dtype is None else as_dtype(name, dtype)
        x = ops.convert(x, dtypes.accumulator(lifted(x.dtype, INEXACT)))
        if x.dtype.itemsize < target.itemsize and x.dtype not in COMPLEX:
            x = ops.convert(x, dtypes.real_part(lifted(target, INEXACT)))
        variance = _variance(name, x, axis, ddof if correction is None else correction, keepdims, where, mean)
        return ops.convert(finish(variance), target)

    return named(function, name, f"The {what} over the given axes, whose divisor is the count less `ddof`.")


@fused("name", "axis", "keepdims")
def _variance(name: str, x: Array, axis: Axes, ddof: Any, keepdims: bool, where: Any, centre: Any) -> Array:
    centred = ops.sub(x, mean(x, axis, keepdims=True, where=where) if centre is None else cast(name, centre, x.dtype))
    if x.dtype in COMPLEX:
        squares = ops.add(ops.square(ops.real(centred)), ops.square(ops.imag(centred)))
    else:
        squares = ops.square(centred)
    total = reduce(name, "add", squares, axis, keepdims, None, where)
    freedom = _count(name, x, axis, keepdims, where, total.dtype) - ddof
    if not isinstance(freedom, Array):
        return ops.div(total, freedom if freedom > 0 else math.nan)
    freedom = ops.convert(freedom, total.dtype)
    return ops.div(total, ops.select(ops.gt(freedom, 0), freedom, math.nan))


var = _spread("var", lambda variance: variance, "variance")
std = _spread("std", ops.sqrt, "standard deviation")


@fused("equal_nan")
def allclose(a: ArrayLike, b: ArrayLike, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Array:
    """Whether `isclose` holds everywhere."""
    return all(isclose(a, b, rtol, atol, equal_nan))


@fused_when_hot
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Array:
    """Whether two arrays have the same shape and elements."""
    x, y = asarray(a1), asarray(a2)
    if x.shape != y.shape:
        return scalar(False, BOOL)
    return all(ops.bitwise_or(equal(x, y), ops.bitwise_and(isnan(x), isnan(y))) if equal_nan else equal(x, y))


def array_equiv(a1: Any, a2: Any) -> Array:
    """Whether two arrays broadcast together and then have the same elements."""
    try:
        return all(equal(asarray(a1), asarray(a2)))
    except BroadcastError:
        return scalar(False, BOOL)
