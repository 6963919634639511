"""Sums of exponentials, shifted by their largest term so that nothing overflows."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from gradix import numpy as gnp
from gradix._base import dtypes
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix._transforms.custom_jvp import custom_jvp
from gradix.numpy._promotion import promote_inexact

Axis = int | Sequence[int] | None


def _terms(x: Array, where: Any) -> Array:
    """In the dtype in which they accumulate, and with -inf for those that are left out."""
    x = ops.convert(x, dtypes.accumulator(x.dtype), x.weak_type)
    return x if where is None else gnp.where(where, x, -math.inf)


def _peak(x: Array, axis: Axis) -> Array:
    """The shift cancels in every result, so it needs no derivative."""
    real = gnp.real(ops.stop_gradient(x))
    return gnp.max(real, axis, keepdims=True, initial=None if x.size else -math.inf)


def _finite_peak(x: Array, axis: Axis) -> Array:
    peak = _peak(x, axis)
    return ops.select(ops.is_finite(peak), peak, 0)


@functools.partial(custom_jvp, nondiff_argnums=(1, 2))
def _normalised_exp(x: Array, axis: Axis, may_be_empty: bool) -> Array:
    powers = gnp.exp(x - (_finite_peak if may_be_empty else _peak)(x, axis))
    total = gnp.sum(powers, axis, keepdims=True)
    return powers * (1 / (gnp.where(total == 0, 1, total) if may_be_empty else total))


@_normalised_exp.defjvp
def _(axis: Axis, may_be_empty: bool, primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """Reverse mode then saves nothing but the result."""
    y, (dx,) = _normalised_exp(primals[0], axis, may_be_empty), tangents
    weighted = y * dx
    return y, weighted - y * gnp.sum(weighted, axis, keepdims=True)


@fused("axis")
def softmax(x: Any, axis: Axis = -1, where: Any = None) -> Array:
    """exp(x), scaled to sum to 1 along `axis`. Elements where `where` is false take no part, and give 0."""
    (x,) = promote_inexact("softmax", x)
    return ops.convert(_normalised_exp(_terms(x, where), axis, where is not None), x.dtype, x.weak_type)


@fused("axis")
def log_softmax(x: Any, axis: Axis = -1, where: Any = None) -> Array:
    """The logarithm of `softmax`, accurate where that underflows. Elements left out by `where` give -inf."""
    (x,) = promote_inexact("log_softmax", x)
    terms = _terms(x, where)
    shifted = terms - _peak(terms, axis)
    result = shifted - gnp.log(gnp.sum(gnp.exp(shifted), axis, keepdims=True))
    return ops.convert(_terms(result, where), x.dtype, x.weak_type)


@fused("axis", "keepdims", "return_sign")
def logsumexp(
    a: Any, axis: Axis = None, b: Any = None, keepdims: bool = False, return_sign: bool = False, where: Any = None
) -> Any:
    """log(sum(b * exp(a))) over the elements where `where` is true.

    A negative sum gives NaN, unless `return_sign` asks for the pair (log of its magnitude, its sign).
    """
    a, *weights = gnp.broadcast_arrays(*promote_inexact("logsumexp", a, *([] if b is None else [b])))
    terms = _terms(a, where)
    # A term of weight zero must not set the shift, but its weight has a derivative.
    peak = _finite_peak(_terms(terms, weights[0] != 0) if weights else terms, axis)
    powers = gnp.exp(terms - peak)
    if weights:
        powers = gnp.where((weights[0] == 0) & ~gnp.isfinite(powers), 0, powers) * weights[0].astype(powers.dtype)
    total = gnp.sum(powers, axis, keepdims=keepdims)
    peak = peak.reshape(total.shape)
    if not return_sign:
        return ops.convert(gnp.log(total) + peak, a.dtype, a.weak_type)
    return (gnp.log(abs(total)) + peak).astype(dtypes.real_part(a.dtype)), gnp.sign(total).astype(a.dtype)


@fused("axis", "keepdims")
def logmeanexp(x: Any, axis: Axis = None, where: Any = None, keepdims: bool = False) -> Array:
    """log(mean(exp(x))) over the elements where `where` is true."""
    total = logsumexp(x, axis, keepdims=keepdims, where=where)
    count = gnp.sum(gnp.ones_like(x, dtypes.accumulator(total.dtype)), axis, keepdims=keepdims, where=where)
    return total - gnp.log(count).astype(total.dtype)
