"""Zeroing elements at random."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import Any

from gradix import Array, random
from gradix import numpy as gnp
from gradix_nn._functional.arguments import sorted_axes


def check_rate(name: str, rate: Any) -> None:
    if isinstance(rate, numbers.Real) and not 0 <= float(rate) <= 1:
        raise ValueError(f"`{name}` is the probability of dropping an element, so it must be in [0, 1], got {rate}.")


def dropout(key: Array, x: Array, rate: Any, shared_axes: Iterable[int] = ()) -> Array:
    """Zeroes elements with probability `rate` and scales the rest to keep the mean. `shared_axes` share each draw."""
    x = gnp.asarray(x)
    shared = sorted_axes(tuple(shared_axes), x.ndim)
    is_kept = random.bernoulli(key, 1 - rate, [1 if axis in shared else size for axis, size in enumerate(x.shape)])
    return gnp.where(is_kept, x / (1 - rate), 0)
