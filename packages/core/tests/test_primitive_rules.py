"""Every primitive's rules: JVP against finite differences, transposition against the JVP, batching against a loop."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradix as gx
from gradix._base import dtypes
from gradix._primitives import elementwise as ops
from gradix._primitives import shape
from gradix._primitives.dot import Dot
from gradix._primitives.indexing import Gather, Indexing, Scatter
from gradix._primitives.reduction import Cumulative, Reduce
from gradix._primitives.sort import Argsort
from gradix._tracing.array import as_array
from gradix._tracing.core import reference_evaluation
from gradix.test_util import check_grads


class Case(NamedTuple):
    """An operand is a shape, to be filled at random, or an array, whose elements are shuffled between examples."""

    primitive: Any
    operands: list
    dtype: Any


def row_cases(row):
    if row is ops.select:
        operands = [np.array([True, False, True]), (2, 1), ()]
    else:
        operands = [(2, 1), (3,)] if row.name in BINARY else [(3,)]
    accepted = [dtype for dtype in INEXACT if dtype in row.accepts]
    fallback = next(dtype for dtype in (dtypes.UINT32, dtypes.UINT64, *INEXACT) if dtype in row.accepts)
    return [Case(row, operands, dtype) for dtype in accepted or [fallback]]


INEXACT = (dtypes.FLOAT64, dtypes.COMPLEX128)
BINARY = {"add", "sub", "mul", "div", "rem", "min", "max", "pow", "atan2", "nextafter", "complex", "eq", "ne", "lt"}
BINARY |= {"le", "and", "or", "xor", "mulhi", "pack", "threefry", "shift_left"}
BINARY |= {"shift_right_logical", "shift_right_arithmetic"}
DECLARED_FLAT = (ops.stop_gradient, ops.nextafter)

ROWS, WINDOWS, PER_ROW = Indexing((0,), (None,)), Indexing((0, 1), (2, None)), Indexing((1,), (None,), batch=1)
REPEATED, DISTINCT = np.array([2, 0, 2, 7, -1]), np.array([3, 0, 9])  # Both reach outside the array.
STRUCTURAL = [
    (shape.Broadcast((2, 3, 4), (0, 2)), [(1, 4)]),
    (shape.Reshape((3, 2)), [(2, 1, 3)]),
    (shape.Transpose((2, 0, 1)), [(2, 3, 4)]),
    (shape.Slice((range(3, -1, -2), range(1, 3))), [(4, 4)]),
    (shape.Slice((range(0), range(2))), [(2, 2)]),
    (shape.Pad(((1, 2, 1), (0, 0, 0))), [(3, 2), ()]),
    (shape.Pad(((1, 1, 2),)), [(0,), ()]),
    (shape.Concatenate(1), [(2, 1), (2, 0), (2, 3)]),
    (ops.Convert(dtypes.COMPLEX128), [(3,)]),
    (ops.Convert(dtypes.FLOAT64), [(3,)]),
    (Dot((0, 1), (1, 2), (2, 0)), [(2, 3), (3, 4)]),
    (Dot((1, 0, 2), (2, 0), (0, 1)), [(2, 3, 4), (4, 3)]),
    (Dot((), (0,), (0,)), [(), (3,)]),
    *[(Reduce(combiner, (0, 2)), [(2, 3, 2)]) for combiner in ("add", "mul", "min", "max")],
    *[(Reduce(combiner, (1,)), [(2, 0)]) for combiner in ("add", "mul")],
    *[(Cumulative(c, 0, reverse), [(5, 2)]) for c in ("add", "mul", "min", "max") for reverse in (False, True)],
    (Gather(ROWS), [(4, 2), REPEATED]),
    (Gather(WINDOWS), [(4, 3, 2), DISTINCT, np.array(1)]),
    (Gather(PER_ROW), [(3, 4), DISTINCT]),
    *[(Scatter(ROWS, combiner), [(4, 2), (5, 2), REPEATED]) for combiner in (None, "add", "min", "max")],
    *[(Scatter(WINDOWS, combiner), [(4, 3), (3, 2), np.array([0, 1, 3]), np.array(1)]) for combiner in (None, "add")],
    (Scatter(ROWS, "mul", unique=True), [(4, 2), (3, 2), DISTINCT]),
    (Scatter(PER_ROW), [(3, 4), (3,), DISTINCT]),
]
CASES = [
    *[case for row in ops.ELEMENTWISE.values() for case in row_cases(row)],
    *[Case(primitive, operands, dtype) for primitive, operands in STRUCTURAL for dtype in INEXACT],
    Case(Argsort(), [(2, 5), (2, 5)], dtypes.UINT32),
    Case(ops.Bitcast(dtypes.INT32), [(3,)], dtypes.UINT32),
]
DIFFERENTIABLE = [case for case in CASES if case.dtype in INEXACT and case.primitive not in DECLARED_FLAT]


def name(case):
    return f"{case.primitive!r}-{case.dtype}"


@pytest.fixture(autouse=True)
def double_precision_on_numpy():
    with gx.enable_x64(), reference_evaluation():
        yield


def draw(case, generator):
    def values(operand):
        if isinstance(operand, np.ndarray):
            return generator.permutation(operand) if operand.ndim else operand
        if case.dtype not in INEXACT:
            return generator.integers(0, 20, operand, case.dtype)
        real, imaginary = generator.uniform(0.2, 0.8, (2, *operand)) + (case.primitive is ops.acosh)
        return np.asarray(real + 1j * imaginary if case.dtype in dtypes.COMPLEX else real)

    return [as_array(values(operand)) for operand in case.operands]


def subsets(positions):
    return [chosen for size in range(len(positions)) for chosen in itertools.combinations(positions, size + 1)]


def restrictions(case):
    """The primitive as a function of each set of its inexact operands, so that the other tangents are symbolic."""
    operands = draw(case, np.random.default_rng(0))
    for chosen in subsets([i for i, x in enumerate(operands) if x.dtype in INEXACT]):
        function = lambda *xs: case.primitive(*(dict(enumerate(operands)) | dict(zip(chosen, xs))).values())
        yield function, [operands[i] for i in chosen]


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=name)
def test_two_derivatives_match_finite_differences(case):
    for function, operands in restrictions(case):
        check_grads(function, operands, 2, ["fwd"], atol=1e-7, rtol=1e-7, eps=1e-6)


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=name)
def test_the_transpose_satisfies_the_dot_product_identity(case):
    generator = np.random.default_rng(1)

    def random_like(x):
        real, imaginary = generator.standard_normal((2, *x.shape))
        return np.asarray(real + 1j * imaginary if x.dtype in dtypes.COMPLEX else real)

    for function, operands in restrictions(case):
        tangents = list(map(random_like, operands))
        result, slope = gx.jvp(function, operands, tangents)
        if result.dtype in INEXACT:
            cotangent = random_like(result)
            cotangents = gx.vjp(function, *operands)[1](cotangent)
            assert [(x.shape, x.dtype) for x in cotangents] == [(x.shape, x.dtype) for x in operands]
            backward = sum(np.sum(np.asarray(x) * y).real for x, y in zip(cotangents, tangents))
            assert_allclose(backward, np.sum(np.asarray(slope) * cotangent).real, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("case", CASES, ids=name)
def test_batching_matches_a_loop(case):
    generator = np.random.default_rng(2)
    examples = [draw(case, generator) for _ in range(3)]
    for mapped in subsets(range(len(case.operands))):
        rows = [[x if i in mapped else examples[0][i] for i, x in enumerate(example)] for example in examples]
        expected = np.stack([case.primitive(*row) for row in rows])
        axes = [-1 if i in mapped else None for i in range(len(case.operands))]
        for size in (3, 1, 0):
            columns = [np.stack(xs, -1)[..., :size] if i in mapped else xs[0] for i, xs in enumerate(zip(*rows))]
            actual = gx.vmap(case.primitive, axes)(*columns)
            assert_allclose(np.asarray(actual), expected[:size], rtol=1e-13, strict=True)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (Reduce("max", (0,)), [1, 3, 3], [0, 0.5, 0.5]),
        (Reduce("mul", (0,)), [2, 0, 3], [0, 6, 0]),
        (lambda x: Cumulative("mul", 0)(x).sum(), [2, 0, 3], [1, 8, 0]),
        (lambda x: ops.maximum(x, 1).sum(), [0, 1, 2], [0, 0.5, 1]),
        (lambda x: ops.abs(x).sum(), [-2, 0, 2], [-1, 1, 1]),
        (lambda x: ops.pow(x, 0).sum() + ops.pow(x, 2).sum(), [0, -3], [0, -6]),
        (lambda y: ops.pow(0, y).sum(), [1, 2], [0, 0]),
        (lambda x: ops.expm1(x).sum(), [-60], [np.exp(-60)]),
        (lambda x: ops.stop_gradient(x).sum(), [1], [0]),
    ],
)
def test_slopes_at_ties_zeros_and_extremes(function, x, expected):
    assert_allclose(gx.grad(function)(np.array(x, np.float64)), expected, rtol=1e-14)
