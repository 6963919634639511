"""Brownian increments with no path behind them."""

from __future__ import annotations

import math

import gradix.numpy as gnp
from gradix import Array
from gradix_diffeq._brownian import noise
from gradix_diffeq._brownian.base import KeyedBrownianPath
from gradix_diffeq._brownian.increments import VARIANCES, AbstractBrownianIncrement, BrownianIncrement, areas_of
from gradix_diffeq._trees import PyTree


class UnsafeBrownianPath(KeyedBrownianPath):
    """Gives every interval an independent increment, even intervals that overlap.

    That is the cheapest noise, and is right for a solve with fixed steps that is not repeated on other steps, as a
    rejection or `BacksolveAdjoint` would. The arguments are those of `VirtualBrownianTree`.
    """

    def __init__(
        self, shape: PyTree, key: Array, levy_area: type[AbstractBrownianIncrement] = BrownianIncrement
    ) -> None:
        super().__init__(shape, key, levy_area)

    @property
    def t0(self) -> float:
        return -math.inf

    @property
    def t1(self) -> float:
        return math.inf

    @property
    def _origin(self) -> float:
        return 0.0

    def _sample(self, start: Array, end: Array) -> list[Array]:
        names, dtype = areas_of(self.levy_area), self.layout.dtype
        words = noise.hashed(noise.as_key(noise.stamped(noise.hashed(self.key), start)))
        samples = noise.normals(noise.stamped(words, end), (len(names), self.layout.size), dtype)
        scale = gnp.sqrt(end - start).astype(dtype)
        return [math.sqrt(VARIANCES[name]) * scale * z for name, z in zip(names, samples)]
