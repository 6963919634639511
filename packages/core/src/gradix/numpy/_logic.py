"""Comparisons, tests of single elements, logic, bits and choices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gradix._base import dtypes
from gradix._base.dtypes import ALL, BOOL, COMPLEX, FLOAT, INEXACT, NUMBER, SIGNED
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._jit.jit import fused
from gradix._primitives import elementwise as ops
from gradix._primitives import shape as shapes
from gradix._tracing.array import Array
from gradix.lax._arguments import named, operand, refuse_out
from gradix.lax._hot import fused_when_hot
from gradix.numpy._families import Binary, binary, binary_in, unary, unary_in
from gradix.numpy._promotion import check_ranks, promote, promote_dtypes, promote_pair, truth
from gradix.typing import ArrayLike

if TYPE_CHECKING:
    from gradix.numpy import _signatures as signatures


def _everywhere(x: Array, answer: bool) -> Array:
    return shapes.full(ArrayType(x.shape, BOOL), answer)


def _comparison(name: str, compare: Callable[[Array, Array], Array], symbol: str) -> Binary:
    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        try:
            return compare(*promote_pair(name, x1, x2))
        except OverflowError:
            if (type(x1) is int) == (type(x2) is int):
                raise
        # A Python integer lies beyond the range of the array's dtype, so its sign alone decides.
        signs = [operand(name, (1 if x > 0 else -1) if type(x) is int else 0) for x in (x1, x2)]
        return shapes.broadcast_to(compare(*signs), operand(name, x2 if type(x1) is int else x1).shape)

    return named(function, name, f"Whether x1 {symbol} x2, element by element.")


def _logical(name: str, row: ops.Row, doc: str) -> Binary:
    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        return row(*promote_pair(name, truth(name, x1), truth(name, x2)))

    return named(function, name, doc)


equal = _comparison("equal", ops.eq, "==")
not_equal = _comparison("not_equal", ops.ne, "!=")
less = _comparison("less", ops.lt, "<")
less_equal = _comparison("less_equal", ops.le, "<=")
greater = _comparison("greater", ops.gt, ">")
greater_equal = _comparison("greater_equal", ops.ge, ">=")

logical_and = _logical("logical_and", ops.bitwise_and, "Whether neither x1 nor x2 is zero.")
logical_or = _logical("logical_or", ops.bitwise_or, "Whether x1 or x2 is not zero.")
logical_xor = _logical("logical_xor", ops.bitwise_xor, "Whether exactly one of x1 and x2 is not zero.")
logical_not = unary("logical_not", lambda x: ops.bitwise_not(truth("logical_not", x)), ALL, "Whether x is zero.")

bitwise_and = binary("bitwise_and", ops.bitwise_and, ALL, "x1 & x2, for integers or bools.")
bitwise_or = binary("bitwise_or", ops.bitwise_or, ALL, "x1 | x2, for integers or bools.")
bitwise_xor = binary("bitwise_xor", ops.bitwise_xor, ALL, "x1 ^ x2, for integers or bools.")
invert = bitwise_not = bitwise_invert = unary("invert", ops.bitwise_not, ALL, "~x, for integers or bools.")
left_shift = bitwise_left_shift = binary("left_shift", ops.shift_left, NUMBER, "x1 << x2.")


@binary_in(NUMBER)
def right_shift(x: Array, y: Array) -> Array:
    """x1 >> x2, which keeps the sign of a signed integer."""
    return (ops.shift_right_arithmetic if x.dtype in SIGNED else ops.shift_right_logical)(x, y)


bitwise_right_shift = right_shift


@unary_in(NUMBER)
def bitwise_count(x: Array) -> Array:
    """How many bits are set in the magnitude of each integer, as uint8."""
    return ops.convert(ops.population_count(ops.abs(x) if x.dtype in SIGNED else x), dtypes.UINT8)


@unary_in(ALL)
def isnan(x: Array) -> Array:
    """Whether each element is NaN, or has a part that is."""
    return ops.ne(x, x) if x.dtype in INEXACT else _everywhere(x, False)


@unary_in(ALL)
def isfinite(x: Array) -> Array:
    """Whether each element is neither infinite nor NaN."""
    if x.dtype in COMPLEX:
        return ops.bitwise_and(ops.is_finite(ops.real(x)), ops.is_finite(ops.imag(x)))
    return ops.is_finite(x) if x.dtype in FLOAT else _everywhere(x, True)


@unary_in(ALL)
def isinf(x: Array) -> Array:
    """Whether each element is infinite, or has a part that is."""
    if x.dtype in COMPLEX:
        return ops.bitwise_or(isinf(ops.real(x)), isinf(ops.imag(x)))
    return ops.eq(ops.abs(x), math.inf) if x.dtype in FLOAT else _everywhere(x, False)


def _is_infinity(name: str, infinity: float) -> signatures.IsInfinity:
    def function(x: ArrayLike, /, out: None = None) -> Array:
        refuse_out(name, out)
        x = operand(name, x)
        if x.dtype in COMPLEX:
            raise ValueError(located(f"{name} does not accept complex numbers, whose infinities have no sign."))
        return ops.eq(x, infinity) if x.dtype in FLOAT else _everywhere(x, False)

    return named(function, name, f"Whether each element is {infinity}.")


isposinf = _is_infinity("isposinf", math.inf)
isneginf = _is_infinity("isneginf", -math.inf)


@unary_in(ALL)
def iscomplex(x: Array) -> Array:
    """Whether each imaginary part is not zero."""
    return ops.ne(ops.imag(x), 0) if x.dtype in COMPLEX else _everywhere(x, False)


@unary_in(ALL)
def isreal(x: Array) -> Array:
    """Whether each imaginary part is zero."""
    return ops.eq(ops.imag(x), 0) if x.dtype in COMPLEX else _everywhere(x, True)


def iscomplexobj(x: Any) -> bool:
    """Whether the dtype of something is complex, whatever its values."""
    if isinstance(x, (list, tuple)):
        return any(map(iscomplexobj, x))
    return isinstance(x, complex) or getattr(x, "dtype", None) in COMPLEX


def isrealobj(x: Any) -> bool:
    """Whether the dtype of something is not complex."""
    return not iscomplexobj(x)


@fused("equal_nan")
def isclose(a: ArrayLike, b: ArrayLike, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Array:
    """Whether |a - b| <= atol + rtol * |b|. An infinity is close only to itself."""
    x, y = promote("isclose", a, b, domain=INEXACT)
    if x.dtype is dtypes.KEY:
        return ops.eq(x, y)
    near = less_equal(ops.abs(ops.sub(x, y)), atol + rtol * ops.abs(y))
    close = ops.bitwise_or(ops.bitwise_and(near, isfinite(y)), ops.eq(x, y))
    return ops.bitwise_or(close, ops.bitwise_and(isnan(x), isnan(y))) if equal_nan else close


def where(
    condition: ArrayLike, x: Any = None, y: Any = None, /, *, size: int | None = None, fill_value: Any = None
) -> Any:
    """x where the condition holds, else y; with neither, `nonzero(condition)`.

    Unlike in JAX, a NaN in the slope of elementwise work that is not chosen does not reach the gradient.
    """
    if x is None and y is None:
        from gradix.numpy._searching import nonzero  # It is built on this module.

        return nonzero(condition, size=size, fill_value=fill_value)
    if x is None or y is None or size is not None or fill_value is not None:
        raise ValueError(located("where needs either both `x` and `y`, or neither; only then `size` and `fill_value`."))
    operands = truth("where", condition), *promote_pair("where", x, y)
    check_ranks("where", operands)
    return ops.select(*operands)


@fused_when_hot
def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Array:
    """Each element from the first choice whose condition holds there, or else from `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        given = f"{len(condlist)} conditions and {len(choicelist)} choices"
        raise ValueError(located(f"select needs one or more conditions, each with a choice, got {given}."))
    result, *choices = promote_dtypes("select", default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = where(condition, choice, result)
    return result
