"""Layers that act on each element alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradix import Array
from gradix import numpy as gnp
from gradix_nn._functional.arguments import promote_dtype
from gradix_nn._functional.dropout import check_rate, dropout
from gradix_nn._functional.linear import prelu
from gradix_nn._graph.module import Module
from gradix_nn._graph.variables import Param
from gradix_nn._layers.common import NO_METADATA, Metadata, Promoter, Randomness, flag, next_key, own_stream, values


class Dropout(Module):
    """Zeroes elements with probability `rate` and scales up the rest, unless `deterministic`, which `eval()` sets.

    One draw serves all positions along `broadcast_dims`. Keys come from the call's `rngs`, or else from the layer's
    own fork of the stream `rng_collection`.
    """

    def __init__(
        self,
        rate: float,
        *,
        broadcast_dims: Sequence[int] = (),
        deterministic: bool | None = False,
        rng_collection: str = "dropout",
        rngs: Randomness | None = None,
    ) -> None:
        check_rate("rate", rate)
        self.rate, self.broadcast_dims, self.deterministic = rate, broadcast_dims, deterministic
        self.rng_collection, self.rngs = rng_collection, own_stream(rngs, rng_collection)

    def __call__(
        self, inputs: Array, *, deterministic: bool | None = None, rngs: Randomness | Array | None = None
    ) -> Array:
        if flag(self, "deterministic", deterministic) or self.rate == 0:
            return inputs
        if self.rate == 1:
            return gnp.zeros_like(inputs)
        return dropout(next_key(self, rngs, self.rng_collection), inputs, self.rate, self.broadcast_dims)

    def set_view(self, deterministic: bool | None = None) -> None:
        """Takes the settings of `view`.

        Args:
          deterministic: whether to pass inputs through unchanged.
        """
        if deterministic is not None:
            self.deterministic = deterministic


class PReLU(Module):
    """A leaky rectifier that learns its slope for negative inputs."""

    def __init__(
        self,
        negative_slope_init: float = 0.01,
        *,
        dtype: Any = None,
        param_dtype: Any = gnp.float32,
        promote_dtype: Promoter = promote_dtype,
        negative_slope_metadata: Metadata = NO_METADATA,
    ) -> None:
        self.negative_slope = Param(gnp.asarray(negative_slope_init, param_dtype), **negative_slope_metadata)
        self.dtype, self.param_dtype, self.promote_dtype = dtype, param_dtype, promote_dtype

    def __call__(self, inputs: Array) -> Array:
        dtype = gnp.result_type(inputs, 1.0) if self.dtype is None else self.dtype
        return prelu(*self.promote_dtype((inputs, *values(self.negative_slope)), dtype=dtype))
