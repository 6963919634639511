"""Every native operation on every dtype at its edge values, scalar and in lanes, against NumPy and Python."""

import itertools
import math
import re
from fractions import Fraction

import numpy as np
import pytest
from kernel_harness import Sketch, at, constant, on_each_target

from gradix.backend import NATIVE_OPERATIONS, For, Lanes
from gradix_cpu import llvm, runtime
from gradix_cpu.emit.module import emit_module
from gradix_cpu.target import TARGET_NAMES, named_target

DTYPES = [
    np.dtype(name)
    for name in ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
]
COMMON = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "add": np.add, "mul": np.multiply}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "min": np.minimum, "max": np.maximum}


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        sizes = [0, 0.5, 1.5, 2.5, 127.9, 256, 2.0**31, 2.0**32, 2.0**63, 2.0**64, limits.max, limits.tiny / 4, np.inf]
        return np.array([np.nan, *sizes, *(-float(size) for size in sizes)], dtype)
    limits = np.iinfo(dtype)
    numbers = [0, 1, 3, 7, limits.bits - 1, limits.bits, limits.max - 1, limits.max, limits.max // 2 + 1]
    return np.array(numbers + ([limits.min, limits.min + 1, -1, -7] if limits.min else []), dtype)


def exactly(function, dtype, *arrays):
    """Applies a function of Python numbers, and wraps its results to an integer dtype."""
    results = [function(*numbers) % 2**64 for numbers in zip(*(array.tolist() for array in arrays), strict=True)]
    return np.array(results, np.uint64).astype(dtype)


def converted(x, dtype):
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    return exactly(lambda a: 0 if math.isnan(a) else int(min(max(a, limits.min), limits.max)), dtype, x)


def binary_cases(x, y):
    dtype, bits = x.dtype, 8 * x.itemsize
    cases = {name: function(x, y) for name, function in COMMON.items()}
    if dtype.kind == "f":
        zeros = (x == 0) & (y == 0)
        cases |= {"sub": x - y, "mul_rounded": x * y, "div": x / y, "rem": np.fmod(x, y)}
        return cases | {
            "min": np.where(zeros, -(-x - y), np.minimum(x, y)),
            "max": np.where(zeros, x + y, np.maximum(x, y)),
        }
    cases |= {name: function(x, y) for name, function in BITWISE.items()}
    functions = {
        "sub": lambda a, b: a - b,
        "div": lambda a, b: int(Fraction(a, b)) if b else -1,
        "rem": lambda a, b: a - b * int(Fraction(a, b)) if b else a,
        "shift_left": lambda a, b: a << min(b % 2**bits, bits),
        "shift_right_logical": lambda a, b: a % 2**bits >> min(b % 2**bits, bits),
        "shift_right_arithmetic": lambda a, b: (
            (a + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1) >> min(b % 2**bits, bits)
        ),
    }
    if dtype == np.uint32:
        cases["pack"] = exactly(lambda a, b: a | b << 32, np.uint64, x, y)
    return cases if dtype.kind == "b" else cases | {name: exactly(f, dtype, x, y) for name, f in functions.items()}


def unary_cases(x):
    dtype, bits = x.dtype, 8 * x.itemsize
    yield from (("convert", converted(x, other)) for other in DTYPES)
    if dtype.kind != "f":
        yield "not", ~x
    if dtype.kind == "b":
        return
    yield from {"neg": -x, "abs": abs(x)}.items()
    yield from (("bitcast", x.view(other)) for other in DTYPES[1:] if other.itemsize == x.itemsize)
    if dtype.kind == "f":
        yield from {"sqrt": np.sqrt(x), "floor": np.floor(x), "ceil": np.ceil(x), "round_even": np.rint(x)}.items()
        return
    yield "clz", exactly(lambda a: bits - (a % 2**bits).bit_length(), dtype, x)
    yield "population_count", exactly(lambda a: (a % 2**bits).bit_count(), dtype, x)
    if dtype == np.uint64:
        yield from {"low_word": x.astype(np.uint32), "high_word": (x >> 32).astype(np.uint32)}.items()


@np.errstate(all="ignore")
def all_operations(dtype, kind):
    """A sketch that applies every operation to all pairs of edge values, and the names and values expected."""
    s, expectations, edges = Sketch(), [], edge_values(dtype)
    x, y = (np.resize(np.array(column), 832) for column in zip(*itertools.product(edges, edges), strict=True))
    with s.loop(kind, x.size) as i:
        a, b = (s.load(s.argument(array), at(i)) for array in (x, y))

        def expect(operation, operands, expected):
            s.store(s.result(np.zeros_like(expected)), at(i), s.compute(operation, *operands, dtype=expected.dtype))
            expectations.append((operation, expected))

        for operation, expected in unary_cases(x):
            expect(operation, [a], expected)
        for operation, expected in binary_cases(x, y).items():
            expect(operation, [a, b], expected)
        expect("select", [s.compute("lt", a, b), a, b], np.where(x < y, x, y))
        # Constant operands take shorter paths.
        for number in [0.0, -0.0, 1.5, np.nan] if dtype.kind == "f" else [0, 3, -1]:
            fixed = np.full(x.size, number).astype(dtype)
            for operation, expected in binary_cases(x, fixed).items():
                if operation in (("min", "max") if dtype.kind == "f" else ("div", "rem", "shift_left")):
                    expect(operation, [a, constant(fixed[0], dtype)], expected)
    return s, expectations


@on_each_target
@pytest.mark.parametrize("kind", [For, Lanes])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_operations_at_edge_values(dtype, kind, target):
    sketch, expectations = all_operations(dtype, kind)
    for actual, (operation, expected) in zip(sketch.compiled(target)(), expectations, strict=True):
        np.testing.assert_array_equal(actual, expected, err_msg=operation, strict=True)
        numbers = expected == expected
        np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]), err_msg=operation)


def test_the_cases_leave_out_no_operation():
    covered = {operation for dtype in DTYPES[-5:] for operation, _ in all_operations(dtype, For)[1]}
    assert covered | {"fma"} == NATIVE_OPERATIONS


@on_each_target
@pytest.mark.parametrize("kind", [For, Lanes])
def test_fma_rounds_once_and_mul_rounded_is_never_fused(kind, target):
    s, x = Sketch(), np.full(16, 1 + 2.0**-12, np.float32)
    with s.loop(kind, x.size) as i:
        a, c = s.load(s.argument(x), at(i)), s.load(s.argument(-x * x), at(i))
        s.store(s.result(x), at(i), s.compute("fma", a, a, c))
        s.store(s.result(x), at(i), s.compute("add", s.compute("mul_rounded", a, a), c))
    assert [result.tolist() for result in s.compiled(target)()] == [[2.0**-24] * 16, [0.0] * 16]


@on_each_target
@pytest.mark.parametrize("count", [5, 77])
def test_reductions_match_numpy_and_keep_nan(count, target):
    s, expected, rng = Sketch(), [], np.random.default_rng(count)
    reducers = {"add": np.add, "mul": np.multiply} | BITWISE
    floats = rng.choice(np.float32([-1, 1, 2]), count)
    for x in (floats, np.where(np.arange(count) == 3, np.nan, floats), floats.astype(np.int8), floats > 0):
        for combiner in ("add", "mul", "min", "max") if x.dtype.kind == "f" else reducers:
            total = s.variable(constant(x[0], x.dtype))
            with s.loop(Lanes, count - 1, start=1) as i:
                s.assign(total, s.load(s.argument(x), at(i)), combiner)
            s.store(s.result(x[:1]), at(), s.read(total))
            expected.append(reducers[combiner].reduce(x, dtype=x.dtype))
    np.testing.assert_array_equal(np.concatenate(s.compiled(target)()), expected)


@pytest.mark.parametrize("name", TARGET_NAMES)
def test_every_target_needs_only_the_c_library(name):
    target = named_target(name)
    for dtype in (np.dtype(np.int8), np.dtype(np.uint64), np.dtype(np.float32)):
        listing = llvm.assembly(emit_module(all_operations(dtype, Lanes)[0].kernel(), target).ir, target)
        called = set(re.findall(r"^\s+(?:callq|bl)\s+_?(\w+)", listing, re.MULTILINE))
        assert called <= {"fmodf", "floorf", "ceilf", "rintf", "PyEval_SaveThread", "PyEval_RestoreThread"}
    assert b"gradix_parallel" in llvm.compile_object(runtime.source(target), target, optimise=False)
