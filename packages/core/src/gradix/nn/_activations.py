"""Activation functions. Integers are converted to floats wherever the result is not piecewise integral."""

from __future__ import annotations

import math
from typing import Any

from gradix import numpy as gnp
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array, as_array
from gradix.lax._arguments import as_axis
from gradix.numpy._promotion import promote_inexact


def identity(x: Any) -> Array:
    """`x` as an array."""
    return as_array(x, "The argument of identity")


@fused()
def relu(x: Any) -> Array:
    """max(x, 0), with slope 0 at 0."""
    x = as_array(x, "The argument of relu")
    return gnp.where(x <= 0, 0, x)  # The derivative needs only the mask, and NaN stays NaN.


@fused()
def relu6(x: Any) -> Array:
    """min(max(x, 0), 6), with slope 0 at both corners."""
    (x,) = promote_inexact("relu6", x)
    return gnp.where(x >= 6, 6, relu(x))


@fused()
def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Array:
    """`x` where it is not negative, and `negative_slope * x` elsewhere."""
    x = as_array(x, "The argument of leaky_relu")
    return gnp.where(x >= 0, x, negative_slope * x)


@fused()
def hard_tanh(x: Any) -> Array:
    """`x` clipped to [-1, 1]."""
    x = as_array(x, "The argument of hard_tanh")
    return gnp.where(x > 1, 1, gnp.where(x < -1, -1, x))


def sigmoid(x: Any) -> Array:
    """1 / (1 + exp(-x))"""
    return ops.logistic(*promote_inexact("sigmoid", x))


@fused()
def hard_sigmoid(x: Any) -> Array:
    """relu6(x + 3) / 6"""
    (x,) = promote_inexact("hard_sigmoid", x)
    return relu6(x + 3) / 6


@fused()
def sparse_sigmoid(x: Any) -> Array:
    """(x + 1) / 2 clipped to [0, 1], the slope of `sparse_plus`."""
    (x,) = promote_inexact("sparse_sigmoid", x)
    return 0.5 * gnp.clip(x + 1, 0, 2)


@fused()
def soft_sign(x: Any) -> Array:
    """x / (|x| + 1)"""
    (x,) = promote_inexact("soft_sign", x)
    return x / (abs(x) + 1)


@fused()
def silu(x: Any) -> Array:
    """x * sigmoid(x), also called swish."""
    (x,) = promote_inexact("silu", x)
    return x * ops.logistic(x)


@fused()
def hard_silu(x: Any) -> Array:
    """x * hard_sigmoid(x), also called hard swish."""
    (x,) = promote_inexact("hard_silu", x)
    return x * hard_sigmoid(x)


@fused()
def softplus(x: Any) -> Array:
    """log(1 + exp(x))"""
    (x,) = promote_inexact("softplus", x)
    # One mask serves both terms, so derivatives of every order are right at 0.
    return gnp.where(x > 0, x, 0) + ops.log1p(ops.exp(gnp.where(x > 0, -x, x)))


@fused()
def log_sigmoid(x: Any) -> Array:
    """log(sigmoid(x)), accurate in both tails."""
    (x,) = promote_inexact("log_sigmoid", x)
    return -softplus(-x)


@fused()
def log1mexp(x: Any) -> Array:
    """log(1 - exp(-x)) for x >= 0, accurate both near 0 and far from it."""
    (x,) = promote_inexact("log1mexp", x)
    return gnp.where(x < math.log(2), ops.log(-ops.expm1(-x)), ops.log1p(-ops.exp(-x)))


@fused()
def sparse_plus(x: Any) -> Array:
    """0 up to -1, `x` from 1 on, and (x + 1)² / 4 in between."""
    (x,) = promote_inexact("sparse_plus", x)
    return gnp.where(x <= -1, 0, gnp.where(x >= 1, x, ops.square(x + 1) / 4))


@fused()
def squareplus(x: Any, b: Any = 4) -> Array:
    """(x + sqrt(x² + b)) / 2"""
    x, b = promote_inexact("squareplus", x, b)
    root = ops.sqrt(ops.square(x) + b)
    return gnp.where(x < 0, b / (root - x), x + root) / 2  # The sum would cancel for negative x.


@fused()
def mish(x: Any) -> Array:
    """x * tanh(softplus(x))"""
    (x,) = promote_inexact("mish", x)
    return x * ops.tanh(softplus(x))


@fused()
def elu(x: Any, alpha: Any = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    (x,) = promote_inexact("elu", x)
    return gnp.where(x > 0, x, alpha * ops.expm1(gnp.where(x > 0, 0, x)))


@fused()
def celu(x: Any, alpha: Any = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere, so that the slope is continuous."""
    (x,) = promote_inexact("celu", x)
    return gnp.where(x > 0, x, alpha * gnp.expm1(gnp.where(x > 0, 0, x) / alpha))


@fused()
def selu(x: Any) -> Array:
    """`elu`, scaled so that standard normal inputs give outputs of mean 0 and variance 1 (Klambauer et al., 2017)."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@fused("approximate")
def gelu(x: Any, approximate: bool = True) -> Array:
    """`x` times the normal distribution function of `x`, or by default times its approximation by tanh."""
    (x,) = promote_inexact("gelu", x)
    if not approximate:
        return 0.5 * x * ops.erfc(x * -math.sqrt(0.5))
    slope = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
    return x * ops.logistic(x * (slope + 0.044715 * slope * ops.square(x)))


@fused("axis")
def glu(x: Any, axis: int = -1) -> Array:
    """The first half of `x` along `axis`, times the sigmoid of the second."""
    (x,) = promote_inexact("glu", x)
    if x.shape[as_axis("glu", axis, x.ndim)] % 2:
        raise ValueError(located(f"glu needs an even size along axis {axis}, but got {x.aval}."))
    value, gate = gnp.split(x, 2, axis)
    return value * ops.logistic(gate)


swish, hard_swish = silu, hard_silu
