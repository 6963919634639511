"""Layers that call another with one of its weights rescaled."""

from __future__ import annotations

from typing import Any

from gradix import Array, lax, random
from gradix import numpy as gnp
from gradix.struct import Module, field, tree_at
from gradix_nn.struct._state import State, StatefulLayer, StateIndex

_WARM_UP = 15  # Power iterations at construction.


def _with_weight(layer: Any, name: str, weight: Array) -> Any:
    return tree_at(lambda layer: getattr(layer, name), layer, weight)


class WeightNorm(Module):
    """Gives each slice of the weight `weight_name` along `axis`, or all of it for None, a learnt length `g`."""

    layer: Any
    g: Array
    weight_name: str = field(static=True)
    axis: int | None = field(static=True)

    def __init__(self, layer: Any, weight_name: str = "weight", axis: int | None = 0) -> None:
        self.layer, self.weight_name, self.axis = layer, weight_name, axis
        self.g = self._lengths(getattr(layer, weight_name))

    def _lengths(self, weight: Array) -> Array:
        kept = None if self.axis is None else range(weight.ndim)[self.axis]
        others = tuple(axis for axis in range(weight.ndim) if axis != kept)
        return gnp.sqrt(gnp.sum(gnp.abs(weight) ** 2, others, keepdims=True))

    def __call__(self, x: Array, *, key: Array | None = None) -> Array:
        weight = getattr(self.layer, self.weight_name)
        return _with_weight(self.layer, self.weight_name, weight * (self.g / self._lengths(weight)))(x)


class SpectralNorm(StatefulLayer):
    """Divides the weight `weight_name`, as a matrix with its first axis for rows, by its largest singular value.

    The singular vectors live in a `State`. Outside `inference`, each call refines them `num_power_iterations` times.
    """

    layer: Any
    weight_name: str = field(static=True)
    uv_index: StateIndex[tuple[Array, Array]]
    num_power_iterations: int = field(static=True)
    eps: float = field(static=True)
    inference: bool

    def __init__(
        self,
        layer: Any,
        weight_name: str,
        num_power_iterations: int = 1,
        eps: float = 1e-12,
        inference: bool = False,
        *,
        key: Array,
    ) -> None:
        self.layer, self.weight_name, self.eps = layer, weight_name, eps
        self.num_power_iterations, self.inference = num_power_iterations, inference
        weight = getattr(layer, weight_name)
        if weight.ndim < 2:
            raise ValueError(f"SpectralNorm needs a weight of two or more axes, but {weight_name} is {weight.shape}.")
        matrix = weight.reshape(len(weight), -1)
        u, v = (random.normal(part, (size,), weight.dtype) for part, size in zip(random.split(key), matrix.shape))
        self.uv_index = StateIndex(self._refined(matrix, (u, v), _WARM_UP))

    def _refined(self, matrix: Array, vectors: tuple[Array, Array], count: int) -> tuple[Array, Array]:
        def unit(x: Array) -> Array:
            return x / gnp.maximum(gnp.linalg.norm(x), self.eps)

        u, v = vectors
        for _ in range(count):
            u = unit(matrix @ v)
            v = unit(u @ matrix)
        return u, v

    def __call__(
        self, x: Array, state: State, *, key: Array | None = None, inference: bool | None = None
    ) -> tuple[Array, State]:
        weight, vectors = getattr(self.layer, self.weight_name), state.get(self.uv_index)
        matrix = weight.reshape(len(weight), -1)
        if not (self.inference if inference is None else inference):
            vectors = self._refined(lax.stop_gradient(matrix), vectors, self.num_power_iterations)
            state = state.set(self.uv_index, vectors)
        u, v = vectors
        return _with_weight(self.layer, self.weight_name, weight / (u @ matrix @ v))(x), state
