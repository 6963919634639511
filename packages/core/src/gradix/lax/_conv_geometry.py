"""The ways of saying which axis of a convolution is which, and how its input is padded."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from gradix._base.source import located

Pads: TypeAlias = list[tuple[int, int]]
Padding: TypeAlias = str | Sequence[tuple[int, int]]


class ConvDimensionNumbers(NamedTuple):
    """The positions of a convolution's axes.

    `lhs_spec` and `out_spec` list (batch, channels, *spatial); `rhs_spec` lists (outputs, inputs, *spatial).
    """

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


DimensionNumbers: TypeAlias = ConvDimensionNumbers | Sequence[str] | None


def conv_dimension_numbers(
    lhs_shape: Sequence[int], rhs_shape: Sequence[int], dimension_numbers: DimensionNumbers
) -> ConvDimensionNumbers:
    """Turns layouts such as `("NHWC", "HWIO", "NHWC")` into positions; None means channels first.

    N is the batch, C the channels, I and O the kernel's inputs and outputs. Other letters name
    spatial axes, which are ordered as in the kernel's layout.
    """
    rank = len(lhs_shape)
    if rank != len(rhs_shape) or rank < 2:
        shapes = f"{tuple(lhs_shape)} and {tuple(rhs_shape)}"
        raise TypeError(located(f"convolution requires lhs and rhs of equal ndim, at least 2, got shapes {shapes}."))
    if dimension_numbers is None:
        return ConvDimensionNumbers(*[tuple(range(rank))] * 3)
    if isinstance(dimension_numbers, ConvDimensionNumbers):
        if all(sorted(spec) == list(range(rank)) for spec in dimension_numbers):
            return dimension_numbers
        raise TypeError(located(f"convolution needs permutations of {rank} axes, got {dimension_numbers}."))
    layouts = dimension_numbers if isinstance(dimension_numbers, (tuple, list)) else ()
    if len(layouts) == 3 and all(isinstance(layout, str) for layout in layouts):
        spatial = "".join(letter for letter in layouts[1] if letter not in "OI")
        orders = "NC" + spatial, "OI" + spatial, "NC" + spatial
        if all(len(set(order)) == rank and sorted(layout) == sorted(order) for layout, order in zip(layouts, orders)):
            return ConvDimensionNumbers(*[tuple(map(layout.index, order)) for layout, order in zip(layouts, orders)])
    wanted = f"three layouts of {rank} different letters with the same spatial ones, such as ('NHWC', 'HWIO', 'NHWC')"
    raise TypeError(located(f"convolution dimension_numbers must be {wanted}, got {dimension_numbers!r}."))


def padtype_to_pads(
    in_shape: Sequence[int], window_shape: Sequence[int], window_strides: Sequence[int], padding: str
) -> Pads:
    """The (low, high) padding of each axis that a name stands for.

    "VALID" is none. "SAME" gives ceil(size / stride) windows, with any odd element at the high end;
    "SAME_LOWER" puts it at the low end.
    """
    name = padding.upper()
    if name not in ("VALID", "SAME", "SAME_LOWER"):
        raise RuntimeError(located(f"Unrecognized padding type {padding!r}: use 'VALID', 'SAME' or 'SAME_LOWER'."))
    pads = []
    for size, window, stride in zip(in_shape, window_shape, window_strides, strict=True):
        total = 0 if name == "VALID" else max(int(window - 1 - (size - 1) % stride), 0)
        low = (total + (name == "SAME_LOWER")) // 2
        pads.append((low, total - low))
    return pads


def dilated(size: int, dilation: int) -> int:
    """The extent of `size` elements that lie `dilation` apart."""
    return max((size - 1) * dilation + 1, 0)


def positive_steps(operation: str, argument: str, steps: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Checks strides or dilations, which default to 1."""
    if steps is None:
        return (1,) * rank
    checked = tuple(map(operator.index, steps)) if hasattr(steps, "__len__") else None
    if checked is None or len(checked) != rank or any(step < 1 for step in checked):
        wanted = f"a positive integer for each of the {rank} spatial axes"
        raise ValueError(located(f"{operation}: {argument} must hold {wanted}, got {steps}."))
    return checked


def explicit_pads(operation: str, padding: Any, rank: int) -> Pads:
    try:
        pads = [(operator.index(low), operator.index(high)) for low, high in padding]
    except (TypeError, ValueError):
        wanted = "a string or a sequence of (low, high) pairs of integers"
        raise ValueError(located(f"{operation}: padding must be {wanted}, got {padding}.")) from None
    if len(pads) != rank:
        raise TypeError(located(f"{operation}: padding needs a pair for each of {rank} spatial axes, got {padding}."))
    return pads


class Geometry(NamedTuple):
    """Checked arguments of a convolution, with an entry for each spatial axis."""

    strides: tuple[int, ...]
    pads: Pads
    lhs_dilation: tuple[int, ...]
    rhs_dilation: tuple[int, ...]
    outputs: tuple[int, ...]

    @staticmethod
    def of(
        operation: str,
        inputs: Sequence[int],
        window: Sequence[int],
        strides: Sequence[int],
        padding: Padding,
        lhs_dilation: Sequence[int] | None,
        rhs_dilation: Sequence[int] | None,
    ) -> Geometry:
        rank = len(inputs)
        window = positive_steps(operation, "the window's shape", window, rank)
        strides = positive_steps(operation, "window_strides", strides, rank)
        lhs_dilation = positive_steps(operation, "lhs_dilation", lhs_dilation, rank)
        rhs_dilation = positive_steps(operation, "rhs_dilation", rhs_dilation, rank)
        extents = list(map(dilated, window, rhs_dilation))
        if not isinstance(padding, str):
            pads = explicit_pads(operation, padding, rank)
        elif any(step > 1 for step in lhs_dilation):
            fix = "Give (low, high) pairs, or use conv_transpose"
            raise ValueError(located(f"{operation}: padding {padding!r} cannot be used with lhs_dilation. {fix}."))
        else:
            pads = padtype_to_pads(inputs, extents, strides, padding)
        padded = [dilated(size, step) + sum(pad) for size, step, pad in zip(inputs, lhs_dilation, pads)]
        if any(size < 0 for size in padded):
            raise ValueError(located(f"{operation}: negative padding {pads} removes more than the sizes {inputs}."))
        outputs = tuple(max((size - extent) // step + 1, 0) for size, extent, step in zip(padded, extents, strides))
        return Geometry(strides, pads, lhs_dilation, rhs_dilation, outputs)
