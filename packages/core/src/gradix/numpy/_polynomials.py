"""Polynomials as vectors of coefficients, the highest power first."""

from __future__ import annotations

import functools
from typing import Any

from gradix._base import dtypes
from gradix._base.dtypes import INEXACT
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import shape as shapes
from gradix._primitives.spectra import Eig
from gradix._tracing.array import Array
from gradix.lax._arguments import static_int
from gradix.lax._hot import fused_when_hot
from gradix.lax._loops import scan
from gradix.numpy._conversion import asarray
from gradix.numpy._creation import arange, ones, zeros
from gradix.numpy._editing import trim_zeros
from gradix.numpy._joining import concatenate, stack
from gradix.numpy._promotion import promote_dtypes, promote_one
from gradix.numpy._shapes import atleast_1d, broadcast_to
from gradix.numpy._signal import convolve
from gradix.typing import ArrayLike


@fused("unroll")
def polyval(p: ArrayLike, x: ArrayLike, *, unroll: int = 16) -> Array:
    """The value at x by Horner's rule, in a loop unrolled by `unroll`."""
    coefficients, at = promote_dtypes("polyval", p, x)
    start = zeros(shapes.broadcast_shapes("polyval", coefficients.shape[1:], at.shape), at.dtype)
    if not len(coefficients):
        return start

    def step(value: Array, coefficient: Array) -> Array:
        return value * at + coefficient

    start, rest = start + coefficients[0], coefficients[1:]
    if len(rest) <= unroll:
        return functools.reduce(step, rest, start)
    return scan(lambda value, coefficient: (step(value, coefficient), None), start, rest, unroll=unroll)[0]


@fused_when_hot
def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The sum of two polynomials."""
    x, y = promote_dtypes("polyadd", a1, a2)
    x, y = (shapes.pad(p, [(max(len(x), len(y)) - len(p), 0, 0)] + [(0, 0, 0)] * (p.ndim - 1)) for p in (x, y))
    return x + y


@fused_when_hot
def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The first polynomial less the second."""
    x, y = promote_dtypes("polysub", a1, a2)
    return polyadd(x, -y)


def polymul(a1: ArrayLike, a2: ArrayLike, *, trim_leading_zeros: bool = False) -> Array:
    """The product of two polynomials. Trimming their leading zeros needs known coefficients."""
    factors = [trim_zeros(p, "f") if trim_leading_zeros else p for p in promote_dtypes("polymul", a1, a2)]
    first, second = [p if p.size else zeros(1, p.dtype) for p in factors]
    return convolve(first, second)


def polydiv(u: ArrayLike, v: ArrayLike, *, trim_leading_zeros: bool = False) -> tuple[Array, Array]:
    """The quotient and the remainder of two polynomials. The remainder is as long as `u` unless it is trimmed."""
    rest, divisor = map(atleast_1d, promote_dtypes("polydiv", u, v, domain=INEXACT))
    quotient = []
    for k in range(len(rest) - len(divisor) + 1):
        quotient.append(rest[k] / divisor[0])
        rest = rest.at[k : k + len(divisor)].subtract(quotient[-1] * divisor).at[k].set(0)
    return stack(quotient) if quotient else zeros(1, rest.dtype), trim_zeros(rest, "f") if trim_leading_zeros else rest


def _order(name: str, m: int) -> int:
    order = static_int(m, f"the order of {name}")
    if order < 0:
        raise ValueError(located(f"{name} needs an order that is not negative, got {order}."))
    return order


@fused_when_hot
def polyder(p: ArrayLike, m: int = 1) -> Array:
    """The `m`-th derivative of a polynomial."""
    x = promote_one("polyder", p, INEXACT)
    for _ in range(_order("polyder", m)):
        x = x[:-1] * arange(len(x) - 1, 0, -1, dtype=x.dtype)
    return x


@fused_when_hot
def polyint(p: ArrayLike, m: int = 1, k: Any = None) -> Array:
    """The `m`-th antiderivative of a polynomial, with the constants of integration `k` in the order of use."""
    x, constants = promote_dtypes("polyint", p, asarray(0 if k is None else k), domain=INEXACT)
    for constant in broadcast_to(constants, _order("polyint", m)):
        x = concatenate([x / arange(len(x), 0, -1, dtype=x.dtype), constant[None]])
    return x


@fused()
def poly(seq_of_zeros: ArrayLike) -> Array:
    """The monic polynomial with the given roots, or the characteristic polynomial of a square matrix."""
    x = atleast_1d(promote_one("poly", seq_of_zeros, INEXACT))
    if x.ndim == 2 and x.shape[0] == x.shape[1]:
        (x,) = Eig(right=False)(x)
    if x.ndim != 1:
        raise ValueError(located(f"poly needs a vector of roots or a square matrix, got {x.aval}."))
    result = ones(1, x.dtype)
    for root in x:
        result = shapes.pad(result, [(0, 1, 0)]) - root * shapes.pad(result, [(1, 0, 0)])
    return result if x.size else result[0]


@fused("N", "increasing")
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """The matrix whose columns are the first N powers of a vector, the highest first unless `increasing` is set."""
    base = promote_one("vander", x, dtypes.NUMBER)
    if base.ndim != 1:
        raise ValueError(located(f"vander needs a vector, got {base.aval}."))
    powers = range(_order("vander", base.size if N is None else N))[:: 1 if increasing else -1]
    return stack([base**power for power in powers], 1) if powers else zeros((base.size, 0), base.dtype)
