"""Reductions, running reductions and the positions of extremes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gradix._base import dtypes
from gradix._base.source import located
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._primitives.reduction import Cumulative, Reduce
from gradix._sharding.constraints import takes_out_sharding
from gradix._tracing.array import Array
from gradix.lax._addressing import own_positions
from gradix.lax._arguments import as_axes, as_axis, as_dtype, index_dtype_for, named, with_size
from gradix.lax._arguments import operand as as_operand
from gradix.lax._hot import fused_when_hot
from gradix.typing import ArrayLike, DTypeLike

if TYPE_CHECKING:
    from gradix.lax import _signatures as signatures


def _reduction(name: str, combiner: str, what: str) -> signatures.Reduction:
    def function(operand: ArrayLike, axes: Sequence[int]) -> Array:
        x = as_operand(name, operand)
        over = tuple(sorted(as_axes(name, axes, x.ndim)))
        return Reduce(combiner, over)(x) if over else x

    return named(function, name, f"The {what} over `axes`, in the operand's dtype.")


def _running(name: str, combiner: str, what: str) -> signatures.Running:
    def function(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
        x = as_operand(name, operand)
        return Cumulative(combiner, as_axis(name, axis, x.ndim), bool(reverse))(x)

    return named(function, name, f"The running {what} along an axis, from its end if `reverse` is set.")


def _position_of(name: str, combiner: str, what: str) -> signatures.Position:
    @fused_when_hot
    def function(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
        x, dtype = as_operand(name, operand), as_dtype(name, index_dtype)
        axis = as_axis(name, axis, x.ndim)
        if not x.shape[axis]:
            raise ValueError(located(f"{name} of an empty sequence: axis {axis} of {x.aval} has no elements."))
        if x.dtype in dtypes.INEXACT:
            x = ops.stop_gradient(x)
        extreme = shapes.reshape(Reduce(combiner, (axis,))(x), with_size(x.shape, axis, 1))
        found = ops.bitwise_or(ops.eq(x, extreme), ops.ne(x, x)) if x.dtype in dtypes.INEXACT else ops.eq(x, extreme)
        candidates = ops.select(found, own_positions(x.shape, axis), x.shape[axis] - 1)
        return ops.convert(Reduce("min", (axis,))(candidates), index_dtype_for(name, x.shape[axis] - 1, dtype))

    return named(function, name, f"The position of the first {what} element along an axis, or of the first NaN.")


reduce_sum = takes_out_sharding(_reduction("reduce_sum", "add", "sum"))
reduce_prod = _reduction("reduce_prod", "mul", "product")
reduce_max = takes_out_sharding(_reduction("reduce_max", "max", "maximum"))
reduce_min = takes_out_sharding(_reduction("reduce_min", "min", "minimum"))
reduce_and = _reduction("reduce_and", "and", "bitwise and")
reduce_or = _reduction("reduce_or", "or", "bitwise or")
reduce_xor = _reduction("reduce_xor", "xor", "bitwise exclusive or")
cumsum = _running("cumsum", "add", "sum")
cumprod = _running("cumprod", "mul", "product")
cummax = _running("cummax", "max", "maximum")
cummin = _running("cummin", "min", "minimum")
argmax = _position_of("argmax", "max", "greatest")
argmin = _position_of("argmin", "min", "least")
