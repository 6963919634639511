"""Arithmetic on vectors of complex numbers, whose parts alternate, up to short Fourier transforms in registers."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from gradix_cpu.routines import twiddles
from gradix_cpu.routines.builder import Value


def constant(like: Value, even: float, odd: float) -> Value:
    """A vector with one number in the place of each real part, and another in that of each imaginary part."""
    rounded = np.array([even, odd], f"f{like.type.itemsize}").astype(np.float64).view(np.uint64)
    pair = ", ".join(f"{like.type.scalar} 0x{bits:016X}" for bits in rounded)
    return like.function.literal(like.type, f"<{', '.join([pair] * (like.type.lanes // 2))}>")


def rearranged(x: Value, numbers: Sequence[int], parts: Sequence[int] = (0, 1)) -> Value:
    return x.function.shuffle(x, x, [2 * number + part for number in numbers for part in parts])


def _with_parts(x: Value, *parts: int) -> Value:
    return rearranged(x, range(x.type.lanes // 2), parts)


def conjugate(x: Value) -> Value:
    return x * constant(x, 1, -1)


def multiply(x: Value, y: Value) -> Value:
    crossed = _with_parts(x, 1, 0) * (_with_parts(y, 1, 1) * constant(x, -1, 1))
    return x.function.multiply_add(x, _with_parts(y, 0, 0), crossed)


def plus_and_minus(x: Value, y: Value, root: complex) -> tuple[Value, Value]:
    """x + root y and x - root y."""
    if root == 1:
        return x + y, x - y
    add, swapped = x.function.multiply_add, _with_parts(y, 1, 0)
    if root.real == 0:
        return add(swapped, constant(x, -root.imag, root.imag), x), add(swapped, constant(x, root.imag, -root.imag), x)
    turned = add(y, constant(x, root.real, root.real), swapped * constant(x, -root.imag, root.imag))
    return x + turned, x - turned


def butterfly(xs: Sequence[Value], sign: int) -> list[Value]:
    """The transform across a few vectors."""
    n = len(xs)
    roots = twiddles.roots(np.arange(n), n, sign)
    if n % 2 == 0:
        halves = zip(butterfly(xs[::2], sign), butterfly(xs[1::2], sign), roots, strict=False)
        pairs = [plus_and_minus(*half) for half in halves]
        return [pair[side] for side in (0, 1) for pair in pairs]
    # Inputs j and n - j meet conjugate roots, so their sum takes only cosines, and their difference only sines.
    add, upper = xs[0].function.multiply_add, range(1, n // 2 + 1)
    sums, differences = [xs[j] + xs[-j] for j in upper], [xs[j] - xs[-j] for j in upper]
    results = [functools.reduce(Value.__add__, sums, xs[0])] * n
    for k in upper:
        even, odd = xs[0], None
        for j, total, difference in zip(upper, sums, differences, strict=True):
            cosine, sine = (constant(even, part, part) for part in (roots[j * k % n].real, roots[j * k % n].imag))
            even, odd = add(total, cosine, even), difference * sine if odd is None else add(difference, sine, odd)
        assert odd is not None
        results[k], results[-k] = plus_and_minus(even, odd, 1j)
    return results
