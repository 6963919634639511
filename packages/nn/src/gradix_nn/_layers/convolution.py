"""Convolutions of inputs [batch..., space..., features]."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradix import Array, lax
from gradix import numpy as gnp
from gradix.nn import initializers
from gradix_nn._functional.arguments import Ints, Padding, Pads, as_pads, per_axis, promote_dtype
from gradix_nn._functional.convolution import convolve, spans
from gradix_nn._graph.module import Module
from gradix_nn._graph.rngs import Rngs
from gradix_nn._layers.common import (
    LECUN_NORMAL,
    NO_METADATA,
    Initializer,
    Metadata,
    Promoter,
    given,
    parameter,
    placed,
    values,
)
from gradix_nn._options import as_tuple

_FILLS = {"CIRCULAR": "wrap", "REFLECT": "reflect"}


def _operands(layer: Conv | ConvTranspose, inputs: Array) -> tuple[Any, ...]:
    kernel, bias = values(layer.kernel, layer.bias)
    if layer.mask is not None:
        if layer.mask.shape != kernel.shape:
            raise ValueError(f"A convolution's `mask` needs its kernel's shape {kernel.shape}, got {layer.mask.shape}.")
        kernel = kernel * layer.mask
    return layer.promote_dtype((inputs, kernel, bias), dtype=layer.dtype)


class Conv(Module):
    """A convolution with a kernel [*kernel_size, in_features / feature_group_count, out_features].

    `kernel_size` has an entry for each spatial axis, so a plain number makes it one-dimensional. `padding` is "SAME",
    "VALID", "CIRCULAR", "REFLECT", "CAUSAL" (one axis only), or amounts. The kernel is multiplied by `mask`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        kernel_size: Ints,
        strides: Ints | None = 1,
        *,
        padding: Padding = "SAME",
        input_dilation: Ints | None = 1,
        kernel_dilation: Ints | None = 1,
        feature_group_count: int = 1,
        use_bias: bool = True,
        mask: Array | None = None,
        dtype: Any = None,
        param_dtype: Any = gnp.float32,
        precision: Any = None,
        kernel_init: Initializer = LECUN_NORMAL,
        bias_init: Initializer = initializers.zeros,
        conv_general_dilated: Callable[..., Array] = lax.conv_general_dilated,
        promote_dtype: Promoter = promote_dtype,
        preferred_element_type: Any = None,
        rngs: Rngs,
        kernel_metadata: Metadata = NO_METADATA,
        bias_metadata: Metadata = NO_METADATA,
    ) -> None:
        if in_features % feature_group_count:
            raise ValueError(f"Conv's `feature_group_count`, {feature_group_count}, must divide {in_features=}.")
        self.kernel_size = as_tuple(kernel_size)
        self.kernel_shape = (*self.kernel_size, in_features // feature_group_count, out_features)
        self.kernel = parameter(kernel_init, rngs, self.kernel_shape, param_dtype, kernel_metadata)
        self.bias = parameter(bias_init, rngs, (out_features,), param_dtype, bias_metadata, use_bias)
        self.in_features, self.out_features, self.feature_group_count = in_features, out_features, feature_group_count
        self.strides, self.padding, self.use_bias, self.mask = strides, padding, use_bias, mask
        self.input_dilation, self.kernel_dilation = input_dilation, kernel_dilation
        self.dtype, self.param_dtype, self.promote_dtype = dtype, param_dtype, promote_dtype
        self.precision, self.preferred_element_type = precision, preferred_element_type
        self.conv_general_dilated = conv_general_dilated

    def _pads_and_fill(self, extents: tuple[int, ...]) -> tuple[str | Pads, str]:
        if not isinstance(self.padding, str):
            return as_pads(self.padding, len(extents)), "constant"
        if self.padding in _FILLS:
            return tuple(((extent - 1) // 2, extent // 2) for extent in extents), _FILLS[self.padding]
        if self.padding != "CAUSAL":
            return self.padding, "constant"
        if len(extents) != 1:
            raise ValueError(f"Conv's causal padding needs one spatial axis, but `kernel_size` is {self.kernel_size}.")
        return ((extents[0] - 1, 0),), "constant"

    def __call__(self, inputs: Array, out_sharding: Any = None) -> Array:
        x, kernel, bias = _operands(self, inputs)
        rank = len(self.kernel_size)
        dilation = per_axis("kernel_dilation", self.kernel_dilation, rank)
        pads, fill = self._pads_and_fill(spans(self.kernel_size, dilation))
        y = convolve(
            x,
            kernel,
            bias,
            per_axis("strides", self.strides, rank),
            pads,
            dilation,
            fill=fill,
            operation=self.conv_general_dilated,
            lhs_dilation=per_axis("input_dilation", self.input_dilation, rank),
            feature_group_count=self.feature_group_count,
            precision=self.precision,
            **given(preferred_element_type=self.preferred_element_type),
            **given(out_sharding=out_sharding if x.ndim == rank + 2 else None),  # `convolve` merges batch axes.
        )
        return placed(y, out_sharding)


class ConvTranspose(Module):
    """`lax.conv_transpose` as a layer, which upsamples by `strides`. `padding` may also be "CIRCULAR".

    The kernel is [*kernel_size, in_features, out_features], with the last two swapped if `transpose_kernel`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        kernel_size: Ints,
        strides: Ints | None = None,
        *,
        padding: Padding = "SAME",
        kernel_dilation: Ints | None = None,
        use_bias: bool = True,
        mask: Array | None = None,
        dtype: Any = None,
        param_dtype: Any = gnp.float32,
        precision: Any = None,
        kernel_init: Initializer = LECUN_NORMAL,
        bias_init: Initializer = initializers.zeros,
        transpose_kernel: bool = False,
        promote_dtype: Promoter = promote_dtype,
        preferred_element_type: Any = None,
        rngs: Rngs,
        kernel_metadata: Metadata = NO_METADATA,
        bias_metadata: Metadata = NO_METADATA,
    ) -> None:
        features = (out_features, in_features) if transpose_kernel else (in_features, out_features)
        self.kernel_size = as_tuple(kernel_size)
        self.kernel_shape = self.kernel_size + features
        self.kernel = parameter(kernel_init, rngs, self.kernel_shape, param_dtype, kernel_metadata)
        self.bias = parameter(bias_init, rngs, (out_features,), param_dtype, bias_metadata, use_bias)
        self.in_features, self.out_features, self.transpose_kernel = in_features, out_features, transpose_kernel
        self.strides, self.padding, self.kernel_dilation = strides, padding, kernel_dilation
        self.use_bias, self.mask = use_bias, mask
        self.dtype, self.param_dtype, self.promote_dtype = dtype, param_dtype, promote_dtype
        self.precision, self.preferred_element_type = precision, preferred_element_type

    def __call__(self, inputs: Array) -> Array:
        x, kernel, bias = _operands(self, inputs)
        rank = len(self.kernel_size)
        strides = per_axis("strides", self.strides, rank)
        dilation = per_axis("kernel_dilation", self.kernel_dilation, rank)
        padding = self.padding if isinstance(self.padding, str) else as_pads(self.padding, rank)
        overhangs: Pads = ()
        if padding == "CIRCULAR":
            excesses = [max(extent - stride, 0) for extent, stride in zip(spans(self.kernel_size, dilation), strides)]
            lows = [(excess + self.transpose_kernel) // 2 for excess in excesses]
            padding, overhangs = "VALID", tuple((low, excess - low) for low, excess in zip(lows, excesses))
        return convolve(
            x,
            kernel,
            bias,
            strides,
            padding,
            dilation,
            overhangs=overhangs,
            operation=lax.conv_transpose,
            transpose_kernel=self.transpose_kernel,
            precision=self.precision,
            preferred_element_type=self.preferred_element_type,
        )
