"""Layers that act on each element alone."""

from __future__ import annotations

from typing import Any

from gradix import Array, lax
from gradix import numpy as gnp
from gradix.struct import Module
from gradix_nn._functional.dropout import check_rate, dropout
from gradix_nn._functional.linear import prelu


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, x: Any, *, key: Array | None = None) -> Any:
        return x


class PReLU(Module):
    """A leaky rectifier that learns its slope for negative inputs, which may be one for each element."""

    negative_slope: Array

    def __init__(self, init_alpha: Any = 0.25) -> None:
        self.negative_slope = gnp.asarray(init_alpha)

    def __call__(self, x: Array) -> Array:
        return prelu(x, self.negative_slope)


class Dropout(Module):
    """Zeroes elements with probability `p` and scales up the rest, except in `inference` (or `deterministic`)."""

    p: float
    inference: bool

    def __init__(self, p: float = 0.5, inference: bool = False, *, deterministic: bool | None = None) -> None:
        check_rate("p", p)
        self.p, self.inference = p, inference if deterministic is None else deterministic

    @property
    def deterministic(self) -> bool:
        return self.inference

    def is_active(self, inference: bool | None = None, deterministic: bool | None = None) -> bool:
        """Whether a call with these arguments drops anything."""
        is_off = next(flag for flag in (deterministic, inference, self.inference, False) if flag is not None)
        return not (is_off or (isinstance(self.p, int | float) and self.p == 0))

    def __call__(
        self, x: Array, *, key: Array | None = None, inference: bool | None = None, deterministic: bool | None = None
    ) -> Array:
        if not self.is_active(inference, deterministic):
            return x
        if key is None:
            raise RuntimeError("Dropout needs a `key`, unless it is turned off by `inference` or `inference_mode`.")
        return dropout(key, x, lax.stop_gradient(self.p) if isinstance(self.p, Array) else self.p)
