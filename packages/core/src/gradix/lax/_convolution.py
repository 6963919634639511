"""Convolutions in any layout, on top of the channels-last primitives."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from gradix._base.source import located
from gradix._primitives import shape
from gradix._primitives.convolution import Conv, ConvInputGrad
from gradix._primitives.dot import Dot
from gradix._sharding.constraints import takes_out_sharding
from gradix._tracing.array import Array
from gradix.lax._arguments import as_dtype, cast, operand
from gradix.lax._conv_geometry import (
    ConvDimensionNumbers,
    DimensionNumbers,
    Geometry,
    Padding,
    Pads,
    conv_dimension_numbers,
    dilated,
    explicit_pads,
    positive_steps,
)
from gradix.lax._products import PrecisionLike, contract, is_highest
from gradix.typing import ArrayLike, DTypeLike


@takes_out_sharding
def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: DimensionNumbers = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """Correlates the images `lhs` with the kernel `rhs`, over any number of spatial axes.

    `padding` is "VALID", "SAME", "SAME_LOWER" or a (low, high) pair for each axis, which may be
    negative. The dilations spread out the elements of each operand, before padding. For
    `dimension_numbers`, see `conv_dimension_numbers`; channels last needs no transposition. Groups
    cut the input's channels, or its batch, into parts that each feed a part of the output channels.
    """
    name = "conv_general_dilated"
    lhs, rhs = operand(name, lhs), operand(name, rhs)
    if lhs.dtype != rhs.dtype:
        problem = f"{name} requires arguments to have the same dtypes, got {lhs.dtype} and {rhs.dtype}"
        raise TypeError(located(f"{problem}. Convert one with `astype`."))
    specs = conv_dimension_numbers(lhs.shape, rhs.shape, dimension_numbers)
    x, w = _channels_last(lhs, specs.lhs_spec), _kernel_last(rhs, specs.rhs_spec)
    _check_groups(x, w, feature_group_count, batch_group_count)
    geometry = Geometry.of(name, x.shape[1:-1], w.shape[:-2], window_strides, padding, lhs_dilation, rhs_dilation)
    if batch_group_count > 1:
        examples, *spatial, channels = x.shape
        x = shape.reshape(x, (batch_group_count, examples // batch_group_count, *spatial, channels))
        x = shape.reshape(shape.move_axis(x, 0, x.ndim - 2), (x.shape[1], *spatial, batch_group_count * channels))
    groups = int(feature_group_count * batch_group_count)
    convolve = functools.partial(_convolve, geometry=geometry, groups=groups, full_precision=is_highest(precision))
    return _to_layout(contract(convolve, x, w, precision, preferred_element_type), specs.out_spec)


def _convolve(x: Array, w: Array, geometry: Geometry, groups: int, full_precision: bool) -> Array:
    strides, pads, lhs_dilation, dilation, outputs = geometry
    if all(step == 1 for step in strides) and any(step > 1 for step in lhs_dilation):
        # This is the transpose of a strided convolution with the mirrored kernel, which skips the zeros.
        *window, inputs, channels = w.shape
        w = shape.reshape(shape.flip(w, range(len(window))), (*window, inputs, groups, channels // groups))
        w = shape.transpose(w, [*range(len(window)), w.ndim - 1, w.ndim - 2, w.ndim - 3])
        w = shape.reshape(w, (*window, channels // groups, groups * inputs))
        lows = tuple((taps - 1) * step - low for taps, step, (low, _) in zip(window, dilation, pads))
        return ConvInputGrad(outputs, lhs_dilation, lows, dilation, groups, full_precision)(w, x)
    x = shape.pad(x, [(0, 0, step - 1) for step in (1, *lhs_dilation, 1)])
    return Conv(outputs, strides, tuple(low for low, _ in pads), dilation, groups, full_precision)(x, w)


def _check_groups(x: Array, w: Array, feature_groups: int, batch_groups: int) -> None:
    examples, channels, (inputs, outputs) = x.shape[0], x.shape[-1], w.shape[-2:]
    if min(feature_groups, batch_groups) != 1:
        counts = f"{feature_groups} and {batch_groups}"
        problem = f"feature_group_count and batch_group_count must be positive and one of them 1, got {counts}"
    elif channels != inputs * feature_groups:
        expected = f"{inputs} input features times feature_group_count={feature_groups}"
        problem = f"lhs has {channels} features, but rhs needs {expected}. Check dimension_numbers"
    elif outputs % (feature_groups * batch_groups):
        problem = f"the {outputs} output features of rhs do not divide into {feature_groups * batch_groups} groups"
    elif examples % batch_groups:
        problem = f"the batch of {examples} in lhs is not a multiple of batch_group_count={batch_groups}"
    else:
        return
    raise ValueError(located(f"conv_general_dilated: {problem}."))


def _channels_last(x: Array, spec: Sequence[int]) -> Array:
    return shape.transpose(x, (spec[0], *spec[2:], spec[1]))


def _kernel_last(w: Array, spec: Sequence[int]) -> Array:
    return shape.transpose(w, (*spec[2:], spec[1], spec[0]))


def _to_layout(y: Array, spec: Sequence[int]) -> Array:
    """The inverse of `_channels_last`."""
    places = (spec[0], *spec[2:], spec[1])
    return shape.transpose(y, map(places.index, range(y.ndim)))


def conv(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: str,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """`conv_general_dilated` of images (batch, channels, ...) with a kernel (outputs, inputs, ...)."""
    return conv_with_general_padding(lhs, rhs, window_strides, padding, None, None, precision, preferred_element_type)


def conv_with_general_padding(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """`conv` with dilations."""
    geometry = window_strides, padding, lhs_dilation, rhs_dilation
    return conv_general_dilated(lhs, rhs, *geometry, precision=precision, preferred_element_type=preferred_element_type)


def conv_transpose(
    lhs: ArrayLike,
    rhs: ArrayLike,
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: DimensionNumbers = None,
    transpose_kernel: bool = False,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    use_consistent_padding: bool = False,
) -> Array:
    """Upsamples by `strides`: a convolution of `lhs` with its elements spread that far apart.

    The default layout is channels last, with a kernel (..., inputs, outputs). With `transpose_kernel`,
    the kernel is mirrored and its channel axes swapped, which gives the gradient of a strided
    convolution. "SAME" and "VALID" describe that convolution; so do (low, high) pairs if
    `use_consistent_padding`, and otherwise they pad the spread input.
    """
    lhs, rhs = operand("conv_transpose", lhs), operand("conv_transpose", rhs)
    rank = lhs.ndim - 2
    if dimension_numbers is None:
        images = (0, rank + 1, *range(1, rank + 1))
        dimension_numbers = ConvDimensionNumbers(images, (rank + 1, rank, *range(rank)), images)
    specs = conv_dimension_numbers(lhs.shape, rhs.shape, dimension_numbers)
    outputs, inputs, *spatial = specs.rhs_spec
    strides = positive_steps("conv_transpose", "strides", strides, rank)
    rhs_dilation = positive_steps("conv_transpose", "rhs_dilation", rhs_dilation, rank)
    if isinstance(padding, str) or use_consistent_padding:
        extents = [dilated(rhs.shape[axis], step) for axis, step in zip(spatial, rhs_dilation)]
        forward = _forward_pads(padding, extents, strides)
        padding = [(extent - 1 - low, extent - 1 - high) for extent, (low, high) in zip(extents, forward)]
    if transpose_kernel:
        rhs, specs = shape.flip(rhs, spatial), specs._replace(rhs_spec=(inputs, outputs, *spatial))
    return conv_general_dilated(
        lhs, rhs, (1,) * rank, padding, strides, rhs_dilation, specs, 1, 1, precision, preferred_element_type
    )


def _forward_pads(padding: Padding, extents: Sequence[int], strides: Sequence[int]) -> Pads:
    """The padding of the convolution that is transposed; it is negative where the last stride passes the window."""
    if not isinstance(padding, str):
        return explicit_pads("conv_transpose", padding, len(extents))
    if padding not in ("SAME", "VALID"):
        raise ValueError(located(f"conv_transpose: padding must be 'SAME', 'VALID' or pairs, got {padding!r}."))
    overlaps = [extent - stride for extent, stride in zip(extents, strides)]
    if padding == "VALID":
        return [(0, min(overlap, 0)) for overlap in overlaps]
    return [(max(overlap, 0) // 2, overlap - max(overlap, 0) // 2) for overlap in overlaps]


def conv_general_dilated_patches(
    lhs: ArrayLike,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: DimensionNumbers = None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The windows that `conv_general_dilated` would see, each flattened along the channel axis.

    Within a window, the input channel varies slowest. Elements are only moved, so unlike in JAX an
    infinity does not turn its neighbours into NaN.
    """
    name = "conv_general_dilated_patches"
    is_highest(precision)  # Only to check it, since moving elements is exact.
    lhs = operand(name, lhs)
    if preferred_element_type is not None:
        lhs = cast(name, lhs, as_dtype(name, preferred_element_type))
    specs = conv_dimension_numbers(lhs.shape, (1, 1, *filter_shape), dimension_numbers)
    x = _channels_last(lhs, specs.lhs_spec)
    geometry = Geometry.of(name, x.shape[1:-1], filter_shape, window_strides, padding, lhs_dilation, rhs_dilation)
    return _to_layout(_patches(x, filter_shape, geometry), specs.out_spec)


def _patches(x: Array, window: Sequence[int], geometry: Geometry) -> Array:
    widths = [(max(low, 0), max(high, 0), step - 1) for (low, high), step in zip(geometry.pads, geometry.lhs_dilation)]
    x = shape.pad(x, [(0, 0, 0), *widths, (0, 0, 0)])
    for axis, (taps, stride, (low, _), _, step, count) in enumerate(zip(window, *geometry), 1):
        starts = [tap * step - min(low, 0) for tap in range(taps)]
        slices = [shape.slice_axis(x, axis, start, start + count * stride, stride) for start in starts]
        x = shape.concatenate([shape.reshape(part, (*part.shape, 1)) for part in slices], x.ndim)
        x = shape.reshape(x, (*x.shape[:-2], x.shape[-2] * x.shape[-1]))
    return x


def conv_general_dilated_local(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    filter_shape: Sequence[int],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: DimensionNumbers = None,
    precision: PrecisionLike = None,
) -> Array:
    """A convolution with a kernel of its own at each output position.

    The spatial axes of `rhs` are the output's, and its input axis runs over a flattened window, in
    the order of `conv_general_dilated_patches`.
    """
    name = "conv_general_dilated_local"
    lhs, rhs = operand(name, lhs), operand(name, rhs)
    specs = conv_dimension_numbers(lhs.shape, rhs.shape, dimension_numbers)
    x, w = _channels_last(lhs, specs.lhs_spec), _kernel_last(rhs, specs.rhs_spec)
    geometry = Geometry.of(name, x.shape[1:-1], filter_shape, window_strides, padding, lhs_dilation, rhs_dilation)
    n, *positions, i, o = range(x.ndim + 1)
    product = Dot((n, *positions, i), (*positions, i, o), (n, *positions, o))
    return _to_layout(contract(product, _patches(x, filter_shape, geometry), w, precision), specs.out_spec)
