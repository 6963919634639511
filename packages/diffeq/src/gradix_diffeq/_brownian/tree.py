"""Brownian motion as a binary tree of intervals, whose nodes are sampled on demand.

A cell holds W, H and K over a dyadic part of [0, 1]. Its halves follow from those and from noise that depends only on
the key and the midpoint. Floating-point times are dyadic, so any interval is exactly a union of cells, and a query
adds them up. Nothing is subtracted, so a short interval is as accurate as a long one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import gradix.numpy as gnp
from gradix import Array, lax
from gradix.extend import check
from gradix.struct import EquinoxRuntimeError
from gradix_diffeq import _trees as trees
from gradix_diffeq._brownian import noise
from gradix_diffeq._brownian.base import KeyedBrownianPath
from gradix_diffeq._brownian.increments import VARIANCES, AbstractBrownianIncrement, BrownianIncrement, areas_of
from gradix_diffeq._trees import PyTree, Scalar

Areas = list[Array]  # W, or W and H, or W, H and K.

# For one, two and three areas: the variance of half the difference between the halves of a unit cell, given the cell.
_SPLIT_VARIANCES = {1: [1 / 4], 2: [1 / 16, 1 / 48], 3: [1 / 16, 1 / 768, 1 / 2880]}


class Cell(NamedTuple):
    start: Array
    end: Array
    areas: Areas


class VirtualBrownianTree(KeyedBrownianPath):
    """One sample of Brownian motion on `[t0, t1]`, which can be queried in any order and stores only its key.

    `shape` is a tuple of integers or a pytree of `ShapeDtypeStruct`s. `levy_area` is the class of increment that
    `evaluate(..., use_levy=True)` returns. Increments are additive and have the Brownian law on intervals of any
    length. Detail coarser than `tol` is drawn with Threefry, and finer detail with a cheaper hash.
    """

    t0: Scalar  # type: ignore[misc]
    t1: Scalar  # type: ignore[misc]
    tol: Scalar

    def __init__(
        self,
        t0: Scalar,
        t1: Scalar,
        tol: Scalar,
        shape: PyTree,
        key: Array,
        levy_area: type[AbstractBrownianIncrement] = BrownianIncrement,
    ) -> None:
        super().__init__(shape, key, levy_area)
        self.t0, self.t1, self.tol = t0, t1, tol
        is_valid = gnp.less(t0, t1) & gnp.isfinite(t1 - t0) & gnp.greater_equal(tol, 0)
        message = "VirtualBrownianTree needs finite times with t0 < t1 and tol >= 0, but got {t0}, {t1} and {tol}."
        check(is_valid, message, exception=EquinoxRuntimeError, t0=t0, t1=t1, tol=tol)

    @property
    def _origin(self) -> Scalar:
        return self.t0

    def _sample(self, start: Array, end: Array) -> Areas:
        self._require_inside(start, end)
        # The widest float there is, so that the path does not depend on the dtype of the times that ask for it.
        t0, t1, tol, start, end = (gnp.asarray(t, float) for t in (self.t0, self.t1, self.tol, start, end))
        length, dtype = t1 - t0, self.layout.dtype
        words, names = noise.hashed(self.key), areas_of(self.levy_area)
        shape = len(names), self.layout.size

        def draw(middle: Array, width: Array) -> Array:
            return lax.cond(
                width * length > tol,
                lambda key: noise.normals(key, shape, dtype),
                lambda key: noise.cheap_normals(key, shape, dtype),
                noise.stamped(words, middle),
            )

        whole = [math.sqrt(VARIANCES[name]) * z for name, z in zip(names, noise.normals(words, shape, dtype))]
        root = Cell(gnp.zeros_like(length), gnp.ones_like(length), whole)
        start, end = (gnp.clip((t - t0) / length, 0, 1) for t in (start, end))
        areas = _query(root, start, end, draw)
        return trees.scale(gnp.where(start <= end, gnp.sqrt(length), gnp.nan).astype(dtype), areas)

    def _require_inside(self, start: Array, end: Array) -> None:
        t0, t1 = gnp.asarray(self.t0, start.dtype), gnp.asarray(self.t1, start.dtype)
        slack = 4 * gnp.finfo(start.dtype).eps * gnp.maximum(gnp.abs(t0), gnp.abs(t1))
        check(
            ~((start < t0 - slack) | (end > t1 + slack)),
            "VirtualBrownianTree covers the times from {t0} to {t1}, but was asked for those from {start} to {end}.",
            exception=EquinoxRuntimeError,
            t0=t0,
            t1=t1,
            start=start,
            end=end,
        )


def _query(root: Cell, start: Array, end: Array, draw: Callable[[Array, Array], Array]) -> Areas:
    """The areas over `[start, end]`: one walk goes down to its start, and one from where the ends part to its end."""
    nothing = Cell(start, start, trees.zeros_like(root.areas))
    per_length = gnp.where(start < end, 1 / (end - start), 0)

    def sticks_out(cell: Cell) -> Array:
        return (cell.start < start) | (cell.end > end)

    def gather(total: Areas, cell: Cell, is_wanted: Scalar) -> Areas:
        offset = ((cell.start - start) + (cell.end - end)) * per_length / 2
        share = _share(cell.areas, offset, (cell.end - cell.start) * per_length)
        return trees.where(is_wanted, trees.add(total, share), total)

    def walk(second: Array, carry: tuple[Cell, Areas]) -> tuple[Cell, Areas]:
        def descend(carry: tuple[Cell, Cell, Areas]) -> tuple[Cell, Cell, Areas]:
            cell, fork, total = carry
            middle = (cell.start + cell.end) / 2
            goes_right = gnp.where(second, end > middle, start >= middle)
            cell, sibling = _split(cell, middle, draw(middle, cell.end - cell.start), goes_right)
            is_fork = (sibling.start < end) & (end < sibling.end)
            return cell, trees.where(is_fork, sibling, fork), gather(total, sibling, ~sticks_out(sibling))

        cell, fork, total = lax.while_loop(lambda carry: sticks_out(carry[0]), descend, (carry[0], nothing, carry[1]))
        return fork, gather(total, cell, True)

    return lax.fori_loop(0, 2, walk, (trees.where(start < end, root, nothing), nothing.areas))[1]


def _split(cell: Cell, middle: Array, normals: Array, goes_right: Array) -> tuple[Cell, Cell]:
    """The chosen half of a cell and the other half, whose areas are `mean ± gap`, the right half having the plus.

    Each gap is its conditional mean plus noise. Chen's relation then fixes the means.
    """
    count, dtype = len(cell.areas), normals.dtype
    scale = gnp.sqrt(cell.end - cell.start).astype(dtype)
    gap = [math.sqrt(variance) * scale * z for variance, z in zip(_SPLIT_VARIANCES[count], normals)]
    for index, slope in zip(range(count - 1), (3 / 2, 15 / 4)):
        gap[index] -= slope * cell.areas[index + 1]
    mean = [cell.areas[0] / 2] + [weight * area + g / 2 for weight, area, g in zip((1, 2), cell.areas[1:], gap)]
    gap = trees.scale(gnp.where(goes_right, 1, -1), gap)
    left, right = (cell.start, middle), (middle, cell.end)
    (start, end), (other_start, other_end) = trees.where(goes_right, (right, left), (left, right))
    return Cell(start, end, trees.add(mean, gap)), Cell(other_start, other_end, trees.subtract(mean, gap))


def _share(areas: Sequence[Array], offset: Array, width: Array) -> Areas:
    """Chen's relation: what a part adds to the areas of a whole. `offset` is between their centres.

    Both `offset` and the part's `width` are fractions of the whole.
    """
    offset, width = offset.astype(areas[0].dtype), width.astype(areas[0].dtype)
    rows: list[list[Scalar]] = [[1], [-offset, width]]
    if len(areas) == 3:
        rows.append([offset**2 / 2 + (width**2 - 1) / 24, -offset * width, width**2])
    return [trees.combine(row, areas) for row in rows[: len(areas)]]
