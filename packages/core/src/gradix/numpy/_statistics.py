"""Weighted averages, covariances and histograms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.dtypes import INEXACT
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._sharding.constraints import reshard, takes_out_sharding
from gradix._tracing.array import Array
from gradix.lax._arguments import Axes, cast, known, operand, static_int
from gradix.numpy._conversion import asarray
from gradix.numpy._creation import full_like, linspace, meshgrid, zeros
from gradix.numpy._joining import concatenate, stack
from gradix.numpy._promotion import promote_dtypes, promote_one
from gradix.numpy._searching import searchsorted
from gradix.numpy._shapes import atleast_2d, ravel
from gradix.numpy._sorting import spread_weights
from gradix.typing import ArrayLike, DTypeLike


def average(
    a: ArrayLike, axis: Axes = None, weights: ArrayLike | None = None, returned: bool = False, keepdims: bool = False
) -> Any:
    """The weighted mean over the given axes, and if `returned` is set also the sum of the weights."""
    if weights is None:
        x = operand("average", a)
        mean = x.mean(axis, keepdims=keepdims)
        return (mean, full_like(mean, x.size // max(mean.size, 1))) if returned else mean
    x, w = promote_dtypes("average", a, weights, domain=INEXACT)
    w = spread_weights("average", w, x, axis)
    total = w.sum(axis, keepdims=keepdims)
    mean = (x * w).sum(axis, keepdims=keepdims) / total
    return (mean, total) if returned else mean


@fused("rowvar", "bias", "dtype")
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """The covariance matrix of the rows of `m` and `y`, or of their columns if `rowvar` is false.

    `fweights` says how often each observation occurred, and `aweights` how reliable it is.
    """
    parts = promote_dtypes("cov", *([m] if y is None else [m, y]), domain=INEXACT)
    if any(part.ndim > 2 for part in parts):
        raise ValueError(located(f"cov needs vectors or matrices, got shapes {[part.shape for part in parts]}."))
    x = concatenate([atleast_2d(part if rowvar else part.T) for part in parts], dtype=dtype)
    real, count = dtypes.real_part(x.dtype), x.shape[1]
    frequency, reliability = (
        full_like(x, 1, real, count) if w is None else abs(cast("cov", w, real)) for w in (fweights, aweights)
    )
    if not frequency.shape == reliability.shape == (count,):
        raise RuntimeError(located(f"cov needs vectors of {count} weights, one for each observation."))
    w = frequency * reliability
    divisor = w.sum() - (int(not bias) if ddof is None else ddof) * (w * reliability).sum() / w.sum()
    w = ops.convert(w, x.dtype)
    centred = x - average(x, 1, w, keepdims=True)
    return (centred @ ops.mul(centred, w).conj().T / ops.convert(divisor, x.dtype)).squeeze()


@fused("rowvar", "dtype")
def corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, dtype: DTypeLike | None = None) -> Array:
    """The matrix of Pearson's correlation coefficients, for variables laid out as in `cov`."""
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = ops.sqrt(c.diagonal())
    r = c / spread[:, None] / spread[None, :]
    return ops.make_complex(r.real.clip(-1, 1), r.imag.clip(-1, 1)) if r.dtype in dtypes.COMPLEX else r.clip(-1, 1)


@takes_out_sharding
def bincount(x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0, *, length: int | None = None) -> Array:
    """How often each integer occurs, or the sum of its weights. Negative ones count as 0; traced ones need `length`."""
    values = operand("bincount", x)
    values = values.astype(int) if values.dtype == dtypes.BOOL else values
    if values.dtype not in dtypes.INTEGER:
        raise TypeError(located(f"bincount needs integers, got {values.aval}."))
    amounts = asarray(1, int) if weights is None else operand("bincount", weights)
    if values.ndim != 1 or (weights is not None and amounts.shape != values.shape):
        raise ValueError(located(f"bincount needs a vector, and weights of its shape if any, got {values.aval}."))
    minlength = static_int(minlength, "the `minlength` of bincount")
    if length is None:
        length = max(minlength, int(known(values, "bincount without `length`").max(initial=0)) + bool(values.size))
    return zeros(static_int(length, "the `length` of bincount"), amounts.dtype).at[values.clip(0)].add(amounts)


def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike | None = None) -> Array:
    """The edges of `bins` equal bins over `range`, by default that of the data; or `bins` itself if it is a vector."""
    if isinstance(bins, str):
        raise NotImplementedError(located("Histograms need a number of bins or their edges, not the name of a rule."))
    x = promote_one("histogram", a, INEXACT)
    if np.ndim(bins) == 1:
        return asarray(bins, x.dtype)
    count = static_int(bins, "the number of bins")
    if count < 1 or (range is not None and len(range) != 2):
        raise ValueError(
            located(f"A histogram needs at least one bin and a (low, high) range, got {bins} and {range}.")
        )
    low, high = asarray(((x.min(), x.max()) if x.size else (0, 1)) if range is None else range, x.dtype)
    margin = (low == high).astype(x.dtype) / 2
    return linspace(low - margin, high + margin, count + 1, dtype=x.dtype)


def histogramdd(
    sample: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike | None = None, density: bool | None = None
) -> tuple[Array, list[Array]]:
    """The counts, or density, of the rows of `sample` in a grid of bins, and the edges along each axis."""
    points, *given = promote_dtypes("histogramdd", sample, *[weights] * (weights is not None), domain=INEXACT)
    if points.ndim != 2 or (weights is not None and np.shape(weights) != points.shape[:1]):
        raise ValueError(located(f"A histogram needs points as rows, and any weights one a point, got {points.aval}."))
    columns = list(points.T)
    each = list(bins) if isinstance(bins, Sequence) or np.ndim(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    if not len(each) == len(ranges) == len(columns):
        raise ValueError(located(f"A histogram needs bins and any ranges for each of its {len(columns)} axes."))
    edges = list(map(histogram_bin_edges, columns, each, ranges))
    # A point outside lands in a margin, which is cut off. The last bin includes its right edge.
    places = tuple([searchsorted(e, x, "right") - (x == e[-1]).astype(dtypes.INT32) for x, e in zip(columns, edges)])
    amounts = given[0] if given else asarray(1, int)
    counts = zeros([e.size + 1 for e in edges], amounts.dtype).at[places].add(amounts, wrap_negative_indices=False)
    counts = counts[(slice(1, -1),) * len(edges)]
    if density:
        counts = (counts / counts.sum()).astype(points.dtype) / math.prod(
            meshgrid(*[e[1:] - e[:-1] for e in edges], indexing="ij")
        )
    return counts, edges


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
    out_sharding: Any = None,
) -> tuple[Array, Array]:
    """The counts, as floats, or the density of all the elements in bins, and the edges of the bins."""
    x = ravel(promote_one("histogram", a, INEXACT) if weights is None else a)
    amounts = full_like(x, 1) if weights is None else ravel(weights)
    counts, (edges,) = histogramdd(x[:, None], [bins], [range], amounts, density)
    return counts if out_sharding is None else reshard(counts, out_sharding), edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array, Array]:
    """The counts, or density, of points in the plane in a grid of bins, and the edges along x and along y."""
    shared = (isinstance(bins, Sequence) or np.ndim(bins)) and len(bins) != 2
    counts, edges = histogramdd(stack([x, y], 1), [bins, bins] if shared else bins, range, weights, density)
    return counts, edges[0], edges[1]
