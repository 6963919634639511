"""Initial values for the weights of networks. An initializer is a function `(key, shape, dtype=None)`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from gradix import numpy as gnp
from gradix import random
from gradix._base import dtypes
from gradix._base.dtypes import DType
from gradix._base.source import located
from gradix._base.tracebacks import boundary
from gradix._ir.types import Shape
from gradix._primitives import elementwise as ops
from gradix._sharding.constraints import auto_axes
from gradix._tracing.array import Array
from gradix.lax._arguments import as_axes, as_axis, as_shape

Axes = int | Sequence[int]

_CUT = 2  # Truncated normals end at this many standard deviations, which leaves them these variances:
_REAL_VARIANCE = 1 - _CUT * math.sqrt(2 / math.pi) * math.exp(-(_CUT**2) / 2) / math.erf(_CUT / math.sqrt(2))
_COMPLEX_VARIANCE = 1 - _CUT**2 / math.expm1(_CUT**2)


@runtime_checkable
class Initializer(Protocol):
    """Makes an array of a given shape from a key."""

    def __call__(self, key: Array, shape: Sequence[int], dtype: Any = None, out_sharding: Any = None) -> Array: ...


def _initializer(make: Callable[[Array, Shape, DType], Array], default: Any) -> Initializer:
    @boundary
    def init(key: Array, shape: Sequence[int], dtype: Any = default, out_sharding: Any = None) -> Array:
        if out_sharding is not None:
            return auto_axes(init, out_sharding=out_sharding)(key, shape, dtype)
        chosen = next(x for x in (dtype, default, float) if x is not None)
        return make(key, as_shape("An initializer", shape), dtypes.canonicalize(np.dtype(chosen)))

    return init


@boundary
def zeros(key: Array, shape: Sequence[int], dtype: Any = None, out_sharding: Any = None) -> Array:
    """The initializer that gives zeros."""
    return gnp.zeros(shape, dtype, out_sharding=out_sharding)


@boundary
def ones(key: Array, shape: Sequence[int], dtype: Any = None, out_sharding: Any = None) -> Array:
    """The initializer that gives ones."""
    return gnp.ones(shape, dtype, out_sharding=out_sharding)


def constant(value: Any, dtype: Any = None) -> Initializer:
    """An initializer that broadcasts `value`."""
    return _initializer(lambda key, shape, dtype: gnp.full(shape, value, dtype), dtype)


def uniform(scale: Any = 0.01, dtype: Any = None) -> Initializer:
    """An initializer that draws uniformly from [0, scale)."""
    return _initializer(lambda key, shape, dtype: random.uniform(key, shape, dtype) * gnp.asarray(scale, dtype), dtype)


def normal(stddev: Any = 0.01, dtype: Any = None) -> Initializer:
    """An initializer that draws from a normal distribution of mean 0."""
    return _initializer(lambda key, shape, dtype: random.normal(key, shape, dtype) * gnp.asarray(stddev, dtype), dtype)


def truncated_normal(stddev: Any = 0.01, dtype: Any = None, lower: Any = -2.0, upper: Any = 2.0) -> Initializer:
    """An initializer that draws standard normals within (lower, upper), and multiplies them by `stddev`."""

    def make(key: Array, shape: Shape, dtype: DType) -> Array:
        return random.truncated_normal(key, lower, upper, shape, dtype) * gnp.asarray(stddev, dtype)

    return _initializer(make, dtype)


def _in_disc(key: Array, shape: Shape, dtype: DType, squared_radius: Callable[[Array], Array]) -> Array:
    """Complex samples of uniform angle, whose squared radius is a function of a uniform sample."""
    u, turns = (random.uniform(part, shape, dtypes.real_part(dtype)) for part in random.split(key))
    radius, angle = ops.sqrt(squared_radius(u)), 2 * math.pi * turns
    return ops.make_complex(radius * ops.cos(angle), radius * ops.sin(angle))


def _truncated_normal_with(variance: Array, key: Array, shape: Shape, dtype: DType) -> Array:
    if dtype in dtypes.COMPLEX:
        unit = _in_disc(key, shape, dtype, lambda u: ops.log1p(u * math.expm1(-(_CUT**2))) / -_COMPLEX_VARIANCE)
        return unit * ops.sqrt(variance)
    return random.truncated_normal(key, -_CUT, _CUT, shape, dtype) * (ops.sqrt(variance) / math.sqrt(_REAL_VARIANCE))


def _uniform_with(variance: Array, key: Array, shape: Shape, dtype: DType) -> Array:
    if dtype in dtypes.COMPLEX:
        return _in_disc(key, shape, dtype, lambda u: 2 * u) * ops.sqrt(variance)
    return random.uniform(key, shape, dtype, -1) * ops.sqrt(3 * variance)


# A real sample is scaled by one factor, so that a narrow float is rounded once.
_WITH_VARIANCE: dict[str, Callable[[Array, Array, Shape, DType], Array]] = {
    "truncated_normal": _truncated_normal_with,
    "normal": lambda variance, key, shape, dtype: random.normal(key, shape, dtype) * ops.sqrt(variance),
    "uniform": _uniform_with,
}
_FANS: dict[str, Callable[[float, float], float]] = {
    "fan_in": lambda fan_in, fan_out: fan_in,
    "fan_out": lambda fan_in, fan_out: fan_out,
    "fan_avg": lambda fan_in, fan_out: (fan_in + fan_out) / 2,
    "fan_geo_avg": lambda fan_in, fan_out: math.sqrt(fan_in * fan_out),
}


@boundary
def variance_scaling(
    scale: Any,
    mode: str,
    distribution: str,
    in_axis: Axes = -2,
    out_axis: Axes = -1,
    batch_axis: Axes = (),
    dtype: Any = None,
) -> Initializer:
    """An initializer that draws with mean 0 and variance `scale / n`.

    `mode` chooses `n`: a unit's inputs ("fan_in"), its outputs ("fan_out"), or their mean ("fan_avg", "fan_geo_avg").
    Axes that are not named are a receptive field, which multiplies both. `distribution` is "truncated_normal",
    "normal" or "uniform".
    """
    for name, value, choices in (("mode", mode, _FANS), ("distribution", distribution, _WITH_VARIANCE)):
        if value not in choices:
            raise ValueError(located(f"variance_scaling: {name} must be one of {list(choices)}, but got {value!r}."))

    def make(key: Array, shape: Shape, dtype: DType) -> Array:
        inputs, outputs, batch = (
            math.prod([shape[axis] for axis in as_axes(f"variance_scaling of shape {shape}", axes, len(shape))])
            for axes in (in_axis, out_axis, batch_axis)
        )
        if 0 in shape:
            return gnp.zeros(shape, dtype)
        field = math.prod(shape) / (inputs * outputs * batch)
        variance = gnp.asarray(scale / _FANS[mode](inputs * field, outputs * field), dtype)
        return _WITH_VARIANCE[distribution](variance, key, shape, dtype)

    return _initializer(make, dtype)


class _Preset(Protocol):
    def __call__(
        self, in_axis: Axes = -2, out_axis: Axes = -1, batch_axis: Axes = (), dtype: Any = None
    ) -> Initializer: ...


def _preset(name: str, scale: float, mode: str, distribution: str) -> _Preset:
    def preset(in_axis: Axes = -2, out_axis: Axes = -1, batch_axis: Axes = (), dtype: Any = None) -> Initializer:
        return variance_scaling(scale, mode, distribution, in_axis, out_axis, batch_axis, dtype)

    preset.__name__ = preset.__qualname__ = name
    preset.__doc__ = f"The initializer `variance_scaling({scale}, {mode!r}, {distribution!r}, ...)`."
    return preset


glorot_uniform = xavier_uniform = _preset("glorot_uniform", 1.0, "fan_avg", "uniform")
glorot_normal = xavier_normal = _preset("glorot_normal", 1.0, "fan_avg", "truncated_normal")
he_uniform = kaiming_uniform = _preset("he_uniform", 2.0, "fan_in", "uniform")
he_normal = kaiming_normal = _preset("he_normal", 2.0, "fan_in", "truncated_normal")
lecun_uniform = _preset("lecun_uniform", 1.0, "fan_in", "uniform")
lecun_normal = _preset("lecun_normal", 1.0, "fan_in", "truncated_normal")


def orthogonal(scale: Any = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """An initializer that draws a matrix with orthonormal rows or columns, times `scale`. Other axes count as rows."""

    def make(key: Array, shape: Shape, dtype: DType) -> Array:
        if len(shape) < 2:
            raise ValueError(located(f"An orthogonal initializer needs at least two axes, but got the shape {shape}."))
        axis = as_axis("orthogonal", column_axis, len(shape))
        rows = shape[:axis] + shape[axis + 1 :]
        matrix = random.orthogonal(key, math.prod(rows), (), dtypes.accumulator(dtype), shape[axis])
        return (scale * gnp.moveaxis(matrix.reshape(*rows, shape[axis]), -1, axis)).astype(dtype)

    return _initializer(make, dtype)


def delta_orthogonal(scale: Any = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """An initializer for a convolution kernel [*window, in, out] that is orthogonal at its centre and 0 elsewhere."""

    def make(key: Array, shape: Shape, dtype: DType) -> Array:
        if not 3 <= len(shape) <= 5 or shape[-2] > shape[-1]:
            problem = "A delta-orthogonal kernel needs 3 to 5 axes and no more inputs than outputs"
            raise ValueError(located(f"{problem}, but got the shape {shape}."))
        centre = tuple([(size - 1) // 2 for size in shape[:-2]])
        return gnp.zeros(shape, dtype).at[centre].set(orthogonal(scale, column_axis)(key, shape[-2:], dtype))

    return _initializer(make, dtype)
