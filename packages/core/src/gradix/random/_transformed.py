"""Continuous distributions whose samples are closed forms in uniform and normal ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradix import numpy as gnp
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._sharding.constraints import takes_out_sharding
from gradix._tracing.array import Array
from gradix.lax._arguments import as_shape
from gradix.random._continuous import exponential, normal, uniform
from gradix.random._discrete import rademacher
from gradix.random._keys import split
from gradix.random._parameters import request


def log_uniform(key: Array, shape: Sequence[int], dtype: Any) -> Array:
    """The logarithms of uniform samples, with 1 standing in for 0 so that all are finite."""
    u = uniform(key, shape, dtype)
    return ops.log(ops.select(u == 0, 1, u))


@fused("shape", "dtype", "out_sharding")
@takes_out_sharding
def pareto(key: Array, b: Any, shape: Sequence[int] | None = None, dtype: Any = None) -> Array:
    """Samples with density b / x**(b + 1) for x >= 1."""
    wanted, (b,) = request("pareto", shape, dtype, b)
    return wanted.rounded(ops.exp(exponential(key, *wanted.working) / b))


@fused("shape", "dtype", "out_sharding")
@takes_out_sharding
def rayleigh(key: Array, scale: Any, shape: Sequence[int] | None = None, dtype: Any = None) -> Array:
    """The lengths of normal vectors in the plane, whose components have standard deviation `scale`."""
    wanted, (scale,) = request("rayleigh", shape, dtype, scale)
    return wanted.rounded(scale * ops.sqrt(abs(2 * log_uniform(key, *wanted.working))))


@fused("shape", "dtype")
def weibull_min(key: Array, scale: Any, concentration: Any, shape: Sequence[int] = (), dtype: Any = None) -> Array:
    """Samples that exceed x with probability exp(-(x / scale)**concentration)."""
    wanted, (scale, concentration) = request("weibull_min", shape or None, dtype, scale, concentration)
    return wanted.rounded(scale * ops.pow(exponential(key, *wanted.working), 1 / concentration))


@fused("shape", "dtype", "out_sharding")
@takes_out_sharding
def maxwell(key: Array, shape: Sequence[int] = (), dtype: Any = None) -> Array:
    """The lengths of standard normal vectors in three dimensions."""
    wanted, _ = request("maxwell", (*as_shape("maxwell", shape), 3), dtype)
    return wanted.rounded(ops.sqrt(gnp.sum(ops.square(normal(key, *wanted.working)), -1)))


@fused("shape", "dtype")
def double_sided_maxwell(key: Array, loc: Any, scale: Any, shape: Sequence[int] = (), dtype: Any = None) -> Array:
    """`loc` plus or minus `scale` times samples of `maxwell`.

    As in JAX, the parameters' shape is appended to `shape`, and also stands in for an empty one.
    """
    wanted, (loc, scale) = request("double_sided_maxwell", None, dtype, loc, scale)
    whole = (as_shape("double_sided_maxwell", shape) or wanted.shape) + wanted.shape
    length_key, sign_key = split(key)
    return wanted.rounded(rademacher(sign_key, whole, loc.dtype) * maxwell(length_key, whole, loc.dtype) * scale + loc)


@fused("shape", "dtype", "out_sharding")
@takes_out_sharding
def triangular(
    key: Array, left: Any, mode: Any, right: Any, shape: Sequence[int] | None = None, dtype: Any = None
) -> Array:
    """Samples whose density rises linearly from `left` to `mode`, and falls from there to `right`."""
    wanted, (left, mode, right) = request("triangular", shape, dtype, left, mode, right)
    u, width = uniform(key, *wanted.working), right - left
    rising, falling = left + ops.sqrt(u * width * (mode - left)), right - ops.sqrt((1 - u) * width * (right - mode))
    return wanted.rounded(ops.select(u * width < mode - left, rising, falling))


@fused("shape", "dtype", "out_sharding")
@takes_out_sharding
def wald(key: Array, mean: Any, shape: Sequence[int] | None = None, dtype: Any = None) -> Array:
    """Samples of the inverse Gaussian distribution with this mean and a shape parameter of 1."""
    wanted, (mean,) = request("wald", shape, dtype, mean)
    normal_key, choice_key = split(key)
    # The roots of Michael, Schucany and Haas (1976) are mean * ratio and mean / ratio. In this form nothing cancels.
    half = abs(normal(normal_key, *wanted.working)) * ops.sqrt(mean) / 2
    ratio = ops.square(half + ops.sqrt(1 + half * half))
    takes_smaller = uniform(choice_key, *wanted.working) <= 1 / (1 + 1 / ratio)
    return wanted.rounded(ops.select(takes_smaller, mean / ratio, mean * ratio))
