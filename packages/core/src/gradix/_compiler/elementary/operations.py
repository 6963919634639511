"""Applies any elementwise operation, in any dtype, using native operations alone."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from gradix._base import dtypes
from gradix._base.dtypes import BOOL, COMPLEX, NARROW_FLOAT, DType
from gradix._compiler.elementary import (
    complex,
    exponential,
    floats,
    integers,
    logarithm,
    narrow,
    power,
    special,
    trigonometric,
)
from gradix._compiler.elementary.complex import Complex
from gradix._compiler.elementary.scalar import Scalar
from gradix.backend.kernel import NATIVE_OPERATIONS

Number: TypeAlias = Scalar | Complex
Formulas: TypeAlias = dict[str, Callable[..., Number]]

_INTEGER: Formulas = {
    "sign": lambda x: floats.sign(x) if x.dtype.kind == "i" else x.ne(0).convert(x.dtype),
    "pow": integers.power,
    "mulhi": integers.multiply_high,
    "threefry": integers.threefry,
}

_FLOAT: Formulas = {
    "complex": Complex,
    "pow": power.power,
    "cbrt": power.cbrt,
    **{name: getattr(floats, name) for name in ("sign", "round_away", "nextafter", "is_finite", "rsqrt")},
    **{name: getattr(exponential, name) for name in ("exp", "exp2", "expm1", "logistic", "sinh", "cosh", "tanh")},
    **{name: getattr(logarithm, name) for name in ("log", "log2", "log1p", "asinh", "acosh", "atanh")},
    **{name: getattr(trigonometric, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2")},
    **{name: getattr(special, name) for name in ("erf", "erfc", "erf_inv", "lgamma", "digamma")},
}

_COMPLEX: Formulas = {
    **{name: getattr(operator, name) for name in ("neg", "add", "sub", "mul")},
    **{name: operator.attrgetter(name) for name in ("real", "imag")},
    "div": operator.truediv,
    "conj": Complex.conj,
    "abs": complex.modulus,
    "eq": complex.equal,
    "ne": lambda z, w: ~complex.equal(z, w),
    "lt": complex.less,
    "le": complex.less_or_equal,
    "min": complex.minimum,
    "max": complex.maximum,
    "select": complex.where,
    "pow": complex.power,
    **{name: getattr(complex, name) for name in ("sign", "sqrt", "rsqrt", "logistic")},
    **{name: getattr(complex, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log1p")},
    **{name: getattr(complex, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: getattr(complex, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
}

# Their results fit the format of their operands, so narrow floats need no rounding.
_EXACT = frozenset({"select", "neg", "abs", "sign", "min", "max", "floor", "ceil", "round_even", "round_away"})


def apply(operation: str, operands: Sequence[Any], source: DType, target: DType) -> Number:
    """`source` is the dtype that the last operand stands for, and `target` that of the result."""
    if operation in ("stop_gradient", "barrier"):
        return operands[0]
    if operation == "square":
        return apply("mul", [operands[0]] * 2, source, target)
    if operation == "convert":
        return _convert(operands[0], target)
    if operation == "bitcast":
        bits = narrow.encode(operands[0], source) if source in NARROW_FLOAT else operands[0]
        return narrow.decode(bits.bits, target) if target in NARROW_FLOAT else bits.bitcast(target)
    if source in COMPLEX:
        return _COMPLEX[operation](*operands)
    if operation == "nextafter" and source in NARROW_FLOAT:
        return narrow.nextafter(operands[0], operands[1], source)
    if operation in NATIVE_OPERATIONS:
        result = operands[0].apply(operation, *operands[1:])
    else:
        result = (_FLOAT if source in dtypes.FLOAT else _INTEGER)[operation](*operands)
    return narrow.round_to(result, target) if target in NARROW_FLOAT and operation not in _EXACT else result


def _convert(x: Number, target: DType) -> Number:
    if target in COMPLEX:
        part = dtypes.real_part(target)
        real = (x.real if isinstance(x, Complex) else x).convert(part)
        return Complex(real, x.imag.convert(part) if isinstance(x, Complex) else real.like(0))
    if isinstance(x, Complex):
        return x.real.ne(0) | x.imag.ne(0) if target == BOOL else _convert(x.real, target)
    return narrow.round_to(x, target) if target in NARROW_FLOAT else x.convert(target)
