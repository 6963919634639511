"""The table of elementwise operations. Operands share a dtype and broadcast as in NumPy."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradix._base import dtypes
from gradix._base.dtypes import ALL, BOOL, BOOLEAN, COMPLEX, FLOAT, INEXACT, INTEGER, NUMBER, NUMBER_OR_BOOL, DType
from gradix._base.records import dataclass
from gradix._base.source import located
from gradix._ir.types import ArrayType
from gradix._primitives import reference, shape
from gradix._tracing.array import Array, scalar
from gradix._tracing.core import state
from gradix._tracing.primitive import AxisRule, BatchAxis, Primitive, Tangent

Rule = Callable[..., Any]
ELEMENTWISE: dict[str, Row] = {}
_TYPES_KEPT = 512  # By each row.


class Elementwise(Primitive):
    """Computes each element of its result from the corresponding elements of its operands."""

    def axes(self, *operands: ArrayType) -> AxisRule:
        result = self.infer(*operands).shape
        return AxisRule(tuple(shape.broadcast_labels(x.shape, result) for x in operands), (tuple(range(len(result))),))

    def batch(self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool]) -> tuple[Array, bool]:
        rank = max([x.ndim - mapped for x, mapped in zip(operands, batched, strict=True)])
        aligned = [shape.pad_rank(x, rank + 1, at=1) if b else x for x, b in zip(operands, batched, strict=True)]
        return self(*aligned), True


class Row(Elementwise):
    """One row of the table.

    `jvp` has a rule `(tangent, result, *operands)` for each operand, and `transpose` a rule
    `(cotangent, *operands)` for each in which the operation is linear. Neither minds broadcasting.
    """

    def __init__(
        self,
        name: str,
        function: Rule,
        accepts: frozenset[DType],
        jvp: Sequence[Rule | None] = (),
        transpose: Sequence[Rule | None] = (),
        result: DType | Rule | None = None,
    ) -> None:
        self._name, self.function, self.accepts, self.result = name, function, accepts, result
        self.jvp_rules, self.transpose_rules = jvp, transpose
        self._types: dict[tuple[ArrayType, ...], ArrayType] = {}
        ELEMENTWISE[name] = self

    @property
    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return self._name

    def __reduce__(self) -> tuple[Any, ...]:
        return _row, (self._name,)

    def __call__(self, *operands: Any) -> Array:
        """A Python number takes the dtype of the last array among the operands."""
        for x in operands:
            if not isinstance(x, Array):
                dtype = next(x for x in reversed(operands) if isinstance(x, Array)).aval.dtype
                operands = tuple([x if isinstance(x, Array) else scalar(x, dtype, dtype != BOOL) for x in operands])
                break
        return state.trace.process(self, operands)

    def infer(self, *operands: ArrayType) -> ArrayType:
        found = self._types.get(operands)
        if found is None:
            if len(self._types) >= _TYPES_KEPT:
                self._types.clear()
            found = self._types[operands] = self._infer(operands, operands)
        return found

    def _infer(self, operands: Sequence[ArrayType], values: Sequence[ArrayType]) -> ArrayType:
        def given() -> str:
            return " and ".join(map(str, operands))

        dtype = values[0].dtype
        if any(x.dtype != dtype for x in values):
            fix = "Convert one with `.astype(...)`, or use `gradix.numpy`, which promotes."
            raise TypeError(located(f"{self.name} requires arguments to have the same dtypes, got {given()}. {fix}"))
        if dtype not in self.accepts:
            raise TypeError(located(f"{self.name} does not accept dtype {dtype}, got {given()}."))
        result_shape = shape.broadcast_shapes(self.name, *[x.shape for x in operands])
        if self.result is None or callable(self.result):
            dtype = dtype if self.result is None else self.result(dtype)
            return ArrayType(result_shape, dtype, all(x.weak_type for x in values))
        return ArrayType(result_shape, self.result)

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        if operands[0].dtype in dtypes.NARROW_FLOAT and self not in _EXACT_IN_ANY_WIDTH:
            return self.function(*[x.astype(np.float32) for x in operands])
        return self.function(*operands)

    def tangent(self, result: Array, primals: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        if result.aval.dtype not in INEXACT:
            return None
        total = None
        for rule, tangent in zip(self.jvp_rules, tangents, strict=False):
            if tangent is not None and rule is not None:
                total = add_tangents(total, rule(tangent, result, *primals))
        return total if total is None else shape.broadcast_to(total, result.aval.shape)

    def transpose_unreduced(self, cotangent: Array, *operands: Any) -> list[Tangent]:
        """The transpose before each cotangent is summed over the axes along which its operand was broadcast."""
        is_quadratic = self is mul and isinstance(operands[0], ArrayType) and isinstance(operands[1], ArrayType)
        parts: list[Tangent] = []
        for x, rule in itertools.zip_longest(operands, self.transpose_rules):
            if not isinstance(x, ArrayType):
                parts.append(None)
            elif rule is None or is_quadratic:
                raise NotImplementedError(located(f"{self.name} is not linear here, so it cannot be transposed."))
            else:
                parts.append(rule(cotangent, *operands))
        return parts

    def transpose(self, cotangent: Array, *operands: Any) -> list[Tangent]:
        parts = self.transpose_unreduced(cotangent, *operands)
        return [part if part is None else shape.sum_to(part, x.shape) for part, x in zip(parts, operands, strict=True)]


class Select(Row):
    """select(condition, if_true, if_false)"""

    def _infer(self, operands: Sequence[ArrayType], values: Sequence[ArrayType]) -> ArrayType:
        if operands[0].dtype != BOOL:
            raise TypeError(located(f"select needs a boolean condition, got {operands[0]}."))
        return super()._infer(operands, operands[1:])

    def tangent(self, result: Array, primals: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        arms = [0 if tangent is None else tangent for tangent in tangents[1:]]
        return shape.broadcast_to(select(primals[0], *arms), result.aval.shape)


@dataclass(frozen=True)
class Convert(Elementwise):
    """Changes the dtype. Floats saturate to integers, with NaN as 0; complex numbers lose their imaginary part."""

    dtype: DType
    weak_type: bool = False

    def infer(self, x: ArrayType) -> ArrayType:
        if (x.dtype is dtypes.KEY) != (self.dtype is dtypes.KEY):
            raise TypeError(located(f"Cannot convert {x.dtype} to {self.dtype}. See `gradix.random.key_data`."))
        return ArrayType(x.shape, self.dtype, self.weak_type)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return reference.convert(x, dtypes.storage(self.dtype))

    def tangent(self, result: Array, primals: Sequence[Array], tangents: Sequence[Any]) -> Tangent:
        return self(tangents[0]) if self.dtype in INEXACT else None

    def transpose(self, cotangent: Array, x: ArrayType) -> list[Tangent]:
        return [convert(cotangent, x.dtype, x.weak_type)]


@dataclass(frozen=True)
class Bitcast(Elementwise):
    """Reads the same bits as another real dtype of the same width. Keys count as uint64."""

    dtype: DType

    def infer(self, x: ArrayType) -> ArrayType:
        if x.dtype.itemsize != self.dtype.itemsize or {x.dtype, self.dtype} & (COMPLEX | BOOLEAN):
            raise TypeError(located(f"Cannot bitcast {x.dtype} to {self.dtype}."))
        return ArrayType(x.shape, self.dtype)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.view(dtypes.storage(self.dtype))

    def tangent(self, result: Array, primals: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        return None


def _row(name: str) -> Row:
    return ELEMENTWISE[name]


def convert(x: Array, dtype: DType, weak_type: bool = False) -> Array:
    aval = x.aval
    return x if aval.dtype == dtype and aval.weak_type == weak_type else Convert(dtype, weak_type)(x)


def add_tangents(x: Tangent, y: Tangent) -> Tangent:
    return y if x is None else x if y is None else add(x, y)


def mean_of_chosen(total: Callable[..., Array], tangents: Sequence[Array], chosen: Sequence[Array]) -> Array:
    """The tangent of an extreme, whose slope is shared equally by the values that tie for it.

    `total` sums arrays shaped like the tangents. The ties are counted in a wide dtype: bfloat16 stops at 256.
    """
    dtype, is_weak = tangents[0].dtype, all(x.weak_type for x in tangents)
    wide = dtypes.accumulator(dtype)
    terms = [select(tied, convert(x, wide, is_weak), 0) for x, tied in zip(tangents, chosen, strict=True)]
    count = total(*[convert(tied, wide, is_weak) for tied in chosen])
    return convert(div(total(*terms), count), dtype, is_weak)


def integer_pow(x: Array, exponent: int) -> Array:
    """By repeated squaring."""
    if exponent < 0:
        return div(1, integer_pow(x, -exponent))
    if exponent == 0:
        return shape.full(x.aval, 1)
    if exponent == 1:
        return x
    even = square(integer_pow(x, exponent // 2))
    return mul(even, x) if exponent % 2 else even


def gt(x: Any, y: Any) -> Array:
    return lt(y, x)


def ge(x: Any, y: Any) -> Array:
    return le(y, x)


def _same(value: Array, *_: Any) -> Array:
    return value


def _negated(value: Array, *_: Any) -> Array:
    return neg(value)


def _slope(derivative: Rule) -> list[Rule]:
    """The rule of a function of one operand, from `derivative(result, x)`."""
    return [lambda dx, out, x: mul(dx, derivative(out, x))]


def one_minus_square(x: Array) -> Array:
    return mul(add(1, x), sub(1, x))  # Keeps its relative accuracy near 1.


def _abs_tangent(dx: Array, out: Array, x: Array) -> Array:
    if x.dtype in COMPLEX:
        return real(mul(dx, conj(sign(x))))
    return mul(dx, select(ge(x, 0), 1, scalar(-1, x.dtype, True)))


def _sign_tangent(dx: Array, out: Array, x: Array) -> Tangent:
    """A real sign is flat. A complex one turns with the phase."""
    if x.dtype not in COMPLEX:
        return None
    turn = div(imag(mul(dx, conj(out))), select(eq(x, 0), 1, abs(x)))
    return mul(out, make_complex(0, turn))


def _extreme(beats: Rule) -> list[Rule]:
    """The rules of a minimum or maximum. At a tie, each operand has half the slope."""

    def share(x: Array, other: Array) -> Array:
        return select(beats(x, other), 1, select(eq(x, other), 0.5, scalar(0, x.dtype, True)))

    return [lambda dx, out, x, y: mul(dx, share(x, y)), lambda dy, out, x, y: mul(dy, share(y, x))]


def _pow_base_tangent(dx: Array, out: Array, x: Array, y: Array) -> Array:
    return mul(dx, mul(y, pow(x, select(eq(y, 0), 1, sub(y, 1)))))  # x**0 is flat, also at 0.


def _trigamma(out: Array, x: Array) -> Array:
    """By reflection, twelve steps of the recurrence, and the asymptotic series."""
    reflected = lt(x, 0.5)
    z = select(reflected, sub(1, x), x)
    steps = functools.reduce(add, [div(1, square(add(z, k))) for k in range(12)])
    w = div(1, add(z, 12))
    series = scalar(7 / 6, x.dtype, True)
    for bernoulli in (-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6):
        series = add(mul(series, square(w)), bernoulli)  # type: ignore[assignment]
    total = add(steps, mul(w, add(1, mul(w, add(0.5, mul(w, series))))))
    return select(reflected, sub(square(div(math.pi, sin(mul(math.pi, sub(x, round_even(x)))))), total), total)


def _sum_of_squares(x: Array, y: Array) -> Array:
    return add(square(x), square(y))


def _special(name: str) -> Rule:
    return functools.partial(reference.special, name)


_LOG_2, _TWO_OVER_ROOT_PI = math.log(2), 2 / math.sqrt(math.pi)
_BITS = INTEGER | BOOLEAN
_WORD, _WORDS = frozenset({dtypes.UINT32}), frozenset({dtypes.UINT64})
_COMPLEX_OF = {dtypes.FLOAT32: dtypes.COMPLEX64, dtypes.FLOAT64: dtypes.COMPLEX128}

# Rules refer to their own and to later rows.
mul: Row
div: Row
round_even: Row
lt: Row
select: Row
real: Row
imag: Row
conj: Row
make_complex: Row
cos: Row
cosh: Row
digamma: Row

# fmt: off
stop_gradient = Row("stop_gradient", _same, ALL, transpose=[_same])
# An identity that the compiler does not see through, so that a rematerialised value is really computed again.
barrier = Row("barrier", _same, ALL, [_same], [_same])
neg = Row("neg", np.negative, NUMBER, [_negated], [_negated])
add = Row("add", np.add, NUMBER, [_same, _same], [_same, _same])
sub = Row("sub", np.subtract, NUMBER, [_same, _negated], [_same, _negated])
mul = Row("mul", np.multiply, NUMBER, [lambda dx, out, x, y: mul(dx, y), lambda dy, out, x, y: mul(x, dy)],
          [lambda ct, x, y: mul(ct, y), lambda ct, x, y: mul(x, ct)])
div = Row("div", reference.divide, NUMBER,
          [lambda dx, out, x, y: div(dx, y), lambda dy, out, x, y: mul(dy, neg(div(out, y)))],
          [lambda ct, x, y: div(ct, y), None])
rem = Row("rem", reference.remainder, INTEGER | FLOAT,
          [_same, lambda dy, out, x, y: mul(dy, round_even(div(sub(out, x), y)))])
square = Row("square", lambda x: x * x, NUMBER, _slope(lambda out, x: mul(2, x)))
abs = Row("abs", np.abs, NUMBER, [_abs_tangent], result=dtypes.real_part)
sign = Row("sign", reference.sign, NUMBER, [_sign_tangent])
minimum = Row("min", np.minimum, NUMBER_OR_BOOL, _extreme(lambda x, y: lt(x, y)))
maximum = Row("max", np.maximum, NUMBER_OR_BOOL, _extreme(gt))
floor = Row("floor", np.floor, FLOAT)
ceil = Row("ceil", np.ceil, FLOAT)
round_even = Row("round_even", np.rint, FLOAT)
round_away = Row("round_away", reference.round_away, FLOAT)
nextafter = Row("nextafter", reference.nextafter, FLOAT)
is_finite = Row("is_finite", np.isfinite, FLOAT, result=BOOL)

eq = Row("eq", np.equal, ALL, result=BOOL)
ne = Row("ne", np.not_equal, ALL, result=BOOL)
lt = Row("lt", np.less, NUMBER_OR_BOOL, result=BOOL)
le = Row("le", np.less_equal, NUMBER_OR_BOOL, result=BOOL)
select = Select("select", np.where, ALL,
                transpose=[None, lambda ct, on, x, y: select(on, ct, 0), lambda ct, on, x, y: select(on, 0, ct)])

bitwise_not = Row("not", np.invert, _BITS)
bitwise_and = Row("and", operator.and_, _BITS)
bitwise_or = Row("or", operator.or_, _BITS)
bitwise_xor = Row("xor", operator.xor, _BITS)
shift_left = Row("shift_left", reference.shift_left, INTEGER)
shift_right_logical = Row("shift_right_logical", reference.shift_right_logical, INTEGER)
shift_right_arithmetic = Row("shift_right_arithmetic", reference.shift_right_arithmetic, INTEGER)
clz = Row("clz", reference.count_leading_zeros, INTEGER)
population_count = Row("population_count", reference.population_count, INTEGER)
mulhi = Row("mulhi", reference.multiply_high, INTEGER)
pack = Row("pack", reference.pack, _WORD, result=dtypes.UINT64)
low_word = Row("low_word", lambda x: x.astype(np.uint32), _WORDS, result=dtypes.UINT32)
high_word = Row("high_word", lambda x: (x >> np.uint64(32)).astype(np.uint32), _WORDS, result=dtypes.UINT32)
threefry = Row("threefry", reference.threefry, _WORDS)  # (key, counter), each two packed words.

real = Row("real", np.real, COMPLEX, [lambda dx, *_: real(dx)], [lambda ct, x: make_complex(ct, 0)], dtypes.real_part)
imag = Row("imag", np.imag, COMPLEX, [lambda dx, *_: imag(dx)], [lambda ct, x: make_complex(0, neg(ct))],
           dtypes.real_part)
conj = Row("conj", np.conj, COMPLEX, [lambda dx, *_: conj(dx)], [lambda ct, x: conj(ct)])
make_complex = Row("complex", reference.make_complex, frozenset(_COMPLEX_OF),
                   [lambda dx, *_: make_complex(dx, 0), lambda dy, *_: make_complex(0, dy)],
                   [lambda ct, x, y: real(ct), lambda ct, x, y: neg(imag(ct))], _COMPLEX_OF.get)

sqrt = Row("sqrt", np.sqrt, INEXACT, _slope(lambda out, x: div(0.5, out)))
rsqrt = Row("rsqrt", reference.rsqrt, INEXACT, _slope(lambda out, x: mul(mul(-0.5, out), square(out))))
cbrt = Row("cbrt", np.cbrt, FLOAT, _slope(lambda out, x: div(1 / 3, square(out))))
exp = Row("exp", np.exp, INEXACT, _slope(lambda out, x: out))
exp2 = Row("exp2", reference.exp2, INEXACT, _slope(lambda out, x: mul(out, _LOG_2)))
# Uses exp(x) because out + 1 cancels to zero for very negative x.
expm1 = Row("expm1", reference.expm1, INEXACT, _slope(lambda out, x: exp(x)))
log = Row("log", np.log, INEXACT, [lambda dx, out, x: div(dx, x)])
log2 = Row("log2", np.log2, INEXACT, [lambda dx, out, x: div(dx, mul(x, _LOG_2))])
log1p = Row("log1p", reference.log1p, INEXACT, [lambda dx, out, x: div(dx, add(x, 1))])
logistic = Row("logistic", reference.logistic, INEXACT, _slope(lambda out, x: mul(out, sub(1, out))))
pow = Row("pow", reference.power, NUMBER,
          [_pow_base_tangent, lambda dy, out, x, y: mul(dy, mul(out, log(select(eq(x, 0), 1, x))))])
sin = Row("sin", np.sin, INEXACT, _slope(lambda out, x: cos(x)))
cos = Row("cos", np.cos, INEXACT, _slope(lambda out, x: neg(sin(x))))
tan = Row("tan", np.tan, INEXACT, _slope(lambda out, x: add(1, square(out))))
asin = Row("asin", np.arcsin, INEXACT, _slope(lambda out, x: rsqrt(one_minus_square(x))))
acos = Row("acos", np.arccos, INEXACT, _slope(lambda out, x: neg(rsqrt(one_minus_square(x)))))
atan = Row("atan", np.arctan, INEXACT, [lambda dx, out, x: div(dx, add(1, square(x)))])
atan2 = Row("atan2", np.arctan2, FLOAT, [lambda dy, out, y, x: mul(dy, div(x, _sum_of_squares(x, y))),
                                         lambda dx, out, y, x: mul(dx, div(neg(y), _sum_of_squares(x, y)))])
sinh = Row("sinh", np.sinh, INEXACT, _slope(lambda out, x: cosh(x)))
cosh = Row("cosh", np.cosh, INEXACT, _slope(lambda out, x: sinh(x)))
tanh = Row("tanh", np.tanh, INEXACT, _slope(lambda out, x: one_minus_square(out)))
asinh = Row("asinh", np.arcsinh, INEXACT, _slope(lambda out, x: rsqrt(add(square(x), 1))))
acosh = Row("acosh", np.arccosh, INEXACT, _slope(lambda out, x: mul(rsqrt(sub(x, 1)), rsqrt(add(x, 1)))))
atanh = Row("atanh", np.arctanh, INEXACT, [lambda dx, out, x: div(dx, one_minus_square(x))])
erf = Row("erf", _special("erf"), FLOAT, _slope(lambda out, x: mul(_TWO_OVER_ROOT_PI, exp(neg(square(x))))))
erfc = Row("erfc", _special("erfc"), FLOAT, _slope(lambda out, x: mul(-_TWO_OVER_ROOT_PI, exp(neg(square(x))))))
erf_inv = Row("erf_inv", reference.erf_inv, FLOAT, _slope(lambda out, x: mul(1 / _TWO_OVER_ROOT_PI, exp(square(out)))))
lgamma = Row("lgamma", reference.lgamma, FLOAT, _slope(lambda out, x: digamma(x)))
digamma = Row("digamma", reference.digamma, FLOAT, _slope(_trigamma))
# fmt: on

_EXACT_IN_ANY_WIDTH = (stop_gradient, barrier, nextafter)
# The rows that reductions, scans and scatters combine with, by name.
COMBINERS = {row.name: row for row in (add, mul, minimum, maximum, bitwise_and, bitwise_or, bitwise_xor)}
