"""Reductions that pass over NaN."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from gradix._base.dtypes import INEXACT
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._arguments import Axes, Function, named, operand
from gradix.numpy import _reductions as plain
from gradix.numpy._logic import isnan
from gradix.typing import ArrayLike, DTypeLike

if TYPE_CHECKING:
    from gradix.numpy import _signatures as signatures


def _replaced(x: Array, value: float) -> Array:
    return ops.select(isnan(x), value, x) if x.dtype in INEXACT else x


def _counted(x: Array, where: ArrayLike | None) -> Array:
    return ~isnan(x) if where is None else ops.bitwise_and(~isnan(x), operand("`where`", where))


def _with_neutral(reduction: Function, neutral: int, *static: str) -> Function:
    name = f"nan{reduction.__name__}"

    @fused("axis", "dtype", *static)
    @functools.wraps(reduction)
    def function(a: ArrayLike, *args: Any, **kwargs: Any) -> Array:
        return reduction(_replaced(operand(name, a), neutral), *args, **kwargs)

    return cast("Function", named(function, name, f"`{reduction.__name__}`, with each NaN counted as {neutral}."))


def _extreme(reduction: Callable[..., Array], neutral: float) -> signatures.Extreme:
    name = f"nan{reduction.__name__}"

    @fused("axis", "keepdims")
    def function(
        a: ArrayLike,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Array:
        x = operand(name, a)
        result = reduction(_replaced(x, neutral), axis, out, keepdims, initial, where)
        if x.dtype not in INEXACT or initial is not None:
            return result
        return ops.select(isnan(x).all(axis, keepdims=keepdims), math.nan, result)

    return named(function, name, f"`{reduction.__name__}` of the elements that are not NaN, or NaN if there are none.")


def _position(name: str, extreme: Callable[..., Array], what: str) -> signatures.Position:
    @fused("axis", "keepdims")
    def function(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
        x = operand(name, a)
        found = ops.eq(x, extreme(x, axis, keepdims=True))
        return ops.select(found.any(axis, keepdims=bool(keepdims)), plain.argmax(found, axis, out, keepdims), -1)

    return named(function, name, f"The position of the first {what} element that is not NaN, or -1 if there is none.")


def _spread(reduction: Callable[..., Array]) -> signatures.NanSpread:
    name = f"nan{reduction.__name__}"

    @fused("axis", "dtype", "keepdims")
    def function(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: int = 0,
        keepdims: bool = False,
        where: ArrayLike | None = None,
        mean: ArrayLike | None = None,
    ) -> Array:
        x = operand(name, a)
        return reduction(_replaced(x, 0), axis, dtype, out, ddof, keepdims, where=_counted(x, where), mean=mean)

    return named(function, name, f"`{reduction.__name__}` of the elements that are not NaN.")


@fused("axis", "dtype", "keepdims")
def nanmean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
) -> Array:
    """`mean` of the elements that are not NaN."""
    x = operand("nanmean", a)
    return plain.mean(x, axis, dtype, out, keepdims, where=_counted(x, where))


nansum = _with_neutral(plain.sum, 0, "keepdims", "promote_integers")
nanprod = _with_neutral(plain.prod, 1, "keepdims", "promote_integers")
nancumsum = _with_neutral(plain.cumsum, 0)
nancumprod = _with_neutral(plain.cumprod, 1)
nanmax = _extreme(plain.max, -math.inf)
nanmin = _extreme(plain.min, math.inf)
nanargmax = _position("nanargmax", nanmax, "greatest")
nanargmin = _position("nanargmin", nanmin, "least")
nanvar = _spread(plain.var)
nanstd = _spread(plain.std)
