"""What legalisation leaves in a kernel, and how it treats memory, variables and merging."""

import numpy as np
import pytest
from elementwise_harness import INDEX, at, run_kernel

from gradix._base import dtypes
from gradix._base.dtypes import BFLOAT16, COMPLEX64, FLOAT8_E5M2, FLOAT16, FLOAT32
from gradix._compiler.builder import Builder
from gradix._compiler.legalise import legalise
from gradix._primitives.reference import UFUNCS
from gradix.backend import kernel as ir

FIRST = ir.Address((), 0)


def legal_statements(build, dtype=FLOAT32):
    """Of a kernel that stores `build(builder, x)`."""
    builder, argument, result = Builder(), ir.Buffer(dtype, 1), ir.Buffer(dtype, 1)
    builder.store(result, FIRST, build(builder, builder.load(argument, FIRST)))
    return [*ir.walk(legalise(ir.Kernel("test", [argument], [result], builder.body)).body)]


def span(builder, count):
    return builder.constant(0, INDEX), builder.constant(count, INDEX)


@pytest.mark.parametrize("dtype", sorted(dtypes.INEXACT, key=str), ids=str)
def test_only_native_operations_and_dtypes_remain(dtype):
    statements = legal_statements(lambda b, x: b.compute("pow", b.compute("tan", x), x), dtype)
    assert {s.operation for s in statements if isinstance(s, ir.Compute)} <= ir.NATIVE_OPERATIONS
    assert not {x.dtype for s in statements for x in ir.used_values(s)} & (dtypes.NARROW_FLOAT | dtypes.COMPLEX)


def test_sine_and_cosine_share_their_range_reduction():
    statements = legal_statements(lambda b, x: b.compute("add", b.compute("sin", x), b.compute("cos", x)))
    assert sum(isinstance(s, ir.If) for s in statements) == 1


def test_a_reduction_made_in_a_branch_is_not_used_after_it():
    def build(builder, x):
        variable = builder.variable(x)
        with builder.branch(builder.compute("lt", x, builder.constant(1, FLOAT32))):
            builder.assign(variable, builder.compute("sin", x))
        return builder.compute("add", builder.read(variable), builder.compute("cos", x))

    assert sum(isinstance(s, ir.If) for s in legal_statements(build)) == 3


def test_unused_values_variables_buffers_and_loops_go():
    def build(builder, x):
        variable, scratch = builder.variable(x), builder.allocate(FLOAT32, 4)
        with builder.loop(*span(builder, 4)) as index:
            builder.assign(variable, builder.compute("sin", builder.read(variable)))
            builder.store(scratch, at(index), builder.read(variable))
        return x

    assert [type(s) for s in legal_statements(build)] == [ir.Load, ir.Store]


@pytest.mark.parametrize("dtype", sorted(dtypes.NARROW_FLOAT, key=str), ids=str)
def test_a_narrow_float_is_copied_without_conversion(dtype):
    assert [type(s) for s in legal_statements(lambda b, x: x, dtype)] == [ir.Load, ir.Store]


def test_a_complex_view_gains_an_axis_of_parts():
    buffer = ir.Buffer(COMPLEX64, 12)
    call = ir.Call("fft", {}, (), (ir.View(buffer, ir.Address((), 6), (2, 3), (3, 1)),))
    kernel = legalise(ir.Kernel("test", [buffer], [buffer], [call], {0: 0}))
    (legal,) = kernel.results
    assert (legal.dtype, legal.size, kernel.arguments) == (FLOAT32, 24, [legal])
    assert kernel.body[0].results == (ir.View(legal, ir.Address((), 12), (2, 3, 2), (6, 2, 1)),)


def factors(dtype):
    """Their sums and products are exact in any order."""
    x = np.tile([1, -1, 2, -1, 0.5, -2, 1, -0.5], 5)
    return (x * np.tile([1, 1j, -1j, 1, 1j], 8) if dtype == COMPLEX64 else x).astype(dtype)


@pytest.mark.parametrize("combiner", ["add", "mul", "min", "max"])
@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16, COMPLEX64], ids=str)
def test_every_lane_counts_in_a_merging_store(dtype, combiner):
    x, slots = factors(dtype), np.arange(40, dtype=INDEX) % 3
    builder, values, indices, result = Builder(), ir.Buffer(dtype, 40), ir.Buffer(INDEX, 40), ir.Buffer(dtype, 3)
    for slot in range(3):
        builder.store(result, ir.Address((), slot), builder.constant(1, dtype))
    with builder.lanes(*span(builder, 40)) as index:
        builder.store(result, at(builder.load(indices, at(index))), builder.load(values, at(index)), combiner)
    expected = np.ones(3, dtype)
    UFUNCS[combiner].at(expected, slots, x)
    np.testing.assert_array_equal(run_kernel(builder, [values, indices], [result], [x, slots])[0], expected)


@pytest.mark.parametrize("combiner", ["add", "mul", "min", "max"])
@pytest.mark.parametrize("dtype", [FLOAT8_E5M2, BFLOAT16, COMPLEX64], ids=str)
def test_reductions_across_lanes(dtype, combiner):
    x = factors(dtype)
    builder, values, result = Builder(), ir.Buffer(dtype, 40), ir.Buffer(dtype, 1)
    total = builder.variable(builder.constant(1, dtype))
    with builder.lanes(*span(builder, 40)) as index:
        builder.assign(total, builder.load(values, at(index)), combiner)
    builder.store(result, FIRST, builder.read(total))
    assert run_kernel(builder, [values], [result], [x])[0] == UFUNCS[combiner].reduce(x, initial=dtype.type(1))
