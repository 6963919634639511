"""Distributions of counts.

In JAX's streams every element takes part in every round of a loop, with one key for the round, so these loops run over
whole arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from gradix import lax
from gradix import numpy as gnp
from gradix._base import dtypes
from gradix._base.dtypes import FLOAT32, FLOAT64, INEXACT, DType
from gradix._base.source import located
from gradix._ir.types import ArrayType, Shape
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives.shape import broadcast_to, full
from gradix._sharding.constraints import takes_out_sharding
from gradix._tracing.array import Array
from gradix.lax._arguments import as_dtype, cast
from gradix.lax._incomplete_gamma import log_poisson
from gradix.lax._numerics import first_of, per_element
from gradix.numpy._promotion import promote_dtypes, promote_inexact
from gradix.random._continuous import float_dtype, sample_shape, uniform
from gradix.random._keys import sample_dtype, split
from gradix.random._parameters import check_method
from gradix.random._transformed import log_uniform

_REJECTION_FROM = 10  # The mean from which rejection is valid, and quicker than counting arrivals.
_MOST_ROUNDS = 200  # Far more than a valid parameter ever needs.


def _integer_dtype(operation: str, dtype: Any) -> DType:
    return sample_dtype(operation, dtype, dtypes.INT64, dtypes.INTEGER, "an integer")


def _arrivals(key: Array, shape: Shape, limit: Array, wait: Callable[[Array], tuple[Array, Array]]) -> Array:
    """How many waits in a row fit within `limit`. `wait(key)` gives the next key and the waits."""

    def step(state: Any) -> Any:
        rounds, key, elapsed, count = state
        key, waits = wait(key)
        return rounds + 1, key, elapsed + waits, count + (elapsed + waits <= limit)

    zeros = full(ArrayType(shape, limit.dtype), 0)
    is_unfinished = lambda state: gnp.any(state[2] <= limit) & (state[0] < _MOST_ROUNDS)
    return ops.convert(lax.while_loop(is_unfinished, step, (0, key, zeros, gnp.zeros(shape, "int32")))[3], FLOAT64)


def _transformed_rejection(
    key: Array, drawn: ArrayType, hat: Sequence[Array], log_height: Callable[..., Array], parameters: Sequence[Array]
) -> Array:
    """Hörmann's method (1993), in float64. `hat` holds his a, b, c and v_r, and the largest count.

    `log_height(k, *parameters)` is the logarithm of the probability of k, scaled to the hat.
    """

    @per_element
    def attempt(u: Array, v: Array, kept: Array, a: Array, b: Array, c: Array, sure: Array, *rest: Array) -> Array:
        (most, *parameters), margin = rest, 0.5 - abs(u)
        k = ops.floor((2 * a / margin + b) * u + c)
        is_under = lambda: ops.log(v / (a / (margin * margin) + b)) <= log_height(k, *parameters)
        is_sure = (margin >= 0.07) & (v <= sure)
        is_accepted = lax.cond(is_sure | (k < 0) | (k > most), lambda: is_sure, is_under)
        return ops.select(is_accepted, k, kept)

    def step(state: Any) -> Any:
        key, *parts = split(state[1], 3)
        u, v = (ops.convert(uniform(part, drawn.shape, drawn.dtype), FLOAT64) for part in parts)
        return state[0] + 1, key, attempt(u - 0.5, v, state[2], *hat, *parameters)

    is_unfinished = lambda state: gnp.any(state[2] < 0) & (state[0] < _MOST_ROUNDS)
    return lax.while_loop(is_unfinished, step, (0, key, full(ArrayType(drawn.shape, FLOAT64), -1)))[2]


def _either(shape: Shape, is_first: Array, first: Callable[[], Array], second: Callable[[], Array]) -> Array:
    """Chooses between two samplers, and skips one that no element needs."""
    skip = lambda: full(ArrayType(shape, FLOAT64), 0)
    return ops.select(is_first, lax.cond(gnp.any(is_first), first, skip), lax.cond(gnp.all(is_first), skip, second))


def _poisson_by_rejection(key: Array, shape: Shape, mean: Array) -> Array:
    b = 0.931 + 2.53 * ops.sqrt(mean)
    hat = (-0.059 + 0.02483 * b, b, mean + 0.43, 0.9277 - 3.6224 / (b - 2), 2 * mean + 1000)
    log_height = lambda k, mean, log_area: log_poisson(k, mean) - log_area
    parameters = (mean, ops.log(1.1239 + 1.1328 / (b - 3.4)))
    return _transformed_rejection(key, ArrayType(shape, FLOAT32), hat, log_height, parameters)


@fused("shape", "dtype", "method", "out_sharding")
@takes_out_sharding
def poisson(
    key: Array, lam: Any, shape: Sequence[int] | None = None, dtype: Any = None, *, method: str = "exact"
) -> Array:
    """Counts of events with mean `lam`, exact for either `method`. A negative or NaN mean gives -1."""
    check_method("poisson", method)
    dtype, mean = _integer_dtype("poisson", dtype), ops.stop_gradient(cast("poisson", lam, FLOAT64))
    whole, is_small = sample_shape("poisson", shape, mean.shape), ~(mean >= _REJECTION_FROM)

    def wait(key: Array) -> tuple[Array, Array]:
        key, part = split(key)
        return key, -ops.log(uniform(part, whole, FLOAT32))

    counts = _either(
        whole,
        is_small,
        lambda: _arrivals(key, whole, ops.convert(ops.select(is_small, mean, -1), FLOAT32), wait),
        lambda: _poisson_by_rejection(key, whole, ops.select(is_small, 1e5, ops.minimum(mean, 2.0**65))),
    )
    return ops.convert(ops.select(mean >= 0, counts, -1), dtype)


def _binomial_by_rejection(key: Array, drawn: ArrayType, n: Array, p: Array) -> Array:
    def log_weight(k: Array, n: Array, successes: Array, failures: Array) -> Array:
        return log_poisson(k, successes) + log_poisson(n - k, failures)

    spread, parameters = ops.sqrt(n * p * (1 - p)), (n, n * p, n * (1 - p))
    b = 1.15 + 2.53 * spread
    hat = (-0.0873 + 0.0248 * b + 0.01 * p, b, n * p + 0.5, 0.92 - 4.2 / b, n)
    log_area = log_weight(ops.floor((n + 1) * p), *parameters) + ops.log((2.83 + 5.1 / b) * spread)
    log_height = lambda k, log_area, *parameters: log_weight(k, *parameters) - log_area
    return _transformed_rejection(key, drawn, hat, log_height, (log_area, *parameters))


def _binomial(key: Array, trials: Array, chance: Array, shape: Shape) -> Array:
    """Counts in float64. The rarer outcome is the one that is counted."""
    drawn = ArrayType(shape, dtypes.accumulator(chance.dtype))
    trials, chance = (ops.stop_gradient(ops.convert(x, FLOAT64)) for x in (trials, chance))
    is_valid, n, p = (trials >= 0) & (chance >= 0) & (chance <= 1), ops.floor(trials), ops.minimum(chance, 1 - chance)
    is_ordinary = is_valid & (n < math.inf) & (p > 0)
    is_small = ~is_ordinary | (ops.convert(trials * p, drawn.dtype) <= _REJECTION_FROM)

    def wait(key: Array) -> tuple[Array, Array]:
        part, key = split(key)
        return key, ops.ceil(ops.log(uniform(part, shape, drawn.dtype)) / ops.convert(ops.log1p(-p), drawn.dtype))

    rare = _either(
        shape,
        is_small,
        lambda: _arrivals(key, shape, ops.convert(ops.select(is_small & is_ordinary, n, math.nan), drawn.dtype), wait),
        lambda: _binomial_by_rejection(key, drawn, ops.select(is_small, 1e4, n), ops.select(is_small, 0.5, p)),
    )
    is_endless = (n == math.inf) & (chance > 0)
    return first_of((~is_valid, math.nan), (is_endless, n), (chance < 0.5, rare), otherwise=n - rare)


@fused("shape", "dtype")
def binomial(key: Array, n: Any, p: Any, shape: Sequence[int] | None = None, dtype: Any = None) -> Array:
    """The successes in `n` trials of probability `p`, as floats. Invalid parameters give NaN."""
    trials, (chance,) = cast("binomial", n, FLOAT64), promote_inexact("binomial", p)
    counts = _binomial(key, trials, chance, sample_shape("binomial", shape, trials.shape, chance.shape))
    return ops.convert(counts, float_dtype("binomial", dtype))


@fused("shape", "dtype", "unroll")
def multinomial(
    key: Array, n: Any, p: Any, *, shape: Sequence[int] | None = None, dtype: Any = None, unroll: int | bool = 1
) -> Array:
    """How `n` trials fall among outcomes whose probabilities lie along the last axis of `p`, which `shape` includes."""
    trials, (_, chances) = cast("multinomial", n, FLOAT64), promote_dtypes("multinomial", n, p, domain=INEXACT)
    if not chances.ndim:
        raise ValueError(located("multinomial needs a last axis of `p` with one probability for each outcome."))
    whole = sample_shape("multinomial", shape, (*trials.shape, 1), chances.shape)
    chances = gnp.moveaxis(gnp.broadcast_to(chances.astype(dtypes.accumulator(chances.dtype)), whole), -1, 0)
    left = lax.cumsum(chances, 0, reverse=True)

    def take_share(remaining: Array, outcome: tuple[Array, Array]) -> tuple[Array, Array]:
        count = _binomial(outcome[0], remaining, outcome[1], whole[:-1])
        return remaining - count, count

    outcomes = (split(key, whole[-1]), gnp.clip(chances / ops.select(left == 0, 1, left), 0, 1))
    _, counts = lax.scan(take_share, broadcast_to(trials, whole[:-1]), outcomes, unroll=unroll)
    return gnp.moveaxis(ops.convert(counts, as_dtype("multinomial", dtype)), 0, -1)


@fused("shape", "dtype", "out_sharding")
@takes_out_sharding
def geometric(key: Array, p: Any, shape: Sequence[int] | None = None, dtype: Any = None) -> Array:
    """The number of trials of probability `p` up to and including the first success."""
    dtype, (p,) = _integer_dtype("geometric", dtype), promote_inexact("geometric", p)
    p = ops.convert(p, dtypes.accumulator(p.dtype))
    waits = log_uniform(key, sample_shape("geometric", shape, p.shape), p.dtype) / ops.log1p(-p)
    return ops.convert(ops.floor(waits) + 1, dtype)
