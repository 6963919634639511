"""The gamma function and its relatives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gradix import numpy as gnp
from gradix._base import dtypes
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax import _incomplete_beta, _incomplete_gamma, _zeta
from gradix.lax._arguments import known, operand, static_int
from gradix.lax._branches import cond
from gradix.lax._numerics import (
    LOG_ROOT_TWO_PI,
    STIRLING_FROM,
    bernoulli_numbers,
    by_width,
    first_of,
    in_working_precision,
    is_integer,
    is_pole,
    parity_sign,
    per_element,
    stirling_remainder,
)
from gradix.numpy._promotion import promote_inexact
from gradix.scipy._definition import real_function

_LAST_FINITE_BERNOULLI = 258


def gamma_sign(x: Array) -> Array:
    """The sign of the gamma function away from its poles."""
    return ops.select(x < 0, parity_sign(ops.floor(x)), 1)


@per_element
def log_rising(z: Array, m: Array) -> Array:
    """log|Γ(z + m) / Γ(z)|. For large arguments the two terms cancel, so Stirling's series is subtracted termwise."""
    total = z + m

    def far() -> Array:
        remainder = stirling_remainder(total) - stirling_remainder(z)
        return m * (ops.log(total) - 1) + (z - 0.5) * ops.log1p(m / z) + remainder

    value = cond(
        ops.minimum(z, total) >= by_width(z, STIRLING_FROM, 50), far, lambda: ops.lgamma(total) - ops.lgamma(z)
    )
    return ops.select(z == math.inf, ops.select(m == 0, 0, m * z), value)


def log_beta(a: Array, b: Array) -> Array:
    small, large = ops.select(a < b, a, b), ops.select(a < b, b, a)
    return ops.lgamma(small) - log_rising(large, small)


def log_choose(n: Array, k: Array) -> Array:
    k = ops.select(2 * k < n, k, n - k)
    return log_rising(n - k + 1, k) - ops.lgamma(k + 1)


def _whole_if(is_whole: Array, value: Array) -> Array:
    """Removes the rounding error of a value that is known to be an integer, and keeps its derivative."""
    return value + ops.stop_gradient(ops.select(is_whole & ops.is_finite(value), ops.round_even(value) - value, 0))


def _complex_loggamma(z: Array) -> Array:
    """By Stirling's series after a shift away from the origin, and by reflection on the left."""
    is_below = gnp.signbit(ops.imag(z))
    z = ops.select(is_below, ops.conj(z), z)
    x = ops.real(z)
    right = ops.select(x < 0, 1 - z, z)
    is_near = abs(right) < STIRLING_FROM
    w = ops.select(is_near, right + STIRLING_FROM, right)
    # The phases of two factors add up to less than π, so that their product stays on the principal branch.
    shift = sum(ops.log((right + k) * (right + (k + 1))) for k in range(0, STIRLING_FROM, 2))
    value = (w - 0.5) * ops.log(w) - w + LOG_ROOT_TWO_PI + stirling_remainder(w) - ops.select(is_near, shift, 0)
    log_sine = ops.log(-ops.expm1(2j * math.pi * (z - ops.round_even(x)))) - 1j * math.pi * (z - 0.5)
    value = ops.select(x < 0, 2 * LOG_ROOT_TWO_PI - log_sine - value, value)
    at_pole = is_pole(x) & (ops.imag(z) == 0)
    return first_of((at_pole, complex(math.nan, math.nan)), (is_below, ops.conj(value)), otherwise=value)


@real_function(if_complex=_complex_loggamma)
def loggamma(x: Any) -> Array:
    """The principal branch of the logarithm of the gamma function. It is NaN for a negative real `x`."""
    return ops.select(x < 0, math.nan, ops.lgamma(x))


@real_function()
def gammasgn(x: Any) -> Array:
    """The sign of the gamma function, which is NaN at the negative integers."""
    return first_of((x == 0, gnp.copysign(1, x)), (is_pole(x) | (x != x), math.nan), otherwise=gamma_sign(x))


@real_function(wide=True, if_complex=lambda z: ops.exp(_complex_loggamma(z)))
def gamma(x: Any) -> Array:
    """The gamma function, of a real or complex argument."""
    return _whole_if(is_integer(x), gammasgn(ops.stop_gradient(x)) * ops.exp(ops.lgamma(x)))


def factorial(n: Any, exact: bool = False) -> Array:
    """gamma(n + 1) as a float, or 0 for a negative `n`."""
    if exact:
        raise NotImplementedError(located("factorial gives only floats. For exact=True, use `math.factorial`."))
    return _factorial(n)


@real_function(wide=True)
def _factorial(n: Any) -> Array:
    return ops.select(n < 0, 0, gamma(n + 1))


@fused("repetition")
def comb(N: Any, k: Any, *, repetition: bool = False) -> Array:
    """The number of ways to choose `k` of `N` things, as a float. With `repetition`, a thing may be chosen again."""

    def ways(n: Array, k: Array) -> Array:
        pool = n + k - 1 if repetition else n
        count = _whole_if(is_integer(n) & is_integer(k), ops.exp(log_choose(pool, k)))
        return first_of(((n == 0) & (k == 0), 1), ((k < 0) | (k > pool), 0), otherwise=count)

    return in_working_precision("comb", ways, promote_inexact("comb", N, k), wide=True)


@real_function(wide=True)
def poch(z: Any, m: Any) -> Array:
    """The rising factorial gamma(z + m) / gamma(z), with its limit where both are infinite."""
    cancels = is_pole(z) & is_pole(z + m)
    sign = ops.select(cancels, parity_sign(m), gamma_sign(z) * gamma_sign(z + m))
    value = sign * ops.exp(log_rising(ops.select(cancels, 1 - z - m, z), m))
    return ops.select(is_pole(z + m) & ~cancels, math.inf, _whole_if(is_integer(z) & is_integer(m) & (m >= 0), value))


@real_function()
def betaln(a: Any, b: Any) -> Array:
    """The logarithm of the magnitude of the beta function."""
    return log_beta(a, b)


@real_function(wide=True)
def beta(a: Any, b: Any) -> Array:
    """gamma(a) gamma(b) / gamma(a + b), with its limit where poles cancel."""
    small, large = ops.select(a < b, a, b), ops.select(a < b, b, a)
    cancels = is_pole(small) & is_pole(a + b) & (large > 0)
    sign = ops.select(cancels, parity_sign(large), gamma_sign(a) * gamma_sign(b) * gamma_sign(a + b))
    value = sign * ops.exp(log_beta(ops.select(cancels, 1 - a - b, small), large))
    return ops.select((is_pole(a) | is_pole(b)) & ~cancels, math.inf, value)


def multigammaln(a: Any, d: Any) -> Array:
    """The logarithm of the multivariate gamma function of dimension `d`, which must be known when tracing."""
    count = known(d, "the dimension given to multigammaln")
    if count != int(count) or count < 0:
        raise ValueError(located(f"multigammaln: `d` must be a whole number that is not negative, got {count}."))
    return _multigammaln(a, int(count))


@fused("d")
def _multigammaln(a: Any, d: int) -> Array:
    (a,) = promote_inexact("multigammaln", a)
    terms = ops.lgamma(ops.sub(a[..., None], gnp.arange(d, dtype=a.dtype) / 2))
    return gnp.sum(terms, -1) + d * (d - 1) / 4 * math.log(math.pi)


@real_function()
def gammainc(a: Any, x: Any) -> Array:
    """The regularised lower incomplete gamma function."""
    return _incomplete_gamma.lower_tail(a, x)


@real_function()
def gammaincc(a: Any, x: Any) -> Array:
    """1 - gammainc(a, x), accurate also where it is tiny."""
    return _incomplete_gamma.upper_tail(a, x)


@real_function(wide=True)
def betainc(a: Any, b: Any, x: Any) -> Array:
    """The regularised incomplete beta function, differentiable in all three arguments."""
    return _incomplete_beta.beta_tail(a, b, x)


@fused()
def polygamma(n: Any, x: Any) -> Array:
    """Derivative number `n`, an integer, of `digamma`."""
    if (dtype := operand("polygamma", n).dtype) not in dtypes.INTEGER:
        raise ValueError(located(f"Argument `n` to polygamma must be of integer type, got {dtype}."))
    return _zeta.polygamma(*promote_inexact("polygamma", n, x))


@fused()
def zeta(x: Any, q: Any = None) -> Array:
    """Hurwitz's zeta function: the sum of (q + k)**-x over k = 0, 1, ..., for x > 1."""
    if q is None:
        raise NotImplementedError(located("zeta needs `q`. For Riemann's function at x > 1, pass q=1."))
    return _zeta.zeta(*promote_inexact("zeta", x, q))


def bernoulli(n: int) -> Array:
    """The Bernoulli numbers B(0) to B(n), with B(1) = -1/2."""
    if (last := static_int(n, "the argument of bernoulli")) < 0:
        raise ValueError(located(f"bernoulli: `n` must be a non-negative integer, got {last}."))
    finite = [float(number) for number in bernoulli_numbers(min(last, _LAST_FINITE_BERNOULLI))]
    overflowed = [(-math.inf, 0, math.inf, 0)[k % 4] for k in range(len(finite), last + 1)]
    with np.errstate(over="ignore"):
        return gnp.asarray(np.array(finite + overflowed, dtypes.canonicalize(dtypes.FLOAT64)))
