"""What the immutable layers share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from gradix import Array, lax, random
from gradix import numpy as gnp

NO_STATE: Any = object()  # The default of `state`, for layers that pass one through if they get it.


def float_dtype(dtype: Any) -> Any:
    return gnp.result_type(float) if dtype is None else dtype


def uniform_weights(key: Array, shape: Sequence[int], fan_in: int, dtype: Any) -> Array:
    """Uniform within ±1 / sqrt(fan_in), in both parts if complex."""
    dtype, limit = float_dtype(dtype), 1 / math.sqrt(max(fan_in, 1))
    if gnp.issubdtype(dtype, gnp.complexfloating):
        return lax.complex(
            *(uniform_weights(part, shape, fan_in, gnp.finfo(dtype).dtype) for part in random.split(key))
        )
    return random.uniform(key, shape, dtype, -limit, limit)


def check_example(layer: Any, x: Array, spatial_rank: int) -> None:
    if gnp.ndim(x) != spatial_rank + 1:
        problem = f"takes one example, with an axis of channels and {spatial_rank} of space, but got {gnp.shape(x)}"
        raise ValueError(f"{type(layer).__name__} {problem}. Use `vmap` for a batch.")


def with_state(y: Array, state: Any) -> Any:
    return y if state is NO_STATE else (y, state)
