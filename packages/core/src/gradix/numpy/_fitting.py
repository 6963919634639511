"""The functions of polynomials that need linear algebra."""

from __future__ import annotations

import math
from typing import Any

import gradix.numpy as gnp
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives.spectra import Eig
from gradix._tracing.array import Array
from gradix.lax._arguments import static_int
from gradix.lax._fft import complex_dtype
from gradix.numpy._systems import epsilon, inexact
from gradix.typing import ArrayLike


def roots(p: ArrayLike, *, strip_zeros: bool = True) -> Array:
    """The complex roots of a polynomial, as the eigenvalues of its companion matrix.

    Stripping leading zeros needs known coefficients. Without `strip_zeros`, each leaves a NaN at the end.
    """
    coefficients = gnp.atleast_1d(*inexact("roots", p))
    if coefficients.ndim != 1:
        raise ValueError(located(f"roots needs a vector of coefficients, got {coefficients.aval}."))
    if strip_zeros:
        is_nonzero = (coefficients != 0).known_value("the leading zeros in roots, unless strip_zeros=False")
        coefficients = coefficients[is_nonzero.argmax() if is_nonzero.any() else len(is_nonzero) :]
    if len(coefficients) < 2:
        return gnp.zeros(0, complex_dtype(coefficients.dtype))
    return _eigenvalues(coefficients) if strip_zeros else _padded_roots(coefficients)


@fused()
def _eigenvalues(p: Array) -> Array:
    companion = gnp.eye(len(p) - 1, k=-1, dtype=p.dtype).at[0].set(-p[1:] / p[0])
    return Eig(right=False)(companion)[0]


@fused()
def _padded_roots(p: Array) -> Array:
    """Moving the leading zeros to the end adds as many roots at exactly zero, which are then blanked."""
    count = gnp.where((p != 0).any(), (p != 0).argmax(), len(p))
    found = _eigenvalues(gnp.roll(p, -count))
    found = found[gnp.argsort(found == 0, stable=True)]
    return gnp.where(gnp.arange(len(found)) < len(found) - count, found, complex(math.nan, math.nan))


@fused("deg", "rcond", "full", "cov")
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial of degree `deg` that fits y [m] or [m, k] at x [m] in least squares, with residuals times `w`.

    `full` adds the squared residuals, the rank, the singular values and `rcond`. Otherwise `cov` adds the covariance
    of the coefficients, which is scaled by the residuals unless it is "unscaled".
    """
    points, values, *weights = inexact("polyfit", x, y, *[] if w is None else [w])
    terms = static_int(deg, "the degree of polyfit") + 1
    if terms < 1:
        raise ValueError(located(f"polyfit needs a degree that is not negative, got {deg}."))
    is_aligned = all(v.shape == values.shape[:1] for v in (points, *weights))
    if values.ndim not in (1, 2) or not points.size or not is_aligned:
        given = ", ".join(str(v.aval) for v in (points, values, *weights))
        raise TypeError(located(f"polyfit needs x [m], y [m] or [m, k], and any w [m], with m > 0, got {given}."))
    design, columns = gnp.vander(points, terms), values.reshape(len(points), -1)
    for weight in weights:
        design, columns = design * weight[:, None], columns * weight[:, None]
    cutoff, scale = len(points) * epsilon(points) if rcond is None else rcond, gnp.linalg.norm(design, axis=0)[None]
    design /= gnp.where(scale == 0, 1, scale)
    solution, residuals, rank, singular_values = gnp.linalg.lstsq(design, columns, cutoff)
    coefficients = (solution / gnp.where(scale == 0, 1, scale).T).reshape(terms, *values.shape[1:])
    if full:
        return coefficients, residuals, rank, singular_values, gnp.asarray(cutoff)
    if not cov:
        return coefficients
    covariance = (gnp.linalg.inv(design.T @ design) / (scale.T * scale))[..., None]
    if cov != "unscaled":
        if len(points) <= terms:
            raise ValueError(located(f"polyfit needs more than {terms} points to scale the covariance."))
        covariance *= residuals[None, None] / (len(points) - terms)
    return coefficients, covariance[..., 0] if values.ndim == 1 else covariance
