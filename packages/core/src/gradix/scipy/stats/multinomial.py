"""The multinomial distribution: how `n` trials fall among outcomes with probabilities `p`."""

from __future__ import annotations

import math
from typing import Any

from gradix import numpy as gnp
from gradix._base.dtypes import INTEGER
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._arguments import operand
from gradix.numpy._promotion import promote_inexact
from gradix.scipy.special import xlogy


@fused()
def logpmf(x: Any, n: Any, p: Any) -> Array:
    """The logarithm of the probability of the counts along the last axis of `x`. Other axes broadcast."""
    x, n = operand("multinomial.logpmf", x), operand("multinomial.logpmf", n)
    if not {x.dtype, n.dtype} <= INTEGER:
        raise ValueError(located(f"multinomial: x and n must be of integer type, got {x.aval} and {n.aval}."))
    (p,) = promote_inexact("multinomial.logpmf", p)
    counts = x.astype(p.dtype)
    value = ops.lgamma(n.astype(p.dtype) + 1) + gnp.sum(xlogy(counts, p) - ops.lgamma(counts + 1), -1)
    return ops.select((gnp.sum(x, -1) == n) & gnp.all(x >= 0, -1), value, -math.inf)


@fused()
def pmf(x: Any, n: Any, p: Any) -> Array:
    """The probability, with arguments as for `logpmf`."""
    return ops.exp(logpmf(x, n, p))
