"""Convolutions of one example [channels, space...]."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from gradix import Array, random
from gradix import numpy as gnp
from gradix.struct import Module, field
from gradix_nn._functional.arguments import Ints, Padding, Pads, as_pads, per_axis
from gradix_nn._functional.convolution import convolve, spans
from gradix_nn.struct._common import check_example, uniform_weights

_FILLS = {"ZEROS": "constant", "REFLECT": "reflect", "REPLICATE": "edge", "CIRCULAR": "wrap"}


def _one_of(name: str, choice: str, *choices: str) -> str:
    if choice.upper() not in choices:
        raise ValueError(f"A convolution's `{name}` must be one of {choices}, got {choice!r}.")
    return choice.upper()


class _Convolution(Module):
    num_spatial_dims: int = field(static=True)
    weight: Array
    bias: Array | None
    in_channels: int = field(static=True)
    out_channels: int = field(static=True)
    kernel_size: tuple[int, ...] = field(static=True)
    stride: tuple[int, ...] = field(static=True)
    padding: str | Pads = field(static=True)
    dilation: tuple[int, ...] = field(static=True)
    groups: int = field(static=True)
    use_bias: bool = field(static=True)
    padding_mode: str = field(static=True)

    def __init__(
        self,
        num_spatial_dims: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        use_bias: bool = True,
        padding_mode: str = "ZEROS",
        dtype: Any = None,
        *,
        key: Array,
    ) -> None:
        if in_channels % groups:
            raise ValueError(f"A convolution's `groups`, {groups}, must divide {in_channels=}.")
        self.num_spatial_dims = rank = num_spatial_dims
        self.in_channels, self.out_channels, self.groups, self.use_bias = in_channels, out_channels, groups, use_bias
        self.kernel_size, self.stride = per_axis("kernel_size", kernel_size, rank), per_axis("stride", stride, rank)
        self.dilation = per_axis("dilation", dilation, rank)
        self.padding_mode = _one_of("padding_mode", padding_mode, *_FILLS)
        if isinstance(padding, str):
            self.padding = _one_of("padding", padding, "SAME", "SAME_LOWER", "VALID")
        else:
            self.padding = as_pads(padding, rank)
        (weight_key, bias_key), window = random.split(key), (in_channels // groups, *self.kernel_size)
        self.weight = uniform_weights(weight_key, (out_channels, *window), math.prod(window), dtype)
        bias_shape = (out_channels, *[1] * rank)
        self.bias = uniform_weights(bias_key, bias_shape, math.prod(window), dtype) if use_bias else None

    def _convolve(self, x: Array, strides: tuple[int, ...], padding: str | Pads, **options: Any) -> Array:
        check_example(self, x, self.num_spatial_dims)
        x, kernel = gnp.moveaxis(x, 0, -1), gnp.moveaxis(self.weight, (0, 1), (-1, -2))
        y = convolve(x, kernel, None, strides, padding, self.dilation, feature_group_count=self.groups, **options)
        y = gnp.moveaxis(y, -1, 0)
        return y if self.bias is None else y + self.bias


class Conv(_Convolution, init=False):
    """A convolution with a weight [out_channels, in_channels / groups, *kernel_size].

    `padding` is "SAME", "SAME_LOWER", "VALID" or amounts, which `padding_mode` fills: "ZEROS", "REFLECT", "REPLICATE"
    or "CIRCULAR".
    """

    def __call__(self, x: Array, *, key: Array | None = None) -> Array:
        return self._convolve(x, self.stride, self.padding, fill=_FILLS[self.padding_mode])


class ConvTranspose(_Convolution):
    """Upsamples by `stride`: connects inputs and outputs as the `Conv` with the same arguments does, but backwards.

    Several sizes of input give that `Conv` one size of result, and `output_padding` chooses among them. The
    `padding_mode` "CIRCULAR" needs "SAME" or "SAME_LOWER" and no `output_padding`.
    """

    output_padding: tuple[int, ...] = field(static=True)

    def __init__(
        self,
        num_spatial_dims: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        use_bias: bool = True,
        padding_mode: str = "ZEROS",
        dtype: Any = None,
        *,
        key: Array,
    ) -> None:
        sizes = num_spatial_dims, in_channels, out_channels, kernel_size
        super().__init__(*sizes, stride, padding, dilation, groups, use_bias, padding_mode, dtype, key=key)
        self.output_padding = per_axis("output_padding", output_padding, num_spatial_dims)
        if any(extra >= step for extra, step in zip(self.output_padding, self.stride)):
            raise ValueError(f"ConvTranspose's {output_padding=} must be less than its {stride=}.")
        is_circular = _one_of("padding_mode", self.padding_mode, "ZEROS", "CIRCULAR") == "CIRCULAR"
        if is_circular and (any(self.output_padding) or self.padding not in ("SAME", "SAME_LOWER")):
            raise NotImplementedError("A circular ConvTranspose needs the padding 'SAME' and no `output_padding`.")

    def _trims(self, extents: tuple[int, ...]) -> Pads:
        """How much shorter the result is at each end than where the kernel overlaps the spread-out input."""
        if self.padding in ("SAME", "SAME_LOWER"):
            totals = [extent - step + extra for extent, step, extra in zip(extents, self.stride, self.output_padding)]
            lows = [max(total + (self.padding == "SAME_LOWER"), 0) // 2 for total in totals]
            return tuple((low, total - low) for low, total in zip(lows, totals))
        pads = as_pads(0, len(extents)) if isinstance(self.padding, str) else self.padding
        return tuple((low, high - extra) for (low, high), extra in zip(pads, self.output_padding))

    def __call__(self, x: Array, *, key: Array | None = None) -> Array:
        extents = spans(self.kernel_size, self.dilation)
        trims, overhangs = self._trims(extents), as_pads(0, 0)
        if self.padding_mode == "CIRCULAR":
            trims, overhangs = as_pads(0, len(extents)), trims
        pads = tuple((extent - 1 - low, extent - 1 - high) for extent, (low, high) in zip(extents, trims))
        return self._convolve(x, (1,) * len(extents), pads, lhs_dilation=self.stride, overhangs=overhangs)


class _ConvOfRank(Conv):
    _rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        use_bias: bool = True,
        padding_mode: str = "ZEROS",
        dtype: Any = None,
        *,
        key: Array,
    ) -> None:
        sizes = self._rank, in_channels, out_channels, kernel_size
        super().__init__(*sizes, stride, padding, dilation, groups, use_bias, padding_mode, dtype, key=key)


class _ConvTransposeOfRank(ConvTranspose):
    _rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        output_padding: Ints = 0,  # Before `padding`, unlike in `ConvTranspose`.
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        use_bias: bool = True,
        padding_mode: str = "ZEROS",
        dtype: Any = None,
        *,
        key: Array,
    ) -> None:
        sizes = self._rank, in_channels, out_channels, kernel_size
        super().__init__(
            *sizes, stride, padding, output_padding, dilation, groups, use_bias, padding_mode, dtype, key=key
        )


class Conv1d(_ConvOfRank, init=False):
    """A `Conv` over one spatial axis."""

    _rank = 1


class Conv2d(_ConvOfRank, init=False):
    """A `Conv` over two spatial axes."""

    _rank = 2


class Conv3d(_ConvOfRank, init=False):
    """A `Conv` over three spatial axes."""

    _rank = 3


class ConvTranspose1d(_ConvTransposeOfRank, init=False):
    """A `ConvTranspose` over one spatial axis."""

    _rank = 1


class ConvTranspose2d(_ConvTransposeOfRank, init=False):
    """A `ConvTranspose` over two spatial axes."""

    _rank = 2


class ConvTranspose3d(_ConvTransposeOfRank, init=False):
    """A `ConvTranspose` over three spatial axes."""

    _rank = 3
