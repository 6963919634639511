"""Products of two arrays over given axes."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from gradix._base import dtypes
from gradix._base.config import PRECISIONS, config
from gradix._base.source import located
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._primitives.dot import Dot
from gradix._primitives.reduction import Cumulative
from gradix._sharding.constraints import auto_axes, takes_out_sharding
from gradix._tracing.array import Array
from gradix.lax._arguments import as_dtype, operand, static_ints
from gradix.typing import ArrayLike, DTypeLike

AxisPairs: TypeAlias = tuple[Sequence[int], Sequence[int]]
DotDimensionNumbers: TypeAlias = tuple[AxisPairs, AxisPairs]


class Precision(enum.Enum):
    """The least precision that a product may use. Below the highest, a GPU rounds float32 operands to TF32."""

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2

    @classmethod
    def _missing_(cls, value: object) -> Precision | None:
        return next((member for member, names in zip(cls, PRECISIONS) if value is None or value in names), None)


PrecisionLike: TypeAlias = str | Precision | tuple[str | Precision, str | Precision] | None


def is_highest(precision: PrecisionLike) -> bool:
    """Whether the highest precision is asked for either operand, here or by `default_matmul_precision`."""
    precision = config.default_matmul_precision if precision is None else precision
    each = precision if isinstance(precision, (tuple, list)) else (precision,)
    return Precision.HIGHEST in [Precision(level) for level in each]


def contract(
    dot: Callable[[Array, Array], Array], x: Array, y: Array, precision: PrecisionLike = None, preferred: Any = None
) -> Array:
    """Applies a product to operands of any dtypes, computing in one that is at least as wide as the result's."""
    if (precision is not None or config.default_matmul_precision) and is_highest(precision) and isinstance(dot, Dot):
        dot = replace(dot, full_precision=True)
    if preferred is None and x.aval.dtype is y.aval.dtype and x.aval.dtype in dtypes.NUMBER:
        return dot(x, y)
    dtype, weak = dtypes.promote((x.dtype, x.weak_type), (y.dtype, y.weak_type))
    working = dtypes.INT32 if dtype == dtypes.BOOL else dtype
    if preferred is not None:
        dtype, weak = as_dtype("`preferred_element_type`", preferred), False
        widened = (dtypes.accumulator(working), False), (dtypes.accumulator(dtype), False)
        with config.override("numpy_dtype_promotion", "standard"):
            working = working if working == dtype else dtypes.promote(*widened)[0]
    return ops.convert(dot(ops.convert(x, working, weak), ops.convert(y, working, weak)), dtype, weak)


@functools.lru_cache(1024)
def general_dot(x_ndim: int, y_ndim: int, contracted: AxisPairs, batch: AxisPairs = ((), ())) -> Dot:
    """The product whose result has the batch axes, then the other axes of the first operand, then of the second."""
    x_paired, y_paired = (*batch[0], *contracted[0]), (*batch[1], *contracted[1])
    valid = len(batch[0]) == len(batch[1]) and len(contracted[0]) == len(contracted[1])
    for axes, ndim in ((x_paired, x_ndim), (y_paired, y_ndim)):
        valid = valid and len(set(axes) & set(range(ndim))) == len(axes)
    if not valid:
        given = f"contracting axes {contracted} and batch axes {batch} for operands of ranks {x_ndim} and {y_ndim}"
        raise TypeError(located(f"A product needs pairs of distinct axes that exist, got {given}."))
    partner = dict(zip(y_paired, x_paired))
    rhs = tuple([partner.get(axis, x_ndim + axis) for axis in range(y_ndim)])
    free = [label for label in (*range(x_ndim), *rhs) if label not in x_paired]
    return Dot(tuple(range(x_ndim)), rhs, (*batch[0], *free))


def dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: DotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The product for `((lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch))`.

    The result has the batch axes, then the other axes of `lhs`, then those of `rhs`.
    """
    if out_sharding is not None:
        return auto_axes(dot_general, out_sharding=out_sharding)(
            lhs, rhs, dimension_numbers, precision, preferred_element_type
        )
    x, y = operand("dot_general", lhs), operand("dot_general", rhs)
    pairs = [tuple([static_ints(axes, "`dimension_numbers`") for axes in pair]) for pair in dimension_numbers]
    return contract(general_dot(x.ndim, y.ndim, *pairs), x, y, precision, preferred_element_type)


@takes_out_sharding
def dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    *,
    dimension_numbers: DotDimensionNumbers | None = None,
) -> Array:
    """The product of vectors or matrices, or `dot_general` if `dimension_numbers` are given."""
    x, y = operand("dot", lhs), operand("dot", rhs)
    if dimension_numbers is None:
        if not {x.ndim, y.ndim} <= {1, 2}:
            raise TypeError(located(f"dot needs vectors or matrices, got {x.aval} and {y.aval}."))
        dimension_numbers = ((x.ndim - 1,), (0,)), ((), ())
    return dot_general(x, y, dimension_numbers, precision, preferred_element_type)


def batch_matmul(lhs: ArrayLike, rhs: ArrayLike, precision: PrecisionLike = None) -> Array:
    """The products of two stacks of matrices with the same leading axes."""
    x, y = operand("batch_matmul", lhs), operand("batch_matmul", rhs)
    if x.ndim != y.ndim or x.ndim < 2:
        raise ValueError(located(f"batch_matmul needs stacks of matrices of one rank, got {x.aval} and {y.aval}."))
    batch = tuple(range(x.ndim - 2))
    return dot_general(x, y, (((x.ndim - 1,), (x.ndim - 2,)), (batch, batch)), precision)


@fused("precision", "preferred_element_type", "out_sharding")
@takes_out_sharding
def ragged_dot(
    lhs: Array,
    rhs: Array,
    group_sizes: Array,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    group_offset: None = None,
) -> Array:
    """Multiplies consecutive groups of the rows of `lhs` (m, k), each by its own matrix of `rhs` (g, k, n).

    Rows beyond the last group give zeros. The cost is that of g full products.
    """
    if group_offset is not None:
        raise NotImplementedError(located("ragged_dot does not support `group_offset`. Slice `group_sizes` instead."))
    x, y, sizes = (operand("ragged_dot", value) for value in (lhs, rhs, group_sizes))
    if (x.ndim, y.ndim, sizes.shape) != (2, 3, y.shape[:1]) or sizes.dtype not in dtypes.INTEGER:
        given = f"{x.aval}, {y.aval} and {sizes.aval}"
        raise TypeError(located(f"ragged_dot needs shapes (m, k), (g, k, n) and g integer sizes, got {given}."))
    sizes = shapes.reshape(ops.convert(sizes, dtypes.INT32), (*sizes.shape, 1, 1))
    ends, rows = Cumulative("add", 0)(sizes), shapes.Iota((x.shape[0], 1), dtypes.INT32)()
    member = ops.bitwise_and(ops.le(ops.sub(ends, sizes), rows), ops.lt(rows, ends))
    return dot_general(ops.select(member, x, 0), y, (((0, 2), (0, 1)), ((), ())), precision, preferred_element_type)
