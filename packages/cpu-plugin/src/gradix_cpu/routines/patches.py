"""Moves elements between images and patches: the rows of a matrix, one for each position of a window."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from gradix_cpu.routines.builder import Function, Index, Value
from gradix_cpu.routines.gemm import Matrix

Bounds = Sequence[tuple[Index, Index]]


@dataclass(frozen=True)
class Axis:
    """Tap t at output position p meets input position p * stride + t * dilation - padding."""

    inputs: int
    taps: int
    outputs: int
    stride: int
    padding: int
    dilation: int

    @property
    def reach(self) -> int:
        """From the first tap to the last."""
        return (self.taps - 1) * self.dilation

    @property
    def overhangs(self) -> bool:
        return self.padding > 0 or (self.outputs - 1) * self.stride + self.reach - self.padding >= self.inputs


def steps_to_reach(f: Function, distance: Index, step: int, limit: int) -> Index:
    """The least count of steps that covers `distance`, from 0 to `limit`."""
    return f.min((f.max(distance, 0) + (step - 1)) // step, limit)


@dataclass(frozen=True)
class Windows:
    """The geometry of a convolution over channels-last images. A pixel is an example and an output position."""

    axes: tuple[Axis, ...]
    channels: int  # In a patch, for each tap.
    pitch: int  # From one input position to the next: the channels of all groups.
    lanes: int  # How many elements to move at once.

    @property
    def patch_size(self) -> int:
        return math.prod(axis.taps for axis in self.axes) * self.channels

    @property
    def image_size(self) -> int:
        return math.prod(axis.inputs for axis in self.axes) * self.pitch

    @property
    def positions(self) -> int:
        return math.prod(axis.outputs for axis in self.axes)

    def gather(self, f: Function, images: Value, patches: Matrix, first: Index, count: Index) -> None:
        """Fills the patches of `count` pixels from `first`."""
        for patch, image, lanes in self._pieces(f, images, patches, first, count, None, clear=True):
            f.store(patch, f.load(image, lanes))

    def scatter(
        self, f: Function, images: Value, patches: Matrix, first: Index, count: Index, band: tuple[Index, Index]
    ) -> None:
        """Adds the patches into the images, but only within a `band` of the first spatial axis."""
        for patch, image, lanes in self._pieces(f, images, patches, first, count, band, clear=False):
            f.store(image, f.load(image, lanes) + f.load(patch, lanes))

    def _pieces(
        self,
        f: Function,
        images: Value,
        patches: Matrix,
        first: Index,
        count: Index,
        band: tuple[Index, Index] | None,
        clear: bool,
    ) -> Iterator[tuple[Value, Value, int]]:
        """Emits loops over the vectors that correspond, and yields inside each: (patch, image, lanes)."""
        limits: list[tuple[Index, Index]] = [(0, axis.inputs) for axis in self.axes]
        limits[0] = band or limits[0]
        clipped = [k for k, axis in enumerate(self.axes) if axis.overhangs or limits[k] != (0, axis.inputs)]
        all_taps: list[tuple[Index, Index]] = [(0, axis.taps) for axis in self.axes]
        with f.range(0, count, nonempty=True) as row:
            patch, (image, origins) = patches.at(row, 0).pointer, self._locate(f, images, first + row)
            if not clipped:
                yield from self._whole_window(f, patch, image)
                return
            slack: Index = 0  # Negative where the window overhangs.
            for k in clipped:
                low, high = limits[k]
                slack = f.min(slack, f.min(origins[k] - low, high - (1 + self.axes[k].reach) - origins[k]))
            with f.when(f.compare("sge", slack, 0)):
                yield from self._whole_window(f, patch, image)
            with f.when(f.compare("slt", slack, 0)):
                if clear:
                    f.clear(patch, self.patch_size)
                for k in clipped:
                    axis = self.axes[k]
                    low, high = (steps_to_reach(f, end - origins[k], axis.dilation, axis.taps) for end in limits[k])
                    all_taps[k] = low, high
                yield from self._runs(f, patch, image, all_taps, self.channels)

    def _locate(self, f: Function, images: Value, pixel: Index) -> tuple[Value, list[Index]]:
        """Where the first tap of a pixel's window falls, perhaps outside the image: its address and position."""
        origins: list[Index] = []
        for axis, step in zip(reversed(self.axes), reversed(self._image_steps())):
            origins.insert(0, pixel % axis.outputs * axis.stride - axis.padding)
            images, pixel = images + origins[0] * step, pixel // axis.outputs
        return images + pixel * self.image_size, origins

    def _whole_window(self, f: Function, patch: Value, image: Value) -> Iterator[tuple[Value, Value, int]]:
        taps, last = [(0, axis.taps) for axis in self.axes], self.axes[-1]
        if last.dilation == 1 and self.channels == self.pitch:
            return self._runs(f, patch, image, taps[:-1], last.taps * self.channels)
        return self._runs(f, patch, image, taps, self.channels)

    def _runs(
        self, f: Function, patch: Value, image: Value, taps: Bounds, length: int
    ) -> Iterator[tuple[Value, Value, int]]:
        """Loops over `taps` of the leading axes, within which `length` elements are contiguous."""
        patch_step = self.patch_size
        with ExitStack() as loops:
            for axis, image_step, bounds in zip(self.axes, self._image_steps(), taps):
                tap, patch_step = loops.enter_context(f.range(*bounds)), patch_step // axis.taps
                patch, image = patch + tap * patch_step, image + tap * (axis.dilation * image_step)
            for offset, lanes in f.vectors(length, self.lanes):
                yield patch + offset, image + offset, lanes

    def _image_steps(self) -> list[int]:
        return [math.prod(axis.inputs for axis in self.axes[k + 1 :]) * self.pitch for k in range(len(self.axes))]
