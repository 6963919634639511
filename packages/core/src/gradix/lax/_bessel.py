"""Modified Bessel functions of the first kind, scaled so that they do not overflow."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable

from gradix._base import dtypes
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array, scalar
from gradix.lax._arguments import operand
from gradix.typing import ArrayLike


def _series(ratios: Iterable[float], x: Array) -> Array:
    """1 + r1 x (1 + r2 x (1 + ...)), with the ratios multiplied out so that each term costs one multiply-add."""
    *coefficients, last = itertools.accumulate(ratios, operator.mul, initial=1.0)
    total: Array = scalar(last, x.dtype, True)
    for coefficient in reversed(coefficients):
        total = ops.add(coefficient, ops.mul(x, total))
    return total


@fused("name", "order")
def _scaled_bessel(name: str, order: int, value: ArrayLike) -> Array:
    """By the power series near zero and Hankel's expansion beyond (DLMF 10.25.2 and 10.40.1)."""
    given = operand(name, value)
    if given.dtype not in dtypes.FLOAT:
        raise TypeError(located(f"{name} needs floats, got {given.aval}."))
    x = ops.convert(given, dtypes.accumulator(given.dtype), given.weak_type)
    switch = 19 if x.dtype == dtypes.FLOAT64 else 9  # Hankel's least term is about exp(-2 * switch).
    is_near, terms = ops.lt(ops.abs(x), switch), range(1, 2 * switch + 1)
    near, far = ops.select(is_near, x, 0), ops.select(is_near, switch, ops.abs(x))
    power = _series([16 / (k * (k + order)) for k in terms], ops.square(ops.mul(near, 1 / 8)))  # No term underflows.
    hankel = _series([((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in terms], ops.div(1, far))
    if order:
        power, hankel = ops.mul(power, ops.mul(near, 0.5)), ops.mul(hankel, ops.sign(x))
    inside = ops.mul(power, ops.exp(ops.neg(ops.mul(near, ops.sign(near)))))
    outside = ops.mul(ops.mul(hankel, 1 / math.sqrt(2 * math.pi)), ops.rsqrt(far))
    return ops.convert(ops.select(is_near, inside, outside), given.dtype, given.weak_type)


def bessel_i0e(x: ArrayLike) -> Array:
    """exp(-|x|) times the modified Bessel function of order 0."""
    return _scaled_bessel("bessel_i0e", 0, x)


def bessel_i1e(x: ArrayLike) -> Array:
    """exp(-|x|) times the modified Bessel function of order 1."""
    return _scaled_bessel("bessel_i1e", 1, x)
