"""Measures the compiled elementary functions in ulps.

Run as a script, with a number of samples, it prints the table of docs/numerics.md.
"""

import functools
import sys

import mpmath as mp
import numpy as np
import pytest
from elementwise_harness import compiled, map_elements
from scipy import special

FLOATS = [np.float32, np.float64]
TARGETS = ["host", "baseline"]  # With fused multiply-add, on most hosts, and without.
SAMPLES = {np.float32: 20_000, np.float64: 500}
BOUND = 4


def exact_erf_inv(x):
    """One Newton step doubles the digits of SciPy's result, and is far quicker than mpmath's own."""
    y = mp.mpf(special.erfinv(float(x)))
    return y - (mp.erf(y) - x) * mp.sqrt(mp.pi) / 2 * mp.exp(y * y)


def coarse_lgamma(x):
    return np.where(abs(x) < 1e-20, -np.log(abs(x)), special.gammaln(x))  # SciPy overflows on subnormals.


# name: (float64 oracle for float32, mpmath oracle for float64, the interval that is sampled densely)
FUNCTIONS = {
    "exp": (np.exp, mp.exp, (-750, 750)),
    "exp2": (np.exp2, lambda x: 2**x, (-1100, 1100)),
    "expm1": (np.expm1, mp.expm1, (-40, 750)),
    "logistic": (lambda x: np.exp(-np.logaddexp(0, -x)), mp.sigmoid, (-750, 40)),
    "sinh": (np.sinh, mp.sinh, (-750, 750)),
    "cosh": (np.cosh, mp.cosh, (-750, 750)),
    "tanh": (np.tanh, mp.tanh, (-20, 20)),
    "log": (np.log, mp.log, (0, 64)),
    "log2": (np.log2, lambda x: mp.log(x, 2), (0, 64)),
    "log1p": (np.log1p, mp.log1p, (-1, 64)),
    "asinh": (np.arcsinh, mp.asinh, (-64, 64)),
    "acosh": (np.arccosh, mp.acosh, (1, 64)),
    "atanh": (np.arctanh, mp.atanh, (-1, 1)),
    "sin": (np.sin, mp.sin, (-1e4, 1e4)),
    "cos": (np.cos, mp.cos, (-1e4, 1e4)),
    "tan": (np.tan, mp.tan, (-1e4, 1e4)),
    "asin": (np.arcsin, mp.asin, (-1, 1)),
    "acos": (np.arccos, mp.acos, (-1, 1)),
    "atan": (np.arctan, mp.atan, (-64, 64)),
    "rsqrt": (lambda x: 1 / np.sqrt(x), lambda x: 1 / mp.sqrt(x), (0, 64)),
    "cbrt": (np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x)), (-64, 64)),
    "erf": (special.erf, mp.erf, (-6, 6)),
    "erfc": (special.erfc, lambda x: mp.erfc(min(x, 30)), (-6, 28)),
    "erf_inv": (special.erfinv, exact_erf_inv, (-1, 1)),
    "lgamma": (coarse_lgamma, lambda x: mp.loggamma(x).real, (0, 32)),
    "digamma": (special.digamma, mp.digamma, (0, 32)),
}


def any_binade(rng, dtype, count):
    bits = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    return np.where(np.isfinite(bits), bits, np.finfo(dtype).max)


def samples(dtype, count, low, high):
    """Every binade, the interval at several scales, the neighbours of the usual troublemakers, and subnormals."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    dense = rng.uniform(low, high, 2 * count) / rng.choice([1, 8, 64], 2 * count)
    offsets = rng.choice([-1, 1], count) * info.eps ** rng.uniform(0, 1, count)
    near = rng.choice([-1, 0, 0.5, 1, 1.4616321449683622, 2], count) + offsets
    subnormal = info.tiny * offsets[: count // 8]
    parts = any_binade(rng, dtype, count), dense, rng.uniform(-2, 2, count), near, subnormal
    return np.concatenate(parts).astype(dtype)


class Reference:
    """True results. Where libm's is not finite, or is surely zero, that one is taken as it is."""

    def __init__(self, coarse, fine, *operands):
        self.dtype = operands[0].dtype
        with np.errstate(all="ignore"), mp.workprec(100):
            self.head = coarse(*[x.astype(np.float64) for x in operands])
            self.rounded = self.head.astype(self.dtype)
            self.unit = np.spacing(np.minimum(np.abs(self.rounded), np.finfo(self.dtype).max / 1.5)).astype(float)
            self.tail = np.zeros_like(self.head)  # In ulps.
            if self.dtype == np.float64:
                for i in np.flatnonzero(np.isfinite(self.head) & ((self.head != 0) | (abs(operands[0]) < 2000))):
                    self.tail[i] = (fine(*[mp.mpf(x[i]) for x in operands]) - self.head[i]) / self.unit[i]

    def ulps(self, actual):
        with np.errstate(all="ignore"):
            error = np.nan_to_num(np.abs((actual - self.head) / self.unit - self.tail), nan=np.inf)
        same = (actual == self.rounded) | (np.isnan(actual) & np.isnan(self.rounded))
        return np.where(same & ~np.isfinite(actual), 0, error)


@functools.cache
def case(name, dtype, count):
    rng = np.random.default_rng(1)
    if name == "atan2":
        y = samples(dtype, count, -64, 64)
        operands = y, rng.permutation(y)
        return operands, Reference(np.arctan2, lambda y, x: mp.atan2(y, x) if y else mp.pi * (x < 0), *operands)
    if name == "pow":
        # Exponents are chosen so that the results cover every binade.
        x = np.abs(samples(dtype, count, 0, 64))
        x = x[(x != 0) & (x != 1)]
        logarithm = rng.uniform(-1.05, 1.05, x.size) * np.finfo(dtype).maxexp / rng.choice([1, 64], x.size)
        operands = x, (logarithm / np.log2(x)).astype(dtype)
        return operands, Reference(np.power, mp.power, *operands)
    coarse, fine, interval = FUNCTIONS[name]
    x = samples(dtype, count, *interval)
    if name in ("lgamma", "digamma"):
        x = x[x > -0.25]
    return (x,), Reference(coarse, fine, x)


def worst_error(name, dtype, count, target):
    operands, reference = case(name, dtype, count)
    errors = reference.ulps(compiled(name, *operands, target=target))
    return errors.max(), [x[errors.argmax()] for x in operands]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", [*FUNCTIONS, "atan2", "pow"])
def test_error_is_within_bound(name, dtype, target):
    error, where = worst_error(name, dtype, SAMPLES[dtype], target)
    assert error <= BOUND, where


@pytest.mark.parametrize("dtype", FLOATS)
def test_constant_exponents(dtype):
    exponents = [dtype(y) for y in (-3, -2, -1.5, -1, -0.5, -0.2, 0, 0.25, 0.5, 0.99, 1, 1.5, 2, 2.5, 3, 4, 12)]
    x = np.concatenate([samples(dtype, SAMPLES[dtype] // 4, 0, 64), dtype([0, -0.0, np.inf, -np.inf, np.nan, 1, -1])])
    results = map_elements(lambda b, x: [b.compute("pow", x, b.constant(y, x.dtype)) for y in exponents], x)
    for y, actual in zip(exponents, results):
        reference = Reference(np.power, lambda x, y: mp.power(x, y) if x or y > 0 else y == 0, x, np.full_like(x, y))
        assert reference.ulps(actual).max() <= BOUND, y
        assert ((np.signbit(actual) == np.signbit(reference.head)) | np.isnan(actual)).all(), y


def hardest_angles(dtype):
    """In each binade, floats that are nearly multiples of π/2, from the continued fraction of their ratio."""
    info, angles = np.finfo(dtype), []
    with mp.workprec(1400):
        for exponent in (*range(-info.nmant, 8), *range(8, info.maxexp - info.nmant, info.maxexp // 128)):
            rest, previous, denominator = mp.frac(mp.ldexp(2 / mp.pi, exponent)), 0, 1
            while denominator < 2 ** (info.nmant + 1):
                best, whole, rest = denominator, int(1 / rest), mp.frac(1 / rest)
                previous, denominator = denominator, whole * denominator + previous
            angles.append(np.ldexp(float(best), exponent))
    return np.array([*angles, np.ldexp(6381956970095103, 797) if dtype is np.float64 else 0], dtype)


@pytest.mark.parametrize("lanes", [True, False])
@pytest.mark.parametrize("dtype", FLOATS)
def test_angles_next_to_multiples_of_a_right_angle(dtype, lanes):
    x, names = hardest_angles(dtype), ("sin", "cos", "tan")
    results = map_elements(lambda b, x: [b.compute(name, x) for name in names], x, lanes=lanes)
    for name, actual in zip(names, results):
        assert Reference(*FUNCTIONS[name][:2], x).ulps(actual).max() <= BOUND, name


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["lgamma", "digamma"])
def test_reflected_gamma_functions_err_like_the_larger_of_their_terms(name, dtype):
    rng = np.random.default_rng(2)
    x = -np.concatenate([rng.uniform(0.25, 12, 400), np.exp(rng.uniform(0, 14, 200))]).astype(dtype)
    x = x[x != np.round(x)]
    coarse, fine, _ = FUNCTIONS[name]
    reference = Reference(coarse, fine, x)
    scale = np.spacing((np.abs(reference.head) + np.abs(coarse(-x)) + 1).astype(dtype))
    assert (reference.ulps(compiled(name, x)) * reference.unit <= BOUND * scale).all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_results_that_users_expect_exactly(dtype):
    n = np.arange(1, 101).astype(dtype)
    np.testing.assert_array_equal(compiled("cbrt", n * n * n), n)
    np.testing.assert_array_equal(compiled("exp2", n - 120), np.ldexp(dtype(1), np.arange(1, 101) - 120))
    np.testing.assert_array_equal(compiled("log2", np.ldexp(dtype(1), np.arange(1, 101) - 140)), n - 140)
    pairs = [(x, y) for x in range(-40, 41) for y in range(30) if abs(x**y) < 1 / float(np.finfo(dtype).eps)]
    np.testing.assert_array_equal(compiled("pow", *np.array(pairs, dtype).T), [x**y for x, y in pairs])
    for name, x, expected in [("exp", 0, 1), ("cos", 0, 1), ("cosh", 0, 1), ("erfc", 0, 1), ("erf", np.inf, 1)]:
        assert compiled(name, dtype([x])) == expected, name


if __name__ == "__main__":
    for name in sys.argv[2:] or [*FUNCTIONS, "atan2", "pow"]:
        counts = {np.float32: 20 * int(sys.argv[1]), np.float64: int(sys.argv[1])}
        errors = [worst_error(name, dtype, counts[dtype], target)[0] for dtype in FLOATS for target in TARGETS]
        print(f"| `{name}` |", " | ".join(f"{error:.1f}" for error in errors), "|", flush=True)
        case.cache_clear()
