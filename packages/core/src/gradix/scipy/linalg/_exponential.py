"""The matrix exponential, by scaling and squaring with Padé approximants (Higham, 2005)."""

from __future__ import annotations

import functools
import math
from typing import Any

import gradix.numpy as gnp
from gradix import lax
from gradix._base import dtypes
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import linalg
from gradix._tracing.array import Array
from gradix._transforms.differentiate import jvp
from gradix.lax._arguments import check_choice
from gradix.numpy._systems import inexact, square
from gradix.typing import ArrayLike

# For each degree, the greatest 1-norm at which the approximant's backward error is below rounding.
_REACH = {
    dtypes.FLOAT32: {3: 0.4258, 5: 1.880, 7: 3.925},
    dtypes.FLOAT64: {3: 0.01495, 5: 0.2539, 7: 0.9504, 9: 2.097, 13: 5.371},
}


def _pade_parts(degree: int, a: Array) -> tuple[Array, Array]:
    """The even and the odd terms of the numerator. The denominator is their difference."""
    coefficients = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    powers = [gnp.eye(len(a), dtype=a.dtype), a @ a]
    while len(powers) <= (3 if degree == 13 else degree // 2):
        powers.append(powers[-1] @ powers[1])

    def polynomial(weights: list[float]) -> Any:
        low = sum(weight * power for weight, power in zip(weights, powers, strict=False))
        high = [weight * power for weight, power in zip(weights[len(powers) :], powers[1:], strict=False)]
        return low + powers[-1] @ sum(high) if high else low

    return polynomial(coefficients[::2]), a @ polynomial(coefficients[1::2])


def _exponential(a: Array, upper_triangular: bool, max_squarings: int) -> Array:
    reach, norm = _REACH[dtypes.real_part(a.dtype)], abs(lax.stop_gradient(a)).sum(0).max(initial=0)
    needed = gnp.log2(norm / max(reach.values()))
    is_feasible = needed < max_squarings + 1
    squarings = gnp.where(is_feasible, gnp.clip(gnp.ceil(needed), 0, max_squarings), 0).astype(dtypes.INT32)
    choice = sum((norm > bound).astype(dtypes.INT32) for bound in reach.values())
    branches = [functools.partial(_pade_parts, degree) for degree in reach]
    even, odd = lax.switch(choice, branches, a * gnp.ldexp(gnp.ones_like(norm), -squarings))
    solve = linalg.TriangularSolve(lower=False) if upper_triangular else linalg.solve
    result = lax.fori_loop(0, squarings, lambda _, x: x @ x, solve(even - odd, even + odd))
    return result * gnp.where(is_feasible, 1, math.nan)


@fused("upper_triangular", "max_squarings")
def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int = 16) -> Array:
    """The exponentials of square matrices; NaN where the norm is too great for `max_squarings` halvings to tame."""
    a = square("expm", *inexact("expm", A))
    linalg.check_matrix("expm", a.aval)
    return gnp.vectorize(lambda x: _exponential(x, upper_triangular, max_squarings), signature="(n,n)->(n,n)")(a)


@fused("method", "compute_expm")
def expm_frechet(A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: bool = True) -> Any:
    """The exponential of A, if `compute_expm`, and its derivative in the direction E. Both methods give the same."""
    check_choice("expm_frechet", "method", method, (None, "SPS", "blockEnlarge"))
    a, direction = inexact("expm_frechet", A, E)
    if square("expm_frechet", a).shape[-2:] != direction.shape[-2:]:
        raise ValueError(located(f"expm_frechet needs matrices of one shape, got {a.aval} and {direction.aval}."))
    a, direction = gnp.broadcast_arrays(a, direction)
    result = jvp(expm, (a,), (direction,))
    return result if compute_expm else result[1]
