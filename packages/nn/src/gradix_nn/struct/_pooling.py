"""Pooling of one example [channels, space...]."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

from gradix import Array, lax, vmap
from gradix import numpy as gnp
from gradix.struct import Module, field
from gradix_nn._functional.arguments import Ints, Padding, Pads, as_pads, per_axis
from gradix_nn._functional.pooling import pool
from gradix_nn.struct._common import check_example


class Pool(Module):
    """Folds `operation` over windows, from `init`, which also pads. With `use_ceil` the last window may overhang."""

    init: Any
    operation: Callable[[Array, Array], Array]
    num_spatial_dims: int = field(static=True)
    kernel_size: tuple[int, ...] = field(static=True)
    stride: tuple[int, ...] = field(static=True)
    padding: Pads = field(static=True)
    use_ceil: bool = field(static=True)

    def __init__(
        self,
        init: Any,
        operation: Callable[[Array, Array], Array],
        num_spatial_dims: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        use_ceil: bool = False,
    ) -> None:
        self.num_spatial_dims = rank = num_spatial_dims
        self.init, self.operation, self.use_ceil = init, operation, use_ceil
        self.kernel_size, self.stride = per_axis("kernel_size", kernel_size, rank), per_axis("stride", stride, rank)
        self.padding = as_pads(padding, rank)

    def __call__(self, x: Array, *, key: Array | None = None) -> Array:
        check_example(self, x, self.num_spatial_dims)
        if any(max(pads) > window for pads, window in zip(self.padding, self.kernel_size)):
            raise RuntimeError(f"A pool's padding {self.padding} cannot exceed its `kernel_size` {self.kernel_size}.")
        pads = [
            (low, high + ((window - low - size - high) % step if self.use_ceil else 0))
            for size, window, step, (low, high) in zip(x.shape[1:], self.kernel_size, self.stride, self.padding)
        ]
        # The channels are pooled as a batch with one feature, which keeps their place in memory.
        return pool(x[..., None], self.init, self.operation, self.kernel_size, self.stride, pads)[..., 0]


class _MaxPool(Pool):
    _rank: ClassVar[int]

    def __init__(self, kernel_size: Ints, stride: Ints = 1, padding: Padding = 0, use_ceil: bool = False) -> None:
        super().__init__(-math.inf, lax.max, self._rank, kernel_size, stride, padding, use_ceil)


class _AvgPool(Pool):
    _rank: ClassVar[int]

    def __init__(self, kernel_size: Ints, stride: Ints = 1, padding: Padding = 0, use_ceil: bool = False) -> None:
        super().__init__(0, lax.add, self._rank, kernel_size, stride, padding, use_ceil)

    def __call__(self, x: Array, *, key: Array | None = None) -> Array:
        return super().__call__(x) / math.prod(self.kernel_size)


class AdaptivePool(Module):
    """Cuts each spatial axis into as many runs as `target_shape` says, and reduces each run by `operation`.

    Where the runs cannot be equal, the first ones are longer by one.
    """

    target_shape: tuple[int, ...] = field(static=True)
    operation: Callable[[Array], Array]

    def __init__(self, target_shape: Ints, num_spatial_dims: int, operation: Callable[[Array], Array]) -> None:
        self.target_shape, self.operation = per_axis("target_shape", target_shape, num_spatial_dims), operation

    def __call__(self, x: Array, *, key: Array | None = None) -> Array:
        check_example(self, x, len(self.target_shape))
        if not all(0 < runs <= size for runs, size in zip(self.target_shape, x.shape[1:])):
            raise ValueError(f"{type(self).__name__} cannot shrink {x.shape[1:]} to {self.target_shape}.")
        for axis, runs in enumerate(self.target_shape, 1):
            x = gnp.apply_along_axis(self._shrink, axis, x, runs)
        return x

    def _shrink(self, line: Array, runs: int) -> Array:
        length, longer = divmod(len(line), runs)
        head, tail = gnp.split(line, [longer * (length + 1)])
        parts = head.reshape(longer, length + 1), tail.reshape(runs - longer, length)
        return gnp.concatenate([vmap(self.operation)(part) for part in parts if len(part)])


class _AdaptiveMaxPool(AdaptivePool):
    _rank: ClassVar[int]

    def __init__(self, target_shape: Ints) -> None:
        super().__init__(target_shape, self._rank, gnp.max)


class _AdaptiveAvgPool(AdaptivePool):
    _rank: ClassVar[int]

    def __init__(self, target_shape: Ints) -> None:
        super().__init__(target_shape, self._rank, gnp.mean)


class MaxPool1d(_MaxPool, init=False):
    """The maxima of windows over one spatial axis."""

    _rank = 1


class MaxPool2d(_MaxPool, init=False):
    """The maxima of windows over two spatial axes."""

    _rank = 2


class MaxPool3d(_MaxPool, init=False):
    """The maxima of windows over three spatial axes."""

    _rank = 3


class AvgPool1d(_AvgPool, init=False):
    """The means of windows over one spatial axis."""

    _rank = 1


class AvgPool2d(_AvgPool, init=False):
    """The means of windows over two spatial axes."""

    _rank = 2


class AvgPool3d(_AvgPool, init=False):
    """The means of windows over three spatial axes."""

    _rank = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool, init=False):
    """An `AdaptivePool` of maxima over one spatial axis."""

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool, init=False):
    """An `AdaptivePool` of maxima over two spatial axes."""

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool, init=False):
    """An `AdaptivePool` of maxima over three spatial axes."""

    _rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool, init=False):
    """An `AdaptivePool` of means over one spatial axis."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool, init=False):
    """An `AdaptivePool` of means over two spatial axes."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool, init=False):
    """An `AdaptivePool` of means over three spatial axes."""

    _rank = 3
