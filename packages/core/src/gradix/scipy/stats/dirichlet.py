"""The Dirichlet distribution over the simplex, with concentrations `alpha`."""

from __future__ import annotations

import math
from typing import Any

from gradix import numpy as gnp
from gradix._base.dtypes import INEXACT
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.numpy._promotion import promote_dtypes
from gradix.scipy.special import xlogy


@fused()
def logpdf(x: Any, alpha: Any) -> Array:
    """The logarithm of the density. Components lie along the first axis of `x`, and the last may be left out."""
    x, alpha = promote_dtypes("dirichlet.logpdf", x, alpha, domain=INEXACT)
    if alpha.ndim != 1 or not x.ndim or len(alpha) - len(x) not in (0, 1):
        problem = "`alpha` must be a vector with as many entries as the first axis of `x`, or one more"
        raise ValueError(located(f"dirichlet: {problem}, got x {x.aval} and alpha {alpha.aval}."))
    if len(x) < len(alpha):
        x = gnp.concatenate([x, 1 - gnp.sum(x, 0, keepdims=True)])
    tolerance = max(1e-6, len(x) * float(gnp.finfo(x.dtype).eps))
    is_outside = gnp.any(x < 0, 0) | (abs(gnp.sum(x, 0) - 1) > tolerance)
    log_kernel = gnp.sum(xlogy(alpha.reshape(-1, *[1] * (x.ndim - 1)) - 1, x), 0)
    return ops.select(is_outside, -math.inf, log_kernel + (ops.lgamma(gnp.sum(alpha)) - gnp.sum(ops.lgamma(alpha))))


@fused()
def pdf(x: Any, alpha: Any) -> Array:
    """The density, with arguments as for `logpdf`."""
    return ops.exp(logpdf(x, alpha))
