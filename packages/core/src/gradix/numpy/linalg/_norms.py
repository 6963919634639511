"""Norms, and the condition numbers and ranks that follow from them."""

from __future__ import annotations

import math
from typing import Any

import gradix.numpy as gnp
from gradix._base import dtypes
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._tracing.array import Array
from gradix.lax._arguments import Axes, as_axes
from gradix.numpy._promotion import as_float
from gradix.numpy._systems import epsilon, inexact, square
from gradix.numpy.linalg._decompositions import svd, svdvals
from gradix.numpy.linalg._solvers import inv, one_tolerance
from gradix.typing import ArrayLike


def _vector_norm(x: Array, order: Any, axes: tuple[int, ...], keepdims: bool) -> Array:
    if order is None or order == 2:
        return gnp.sqrt((x * x.conj()).real.sum(axes, keepdims=keepdims))
    if isinstance(order, str):
        raise ValueError(located(f"A vector norm has no order {order!r}. Pass a number, such as 2 or `inf`."))
    if order == math.inf:
        return abs(x).max(axes, keepdims=keepdims, initial=0)
    if order == -math.inf:
        return abs(x).min(axes, keepdims=keepdims)
    if order == 0:
        return (x != 0).sum(axes, keepdims=keepdims, dtype=dtypes.real_part(x.dtype))
    total = (abs(x) ** order).sum(axes, keepdims=keepdims)
    return total if order == 1 else total ** (1 / order)


def _matrix_norm(x: Array, order: Any, axes: tuple[int, ...], keepdims: bool) -> Array:
    if order in (None, "fro", "f"):
        return _vector_norm(x, 2, axes, keepdims)
    if order in (1, -1, math.inf, -math.inf):
        sums = abs(x).sum(axes[0] if abs(order) == 1 else axes[1], keepdims=True)
        return _vector_norm(sums, math.copysign(math.inf, order), axes, keepdims)
    if order not in (2, -2, "nuc"):
        raise ValueError(located(f"A matrix norm has the order 'fro', 'nuc', ±1, ±2 or ±inf, got {order!r}."))
    values = svdvals(gnp.moveaxis(x, axes, (-2, -1)))
    result = values.sum(-1) if order == "nuc" else values.max(-1, initial=0) if order == 2 else values.min(-1)
    return gnp.expand_dims(result, axes) if keepdims else result


@fused("ord", "axis", "keepdims")
def norm(x: ArrayLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """The norm of vectors along one axis or of matrices along two; by default, Euclid's over all elements."""
    (array,) = inexact("norm", x)
    axes = as_axes("norm", axis, array.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return _vector_norm(array, ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError(located(f"norm needs one axis or two, got {len(axes)} of {array.aval}. Use `vector_norm`."))
    return _matrix_norm(array, ord, axes, keepdims)


@fused("axis", "keepdims", "ord")
def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Array:
    """The norm of the vectors that any number of axes form together; by default, all of them."""
    (array,) = inexact("vector_norm", as_float("vector_norm", x))
    return _vector_norm(array, ord, as_axes("vector_norm", axis, array.ndim), keepdims)


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    """The norm of matrices: "fro", "nuc", or that which the vector norm 1, 2 or inf induces, negated for the least."""
    return norm(x, ord, (-2, -1), keepdims)


@fused("p")
def cond(x: ArrayLike, p: Any = None) -> Array:
    """Condition numbers in the matrix norm of order `p`, which by default is 2. A singular matrix gives infinity."""
    (a,) = inexact("cond", x)
    if a.ndim < 2 or 0 in a.shape[-2:]:
        raise ValueError(located(f"cond needs matrices that are not empty, got {a.aval}."))
    if p in (None, 2, -2):
        values = svdvals(a)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        ratio = matrix_norm(square("cond", a), ord=p) * matrix_norm(inv(a), ord=p)
    return gnp.where(gnp.isnan(ratio) & ~gnp.isnan(a).any((-2, -1)), math.inf, ratio)


@fused("hermitian")
def matrix_rank(
    M: ArrayLike, rtol: ArrayLike | None = None, *, hermitian: bool = False, tol: ArrayLike | None = None
) -> Array:
    """How many singular values exceed `rtol` times the largest, or else the absolute bound `tol`.

    By default, `rtol` is the longer side times the precision of the dtype.
    """
    (a,), given = inexact("matrix_rank", M), one_tolerance("matrix_rank", rtol, tol=tol)
    if a.ndim < 2:
        return (a != 0).any().astype(dtypes.INT32)
    values = svd(a, compute_uv=False, hermitian=hermitian)
    bound = gnp.asarray(max(a.shape[-2:]) * epsilon(a) if given is None else given)[..., None]
    return (values > (bound * values[..., :1] if tol is None else bound)).sum(-1)
