"""Continuous distributions. Each is a function of uniform samples, differentiable in its parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from gradix import lax
from gradix import numpy as gnp
from gradix._base import dtypes
from gradix._base.dtypes import DType
from gradix._base.source import located
from gradix._ir.types import Shape
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._sharding.constraints import takes_out_sharding
from gradix._tracing.array import Array
from gradix.lax._arguments import as_shape, check_choice
from gradix.random._keys import random_bits, sample_dtype, split

_ROOT_2 = math.sqrt(2)


def float_dtype(operation: str, dtype: Any) -> DType:
    return sample_dtype(operation, dtype, dtypes.FLOAT64, dtypes.FLOAT, "a float")


def sample_shape(operation: str, shape: Any, *parameters: Shape) -> Shape:
    """The shape asked for, to which the parameters must broadcast; by default, their common shape."""
    wanted = None if shape is None else as_shape(operation, shape)
    try:
        common = np.broadcast_shapes(wanted or (), *parameters)
    except ValueError:
        common = None
    if common is None or wanted not in (None, common):
        target = "against each other" if wanted is None else f"to the shape {wanted}"
        raise ValueError(located(f"{operation}: parameters of shapes {parameters} do not broadcast {target}."))
    return common


def is_precise(operation: str, mode: str | None) -> bool:
    check_choice(operation, "mode", mode, (None, "low", "high"))
    return mode == "high"


def unit_interval(operation: str, key: Array, shape: Any, dtype: DType) -> Array:
    """Samples in [0, 1): random bits as the mantissa of a number in [1, 2), less 1."""
    mantissa, unsigned = ml_dtypes.finfo(dtype).nmant, np.dtype(f"u{dtype.itemsize}")
    width = 8 if mantissa < 8 else 8 * dtype.itemsize
    bits = ops.convert(random_bits(operation, key, as_shape(operation, shape), width), unsigned)
    one = int(np.ones((), dtype).view(unsigned))
    return ops.sub(ops.Bitcast(dtype)(ops.bitwise_or(ops.shift_right_logical(bits, width - mantissa), one)), 1)


def _between(operation: str, key: Array, shape: Any, dtype: DType, low: Any, high: Any) -> Array:
    low, high = gnp.asarray(low, dtype), gnp.asarray(high, dtype)
    unit = unit_interval(operation, key, sample_shape(operation, shape, low.shape, high.shape), dtype)
    return ops.maximum(low, ops.add(ops.mul(unit, ops.sub(high, low)), low))


@fused("shape", "dtype", "out_sharding")
@takes_out_sharding
def uniform(key: Array, shape: Sequence[int] = (), dtype: Any = None, minval: Any = 0.0, maxval: Any = 1.0) -> Array:
    """Samples that are uniform in [minval, maxval). The bounds broadcast to `shape`."""
    return _between("uniform", key, shape, float_dtype("uniform", dtype), minval, maxval)


def _symmetric(operation: str, key: Array, shape: Any, dtype: DType) -> Array:
    """Samples in (-1, 1)."""
    return _between(operation, key, shape, dtype, float(ml_dtypes.finfo(dtype).epsneg) - 1, 1)


def _positive(operation: str, key: Array, shape: Any, dtype: DType) -> Array:
    """Samples in (0, 1)."""
    return _between(operation, key, shape, dtype, float(ml_dtypes.finfo(dtype).tiny), 1)


@fused("shape", "dtype", "out_sharding")
@takes_out_sharding
def normal(key: Array, shape: Sequence[int] = (), dtype: Any = None) -> Array:
    """Standard normal samples. Complex ones have variance 1/2 in each part."""
    dtype = sample_dtype("normal", dtype, dtypes.FLOAT64, dtypes.INEXACT, "a float or complex")
    if dtype in dtypes.COMPLEX:
        return ops.make_complex(*[normal(part, shape, dtypes.real_part(dtype)) / _ROOT_2 for part in split(key)])
    return _ROOT_2 * ops.erf_inv(_symmetric("normal", key, shape, dtype))


@fused("shape", "dtype", "out_sharding")
@takes_out_sharding
def truncated_normal(
    key: Array, lower: Any, upper: Any, shape: Sequence[int] | None = None, dtype: Any = None
) -> Array:
    """Standard normal samples, conditioned to lie in (lower, upper)."""
    dtype = float_dtype("truncated_normal", dtype)
    lower, upper = gnp.asarray(lower, dtype), gnp.asarray(upper, dtype)
    inside = _between("truncated_normal", key, shape, dtype, ops.erf(lower / _ROOT_2), ops.erf(upper / _ROOT_2))
    least = ops.nextafter(ops.stop_gradient(lower), math.inf)
    greatest = ops.nextafter(ops.stop_gradient(upper), -math.inf)
    return ops.minimum(ops.maximum(_ROOT_2 * ops.erf_inv(inside), least), greatest)


@fused("shape", "dtype", "out_sharding")
@takes_out_sharding
def lognormal(key: Array, sigma: Any = 1.0, shape: Sequence[int] | None = None, dtype: Any = None) -> Array:
    """Samples whose logarithm is normal with mean 0 and standard deviation `sigma`."""
    sigma = gnp.asarray(sigma, float_dtype("lognormal", dtype))
    return ops.exp(ops.mul(normal(key, sample_shape("lognormal", shape, sigma.shape), sigma.dtype), sigma))


@fused("shape", "dtype", "out_sharding")
@takes_out_sharding
def exponential(key: Array, shape: Sequence[int] = (), dtype: Any = None) -> Array:
    """Samples with density exp(-x) for x >= 0."""
    return -ops.log1p(-unit_interval("exponential", key, shape, float_dtype("exponential", dtype)))


@fused("shape", "dtype", "out_sharding")
@takes_out_sharding
def laplace(key: Array, shape: Sequence[int] = (), dtype: Any = None) -> Array:
    """Samples with density exp(-|x|) / 2."""
    u = _symmetric("laplace", key, shape, float_dtype("laplace", dtype))
    return ops.sign(u) * ops.log1p(-abs(u))


@fused("shape", "dtype", "out_sharding")
@takes_out_sharding
def logistic(key: Array, shape: Sequence[int] = (), dtype: Any = None) -> Array:
    """Samples whose distribution function is the sigmoid."""
    u = _positive("logistic", key, shape, float_dtype("logistic", dtype))
    return ops.log(u) - ops.log1p(-u)


@fused("shape", "dtype", "out_sharding")
@takes_out_sharding
def cauchy(key: Array, shape: Sequence[int] = (), dtype: Any = None) -> Array:
    """Samples with density 1 / (π (1 + x²))."""
    dtype = float_dtype("cauchy", dtype)
    return ops.tan(math.pi * (_between("cauchy", key, shape, dtype, float(ml_dtypes.finfo(dtype).eps), 1) - 0.5))


@fused("shape", "dtype", "mode", "out_sharding")
@takes_out_sharding
def gumbel(key: Array, shape: Sequence[int] = (), dtype: Any = None, mode: str | None = None) -> Array:
    """Samples with distribution function exp(-exp(-x)). Mode "high" draws twice, to reach further into the tail."""
    dtype = float_dtype("gumbel", dtype)
    if not is_precise("gumbel", mode):
        return -ops.log(-ops.log(_positive("gumbel", key, shape, dtype)))
    info = ml_dtypes.finfo(dtype)
    coarse, fine = unit_interval("gumbel", key, (2, *as_shape("gumbel", shape)), dtype)
    u = gnp.where(coarse >= 0.5, coarse, coarse + float(info.eps) * fine + float(info.tiny))
    return -ops.log(-ops.log1p(-u))


def _square_root(cov: Array, method: str) -> Array:
    """A matrix whose product with its own transpose is `cov`."""
    if method == "cholesky":
        return gnp.linalg.cholesky(cov)
    if method == "svd":
        axes, variances, _ = gnp.linalg.svd(cov)
    else:
        variances, axes = gnp.linalg.eigh(cov)
    # Rounding may leave the variances of a singular matrix just below zero.
    noise = cov.shape[-1] * float(gnp.finfo(cov.dtype).eps) * gnp.max(variances, -1, keepdims=True, initial=0)
    return axes * ops.sqrt(ops.select((variances < 0) & (variances >= -noise), 0, variances))[..., None, :]


@fused("shape", "dtype", "method", "out_sharding")
@takes_out_sharding
def multivariate_normal(
    key: Array, mean: Any, cov: Any, shape: Sequence[int] | None = None, dtype: Any = None, method: str = "cholesky"
) -> Array:
    """Samples of shape `(*shape, n)` for a mean `[..., n]` and a covariance `[..., n, n]`.

    `method` factorises the covariance: "cholesky" needs it positive definite, and "svd" and "eigh" let it be singular.
    """
    check_choice("multivariate_normal", "method", method, ("cholesky", "svd", "eigh"))
    mean, cov = gnp.asarray(mean), gnp.asarray(cov)
    if not mean.ndim or cov.shape[-2:] != mean.shape[-1:] * 2:
        problem = f"multivariate_normal needs a mean [..., n] and a cov [..., n, n], but got {mean.aval} and {cov.aval}"
        raise ValueError(located(f"{problem}."))
    common = gnp.result_type(mean, cov, float)
    batch = sample_shape("multivariate_normal", shape, mean.shape[:-1], cov.shape[:-2])
    dtype = float_dtype("multivariate_normal", common if dtype is None else dtype)
    noise = normal(key, (*batch, mean.shape[-1]), dtype)
    spread = gnp.einsum("...ij,...j->...i", _square_root(cov.astype(common), method), noise)
    return ops.add(mean.astype(spread.dtype), spread)


def _orthonormal_rows(matrices: Array) -> Array:
    """By Gram and Schmidt's process, which, unlike Householder's, favours no signs."""

    def append(position: Array, basis: Array) -> Array:
        row = matrices[..., position, :]
        for _ in range(2):  # A second pass removes what rounding left of the first (Giraud et al., 2005).
            row = row - gnp.einsum("...i,...ij->...j", gnp.einsum("...ij,...j->...i", gnp.conj(basis), row), basis)
        return basis.at[..., position, :].set(row / gnp.sqrt(gnp.sum(row * gnp.conj(row), -1, keepdims=True)))

    return lax.fori_loop(0, matrices.shape[-2], append, gnp.zeros_like(matrices)) if matrices.size else matrices


@fused("n", "shape", "dtype", "m", "out_sharding")
@takes_out_sharding
def orthogonal(key: Array, n: int, shape: Sequence[int] = (), dtype: Any = None, m: int | None = None) -> Array:
    """Uniformly distributed `n` by `m` matrices (square by default) with orthonormal rows or columns."""
    m = n if m is None else m
    tall = normal(key, (*as_shape("orthogonal", shape), max(n, m), min(n, m)), dtype)
    wide = _orthonormal_rows(gnp.swapaxes(tall, -1, -2))
    return wide if n < m else gnp.swapaxes(wide, -1, -2)
