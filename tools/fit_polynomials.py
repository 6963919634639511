"""Derives the polynomials and long constants of gradix's elementary functions.

    python tools/fit_polynomials.py

rewrites `gradix/_compiler/elementary/coefficients.py`. Each polynomial is the minimax fit of the lowest
degree that meets its error budget. Coefficients are rounded one at a time, from the constant term up, and
the rest are fitted again, so that they make up for the rounding.
"""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

mp.mp.prec = 160

OUTPUT = Path(__file__).parents[1] / "packages/core/src/gradix/_compiler/elementary/coefficients.py"
FLOATS = {32: np.float32, 64: np.float64}
NODES = 240
Function = Callable[[mp.mpf], mp.mpf]

HEADER = '''"""Written by tools/fit_polynomials.py, which says what each entry approximates. Do not edit."""

from fractions import Fraction
from typing import NamedTuple


class Polynomial(NamedTuple):
    """An approximation on [low, high] in rising powers of the distance from `centre`."""

    low: float
    high: float
    centre: float
    coefficients: tuple[float, ...]


# fmt: off
'''


@dataclass(frozen=True)
class Target:
    """`weight` turns an error in `function` into a relative error of the final result.

    `budget` bounds that error, in units of half the format's epsilon.
    """

    function: Function
    low: float
    high: float
    weight: Function | None = None  # The default is the relative error of `function` itself.
    centre: float = 0.0
    budget: float = 0.3


def of_square(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def odd_tail(function: Function, high: float, budget: float = 0.3) -> Target:
    """P in function(x) = x + x³ P(x²), for x² up to `high`."""
    tail, weight = lambda x: (function(x) - x) / x**3, lambda x: x**3 / function(x)
    return Target(of_square(tail), 0, high, of_square(weight), budget=budget)


def binades(function: Function) -> list[Target]:
    return [Target(function, low, 2 * low, centre=1.5 * low, budget=0.6) for low in (0.5, 1.0, 2.0, 4.0)]


def targets(bits: int) -> Iterator[tuple[str, Target | list[Target]]]:
    single = bits == 32

    # expm1(r) = r + r² P(r)
    yield "EXP", Target(lambda r: (mp.expm1(r) - r) / r**2, -0.3467, 0.3467, lambda r: r**2 / mp.expm1(r), budget=0.4)

    if single:
        # log1p(f) = f + f² P(f)
        tail = lambda f: (mp.log1p(f) - f) / f**2
        yield "LOG", Target(tail, -0.293, 0.4143, lambda f: f**2 / mp.log1p(f), budget=0.6)
    else:
        yield "ATANH", odd_tail(mp.atanh, 0.02944)
        # 3 atanh(s) = 3 s + s³ + s⁵ P(s²), so closely that `pow` may multiply it by a thousand.
        tail = lambda s: (3 * mp.atanh(s) - 3 * s - s**3) / s**5
        yield "LONG_ATANH", Target(of_square(tail), 0, 0.02944, lambda z: 250 * z**2)

    yield "SIN", odd_tail(mp.sin, 0.618)
    # cos(r) = 1 + r² P(r²)
    tail = lambda r: (mp.cos(r) - 1) / r**2
    yield "COS", Target(of_square(tail), 0, 0.618, of_square(lambda r: r**2 / mp.cos(r)), budget=0.7)
    yield "TAN", odd_tail(mp.tan, 0.618)
    yield "ASIN", odd_tail(mp.asin, 0.25)
    yield "ATAN", odd_tail(mp.atan, 1)

    # erf(x) = -expm1(-x - x P(x)); from `high` on it rounds to 1.
    exponent = lambda x: -mp.log(mp.erfc(x)) / x - 1
    yield "ERF", Target(exponent, 0, 4 if single else 6, lambda x: x * mp.erfc(x) / mp.erf(x), budget=0.5)

    # erfc(x) = exp(-x²) (1 + t P(t)) / (1 + 2 x), with t = x / (x + 3)
    def correction(t: mp.mpf) -> mp.mpf:
        x = 3 * t / (1 - t)
        return ((1 + 2 * x) * mp.erfc(x) * mp.exp(x**2) - 1) / t

    yield "ERFC", Target(correction, 0, 0.78 if single else 0.905, lambda t: t, centre=0.5)

    # erf_inv(x) = x P(w) with w = -log(1 - x²), and further out x P(√w)
    def ratio(w: mp.mpf) -> mp.mpf:
        x = mp.sqrt(-mp.expm1(-w))
        return mp.erfinv(x) / x

    yield "ERF_INV", Target(ratio, 0, 5, centre=0 if single else 1.5, budget=0.7)
    yield "ERF_INV_TAIL", Target(lambda s: ratio(s * s), 2.23, 4 if single else 6.01, centre=3 if single else 4)

    # lgamma(x) = (x - 1) (x - 2) P(x), and digamma(x) = (x - root) P(x)
    root = digamma_root()
    yield "LGAMMA", binades(lambda x: mp.loggamma(x) / ((x - 1) * (x - 2)))
    yield "DIGAMMA", binades(lambda x: mp.digamma(x) / (x - root))

    # lgamma(x) = (x - 1/2) log(x) - x + log(2π) / 2 + P(1/x²) / x
    stirling = lambda x: (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x
    yield "LGAMMA_TAIL", Target(of_square(lambda r: stirling(1 / r)), 0, 1 / 64, of_square(lambda r: r / 8))
    # digamma(x) = log(x) - 1 / (2 x) - P(1/x²) / x²
    asymptotic = lambda x: (mp.log(x) - 1 / (2 * x) - mp.digamma(x)) * x**2
    yield "DIGAMMA_TAIL", Target(of_square(lambda r: asymptotic(1 / r)), 0, 1 / 64, lambda z: z / 2)


def digamma_root() -> mp.mpf:
    return mp.findroot(mp.digamma, 1.46)


def lawson(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The combination of the columns that is nearest to `values` in the maximum norm."""
    emphasis = np.ones(len(values))
    for _ in range(40):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], values * root)[0]
        emphasis *= np.abs(basis @ solution - values) + 1e-300
        emphasis /= emphasis.max()
    return solution


class Fit:
    """A target sampled at Chebyshev nodes. Residuals are exact; float64 serves for corrections to them."""

    def __init__(self, target: Target) -> None:
        nodes = Chebyshev.basis(NODES, [target.low, target.high]).roots().astype(np.float32).astype(float)
        self.target = target
        self.offsets = nodes - target.centre
        self.values = [target.function(mp.mpf(x)) for x in nodes]
        weights = [target.weight(mp.mpf(x)) for x in nodes] if target.weight else [1 / y for y in self.values]
        self.weights = np.abs(np.array(weights, float))

    def errors(self, coefficients: list[mp.mpf]) -> np.ndarray:
        residuals = [y - mp.polyval(coefficients[::-1], mp.mpf(t)) for t, y in zip(self.offsets, self.values)]
        return self.weights * np.array(residuals, float)

    def refine(self, coefficients: list[mp.mpf], fixed: int) -> None:
        """Improves all but the first `fixed` coefficients, in place."""
        domain = [self.offsets.min(), self.offsets.max()]
        basis = np.stack([Chebyshev.basis(n, domain)(self.offsets) for n in range(len(coefficients) - fixed)], 1)
        solution = lawson(basis * (self.weights * self.offsets**fixed)[:, None], self.errors(coefficients))
        for power, change in enumerate(Chebyshev(solution, domain).convert(kind=Polynomial).coef, fixed):
            coefficients[power] += change

    def solve(self, bits: int) -> list[np.floating]:
        tolerance = self.target.budget * np.finfo(FLOATS[bits]).eps / 2
        coefficients: list[mp.mpf] = []
        while not coefficients or np.abs(self.errors(coefficients)).max() > tolerance:
            if len(coefficients) > 40:
                raise ArithmeticError(f"No polynomial fits {self.target}.")
            coefficients.append(mp.mpf(0))
            self.refine(coefficients, 0)
        for power in range(len(coefficients)):
            self.refine(coefficients, power)
            coefficients[power] = mp.mpf(float(FLOATS[bits](coefficients[power])))
        error = np.abs(self.errors(coefficients)).max() / tolerance * self.target.budget
        print(f"  float{bits}: degree {len(coefficients) - 1}, error {error:.2f}")
        return [FLOATS[bits](coefficient) for coefficient in coefficients]


def wrap(text: str, indent: int) -> str:
    return textwrap.fill(text, 119, initial_indent=" " * indent, subsequent_indent=" " * indent)


def source(target: Target | list[Target], bits: int, indent: int = 4) -> str:
    margin = " " * indent
    if isinstance(target, list):
        return "(\n" + "".join(f"{margin}    {source(piece, bits, indent + 4)},\n" for piece in target) + f"{margin})"
    numbers = wrap(", ".join(map(str, Fit(target).solve(bits))) + ",", indent + 4)
    return f"Polynomial({target.low}, {target.high}, {target.centre}, (\n{numbers}\n{margin}))"


def constants() -> Iterator[str]:
    for name, value in (("PI", +mp.pi), ("LN2", +mp.ln2), ("DIGAMMA_ROOT", digamma_root())):
        yield f'{name} = Fraction("{mp.nstr(value, 46)}")\n'
    with mp.workprec(1400):
        words = [int(mp.ldexp(1 / (2 * mp.pi), 64 * index)) % 2**64 for index in range(1, 20)]
    yield "# The binary digits of 1 / 2π after the point, 64 at a time.\n"
    yield f"TURNS_PER_RADIAN = (\n{wrap(' '.join(f'0x{word:016X},' for word in words), 4)}\n)\n"


def tables() -> Iterator[str]:
    by_width = {bits: dict(targets(bits)) for bits in FLOATS}
    for name in dict.fromkeys(itertools.chain(*by_width.values())):
        print(name)
        rows = [f"    {bits}: {source(table[name], bits)},\n" for bits, table in by_width.items() if name in table]
        yield f"{name} = {{\n{''.join(rows)}}}\n"


if __name__ == "__main__":
    OUTPUT.write_text("".join([HEADER, *constants(), *tables()]), encoding="utf-8")
