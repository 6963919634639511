"""Vector quantisation."""

from __future__ import annotations

import gradix.numpy as gnp
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._tracing.array import Array
from gradix.numpy._promotion import promote_inexact
from gradix.typing import ArrayLike


@fused()
def vq(obs: ArrayLike, code_book: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """For each row of `obs`, the position of the nearest row of `code_book`, and the distance to it."""
    points, codes = promote_inexact("vq", obs, code_book)
    if points.ndim not in (1, 2) or codes.ndim != points.ndim or points.shape[1:] != codes.shape[1:]:
        raise ValueError(
            located(f"vq needs two vectors, or matrices of one width, got {points.aval} and {codes.aval}.")
        )
    offsets = points[:, None] - codes[None]
    distances = gnp.linalg.norm(offsets, axis=-1) if points.ndim == 2 else abs(offsets)
    return distances.argmin(1), distances.min(1)
