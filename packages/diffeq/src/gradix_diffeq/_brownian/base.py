"""The interface of a Brownian path, and what turns one flat vector of samples into the user's pytree."""

from __future__ import annotations

import math
import operator
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import gradix as gx
import gradix.numpy as gnp
from gradix import Array, lax
from gradix.struct import AbstractVar, field
from gradix_diffeq._brownian.increments import AbstractBrownianIncrement, areas_of
from gradix_diffeq._path import AbstractPath
from gradix_diffeq._trees import PyTree, Scalar


class AbstractBrownianPath(AbstractPath):
    """A sample of Brownian motion. `levy_area` is the class of increment that it can give."""

    levy_area: AbstractVar[type[AbstractBrownianIncrement]]

    @abstractmethod
    def evaluate(self, t0: Scalar, t1: Scalar | None = None, left: bool = True, use_levy: bool = False) -> PyTree:
        """The increment from `t0` to `t1`, or from the path's start to `t0`; with `use_levy`, as a `levy_area`."""


@dataclass(frozen=True)
class Layout:
    """The leaves of a pytree, end to end in one real vector, so that one loop samples them all."""

    tree: Any
    leaves: tuple[gx.ShapeDtypeStruct, ...]

    @classmethod
    def of(cls, owner: str, shape: PyTree) -> Layout:
        if isinstance(shape, tuple) and all(map(_is_size, shape)):
            shape = gx.ShapeDtypeStruct(tuple(map(operator.index, shape)), gnp.result_type(float))
        leaves, tree = gx.tree.flatten(shape)
        for leaf in leaves:
            if not (hasattr(leaf, "shape") and gnp.issubdtype(leaf.dtype, gnp.inexact)):
                raise ValueError(
                    f"{owner}: `shape` must be a tuple of integers, or a pytree of `ShapeDtypeStruct`s whose dtypes "
                    f"are floating-point, but it holds {leaf!r}."
                )
        return cls(tree, tuple(gx.ShapeDtypeStruct(leaf.shape, gnp.result_type(leaf.dtype)) for leaf in leaves))

    @property
    def dtype(self) -> np.dtype:
        return gnp.result_type(gnp.float32, *map(_real_dtype, self.leaves))

    @property
    def size(self) -> int:
        return sum(map(_real_size, self.leaves))

    def unflatten(self, vector: Array) -> PyTree:
        leaves, start = [], 0
        for leaf in self.leaves:
            part = lax.slice_in_dim(vector, start, start := start + _real_size(leaf))
            if _is_complex(leaf):
                part = lax.complex(*gnp.split(part * math.sqrt(0.5), 2))
            leaves.append(part.reshape(leaf.shape).astype(leaf.dtype))
        return self.tree.unflatten(leaves)

    def for_each_leaf(self, value: Array) -> PyTree:
        return self.tree.unflatten([value.astype(_real_dtype(leaf)) for leaf in self.leaves])


def _is_size(x: Any) -> bool:
    is_array = isinstance(x, Array | np.ndarray | np.generic)
    return isinstance(x, int) or (is_array and x.ndim == 0 and gnp.issubdtype(x.dtype, gnp.integer))


def _is_complex(leaf: gx.ShapeDtypeStruct) -> bool:
    return gnp.issubdtype(leaf.dtype, gnp.complexfloating)


def _real_size(leaf: gx.ShapeDtypeStruct) -> int:
    return leaf.size * (2 if _is_complex(leaf) else 1)


def _real_dtype(leaf: gx.ShapeDtypeStruct) -> np.dtype:
    return gnp.finfo(leaf.dtype).dtype


class KeyedBrownianPath(AbstractBrownianPath):
    """A path that is a function of a random key. Subclasses sample forward intervals as flat vectors."""

    key: Array
    levy_area: type[AbstractBrownianIncrement] = field(static=True)
    layout: Layout = field(static=True)

    def __init__(self, shape: PyTree, key: Array, levy_area: type[AbstractBrownianIncrement]) -> None:
        owner = type(self).__name__
        if not (isinstance(levy_area, type) and issubclass(levy_area, AbstractBrownianIncrement)):
            raise ValueError(
                f"{owner}: `levy_area` must be BrownianIncrement, SpaceTimeLevyArea or SpaceTimeTimeLevyArea, but got "
                f"{levy_area!r}."
            )
        self.key, self.levy_area, self.layout = key, levy_area, Layout.of(owner, shape)

    @property
    def shape(self) -> PyTree:
        """The shapes and dtypes of an increment, as a pytree of `ShapeDtypeStruct`s."""
        return self.layout.tree.unflatten(self.layout.leaves)

    @property
    @abstractmethod
    def _origin(self) -> Scalar:
        """The time at which the path is zero."""

    @abstractmethod
    def _sample(self, start: Array, end: Array) -> Sequence[Array]:
        """As many of W, H and K as `levy_area` holds, over an interval with `start <= end`."""

    def evaluate(self, t0: Scalar, t1: Scalar | None = None, left: bool = True, use_levy: bool = False) -> PyTree:
        """The increment from `t0` to `t1`, or from the path's start to `t0`; with `use_levy`, as a `levy_area`.

        If `t1 < t0`, it is that of the path run backward. No derivative passes to the times.
        """
        start, end = (self._origin, t0) if t1 is None else (t0, t1)
        if gnp.ndim(start) or gnp.ndim(end):
            raise ValueError(f"{type(self).__name__}.evaluate takes scalar times. Use `gradix.vmap` for many.")
        increment = _increment(self, start, end)
        return increment if use_levy else increment.W

    def derivative(self, t: Scalar, left: bool = True) -> PyTree:
        """Raises, since Brownian motion is nowhere differentiable."""
        raise NotImplementedError(f"{type(self).__name__} has no derivative. Use it as a control, in a `ControlTerm`.")


@gx.jit
def _increment(path: KeyedBrownianPath, start: Array, end: Array) -> AbstractBrownianIncrement:
    dtype = gnp.promote_types(gnp.result_type(start, end, float), gnp.float32)
    path, start, end = lax.stop_gradient((path, start.astype(dtype), end.astype(dtype)))
    areas = map(path.layout.unflatten, path._sample(gnp.minimum(start, end), gnp.maximum(start, end)))
    dt = path.layout.for_each_leaf(gnp.abs(end - start))
    forward = path.levy_area(dt=dt, **dict(zip(areas_of(path.levy_area), areas)))
    return forward.oriented(gnp.where(end < start, -1, 1))
