"""Resampling of images, one axis at a time. Pixel i has its centre at i + 1/2."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradix import lax
from gradix import numpy as gnp
from gradix._base import dtypes
from gradix._base.source import located
from gradix._ir.types import Shape
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._tracing.array import Array
from gradix.lax._arguments import as_axes, as_shape, check_choice, operand
from gradix.numpy._promotion import promote_inexact

__all__ = ["ResizeMethod", "resize", "scale_and_translate"]

_LEAST_TOTAL_WEIGHT = 1000 * float(np.finfo(np.float32).eps)


class ResizeMethod(enum.Enum):
    """How a pixel is made from those around it. CUBIC_PYTORCH is CUBIC unless antialiasing is off."""

    NEAREST = 0
    LINEAR = 1
    LANCZOS3 = 2
    LANCZOS5 = 3
    CUBIC = 4
    CUBIC_PYTORCH = 5
    AREA = 6

    @staticmethod
    def from_string(s: str) -> ResizeMethod:
        """The method with this name, such as "bilinear" or "lanczos3"."""
        check_choice("resize", "method", s, _NAMES)
        return _NAMES[s]


_NAMES = {
    **{method.name.lower().replace("_", "-"): method for method in ResizeMethod},
    **dict.fromkeys(("bilinear", "trilinear", "triangle"), ResizeMethod.LINEAR),
    **dict.fromkeys(("bicubic", "tricubic"), ResizeMethod.CUBIC),
    "bicubic-pytorch": ResizeMethod.CUBIC_PYTORCH,
}


def _lanczos(radius: int, distance: Array) -> Array:
    return gnp.where(distance < radius, gnp.sinc(distance) * gnp.sinc(distance / radius), 0)


def _cubic(slope: float, distance: Array) -> Array:
    """Keys's kernel (1981), with this slope at a distance of 1."""
    inner = (distance - 1) * (((slope + 2) * distance - 1) * distance - 1)
    outer = slope * (distance - 1) * ops.square(distance - 2)
    return gnp.where(distance < 1, inner, gnp.where(distance < 2, outer, 0))


_KERNELS: dict[ResizeMethod, Callable[[Array], Array]] = {
    ResizeMethod.LINEAR: lambda distance: gnp.maximum(1 - distance, 0),
    ResizeMethod.LANCZOS3: functools.partial(_lanczos, 3),
    ResizeMethod.LANCZOS5: functools.partial(_lanczos, 5),
    ResizeMethod.CUBIC: functools.partial(_cubic, -0.5),
    ResizeMethod.CUBIC_PYTORCH: functools.partial(_cubic, -0.75),
}


def _weights(size: int, new_size: int, scale: Array, shift: Array, method: ResizeMethod, antialias: bool) -> Array:
    """The share of each old pixel (a row) in each new one (a column)."""
    margin = 2 * (method is ResizeMethod.CUBIC_PYTORCH)  # This method repeats the edge; the others leave it out.
    old, step = gnp.arange(-margin, size + margin, dtype=scale.dtype)[:, None], 1 / scale
    centres = (gnp.arange(new_size, dtype=scale.dtype)[None] + 0.5 - shift) * step
    if method is ResizeMethod.AREA:
        weights = gnp.maximum(gnp.minimum(centres + step / 2, old + 1) - gnp.maximum(centres - step / 2, old), 0)
    else:
        weights = _KERNELS[method](abs(centres - (old + 0.5)) / (gnp.maximum(step, 1) if antialias else 1))
    total = gnp.sum(weights, 0, keepdims=True)
    weights = gnp.where(abs(total) > _LEAST_TOTAL_WEIGHT, weights / total, 0)
    if not margin:
        return gnp.where((centres >= 0) & (centres <= size), weights, 0)
    return weights[margin:-margin].at[0].add(weights[:margin].sum(0)).at[-1].add(weights[-margin:].sum(0))


def _checked(name: str, image: Any, shape: Any, method: Any, antialias: bool) -> tuple[Array, Shape, ResizeMethod]:
    image, shape = operand(name, image), as_shape(name, shape)
    if len(shape) != image.ndim or (not image.size and all(shape)):
        raise ValueError(
            located(f"{name} needs one size for each axis, and pixels to read: got {shape}, {image.aval}.")
        )
    method = method if isinstance(method, ResizeMethod) else ResizeMethod.from_string(method)
    return image, shape, ResizeMethod.CUBIC if antialias and method is ResizeMethod.CUBIC_PYTORCH else method


@fused("shape", "spatial_dims", "method", "antialias", "precision")
def scale_and_translate(
    image: Any,
    shape: Sequence[int],
    spatial_dims: Sequence[int],
    scale: Any,
    translation: Any,
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = lax.Precision.HIGHEST,
) -> Array:
    """An image of this shape, in which position x along each spatial axis has moved to `x * scale + translation`.

    What falls outside the old image is 0. With `antialias`, the kernel widens when the image shrinks. The result is
    inexact, and differentiable in the image, the scale and the translation.
    """
    name = "scale_and_translate"
    image, shape, method = _checked(name, image, shape, method, antialias)
    if method is ResizeMethod.NEAREST:
        raise ValueError(located(f"{name} does not support the method 'nearest'. See `resize`."))
    (image,), axes = promote_inexact(name, image), as_axes(name, spatial_dims, image.ndim)
    motion = promote_inexact(name, gnp.asarray(scale), gnp.asarray(translation))
    if any(x.shape != (len(axes),) for x in motion):
        raise ValueError(located(f"{name} needs one scale and one translation for each of the axes {axes}."))
    if not image.size:
        return gnp.zeros(shape, image.dtype)
    scale, translation = (x.astype(dtypes.accumulator(x.dtype)) for x in motion)
    # The axes that shrink most go first, which leaves the least work for the others.
    for i, axis in sorted(enumerate(axes), key=lambda pair: shape[pair[1]] / image.shape[pair[1]]):
        weights = _weights(image.shape[axis], shape[axis], scale[i], translation[i], method, antialias)
        image = gnp.moveaxis(
            gnp.tensordot(image, weights.astype(image.dtype), (axis, 0), precision=precision), -1, axis
        )
    return image


@fused("shape", "method", "antialias", "precision")
def resize(
    image: Any,
    shape: Sequence[int],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = lax.Precision.HIGHEST,
) -> Array:
    """The image stretched to `shape`, which has a size for every axis. Only the method "nearest" keeps integers.

    With `antialias`, the kernel widens when the image shrinks.
    """
    image, shape, method = _checked("resize", image, shape, method, antialias)
    axes = tuple(axis for axis, size in enumerate(shape) if size != image.shape[axis])
    if method is not ResizeMethod.NEAREST:
        scale = np.array([shape[axis] / max(image.shape[axis], 1) for axis in axes])
        return scale_and_translate(image, shape, axes, scale, np.zeros_like(scale), method, antialias, precision)
    for axis in axes:
        nearest = (2 * np.arange(shape[axis]) + 1) * image.shape[axis] // max(2 * shape[axis], 1)
        image = gnp.take(image, nearest, axis, mode="clip")
    return image
