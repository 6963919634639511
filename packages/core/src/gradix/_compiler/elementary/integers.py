"""Integer operations that are composed of native ones."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from gradix._base.dtypes import UINT64
from gradix._compiler.elementary.scalar import Scalar, select
from gradix._primitives.reference import THREEFRY_PARITY, THREEFRY_ROTATIONS

Factor = TypeVar("Factor", bound=Any)


def repeated_product(x: Factor, count: int, one: Factor) -> Factor:
    """x**count by repeated squaring."""
    if count < 2:
        return x if count else one
    root = repeated_product(x, count // 2, one)
    return root * root * x if count % 2 else root * root


def power(x: Scalar, y: Scalar) -> Scalar:
    """Wraps on overflow. A negative power truncates to zero, unless the base is 1 or -1."""
    if x.dtype.kind == "u":
        return _natural_power(x, y)
    return select((y < 0) & abs(x).ne(1), 0, _natural_power(x, select(y < 0, y & 1, y)))


def _natural_power(x: Scalar, y: Scalar) -> Scalar:
    if y.known is not None:
        return repeated_product(x, y.known, x.like(1))
    builder = x.builder
    state = [builder.variable(initial.value) for initial in (x.like(1), x, y)]

    def read(index: int) -> Scalar:
        return Scalar(builder, builder.read(state[index]))

    def step() -> None:
        product, base, exponent = map(read, range(3))
        stepped = select((exponent & 1).eq(0), product, product * base), base * base, exponent >> 1
        for variable, updated in zip(state, stepped, strict=True):
            builder.assign(variable, updated.value)

    builder.repeat_while(lambda: read(2).ne(0).value, step)
    return read(0)


def multiply_high(x: Scalar, y: Scalar) -> Scalar:
    """The upper half of the full product."""
    if x.width < 64:
        wide = np.dtype(f"{x.dtype.kind}{2 * x.dtype.itemsize}")
        return (x.convert(wide) * y.convert(wide) >> x.width).convert(x.dtype)
    if x.dtype.kind == "i":
        # Read as unsigned, a negative factor is too large by 2**64.
        high = multiply_high(x.convert(UINT64), y.convert(UINT64)).convert(x.dtype)
        return high - select(x < 0, y, 0) - select(y < 0, x, 0)
    word = 2**32 - 1
    x_low, x_high, y_low, y_high = x & word, x >> 32, y & word, y >> 32
    first = x_high * y_low + (x_low * y_low >> 32)
    second = x_low * y_high + (first & word)
    return x_high * y_high + (first >> 32) + (second >> 32)


def threefry(key: Scalar, counter: Scalar) -> Scalar:
    """Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011)."""
    k0, k1, x0, x1 = (packed.apply(word) for packed in (key, counter) for word in ("low_word", "high_word"))
    schedule = k0, k1, k0 ^ k1 ^ THREEFRY_PARITY
    x0, x1 = x0 + k0, x1 + k1
    for group in range(1, 6):
        for rotation in THREEFRY_ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = (x1 << rotation | x1 >> 32 - rotation) ^ x0
        x0, x1 = x0 + schedule[group % 3], x1 + (schedule[(group + 1) % 3] + group)
    return x0.apply("pack", x1)
